//! Winograd's F(2×2, 3×3): four outputs of a 3×3 convolution from 16 products rather than 36.
//!
//! Each 4×4 input tile is transformed using only additions. Each of the 16 transformed elements is then multiplied by
//! its own weight matrix, and sums of those products form a 2×2 output tile.

use std::sync::atomic::{AtomicBool, Ordering};

use fearless_simd::dispatch;
use veronnx_onnx_ir::Result;
use veronnx_runtime::RunControl;

use crate::context::CpuContext;
use crate::gemm::Panels;
use crate::real::Real;
use crate::sums::reduce_unordered;
use crate::threads::Workload;

/// The number of elements in a 4×4 input tile.
const TILE_ELEMENTS: usize = 16;

/// The number of channels that are transformed together.
const LANES: usize = 16;

/// The minimum number of input and output channels that amortises the cost of the transforms.
const MIN_CHANNELS: usize = 32;

/// The maximum number of weights per tap. Above it, reading the larger transformed weights outweighs the saving.
const MAX_WEIGHTS_PER_TAP: usize = 256 * 256;

/// The number of tiles that share one pass over the weight matrices.
const TILES_PER_BLOCK: usize = 56;

pub(super) struct WinogradWeights<T> {
    channel_count: usize,
    filter_count: usize,
    /// One `channel_count` × `filter_count` matrix per tile element.
    matrices: Vec<Panels<T>>,
}

impl<T: Real> WinogradWeights<T> {
    /// Returns whether the algorithm is applicable and profitable for a weight tensor of `shape`.
    pub fn supports_shape(shape: &[usize]) -> bool {
        let [filter_count, channel_count, 3, 3] = *shape else { return false };
        let is_supported_count = |count: usize| count >= MIN_CHANNELS && count.is_multiple_of(LANES);
        filter_count * channel_count <= MAX_WEIGHTS_PER_TAP
            && is_supported_count(filter_count)
            && is_supported_count(channel_count)
    }

    pub fn new(weights: &[T], bias: &[T], channel_count: usize) -> Self {
        /// The filter transform `G`. A 3×3 filter `g` becomes `G g Gᵀ`.
        const TRANSFORM: [[f64; 3]; 4] = [[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]];

        let build_matrix = |element: usize| {
            let transform_weight = |channel: usize, filter: usize| {
                let taps = weights[(filter * channel_count + channel) * 9..][..9].iter().enumerate();
                let terms = taps.map(|(tap, weight)| {
                    TRANSFORM[element / 4][tap / 3] * TRANSFORM[element % 4][tap % 3] * weight.as_f64()
                });
                T::from_f64(terms.sum())
            };
            // Element 5 has the coefficient 1 in all four outputs, so the bias is added to it.
            let get_bias = |filter: usize| if element == 5 { bias[filter] } else { T::zero() };
            Panels::new(channel_count, bias.len(), transform_weight, get_bias)
        };
        Self { channel_count, filter_count: bias.len(), matrices: (0..TILE_ELEMENTS).map(build_matrix).collect() }
    }

    /// Convolves the `padded` images into `out`, whose images are `height` × `width`, and applies `epilogue`.
    /// Each padded size is the output size rounded up to an even number, plus 2.
    ///
    /// Returns whether all sums are finite.
    /// If not, `out` is invalid: the transforms subtract infinities, which yields NaN.
    pub fn convolve(
        &self,
        cpu: &CpuContext,
        control: &RunControl<'_>,
        padded: &[T],
        [height, width]: [usize; 2],
        out: &mut [T],
        epilogue: &(dyn Fn(&mut [T]) + Sync),
    ) -> Result<bool> {
        let Self { channel_count, filter_count, .. } = *self;
        let tile_row_count = height.div_ceil(2);
        let tiles_per_row = width.div_ceil(2);
        let output_row_len = width * filter_count;
        let padded_row_len = (2 * tiles_per_row + 2) * channel_count;

        // A band consists of the two output rows that one row of tiles produces.
        let mut bands: Vec<_> = out
            .chunks_exact_mut(height * output_row_len)
            .flat_map(|image| image.chunks_mut(2 * output_row_len))
            .enumerate()
            .collect();
        let nanoseconds = (TILE_ELEMENTS * tiles_per_row) as f64 * self.matrices[0].nanoseconds_per_row();
        let workload = Workload { nanoseconds_per_row: nanoseconds, max_rows: TILES_PER_BLOCK.div_ceil(tiles_per_row) };
        let partition = cpu.threads.partition_items(bands.len(), workload);
        let list_tile_vectors = |len: usize| {
            (0..tiles_per_row).flat_map(move |tile| (0..len).step_by(LANES).map(move |channel| (tile, channel)))
        };

        let is_finite = AtomicBool::new(true);
        cpu.threads.try_for_each(control, partition, bands.chunks_mut(partition.chunk_rows), |bands| {
            let tile_count = bands.len() * tiles_per_row;
            // A stride of an odd number of vectors avoids cache set conflicts between the elements of a tile.
            let input_stride = tile_count * channel_count + LANES;
            let output_stride = tile_count * filter_count + LANES;
            let mut scratch = cpu.buffers.take::<T>(TILE_ELEMENTS * (input_stride + output_stride));
            let (inputs, products) = scratch.split_at_mut(TILE_ELEMENTS * input_stride);

            dispatch!(cpu.level(), _ => for (index, (band_index, _)) in bands.iter().enumerate() {
                let top_row = band_index / tile_row_count * (2 * tile_row_count + 2) + band_index % tile_row_count * 2;
                for (tile, channel) in list_tile_vectors(channel_count) {
                    let source = &padded[top_row * padded_row_len + 2 * tile * channel_count + channel..];
                    let destination = &mut inputs[(index * tiles_per_row + tile) * channel_count + channel..];
                    transform_input(source, [padded_row_len, channel_count], destination, input_stride);
                }
            });

            let operands = self.matrices.iter().zip(inputs.chunks(input_stride));
            for ((matrix, inputs), products) in operands.zip(products.chunks_mut(output_stride)) {
                matrix.multiply_rows(
                    cpu,
                    &inputs[..tile_count * channel_count],
                    &mut products[..tile_count * filter_count],
                );
            }

            for (index, (_, band)) in bands.iter_mut().enumerate() {
                dispatch!(cpu.level(), _ => for (tile, filter) in list_tile_vectors(filter_count) {
                    let source = &products[(index * tiles_per_row + tile) * filter_count + filter..];
                    for (pixel, values) in transform_output(source, output_stride).iter().enumerate() {
                        let row_start = pixel / 2 * output_row_len;
                        let column = 2 * tile + pixel % 2;
                        if column < width && row_start < band.len() {
                            band[row_start + column * filter_count + filter..][..LANES].copy_from_slice(values);
                        }
                    }
                });
                let band_sum = dispatch!(cpu.level(), _ => reduce_unordered(band, T::zero(), |sum, value| sum + value));
                if !band_sum.is_finite() {
                    is_finite.store(false, Ordering::Relaxed);
                }
                epilogue(band);
            }
            cpu.buffers.recycle_vec(scratch);
        })?;
        Ok(is_finite.into_inner())
    }
}

