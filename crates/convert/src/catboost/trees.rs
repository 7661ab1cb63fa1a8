//! Builds a forest from CatBoost's symmetric and non-symmetric trees.

use veronnx_onnx_ir::forest::{Child, Forest, ForestBuilder, LeafWeight, SplitCondition, SplitNode};
use veronnx_onnx_ir::{Error, Result, expect_index};

/// A condition on one column of the forest's input. A tree's right child is selected if it is true.
#[derive(Clone, Copy)]
pub(super) struct Split {
    pub column_index: usize,
    pub condition: SplitCondition,
    pub nan_is_true: bool,
}

/// A branch whose split is an index into the list of all splits of the model.
struct Branch {
    split_index: i32,
    left: Child,
    right: Child,
}

/// The trees of a model. Nodes are added from the leaves to the root.
#[derive(Default)]
pub(super) struct Trees {
    roots: Vec<Child>,
    branches: Vec<Branch>,
    /// A row-major matrix with one row per leaf.
    leaf_values: Vec<f64>,
    /// The number of values of each leaf, which the first leaf determines.
    dimension: Option<usize>,
}

impl Trees {
    /// Returns the number of scores per row, unless there are no leaves.
    pub fn dimension(&self) -> Option<usize> {
        self.dimension
    }

    pub fn add_leaf(&mut self, values: &[f64]) -> Result<Child> {
        let dimension = *self.dimension.get_or_insert(values.len().max(1));
        if values.len() != dimension {
            return Err(Error::mismatch("number of values of a leaf", dimension, values.len()));
        }
        let leaf_index = self.leaf_values.len() / dimension;
        self.leaf_values.extend_from_slice(values);
        Ok(Child::Leaf(leaf_index as u32))
    }

    pub fn add_branch(&mut self, split_index: i32, left: Child, right: Child) -> Child {
        self.branches.push(Branch { split_index, left, right });
        Child::Branch(self.branches.len() as u32 - 1)
    }

    pub fn add_root(&mut self, root: Child) {
        self.roots.push(root);
    }

    /// Adds a tree in which split `k` determines bit `k` of the leaf index.
    ///
    /// `leaf_values` must contain every leaf, so the size of the file bounds the number of branches.
    pub fn add_symmetric_tree(&mut self, split_indices: &[i32], leaf_values: &[f64]) -> Result<()> {
        let depth = split_indices.len();
        let leaf_count = count_symmetric_leaves(depth);
        if leaf_values.is_empty() || !leaf_values.len().is_multiple_of(leaf_count) {
            let expected = format_args!("a positive multiple of 2^{depth}");
            return Err(Error::mismatch("number of leaf values", expected, leaf_values.len()));
        }

        let leaves = leaf_values.chunks_exact(leaf_values.len() / leaf_count);
        let mut level = leaves.map(|values| self.add_leaf(values)).collect::<Result<Vec<_>>>()?;
        for &split_index in split_indices {
            let siblings = level.as_chunks().0.iter();
            level = siblings.map(|&[left, right]| self.add_branch(split_index, left, right)).collect();
        }
        self.add_root(level[0]);
        Ok(())
    }

    /// Keeps only the first `tree_count` trees.
    pub fn truncate(&mut self, tree_count: usize) {
        self.roots.truncate(tree_count);
    }

    /// Returns the forest that computes `scale * sum of leaves + biases`. There must be one bias per leaf value.
    pub fn build_forest(&self, splits: &[Split], scale: f64, biases: &[f64]) -> Result<Forest> {
        let dimension = biases.len();
        let create_node = |branch: &Branch| {
            let split = splits[expect_index("split index of a tree", branch.split_index.into(), splits.len())?];
            Ok(SplitNode {
                feature: split.column_index as u32,
                condition: split.condition,
                nan_is_true: split.nan_is_true,
                if_true: branch.right,
                if_false: branch.left,
            })
        };
        let create_weight = |(index, value): (usize, &f64)| LeafWeight {
            leaf: (index / dimension) as u32,
            target: (index % dimension) as u32,
            weight: value * scale,
        };
        Forest::new(ForestBuilder {
            roots: self.roots.clone(),
            branches: self.branches.iter().map(create_node).collect::<Result<_>>()?,
            leaf_count: self.leaf_values.len() / dimension,
            leaf_weights: self.leaf_values.iter().enumerate().map(create_weight).collect(),
            target_count: dimension,
            base_values: biases.to_vec(),
            ..ForestBuilder::default()
        })
    }
}

/// Returns 2^`depth`, or `usize::MAX` if that overflows.
pub(super) fn count_symmetric_leaves(depth: usize) -> usize {
    2usize.saturating_pow(depth.try_into().unwrap_or(u32::MAX))
}
