//! Matrix multiplication with a constant right operand, which is packed once into panels for register tiling.

mod blocked;
mod microkernel;
mod partition;
mod quantized;
#[cfg(test)]
mod tests;

use std::hint::black_box;

use bytemuck::Zeroable;
use fearless_simd::prelude::*;
use fearless_simd::{Level, Simd, dispatch};
use veronnx_onnx_ir::{Result, Tensor};
use veronnx_runtime::RunControl;

pub(crate) use self::blocked::Patches;
use self::microkernel::{accumulate_partial_sums, accumulate_terms};
pub(crate) use self::quantized::{QuantizedMatrix, QuantizedPanels};
use crate::context::CpuContext;
use crate::lanes::AlignedVector;
use crate::real::Real;
use crate::sums::compute_dot_product;
use crate::threads::Workload;

/// The number of rows that a thread processes at once.
const BLOCK_ROWS: usize = 192;
/// A matrix with at most this many columns and at least [`MIN_LONG_INNER_SIZE`] rows is multiplied column by column.
const MAX_NARROW_COLUMNS: usize = 3;
const MIN_LONG_INNER_SIZE: usize = 48;
/// The number of rows in a full tile. Each vector that is loaded from the matrix is reused for all of them.
const TILE_ROWS: usize = 6;
/// The number of panels in a tile if there are 32 registers that each hold one row of a panel.
const WIDE_TILE_PANELS: usize = 4;

/// The rounding error of a sequential sum grows with its length, so a longer sum is split into partial sums.
const MAX_SEQUENTIAL_TERMS: usize = 16 << 10;

/// Returns whether products with a matrix of this shape are accumulated in float64.
pub(crate) fn is_long_and_narrow(inner_size: usize, column_count: usize) -> bool {
    column_count <= MAX_NARROW_COLUMNS && inner_size >= MIN_LONG_INNER_SIZE
}

/// A matrix of `inner_size` rows, packed into panels that are 64 bytes wide.
pub(crate) struct Panels<T> {
    inner_size: usize,
    column_count: usize,
    /// For each panel, its bias row followed by its `inner_size` rows.
    data: Vec<AlignedVector>,
    /// For a long and narrow matrix, whose panel would be mostly padding: each column, preceded by its bias.
    narrow_columns: Vec<T>,
}

impl<T: Real> Panels<T> {
    /// Packs the matrix with elements `get_element(row, column)`. Each sum starts from `get_bias(column)`.
    pub fn new(
        inner_size: usize,
        column_count: usize,
        get_element: impl Fn(usize, usize) -> T,
        get_bias: impl Fn(usize) -> T,
    ) -> Self {
        let get_element = &get_element;
        let iter_column =
            |column| [get_bias(column)].into_iter().chain((0..inner_size).map(move |row| get_element(row, column)));

        let mut data = vec![AlignedVector::zeroed(); column_count.div_ceil(T::LANES) * (inner_size + 1)];
        let elements: &mut [T] = bytemuck::cast_slice_mut(&mut data);
        for column in 0..column_count {
            let offset = column / T::LANES * (inner_size + 1) * T::LANES + column % T::LANES;
            for (element, value) in elements[offset..].iter_mut().step_by(T::LANES).zip(iter_column(column)) {
                *element = value;
            }
        }

        let narrow_columns = if is_long_and_narrow(inner_size, column_count) {
            (0..column_count).flat_map(iter_column).collect()
        } else {
            Vec::new()
        };
        Self { inner_size, column_count, data, narrow_columns }
    }

    /// Packs a row-major matrix. `bias` has one element per column, or is empty.
    pub fn from_matrix(values: &[T], inner_size: usize, column_count: usize, bias: &[T]) -> Self {
        if column_count < T::LANES {
            return Self::new(
                inner_size,
                column_count,
                |row, column| values[row * column_count + column],
                |column| bias.get(column).copied().unwrap_or_default(),
            );
        }
        let mut data = Vec::with_capacity(column_count.div_ceil(T::LANES) * (inner_size + 1));
        for first_column in (0..column_count).step_by(T::LANES) {
            let width = T::LANES.min(column_count - first_column);
            data.push(AlignedVector::from_slice(bias.get(first_column..first_column + width).unwrap_or_default()));
            data.extend(
                (0..inner_size)
                    .map(|row| AlignedVector::from_slice(&values[row * column_count + first_column..][..width])),
            );
        }
        Self { inner_size, column_count, data, narrow_columns: Vec::new() }
    }

    /// Packs each row of the matrix `points` as one column.
    pub fn from_points(points: &Tensor) -> Result<Self> {
        Ok(Self::from_transposed(points.values::<T>()?, points.shape()[1], points.shape()[0], &[]))
    }

