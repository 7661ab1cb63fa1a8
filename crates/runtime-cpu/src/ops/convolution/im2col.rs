//! Convolutions as products with an im2col matrix, which has one row per channel and tap and
//! one column per output step.

use veronnx_onnx_ir::ops::{Arithmetic, AxisGeometry, Col2Im, Conv, ConvTranspose, DeformConv, Interpolation, PadMode};
use veronnx_onnx_ir::{ElementType, Result, Tensor, check_allocation};

use crate::context::{CpuContext, KernelContext};
use crate::conversion::cast;
use crate::number::{Number, with_number};
use crate::operands::{cast_to_output_type, promote_type, read_reals, split_evenly};
use crate::ops::binary::apply_arithmetic;
use crate::ops::matrix::{compute_matmul, transpose_matrices_if};
use crate::ops::sampling::Sampler;
use crate::strides::unravel_index;

/// Returns, for each tap and each output step, the row-major offset that is read within a
/// channel, or `None` in padding.
pub(crate) fn list_tap_offsets(geometries: &[AxisGeometry]) -> Result<Vec<Option<u32>>> {
    // An `Option<u32>` has the size of a `u64`.
    let table_shape: Vec<_> =
        geometries.iter().flat_map(|geometry| [geometry.kernel_size, geometry.output_size]).collect();
    check_allocation(ElementType::U64, &table_shape)?;

    let mut offsets = vec![Some(0)];
    let mut step_count = 1;
    for geometry in geometries {
        let taps = split_evenly(&offsets, offsets.len() / step_count.max(1))
            .flat_map(|outer_offsets| (0..geometry.kernel_size).map(move |tap| (outer_offsets, tap)));
        let append_axis = |outer_offset: Option<u32>, tap| {
            (0..geometry.output_size).map(move |step| {
                Some(outer_offset? * geometry.input_size as u32 + geometry.input_index(step, tap)? as u32)
            })
        };
        offsets = taps
            .flat_map(|(outer_offsets, tap)| outer_offsets.iter().flat_map(move |&offset| append_axis(offset, tap)))
            .collect();
        step_count *= geometry.output_size;
    }
    Ok(offsets)
}

/// Multiplies the filters by the im2col matrix `build_columns(item)` of each batch item, and adds input `bias_index`.
fn multiply_filters(
    cpu: &CpuContext,
    conv: &Conv,
    call: &KernelContext<'_>,
    bias_index: usize,
    build_columns: &dyn Fn(usize) -> Vec<f64>,
) -> Result<Tensor> {
    let filters = call.tensor(1)?;
    let shape = call.output_shape(0)?;
    let inner_size = filters.len() / shape[1];
    let columns_shape = [conv.group_count, inner_size, shape[2..].iter().product()];
    check_allocation(ElementType::F64, &columns_shape)?;

    let filters =
        cast(filters, ElementType::F64)?.reshape(&[conv.group_count, shape[1] / conv.group_count, inner_size])?;
    let products = (0..shape[0])
        .map(|item| compute_matmul(cpu, call.control, &filters, &Tensor::new(&columns_shape, build_columns(item))?));
    let result = Tensor::stack(&products.collect::<Result<Vec<_>>>()?, 0)?.reshape(&shape)?;
    add_bias(cpu, result, call.optional_tensor(bias_index)?)
}

fn add_bias(cpu: &CpuContext, result: Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let Some(bias) = bias else { return Ok(result) };
    let bias = cast(bias, result.element_type())?.reshape(&[bias.shape(), &vec![1; result.rank() - 2]].concat())?;
    apply_arithmetic(cpu, Arithmetic::Add, &result, &bias, result.shape())
}

pub(super) fn run_reference_conv(cpu: &CpuContext, conv: &Conv, call: &KernelContext<'_>) -> Result<Tensor> {
    let shape = call.tensor(0)?.shape();
    let data = read_reals::<f64>(call, 0)?;
    let tap_offsets = list_tap_offsets(&conv.window.compute_geometry(&shape[2..], &call.tensor(1)?.shape()[2..])?)?;
    multiply_filters(cpu, conv, call, 2, &|item| {
        let channels = split_evenly(&data, shape[0] * shape[1]).skip(item * shape[1]).take(shape[1]);
        channels
            .flat_map(|channel| tap_offsets.iter().map(|offset| offset.map_or(0.0, |offset| channel[offset as usize])))
            .collect()
    })
}

