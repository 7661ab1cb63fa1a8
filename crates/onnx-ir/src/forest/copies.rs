//! Merges the copies of a tree that differ only in their leaf weights.
//!
//! A leaf of TreeEnsemble has one weight, so a tree with vector leaves is stored as consecutive copies.

use super::{Aggregate, Child, Forest, LeafWeight, SplitCondition, Tree};

impl Forest {
    /// Returns a forest with the same scores, in which each run of trees with equal branches is one tree.
    ///
    /// Returns `None` unless that removes at least a third of the trees. A few coincidental copies gain little, and
    /// their merged leaves would prevent an engine from grouping the trees by target.
    pub fn merge_tree_copies(&self) -> Option<Self> {
        let runs: Vec<_> = self.trees.chunk_by(|first, second| self.has_equal_branches(first, second)).collect();
        if runs.is_empty() || 3 * runs.len() > 2 * self.trees.len() {
            return None;
        }

        let mut builder = self.to_builder();
        builder.roots = runs.iter().map(|copies| copies[0].root).collect();
        builder.leaf_weights.clear();
        for copies in runs {
            self.append_merged_weights(copies, &mut builder.leaf_weights);
        }
        Some(Self { original_tree_count: self.original_tree_count, ..Self::new(builder).ok()? })
    }

    /// Appends the weights of all `copies`, assigned to the leaves of the first copy.
    fn append_merged_weights(&self, copies: &[Tree], merged_weights: &mut Vec<LeafWeight>) {
        let ignores_zeros = matches!(self.aggregate, Aggregate::Sum | Aggregate::Average);
        for (leaf_offset, merged_leaf) in copies[0].leaves.clone().enumerate() {
            for copy in copies {
                let leaf = copy.leaves.start + leaf_offset;
                let weights = self.leaf_weights(leaf..leaf + 1).iter();
                let nonzero_weights = weights.filter(|entry| entry.weight != 0.0 || !ignores_zeros);
                merged_weights.extend(nonzero_weights.map(|&entry| LeafWeight { leaf: merged_leaf as u32, ..entry }));
            }
        }
    }

    /// Returns whether every row reaches the leaf with the same offset in both trees.
    fn has_equal_branches(&self, first_tree: &Tree, second_tree: &Tree) -> bool {
        let is_same_child = |first, second| to_offset(first_tree, first) == to_offset(second_tree, second);
        let first_branches = &self.branches[first_tree.branches.clone()];
        let second_branches = &self.branches[second_tree.branches.clone()];
        first_branches.len() == second_branches.len()
            && first_branches.iter().zip(second_branches).all(|(first, second)| {
                first.feature == second.feature
                    && first.nan_is_true == second.nan_is_true
                    && is_same_child(first.if_true, second.if_true)
                    && is_same_child(first.if_false, second.if_false)
                    && self.is_same_condition(first.condition, second.condition)
            })
    }

    fn is_same_condition(&self, first: SplitCondition, second: SplitCondition) -> bool {
        match (first, second) {
            (SplitCondition::Member(first_set), SplitCondition::Member(second_set)) => {
                first_set == second_set || self.set_members(first_set) == self.set_members(second_set)
            }
            _ => first == second,
        }
    }
}

/// Makes the index of `child` relative to the first branch or leaf of `tree`.
fn to_offset(tree: &Tree, child: Child) -> Child {
    match child {
        Child::Branch(index) => Child::Branch(index - tree.branches.start as u32),
        Child::Leaf(index) => Child::Leaf(index - tree.leaves.start as u32),
    }
}