    /// Packs a column-major matrix. `bias` has one element per column, or is empty.
    pub fn from_transposed(values: &[T], inner_size: usize, column_count: usize, bias: &[T]) -> Self {
        Self::new(
            inner_size,
            column_count,
            |row, column| values[column * inner_size + row],
            |column| bias.get(column).copied().unwrap_or_default(),
        )
    }

    fn needs_partial_sums(&self) -> bool {
        self.inner_size > MAX_SEQUENTIAL_TERMS
    }

    /// Returns the estimated time to multiply one row.
    pub fn nanoseconds_per_row(&self) -> f64 {
        self.data.len() as f64 * 0.2 + 2.0
    }

    /// Calls `compute_chunk(rows, output)` in parallel on chunks of `rows`, and returns the output, which has one
    /// element per row and column. The matrix must not be empty.
    pub fn map_row_chunks(
        &self,
        cpu: &CpuContext,
        control: &RunControl<'_>,
        rows: &[T],
        compute_chunk: impl Fn(&[T], &mut [T]) + Sync,
    ) -> Result<Vec<T>> {
        let row_count = rows.len() / self.inner_size;
        let mut output = cpu.buffers.take(row_count * self.column_count);
        let workload = Workload { nanoseconds_per_row: self.nanoseconds_per_row(), max_rows: BLOCK_ROWS };
        let partition = cpu.threads.partition_rows(row_count, workload);
        let chunks = rows
            .chunks(partition.chunk_rows * self.inner_size)
            .zip(output.chunks_mut(partition.chunk_rows * self.column_count));
        cpu.threads.try_for_each(control, partition, chunks, |(rows, output)| compute_chunk(rows, output))?;
        Ok(output)
    }

    /// Returns the product of `rows` and the matrix, which must not be empty.
    /// `epilogue` is applied to each block of the output while the block is in cache.
    pub fn compute_product(
        &self,
        cpu: &CpuContext,
        control: &RunControl<'_>,
        rows: &[T],
        epilogue: &(dyn Fn(&mut [T]) + Sync),
    ) -> Result<Vec<T>> {
        if !self.is_large() {
            return self.map_row_chunks(cpu, control, rows, |rows, output| {
                self.multiply(cpu.level(), rows, output);
                epilogue(output);
            });
        }
        let row_offsets = (0..rows.len()).step_by(self.inner_size).collect();
        let patches = Patches { values: rows, row_offsets, segment_offsets: vec![0] };
        let mut output = cpu.buffers.take(patches.row_offsets.len() * self.column_count);
        self.multiply_patches(cpu, control, &patches, &mut output, 0, epilogue)?;
        Ok(output)
    }

    /// Writes the product of `rows` and the matrix to `output`.
    pub fn multiply(&self, level: Level, rows: &[T], output: &mut [T]) {
        if self.narrow_columns.is_empty() {
            return self.dispatch_tiles::<false>(level, rows, output);
        }
        dispatch!(level, simd => {
            let output_rows = output.chunks_exact_mut(self.column_count);
            for (row, output_row) in rows.chunks_exact(self.inner_size).zip(output_rows) {
                for (column, result) in self.narrow_columns.chunks_exact(self.inner_size + 1).zip(output_row) {
                    *result = T::from_f64(column[0].as_f64() + compute_dot_product(simd, &column[1..], row));
                }
            }
        });
    }

    /// Writes the squared distance between each of `rows` and each column to `output`.
    /// It squares the differences, because the expanded form suffers from cancellation for close points.
    pub fn compute_squared_distances(&self, level: Level, rows: &[T], output: &mut [T]) {
        self.dispatch_tiles::<true>(level, rows, output);
    }

    #[inline]
    fn dispatch_tiles<const DISTANCE: bool>(&self, level: Level, rows: &[T], output: &mut [T]) {
        if self.needs_partial_sums() {
            return self.compute_with_partial_sums::<DISTANCE>(level, rows, output);
        }
        dispatch!(level, simd => self.compute_strips::<_, DISTANCE>(simd, rows, output));
    }

    /// Like [`compute_strips`](Self::compute_strips). It is not inlined, so the code for shorter sums is unaffected.
    #[inline(never)]
    fn compute_with_partial_sums<const DISTANCE: bool>(&self, level: Level, rows: &[T], output: &mut [T]) {
        dispatch!(level, simd => for panel in (0..self.column_count.div_ceil(T::LANES)).rev() {
            self.compute_strip::<_, 1, DISTANCE, true>(simd, panel, rows, output);
        });
    }

