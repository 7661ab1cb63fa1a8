//! Sums the leaf values of a group of trees, given the leaf code of each row.
//!
//! If the CPU has a 64-byte table lookup instruction, fixed-point values are summed one byte at a time for 64 rows at
//! once. Otherwise, and for large trees, each row loads its value with one lookup.

use std::collections::BTreeMap;

use fearless_simd::prelude::*;
use fearless_simd::{Level, Simd, dispatch, i8x64, u8x64, u16x32};
use veronnx_runtime::forest::{Accumulator, AccumulatorValue};

use super::interpreter::{BYTE_CODE_COUNT, LeafCodes};
use super::lookup_tables::LookupTables;
use super::vector_leaves::VectorLeafValues;
use super::{BLOCK_ROWS, CompiledTree};

/// The same byte of 64 leaf values.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct BytePlane([u8; 64]);

/// SIMD lookup tables of trees that need `PLANES` byte planes for each byte of their leaf values.
#[derive(Default)]
struct ShuffleTables<const PLANES: usize> {
    tree_indices: Vec<usize>,
    /// Indexed by byte, then by tree.
    tables_by_byte: Vec<Vec<[BytePlane; PLANES]>>,
}

/// The leaf values of a group of trees for one target.
#[derive(Default)]
struct TargetValues {
    /// The sum of the minimum of each shuffle table. The minimum is subtracted so that the entries are unsigned.
    base_value: AccumulatorValue,
    shuffle_tables_64: ShuffleTables<1>,
    shuffle_tables_128: ShuffleTables<2>,
    shuffle_tables_256: ShuffleTables<4>,
    scalar_tables: LookupTables<AccumulatorValue>,
}

/// The leaf values of a group of trees.
pub(super) struct GroupLeafValues {
    values_by_target: Vec<(usize, TargetValues)>,
    /// If this is set, `values_by_target` is empty.
    vector_values: Option<VectorLeafValues>,
    /// If this is false, the values are floats, which are added in the order of the trees.
    is_fixed_point: bool,
}

fn has_64_byte_shuffle(level: Level) -> bool {
    dispatch!(level, simd => get_vector_bytes(simd)) == 64
}

#[inline(always)]
fn get_vector_bytes<S: Simd>(_: S) -> usize {
    S::u8s::LEN
}

impl GroupLeafValues {
    pub fn new(level: Level, trees: &[CompiledTree<'_>], is_fixed_point: bool) -> Self {
        let can_shuffle = is_fixed_point && has_64_byte_shuffle(level);
        if !can_shuffle && VectorLeafValues::is_profitable(trees) {
            return Self {
                values_by_target: Vec::new(),
                vector_values: Some(VectorLeafValues::new(trees)),
                is_fixed_point,
            };
        }

        let mut values_by_target = BTreeMap::<usize, TargetValues>::new();
        for (tree_index, CompiledTree { leaves_by_code, leaf_table, .. }) in trees.iter().enumerate() {
            let target_count = leaf_table.targets.len();
            for (column, target) in leaf_table.targets.clone().enumerate() {
                let values: Vec<_> = leaves_by_code
                    .iter()
                    .map(|&leaf| leaf_table.values[leaf as usize * target_count + column])
                    .collect();
                values_by_target.entry(target).or_default().push_tree(tree_index, &values, can_shuffle);
            }
        }
        Self { values_by_target: values_by_target.into_iter().collect(), vector_values: None, is_fixed_point }
    }

    /// Adds the leaf values that `leaf_codes` select to the `totals` of `row_count` rows.
    pub fn accumulate(
        &self,
        level: Level,
        leaf_codes: &[LeafCodes],
        row_count: usize,
        totals: &mut [AccumulatorValue],
    ) {
        if let Some(vector_values) = &self.vector_values {
            return vector_values.accumulate(level, leaf_codes, row_count, totals, self.is_fixed_point);
        }
        let target_count = totals.len() / row_count;
        let mut sums = [0; BLOCK_ROWS];
        let sums = &mut sums[..row_count.next_multiple_of(128)];
        for (target, values) in &self.values_by_target {
            for (sum, row_totals) in sums.iter_mut().zip(totals.chunks_exact(target_count)) {
                *sum = row_totals[*target].wrapping_add(values.base_value);
            }
            if self.is_fixed_point {
                match sums.len() / 64 {
                    2 => values.sum_shuffle_tables::<2>(level, leaf_codes, sums),
                    4 => values.sum_shuffle_tables::<4>(level, leaf_codes, sums),
                    _ => values.sum_shuffle_tables::<8>(level, leaf_codes, sums),
                }
                values.scalar_tables.accumulate(leaf_codes, &mut sums[..row_count], AccumulatorValue::wrapping_add);
            } else {
                values.scalar_tables.accumulate(leaf_codes, &mut sums[..row_count], Accumulator::add_floats);
            }
            for (row_totals, &sum) in totals.chunks_exact_mut(target_count).zip(&*sums) {
                row_totals[*target] = sum;
            }
        }
    }
}

impl TargetValues {
    /// Adds the table of one tree. `values` is indexed by leaf code.
    fn push_tree(&mut self, tree_index: usize, values: &[AccumulatorValue], can_shuffle: bool) {
        if can_shuffle && values.len() <= BYTE_CODE_COUNT {
            let minimum = values.iter().copied().min().unwrap_or(0);
            let deltas: Vec<_> = values.iter().map(|value| value.abs_diff(minimum)).collect();
            self.base_value += minimum;
            match values.len().div_ceil(64) {
                1 => self.shuffle_tables_64.push_tree(tree_index, &deltas),
                2 => self.shuffle_tables_128.push_tree(tree_index, &deltas),
                _ => self.shuffle_tables_256.push_tree(tree_index, &deltas),
            }
        } else {
            self.scalar_tables.push_tree(tree_index, values);
        }
    }

