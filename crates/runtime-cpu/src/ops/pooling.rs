//! Pooling operators. A window is separable, so each axis is pooled in its own pass.

use fearless_simd::dispatch;
use veronnx_onnx_ir::ops::{AxisGeometry, GlobalPool, MaxUnpool, Pool, Pooling, Reduction};
use veronnx_onnx_ir::{Result, Shape, Tensor, check_allocation, with_stored_type};

use super::convolution::list_tap_offsets;
use super::indices::check_index;
use super::reduce::reduce_axes;
use super::scatter::{SliceIndices, scatter_slices};
use crate::context::{CpuContext, KernelContext};
use crate::conversion::cast;
use crate::fill::PASS_NANOSECONDS;
use crate::operands::{build_output, cast_to_output_type, read_reals, select_real_type, split_evenly, with_real};
use crate::real::Real;
use crate::strides::unravel_index;

/// On the last axis, a kernel with at most this many taps is applied tap by tap, which vectorises over the outputs.
const MAX_TAP_MAJOR_KERNEL: usize = 8;

pub(crate) fn run_pool(cpu: &CpuContext, operator: &Pool, call: &KernelContext<'_>) -> Result<Vec<Tensor>> {
    if operator.outputs_indices {
        return run_max_pool_with_indices(operator, call);
    }
    Ok(vec![cast_to_output_type(call, pool_spatial_axes(cpu, operator, call.tensor(0)?, 2)?)?])
}

/// Pools `input` over the spatial axes, which start at `first_axis`.
pub(crate) fn pool_spatial_axes(
    cpu: &CpuContext,
    operator: &Pool,
    input: &Tensor,
    first_axis: usize,
) -> Result<Tensor> {
    let geometries = operator.window.compute_geometry(&input.shape()[first_axis..], &operator.window.kernel)?;
    apply_pooling(cpu, operator.pooling, input, |mut result| {
        for (axis, geometry) in (first_axis..).zip(&geometries) {
            let next = with_real!(cpu, result.element_type(), T => {
                pool_axis::<T>(cpu, operator.pooling, &result, axis, geometry)
            })?;
            cpu.buffers.recycle(std::mem::replace(&mut result, next));
        }
        Ok(result)
    })
}

/// Calls `pool` on `input` cast to a float type. For an Lp norm, `pool` sums `|x|^p`, and the p-th root is returned.
fn apply_pooling(
    cpu: &CpuContext,
    pooling: Pooling,
    input: &Tensor,
    pool: impl FnOnce(Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let Pooling::Norm(order) = pooling else { return pool(cast(input, select_real_type(cpu, input.element_type()))?) };
    let compute_abs_power = |tensor: &Tensor, exponent: f64| {
        Tensor::new(tensor.shape(), tensor.to_numbers::<f64>()?.iter().map(|x| x.abs().powf(exponent)).collect())
    };
    let sums = pool(compute_abs_power(input, order.into())?)?;
    compute_abs_power(&sums, f64::from(order).recip())
}

fn pool_axis<T: Real>(
    cpu: &CpuContext,
    pooling: Pooling,
    input: &Tensor,
    axis: usize,
    geometry: &AxisGeometry,
) -> Result<Tensor> {
    let values = input.values::<T>()?;
    let (_, _, inner_size) = input.split_shape_at_axis(axis)?;
    let mut shape = Shape::from_slice(input.shape());
    shape[axis] = geometry.output_size;
    let output_len = check_allocation(T::TYPE, &shape)?;

    // Only average pooling has divisors.
    let mut divisors = Vec::new();
    if let Pooling::Average { count_include_pad: with_padding } = pooling {
        divisors.extend((0..geometry.output_size).map(|step| {
            let taps = if with_padding { geometry.taps_with_padding(step) } else { geometry.taps_in_bounds(step) };
            T::from_f64(taps.len() as f64)
        }));
    }

    let row_len = if inner_size == 1 { geometry.output_size } else { inner_size };
    let results =
        cpu.fill_parallel(output_len, row_len, PASS_NANOSECONDS * geometry.kernel_size as f64, &|offset, out| {
            let pass = AxisPass { values, inner_size, geometry };
            let first_step = offset / inner_size;
            match pooling {
                Pooling::Max => {
                    dispatch!(cpu.level(), _ => pass.reduce_windows(first_step, out, T::neg_infinity(), T::max_or_nan))
                }
                _ => dispatch!(cpu.level(), _ => pass.reduce_windows(first_step, out, T::zero(), T::scalar_add)),
            }
            dispatch!(cpu.level(), _ => if inner_size == 1 {
                for row in out.chunks_exact_mut(row_len) {
                    for (sum, &divisor) in row.iter_mut().zip(&divisors) {
                        *sum /= divisor;
                    }
                }
            } else {
                let row_divisors = divisors.iter().cycle().skip(first_step % geometry.output_size);
                for (row, &divisor) in out.chunks_exact_mut(row_len).zip(row_divisors) {
                    for sum in row {
                        *sum /= divisor;
                    }
                }
            });
        });
    Tensor::new(&shape, results)
}

/// One pooling pass over an axis whose stride in `values` is `inner_size`.
struct AxisPass<'a, T> {
    values: &'a [T],
    inner_size: usize,
    geometry: &'a AxisGeometry,
}

