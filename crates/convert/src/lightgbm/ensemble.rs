//! Computes the raw scores of all trees.

use veronnx_onnx_ir::forest::{Child, Forest, ForestBuilder, LeafWeight, SplitCondition, SplitNode};
use veronnx_onnx_ir::{ElementType, Result};

use super::features::{FeatureLayout, ZERO_THRESHOLD};
use super::linear_leaves::LinearLeaves;
use super::tree::{Condition, MissingType, Split, Tree};
use crate::booster::Scorer;
use crate::graph::{Graph, Value};
use crate::inputs::Inputs;

/// The trees of a model. Tree `i` adds its output to score `i % score_count`.
pub(super) struct Ensemble {
    pub trees: Vec<Tree>,
    pub score_count: usize,
    pub column_count: usize,
    /// Whether a value within [`ZERO_THRESHOLD`] of zero is compared as zero.
    pub flushes_to_zero: bool,
}

impl Scorer for Ensemble {
    fn write_scores(&self, graph: &mut Graph, inputs: &Inputs) -> Result<Value> {
        let layout = FeatureLayout::new(&self.trees, self.column_count, inputs);
        if self.trees.iter().flat_map(|tree| &tree.leaves).all(|leaf| leaf.terms.is_empty()) {
            let matrix = inputs.build_matrix(graph, inputs.element_type())?;
            let get_intercept =
                |tree_index: usize, leaf_index: usize| self.trees[tree_index].leaves[leaf_index].intercept;
            return self.write_forest(graph, &layout, matrix, self.score_count, get_intercept);
        }

        // LightGBM computes in float64, which matters where an intercept cancels a large term, such as a timestamp's.
        let matrix = inputs.build_matrix(graph, ElementType::F64)?;
        let linear_leaves = LinearLeaves::new(&self.trees);
        let get_leaf_id = |tree_index, leaf_index| linear_leaves.get_leaf_id(tree_index, leaf_index) as f64;
        let leaf_ids = self.write_forest(graph, &layout, matrix, self.trees.len(), get_leaf_id)?;
        let scores = linear_leaves.write_scores(graph, matrix, leaf_ids, self.score_count)?;
        Ok(graph.cast(scores, inputs.element_type()))
    }
}

impl Ensemble {
    /// Adds a forest in which tree `i` adds `get_weight(i, leaf_index)` to the target `i % target_count`.
    fn write_forest(
        &self,
        graph: &mut Graph,
        layout: &FeatureLayout,
        matrix: Value,
        target_count: usize,
        get_weight: impl Fn(usize, usize) -> f64,
    ) -> Result<Value> {
        let mut builder = ForestBuilder { target_count, ..ForestBuilder::default() };
        for (tree_index, tree) in self.trees.iter().enumerate() {
            let weights = (0..tree.leaves.len()).map(|leaf_index| LeafWeight {
                leaf: (builder.leaf_count + leaf_index) as u32,
                target: (tree_index % target_count) as u32,
                weight: get_weight(tree_index, leaf_index),
            });
            builder.leaf_weights.extend(weights);
            self.append_nodes(tree, layout, &mut builder);
        }
        let features = layout.write_features(graph, matrix)?;
        graph.add_forest(&Forest::new(builder)?, features)
    }

    fn append_nodes(&self, tree: &Tree, layout: &FeatureLayout, builder: &mut ForestBuilder) {
        let branch_offset = builder.branches.len() as u32;
        let leaf_offset = builder.leaf_count as u32;
        let offset_child = |child| match child {
            Child::Branch(index) => Child::Branch(branch_offset + index),
            Child::Leaf(index) => Child::Leaf(leaf_offset + index),
        };

        builder.roots.push(offset_child(if tree.splits.is_empty() { Child::Leaf(0) } else { Child::Branch(0) }));
        builder.leaf_count += tree.leaves.len();
        for split in &tree.splits {
            let (condition, nan_is_true) = self.convert_condition(split, &mut builder.sets);
            builder.branches.push(SplitNode {
                feature: layout.get_feature_index(split),
                condition,
                nan_is_true,
                if_true: offset_child(split.left_child),
                if_false: offset_child(split.right_child),
            });
        }
    }

    /// Returns the condition of `split`, and its result for NaN. A category set is appended to `sets`.
    fn convert_condition(&self, split: &Split, sets: &mut Vec<Vec<f64>>) -> (SplitCondition, bool) {
        match split.condition {
            Condition::Categorical { ref codes } => {
                sets.push(codes.clone());
                (SplitCondition::Member(sets.len() as u32 - 1), false)
            }
            Condition::Numerical { threshold, missing_type, is_default_left } => {
                let nan_goes_left = match missing_type {
                    MissingType::None => 0.0 <= threshold,
                    MissingType::Zero | MissingType::Nan => is_default_left,
                };
                (SplitCondition::LessOrEqual(self.adjust_threshold(threshold)), nan_goes_left)
            }
        }
    }

    /// Moves `threshold` out of the interval that is flushed to zero, so that the whole interval goes where zero does.
    fn adjust_threshold(&self, threshold: f64) -> f64 {
        if !self.flushes_to_zero || threshold.abs() > ZERO_THRESHOLD {
            threshold
        } else if threshold < 0.0 {
            (-ZERO_THRESHOLD).next_down()
        } else {
            ZERO_THRESHOLD
        }
    }
}
