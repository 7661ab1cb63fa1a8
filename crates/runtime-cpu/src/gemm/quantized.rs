//! Exact products of 8-bit integer matrices, with four multiplications per 32-bit lane.

use std::borrow::Cow;

use bytemuck::{Pod, Zeroable};
use fearless_simd::prelude::*;
use fearless_simd::{Simd, dispatch, i16x32, i32x16, u8x64};
use veronnx_onnx_ir::{Element, ElementType, Result, Tensor};
use veronnx_runtime::RunControl;

use super::partition::{Block, for_each_block};
use super::{TILE_ROWS, WIDE_TILE_PANELS};
use crate::context::CpuContext;
use crate::intrinsics::prefetch;
#[cfg(target_arch = "x86_64")]
use crate::intrinsics::x86;
use crate::lanes::AlignedVector;

/// The number of 32-bit lanes in a vector, which is the number of columns in a panel.
const LANES: usize = 16;
/// The number of bytes in a lane. Such a group of consecutive inner indices is called a quad.
const QUAD_SIZE: usize = 4;

/// Flipping this bit converts a signed byte to an unsigned byte that is 128 greater.
const SIGN_BIT: u8 = 128;

/// A constant right operand as signed bytes. Each vector contains 4 rows of 16 columns.
pub(crate) struct QuantizedPanels {
    inner_size: usize,
    data: Vec<AlignedVector>,
    /// The zero point of each column.
    zero_points: Vec<i32>,
    /// The sum of each column, after subtracting its zero point from every element.
    column_sums: Vec<i32>,
}

/// A left operand as unsigned bytes, with each row padded to a multiple of [`QUAD_SIZE`].
pub(crate) struct QuantizedMatrix<'a> {
    bytes: Cow<'a, [u8]>,
    /// A single zero point, or one for each row of a matrix.
    zero_points: Vec<i32>,
}

/// Returns `zero_points`, which default to a single 0, with `offset` added to each.
fn offset_zero_points(zero_points: Option<&Tensor>, offset: i32) -> Result<Vec<i32>> {
    let zero_points = zero_points.map_or(Ok(vec![0].into()), Tensor::to_numbers::<i32>)?;
    Ok(zero_points.iter().map(|zero_point| zero_point + offset).collect())
}

impl<'a> QuantizedMatrix<'a> {
    pub fn new(matrix: &'a Tensor, zero_points: Option<&Tensor>) -> Result<Self> {
        let bytes = matrix.bytes().unwrap_or_default();
        let inner_size = matrix.shape()[matrix.rank() - 1];
        let sign_flip = if matrix.element_type() == ElementType::I8 { SIGN_BIT } else { 0 };
        let convert_row = |row: &'a [u8]| {
            let unsigned_bytes = row.iter().map(move |byte| byte ^ sign_flip);
            unsigned_bytes.chain([0; QUAD_SIZE]).take(inner_size.next_multiple_of(QUAD_SIZE))
        };
        let bytes = if sign_flip == 0 && inner_size.is_multiple_of(QUAD_SIZE) {
            bytes.into()
        } else {
            bytes.chunks(inner_size).flat_map(convert_row).collect()
        };
        Ok(Self { bytes, zero_points: offset_zero_points(zero_points, sign_flip.into())? })
    }

    #[inline(always)]
    fn zero_point(&self, row: usize) -> i32 {
        match self.zero_points[..] {
            [zero_point] => zero_point,
            _ => self.zero_points[row % self.zero_points.len()],
        }
    }
}