impl<T: Real> AxisPass<'_, T> {
    /// Reduces each window with `combine`.
    /// `out` starts at `first_step`, an index into the flattened (outer, step) axes.
    #[inline(always)]
    fn reduce_windows(&self, first_step: usize, out: &mut [T], identity: T, combine: impl Fn(T, T) -> T) {
        let Self { values, inner_size, geometry } = *self;
        let to_input_index =
            |step: usize, tap: usize| step * geometry.stride + tap * geometry.dilation - geometry.pad_begin;
        out.fill(identity);

        if inner_size == 1 && geometry.kernel_size <= MAX_TAP_MAJOR_KERNEL {
            for tap in 0..geometry.kernel_size {
                let steps = geometry.outputs_in_bounds(tap);
                if steps.is_empty() {
                    continue;
                }
                for (outer, out) in
                    (first_step / geometry.output_size..).zip(out.chunks_exact_mut(geometry.output_size))
                {
                    let row = &values[outer * geometry.input_size + to_input_index(steps.start, tap)..];
                    let out = &mut out[steps.clone()];
                    match (geometry.stride, row.as_chunks::<2>().0) {
                        (1, _) => {
                            for (out, &x) in out.iter_mut().zip(row) {
                                *out = combine(*out, x);
                            }
                        }
                        (2, pairs) if pairs.len() >= out.len() => {
                            for (out, &[x, _]) in out.iter_mut().zip(pairs) {
                                *out = combine(*out, x);
                            }
                        }
                        (stride, _) => {
                            for (out, &x) in out.iter_mut().zip(row.iter().step_by(stride)) {
                                *out = combine(*out, x);
                            }
                        }
                    }
                }
            }
            return;
        }

        for (index, out) in (first_step..).zip(out.chunks_exact_mut(inner_size)) {
            let outer = index / geometry.output_size;
            let step = index % geometry.output_size;
            for tap in geometry.taps_in_bounds(step) {
                let row = &values[(outer * geometry.input_size + to_input_index(step, tap)) * inner_size..];
                for (out, &x) in out.iter_mut().zip(row) {
                    *out = combine(*out, x);
                }
            }
        }
    }
}

fn run_max_pool_with_indices(operator: &Pool, call: &KernelContext<'_>) -> Result<Vec<Tensor>> {
    let shape = call.tensor(0)?.shape();
    let data = read_reals::<f64>(call, 0)?;
    let step_count = call.output_shape(0)?[2..].iter().product();
    let spatial_shape = &shape[2..];
    let tap_offsets = list_tap_offsets(&operator.window.compute_geometry(spatial_shape, &operator.window.kernel)?)?;
    let to_storage_order = |offset: usize| {
        if !operator.column_major {
            return offset;
        }
        let coordinates = unravel_index(offset, spatial_shape);
        coordinates.iter().zip(spatial_shape).rev().fold(0, |index, (coordinate, size)| index * size + coordinate)
    };

    let mut values = Vec::new();
    let mut indices = Vec::new();
    for (channel_index, channel) in split_evenly(&data, shape[0] * shape[1]).enumerate() {
        for step in 0..step_count {
            let offsets = tap_offsets[step..].iter().step_by(step_count).flatten().map(|&offset| offset as usize);
            let max_offset =
                offsets.reduce(
                    |best, offset| {
                        if channel[offset] > channel[best] || channel[offset].is_nan() { offset } else { best }
                    },
                );
            values.push(max_offset.map_or(f64::NEG_INFINITY, |offset| channel[offset]));
            indices.push(
                max_offset.map_or(-1, |offset| (channel_index * channel.len() + to_storage_order(offset)) as i64),
            );
        }
    }
    Ok(vec![build_output(call, 0, values)?, build_output(call, 1, indices)?])
}

pub(crate) fn run_global_pool(
    cpu: &CpuContext,
    &GlobalPool(pooling): &GlobalPool,
    call: &KernelContext<'_>,
) -> Result<Tensor> {
    let reduction = match pooling {
        Pooling::Max => Reduction::Max,
        Pooling::Average { .. } => Reduction::Mean,
        Pooling::Norm(_) => Reduction::Sum,
    };
    let axis_mask: Vec<_> = (0..call.tensor(0)?.rank()).map(|axis| axis >= 2).collect();
    let result = apply_pooling(cpu, pooling, call.tensor(0)?, |input| reduce_axes(cpu, reduction, &input, &axis_mask))?;
    cast_to_output_type(call, result.reshape(&call.output_shape(0)?)?)
}

pub(crate) fn run_max_unpool(_: &CpuContext, _: &MaxUnpool, call: &KernelContext<'_>) -> Result<Tensor> {
    let data = call.tensor(0)?;
    let indices = call.tensor(1)?.values::<i64>()?;
    let zeros = Tensor::zeros(data.element_type(), &call.output_shape(0)?)?;
    let indices = indices.iter().map(|&index| check_index("index", index, zeros.len())).collect::<Result<_>>()?;
    let targets = SliceIndices { indices, slice_len: 1 };
    with_stored_type!(data.element_type(), T => scatter_slices::<T>(&zeros, data, &targets, |_, value| value))
}
