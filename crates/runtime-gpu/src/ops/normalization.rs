//! Softmax and the normalization operators.

use veronnx_onnx_ir::ops::{
    BatchNormalization, GroupNormalization, LayerNormalization, LpNormalization, Lrn, Norm, Softmax, resolve_index,
};
use veronnx_onnx_ir::{ElementType, Result};
use veronnx_runtime::DeviceTensor;

use super::data_movement::permute_axes;
use crate::context::{Context, Gpu};
use crate::coordinates::{ravel_index, replace_coord, unravel_index};
use crate::kernel_table::IntegerSupport::NotApplicable;
use crate::kernel_table::KernelTable;
use crate::primitives::ReduceOp;
use crate::scalar_type::ScalarType::F32;
use crate::shader::{Operand, ShaderValue};
use crate::tensor::TensorExt;

pub(crate) fn register_kernels(table: KernelTable) -> KernelTable {
    table
        .register(NotApplicable, run_softmax)
        .register(NotApplicable, run_lp_normalization)
        .register_multi_output(NotApplicable, run_layer_normalization)
        .register(NotApplicable, run_group_normalization)
        .register_multi_output(NotApplicable, run_batch_normalization)
        .register(NotApplicable, run_lrn)
}

fn run_softmax(gpu: &Gpu, operator: &Softmax, context: &Context<'_>) -> Result<DeviceTensor> {
    let input = context.input(0)?;
    let input_3d = input.reshape_to_3d(operator.axes(input.shape.len())?);
    let output =
        if operator.log { compute_log_softmax(gpu, &input_3d)? } else { compute_softmax(gpu, &input_3d, false)? };
    Ok(output.reshape(&input.shape))
}

/// Computes the softmax along axis 1 of a rank-3 `input`.
/// With `allow_fully_masked`, the result is 0 instead of NaN where all elements are negative infinity.
pub(super) fn compute_softmax(gpu: &Gpu, input: &DeviceTensor, allow_fully_masked: bool) -> Result<DeviceTensor> {
    let maxima = gpu.reduce_middle_axis(ReduceOp::Max, F32, input, |x, _| x)?;
    let sums = gpu.reduce_middle_axis(ReduceOp::Sum, F32, input, |x, coords| (x - maxima.load_at(coords)).exp())?;
    gpu.generate(input.element, &input.shape, |coords| {
        let maximum = maxima.load_at(coords);
        let probability = (input.load_at(coords) - maximum).exp() / sums.load_at(coords);
        if allow_fully_masked { (!maximum.eq(f32::NEG_INFINITY)).select(probability, 0) } else { probability }
    })
}

/// The maximum contributes exactly 1 to the sum. Omitting that term and using `ln_1p` preserves precision near 0.
fn compute_log_softmax(gpu: &Gpu, input: &DeviceTensor) -> Result<DeviceTensor> {
    let maxima = gpu.reduce_middle_axis(ReduceOp::Max, F32, input, |x, _| x)?;
    let tie_counts =
        gpu.reduce_middle_axis(ReduceOp::Sum, F32, input, |x, coords| (x - maxima.load_at(coords)).eq(0))?;
    let sums_below_maximum = gpu.reduce_middle_axis(ReduceOp::Sum, F32, input, |x, coords| {
        let difference = x - maxima.load_at(coords);
        (!difference.eq(0)).select(difference.exp(), 0)
    })?;
    gpu.generate(input.element, &input.shape, |coords| {
        let tie_count = tie_counts.load_at(coords);
        let sum = sums_below_maximum.load_at(coords);
        let sum_minus_one = tie_count.gt(1).select(sum + (tie_count - 1), sum);
        input.load_at(coords) - maxima.load_at(coords) - sum_minus_one.ln_1p()
    })
}

fn run_lp_normalization(gpu: &Gpu, operator: &LpNormalization, context: &Context<'_>) -> Result<DeviceTensor> {
    let input = context.input(0)?;
    normalize_axis(gpu, operator.norm, input, resolve_index("axis", operator.axis, input.shape.len())?)
}

