//! Interleaved tree traversal: many traversals are in progress at once, so that their cache misses overlap.
//!
//! A large batch traverses one tree at a time, which then stays in cache. A single row traverses many trees at once.

mod keys;
mod leaf_values;
mod nodes;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use veronnx_onnx_ir::forest::Forest;
use veronnx_runtime::forest::{Accumulator, AccumulatorValue, Feature, FlatNode, FlatTree};

use self::keys::{KeyEncoder, KeyTest};
pub(super) use self::leaf_values::LeafSource;
use self::leaf_values::LeafValues;
use self::nodes::{KeyMask, MAX_TRAVERSALS, Node, NodeIndex, NodeTable, TraversalBuffers};
use super::category_sets::CategorySets;
use crate::ml::head::Rows;

/// Trees are grouped so that a group has about this many traversals (trees times rows).
const TRAVERSALS_PER_GROUP: usize = 512;
/// The maximum size of the keys of one chunk of rows, which keeps them in the L2 cache.
const MAX_KEY_BYTES: usize = 384 << 10;
/// The minimum row count for which trees are prefetched.
const MIN_PREFETCH_ROWS: usize = 32;
/// A tree with at most this many nodes per row is read almost completely, so it is prefetched.
const MAX_PREFETCH_NODES_PER_ROW: usize = 128;

/// An ordered subset of the trees of a forest.
#[derive(Clone, Default)]
pub(super) struct TreeSelection {
    /// The node index of each tree's root, which is its first node.
    roots: Vec<u32>,
    /// The node index after each tree's last node.
    end_indices: Vec<u32>,
    target_runs: Vec<TargetRun>,
    /// The mean depth that the trees would have if they were balanced.
    balanced_depth: u32,
}

/// Consecutive trees that have the same targets.
#[derive(Clone)]
struct TargetRun {
    trees: Range<usize>,
    targets: Range<usize>,
}

impl TreeSelection {
    pub fn len(&self) -> usize {
        self.roots.len()
    }
}

/// A [`PackedForest`] with the smallest nodes that fit.
pub(super) enum TraversalEngine<X: Feature> {
    Narrow(PackedForest<X, i16, ()>),
    Wide(PackedForest<X, i32, ()>),
    NarrowWithSets(PackedForest<X, i16, u32>),
    WideWithSets(PackedForest<X, i32, u32>),
}

macro_rules! with_packed_forest {
    ($engine:expr, $forest:ident => $body:expr) => {
        match $engine {
            TraversalEngine::Narrow($forest) => $body,
            TraversalEngine::Wide($forest) => $body,
            TraversalEngine::NarrowWithSets($forest) => $body,
            TraversalEngine::WideWithSets($forest) => $body,
        }
    };
}

impl<X: Feature> TraversalEngine<X> {
    /// Returns `None` if `forest` is too large for 32-bit indices.
    pub fn new(forest: &Forest, sets: &Arc<CategorySets>, leaves: LeafSource<'_>) -> Option<Self> {
        if sets.tables.is_empty() {
            let narrow_engine = PackedForest::new(forest, sets, leaves).map(Self::Narrow);
            narrow_engine.or_else(|| PackedForest::new(forest, sets, leaves).map(Self::Wide))
        } else {
            let narrow_engine = PackedForest::new(forest, sets, leaves).map(Self::NarrowWithSets);
            narrow_engine.or_else(|| PackedForest::new(forest, sets, leaves).map(Self::WideWithSets))
        }
    }

    /// Selects the trees at `tree_indices`, in that order.
    pub fn select_trees(&self, tree_indices: &[usize], leaves: LeafSource<'_>) -> TreeSelection {
        let mut selection = TreeSelection::default();
        let mut total_depth = 0;
        for (selected_index, &tree_index) in tree_indices.iter().enumerate() {
            let node_range = with_packed_forest!(self, forest => &forest.node_ranges[tree_index]);
            selection.roots.push(node_range.start);
            selection.end_indices.push(node_range.end);
            total_depth += node_range.len().div_ceil(2).next_power_of_two().ilog2() as usize;

            let targets = leaves.get_targets(tree_index);
            match selection.target_runs.last_mut().filter(|run| run.targets == targets) {
                Some(run) => run.trees.end += 1,
                None => selection.target_runs.push(TargetRun { trees: selected_index..selected_index + 1, targets }),
            }
        }
        selection.balanced_depth = total_depth.div_ceil(tree_indices.len().max(1)) as u32;
        selection
    }

    /// Returns the maximum number of rows that benefit from being traversed together.
    pub fn max_chunk_rows(&self) -> usize {
        let keys_per_row = with_packed_forest!(self, forest => forest.key_encoder.keys_per_row());
        (MAX_KEY_BYTES / (keys_per_row * size_of::<X::Key>())).clamp(1, MAX_TRAVERSALS)
    }

