//! Resize, GridSample and AffineGrid.

use veronnx_onnx_ir::ops::{AffineGrid, AxisScale, GridSample, Interpolation, NearestMode, PadMode, Resize};
use veronnx_onnx_ir::{ElementType, Result, Tensor};
use veronnx_runtime::DeviceTensor;

use super::data_movement::map_padded_index;
use crate::context::{Context, Gpu, get_host_input};
use crate::coordinates::{replace_coord, unravel_index};
use crate::kernel_table::IntegerSupport::{Approximate, InexactIf, NotApplicable};
use crate::kernel_table::KernelTable;
use crate::primitives::ReduceOp;
use crate::scalar_type::ScalarType;
use crate::shader::{Operand, ShaderValue, and_all};
use crate::tensor::TensorExt;

pub(crate) fn register_kernels(table: KernelTable) -> KernelTable {
    table
        .register(InexactIf(|resize, _| !is_nearest(resize)), run_resize)
        .register(Approximate, run_grid_sample)
        .register(NotApplicable, run_affine_grid)
}

fn is_nearest(operator: &Resize) -> bool {
    matches!(operator.interpolation, Interpolation::Nearest(_))
}

fn run_resize(gpu: &Gpu, operator: &Resize, context: &Context<'_>) -> Result<DeviceTensor> {
    let input = context.input(0)?;
    let axis_scales = operator.compute_axis_scales(&input.shape, |index| get_host_input(context, index))?;
    if let Some(empty_result) = AxisScale::create_empty_output(&axis_scales, input.element, &input.shape) {
        return gpu.upload(&empty_result?);
    }

    let mut result = input.clone();
    for axis_scale in axis_scales {
        let input_size = input.shape[axis_scale.axis];
        if !axis_scale.is_identity(input_size) {
            result = resize_axis(gpu, operator, &result, &axis_scale, input_size)?;
        }
    }
    if input.element.is_integer() && result.element == ElementType::F32 {
        gpu.map(input.element, &result, ShaderValue::round)
    } else {
        gpu.cast(&result, input.element)
    }
}

/// Resizes one axis of `input`. The indices and weights depend only on shapes, so the host computes them.
fn resize_axis(
    gpu: &Gpu,
    operator: &Resize,
    input: &DeviceTensor,
    axis_scale: &AxisScale,
    input_size: usize,
) -> Result<DeviceTensor> {
    let axis = axis_scale.axis;
    let mut output_shape = input.shape.clone();
    output_shape[axis] = axis_scale.output_size;

    // Each output index gets `tap_count` taps. Unused taps have the index -1.
    let taps_by_output = operator.compute_taps(axis_scale, input_size)?;
    let tap_count = taps_by_output.iter().map(Vec::len).max().unwrap_or(0).max(1);
    let padded_taps = taps_by_output.iter().flat_map(|taps| {
        (0..tap_count).map(|tap| taps.get(tap).map_or((-1, 0.0), |&(index, weight)| (index as i32, weight as f32)))
    });
    let (indices, weights): (Vec<_>, Vec<_>) = padded_taps.unzip();
    let indices = gpu.upload(&Tensor::vector(indices))?;
    let weights = gpu.upload(&Tensor::vector(weights))?;

    let compute_term = |coords: &[ShaderValue], tap: ShaderValue| {
        let table_index = coords[axis] * tap_count + tap;
        let input_index = indices.load(table_index);
        let x = input.load_at(&replace_coord(coords, axis, input_index));
        let term = if is_nearest(operator) { x } else { weights.load(table_index) * x };
        // An output index with no taps is outside the region of interest, and gets the extrapolation value.
        input_index.lt(0).select(tap.eq(0).select(operator.extrapolation_value.to_value(term.scalar_type), 0), term)
    };
    if is_nearest(operator) {
        gpu.generate(input.element, &output_shape, |coords| compute_term(coords, 0.to_value(ScalarType::I32)))
    } else {
        gpu.reduce(ReduceOp::Sum, ScalarType::F32, &output_shape, tap_count, &compute_term)
    }
}

