//! Resize and Upsample, computed in one pass per axis.

use veronnx_onnx_ir::ops::{AxisScale, Interpolation, InterpolationTaps, Resize};
use veronnx_onnx_ir::{Result, Shape, Tensor, check_allocation};

use super::pad::{gather_axes, pad_constant};
use crate::context::{CpuContext, KernelContext};
use crate::conversion::cast;
use crate::operands::{cast_to_output_type, select_real_type, with_real};
use crate::real::Real;

pub(crate) fn run_resize(cpu: &CpuContext, operator: &Resize, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    let mut axis_scales = operator.compute_axis_scales(input.shape(), |index| call.optional_tensor(index).ok()?)?;
    if let Some(empty) = AxisScale::create_empty_output(&axis_scales, input.element_type(), input.shape()) {
        return empty;
    }
    axis_scales.retain(|axis_scale| !axis_scale.is_identity(input.shape()[axis_scale.axis]));

    // The last axis is the slowest to resize, so its pass runs when the tensor is smallest.
    axis_scales.sort_by_key(|axis_scale| {
        let distance_from_end = (input.rank() - axis_scale.axis) as isize;
        if axis_scale.scale < 1.0 { -distance_from_end } else { distance_from_end }
    });

    if matches!(operator.interpolation, Interpolation::Nearest(_)) {
        return resize_nearest(cpu, operator, input, &axis_scales);
    }
    cast_to_output_type(call, resize_interpolated(cpu, operator, input, &axis_scales)?)
}

/// Returns the interpolation taps of each output index along one axis, after checking that the result can be allocated.
fn compute_taps(operator: &Resize, input: &Tensor, axis_scale: &AxisScale) -> Result<Vec<InterpolationTaps>> {
    let mut shape = Shape::from_slice(input.shape());
    shape[axis_scale.axis] = axis_scale.output_size;
    check_allocation(input.element_type(), &shape)?;
    operator.compute_taps(axis_scale, input.shape()[axis_scale.axis])
}

fn resize_nearest(cpu: &CpuContext, operator: &Resize, input: &Tensor, axis_scales: &[AxisScale]) -> Result<Tensor> {
    let mut source_indices: Vec<_> = input.shape().iter().map(|&size| Vec::from_iter(0..size)).collect();
    let mut pads = vec![[0; 2]; input.rank()];
    for axis_scale in axis_scales {
        let axis = axis_scale.axis;
        let axis_taps = compute_taps(operator, input, axis_scale)?;
        // An output outside the region of interest reads the extrapolation value from one padded slice at the end.
        let padding_index = input.shape()[axis];
        source_indices[axis] = axis_taps.iter().map(|taps| taps.first().map_or(padding_index, |tap| tap.0)).collect();
        pads[axis][1] = axis_taps.iter().any(Vec::is_empty).into();
    }
    let padded = pad_constant(cpu, input, &pads, Some(&Tensor::scalar(operator.extrapolation_value)))?;
    gather_axes(cpu, &padded, &source_indices)
}

fn resize_interpolated(
    cpu: &CpuContext,
    operator: &Resize,
    input: &Tensor,
    axis_scales: &[AxisScale],
) -> Result<Tensor> {
    let mut result = cast(input, select_real_type(cpu, input.element_type()))?;
    for axis_scale in axis_scales {
        let axis_taps = compute_taps(operator, &result, axis_scale)?;
        let next = with_real!(cpu, result.element_type(), T => {
            interpolate_axis::<T>(cpu, operator, &result, axis_scale.axis, &axis_taps)
        })?;
        cpu.buffers.recycle(std::mem::replace(&mut result, next));
    }
    if input.element_type().is_integer() {
        let rounded = result.to_numbers::<f64>()?.iter().map(|x| x.round_ties_even()).collect();
        return Tensor::new(result.shape(), rounded);
    }
    Ok(result)
}

fn interpolate_axis<T: Real>(
    cpu: &CpuContext,
    operator: &Resize,
    input: &Tensor,
    axis: usize,
    axis_taps: &[InterpolationTaps],
) -> Result<Tensor> {
    let (outer_size, input_size, inner_size) = input.split_shape_at_axis(axis)?;
    let values = input.values::<T>()?;
    let output_size = axis_taps.len();
    let mut shape = Shape::from_slice(input.shape());
    shape[axis] = output_size;

    let get_initial_sum = |taps: &InterpolationTaps| {
        if taps.is_empty() { T::from_f64(operator.extrapolation_value.into()) } else { T::zero() }
    };
    let row_len = if inner_size == 1 { output_size } else { inner_size };
    let results = cpu.fill_parallel(outer_size * output_size * inner_size, row_len, 1.0, &|offset, out: &mut [T]| {
        if inner_size == 1 {
            let rows = values[offset / output_size * input_size..].chunks_exact(input_size);
            for (row, out) in rows.zip(out.chunks_exact_mut(output_size)) {
                for (out, taps) in out.iter_mut().zip(axis_taps) {
                    *out = taps
                        .iter()
                        .fold(get_initial_sum(taps), |sum, &(index, weight)| sum + T::from_f64(weight) * row[index]);
                }
            }
            return;
        }
        for (output_row, out) in (offset / inner_size..).zip(out.chunks_exact_mut(inner_size)) {
            let block = &values[output_row / output_size * input_size * inner_size..];
            let taps = &axis_taps[output_row % output_size];
            out.fill(get_initial_sum(taps));
            for &(index, weight) in taps {
                let weight = T::from_f64(weight);
                for (sum, &x) in out.iter_mut().zip(&block[index * inner_size..]) {
                    *sum += weight * x;
                }
            }
        }
    });
    Tensor::new(&shape, results)
}
