//! Parallel, tiled SIMD transposition of large `f32` tensors.

use fearless_simd::prelude::*;
use fearless_simd::{Simd, dispatch};
use veronnx_onnx_ir::{ElementType, Result, Shape, Tensor};

use crate::context::CpuContext;
use crate::fill::PASS_NANOSECONDS;
use crate::lanes::read_tile;
use crate::strides::{StridedRuns, Strides, list_offsets, permute_axes, permute_layout};

const TILE_SIZE: usize = 16;

/// Tensors with fewer elements use the scalar copy.
const MIN_ELEMENTS: usize = 1024;

/// Reorders the axes of `source` by `permutation`.
pub(crate) fn transpose_parallel(cpu: &CpuContext, source: &Tensor, permutation: &[usize]) -> Result<Tensor> {
    if cpu.is_reference || source.element_type() != ElementType::F32 || source.len() < MIN_ELEMENTS {
        return permute_axes(source, permutation);
    }
    let (shape, strides) = permute_layout(source.shape(), permutation);
    let values = source.values::<f32>()?;
    let runs = StridedRuns::new(&shape, [0], [&strides]);
    let (outer_sizes, outer_strides): (Shape, Strides) =
        runs.outer_axes().map(|(size, [stride])| (size, stride)).unzip();
    if outer_sizes.is_empty() {
        return source.reshape(&shape);
    }

    let column_stride = runs.steps[0].unsigned_abs();
    let output = match outer_strides.iter().position(|&stride| stride == 1) {
        Some(row_axis) if runs.len.min(outer_sizes[row_axis]) >= TILE_SIZE / 2 => {
            let layout = TileLayout {
                outer_offsets: list_offsets(&outer_sizes[..row_axis], &outer_strides),
                row_count: outer_sizes[row_axis],
                middle_offsets: list_offsets(&outer_sizes[row_axis + 1..], &outer_strides[row_axis + 1..]),
                column_count: runs.len,
                column_stride,
            };
            cpu.fill_parallel(
                values.len(),
                layout.block_rows() * layout.row_len(),
                2.0 * PASS_NANOSECONDS,
                &|offset, out| {
                    dispatch!(cpu.level(), simd => layout.fill_chunk(simd, values, offset, out));
                },
            )
        }
        _ => cpu.fill_parallel(values.len(), 1, 2.0 * PASS_NANOSECONDS, &|offset, out| {
            runs.visit_segments(offset, out, |[start], out| {
                if column_stride == 1 {
                    out.copy_from_slice(&values[start..][..out.len()]);
                } else {
                    for (index, out) in out.iter_mut().enumerate() {
                        *out = values[start + index * column_stride];
                    }
                }
            });
        }),
    };
    Tensor::new(&shape, output)
}

/// The source offsets of an output with the axes (outer, row, middle, column). The row axis has stride 1 in the source.
struct TileLayout {
    outer_offsets: Vec<usize>,
    row_count: usize,
    middle_offsets: Vec<usize>,
    column_count: usize,
    column_stride: usize,
}

impl TileLayout {
    /// The number of output elements per index of the row axis.
    #[inline(always)]
    fn row_len(&self) -> usize {
        self.middle_offsets.len() * self.column_count
    }

    /// The number of rows that are filled together. Short rows use taller blocks, for longer contiguous reads.
    fn block_rows(&self) -> usize {
        if self.row_len() <= 512 { 8 * TILE_SIZE } else { TILE_SIZE }
    }

    #[inline(always)]
    fn fill_chunk<S: Simd>(&self, simd: S, source: &[f32], offset: usize, out: &mut [f32]) {
        let row_len = self.row_len();
        let mut filled_rows = 0;
        while filled_rows < out.len() / row_len {
            let outer = (offset / row_len + filled_rows) / self.row_count;
            let row = (offset / row_len + filled_rows) % self.row_count;
            let block_rows = self.block_rows().min(self.row_count - row).min(out.len() / row_len - filled_rows);
            for (middle, middle_offset) in self.middle_offsets.iter().enumerate() {
                for column in (0..self.column_count).step_by(TILE_SIZE) {
                    for tile_row in (0..block_rows).step_by(TILE_SIZE) {
                        let start =
                            self.outer_offsets[outer] + row + tile_row + middle_offset + column * self.column_stride;
                        let tile = read_tile::<S, f32>(simd, &source[start..], self.column_stride);
                        let out = &mut out[(filled_rows + tile_row) * row_len + middle * self.column_count + column..];
                        match [block_rows - tile_row, self.column_count - column] {
                            [TILE_SIZE..=usize::MAX, TILE_SIZE..=usize::MAX] => (0..TILE_SIZE).for_each(
                                #[inline(always)]
                                |index| tile[index].store_slice(&mut out[index * row_len..][..TILE_SIZE]),
                            ),
                            sizes => {
                                let tile = tile.map(
                                    #[inline(always)]
                                    |vector| vector.to_array(),
                                );
                                store_partial_tile(&tile, sizes, out, row_len);
                            }
                        }
                    }
                }
            }
            filled_rows += block_rows;
        }
    }
}

fn store_partial_tile(
    tile: &[[f32; TILE_SIZE]],
    [row_count, column_count]: [usize; 2],
    out: &mut [f32],
    row_len: usize,
) {
    for (out, row) in out.chunks_mut(row_len).zip(tile).take(row_count) {
        for (out, &value) in out.iter_mut().zip(row).take(column_count) {
            *out = value;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::context::CpuOptions;
    use crate::simd::SimdLevel;

    #[test]
    fn tiled_transpose_matches_reference_for_all_permutations() {
        for simd in SimdLevel::available() {
            let cpu = CpuContext::new(CpuOptions { simd: Some(simd), ..CpuOptions::default() }).unwrap();
            for shape in [[3, 17, 9, 33], [1, 40, 2, 100], [16, 16, 8, 8]] {
                let values = (0..shape.iter().product()).map(|index: usize| index as f32).collect();
                let source = Tensor::new(&shape, values).unwrap();
                let axis_tuples = (0..256).map(|code| [code % 4, code / 4 % 4, code / 16 % 4, code / 64]);
                for permutation in axis_tuples.filter(|axes| (0..4).all(|axis| axes.contains(&axis))) {
                    let actual = transpose_parallel(&cpu, &source, &permutation);
                    assert_eq!(actual, permute_axes(&source, &permutation), "{simd}: {shape:?} by {permutation:?}");
                }
            }
        }
    }
}
