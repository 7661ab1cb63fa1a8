//! Cache-blocked products, for a matrix that exceeds the cache and for rows that are patches of an image.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Simd, dispatch};
use veronnx_onnx_ir::Result;
use veronnx_runtime::RunControl;

use super::microkernel::accumulate_terms;
use super::partition::{Block, for_each_block};
use super::{Panels, TILE_ROWS, WIDE_TILE_PANELS};
use crate::context::CpuContext;
use crate::lanes::AlignedVector;
use crate::real::Real;

/// The minimum size of a matrix, in vectors, for which the product is blocked.
const MIN_BLOCKED_VECTORS: usize = 2048;

/// The maximum number of matrix rows in one pass, so that a strip of them stays in cache.
const MAX_PASS_DEPTH: usize = 1024;

/// A left operand whose rows are each the concatenation of equally long segments of `values`.
pub(crate) struct Patches<'a, T> {
    pub values: &'a [T],
    /// The offset of each row in `values`.
    pub row_offsets: Vec<usize>,
    /// The offset of each segment, relative to the offset of its row.
    pub segment_offsets: Vec<usize>,
}

/// A range of the inner dimension whose input elements are contiguous.
struct InnerSpan {
    matrix_rows: Range<usize>,
    /// The offset of the input elements, relative to the offset of their row.
    input_offset: usize,
}

/// The arguments that all tiles of one pass over a block share.
struct Pass<'a, T> {
    values: &'a [T],
    spans: &'a [InnerSpan],
    /// Whether the sums start from the bias, instead of from the output of the previous pass.
    is_first: bool,
}

impl<T: Real> Panels<T> {
    pub(super) fn is_large(&self) -> bool {
        self.data.len() >= MIN_BLOCKED_VECTORS && self.column_count >= 2 * T::LANES
    }

