//! Writes a forest as the attributes of TreeEnsemble version 5, in a form that onnxruntime also evaluates correctly.

mod conditions;
mod leaves;
#[cfg(test)]
mod tests;

use conditions::{Mode, encode_condition};
use leaves::TreeLeaves;
use veronnx_onnx_ir::forest::{Aggregate, Child, Forest, SplitCondition, SplitNode, Tree};
use veronnx_onnx_ir::proto::AttributeProto;
use veronnx_onnx_ir::{ElementType, Error, Result, Tensor};

/// Returns the attributes of a node that computes the scores of `forest` for an input of `element_type`.
pub(crate) fn write_tree_attributes(
    forest: &Forest,
    element_type: ElementType,
) -> Result<Vec<(&'static str, AttributeProto)>> {
    let weight_divisor = match forest.aggregate() {
        Aggregate::Sum => 1.0,
        Aggregate::Average => forest.trees().len() as f64,
        aggregate => return Err(Error::unsupported(format_args!("the aggregate {aggregate:?} is not supported"))),
    };
    if forest.target_count() == 0 {
        return Err(Error::invalid("the forest has no targets"));
    }

    let mut writer = TreeWriter::new(forest, element_type);
    // The operator has no base values, so each is added to the leaves of the first tree that has its target.
    let mut pending_base_values = forest.base_values().to_vec();
    let mut leaves = TreeLeaves::default();
    for (index, tree) in forest.trees().iter().enumerate() {
        leaves.load_tree(forest, tree, weight_divisor, &mut pending_base_values);
        writer.write_tree(tree, &leaves).map_err(|error| error.with_context(format_args!("tree {index}")))?;
    }
    for (target, base_value) in (0..).zip(pending_base_values) {
        if base_value != 0.0 || writer.roots.is_empty() {
            writer.write_constant_tree(target, base_value)?;
        }
    }
    writer.into_attributes()
}

/// The true or the false child of each branch.
#[derive(Default)]
struct ChildColumns {
    indices: Vec<i64>,
    leaf_flags: Vec<i64>,
}

impl ChildColumns {
    fn push(&mut self, child: Child) {
        let (Child::Branch(index) | Child::Leaf(index)) = child;
        self.indices.push(index.into());
        self.leaf_flags.push(matches!(child, Child::Leaf(_)).into());
    }
}

/// Collects the list attributes of the node.
struct TreeWriter<'a> {
    forest: &'a Forest,
    element_type: ElementType,
    /// The condition of the stumps that replace single leaves.
    stump_condition: (u32, SplitCondition),
    roots: Vec<i64>,
    features: Vec<i64>,
    modes: Vec<u8>,
    thresholds: Vec<f64>,
    nan_flags: Vec<i64>,
    true_children: ChildColumns,
    false_children: ChildColumns,
    /// The members of each set, followed by NaN.
    members: Vec<f64>,
    leaf_targets: Vec<i64>,
    leaf_weights: Vec<f64>,
}

impl<'a> TreeWriter<'a> {
    fn new(forest: &'a Forest, element_type: ElementType) -> Self {
        // Repeating a comparison of the forest adds no mode, feature or threshold to it.
        let comparison = forest.branches().iter().find(|branch| branch.condition.threshold().is_some());
        let stump_condition =
            comparison.map_or((0, SplitCondition::LessOrEqual(0.0)), |branch| (branch.feature, branch.condition));
        Self {
            forest,
            element_type,
            stump_condition,
            roots: Vec::new(),
            features: Vec::new(),
            modes: Vec::new(),
            thresholds: Vec::new(),
            nan_flags: Vec::new(),
            true_children: ChildColumns::default(),
            false_children: ChildColumns::default(),
            members: Vec::new(),
            leaf_targets: Vec::new(),
            leaf_weights: Vec::new(),
        }
    }