type Vector<T> = [T; LANES];

#[inline(always)]
fn load_vector<T: Real>(values: &[T]) -> Vector<T> {
    let mut vector = [T::zero(); LANES];
    vector.copy_from_slice(&values[..LANES]);
    vector
}

#[inline(always)]
fn add_vectors<T: Real>(mut a: Vector<T>, b: Vector<T>) -> Vector<T> {
    for lane in 0..LANES {
        a[lane] += b[lane];
    }
    a
}

#[inline(always)]
fn subtract_vectors<T: Real>(mut a: Vector<T>, b: Vector<T>) -> Vector<T> {
    for lane in 0..LANES {
        a[lane] -= b[lane];
    }
    a
}

#[inline(always)]
fn transform_input_1d<T: Real>([a, b, c, d]: [Vector<T>; 4]) -> [Vector<T>; 4] {
    [subtract_vectors(a, c), add_vectors(b, c), subtract_vectors(c, b), subtract_vectors(b, d)]
}

#[inline(always)]
fn transform_output_1d<T: Real>([a, b, c, d]: [Vector<T>; 4]) -> [Vector<T>; 2] {
    [add_vectors(add_vectors(a, b), c), subtract_vectors(subtract_vectors(b, c), d)]
}

#[inline(always)]
fn load_four_vectors<T: Real>(values: &[T], stride: usize) -> [Vector<T>; 4] {
    [
        load_vector(values),
        load_vector(&values[stride..]),
        load_vector(&values[2 * stride..]),
        load_vector(&values[3 * stride..]),
    ]
}

#[inline(always)]
fn transform_input<T: Real>(tile: &[T], [row_stride, column_stride]: [usize; 2], elements: &mut [T], stride: usize) {
    let rows = [
        transform_input_1d(load_four_vectors(tile, column_stride)),
        transform_input_1d(load_four_vectors(&tile[row_stride..], column_stride)),
        transform_input_1d(load_four_vectors(&tile[2 * row_stride..], column_stride)),
        transform_input_1d(load_four_vectors(&tile[3 * row_stride..], column_stride)),
    ];
    for column in 0..4 {
        for (row, element) in
            transform_input_1d([rows[0][column], rows[1][column], rows[2][column], rows[3][column]]).iter().enumerate()
        {
            elements[(4 * row + column) * stride..][..LANES].copy_from_slice(element);
        }
    }
}

/// Returns the 2×2 output tile in row-major order.
#[inline(always)]
fn transform_output<T: Real>(elements: &[T], stride: usize) -> [Vector<T>; 4] {
    let rows = [
        transform_output_1d(load_four_vectors(elements, stride)),
        transform_output_1d(load_four_vectors(&elements[4 * stride..], stride)),
        transform_output_1d(load_four_vectors(&elements[8 * stride..], stride)),
        transform_output_1d(load_four_vectors(&elements[12 * stride..], stride)),
    ];
    let left = transform_output_1d([rows[0][0], rows[1][0], rows[2][0], rows[3][0]]);
    let right = transform_output_1d([rows[0][1], rows[1][1], rows[2][1], rows[3][1]]);
    [left[0], right[0], left[1], right[1]]
}
