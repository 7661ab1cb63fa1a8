//! Convolutions and Col2Im.

use veronnx_onnx_ir::ops::{Activation, CausalConv, Col2Im, Conv, ConvTranspose};
use veronnx_onnx_ir::{Result, Shape};
use veronnx_runtime::DeviceTensor;

use super::unary::apply_activation;
use super::window::{WindowCoords, to_input_coords, to_output_coords};
use crate::context::{Context, Gpu, get_host_input};
use crate::coordinates::{ravel_index, replace_coord, unravel_index};
use crate::kernel_table::IntegerSupport::{Exact, NotApplicable};
use crate::kernel_table::KernelTable;
use crate::matmul::{BatchedMatMul, MatrixCoords};
use crate::primitives::ReduceOp;
use crate::scalar_type::ScalarType;
use crate::shader::{Operand, ShaderValue};
use crate::tensor::TensorExt;

pub(crate) fn register_kernels(table: KernelTable) -> KernelTable {
    table
        .register(Exact, run_conv)
        .register(NotApplicable, run_conv_transpose)
        .register(Exact, run_col2im)
        .register_multi_output(NotApplicable, run_causal_conv)
}

/// Computes a convolution as an implicit GEMM, with one matrix product per batch item and group.
///
/// `find_source` maps output and tap coordinates to the spatial coordinates of an input element.
/// `load_weight` receives the group, the output and input channels within the group, and the tap index.
fn convolve_input(
    gpu: &Gpu,
    context: &Context<'_>,
    group_count: usize,
    find_source: impl Fn(&[ShaderValue], &[ShaderValue]) -> WindowCoords,
    load_weight: impl Fn([ShaderValue; 4]) -> ShaderValue,
) -> Result<DeviceTensor> {
    let input = context.input(0)?;
    let kernel_shape = &context.input(1)?.shape[2..];
    let output_shape = context.output_shape(0)?;
    let filters_per_group = output_shape[1] / group_count;
    let channels_per_group = input.shape[1] / group_count;
    let tap_count: usize = kernel_shape.iter().product();

    let load_left = |[batch_group, filter, k]: MatrixCoords| {
        load_weight([batch_group % group_count, filter, k / tap_count, k % tap_count])
    };
    let load_right = |[batch_group, k, pixel]: MatrixCoords| {
        let source =
            find_source(&unravel_index(pixel, &output_shape[2..]), &unravel_index(k % tap_count, kernel_shape));
        let batch = batch_group / group_count;
        let channel = batch_group % group_count * channels_per_group + k / tap_count;
        source.is_valid.select(input.load_at(&[vec![batch, channel], source.coords].concat()), 0)
    };

    let shape = [output_shape[0] * group_count, filters_per_group, output_shape[2..].iter().product()];
    let matmul = BatchedMatMul {
        static_dimension: filters_per_group,
        ..BatchedMatMul::new(input.scalar_type(), shape, channels_per_group * tap_count, &load_left, &load_right)
    };
    let output = matmul.run(gpu, input.element, |sum, [batch_group, filter, _]| match context.optional_input(2) {
        Some(biases) => sum + biases.load(batch_group % group_count * filters_per_group + filter),
        None => sum,
    })?;
    Ok(output.reshape(&output_shape))
}

/// Splits axis 0 of `weights` into groups and flattens the kernel axes, which results in rank 4.
fn split_weight_groups(weights: &DeviceTensor, group_count: usize) -> DeviceTensor {
    let shape = &weights.shape;
    weights.reshape(&[group_count, shape[0] / group_count, shape[1], shape[2..].iter().product()])
}

fn run_conv(gpu: &Gpu, operator: &Conv, context: &Context<'_>) -> Result<DeviceTensor> {
    let weights = split_weight_groups(context.input(1)?, operator.group_count);
    let axes = operator.window.compute_geometry(&context.input(0)?.shape[2..], &context.input(1)?.shape[2..])?;
    convolve_input(
        gpu,
        context,
        operator.group_count,
        |coords, tap_coords| to_input_coords(&axes, coords, tap_coords),
        |weight_coords| weights.load_at(&weight_coords),
    )
}

fn run_conv_transpose(gpu: &Gpu, operator: &ConvTranspose, context: &Context<'_>) -> Result<DeviceTensor> {
    let weights = split_weight_groups(context.input(1)?, operator.group_count);
    let axes = operator.window.compute_geometry(&context.input(0)?.shape[2..], &context.input(1)?.shape[2..])?;
    convolve_input(
        gpu,
        context,
        operator.group_count,
        |coords, tap_coords| to_output_coords(&axes, coords, tap_coords),
        |[group, filter, channel, tap]| weights.load_at(&[group, channel, filter, tap]),
    )
}

fn run_col2im(gpu: &Gpu, Col2Im(window): &Col2Im, context: &Context<'_>) -> Result<DeviceTensor> {
    let input = context.input(0)?;
    let output_shape = context.output_shape(0)?;
    let block_sizes = get_host_input(context, 2).map(|sizes| sizes.values::<i64>()).transpose()?.unwrap_or_default();
    let block_shape: Shape = block_sizes.iter().map(|&size| size as usize).collect();
    let tap_count = block_shape.iter().product();
    let axes = window.compute_geometry(&output_shape[2..], &block_shape)?;
    let block_counts: Shape = axes.iter().map(|axis| axis.output_size).collect();

    let sums =
        gpu.reduce(ReduceOp::Sum, input.scalar_type().storage_type(), &output_shape, tap_count, &|coords, tap| {
            let block = to_output_coords(&axes, &coords[2..], &unravel_index(tap, &block_shape));
            let input_coords = [coords[0], coords[1] * tap_count + tap, ravel_index(&block.coords, &block_counts)];
            block.is_valid.select(input.load_at(&input_coords), 0)
        })?;
    gpu.cast(&sums, input.element)
}

fn run_causal_conv(gpu: &Gpu, operator: &CausalConv, context: &Context<'_>) -> Result<Vec<DeviceTensor>> {
    let input = context.input(0)?;
    let weights = context.input(1)?;
    let state_shape = context.output_shape(1)?;
    let state_length = state_shape[2];

    // `index` addresses the concatenation of the past state and the input.
    let load_sample = |coords: &[ShaderValue], index: ShaderValue| {
        let past_sample = match context.optional_input(3) {
            Some(past_state) => past_state.load_at(&replace_coord(coords, 2, index)),
            None => 0.to_value(ScalarType::F32),
        };
        index.lt(state_length).select(past_sample, input.load_at(&replace_coord(coords, 2, index - state_length)))
    };
    let sums = gpu.reduce(ReduceOp::Sum, ScalarType::F32, &input.shape, weights.shape[2], &|coords, tap| {
        weights.load_at(&[coords[1], tap, tap]) * load_sample(coords, coords[2] + tap * operator.dilation)
    })?;

    let output = gpu.generate_output(context, |coords| {
        let sum = sums.load_at(coords);
        let sum = context.optional_input(2).map_or(sum, |biases| sum + biases.load(coords[1]));
        if operator.swish { apply_activation(Activation::Swish(1.0), sum) } else { sum }
    })?;
    let state = gpu.generate(input.element, &state_shape, |coords| load_sample(coords, coords[2] + input.shape[2]))?;
    Ok(vec![output, state])
}