/// Divides each vector along `axis` by its `norm`. A vector whose norm is 0 is unchanged.
pub(crate) fn normalize_axis(gpu: &Gpu, norm: Norm, input: &DeviceTensor, axis: usize) -> Result<DeviceTensor> {
    let input_3d = input.reshape_to_3d(axis..axis + 1);
    let totals = match norm {
        Norm::Max => gpu.reduce_middle_axis(ReduceOp::Max, F32, &input_3d, |x, _| x)?,
        Norm::L1 => gpu.reduce_middle_axis(ReduceOp::Sum, F32, &input_3d, |x, _| x.abs())?,
        Norm::L2 => gpu.reduce_middle_axis(ReduceOp::Sum, F32, &input_3d, |x, _| x * x)?,
    };
    let output = gpu.generate(input.element, &input_3d.shape, |coords| {
        let total = totals.load_at(coords);
        let divisor = if norm == Norm::L2 { total.sqrt() } else { total };
        input_3d.load_at(coords) / divisor.eq(0).select(1.to_value(F32), divisor)
    })?;
    Ok(output.reshape(&input.shape))
}

#[derive(Clone)]
struct Moments {
    means: DeviceTensor,
    variances: DeviceTensor,
}

/// Computes the mean and variance along axis 1 of a rank-3 `input`. Unless `is_centered`, the mean is taken as 0.
fn compute_moments(gpu: &Gpu, input: &DeviceTensor, is_centered: bool) -> Result<Moments> {
    let compute_mean = |compute_term: &dyn Fn(ShaderValue, &[ShaderValue]) -> ShaderValue| {
        let sums = gpu.reduce_middle_axis(ReduceOp::Sum, F32, input, compute_term)?;
        gpu.map(ElementType::F32, &sums, |sum| sum / input.shape[1])
    };
    let means =
        if is_centered { compute_mean(&|x, _| x)? } else { gpu.generate(ElementType::F32, &[], |_| 0.to_value(F32))? };
    let variances = compute_mean(&|x, coords| {
        let deviation = x - means.load_at(coords);
        deviation * deviation
    })?;
    Ok(Moments { means, variances })
}

fn compute_inverse_std(variance: ShaderValue, epsilon: f32) -> ShaderValue {
    1.to_value(F32) / (variance + epsilon).sqrt()
}

fn run_layer_normalization(
    gpu: &Gpu,
    operator: &LayerNormalization,
    context: &Context<'_>,
) -> Result<Vec<DeviceTensor>> {
    let input = context.input(0)?;
    let scales = context.input(1)?;
    let rank = input.shape.len();
    let axis = resolve_index("axis", operator.axis, rank)?;

    let Moments { means, variances } = compute_moments(gpu, &input.reshape_to_3d(axis..rank), operator.subtracts_mean)?;
    let to_row = |coords: &[ShaderValue]| ravel_index(&coords[..axis], &input.shape[..axis]);
    let load_mean = |coords: &[ShaderValue]| means.load(to_row(coords));
    let load_inverse_std =
        |coords: &[ShaderValue]| compute_inverse_std(variances.load(to_row(coords)), operator.epsilon);

    let mut outputs = vec![gpu.generate_output(context, |coords| {
        let result = (input.load_at(coords) - load_mean(coords)) * load_inverse_std(coords) * scales.load_at(coords);
        context.optional_input(2).map_or(result, |biases| result + biases.load_at(coords))
    })?];
    for output_index in 1..context.outputs.len() {
        let shape = context.output_shape(output_index)?;
        outputs.push(gpu.generate(context.output_type(output_index)?, &shape, |coords| {
            if output_index == 1 { load_mean(coords) } else { load_inverse_std(coords) }
        })?);
    }
    Ok(outputs)
}

