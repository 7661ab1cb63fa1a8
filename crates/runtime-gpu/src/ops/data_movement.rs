//! Operators that copy or fill elements at indices that do not depend on the data.

use std::sync::Arc;

use veronnx_onnx_ir::ops::{
    CenterCropPad, Concat, ConstantOfShape, DepthSpace, Dropout, Expand, EyeLike, Facts, Identity, Pad, PadMode,
    RepeatHeads, Reshape, Slice, Split, Tile, Transpose, Trilu, resolve_index,
};
use veronnx_onnx_ir::{Error, Operator, Result, Shape};
use veronnx_runtime::DeviceTensor;

use crate::context::{Context, Gpu, GpuKernel, get_host_input};
use crate::coordinates::{ravel_index, replace_coord};
use crate::kernel_table::IntegerSupport::{Exact, NotApplicable};
use crate::kernel_table::KernelTable;
use crate::scalar_type::ScalarType;
use crate::shader::{Operand, ShaderValue};
use crate::tensor::TensorExt;

pub(crate) fn register_kernels(table: KernelTable) -> KernelTable {
    table
        .register(Exact, |_, _: &Identity, context| context.input(0).cloned())
        .register(Exact, |_, _: &Reshape, context| Ok(context.input(0)?.reshape(&context.output_shape(0)?)))
        .register(Exact, |gpu, _: &Expand, context| remap_coords(gpu, context, |_, coord| coord))
        .register(Exact, run_tile)
        .register(Exact, run_repeat_heads)
        .register(Exact, run_slice)
        .register(Exact, run_transpose)
        .register(Exact, run_depth_space)
        .register(Exact, run_concat)
        .register_multi_output(Exact, run_split)
        .register(Exact, run_pad)
        .register(Exact, run_center_crop_pad)
        .register(Exact, run_trilu)
        .register(Exact, run_eye_like)
        .register_factory(Exact, build_constant_of_shape)
        .register_factory(NotApplicable, build_dropout)
}

/// Copies the first input to the output. `to_input_coord(axis, coord)` maps each output coordinate.
fn remap_coords(
    gpu: &Gpu,
    context: &Context<'_>,
    to_input_coord: impl Fn(usize, ShaderValue) -> ShaderValue,
) -> Result<DeviceTensor> {
    let input = context.input(0)?;
    gpu.generate_output(context, |coords| {
        let input_coords: Vec<_> =
            coords.iter().enumerate().map(|(axis, &coord)| to_input_coord(axis, coord)).collect();
        input.load_at(&input_coords)
    })
}

fn run_tile(gpu: &Gpu, _: &Tile, context: &Context<'_>) -> Result<DeviceTensor> {
    let input_shape = &context.input(0)?.shape;
    remap_coords(gpu, context, |axis, coord| coord % input_shape[axis])
}

fn run_repeat_heads(gpu: &Gpu, _: &RepeatHeads, context: &Context<'_>) -> Result<DeviceTensor> {
    let repeat_count = context.output_shape(0)?[1] / context.input(0)?.shape[1];
    remap_coords(gpu, context, |axis, coord| if axis == 1 { coord / repeat_count } else { coord })
}

fn run_slice(gpu: &Gpu, operator: &Slice, context: &Context<'_>) -> Result<DeviceTensor> {
    let spans = operator.resolve_spans(context.facts)?.unwrap_or_default();
    remap_coords(gpu, context, |axis, coord| match spans.iter().find(|(span_axis, _)| *span_axis == axis) {
        Some((_, Some(span))) => coord * span.step as i64 + span.start,
        _ => coord,
    })
}

fn run_transpose(gpu: &Gpu, operator: &Transpose, context: &Context<'_>) -> Result<DeviceTensor> {
    let input = context.input(0)?;
    permute_axes(gpu, input, &operator.resolve_permutation(input.shape.len())?)
}

fn run_depth_space(gpu: &Gpu, operator: &DepthSpace, context: &Context<'_>) -> Result<DeviceTensor> {
    let input = context.input(0)?;
    let output_shape = context.output_shape(0)?;
    let (split_shape, permutation) = operator.as_transpose(&input.shape, &output_shape);
    Ok(permute_axes(gpu, &input.reshape(&split_shape), &permutation)?.reshape(&output_shape))
}

/// Transposes `input`, so that output axis `i` is input axis `permutation[i]`.
pub(super) fn permute_axes(gpu: &Gpu, input: &DeviceTensor, permutation: &[usize]) -> Result<DeviceTensor> {
    let output_shape: Shape = permutation.iter().map(|&axis| input.shape[axis]).collect();
    gpu.generate(input.element, &output_shape, |coords| {
        let mut input_coords = coords.to_vec();
        for (&axis, &coord) in permutation.iter().zip(coords) {
            input_coords[axis] = coord;
        }
        input.load_at(&input_coords)
    })
}

fn run_concat(gpu: &Gpu, operator: &Concat, context: &Context<'_>) -> Result<DeviceTensor> {
    let inputs: Vec<_> = context.inputs.iter().flatten().map(|&input| input.clone()).collect();
    concatenate(gpu, &inputs, resolve_index("axis", operator.axis, inputs[0].shape.len())?)
}

