//! The validated representation of tree ensembles, which all three ONNX tree operators share.

mod copies;
mod model_ids;
mod modes;
mod node_index;
mod read;
#[cfg(test)]
mod tests;
mod validate;

use std::ops::Range;

pub use model_ids::ModelIds;
pub use modes::get_mode_name;
pub(crate) use read::{read_branches_and_leaves, read_node_table};

/// A reference to a tree node: a root, or a child of a branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Child {
    /// An index into [`Forest::branches`].
    Branch(u32),
    /// A leaf index; see [`Forest::leaf_weights`].
    Leaf(u32),
}

/// The condition that a branch evaluates on a feature value `x` that is not NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SplitCondition {
    /// `x <= threshold`
    LessOrEqual(f64),
    /// `x < threshold`
    Less(f64),
    /// `x >= threshold`
    GreaterOrEqual(f64),
    /// `x > threshold`
    Greater(f64),
    /// `x == threshold`
    Equal(f64),
    /// `x != threshold`
    NotEqual(f64),
    /// `x` is a member of the set with this index; see [`Forest::set_members`].
    Member(u32),
}

impl SplitCondition {
    /// Returns the threshold, or `None` for a set membership condition.
    pub fn threshold(self) -> Option<f64> {
        match self {
            Self::LessOrEqual(threshold)
            | Self::Less(threshold)
            | Self::GreaterOrEqual(threshold)
            | Self::Greater(threshold)
            | Self::Equal(threshold)
            | Self::NotEqual(threshold) => Some(threshold),
            Self::Member(_) => None,
        }
    }
}

/// An internal node of a tree, also called a branch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SplitNode {
    /// The index of the input column that the condition reads.
    pub feature: u32,
    /// The split condition.
    pub condition: SplitCondition,
    /// The result of the condition if the feature value is NaN.
    pub nan_is_true: bool,
    /// The child that is selected if the condition is true.
    pub if_true: Child,
    /// The child that is selected if the condition is false.
    pub if_false: Child,
}

/// A leaf's contribution to one target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LeafWeight {
    /// The index of the leaf.
    pub leaf: u32,
    /// The index of the class or regression target.
    pub target: u32,
    /// The value that is aggregated into the target's score.
    pub weight: f64,
}

/// The function that combines the leaf weights of all trees into a target's score. With no weights, the score is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Aggregate {
    /// The sum.
    #[default]
    Sum,
    /// The sum divided by the number of trees.
    Average,
    /// The minimum.
    Min,
    /// The maximum.
    Max,
}

/// The unvalidated input of [`Forest::new`].
#[derive(Clone, Debug, Default)]
pub struct ForestBuilder {
    /// The root of each tree.
    pub roots: Vec<Child>,
    /// The branches of all trees.
    pub branches: Vec<SplitNode>,
    /// The number of leaves of all trees.
    pub leaf_count: usize,
    /// The weights of all leaves, in any order.
    pub leaf_weights: Vec<LeafWeight>,
    /// The sets that [`SplitCondition::Member`] refers to by index.
    pub sets: Vec<Vec<f64>>,
    /// The number of scores per row.
    pub target_count: usize,
    /// The function that combines leaf weights.
    pub aggregate: Aggregate,
    /// The value that is added to each target's aggregate. An empty vector means all zeros.
    pub base_values: Vec<f64>,
}

/// One tree of a [`Forest`].
#[derive(Clone, Debug, PartialEq)]
pub struct Tree {
    /// The root node.
    pub root: Child,
    /// The tree's index range in [`Forest::branches`], in topological order. Two branches may share a child.
    pub branches: Range<usize>,
    /// The tree's range of leaf indices.
    pub leaves: Range<usize>,
    /// The maximum number of branches on a path from the root to a leaf.
    pub depth: usize,
}

/// Decision trees in which every reference is in range and every path ends at a leaf.
#[derive(Clone, Debug, PartialEq)]
pub struct Forest {
    trees: Vec<Tree>,
    original_tree_count: usize,
    branches: Vec<SplitNode>,
    /// The original index of each branch in [`ForestBuilder::branches`].
    original_branch_indices: Vec<u32>,
    /// The start of each leaf's range in `leaf_weights`, followed by the total length.
    weight_offsets: Vec<u32>,
    leaf_weights: Vec<LeafWeight>,
    sets: Vec<Vec<f64>>,
    feature_count: usize,
    aggregate: Aggregate,
    base_values: Vec<f64>,
}

impl Forest {
    /// Returns the trees.
    pub fn trees(&self) -> &[Tree] {
        &self.trees
    }

    /// Returns the number of trees before [`merge_tree_copies`](Self::merge_tree_copies), which divides an average.
    pub fn original_tree_count(&self) -> usize {
        self.original_tree_count
    }

