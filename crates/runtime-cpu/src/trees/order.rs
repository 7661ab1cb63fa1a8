//! Determines how an engine may reorder trees without changing the bits of any total.

use veronnx_runtime::forest::{Accumulator, LeafTable};

/// The reorderings of trees that preserve every total.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TreeOrder {
    /// Fixed-point sums are exact in any order.
    Any,
    /// The target ranges of any two trees are equal or disjoint, so a stable sort by target is allowed.
    StablePerTarget,
    /// The trees must keep their order.
    Original,
}

impl TreeOrder {
    pub fn new(accumulator: &Accumulator, leaf_tables: &[LeafTable]) -> Self {
        if accumulator.is_fixed_point_sum() {
            return Self::Any;
        }
        let sorted_indices = Self::Any.sort_tree_indices(leaf_tables);
        let has_no_partial_overlap = sorted_indices.windows(2).all(|pair| {
            let first_targets = &leaf_tables[pair[0]].targets;
            let second_targets = &leaf_tables[pair[1]].targets;
            first_targets == second_targets || first_targets.end <= second_targets.start
        });
        if has_no_partial_overlap { Self::StablePerTarget } else { Self::Original }
    }

    /// Returns the indices of all trees, sorted by their targets if that is allowed.
    pub fn sort_tree_indices(self, leaf_tables: &[LeafTable]) -> Vec<usize> {
        let mut tree_indices = Vec::from_iter(0..leaf_tables.len());
        if self != Self::Original {
            tree_indices.sort_by_key(|&index| (leaf_tables[index].targets.start, leaf_tables[index].targets.end));
        }
        tree_indices
    }
}