    fn sum_shuffle_tables<const VECTORS: usize>(
        &self,
        level: Level,
        leaf_codes: &[LeafCodes],
        sums: &mut [AccumulatorValue],
    ) {
        self.shuffle_tables_64.accumulate::<VECTORS>(level, leaf_codes, sums);
        self.shuffle_tables_128.accumulate::<VECTORS>(level, leaf_codes, sums);
        self.shuffle_tables_256.accumulate::<VECTORS>(level, leaf_codes, sums);
    }
}

impl<const PLANES: usize> ShuffleTables<PLANES> {
    fn push_tree(&mut self, tree_index: usize, values: &[u64]) {
        let zero_table = [BytePlane([0; 64]); PLANES];
        let byte_count =
            values.iter().map(|value| (u64::BITS - value.leading_zeros()).div_ceil(8) as usize).max().unwrap_or(0);
        self.tables_by_byte
            .resize(self.tables_by_byte.len().max(byte_count), vec![zero_table; self.tree_indices.len()]);

        for (byte_index, tables) in self.tables_by_byte.iter_mut().enumerate() {
            let mut table = zero_table;
            for (code, value) in values.iter().enumerate() {
                table[code / 64].0[code % 64] = value.to_le_bytes()[byte_index];
            }
            tables.push(table);
        }
        self.tree_indices.push(tree_index);
    }

    fn accumulate<const VECTORS: usize>(&self, level: Level, leaf_codes: &[LeafCodes], sums: &mut [AccumulatorValue]) {
        for (byte_index, tables) in self.tables_by_byte.iter().enumerate() {
            let shift = 8 * byte_index as u32;
            dispatch!(level, simd => if get_vector_bytes(simd) == 64 {
                accumulate_byte::<_, PLANES, VECTORS>(simd, &self.tree_indices, tables, leaf_codes, shift, sums);
            });
        }
    }
}

/// Sums one byte of each row's leaf value over all trees, and adds the result, shifted left by `shift`, to `sums`.
/// A group has too few trees for the sum of bytes to overflow 16 bits.
#[inline(always)]
fn accumulate_byte<S: Simd, const PLANES: usize, const VECTORS: usize>(
    simd: S,
    tree_indices: &[usize],
    tables: &[[BytePlane; PLANES]],
    leaf_codes: &[LeafCodes],
    shift: u32,
    sums: &mut [AccumulatorValue],
) {
    // A 16-bit lane contains two rows. The odd row is also summed separately, and is subtracted at the end.
    let mut pair_sums = [u16x32::splat(simd, 0); VECTORS];
    let mut odd_sums = [u16x32::splat(simd, 0); VECTORS];
    for (&tree_index, table) in tree_indices.iter().zip(tables) {
        let mut planes = [u8x64::splat(simd, 0); 4];
        for plane in 0..PLANES {
            planes[plane] = u8x64::from_slice(simd, &table[plane].0);
        }
        let codes = &leaf_codes[tree_index].low_bytes.0;
        for vector in 0..VECTORS {
            let codes = u8x64::from_slice(simd, &codes[64 * vector..][..64]);
            let bytes = match PLANES {
                1 => planes[0].swizzle_dyn(codes),
                2 => planes[0].concat_swizzle_dyn(planes[1], codes),
                _ => {
                    let is_upper_half = codes.bitcast::<i8x64<S>>().simd_lt(0);
                    let codes = codes & 127;
                    is_upper_half.select(
                        planes[2].concat_swizzle_dyn(planes[3], codes),
                        planes[0].concat_swizzle_dyn(planes[1], codes),
                    )
                }
            };
            pair_sums[vector] += bytes.bitcast::<u16x32<S>>();
            odd_sums[vector] += bytes.bitcast::<u16x32<S>>() >> 8;
        }
    }

    let mut byte_sums = [[0; 64]; VECTORS];
    for vector in 0..VECTORS {
        let even_sums = pair_sums[vector] - (odd_sums[vector] << 8);
        let (first_half, second_half) = even_sums.interleave(odd_sums[vector]);
        first_half.store_slice(&mut byte_sums[vector][..32]);
        second_half.store_slice(&mut byte_sums[vector][32..]);
    }
    for (sum, &byte_sum) in sums.iter_mut().zip(byte_sums.as_flattened()) {
        *sum = sum.wrapping_add(AccumulatorValue::from(byte_sum) << shift);
    }
}