impl QuantizedPanels {
    /// Packs a non-empty `matrix`, with a single zero point or one per column.
    pub fn new(matrix: &Tensor, zero_points: Option<&Tensor>) -> Result<Self> {
        let inner_size = matrix.shape()[0];
        let column_count = matrix.shape()[1];
        let sign_flip = if matrix.element_type() == ElementType::U8 { SIGN_BIT } else { 0 };
        let zero_points: Vec<_> =
            offset_zero_points(zero_points, -i32::from(sign_flip))?.into_iter().cycle().take(column_count).collect();

        let quad_count = inner_size.div_ceil(QUAD_SIZE);
        let mut column_sums = vec![0i32; column_count];
        let mut data = vec![AlignedVector::zeroed(); column_count.div_ceil(LANES) * quad_count];
        let packed_bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut data);
        for (row, bytes) in matrix.bytes().unwrap_or_default().chunks_exact(column_count).enumerate() {
            for (column, byte) in bytes.iter().map(|byte| byte ^ sign_flip).enumerate() {
                let vector_index = column / LANES * quad_count + row / QUAD_SIZE;
                packed_bytes[(vector_index * LANES + column % LANES) * QUAD_SIZE + row % QUAD_SIZE] = byte;
                let value = i32::from(byte.cast_signed()) - zero_points[column];
                column_sums[column] = column_sums[column].wrapping_add(value);
            }
        }
        Ok(Self { inner_size, data, zero_points, column_sums })
    }

    /// Returns the product of `left` and the matrix.
    /// `epilogue(first_column, values)` receives each segment of an output row, as the bits of int32 results.
    pub fn compute_product<T: Element + Pod>(
        &self,
        cpu: &CpuContext,
        control: &RunControl<'_>,
        left: &QuantizedMatrix<'_>,
        epilogue: &(dyn Fn(usize, &mut [T]) + Sync),
    ) -> Result<Vec<T>> {
        let row_stride = self.inner_size.next_multiple_of(QUAD_SIZE);
        let row_count = left.bytes.len() / row_stride;
        let column_count = self.column_sums.len();
        let is_symmetric = self.zero_points.iter().all(|&zero_point| zero_point == 0);

        let compute_block = |mut block: Block<'_, i32>| {
            self.multiply_block(cpu, &left.bytes[block.first_row * row_stride..], &mut block);
            dispatch!(cpu.level(), _ => self.subtract_zero_points(left, is_symmetric, &mut block));
            for row in block.rows {
                epilogue(block.first_column, bytemuck::cast_slice_mut(row));
            }
        };
        let mut output = cpu.buffers.take::<T>(row_count * column_count);
        let sums = bytemuck::cast_slice_mut(&mut output);
        let total_nanoseconds = 0.2 * (self.data.len() * (row_count + 8)) as f64;
        for_each_block(cpu, control, sums, row_count, 0..column_count, total_nanoseconds, &compute_block, &|_| {})?;
        Ok(output)
    }

    /// Corrects the byte products in `block` for the zero points of both operands.
    /// `is_symmetric` means that all zero points of the matrix are 0, so that no row sums are needed.
    #[inline(always)]
    fn subtract_zero_points(&self, left: &QuantizedMatrix<'_>, is_symmetric: bool, block: &mut Block<'_, i32>) {
        let row_stride = self.inner_size.next_multiple_of(QUAD_SIZE);
        let input_rows = left.bytes[block.first_row * row_stride..].chunks_exact(row_stride);
        for (row, (output_row, input_row)) in block.rows.iter_mut().zip(input_rows).enumerate() {
            let row_zero_point = left.zero_point(block.first_row + row);
            let row_sum =
                if is_symmetric { 0 } else { input_row.iter().fold(0i32, |sum, &byte| sum.wrapping_add(byte.into())) };
            let columns = self.column_sums[block.first_column..].iter().zip(&self.zero_points[block.first_column..]);
            for (result, (column_sum, column_zero_point)) in output_row.iter_mut().zip(columns) {
                *result = result
                    .wrapping_sub(column_sum.wrapping_mul(row_zero_point))
                    .wrapping_sub(column_zero_point.wrapping_mul(row_sum));
            }
        }
    }

    fn multiply_block(&self, cpu: &CpuContext, input_bytes: &[u8], block: &mut Block<'_, i32>) {
        dispatch!(cpu.level(), simd => self.compute_strips(simd, input_bytes.as_chunks().0, block));
    }

    #[inline(always)]
    fn compute_strips<S: Simd>(&self, simd: S, input_quads: &[[u8; QUAD_SIZE]], block: &mut Block<'_, i32>) {
        let width = block.rows[0].len();
        let mut panel = 0;
        while panel * LANES < width {
            panel += match width / LANES - panel {
                WIDE_TILE_PANELS.. if S::u8s::LEN == size_of::<AlignedVector>() => {
                    self.compute_strip::<S, WIDE_TILE_PANELS>(simd, input_quads, block, panel)
                }
                _ => self.compute_strip::<S, 1>(simd, input_quads, block, panel),
            };
        }
    }

    /// Computes all rows of `block` for `PANELS` panels starting at `first_panel`, and returns `PANELS`.
    #[inline(always)]
    fn compute_strip<S: Simd, const PANELS: usize>(
        &self,
        simd: S,
        input_quads: &[[u8; QUAD_SIZE]],
        block: &mut Block<'_, i32>,
        first_panel: usize,
    ) -> usize {
        let quad_count = self.inner_size.div_ceil(QUAD_SIZE);
        let data = &self.data[(block.first_column / LANES + first_panel) * quad_count..][..PANELS * quad_count];
        let column = first_panel * LANES;
        let mut row = 0;
        while row < block.rows.len() {
            let quads = &input_quads[row * quad_count..];
            let output = &mut block.rows[row..];
            // The first two tiles each prefetch half of the next strip. Otherwise a small batch would stall on loads.
            let prefetch_start = data.as_ptr_range().end.wrapping_add(usize::from(row > 0) * data.len() / 2);
            row += match output.len() {
                TILE_ROWS.. => compute_tile::<S, TILE_ROWS, PANELS>(simd, data, prefetch_start, quads, output, column),
                4.. => compute_tile::<S, 4, PANELS>(simd, data, prefetch_start, quads, output, column),
                2.. => compute_tile::<S, 2, PANELS>(simd, data, prefetch_start, quads, output, column),
                _ => compute_tile::<S, 1, PANELS>(simd, data, prefetch_start, quads, output, column),
            };
        }
        PANELS
    }
}

