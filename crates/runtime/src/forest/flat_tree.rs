//! Lays a tree out as a breadth-first array of nodes that each compare one threshold.

use std::collections::VecDeque;

use veronnx_onnx_ir::forest::{Child, Forest, Tree};

use super::splits::{Feature, Split};

/// One node of a [`FlatTree`].
#[derive(Clone, Copy, Debug)]
pub enum FlatNode<T> {
    /// The traversal continues at `left + 1` if the feature exceeds the threshold, and otherwise at `left`.
    Branch {
        /// The column of the input.
        feature: u32,
        /// Whether NaN exceeds the threshold.
        missing_goes_right: bool,
        /// The threshold.
        threshold: T,
        /// The index of the left child.
        left: u32,
    },
    /// The traversal ends at this leaf. The index is relative to the tree's first leaf.
    Leaf(u32),
}

/// A tree in breadth-first order, with one threshold per node and adjacent siblings.
///
/// A split with several thresholds becomes a binary search among them.
#[derive(Clone, Debug)]
pub struct FlatTree<T> {
    /// The nodes, starting with the root. Every `left + 1` is a valid index, and there are no cycles.
    pub nodes: Vec<FlatNode<T>>,
}

/// A node whose index is assigned, but which is not built yet.
enum PendingNode {
    Child(Child),
    /// A step of the binary search among the thresholds `start..end` of the split at `split_index`.
    Search {
        split_index: usize,
        start: usize,
        end: usize,
    },
}

impl<T: Feature> FlatTree<T> {
    /// Flattens `tree`, which belongs to `forest`.
    pub fn from_tree(forest: &Forest, tree: &Tree) -> Self {
        let mut splits: Vec<Split<T>> = Vec::with_capacity(tree.branches.len());
        let mut nodes = Vec::with_capacity(2 * tree.branches.len() + 1);
        // A split node with two parents is copied next to each sibling, but its subtree is shared.
        let mut built_nodes = vec![None; tree.branches.len()];

        let mut queue = VecDeque::from([PendingNode::Child(tree.root)]);
        while let Some(mut pending) = queue.pop_front() {
            let mut source_index = None;
            let node = loop {
                pending = match pending {
                    PendingNode::Child(Child::Leaf(leaf)) => break FlatNode::Leaf(leaf - tree.leaves.start as u32),
                    PendingNode::Child(Child::Branch(index)) => {
                        let index_in_tree = index as usize - tree.branches.start;
                        if let Some(node) = built_nodes[index_in_tree] {
                            break node;
                        }
                        source_index = Some(index_in_tree);

                        let split = Split::from_node(forest, index);
                        let search =
                            PendingNode::Search { split_index: splits.len(), start: 0, end: split.thresholds.len() };
                        splits.push(split);
                        search
                    }
                    PendingNode::Search { split_index, start, end } if start == end => {
                        PendingNode::Child(splits[split_index].children[start % 2])
                    }
                    PendingNode::Search { split_index, start, end } => {
                        let middle = start.midpoint(end);
                        let left = (nodes.len() + queue.len() + 1) as u32;
                        queue.push_back(PendingNode::Search { split_index, start, end: middle });
                        queue.push_back(PendingNode::Search { split_index, start: middle + 1, end });

                        let split = &splits[split_index];
                        let node = FlatNode::Branch {
                            feature: split.feature,
                            missing_goes_right: split.missing_goes_right,
                            threshold: split.thresholds[middle],
                            left,
                        };
                        if let Some(index_in_tree) = source_index {
                            built_nodes[index_in_tree] = Some(node);
                        }
                        break node;
                    }
                };
            };
            nodes.push(node);
        }
        Self { nodes }
    }

    /// The maximum number of split nodes on a path from the root to a leaf.
    pub fn depth(&self) -> usize {
        let mut depths: Vec<Option<usize>> = vec![None; self.nodes.len()];
        let mut stack = vec![0];
        while let Some(&index) = stack.last() {
            depths[index] = match self.nodes[index] {
                FlatNode::Leaf(_) => Some(0),
                FlatNode::Branch { left, .. } => {
                    let children = [left as usize, left as usize + 1];
                    stack.extend(children.into_iter().filter(|&child| depths[child].is_none()));
                    let child_depths = depths[children[0]].zip(depths[children[1]]);
                    child_depths.map(|(left_depth, right_depth)| left_depth.max(right_depth) + 1)
                }
            };
            if depths[index].is_some() {
                stack.pop();
            }
        }
        depths[0].unwrap_or(0)
    }
}
