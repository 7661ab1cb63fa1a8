//! Computes the masks of set tests, 64 sets at a time.
//!
//! Each row looks up one word with a bit per set. Transposing that bit matrix yields one mask per set.

use fearless_simd::Simd;
use fearless_simd::prelude::*;

use super::BLOCK_ROWS;
use crate::ml::head::Rows;
use crate::real::Real;
use crate::trees::category_sets::{CategoryTable, SETS_PER_CHUNK, SETS_PER_WORD};

/// For each row of a block, the offset of its category in the words of one table.
pub(super) type CategoryOffsets = [usize; BLOCK_ROWS];

/// Looks up the category of each of `rows` in each of `tables`.
pub(super) fn find_category_offsets<X: Real>(
    tables: &[CategoryTable],
    rows: Rows<'_, X>,
    offsets_by_table: &mut Vec<CategoryOffsets>,
) {
    offsets_by_table.resize(offsets_by_table.len().max(tables.len()), [0; BLOCK_ROWS]);
    for (table, offsets) in tables.iter().zip(offsets_by_table) {
        for (offset, row) in offsets.iter_mut().zip(rows.values.chunks_exact(rows.width)) {
            *offset = table.find_offset(row[table.feature].into());
        }
    }
}

/// Writes the mask of each set of a chunk, whose words start at `chunk_words[offset]` for each of the rows' `offsets`.
/// The bits of the rows beyond `offsets` are unspecified.
#[inline(always)]
pub(super) fn compute_chunk_masks<S: Simd, V: SimdInt<S, Element = u64>, const WORDS: usize>(
    simd: S,
    chunk_words: &[u32],
    offsets: &[usize],
    masks: &mut [[u64; WORDS]; SETS_PER_CHUNK],
) {
    for (lane, lane_offsets) in (0..WORDS).zip(offsets.chunks(SETS_PER_CHUNK)) {
        for (matrix_row, &offset) in masks.iter_mut().zip(lane_offsets) {
            let words = &chunk_words[offset..offset + 2];
            matrix_row[lane] = u64::from(words[0]) | u64::from(words[1]) << SETS_PER_WORD;
        }
    }
    transpose_blocks::<S, V, WORDS, 16>(simd, masks);
    transpose_blocks::<S, V, WORDS, 4>(simd, masks);
    transpose_blocks::<S, V, WORDS, 1>(simd, masks);
}

/// Each lane of `matrix` is a 64×64 bit matrix. Transposes each of its 4×4 matrices of blocks of `SIZE`×`SIZE` bits.
#[inline(always)]
fn transpose_blocks<S: Simd, V: SimdInt<S, Element = u64>, const WORDS: usize, const SIZE: usize>(
    simd: S,
    matrix: &mut [[u64; WORDS]; SETS_PER_CHUNK],
) {
    for group in 0..SETS_PER_CHUNK / 4 {
        let first_row = group / SIZE * 4 * SIZE + group % SIZE;
        let mut rows = [V::splat(simd, 0); 4];
        for (index, row) in rows.iter_mut().enumerate() {
            *row = V::from_slice(simd, &matrix[first_row + index * SIZE]);
        }
        [rows[0], rows[2]] = swap_blocks(simd, rows[0], rows[2], 2 * SIZE as u32);
        [rows[1], rows[3]] = swap_blocks(simd, rows[1], rows[3], 2 * SIZE as u32);
        [rows[0], rows[1]] = swap_blocks(simd, rows[0], rows[1], SIZE as u32);
        [rows[2], rows[3]] = swap_blocks(simd, rows[2], rows[3], SIZE as u32);
        for (index, row) in rows.iter().enumerate() {
            row.store_slice(&mut matrix[first_row + index * SIZE]);
        }
    }
}

/// Swaps the odd blocks of `bit_count` bits in `upper_row` with the even blocks in `lower_row`.
#[inline(always)]
fn swap_blocks<S: Simd, V: SimdInt<S, Element = u64>>(simd: S, upper_row: V, lower_row: V, bit_count: u32) -> [V; 2] {
    let even_blocks = V::splat(simd, u64::MAX / ((1 << bit_count) + 1));
    let difference = ((upper_row >> bit_count) ^ lower_row) & even_blocks;
    [upper_row ^ (difference << bit_count), lower_row ^ difference]
}