    /// Accumulates the leaf values of `trees`, in their order, into the `totals` of each row.
    pub fn accumulate_leaves(
        &self,
        trees: &TreeSelection,
        accumulator: &Accumulator,
        rows: Rows<'_, X>,
        totals: &mut [AccumulatorValue],
    ) {
        thread_local! {
            static BUFFERS: RefCell<Box<TraversalBuffers>> = RefCell::new(TraversalBuffers::new());
        }
        if trees.roots.is_empty() {
            return;
        }
        let blocks =
            totals.chunks_mut(MAX_TRAVERSALS * accumulator.initial_totals.len()).zip((0..).step_by(MAX_TRAVERSALS));
        BUFFERS.with_borrow_mut(|buffers| {
            for (block_totals, first_row) in blocks {
                let block = rows.slice(first_row, MAX_TRAVERSALS);
                with_packed_forest!(self, forest => {
                    forest.accumulate_leaves(trees, accumulator, block, block_totals, buffers)
                });
            }
        });
    }
}

/// All trees of a forest, as nodes with indices of type `I` and masks of type `M`.
pub(super) struct PackedForest<X: Feature, I, M> {
    /// The result of a traversal is the offset of its leaf in `leaf_values`.
    nodes: NodeTable<X::Key, I, M>,
    /// The node indices of each tree.
    node_ranges: Vec<Range<u32>>,
    leaf_values: LeafValues,
    key_encoder: KeyEncoder<X>,
}

impl<X: Feature, I: NodeIndex, M: KeyMask> PackedForest<X, I, M> {
    /// Returns `None` if a column or a child offset does not fit in `I`.
    fn new(forest: &Forest, sets: &Arc<CategorySets>, leaves: LeafSource<'_>) -> Option<Self> {
        let mut key_encoder = KeyEncoder::new(sets);
        let mut nodes = NodeTable::new(forest.branches().len() + forest.leaf_count(), key_encoder.keys_per_row());
        let mut node_ranges = Vec::new();
        let mut leaf_values = LeafValues::default();

        let mut tree_nodes = Vec::new();
        for (tree_index, tree) in forest.trees().iter().enumerate() {
            tree_nodes.clear();
            for (node_index, flat_node) in (0..).zip(FlatTree::<X>::from_tree(forest, tree).nodes) {
                tree_nodes.push(match flat_node {
                    FlatNode::Leaf(leaf) => {
                        let leaf_offset = leaf_values.insert_leaf(leaves, forest, tree_index, leaf)? as usize;
                        Node::new_leaf(leaf_offset.try_into().ok()?)
                    }
                    FlatNode::Branch { feature, missing_goes_right, threshold, left } => {
                        let KeyTest { column, mask, threshold } =
                            key_encoder.add_test(feature, missing_goes_right, threshold);
                        Node {
                            threshold,
                            column: column.cast_signed().try_into().ok()?,
                            child_offset: (left as isize - node_index).try_into().ok()?,
                            mask: M::from_bits(mask),
                        }
                    }
                });
            }
            node_ranges.push(nodes.push_tree(&tree_nodes)?);
        }
        Some(Self { nodes, node_ranges, leaf_values, key_encoder })
    }

    fn accumulate_leaves(
        &self,
        trees: &TreeSelection,
        accumulator: &Accumulator,
        rows: Rows<'_, X>,
        totals: &mut [AccumulatorValue],
        buffers: &mut TraversalBuffers,
    ) {
        let keys = self.key_encoder.encode_rows(rows);
        let trees_per_group = (TRAVERSALS_PER_GROUP / rows.count).max(1);
        let mut remaining_runs = trees.target_runs.as_slice();
        for first_tree in (0..trees.len()).step_by(trees_per_group) {
            let group = first_tree..trees.len().min(first_tree + trees_per_group);
            let roots = &trees.roots[group.clone()];
            if rows.count >= MIN_PREFETCH_ROWS {
                for (&root, &end) in roots.iter().zip(&trees.end_indices[first_tree..]) {
                    if (root..end).len() <= MAX_PREFETCH_NODES_PER_ROW * rows.count {
                        self.nodes.prefetch(root..end);
                    }
                }
            }

            let leaf_offsets = self.nodes.traverse(&keys, rows.count, roots, trees.balanced_depth, buffers);
            for run in remaining_runs.iter().take_while(|run| run.trees.start < group.end) {
                let start_in_group = run.trees.start.max(first_tree) - first_tree;
                let end_in_group = run.trees.end.min(group.end) - first_tree;
                let run_offsets = &leaf_offsets[start_in_group * rows.count..end_in_group * rows.count];
                self.leaf_values.accumulate(accumulator, run_offsets, run.targets.clone(), rows.count, totals);
                remaining_runs = &remaining_runs[usize::from(run.trees.end <= group.end)..];
            }
        }
    }
}
