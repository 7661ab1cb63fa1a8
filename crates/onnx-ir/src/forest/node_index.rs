//! Looks up a node by its tree id and node id.

use std::ops::Range;

use foldhash::HashMap;

use super::Child;
use crate::error::{Error, Result};

/// Converters number the nodes of each tree from 0, so most nodes are stored in a dense table indexed by node id.
pub(super) struct NodeIndex {
    /// The range of each tree in `dense_nodes`, with one slot per node of the tree.
    tree_ranges: HashMap<i64, Range<usize>>,
    dense_nodes: Vec<Option<Child>>,
    /// The nodes whose id is negative or not less than the node count of their tree.
    sparse_nodes: HashMap<(i64, i64), Option<Child>>,
}

impl NodeIndex {
    /// Creates an empty index. `tree_ids` has the tree id of each node that will be inserted.
    pub fn new(tree_ids: &[i64]) -> Self {
        let mut tree_ranges = HashMap::<_, Range<usize>>::default();
        for run in tree_ids.chunk_by(i64::eq) {
            tree_ranges.entry(run[0]).or_default().end += run.len();
        }

        let mut offset = 0;
        for range in tree_ranges.values_mut() {
            *range = offset..offset + range.len();
            offset = range.end;
        }
        Self { tree_ranges, dense_nodes: vec![None; offset], sparse_nodes: HashMap::default() }
    }

    #[inline]
    fn find_dense_slot(&self, tree_id: i64, node_id: i64) -> Option<usize> {
        self.tree_ranges.get(&tree_id)?.clone().nth(usize::try_from(node_id).ok()?)
    }

    pub fn insert(&mut self, tree_id: i64, node_id: i64, node: Child) -> Result<()> {
        let entry = match self.find_dense_slot(tree_id, node_id) {
            Some(slot) => &mut self.dense_nodes[slot],
            None => self.sparse_nodes.entry((tree_id, node_id)).or_default(),
        };
        if entry.replace(node).is_some() {
            return Err(Error::invalid(format_args!("nodes_nodeids: tree {tree_id} has two nodes with id {node_id}")));
        }
        Ok(())
    }

    /// Returns the node with these ids. `attribute_name` is the attribute that refers to it, for the error message.
    #[inline]
    pub fn find(&self, attribute_name: &str, tree_id: i64, node_id: i64) -> Result<Child> {
        let entry = match self.find_dense_slot(tree_id, node_id) {
            Some(slot) => self.dense_nodes[slot],
            None => self.sparse_nodes.get(&(tree_id, node_id)).copied().flatten(),
        };
        entry.ok_or_else(|| Error::invalid(format_args!("{attribute_name}: tree {tree_id} has no node {node_id}")))
    }
}