pub(crate) fn run_deform_conv(cpu: &CpuContext, operator: &DeformConv, call: &KernelContext<'_>) -> Result<Tensor> {
    let shape = call.tensor(0)?.shape();
    let kernel_shape = &call.tensor(1)?.shape()[2..];
    let data = read_reals::<f64>(call, 0)?;
    let offsets = read_reals::<f64>(call, 2)?;
    let mask = read_reals::<f64>(call, 4)?;

    let geometries = operator.conv.window.compute_geometry(&shape[2..], kernel_shape)?;
    let output_sizes: Vec<_> = geometries.iter().map(|geometry| geometry.output_size).collect();
    let tap_count: usize = kernel_shape.iter().product();
    let step_count: usize = output_sizes.iter().product();
    let channel_len: usize = shape[2..].iter().product();
    let channels_per_group = shape[1] / operator.offset_group_count;
    let sampler = Sampler { interpolation: Interpolation::Linear, border: PadMode::Constant, repeats_edge: false };

    let result = multiply_filters(cpu, &operator.conv, call, 3, &|item| {
        let mut columns = vec![0.0; shape[1] * tap_count * step_count];
        for group_tap in 0..operator.offset_group_count * tap_count {
            let mask_row = item * operator.offset_group_count * tap_count + group_tap;
            let first_channel = group_tap / tap_count * channels_per_group;
            let tap = group_tap % tap_count;
            let tap_coordinates = unravel_index(tap, kernel_shape);
            for step in 0..step_count {
                let step_coordinates = unravel_index(step, &output_sizes);
                let point = geometries.iter().enumerate().map(|(axis, geometry)| {
                    let padded_index =
                        step_coordinates[axis] * geometry.stride + tap_coordinates[axis] * geometry.dilation;
                    let offset = offsets[(mask_row * geometries.len() + axis) * step_count + step];
                    padded_index as f64 - geometry.pad_begin as f64 + offset
                });
                let sample = sampler.build_sample(point, &shape[2..]);
                let factor = mask.get(mask_row * step_count + step).unwrap_or(&1.0);
                for channel in first_channel..first_channel + channels_per_group {
                    let value = sample.interpolate(&data[(item * shape[1] + channel) * channel_len..]);
                    columns[(channel * tap_count + tap) * step_count + step] = factor * value;
                }
            }
        }
        columns
    });
    cast_to_output_type(call, result?)
}

/// The adjoint of im2col: adds each element of `columns` to the image element that im2col would read it from.
fn accumulate_columns(
    cpu: &CpuContext,
    call: &KernelContext<'_>,
    columns: &Tensor,
    geometries: &[AxisGeometry],
) -> Result<Tensor> {
    let shape = call.output_shape(0)?;
    let columns = promote_type(columns)?;
    let Some((last_axis, outer_axes)) = geometries.split_last() else { return columns.reshape(&shape) };
    let image_rows = list_tap_offsets(outer_axes)?;
    let image_len = shape[2..].iter().product();
    let outer_step_count: usize = outer_axes.iter().map(|geometry| geometry.output_size).product();
    // Along the last axis, the steps of one tap form a single strided run.
    let tap_runs = Vec::from_iter((0..last_axis.kernel_size).map(|tap| last_axis.outputs_in_bounds(tap)));
    let AxisGeometry { stride, dilation, .. } = *last_axis;

    with_number!(columns, T => {
        let channels: Vec<_> = split_evenly(columns.values::<T>()?, shape[0] * shape[1]).collect();
        call.make_output(cpu.fill_parallel(shape.iter().product(), image_len, 1.0, &|offset, images: &mut [T]| {
            images.fill(T::default());
            for (image, columns) in images.chunks_exact_mut(image_len).zip(&channels[offset / image_len..]) {
                for (index, &image_row) in image_rows.iter().enumerate() {
                    let Some(image_row) = image_row else { continue };
                    let row_start = image_row as usize * last_axis.input_size;
                    let outer_tap = index / outer_step_count;
                    let outer_step = index % outer_step_count;
                    for (tap, steps) in tap_runs.iter().enumerate().filter(|(_, steps)| !steps.is_empty()) {
                        let source_row = (outer_tap * last_axis.kernel_size + tap) * outer_step_count + outer_step;
                        let values = &columns[source_row * last_axis.output_size..][steps.clone()];
                        let out = &mut image[row_start + steps.start * stride + tap * dilation - last_axis.pad_begin..];
                        for (step, &value) in values.iter().enumerate() {
                            out[step * stride] = out[step * stride].scalar_add(value);
                        }
                    }
                }
            }
        }))
    })
}

pub(crate) fn run_conv_transpose(
    cpu: &CpuContext,
    operator: &ConvTranspose,
    call: &KernelContext<'_>,
) -> Result<Tensor> {
    let data = call.tensor(0)?;
    let filters = call.tensor(1)?;
    let group_count = operator.group_count;
    let channels_per_group = data.shape()[1] / group_count;
    let geometries = operator.window.compute_geometry(&data.shape()[2..], &filters.shape()[2..])?;

    let filters = filters.reshape(&[group_count, channels_per_group, filters.shape()[1..].iter().product()])?;
    let filters = transpose_matrices_if(cpu, true, &filters)?;
    let data = data.reshape(&[data.shape()[0], group_count, channels_per_group, data.shape()[2..].iter().product()])?;
    let columns = compute_matmul(cpu, call.control, &filters, &data)?;
    let images = accumulate_columns(cpu, call, &columns, &geometries)?;
    cpu.buffers.recycle(columns);
    cast_to_output_type(call, add_bias(cpu, images, call.optional_tensor(2)?)?)
}

pub(crate) fn run_col2im(cpu: &CpuContext, operator: &Col2Im, call: &KernelContext<'_>) -> Result<Tensor> {
    let block_shape: Vec<_> = call.tensor(2)?.values::<i64>()?.iter().map(|&size| size as usize).collect();
    let geometries = operator.0.compute_geometry(&call.output_shape(0)?[2..], &block_shape)?;
    cast_to_output_type(call, accumulate_columns(cpu, call, call.tensor(0)?, &geometries)?)
}
