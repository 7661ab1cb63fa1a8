//! The leaf values of the traversal engine, and their accumulation.

use std::ops::Range;

use veronnx_onnx_ir::forest::Forest;
use veronnx_runtime::forest::{Accumulator, AccumulatorValue, CombineOp, LeafTable};

const CACHE_SIZE: usize = 256;

/// The source of the values of each leaf.
#[derive(Clone, Copy)]
pub(in crate::trees) enum LeafSource<'a> {
    /// One table per tree. A leaf stores one value for each target of its tree.
    Dense(&'a [LeafTable]),
    /// The weights of the forest. A leaf stores their number, followed by the target and the value of each.
    Sparse(&'a Accumulator),
}

impl LeafSource<'_> {
    /// Returns the targets that the leaves of a tree store values for, which are none if they are sparse.
    pub(super) fn get_targets(self, tree_index: usize) -> Range<usize> {
        match self {
            Self::Dense(tables) => tables[tree_index].targets.clone(),
            Self::Sparse(_) => 0..0,
        }
    }
}

/// The values of all leaves. A deep forest has few distinct leaves, so most equal leaves share their storage.
pub(super) struct LeafValues {
    values: Vec<AccumulatorValue>,
    /// A direct-mapped cache from the hash of a leaf's values to the offset of the latest leaf with that hash.
    offset_cache: Vec<usize>,
}

impl Default for LeafValues {
    fn default() -> Self {
        Self { values: Vec::new(), offset_cache: vec![0; CACHE_SIZE] }
    }
}

impl LeafValues {
    /// Stores the values of the leaf at `leaf_offset` in a tree of `forest`, and returns their offset.
    /// Returns `None` if that does not fit in 32 bits.
    pub fn insert_leaf(
        &mut self,
        source: LeafSource<'_>,
        forest: &Forest,
        tree_index: usize,
        leaf_offset: u32,
    ) -> Option<u32> {
        match source {
            LeafSource::Dense(tables) => self.insert_values(tables[tree_index].leaf_row(leaf_offset)),
            LeafSource::Sparse(accumulator) => {
                let leaf = forest.trees()[tree_index].leaves.start + leaf_offset as usize;
                let weights = forest.leaf_weights(leaf..leaf + 1);
                let mut values = vec![weights.len() as AccumulatorValue];
                values.extend(weights.iter().flat_map(|entry| [entry.target.into(), accumulator.encode(entry.weight)]));
                self.insert_values(&values)
            }
        }
    }

    fn insert_values(&mut self, leaf: &[AccumulatorValue]) -> Option<u32> {
        let hash = leaf.iter().fold(0, |hash: u64, value| {
            (hash ^ value.cast_unsigned()).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(8)
        });
        let offset = &mut self.offset_cache[hash as usize % CACHE_SIZE];
        if !self.values[*offset..].iter().take(leaf.len()).eq(leaf) {
            *offset = self.values.len();
            self.values.extend_from_slice(leaf);
        }
        u32::try_from(*offset).ok()
    }

    /// Accumulates the leaves at `leaf_offsets` into the `totals` of `row_count` rows.
    /// The offsets are ordered by tree and then by row, and `targets` is the result of [`LeafSource::get_targets`].
    pub fn accumulate(
        &self,
        accumulator: &Accumulator,
        leaf_offsets: &[u32],
        targets: Range<usize>,
        row_count: usize,
        totals: &mut [AccumulatorValue],
    ) {
        if targets.is_empty() {
            self.merge_sparse_leaves(accumulator, leaf_offsets, row_count, totals);
        } else if accumulator.is_fixed_point_sum() {
            self.sum_values(leaf_offsets, targets, row_count, totals, |total, value| total + value);
        } else if accumulator.combine == CombineOp::Add {
            self.sum_values(leaf_offsets, targets, row_count, totals, Accumulator::add_floats);
        } else {
            let merge = |total, value| accumulator.merge(total, value);
            self.combine_values(leaf_offsets, targets, totals.len() / row_count, totals, merge);
        }
    }

    fn merge_sparse_leaves(
        &self,
        accumulator: &Accumulator,
        leaf_offsets: &[u32],
        row_count: usize,
        totals: &mut [AccumulatorValue],
    ) {
        let row_stride = totals.len() / row_count;
        for tree_offsets in leaf_offsets.chunks_exact(row_count) {
            for (row_totals, &offset) in totals.chunks_exact_mut(row_stride).zip(tree_offsets) {
                let weight_count = self.values[offset as usize] as usize;
                for &[target, value] in &self.values[offset as usize + 1..].as_chunks().0[..weight_count] {
                    let total = &mut row_totals[target as usize];
                    *total = accumulator.merge(*total, value);
                }
            }
        }
    }

    /// Selects the loop for the number of `targets`.
    fn sum_values(
        &self,
        leaf_offsets: &[u32],
        targets: Range<usize>,
        row_count: usize,
        totals: &mut [AccumulatorValue],
        add: impl Fn(AccumulatorValue, AccumulatorValue) -> AccumulatorValue,
    ) {
        let row_stride = totals.len() / row_count;
        match targets.len() {
            1 => self.sum_narrow_leaves::<1>(leaf_offsets, row_count, row_stride, &mut totals[targets.start..], add),
            2 => self.sum_narrow_leaves::<2>(leaf_offsets, row_count, row_stride, &mut totals[targets.start..], add),
            3 => self.sum_narrow_leaves::<3>(leaf_offsets, row_count, row_stride, &mut totals[targets.start..], add),
            4 => self.sum_narrow_leaves::<4>(leaf_offsets, row_count, row_stride, &mut totals[targets.start..], add),
            _ => self.combine_values(leaf_offsets, targets, row_stride, totals, add),
        }
    }

    /// The fast path for sums of leaves with `N` targets.
    fn sum_narrow_leaves<const N: usize>(
        &self,
        leaf_offsets: &[u32],
        row_count: usize,
        row_stride: usize,
        totals: &mut [AccumulatorValue],
        add: impl Fn(AccumulatorValue, AccumulatorValue) -> AccumulatorValue,
    ) {
        let add_leaf = |totals: &mut [AccumulatorValue], offset: u32| {
            for (total, &value) in totals[..N].iter_mut().zip(&self.values[offset as usize..][..N]) {
                *total = add(*total, value);
            }
        };
        if row_count == 1 {
            let mut sums = [0; N];
            sums.copy_from_slice(&totals[..N]);
            for &offset in leaf_offsets {
                add_leaf(&mut sums, offset);
            }
            totals[..N].copy_from_slice(&sums);
            return;
        }
        for tree_offsets in leaf_offsets.chunks_exact(row_count) {
            for (row, &offset) in tree_offsets.iter().enumerate() {
                add_leaf(&mut totals[row * row_stride..], offset);
            }
        }
    }

    fn combine_values(
        &self,
        leaf_offsets: &[u32],
        targets: Range<usize>,
        row_stride: usize,
        totals: &mut [AccumulatorValue],
        combine: impl Fn(AccumulatorValue, AccumulatorValue) -> AccumulatorValue,
    ) {
        for tree_offsets in leaf_offsets.chunks_exact(totals.len() / row_stride) {
            for (row_totals, &offset) in totals.chunks_exact_mut(row_stride).zip(tree_offsets) {
                for (total, &value) in row_totals[targets.clone()].iter_mut().zip(&self.values[offset as usize..]) {
                    *total = combine(*total, value);
                }
            }
        }
    }
}