    /// Processes the panels in reverse order: the padding of the last panel is stored into the next output row, where
    /// the earlier panels then overwrite it.
    #[inline(always)]
    fn compute_strips<S: Simd, const DISTANCE: bool>(&self, simd: S, rows: &[T], output: &mut [T]) {
        let mut end_panel = self.column_count.div_ceil(T::LANES);
        while end_panel > 0 {
            end_panel -= match end_panel {
                WIDE_TILE_PANELS.. if S::u8s::LEN == size_of::<AlignedVector>() => {
                    let first_panel = end_panel - WIDE_TILE_PANELS;
                    self.compute_strip::<S, WIDE_TILE_PANELS, DISTANCE, false>(simd, first_panel, rows, output)
                }
                2.. if S::u8s::LEN == size_of::<AlignedVector>() => {
                    self.compute_strip::<S, 2, DISTANCE, false>(simd, end_panel - 2, rows, output)
                }
                _ => self.compute_strip::<S, 1, DISTANCE, false>(simd, end_panel - 1, rows, output),
            };
        }
    }

    /// Computes the output of all `rows` for `PANELS` panels starting at `first_panel`, and returns `PANELS`.
    #[inline(always)]
    fn compute_strip<S: Simd, const PANELS: usize, const DISTANCE: bool, const PARTIAL_SUMS: bool>(
        &self,
        simd: S,
        first_panel: usize,
        rows: &[T],
        output: &mut [T],
    ) -> usize {
        let row_count = output.len() / self.column_count;
        let tiled_row_count = row_count - row_count % TILE_ROWS;
        for row in (0..tiled_row_count).step_by(TILE_ROWS) {
            self.compute_tile::<S, TILE_ROWS, PANELS, DISTANCE, PARTIAL_SUMS>(
                simd,
                first_panel,
                &rows[row * self.inner_size..],
                &mut output[row * self.column_count..],
            );
        }
        for row in tiled_row_count..row_count {
            self.compute_tile::<S, 1, PANELS, DISTANCE, PARTIAL_SUMS>(
                simd,
                first_panel,
                &rows[row * self.inner_size..],
                &mut output[row * self.column_count..],
            );
        }
        PANELS
    }

    /// Each sum adds its terms in order, so the result of a row does not depend on the tile size.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant index ranges keep the sums in registers")]
    fn compute_tile<S: Simd, const ROWS: usize, const PANELS: usize, const DISTANCE: bool, const PARTIAL_SUMS: bool>(
        &self,
        simd: S,
        first_panel: usize,
        rows: &[T],
        output: &mut [T],
    ) {
        let inner_size = self.inner_size;
        let mut panels: [&[AlignedVector]; PANELS] = [&[]; PANELS];
        let mut inputs: [&[T]; ROWS] = [&[]; ROWS];
        let mut sums = [[T::Vector::<S>::splat(simd, T::zero()); PANELS]; ROWS];
        for panel in 0..PANELS {
            let data = &self.data[(first_panel + panel) * (inner_size + 1)..];
            panels[panel] = &data[1..][..inner_size];
            for row in 0..ROWS {
                sums[row][panel] = data[0].get::<S, T>(simd);
            }
        }
        for row in 0..ROWS {
            inputs[row] = &rows[row * inner_size..][..inner_size];
        }

        if PARTIAL_SUMS {
            accumulate_partial_sums::<S, T, ROWS, PANELS, DISTANCE>(simd, &mut sums, inputs, panels, inner_size);
        } else {
            accumulate_terms::<S, T, ROWS, PANELS, DISTANCE>(simd, &mut sums, inputs, panels, inner_size);
        }

        let output = &mut output[first_panel * T::LANES..];
        let width = PANELS * T::LANES;
        if output.len() < (ROWS - 1) * self.column_count + width {
            // `black_box` makes a copy in memory, so that `sums` itself can stay in registers.
            return self.store_partial_tile::<S, PANELS>(&black_box(sums), first_panel, output);
        }
        for row in 0..ROWS {
            let output_row = &mut output[row * self.column_count..][..width];
            for panel in 0..PANELS {
                sums[row][panel].store_slice(&mut output_row[panel * T::LANES..][..T::LANES]);
            }
        }
    }

    /// Stores a tile that starts at `first_panel` without its padding, which would extend past the end of `output`.
    #[inline(always)]
    fn store_partial_tile<S: Simd, const PANELS: usize>(
        &self,
        sums: &[[T::Vector<S>; PANELS]],
        first_panel: usize,
        output: &mut [T],
    ) {
        for (row_sums, output_row) in sums.iter().zip(output.chunks_mut(self.column_count)) {
            let chunks = output_row[..self.column_count - first_panel * T::LANES].chunks_mut(T::LANES);
            for (vector, chunk) in row_sums.iter().zip(chunks) {
                chunk.copy_from_slice(&vector.as_slice()[..chunk.len()]);
            }
        }
    }
}
