//! Interpolation of a tensor at fractional coordinates: GridSample and AffineGrid.

use smallvec::{SmallVec, smallvec};
use veronnx_onnx_ir::ops::{AffineGrid, GridSample, Interpolation, PadMode};
use veronnx_onnx_ir::{ElementType, Result, Tensor};

use crate::context::{CpuContext, KernelContext};
use crate::operands::{build_output, read_reals, split_evenly};
use crate::strides::unravel_index;

/// The interpolation and padding modes with which a tensor is sampled.
pub(super) struct Sampler {
    pub interpolation: Interpolation,
    pub border: PadMode,
    /// Whether reflection is about the outer boundary of the edge elements instead of their centers.
    pub repeats_edge: bool,
}

/// The element offsets and weights whose weighted sum is the interpolated value at one point.
pub(super) struct Sample(SmallVec<[(usize, f64); 4]>);

impl Sampler {
    /// Returns the sample at the coordinates `point` in a tensor of `shape`.
    pub fn build_sample(&self, point: impl IntoIterator<Item = f64>, shape: &[usize]) -> Sample {
        let mut taps = smallvec![(0, 1.0)];
        for (coordinate, &size) in point.into_iter().zip(shape) {
            let resolve_border = |index| match self.border {
                PadMode::Reflect if self.repeats_edge => {
                    PadMode::Wrap.resolve_index(index, 2 * size).map(|wrapped| wrapped.min(2 * size - 1 - wrapped))
                }
                border => border.resolve_index(index, size),
            };
            let outer_taps: SmallVec<[(usize, f64); 4]> = std::mem::take(&mut taps);
            for (index, weight) in self.interpolation.compute_taps(coordinate.clamp(-1e15, 1e15), 1.0) {
                let Some(index) = resolve_border(index) else { continue };
                taps.extend(
                    outer_taps.iter().map(|&(offset, outer_weight)| (offset * size + index, outer_weight * weight)),
                );
            }
        }
        Sample(taps)
    }
}

impl Sample {
    fn compute_terms(&self, values: &[f64]) -> impl Iterator<Item = f64> {
        self.0.iter().map(|&(offset, weight)| weight * values[offset])
    }

    /// Returns the largest of the four weighted terms of a bilinear sample. A term with zero weight counts as 0.
    pub fn find_max_term(&self, values: &[f64]) -> f64 {
        self.compute_terms(values).fold(if self.0.len() == 4 { f64::NEG_INFINITY } else { 0.0 }, f64::max)
    }

    pub fn interpolate(&self, values: &[f64]) -> f64 {
        self.compute_terms(values).fold(0.0, |sum, term| sum + term)
    }
}

pub(crate) fn run_grid_sample(_: &CpuContext, operator: &GridSample, call: &KernelContext<'_>) -> Result<Tensor> {
    let input_shape = call.tensor(0)?.shape();
    let data = read_reals::<f64>(call, 0)?;
    let grid = read_reals::<f64>(call, 1)?;
    let batch_size = input_shape[0];
    let channel_count = input_shape[1];
    let spatial_shape = &input_shape[2..];
    let sampler = Sampler {
        interpolation: operator.interpolation,
        border: operator.pad_mode,
        repeats_edge: !operator.align_corners,
    };

    // Round to the precision of the grid, because rounding breaks ties between two nearest neighbors.
    let is_f64_grid = call.tensor(1)?.element_type() == ElementType::F64;
    let denormalize = |(&x, &size): (&f64, &usize)| {
        let coordinate = if operator.align_corners {
            (x + 1.0) / 2.0 * (size as f64 - 1.0)
        } else {
            ((x + 1.0) * size as f64 - 1.0) / 2.0
        };
        if is_f64_grid { coordinate } else { f64::from(coordinate as f32) }
    };

    let mut results = Vec::new();
    for (image, points) in split_evenly(&data, batch_size).zip(split_evenly(&grid, batch_size)) {
        let samples: Vec<_> = points
            .chunks_exact(spatial_shape.len())
            .map(|point| sampler.build_sample(point.iter().rev().zip(spatial_shape).map(denormalize), spatial_shape))
            .collect();
        for channel in split_evenly(image, channel_count) {
            results.extend(samples.iter().map(|sample| sample.interpolate(channel)));
        }
    }
    build_output(call, 0, results)
}

pub(crate) fn run_affine_grid(_: &CpuContext, operator: &AffineGrid, call: &KernelContext<'_>) -> Result<Tensor> {
    let shape = call.output_shape(0)?;
    let matrices = read_reals::<f64>(call, 0)?;
    let spatial_shape = &shape[1..shape.len() - 1];
    let normalize = |(&index, &size): (&usize, &usize)| {
        if operator.align_corners {
            2.0 * index as f64 / (size - 1).max(1) as f64 - 1.0
        } else {
            (2 * index + 1) as f64 / size as f64 - 1.0
        }
    };

    let mut points = Vec::with_capacity(shape.iter().product());
    for matrix in split_evenly(&matrices, shape[0]) {
        for pixel in 0..spatial_shape.iter().product() {
            let homogeneous: SmallVec<[f64; 4]> = unravel_index(pixel, spatial_shape)
                .iter()
                .zip(spatial_shape)
                .rev()
                .map(normalize)
                .chain([1.0])
                .collect();
            for row in matrix.chunks_exact(homogeneous.len()) {
                points.push(row.iter().zip(&homogeneous).map(|(weight, coordinate)| weight * coordinate).sum::<f64>());
            }
        }
    }
    build_output(call, 0, points)
}
