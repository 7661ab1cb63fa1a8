//! Sums leaves with several targets, with one lookup for each vector of adjacent targets.

use std::collections::BTreeMap;

use fearless_simd::{Level, dispatch};
use veronnx_runtime::forest::{Accumulator, AccumulatorValue};

use super::interpreter::LeafCodes;
use super::lookup_tables::LookupTables;
use super::{BLOCK_ROWS, CompiledTree};

const TARGETS_PER_VECTOR: usize = 4;

type TargetVector = [AccumulatorValue; TARGETS_PER_VECTOR];

/// The leaf values of a group of trees, by the first target of each vector.
pub(super) struct VectorLeafValues(BTreeMap<usize, LookupTables<TargetVector>>);

impl VectorLeafValues {
    /// Returns whether `trees` have so many targets that vectors need less than half as many lookups as scalars.
    pub fn is_profitable(trees: &[CompiledTree<'_>]) -> bool {
        let target_ranges = trees.iter().map(|tree| &tree.leaf_table.targets);
        let scalar_count: usize = target_ranges.clone().map(|targets| targets.len()).sum();
        let vector_count: usize = target_ranges
            .map(|targets| targets.end.div_ceil(TARGETS_PER_VECTOR) - targets.start / TARGETS_PER_VECTOR)
            .sum();
        2 * vector_count < scalar_count
    }

    pub fn new(trees: &[CompiledTree<'_>]) -> Self {
        let mut tables_by_target = BTreeMap::<usize, LookupTables<TargetVector>>::new();
        for (tree_index, CompiledTree { leaves_by_code, leaf_table, .. }) in trees.iter().enumerate() {
            let targets = &leaf_table.targets;
            let aligned_start = targets.start / TARGETS_PER_VECTOR * TARGETS_PER_VECTOR;
            for first_target in (aligned_start..targets.end).step_by(TARGETS_PER_VECTOR) {
                let get_value = |leaf: u32, target: usize| {
                    if targets.contains(&target) { leaf_table.leaf_row(leaf)[target - targets.start] } else { 0 }
                };
                let vectors: Vec<TargetVector> = leaves_by_code
                    .iter()
                    .map(|&leaf| std::array::from_fn(|lane| get_value(leaf, first_target + lane)))
                    .collect();
                tables_by_target.entry(first_target).or_default().push_tree(tree_index, &vectors);
            }
        }
        Self(tables_by_target)
    }

    /// Adds the leaf values that `leaf_codes` select to the `totals` of `row_count` rows.
    pub fn accumulate(
        &self,
        level: Level,
        leaf_codes: &[LeafCodes],
        row_count: usize,
        totals: &mut [AccumulatorValue],
        is_fixed_point: bool,
    ) {
        let target_count = totals.len() / row_count;
        let mut sums = [TargetVector::default(); BLOCK_ROWS];
        let sums = &mut sums[..row_count];
        for (&first_target, tables) in &self.0 {
            let targets = first_target..target_count.min(first_target + TARGETS_PER_VECTOR);
            for (lane, target) in targets.clone().enumerate() {
                for (sum, row_totals) in sums.iter_mut().zip(totals.chunks_exact(target_count)) {
                    sum[lane] = row_totals[target];
                }
            }
            dispatch!(level, _ => if is_fixed_point {
                tables.accumulate(leaf_codes, sums, |sum, values| add_lanes(sum, values, AccumulatorValue::wrapping_add));
            } else {
                tables.accumulate(leaf_codes, sums, |sum, values| add_lanes(sum, values, Accumulator::add_floats));
            });
            for (lane, target) in targets.enumerate() {
                for (sum, row_totals) in sums.iter().zip(totals.chunks_exact_mut(target_count)) {
                    row_totals[target] = sum[lane];
                }
            }
        }
    }
}

#[inline(always)]
fn add_lanes(
    mut sum: TargetVector,
    values: TargetVector,
    add: impl Fn(AccumulatorValue, AccumulatorValue) -> AccumulatorValue,
) -> TargetVector {
    for lane in 0..TARGETS_PER_VECTOR {
        sum[lane] = add(sum[lane], values[lane]);
    }
    sum
}
