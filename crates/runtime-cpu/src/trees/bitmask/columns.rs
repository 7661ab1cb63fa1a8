//! Copies the columns of a block of rows to contiguous memory.

use bytemuck::Zeroable;
use fearless_simd::{Level, dispatch};

use super::BLOCK_ROWS;
use crate::lanes::{AlignedVector, read_tile};
use crate::ml::head::Rows;
use crate::real::Real;

/// The maximum number of columns in a tile.
const MAX_COLUMN_COUNT: usize = <f32 as Real>::LANES;
/// The extra vector maps the same row of adjacent columns to different cache sets.
const VECTORS_PER_COLUMN: usize = BLOCK_ROWS / <f64 as Real>::LANES + 1;

/// Holds as many columns as a vector has lanes.
pub(super) struct ColumnBuffer(Vec<[AlignedVector; VECTORS_PER_COLUMN]>);

impl ColumnBuffer {
    pub fn new() -> Self {
        Self(vec![[AlignedVector::zeroed(); VECTORS_PER_COLUMN]; MAX_COLUMN_COUNT])
    }

    /// Loads the `X::LANES` columns of `rows` from `first_feature`, which must be a multiple of that number.
    pub fn load_adjacent_columns<X: Real>(&mut self, level: Level, rows: Rows<'_, X>, first_feature: usize) {
        let columns = &mut self.0[..X::LANES];
        dispatch!(level, simd => for vector_index in 0..rows.count.div_ceil(X::LANES) {
            let matrix = &rows.values[vector_index * X::LANES * rows.width + first_feature..];
            let vectors = read_tile::<_, X>(simd, matrix, rows.width);
            for (column, &vector) in columns.iter_mut().zip(&vectors) {
                column[vector_index].set::<_, X>(vector);
            }
        });
    }

    /// Loads one column of `rows`.
    pub fn load_column<X: Real>(&mut self, rows: Rows<'_, X>, feature: usize) {
        let values: &mut [X] = bytemuck::cast_slice_mut(&mut self.0[feature % X::LANES]);
        for (value, row) in values.iter_mut().zip(rows.values.chunks_exact(rows.width)) {
            *value = row[feature];
        }
    }

    /// Returns the first `row_count` values of `feature`, which must have been loaded.
    #[inline(always)]
    pub fn get_column<X: Real>(&self, feature: usize, row_count: usize) -> &[X] {
        &bytemuck::cast_slice(&self.0[feature % X::LANES])[..row_count]
    }
}