    /// Writes the product of `patches` and the matrix to `output`, starting at `first_column` of each row.
    /// `epilogue` is applied to each block of the output while the block is in cache.
    pub fn multiply_patches(
        &self,
        cpu: &CpuContext,
        control: &RunControl<'_>,
        patches: &Patches<'_, T>,
        output: &mut [T],
        first_column: usize,
        epilogue: &(dyn Fn(&mut [T]) + Sync),
    ) -> Result<()> {
        let segment_len = self.inner_size / patches.segment_offsets.len();
        let span_len = segment_len.div_ceil(segment_len.div_ceil(MAX_PASS_DEPTH).max(1)).max(1);
        let mut spans = Vec::new();
        for (segment_index, segment_offset) in patches.segment_offsets.iter().enumerate() {
            let first_row = segment_index * segment_len;
            for start in (0..segment_len.max(1)).step_by(span_len) {
                let matrix_rows = first_row + start..first_row + segment_len.min(start + span_len);
                spans.push(InnerSpan { matrix_rows, input_offset: segment_offset + start });
            }
        }

        let compute_block = |mut block: Block<'_, T>| {
            let passes = spans.chunks(MAX_PASS_DEPTH / span_len).enumerate();
            let passes = passes.map(|(index, spans)| Pass { values: patches.values, spans, is_first: index == 0 });
            self.run_passes(cpu, passes, &patches.row_offsets[block.first_row..], &mut block);
        };
        let row_count = patches.row_offsets.len();
        let columns = first_column..first_column + self.column_count;
        // Even a single row loads the whole matrix from memory, which costs as much as 8 more rows.
        let total_nanoseconds = self.nanoseconds_per_row() * (row_count + 8) as f64;
        for_each_block(cpu, control, output, row_count, columns, total_nanoseconds, &compute_block, epilogue)
    }

    fn run_passes<'a>(
        &self,
        cpu: &CpuContext,
        passes: impl Iterator<Item = Pass<'a, T>>,
        row_offsets: &[usize],
        block: &mut Block<'_, T>,
    ) {
        if !self.needs_partial_sums() {
            for pass in passes {
                self.run_pass(cpu, &pass, row_offsets, block);
            }
            return;
        }

        // Each pass computes a partial sum, which is moved to a float64 total.
        let width = block.rows[0].len();
        let mut totals = vec![0.0; block.rows.len() * width];
        for pass in passes {
            self.run_pass(cpu, &pass, row_offsets, block);
            for (row, row_totals) in block.rows.iter_mut().zip(totals.chunks_exact_mut(width)) {
                for (total, partial_sum) in row_totals.iter_mut().zip(row.iter_mut()) {
                    *total += std::mem::take(partial_sum).as_f64();
                }
            }
        }
        for (row, row_totals) in block.rows.iter_mut().zip(totals.chunks_exact(width)) {
            for (result, &total) in row.iter_mut().zip(row_totals) {
                *result = T::from_f64(total);
            }
        }
    }

    /// Writes the product of `rows` and the matrix to `output`, on the current thread.
    pub fn multiply_rows(&self, cpu: &CpuContext, rows: &[T], output: &mut [T]) {
        if self.needs_partial_sums() {
            return self.multiply(cpu.level(), rows, output);
        }
        let spans = [InnerSpan { matrix_rows: 0..self.inner_size, input_offset: 0 }];
        let pass = Pass { values: rows, spans: &spans, is_first: true };
        let row_offsets = Vec::from_iter((0..rows.len()).step_by(self.inner_size));
        let output_rows = output.chunks_exact_mut(self.column_count).collect();
        self.run_pass(cpu, &pass, &row_offsets, &mut Block { first_row: 0, first_column: 0, rows: output_rows });
    }

    fn run_pass(&self, cpu: &CpuContext, pass: &Pass<'_, T>, row_offsets: &[usize], block: &mut Block<'_, T>) {
        dispatch!(cpu.level(), simd => self.compute_block_strips(simd, pass, row_offsets, block));
    }

    #[inline(always)]
    fn compute_block_strips<S: Simd>(
        &self,
        simd: S,
        pass: &Pass<'_, T>,
        row_offsets: &[usize],
        block: &mut Block<'_, T>,
    ) {
        let width = block.rows[0].len();
        let mut panel = 0;
        while panel * T::LANES < width {
            panel += match width / T::LANES - panel {
                WIDE_TILE_PANELS.. if S::u8s::LEN == size_of::<AlignedVector>() => {
                    self.compute_block_strip::<S, WIDE_TILE_PANELS>(simd, pass, row_offsets, block, panel)
                }
                2.. if S::u8s::LEN == size_of::<AlignedVector>() => {
                    self.compute_block_strip::<S, 2>(simd, pass, row_offsets, block, panel)
                }
                _ => self.compute_block_strip::<S, 1>(simd, pass, row_offsets, block, panel),
            };
        }
    }

    /// Computes all rows of `block` for `PANELS` panels starting at `first_panel`, and returns `PANELS`.
    /// The panel can be incomplete only if `PANELS` is 1.
    #[inline(always)]
    fn compute_block_strip<S: Simd, const PANELS: usize>(
        &self,
        simd: S,
        pass: &Pass<'_, T>,
        row_offsets: &[usize],
        block: &mut Block<'_, T>,
        first_panel: usize,
    ) -> usize {
        let data = &self.data[(block.first_column / T::LANES + first_panel) * (self.inner_size + 1)..];
        let column = first_panel * T::LANES;
        let mut row = 0;
        while row < block.rows.len() {
            let offsets = &row_offsets[row..];
            let output = &mut block.rows[row..];
            row += match output.len() {
                TILE_ROWS.. => {
                    self.compute_block_tile::<S, TILE_ROWS, PANELS>(simd, pass, data, offsets, output, column)
                }
                4.. => self.compute_block_tile::<S, 4, PANELS>(simd, pass, data, offsets, output, column),
                2.. => self.compute_block_tile::<S, 2, PANELS>(simd, pass, data, offsets, output, column),
                _ => self.compute_block_tile::<S, 1, PANELS>(simd, pass, data, offsets, output, column),
            };
        }
        PANELS
    }

    /// Computes a tile of `ROWS` rows, and returns `ROWS`.
    #[inline(always)]
    fn compute_block_tile<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        pass: &Pass<'_, T>,
        data: &[AlignedVector],
        row_offsets: &[usize],
        output: &mut [&mut [T]],
        first_column: usize,
    ) -> usize {
        // If the compiler did not unroll a loop over rows, the dynamic index would force `sums` into memory.
        macro_rules! unroll_rows {
            (|$row:ident| $body:expr) => { unroll_rows!(|$row| $body, 0 1 2 3 4 5) };
            (|$row:ident| $body:expr, $($index:literal)*) => {$(
                if let Some($row) = Some($index).filter(|&row| row < ROWS) {
                    $body
                }
            )*};
        }
        const { assert!(ROWS <= 6) };

        let mut sums = [[T::Vector::<S>::splat(simd, T::zero()); PANELS]; ROWS];
        let width = if PANELS == 1 { T::LANES.min(output[0].len() - first_column) } else { PANELS * T::LANES };
        if pass.is_first {
            unroll_rows!(|row| for panel in 0..PANELS {
                sums[row][panel] = data[panel * (self.inner_size + 1)].get::<S, T>(simd);
            });
        } else if width < T::LANES {
            unroll_rows!(|row| sums[row][0] = AlignedVector::from_slice(&output[row][first_column..]).get::<S, T>(simd));
        } else {
            unroll_rows!(|row| for panel in 0..PANELS {
                let previous_sums = &output[row][first_column..][..PANELS * T::LANES];
                sums[row][panel] = T::Vector::<S>::from_slice(simd, &previous_sums[panel * T::LANES..][..T::LANES]);
            });
        }

        for InnerSpan { matrix_rows, input_offset } in pass.spans {
            let term_count = matrix_rows.len();
            let mut panels: [&[AlignedVector]; PANELS] = [&[]; PANELS];
            let mut inputs: [&[T]; ROWS] = [&[]; ROWS];
            for panel in 0..PANELS {
                panels[panel] = &data[panel * (self.inner_size + 1) + 1 + matrix_rows.start..][..term_count];
            }
            for row in 0..ROWS {
                inputs[row] = &pass.values[row_offsets[row] + input_offset..][..term_count];
            }
            accumulate_terms::<S, T, ROWS, PANELS, false>(simd, &mut sums, inputs, panels, term_count);
        }

        if width < T::LANES {
            unroll_rows!(|row| output[row][first_column..].copy_from_slice(&{ sums[row][0] }.as_slice()[..width]));
        } else {
            unroll_rows!(|row| for panel in 0..PANELS {
                let results = &mut output[row][first_column..][..PANELS * T::LANES];
                sums[row][panel].store_slice(&mut results[panel * T::LANES..][..T::LANES]);
            });
        }
        ROWS
    }
}