/// Returns the input index and the weight of interpolation tap number `tap` for the coordinate `x`.
fn compute_tap(interpolation: Interpolation, x: ShaderValue, tap: ShaderValue) -> (ShaderValue, ShaderValue) {
    let index = match interpolation {
        Interpolation::Nearest(NearestMode::HalfDown) => (x - 0.5).call_unary("ceil"),
        Interpolation::Nearest(NearestMode::HalfUp) => (x + 0.5).call_unary("floor"),
        Interpolation::Nearest(NearestMode::HalfEven) => x.round(),
        Interpolation::Nearest(NearestMode::Up) => x.call_unary("ceil"),
        Interpolation::Nearest(NearestMode::Down) | Interpolation::Linear => x.call_unary("floor") + tap,
        Interpolation::Cubic(_) => x.call_unary("floor") + tap - 1,
    };
    let distance = (index - x).abs();
    let weight = match interpolation {
        Interpolation::Nearest(_) => 1.to_value(ScalarType::F32),
        Interpolation::Linear => -distance + 1,
        Interpolation::Cubic(coefficient) => distance.le(1).select(
            (distance * (coefficient + 2.0) - (coefficient + 3.0)) * distance * distance + 1,
            (((distance - 5) * distance + 8) * distance - 4) * coefficient,
        ),
    };
    (index.convert(ScalarType::I32), weight)
}

fn run_grid_sample(gpu: &Gpu, operator: &GridSample, context: &Context<'_>) -> Result<DeviceTensor> {
    let input = context.input(0)?;
    let grid = context.input(1)?;
    let output_shape = context.output_shape(0)?;
    let spatial_shape = &input.shape[2..];
    let taps_per_axis = match operator.interpolation {
        _ if input.len() == 0 => 0,
        Interpolation::Nearest(_) => 1,
        Interpolation::Linear => 2,
        Interpolation::Cubic(_) => 4,
    };
    let tap_shape = vec![taps_per_axis; spatial_shape.len()];

    let sums =
        gpu.reduce(ReduceOp::Sum, ScalarType::F32, &output_shape, tap_shape.iter().product(), &|coords, index| {
            let mut input_coords = coords[..2].to_vec();
            let mut weight = 1.to_value(ScalarType::F32);
            for (axis, tap) in unravel_index(index, &tap_shape).into_iter().enumerate() {
                let size = spatial_shape[axis].max(1);
                let grid_component = (spatial_shape.len() - 1 - axis).to_value(ScalarType::I32);
                let x = grid.load_at(&[&coords[..1], &coords[2..], &[grid_component]].concat()) + 1;
                let x = if operator.align_corners { x * 0.5 * (size - 1) } else { (x * size - 1) * 0.5 };
                let (input_index, axis_weight) = compute_tap(operator.interpolation, x.max(-1e9).min(1e9), tap);
                weight = weight * axis_weight;
                input_coords.push(apply_grid_padding(operator, input_index, size));
            }
            let is_inside =
                and_all(input_coords[2..].iter().zip(spatial_shape).map(|(coord, &size)| coord.is_in_range(size)));
            (is_inside & !weight.eq(0)).select(weight * input.load_at(&input_coords), 0)
        })?;
    gpu.cast(&sums, input.element)
}

fn apply_grid_padding(operator: &GridSample, index: ShaderValue, size: usize) -> ShaderValue {
    match operator.pad_mode {
        // The reflection is about the outer edges of the border elements, not about their centers.
        PadMode::Reflect if !operator.align_corners => {
            let wrapped_index = map_padded_index(PadMode::Wrap, index, 2 * size);
            wrapped_index.min(-wrapped_index + (2 * size - 1))
        }
        mode => map_padded_index(mode, index, size),
    }
}

fn run_affine_grid(gpu: &Gpu, operator: &AffineGrid, context: &Context<'_>) -> Result<DeviceTensor> {
    let theta = context.input(0)?;
    let output_shape = context.output_shape(0)?;
    gpu.generate_output(context, |coords| {
        let last_axis = coords.len() - 1;
        let load_theta =
            |column: usize| theta.load_at(&[coords[0], coords[last_axis], column.to_value(ScalarType::I32)]);

        // The last column of `theta` is the translation.
        let mut result = load_theta(last_axis - 1);
        for (column, axis) in (1..last_axis).rev().enumerate() {
            let extent = if operator.align_corners { (output_shape[axis] - 1).max(1) } else { output_shape[axis] };
            let numerator = coords[axis] * 2 + i32::from(!operator.align_corners) - extent;
            result = result + load_theta(column) * (numerator.convert(ScalarType::F32) / extent);
        }
        result
    })
}