/// Concatenates one or more `inputs` along `axis`.
pub(crate) fn concatenate(gpu: &Gpu, inputs: &[DeviceTensor], axis: usize) -> Result<DeviceTensor> {
    if let [input] = inputs {
        return Ok(input.clone());
    }
    let mut output_shape = inputs[0].shape.clone();
    output_shape[axis] = inputs.iter().map(|input| input.shape[axis]).sum();
    let output = gpu.allocate(inputs[0].element, &output_shape)?;

    let mut offset = 0;
    for input in inputs {
        let input = input.reshape_to_3d(axis..axis + 1);
        let output_shape_3d = [input.shape[0], output_shape[axis], input.shape[2]];
        gpu.scatter(&output, &input.shape, |coords| {
            let output_coords = replace_coord(coords, 1, coords[1] + offset);
            (ravel_index(&output_coords, &output_shape_3d), input.load_at(coords))
        })?;
        offset += input.shape[1];
    }
    Ok(output)
}

fn run_split(gpu: &Gpu, operator: &Split, context: &Context<'_>) -> Result<Vec<DeviceTensor>> {
    let input = context.input(0)?;
    let axis = resolve_index("axis", operator.axis, input.shape.len())?;
    let mut outputs = Vec::new();
    let mut offset = 0;
    for output_index in 0..context.outputs.len() {
        let shape = context.output_shape(output_index)?;
        outputs.push(gpu.generate(input.element, &shape, |coords| {
            input.load_at(&replace_coord(coords, axis, coords[axis] + offset))
        })?);
        offset += shape[axis];
    }
    Ok(outputs)
}

/// Maps `index` into `0..size` according to the padding `mode`. The constant mode leaves `index` unchanged.
pub(super) fn map_padded_index(mode: PadMode, index: ShaderValue, size: usize) -> ShaderValue {
    let wrap_index = |period: usize| (index % period + period) % period;
    match mode {
        PadMode::Constant => index,
        PadMode::Edge => index.max(0).min(size - 1),
        PadMode::Reflect => -(wrap_index((2 * size - 2).max(1)) - (size - 1)).abs() + (size - 1),
        PadMode::Wrap => wrap_index(size),
    }
}

fn run_pad(gpu: &Gpu, operator: &Pad, context: &Context<'_>) -> Result<DeviceTensor> {
    pad_input(gpu, context, operator.0, &operator.resolve_pads(context.facts)?.unwrap_or_default())
}

fn run_center_crop_pad(gpu: &Gpu, _: &CenterCropPad, context: &Context<'_>) -> Result<DeviceTensor> {
    let pads = CenterCropPad::compute_pads(&context.input(0)?.shape, &context.output_shape(0)?);
    pad_input(gpu, context, PadMode::Constant, &pads)
}

/// Pads the first input. `pads` holds the padding at the start and end of each axis. A negative value crops.
fn pad_input(gpu: &Gpu, context: &Context<'_>, mode: PadMode, pads: &[[i64; 2]]) -> Result<DeviceTensor> {
    let input = context.input(0)?;
    let cropped_shape: Shape = (input.shape.iter().zip(pads))
        .map(|(size, pads)| size.saturating_add_signed(pads.iter().map(|&pad| pad.min(0) as isize).sum()))
        .collect();
    if mode != PadMode::Constant
        && let Some(axis) = cropped_shape.iter().position(|&size| size == 0)
    {
        return Err(Error::input(format_args!("Pad mode must be 'constant', because axis {axis} is empty")));
    }

    let constant = get_host_input(context, 2).map(|constant| gpu.upload(constant)).transpose()?;
    gpu.generate_output(context, |coords| {
        let mut is_inside = 1.to_value(ScalarType::Bool);
        let mut input_coords = Vec::new();
        for (axis, &[start_pad, _]) in pads.iter().enumerate() {
            let index = map_padded_index(mode, coords[axis] - start_pad.max(0), cropped_shape[axis]);
            is_inside = is_inside & index.is_in_range(cropped_shape[axis]);
            input_coords.push(index - start_pad.min(0));
        }
        let fill_value = constant.map_or(0.to_value(ScalarType::I32), |constant| constant.load_scalar());
        is_inside.select(input.load_at(&input_coords), fill_value)
    })
}

fn run_trilu(gpu: &Gpu, operator: &Trilu, context: &Context<'_>) -> Result<DeviceTensor> {
    let input = context.input(0)?;
    let k = match get_host_input(context, 1) {
        Some(k) => *k.item::<i64>()?,
        None => 0,
    };
    gpu.generate_output(context, |coords| {
        let diagonal = coords[coords.len() - 1] - coords[coords.len() - 2];
        let is_in_triangle = if operator.upper { !diagonal.lt(k) } else { diagonal.le(k) };
        is_in_triangle.select(input.load_at(coords), 0)
    })
}

fn run_eye_like(gpu: &Gpu, operator: &EyeLike, context: &Context<'_>) -> Result<DeviceTensor> {
    gpu.generate_output(context, |coords| (coords[1] - coords[0]).eq(operator.diagonal))
}

fn build_constant_of_shape(gpu: &Gpu, operator: Arc<ConstantOfShape>, _: Facts<'_>) -> Result<GpuKernel> {
    let value = gpu.upload(&operator.value)?;
    Ok(gpu.create_kernel(move |gpu, context| gpu.generate_output(context, |_| value.load_scalar())))
}

fn build_dropout(gpu: &Gpu, operator: Arc<Dropout>, _: Facts<'_>) -> Result<GpuKernel> {
    if operator.is_random() {
        return Err(Error::unsupported("Dropout in training mode needs random numbers, which only the CPU generates"));
    }
    Ok(gpu.create_multi_output_kernel(|gpu, context| {
        let input = context.input(0)?;
        let mut outputs = vec![input.clone()];
        if context.outputs.len() > 1 {
            let mask = gpu.map(context.output_type(1)?, input, |_| 1.to_value(ScalarType::I32))?;
            outputs.push(mask);
        }
        Ok(outputs)
    }))
}
