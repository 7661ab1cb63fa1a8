//! Signal processing operators, computed in `f64`.

use std::f64::consts::TAU;

use rustfft::num_complex::Complex64;
use rustfft::{FftDirection, FftPlannerScalar};
use veronnx_onnx_ir::ops::{CosineWindow, Dft, MelWeightMatrix, Stft};
use veronnx_onnx_ir::{ElementType, Error, Result, Tensor, check_allocation};

use crate::context::{CpuContext, KernelContext};
use crate::operands::{build_output, cast_to_output_type, read_reals, read_scalar, split_evenly};
use crate::strides::permute_axes;

pub(crate) fn run_cosine_window(_: &CpuContext, operator: &CosineWindow, call: &KernelContext<'_>) -> Result<Tensor> {
    let len = call.output_shape(0)?[0];
    let period = (len - usize::from(!operator.periodic)).max(1) as f64;
    let evaluate_window = |index: usize| {
        let harmonics = (0..).zip(operator.weights);
        harmonics
            .map(|(harmonic, weight)| weight * (TAU * f64::from(harmonic) * index as f64 / period).cos())
            .sum::<f64>()
    };
    build_output(call, 0, (0..len).map(evaluate_window).collect())
}

/// Reads `signal` as complex samples. `component_count` is 1 for a real signal and 2 for a complex signal.
fn read_samples(signal: &[f64], component_count: usize) -> impl Iterator<Item = Complex64> {
    signal
        .chunks_exact(component_count)
        .map(|components| Complex64::new(components[0], components.get(1).copied().unwrap_or(0.0)))
}

/// Computes the FFT of each frame. Returns the first `component_count` components of its first `bin_count` bins.
fn transform_frames(
    frames: &mut [Complex64],
    frame_len: usize,
    direction: FftDirection,
    bin_count: usize,
    component_count: usize,
) -> Vec<f64> {
    FftPlannerScalar::new().plan_fft(frame_len, direction).process(frames);
    let divisor = if direction == FftDirection::Inverse { frame_len as f64 } else { 1.0 };
    let bins = frames.chunks_exact(frame_len).flat_map(|frame| &frame[..bin_count]);
    bins.flat_map(|bin| [bin.re / divisor, bin.im / divisor].into_iter().take(component_count)).collect()
}

fn build_unknown_length_error() -> Error {
    Error::backend("the length of the transform is not known at run time")
}

pub(crate) fn run_dft(_: &CpuContext, operator: &Dft, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    let shape = call.output_shape(0)?;
    let (axis, frame_len) = operator.resolve_axis_and_length(call.facts)?.ok_or_else(build_unknown_length_error)?;
    let frame_len = frame_len.size().ok_or_else(build_unknown_length_error)?;
    let (outer_size, axis_size, inner_size) = input.split_shape_at_axis(axis)?;
    let input_component_count = input.shape()[input.rank() - 1];
    let middle_size = inner_size / input_component_count;

    let rows =
        permute_axes(&input.reshape(&[outer_size, axis_size, middle_size, input_component_count])?, &[0, 2, 1, 3])?;
    let mut frames =
        vec![Complex64::ZERO; check_allocation(ElementType::Complex128, &[outer_size, middle_size, frame_len])?];
    for (frame, row) in
        frames.chunks_exact_mut(frame_len).zip(split_evenly(&rows.to_numbers()?, outer_size * middle_size))
    {
        for (element, sample) in frame.iter_mut().zip(read_samples(row, input_component_count)) {
            *element = sample;
        }
        if operator.inverse && operator.one_sided {
            for bin in frame_len / 2 + 1..frame_len {
                frame[bin] = frame[frame_len - bin].conj();
            }
        }
    }

    let direction = if operator.inverse { FftDirection::Inverse } else { FftDirection::Forward };
    let bin_count = shape[axis];
    let component_count = shape[shape.len() - 1];
    let results = transform_frames(&mut frames, frame_len, direction, bin_count, component_count);
    let results = Tensor::new(&[outer_size, middle_size, bin_count, component_count], results)?;
    cast_to_output_type(call, permute_axes(&results, &[0, 2, 1, 3])?.reshape(&shape)?)
}

pub(crate) fn run_stft(_: &CpuContext, operator: &Stft, call: &KernelContext<'_>) -> Result<Tensor> {
    let (frame_step, frame_len) = operator.resolve_step_and_length(call.facts)?;
    let shape = call.output_shape(0)?;
    let (frame_step, frame_len) = frame_step.size().zip(frame_len.size()).ok_or_else(build_unknown_length_error)?;
    let window = read_reals::<f64>(call, 2)?;
    let component_count = call.tensor(0)?.shape().get(2).copied().unwrap_or(1);

    let mut frames = Vec::with_capacity(check_allocation(ElementType::Complex128, &[shape[0], shape[1], frame_len])?);
    for signal in split_evenly(&read_reals(call, 0)?, shape[0]) {
        for frame in 0..shape[1] {
            let samples =
                read_samples(&signal[frame * frame_step * component_count..], component_count).take(frame_len);
            frames.extend(samples.enumerate().map(|(index, sample)| sample * window.get(index).unwrap_or(&1.0)));
        }
    }
    build_output(call, 0, transform_frames(&mut frames, frame_len, FftDirection::Forward, shape[2], 2))
}

pub(crate) fn run_mel_weights(_: &CpuContext, _: &MelWeightMatrix, call: &KernelContext<'_>) -> Result<Tensor> {
    let shape = call.output_shape(0)?;
    let read_parameter = |index| read_scalar(call, index).map(Option::unwrap_or_default);
    let dft_length = read_parameter(1)?;
    let sample_rate = read_parameter(2)?;
    let bins_per_hertz = (dft_length + 1.0) / sample_rate;

    // The band edges are evenly spaced on the mel scale, and are then rounded down to a frequency bin.
    let lower_mel = (read_parameter(3)? / 700.0).ln_1p();
    let upper_mel = (read_parameter(4)? / 700.0).ln_1p();
    let edge_count = shape[1] + 2;
    let compute_edge = |index: usize| {
        let mel = lower_mel + (upper_mel - lower_mel) * index as f64 / edge_count as f64;
        (700.0 * mel.exp_m1() * bins_per_hertz).floor()
    };
    let edges: Vec<_> = (0..edge_count).map(compute_edge).collect();

    let compute_weight = |bin: f64, edges: &[f64]| match bin - edges[1] {
        0.0 => 1.0,
        ..0.0 => ((bin - edges[0]) / (edges[1] - edges[0])).max(0.0),
        _ => ((edges[2] - bin) / (edges[2] - edges[1])).max(0.0),
    };
    let weights = (0..shape[0]).flat_map(|bin| edges.windows(3).map(move |edges| compute_weight(bin as f64, edges)));
    build_output(call, 0, weights.collect())
}
