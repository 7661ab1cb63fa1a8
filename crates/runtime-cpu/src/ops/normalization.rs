//! Layer, group, batch and local response normalization. Means and variances are computed in `f64`.

use fearless_simd::dispatch;
use veronnx_onnx_ir::ops::{BatchNormalization, GroupNormalization, LayerNormalization, Lrn, resolve_index};
use veronnx_onnx_ir::{ElementType, Result, Tensor};

use super::binary::pow_in_place;
use crate::context::{CpuContext, KernelContext};
use crate::conversion::cast;
use crate::fill::PASS_NANOSECONDS;
use crate::operands::{build_output, cast_to_output_type, read_reals, split_evenly, with_real};
use crate::real::Real;
use crate::strides::{broadcast_to, permute_axes};
use crate::sums::sum_terms;

/// Returns the mean and the variance of `values`. If `is_centered` is false, the mean is taken to be 0.
#[inline(always)]
fn compute_moments<T: Real>(values: &[T], is_centered: bool) -> (f64, f64) {
    let mean = if is_centered { sum_terms(values, |x| x) / values.len() as f64 } else { 0.0 };
    (mean, sum_terms(values, |x| (x - mean) * (x - mean)) / values.len() as f64)
}

fn compute_inverse_std(variance: f64, epsilon: f32) -> f64 {
    (variance + f64::from(epsilon)).sqrt().recip()
}

/// The map `(x - mean) * factor + bias` of one channel.
#[derive(Clone, Copy)]
struct ChannelTransform {
    mean: f64,
    factor: f64,
    bias: f64,
}

impl ChannelTransform {
    #[inline(always)]
    fn apply<T: Real>(self, values: &[T], out: &mut [T]) {
        let mean = T::from_f64(self.mean);
        let factor = T::from_f64(self.factor);
        let bias = T::from_f64(self.bias);
        for (out, &x) in out.iter_mut().zip(values) {
            *out = (x - mean) * factor + bias;
        }
    }
}

pub(crate) fn run_layer_normalization(
    cpu: &CpuContext,
    operator: &LayerNormalization,
    call: &KernelContext<'_>,
) -> Result<Vec<Tensor>> {
    let data = call.tensor(0)?;
    let shape = data.shape();
    let (outer_shape, row_shape) = shape.split_at(resolve_index("axis", operator.axis, shape.len())?);
    let row_count = outer_shape.iter().product();
    let row_len: usize = row_shape.iter().product();

    // A parameter is broadcast to one row, unless it also has outer axes.
    let broadcast_parameter = |parameter: &Tensor| {
        if parameter.rank() > row_shape.len() {
            broadcast_to(parameter, shape)
        } else if parameter.len() == row_len {
            Ok(parameter.clone())
        } else {
            broadcast_to(parameter, row_shape)
        }
    };
    let scales = broadcast_parameter(call.tensor(1)?)?;
    let biases =
        call.optional_tensor(2)?.map_or_else(|| Tensor::zeros(data.element_type(), row_shape), broadcast_parameter)?;

    let normalized = with_real!(cpu, data.element_type(), T => {
        let values = data.to_numbers::<T>()?;
        let scales = scales.to_numbers::<T>()?;
        let biases = biases.to_numbers::<T>()?;
        build_output(call, 0, cpu.fill_parallel(values.len(), row_len, 3.0 * PASS_NANOSECONDS, &|offset, out: &mut [T]| {
            let rows = (offset..).step_by(row_len).zip(out.chunks_exact_mut(row_len));
            dispatch!(cpu.level(), _ => for (start, out) in rows {
                let values = &values[start..][..row_len];
                let (mean, variance) = compute_moments(values, operator.subtracts_mean);
                let mean = mean as T;
                let factor = compute_inverse_std(variance, operator.epsilon) as T;
                let parameters = scales[start % scales.len()..].iter().zip(&biases[start % biases.len()..]);
                for ((out, x), (scale, bias)) in out.iter_mut().zip(values).zip(parameters) {
                    *out = (x - mean) * factor * scale + bias;
                }
            });
        }))
    })?;

    // Output 1 is the mean, and output 2 is the inverse standard deviation.
    let mut outputs = vec![normalized];
    for index in 1..call.outputs.len() {
        let values = read_reals::<f64>(call, 0)?;
        let statistics = split_evenly(&values, row_count).map(|row| {
            let (mean, variance) = compute_moments(row, true);
            if index == 1 { mean } else { compute_inverse_std(variance, operator.epsilon) }
        });
        outputs.push(build_output(call, index, statistics.collect())?);
    }
    Ok(outputs)
}

pub(crate) fn run_group_normalization(
    cpu: &CpuContext,
    operator: &GroupNormalization,
    call: &KernelContext<'_>,
) -> Result<Tensor> {
    let data = call.tensor(0)?;
    let scales = read_reals::<f64>(call, 1)?;
    let biases = read_reals::<f64>(call, 2)?;
    let item_len = data.len() / data.shape()[0];
    let group_len = item_len / operator.group_count.unwrap_or(data.shape()[1]);
    // The number of consecutive elements that share a scale and a bias.
    let run_len = item_len / scales.len();

    with_real!(cpu, data.element_type(), T => {
        let values = data.to_numbers::<T>()?;
        build_output(call, 0, cpu.fill_parallel(values.len(), group_len, 3.0 * PASS_NANOSECONDS, &|offset, out: &mut [T]| {
            let groups = (offset..).step_by(group_len).zip(out.chunks_exact_mut(group_len));
            dispatch!(cpu.level(), _ => for (group_start, out) in groups {
                let (mean, variance) = compute_moments(&values[group_start..][..group_len], true);
                let inverse_std = compute_inverse_std(variance, operator.epsilon);
                for (start, out) in (group_start..).step_by(run_len).zip(out.chunks_exact_mut(run_len)) {
                    let index = start % item_len / run_len;
                    let transform = ChannelTransform { mean, factor: inverse_std * scales[index], bias: biases[index] };
                    transform.apply(&values[start..], out);
                }
            });
        }))
    })
}