/// Computes a tile of `ROWS` rows, and returns `ROWS`.
#[inline(always)]
fn compute_tile<S: Simd, const ROWS: usize, const PANELS: usize>(
    simd: S,
    data: &[AlignedVector],
    prefetch_start: *const AlignedVector,
    input_quads: &[[u8; QUAD_SIZE]],
    output: &mut [&mut [i32]],
    first_column: usize,
) -> usize {
    let quad_count = data.len() / PANELS;
    let mut panels: [&[AlignedVector]; PANELS] = [&[]; PANELS];
    let mut inputs: [&[[u8; QUAD_SIZE]]; ROWS] = [&[]; ROWS];
    for panel in 0..PANELS {
        panels[panel] = &data[panel * quad_count..][..quad_count];
    }
    for row in 0..ROWS {
        inputs[row] = &input_quads[row * quad_count..][..quad_count];
    }

    let mut sums = [[i32x16::splat(simd, 0); PANELS]; ROWS];
    for k in 0..quad_count {
        for cache_line in 0..PANELS / 2 {
            prefetch(simd.level(), prefetch_start.wrapping_add(k * (PANELS / 2) + cache_line));
        }
        for row in 0..ROWS {
            let quad = i32x16::splat(simd, i32::from_le_bytes(inputs[row][k]));
            for panel in 0..PANELS {
                let weights = u8x64::from_slice(simd, panels[panel][k].as_bytes()).bitcast();
                sums[row][panel] = add_quad_products(simd, sums[row][panel], quad, weights);
            }
        }
    }

    for row in 0..ROWS {
        for panel in 0..PANELS {
            let results = &mut output[row][first_column + panel * LANES..];
            match results.len() {
                len @ ..LANES if PANELS == 1 => results.copy_from_slice(&sums[row][panel].to_array()[..len]),
                _ => sums[row][panel].store_slice(&mut results[..LANES]),
            }
        }
    }
    ROWS
}

/// Adds to each lane of `sums` the dot product of that lane's four `unsigned` and four `signed` bytes.
#[inline(always)]
fn add_quad_products<S: Simd>(simd: S, sums: i32x16<S>, unsigned: i32x16<S>, signed: i32x16<S>) -> i32x16<S> {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx512) = simd.level().as_avx512() {
        return x86::accumulate_byte_products(avx512, sums.into(), unsigned.into(), signed.into()).simd_into(simd);
    }
    let unsigned: i16x32<S> = unsigned.bitcast();
    let signed: i16x32<S> = signed.bitcast();
    sums + sum_adjacent_products(simd, unsigned & 255, signed << 8 >> 8)
        + sum_adjacent_products(simd, unsigned >> 8 & 255, signed >> 8)
}

/// Multiplies `left` and `right` and adds adjacent pairs of products. Each product must fit in 16 bits.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn sum_adjacent_products<S: Simd>(simd: S, left: i16x32<S>, right: i16x32<S>) -> i32x16<S> {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = simd.level().as_avx2() {
        let (left_low, left_high) = left.split();
        let (right_low, right_high) = right.split();
        let low: fearless_simd::i32x8<S> =
            x86::multiply_add_pairs(avx2, left_low.into(), right_low.into()).simd_into(simd);
        let high: fearless_simd::i32x8<S> =
            x86::multiply_add_pairs(avx2, left_high.into(), right_high.into()).simd_into(simd);
        return low.combine(high);
    }
    let products: i32x16<S> = (left * right).bitcast();
    (products << 16 >> 16) + (products >> 16)
}
