//! Reads the trees of the binary format, which stores the nodes and leaves of all trees in flat vectors.

use std::ops::Range;

use veronnx_onnx_ir::forest::Child;
use veronnx_onnx_ir::{Error, Result};

use super::flatbuffer::{Field, Table};
use crate::catboost::trees::{Trees, count_symmetric_leaves};

struct TreeVectors {
    dimension: usize,
    split_indices: Vec<i32>,
    leaf_values: Vec<f64>,
    /// For each node of a non-symmetric tree, the distance to its left and right child. 0 selects the node's leaf.
    child_distances: Vec<[u16; 2]>,
    /// For each node of a non-symmetric tree, the offset of its leaf in `leaf_values`.
    leaf_offsets: Vec<u32>,
}

pub(super) fn read_trees(model: Table<'_>, dimension: usize) -> Result<Trees> {
    let tree_sizes = model.read_vector(Field(2, "TreeSizes"), u32::from_le_bytes)?;
    let vectors = TreeVectors {
        dimension,
        split_indices: model.read_vector(Field(1, "TreeSplits"), i32::from_le_bytes)?,
        leaf_values: model.read_vector(Field(8, "LeafValues"), f64::from_le_bytes)?,
        child_distances: model.read_vector(Field(10, "NonSymmetricStepNodes"), |bytes| {
            let distances = u32::from_le_bytes(bytes);
            [distances as u16, (distances >> 16) as u16]
        })?,
        leaf_offsets: model.read_vector(Field(11, "NonSymmetricNodeIdToLeafId"), u32::from_le_bytes)?,
    };

    let mut reader = TreeReader { vectors: &vectors, trees: Trees::default(), value_count: 0 };
    let mut start: usize = 0;
    for (index, size) in tree_sizes.into_iter().enumerate() {
        let nodes = start..start.saturating_add(size as usize);
        start = nodes.end;
        reader.read_tree(nodes).map_err(|error| error.with_context(format_args!("tree {index}")))?;
    }
    if start != vectors.split_indices.len() {
        return Err(Error::mismatch("length of TreeSplits (the sum of TreeSizes)", start, vectors.split_indices.len()));
    }
    Ok(reader.trees)
}

struct TreeReader<'a> {
    vectors: &'a TreeVectors,
    trees: Trees,
    /// The number of leaf values read so far. It cannot exceed the number in the file.
    value_count: usize,
}

impl<'a> TreeReader<'a> {
    fn read_tree(&mut self, nodes: Range<usize>) -> Result<()> {
        let split_indices = get_range("TreeSplits", &self.vectors.split_indices, nodes.clone())?;
        if self.vectors.child_distances.is_empty() {
            let leaf_values = self.read_leaves(self.value_count, count_symmetric_leaves(split_indices.len()))?;
            return self.trees.add_symmetric_tree(split_indices, leaf_values);
        }

        let child_distances = get_range("NonSymmetricStepNodes", &self.vectors.child_distances, nodes.clone())?;
        let leaf_offsets = get_range("NonSymmetricNodeIdToLeafId", &self.vectors.leaf_offsets, nodes)?;
        // A child follows its parent, and the parent takes it from this list.
        let mut subtrees = vec![None; split_indices.len()];
        for index in (0..subtrees.len()).rev() {
            let mut read_child = |distance| match distance {
                0 => self.read_leaf(leaf_offsets[index] as usize),
                _ => take_subtree(&mut subtrees, index + usize::from(distance)),
            };
            let subtree = match child_distances[index] {
                [0, 0] => read_child(0)?,
                [left_distance, right_distance] => {
                    let left = read_child(left_distance)?;
                    let right = read_child(right_distance)?;
                    self.trees.add_branch(split_indices[index], left, right)
                }
            };
            subtrees[index] = Some(subtree);
        }
        self.trees.add_root(take_subtree(&mut subtrees, 0)?);
        Ok(())
    }

    fn read_leaf(&mut self, offset: usize) -> Result<Child> {
        let values = self.read_leaves(offset, 1)?;
        self.trees.add_leaf(values)
    }

    /// Returns the values of `leaf_count` consecutive leaves, which start at `offset`.
    fn read_leaves(&mut self, offset: usize, leaf_count: usize) -> Result<&'a [f64]> {
        let all_values = &self.vectors.leaf_values;
        let length = leaf_count.saturating_mul(self.vectors.dimension);
        self.value_count = self.value_count.saturating_add(length);
        get_range("LeafValues", all_values, 0..self.value_count)?;
        get_range("LeafValues", all_values, offset..offset.saturating_add(length))
    }
}

fn take_subtree(subtrees: &mut [Option<Child>], node_index: usize) -> Result<Child> {
    let subtree = subtrees.get_mut(node_index).and_then(Option::take);
    subtree.ok_or_else(|| Error::invalid(format_args!("node {node_index} does not exist, or has two parents")))
}

fn get_range<'a, T>(field_name: &str, values: &'a [T], range: Range<usize>) -> Result<&'a [T]> {
    let end = range.end;
    values.get(range).ok_or_else(|| {
        Error::mismatch(format_args!("length of {field_name}"), format_args!("at least {end}"), values.len())
    })
}
