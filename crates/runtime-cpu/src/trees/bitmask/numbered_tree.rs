//! Numbers the leaves of a tree from left to right.

use veronnx_onnx_ir::forest::{Child, Forest, Tree};
use veronnx_runtime::forest::Split;

use crate::real::Real;

/// For a tree with more leaves, traversal is faster.
const MAX_LEAF_COUNT: usize = 2048;
/// Limits the recursion over a tree.
const MAX_DEPTH: usize = 255;

/// A split over the leaves `start..end`, whose right subtree starts at leaf `middle`.
pub(super) struct NumberedSplit<X> {
    pub split: Split<X>,
    depth: usize,
    pub start: usize,
    pub middle: usize,
    pub end: usize,
}

/// A tree whose leaves are numbered from left to right. A subtree with two parents is duplicated.
pub(super) struct NumberedTree<X> {
    /// Sorted by depth, so that few instructions depend on their predecessor.
    pub splits: Vec<NumberedSplit<X>>,
    /// The original index of each leaf, relative to the first leaf of the tree.
    pub leaves: Vec<u32>,
}

impl<X: Real> NumberedTree<X> {
    /// Returns `None` if `tree` has too many leaves or is too deep.
    pub fn new(forest: &Forest, tree: &Tree) -> Option<Self> {
        if tree.leaves.len() > MAX_LEAF_COUNT {
            return None;
        }
        let mut result = Self { splits: Vec::new(), leaves: Vec::new() };
        result.add_subtree(forest, tree.root, 0)?;
        for leaf in &mut result.leaves {
            *leaf -= tree.leaves.start as u32;
        }
        result.splits.sort_by_key(|split| split.depth);
        Some(result)
    }

    fn add_subtree(&mut self, forest: &Forest, node: Child, depth: usize) -> Option<()> {
        let start = self.leaves.len();
        if start >= MAX_LEAF_COUNT || depth > MAX_DEPTH {
            return None;
        }
        match node {
            Child::Leaf(leaf) => self.leaves.push(leaf),
            Child::Branch(index) => {
                let split = Split::from_node(forest, index);
                self.add_subtree(forest, split.children[0], depth + 1)?;
                let middle = self.leaves.len();
                self.add_subtree(forest, split.children[1], depth + 1)?;
                self.splits.push(NumberedSplit { split, depth, start, middle, end: self.leaves.len() });
            }
        }
        Some(())
    }

    /// If the tree is oblivious, as CatBoost's are, returns the split of each level, starting at the deepest.
    /// An oblivious tree is a perfect binary tree in which all nodes of a level have the same split.
    pub fn find_oblivious_splits(&self) -> Option<Vec<&Split<X>>> {
        let mut level_splits = Vec::new();
        for level in self.splits.chunk_by(|left, right| left.depth == right.depth).rev() {
            let first = &level[0].split;
            let is_uniform = level.iter().all(|NumberedSplit { split, .. }| {
                split.feature == first.feature
                    && split.missing_goes_right == first.missing_goes_right
                    && split.thresholds == first.thresholds
            });
            let is_full = level.len().is_power_of_two() && level.len().ilog2() as usize == level[0].depth;
            if !is_uniform || !is_full {
                return None;
            }
            level_splits.push(first);
        }
        Some(level_splits)
    }
}