pub(crate) fn run_batch_normalization(
    cpu: &CpuContext,
    operator: &BatchNormalization,
    call: &KernelContext<'_>,
) -> Result<Vec<Tensor>> {
    let data = call.tensor(0)?;
    let scales = read_reals::<f64>(call, 1)?;
    let biases = read_reals::<f64>(call, 2)?;
    let running_means = read_reals::<f64>(call, 3)?;
    let running_variances = read_reals::<f64>(call, 4)?;
    let batch_size = data.shape()[0];
    let channel_count = scales.len();
    let channel_len = data.len() / (batch_size * channel_count).max(1);

    // In training mode, which has a momentum, the statistics come from the batch.
    let (means, variances): (Vec<_>, Vec<_>) = if operator.momentum.is_some() {
        let data = cast(data, ElementType::F64)?.reshape(&[batch_size, channel_count, channel_len])?;
        let channels = permute_axes(&data, &[1, 0, 2])?;
        split_evenly(channels.values::<f64>()?, channel_count).map(|values| compute_moments(values, true)).unzip()
    } else {
        (running_means.to_vec(), running_variances.to_vec())
    };
    let transforms: Vec<_> = (0..channel_count)
        .map(|channel| ChannelTransform {
            mean: means[channel],
            factor: scales[channel] * compute_inverse_std(variances[channel], operator.epsilon),
            bias: biases[channel],
        })
        .collect();

    let normalized = with_real!(cpu, data.element_type(), T => {
        let values = data.to_numbers::<T>()?;
        build_output(call, 0, cpu.fill_parallel(values.len(), channel_len, PASS_NANOSECONDS, &|offset, out: &mut [T]| {
            let channels = values[offset..].chunks_exact(channel_len).zip(out.chunks_exact_mut(channel_len));
            let transforms = transforms.iter().cycle().skip(offset / channel_len % channel_count);
            for ((values, out), transform) in channels.zip(transforms) {
                transform.apply(values, out);
            }
        }))
    })?;

    let momentum = f64::from(operator.momentum.unwrap_or(1.0));
    let update_average = |running: &[f64], current: &[f64]| {
        running.iter().zip(current).map(|(running, current)| running * momentum + current * (1.0 - momentum)).collect()
    };
    let statistics =
        [update_average(&running_means, &means), update_average(&running_variances, &variances), means, variances];
    let mut outputs = vec![normalized];
    for (index, values) in (1..call.outputs.len()).zip(statistics) {
        outputs.push(build_output(call, index, values)?);
    }
    Ok(outputs)
}

/// Writes `bias + alpha / size * sum(x²)` over the neighboring channels to `out`, which starts at element `offset`.
fn compute_lrn_bases<T: Real>(
    operator: &Lrn,
    values: &[T],
    [channel_count, channel_len]: [usize; 2],
    offset: usize,
    out: &mut [T],
) {
    let bias = T::from_f64(operator.bias.into());
    let weight = T::from_f64(f64::from(operator.alpha) / operator.size as f64);
    for (index, out) in (offset / channel_len..).zip(out.chunks_exact_mut(channel_len)) {
        let channel = index % channel_count;
        let window_start = channel.saturating_sub((operator.size - 1) / 2);
        let window_end = channel_count.min(channel + operator.size / 2 + 1);
        out.fill(bias);
        for neighbor in window_start..window_end {
            for (sum, &x) in out.iter_mut().zip(&values[(index - channel + neighbor) * channel_len..]) {
                *sum += weight * x * x;
            }
        }
    }
}

pub(crate) fn run_lrn(cpu: &CpuContext, operator: &Lrn, call: &KernelContext<'_>) -> Result<Tensor> {
    let data = call.tensor(0)?;
    let exponent = -f64::from(operator.beta);
    let (_, channel_count, channel_len) = data.split_shape_at_axis(1)?;
    let result = match data.values::<f32>() {
        Ok(values) if !cpu.is_reference => {
            call.make_output(cpu.fill_parallel(values.len(), channel_len, 2.0, &|offset, out| {
                compute_lrn_bases(operator, values, [channel_count, channel_len], offset, out);
                pow_in_place(cpu.level(), out, exponent);
                for (out, x) in out.iter_mut().zip(&values[offset..]) {
                    *out *= x;
                }
            }))
        }
        _ => {
            let values = data.to_numbers::<f64>()?;
            let mut bases = vec![0.0; data.len()];
            compute_lrn_bases(operator, &values, [channel_count, channel_len], 0, &mut bases);
            call.make_output(bases.iter().zip(&*values).map(|(base, x)| x * base.powf(exponent)).collect())
        }
    };
    cast_to_output_type(call, result?)
}