    /// Writes consecutive copies of `tree`, since a leaf of the operator has only one weight.
    fn write_tree(&mut self, tree: &Tree, leaves: &TreeLeaves) -> Result<()> {
        for copy_index in 0..leaves.count_copies() {
            if let Child::Leaf(_) = tree.root {
                let (target, weight) = leaves.get_weight(0, copy_index);
                self.write_constant_tree(target, weight)?;
                continue;
            }

            let first_branch = self.features.len() as u32;
            let first_leaf = self.leaf_targets.len() as u32;
            let renumber_child = |child| match child {
                Child::Branch(index) => Child::Branch(index - tree.branches.start as u32 + first_branch),
                Child::Leaf(index) => Child::Leaf(index - tree.leaves.start as u32 + first_leaf),
            };
            self.roots.push(first_branch.into());
            for branch in &self.forest.branches()[tree.branches.clone()] {
                self.write_branch(branch, renumber_child(branch.if_true), renumber_child(branch.if_false))?;
            }
            for leaf_index in 0..tree.leaves.len() {
                let (target, weight) = leaves.get_weight(leaf_index, copy_index);
                self.write_leaf(target, weight);
            }
        }
        Ok(())
    }

    /// Writes a stump with two equal leaves. onnxruntime reads the wrong leaf if a root has the same leaf twice.
    fn write_constant_tree(&mut self, target: u32, weight: f64) -> Result<()> {
        let (feature, condition) = self.stump_condition;
        let if_true = self.write_leaf(target, weight);
        let if_false = self.write_leaf(target, weight);
        self.roots.push(self.features.len() as i64);
        self.write_branch(&SplitNode { feature, condition, nan_is_true: false, if_true, if_false }, if_true, if_false)
    }

    /// Writes `branch` of the forest, whose children have been renumbered to `if_true` and `if_false`.
    fn write_branch(&mut self, branch: &SplitNode, mut if_true: Child, mut if_false: Child) -> Result<()> {
        let condition = encode_condition(self.forest, branch, self.element_type, &mut self.members)?;
        if condition.is_negated {
            std::mem::swap(&mut if_true, &mut if_false);
        }
        self.features.push(branch.feature.into());
        self.modes.push(condition.mode as u8);
        self.thresholds.push(condition.threshold);
        self.nan_flags.push((branch.nan_is_true != condition.is_negated).into());
        self.true_children.push(if_true);
        self.false_children.push(if_false);
        Ok(())
    }

    fn write_leaf(&mut self, target: u32, weight: f64) -> Child {
        self.leaf_targets.push(target.into());
        self.leaf_weights.push(weight);
        Child::Leaf(self.leaf_targets.len() as u32 - 1)
    }

    fn into_attributes(self) -> Result<Vec<(&'static str, AttributeProto)>> {
        let to_float_attribute = |values| Tensor::vector::<f64>(values).cast(self.element_type).map(Into::into);
        let has_sets = self.modes.contains(&(Mode::Member as u8));
        let mut attributes = vec![
            ("n_targets", (self.forest.target_count() as i64).into()),
            ("tree_roots", self.roots.into()),
            ("nodes_featureids", self.features.into()),
            ("nodes_modes", Tensor::vector(self.modes).into()),
            ("nodes_splits", to_float_attribute(self.thresholds)?),
            ("nodes_truenodeids", self.true_children.indices.into()),
            ("nodes_trueleafs", self.true_children.leaf_flags.into()),
            ("nodes_falsenodeids", self.false_children.indices.into()),
            ("nodes_falseleafs", self.false_children.leaf_flags.into()),
            ("leaf_targetids", self.leaf_targets.into()),
            ("leaf_weights", to_float_attribute(self.leaf_weights)?),
        ];
        if self.nan_flags.contains(&1) {
            attributes.push(("nodes_missing_value_tracks_true", self.nan_flags.into()));
        }
        if has_sets {
            attributes.push(("membership_values", to_float_attribute(self.members)?));
        }
        Ok(attributes)
    }
}