fn run_group_normalization(gpu: &Gpu, operator: &GroupNormalization, context: &Context<'_>) -> Result<DeviceTensor> {
    let input = context.input(0)?;
    let scales = context.input(1)?;
    let biases = context.input(2)?;
    let batch_size = input.shape[0];
    let total_group_count = batch_size * operator.group_count.unwrap_or(input.shape[1]);
    let groups = input.reshape(&[total_group_count, input.len() / total_group_count, 1]);
    // There is one scale per channel or one per group.
    let shape_by_scale = [batch_size, scales.len(), input.len() / (batch_size * scales.len())];

    let Moments { means, variances } = compute_moments(gpu, &groups, true)?;
    let output = gpu.generate(input.element, &groups.shape, |coords| {
        let scale_index = unravel_index(ravel_index(coords, &groups.shape), &shape_by_scale)[1];
        let deviation = groups.load_at(coords) - means.load_at(coords);
        let inverse_std = compute_inverse_std(variances.load_at(coords), operator.epsilon);
        deviation * inverse_std * scales.load(scale_index) + biases.load(scale_index)
    })?;
    Ok(output.reshape(&input.shape))
}

fn run_batch_normalization(
    gpu: &Gpu,
    operator: &BatchNormalization,
    context: &Context<'_>,
) -> Result<Vec<DeviceTensor>> {
    let input = context.input(0)?;
    let scales = context.input(1)?;
    let biases = context.input(2)?;
    let running_moments = Moments { means: context.input(3)?.clone(), variances: context.input(4)?.clone() };
    let batch_size = input.shape[0];
    let channel_count = scales.len();
    let input_3d = input.reshape(&[batch_size, channel_count, input.len() / (batch_size * channel_count).max(1)]);

    let is_training = operator.momentum.is_some();
    let moments = if is_training {
        compute_moments(gpu, &permute_axes(gpu, &input_3d, &[1, 0, 2])?.reshape_to_3d(1..3), true)?
    } else {
        running_moments.clone()
    };
    let output = gpu.generate(input.element, &input_3d.shape, |coords| {
        let channel = coords[1];
        let factor = compute_inverse_std(moments.variances.load(channel), operator.epsilon) * scales.load(channel);
        (input_3d.load_at(coords) - moments.means.load(channel)) * factor + biases.load(channel)
    })?;

    // Outputs 1 and 2 are the updated running mean and variance. Outputs 3 and 4 are those of this batch.
    let mut outputs = vec![output.reshape(&input.shape)];
    for output_index in 1..context.outputs.len() {
        let momentum = operator.momentum.filter(|_| output_index < 3).unwrap_or(0.0);
        let (running, current) = if output_index % 2 == 1 {
            (&running_moments.means, &moments.means)
        } else {
            (&running_moments.variances, &moments.variances)
        };
        let statistic = gpu.generate(context.output_type(output_index)?, &[channel_count], |coords| {
            running.load(coords[0]) * momentum + current.load(coords[0]) * (1.0 - momentum)
        })?;
        outputs.push(statistic.reshape(&context.output_shape(output_index)?));
    }
    Ok(outputs)
}

fn run_lrn(gpu: &Gpu, operator: &Lrn, context: &Context<'_>) -> Result<DeviceTensor> {
    let input = context.input(0)?;
    let channel_count = input.shape[1];
    let left_radius = ((operator.size - 1) / 2).min(channel_count - 1);
    let right_radius = (operator.size / 2).min(channel_count - 1);

    let square_sums =
        gpu.reduce(ReduceOp::Sum, F32, &input.shape, left_radius + 1 + right_radius, &|coords, index| {
            let channel = coords[1] + index - left_radius;
            let x = channel.is_in_range(channel_count).select(input.load_at(&replace_coord(coords, 1, channel)), 0);
            x * x
        })?;
    gpu.generate_output(context, |coords| {
        let base = square_sums.load_at(coords) * (operator.alpha / operator.size as f32) + operator.bias;
        input.load_at(coords) * base.powf(-operator.beta)
    })
}
