//! Maps the trees and branches of a forest back to their ids in the model.

use foldhash::HashSet;

use super::modes::LEAF_MODE;
use super::{Child, Forest};
use crate::attributes::NodeAttributes;
use crate::proto::NodeProto;

/// The ids that the model assigns to the trees and branches of a [`Forest`].
pub struct ModelIds<'a> {
    forest: &'a Forest,
    /// The ids of each branch, in the model's order. Empty for TreeEnsemble, which uses indices instead of ids.
    branch_ids: Vec<BranchId>,
    /// The ids of the trees that consist of a single leaf.
    single_leaf_tree_ids: Vec<i64>,
}

struct BranchId {
    tree_id: i64,
    node_id: i64,
}

impl<'a> ModelIds<'a> {
    /// Reads the ids from `node`, from which `forest` was parsed.
    pub fn new(node: &NodeProto, forest: &'a Forest) -> Self {
        let attributes = NodeAttributes::new(node, 0);
        let tree_ids = attributes.get_ints("nodes_treeids");
        let rows =
            tree_ids.iter().zip(attributes.get_ints("nodes_nodeids")).zip(attributes.get_byte_strings("nodes_modes"));
        let branch_ids = rows
            .filter(|(_, mode)| **mode != LEAF_MODE.as_bytes())
            .map(|((&tree_id, &node_id), _)| BranchId { tree_id, node_id })
            .collect();
        let mut model_ids = Self { forest, branch_ids, single_leaf_tree_ids: Vec::new() };

        let mut seen_tree_ids: HashSet<_> =
            (0..forest.trees.len()).filter_map(|tree_index| model_ids.find_tree_id(tree_index)).collect();
        model_ids.single_leaf_tree_ids =
            tree_ids.chunk_by(i64::eq).map(|run| run[0]).filter(|&tree_id| seen_tree_ids.insert(tree_id)).collect();
        model_ids
    }

    /// Returns the id of the tree at `tree_index`, or `None` if its root is a leaf.
    fn find_tree_id(&self, tree_index: usize) -> Option<i64> {
        let Child::Branch(root_index) = self.forest.trees[tree_index].root else { return None };
        let original_index = self.forest.original_branch_indices[root_index as usize];
        Some(self.branch_ids.get(original_index as usize).map_or(tree_index as i64, |id| id.tree_id))
    }

    /// Returns the id of each tree.
    pub fn tree_ids(&self) -> Vec<i64> {
        let mut single_leaf_tree_ids = self.single_leaf_tree_ids.iter().copied();
        (0..self.forest.trees.len())
            .map(|index| self.find_tree_id(index).or_else(|| single_leaf_tree_ids.next()).unwrap_or(index as i64))
            .collect()
    }

    /// Returns the node id of the branch at `branch_index`.
    pub fn node_id(&self, branch_index: usize) -> i64 {
        let original_index = self.forest.original_branch_indices[branch_index];
        self.branch_ids.get(original_index as usize).map_or(original_index.into(), |id| id.node_id)
    }
}
