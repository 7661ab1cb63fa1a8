//! Encodes a forest as the tables of 32-bit words that the kernels read.

use std::collections::{BTreeMap, BTreeSet};

use veronnx_onnx_ir::forest::Forest;
use veronnx_runtime::forest::{Accumulator, AccumulatorValue, Feature, FlatNode, FlatTree, LeafTable};

use crate::limits::MAX_ITERATIONS;

/// The maximum number of trees that one invocation traverses.
const MAX_TREES_PER_GROUP: usize = 32;

/// The maximum number of targets that one invocation accumulates. A tree with more targets is traversed repeatedly.
const MAX_LANE_COUNT: usize = 4;

/// The link of a leaf. No split node has this link, because index 0 of a tree is its root and never a child.
pub(super) const LEAF_LINK: u32 = 0;

/// The encoded forest. Offsets in `groups` and in `targets` point into the same table.
pub(super) struct ForestTables {
    /// For a split node: the order key of its threshold, and a link. The low `condition_bits` of the link are
    /// `2 * column + missing_goes_right`, and the high bits are the index of the left child within the tree.
    /// For a leaf: the index of its first entry in `leaf_values`, and [`LEAF_LINK`].
    pub nodes: Vec<[u32; 2]>,
    pub condition_bits: u32,
    /// The feature index of each column, if the used features fit in workgroup memory.
    /// Otherwise this is empty, and a column is a feature index.
    pub staged_features: Vec<u32>,
    /// The fixed-point values of each leaf, one per target of its tree.
    pub leaf_values: Vec<AccumulatorValue>,
    /// For each group: the start and end offsets of its traversals, and its number of used lanes.
    /// Then for each traversal: its root, and the index of the leaf value for its first lane.
    pub groups: Vec<u32>,
    /// For each target: the start and end offsets of its partial totals, its initial value, and its base score.
    /// Then for each partial total: `group * lane_count + lane`.
    pub targets: Vec<u32>,
    pub group_count: usize,
    /// The number of totals per group and row.
    pub lane_count: usize,
}

/// One traversal of a tree, for up to `lane_count` of its targets.
struct Traversal {
    root: u32,
    first_value: u32,
    iteration_count: usize,
}

/// The consecutive targets that a traversal accumulates.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct TargetSpan {
    start: usize,
    len: usize,
}

/// An entry of the `groups` or `targets` table: fixed-size fields and a variable-length list.
struct Record {
    fields: Vec<u32>,
    list: Vec<u32>,
}

impl ForestTables {
    /// Returns `None` if the forest exceeds the limits of the kernels.
    pub fn new(forest: &Forest, accumulator: &Accumulator, max_staged_features: usize) -> Option<Self> {
        let trees: Vec<_> = forest.trees().iter().map(|tree| FlatTree::<f32>::from_tree(forest, tree)).collect();
        let used_features = collect_features(&trees);
        let max_feature = used_features.last().copied().unwrap_or(0);
        let staged_features = if used_features.len() <= max_staged_features { used_features } else { Vec::new() };
        let to_column = |feature: u32| staged_features.binary_search(&feature).map_or(feature, |column| column as u32);
        let condition_bits = (2 * to_column(max_feature) + 1).ilog2() + 1;

        let leaf_tables = LeafTable::from_forest(forest, accumulator)?;
        let lane_count = leaf_tables.iter().map(|table| table.targets.len()).max()?.min(MAX_LANE_COUNT);

        let mut nodes = Vec::new();
        let mut leaf_values = Vec::new();
        let mut traversals_by_span = BTreeMap::<TargetSpan, Vec<Traversal>>::new();
        for (tree, table) in trees.iter().zip(leaf_tables) {
            let root = nodes.len() as u32;
            for &node in &tree.nodes {
                nodes.push(match node {
                    FlatNode::Branch { feature, missing_goes_right, threshold, left } => {
                        let child_bits = left.checked_mul(1u32.checked_shl(condition_bits)?)?;
                        [threshold.to_sort_key(), child_bits + 2 * to_column(feature) + u32::from(missing_goes_right)]
                    }
                    FlatNode::Leaf(leaf) => {
                        [(leaf_values.len() + leaf as usize * table.targets.len()) as u32, LEAF_LINK]
                    }
                });
            }
            leaf_values.extend(table.values);

            let iteration_count = tree.depth() + 2;
            if iteration_count > MAX_ITERATIONS {
                return None;
            }
            for start in table.targets.clone().step_by(lane_count) {
                let span = TargetSpan { start, len: lane_count.min(table.targets.end - start) };
                let first_value = (start - table.targets.start) as u32;
                traversals_by_span.entry(span).or_default().push(Traversal { root, first_value, iteration_count });
            }
        }

        let mut targets = create_target_records(accumulator);
        let groups = group_traversals(&traversals_by_span, lane_count, &mut targets)?;
        if targets.iter().any(|target| target.list.len() > MAX_ITERATIONS) {
            return None;
        }
        Some(Self {
            nodes,
            condition_bits,
            staged_features,
            leaf_values,
            group_count: groups.len(),
            groups: encode_records(groups),
            targets: encode_records(targets),
            lane_count,
        })
    }
}

/// Returns the indices of the features that `trees` read, in ascending order.
fn collect_features(trees: &[FlatTree<f32>]) -> Vec<u32> {
    let features = trees.iter().flat_map(|tree| &tree.nodes).filter_map(|node| match *node {
        FlatNode::Branch { feature, .. } => Some(feature),
        FlatNode::Leaf(_) => None,
    });
    Vec::from_iter(features.collect::<BTreeSet<_>>())
}

/// Returns the record of each target, with an empty list of partial totals.
fn create_target_records(accumulator: &Accumulator) -> Vec<Record> {
    (accumulator.initial_totals.iter().zip(&accumulator.offset))
        .map(|(&initial_value, &base_score)| Record {
            fields: vec![initial_value as u32, (initial_value >> 32) as u32, (base_score as f32).to_bits()],
            list: Vec::new(),
        })
        .collect()
}

/// Returns the record of each group of traversals, and appends the group's partial totals to the lists of `targets`.
fn group_traversals(
    traversals_by_span: &BTreeMap<TargetSpan, Vec<Traversal>>,
    lane_count: usize,
    targets: &mut [Record],
) -> Option<Vec<Record>> {
    let mut groups = Vec::new();
    for (span, traversals) in traversals_by_span {
        let max_iteration_count = traversals.iter().map(|traversal| traversal.iteration_count).max()?;
        for group in traversals.chunks(MAX_TREES_PER_GROUP.min(MAX_ITERATIONS / max_iteration_count)) {
            for lane in 0..span.len {
                targets[span.start + lane].list.push((groups.len() * lane_count + lane) as u32);
            }
            let list = group.iter().flat_map(|traversal| [traversal.root, traversal.first_value]).collect();
            groups.push(Record { fields: vec![span.len as u32], list });
        }
    }
    Some(groups)
}

/// Encodes the start and end offsets of each record's list and its fields, followed by all the lists.
fn encode_records(records: Vec<Record>) -> Vec<u32> {
    let mut list_end = records.iter().map(|record| 2 + record.fields.len() as u32).sum();
    let mut table = Vec::new();
    for record in &records {
        let list_start = list_end;
        list_end += record.list.len() as u32;
        table.extend([list_start, list_end].iter().chain(&record.fields));
    }
    table.extend(records.into_iter().flat_map(|record| record.list));
    table
}