    /// Returns the branches of all trees.
    pub fn branches(&self) -> &[SplitNode] {
        &self.branches
    }

    /// Returns the number of leaves of all trees.
    pub fn leaf_count(&self) -> usize {
        self.weight_offsets.len() - 1
    }

    /// Returns the weights of the leaves in `leaf_range`.
    pub fn leaf_weights(&self, leaf_range: Range<usize>) -> &[LeafWeight] {
        let start = self.weight_offsets[leaf_range.start] as usize;
        let end = self.weight_offsets[leaf_range.end] as usize;
        &self.leaf_weights[start..end]
    }

    /// Returns the members of the set at `index`, in ascending order.
    pub fn set_members(&self, index: u32) -> &[f64] {
        &self.sets[index as usize]
    }

    /// Returns the minimum number of input columns: the largest feature index plus 1.
    pub fn feature_count(&self) -> usize {
        self.feature_count
    }

    /// Returns the number of scores per row.
    pub fn target_count(&self) -> usize {
        self.base_values.len()
    }

    /// Returns the function that combines leaf weights.
    pub fn aggregate(&self) -> Aggregate {
        self.aggregate
    }

    /// Returns the value that is added to each target's aggregate.
    pub fn base_values(&self) -> &[f64] {
        &self.base_values
    }

    /// Returns a builder from which [`Forest::new`] creates an equivalent forest.
    pub fn to_builder(&self) -> ForestBuilder {
        let mut builder = ForestBuilder {
            target_count: self.target_count(),
            aggregate: self.aggregate,
            base_values: vec![0.0; self.target_count()],
            ..ForestBuilder::default()
        };
        self.append_to(&mut builder);
        if self.aggregate == Aggregate::Average && self.original_tree_count > self.trees.len() {
            // Trees without weights preserve the divisor.
            builder.roots.resize(self.original_tree_count, Child::Leaf(builder.leaf_count as u32));
            builder.leaf_count += 1;
        }
        builder
    }

    /// Appends the trees to `builder`, and adds the base values to those of `builder`.
    pub fn append_to(&self, builder: &mut ForestBuilder) {
        let branch_offset = builder.branches.len() as u32;
        let leaf_offset = builder.leaf_count as u32;
        let set_offset = builder.sets.len() as u32;
        let offset_child = |child| match child {
            Child::Branch(index) => Child::Branch(branch_offset + index),
            Child::Leaf(index) => Child::Leaf(leaf_offset + index),
        };
        let offset_condition = |condition| match condition {
            SplitCondition::Member(index) => SplitCondition::Member(set_offset + index),
            comparison => comparison,
        };

        builder.roots.extend(self.trees.iter().map(|tree| offset_child(tree.root)));
        builder.branches.extend(self.branches.iter().map(|&branch| SplitNode {
            condition: offset_condition(branch.condition),
            if_true: offset_child(branch.if_true),
            if_false: offset_child(branch.if_false),
            ..branch
        }));
        builder
            .leaf_weights
            .extend(self.leaf_weights.iter().map(|&weight| LeafWeight { leaf: leaf_offset + weight.leaf, ..weight }));
        builder.sets.extend_from_slice(&self.sets);
        builder.leaf_count += self.leaf_count();
        for (sum, base_value) in builder.base_values.iter_mut().zip(&self.base_values) {
            *sum += base_value;
        }
    }

    /// Returns the indices of the branches that `row` visits in `tree`, starting at the root.
    pub fn decision_path<'a>(&'a self, tree: &Tree, row: &'a [f64]) -> impl Iterator<Item = usize> + use<'a> {
        let to_branch_index = |child| if let Child::Branch(index) = child { Some(index as usize) } else { None };
        std::iter::successors(to_branch_index(tree.root), move |&parent_index| {
            let branch = &self.branches[parent_index];
            let is_true = self.evaluate_split(branch, row[branch.feature as usize]);
            to_branch_index(if is_true { branch.if_true } else { branch.if_false })
        })
    }

    /// Evaluates the condition of `branch` on the feature `value`. This is the reference for every tree engine.
    pub fn evaluate_split(&self, branch: &SplitNode, value: f64) -> bool {
        if value.is_nan() {
            return branch.nan_is_true;
        }
        match branch.condition {
            SplitCondition::LessOrEqual(threshold) => value <= threshold,
            SplitCondition::Less(threshold) => value < threshold,
            SplitCondition::GreaterOrEqual(threshold) => value >= threshold,
            SplitCondition::Greater(threshold) => value > threshold,
            SplitCondition::Equal(threshold) => value == threshold,
            SplitCondition::NotEqual(threshold) => value != threshold,
            SplitCondition::Member(set_index) => {
                let members = self.set_members(set_index);
                members.get(members.partition_point(|&member| member < value)) == Some(&value)
            }
        }
    }
}
