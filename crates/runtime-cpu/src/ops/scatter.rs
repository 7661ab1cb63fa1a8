//! Operators that gather or scatter elements at indices from another input.

use std::convert::identity;
use std::sync::atomic::{AtomicBool, Ordering};

use veronnx_onnx_ir::ops::{
    Addressing, Arithmetic, Compress, GatherIndexed, NonZero, Scatter, TensorScatter, resolve_index,
};
use veronnx_onnx_ir::{Element, ElementType, ErrorKind, Result, Tensor, Text, check_allocation, with_stored_type};

use super::indices::{check_index, resolve_signed_index};
use crate::context::{CpuContext, KernelContext};
use crate::conversion::cast;
use crate::number::{Number, with_number};
use crate::operands::{cast_to_output_type, promote_type};
use crate::strides::{StridedRuns, compute_strides, zip_broadcast};

/// A selection from a tensor that is viewed as consecutive slices of `slice_len` elements.
pub(super) struct SliceIndices {
    pub indices: Vec<usize>,
    pub slice_len: usize,
}

/// Resolves the index tensor (input 1) to slices of the data tensor (input 0).
fn resolve_slices(addressing: Addressing, call: &KernelContext<'_>) -> Result<SliceIndices> {
    let data_shape = call.tensor(0)?.shape();
    let indices = call.tensor(1)?;
    match addressing {
        Addressing::Elements(axis) => resolve_element_indices(data_shape, indices, axis),
        Addressing::Slices(batch_rank) => resolve_nd_indices(data_shape, indices, batch_rank),
    }
}

/// Resolves the indices of GatherElements and ScatterElements.
fn resolve_element_indices(data_shape: &[usize], indices: &Tensor, axis: i64) -> Result<SliceIndices> {
    let values = indices.to_numbers::<i64>()?;
    let axis = resolve_index("axis", axis, data_shape.len())?;
    let mut strides = compute_strides(data_shape, data_shape.len());
    let axis_stride = std::mem::take(&mut strides[axis]).unsigned_abs();
    let runs = StridedRuns::new(indices.shape(), [0], [&strides]);

    // The bounds check vectorises. The scalar loop runs only to build the error.
    let axis_size = data_shape[axis] as i64;
    if !values.iter().fold(true, |all, index| all & (-axis_size..axis_size).contains(index)) {
        for &index in values.iter() {
            resolve_signed_index("index", index, data_shape[axis])?;
        }
    }

    let run_len = runs.len;
    let step = runs.steps[0].unsigned_abs();
    let mut offsets = Vec::with_capacity(values.len());
    for ([start], indices) in runs.zip(values.chunks(run_len.max(1))) {
        let resolved = indices.iter().map(|&index| (index + if index < 0 { axis_size } else { 0 }) as usize);
        offsets.extend(resolved.enumerate().map(|(column, index)| start + column * step + index * axis_stride));
    }
    Ok(SliceIndices { indices: offsets, slice_len: 1 })
}

/// Resolves the indices of GatherND and ScatterND, whose first `batch_rank` axes are shared with the data.
fn resolve_nd_indices(data_shape: &[usize], indices: &Tensor, batch_rank: usize) -> Result<SliceIndices> {
    let values = indices.to_numbers::<i64>()?;
    let outer_shape = &indices.shape()[..indices.rank() - 1];
    let tuple_len = indices.shape()[indices.rank() - 1];
    let tuples_per_batch: usize = outer_shape[batch_rank..].iter().product();
    let slice_indices = (0..outer_shape.iter().product()).map(|tuple_index: usize| {
        let mut axes = values[tuple_index * tuple_len..][..tuple_len].iter().zip(&data_shape[batch_rank..]);
        axes.try_fold(tuple_index / tuples_per_batch, |slice_index, (&index, &size)| {
            Ok(slice_index * size + resolve_signed_index("index", index, size)?)
        })
    });
    Ok(SliceIndices {
        indices: slice_indices.collect::<Result<_>>()?,
        slice_len: data_shape[batch_rank + tuple_len..].iter().product(),
    })
}

/// The fast path of GatherElements for `f32` data along the last axis, which needs no vector of offsets.
/// Returns `None` if the fast path does not apply or an index is out of range.
fn gather_last_axis(cpu: &CpuContext, addressing: Addressing, data: &Tensor, indices: &Tensor) -> Option<Vec<f32>> {
    let (&row_len, outer_shape) = data.shape().split_last()?;
    let (&output_row_len, index_outer_shape) = indices.shape().split_last()?;
    let values = f32::downcast_slice(data.data())?;
    let indices = i64::downcast_slice(indices.data())?;
    let is_last_axis = [-1, outer_shape.len() as i64].map(Addressing::Elements).contains(&addressing);
    if cpu.is_reference || outer_shape != index_outer_shape || !is_last_axis {
        return None;
    }

    let is_out_of_range = AtomicBool::new(false);
    let results = cpu.fill_parallel(indices.len(), output_row_len, 0.5, &|offset, out: &mut [f32]| {
        for (row, out) in (offset / output_row_len..).zip(out.chunks_exact_mut(output_row_len)) {
            let values = &values[row * row_len..][..row_len];
            for (out, &index) in out.iter_mut().zip(&indices[row * output_row_len..]) {
                match values.get((index + if index < 0 { row_len as i64 } else { 0 }) as usize) {
                    Some(&value) => *out = value,
                    None => is_out_of_range.store(true, Ordering::Relaxed),
                }
            }
        }
    });
    (!is_out_of_range.into_inner()).then_some(results)
}

pub(crate) fn run_gather_indexed(
    cpu: &CpuContext,
    operator: &GatherIndexed,
    call: &KernelContext<'_>,
) -> Result<Tensor> {
    let data = call.tensor(0)?;
    if let Some(results) = gather_last_axis(cpu, operator.0, data, call.tensor(1)?) {
        return call.make_output(results);
    }
    let SliceIndices { indices, slice_len } = resolve_slices(operator.0, call)?;
    data.reshape(&[data.len() / slice_len, slice_len])?.take(0, &indices)?.reshape(&call.output_shape(0)?)
}

/// Returns a copy of `data` in which each element of the slices in `targets` is replaced by `combine(value, update)`.
pub(super) fn scatter_slices<T: Element>(
    data: &Tensor,
    updates: &Tensor,
    targets: &SliceIndices,
    combine: impl Fn(T, T) -> T,
) -> Result<Tensor> {
    let mut values = data.values::<T>()?.to_vec();
    let slice_len = targets.slice_len;
    for (index, updates) in targets.indices.iter().zip(updates.values::<T>()?.chunks_exact(slice_len.max(1))) {
        for (value, update) in values[index * slice_len..].iter_mut().zip(updates) {
            *value = combine(value.clone(), update.clone());
        }
    }
    Tensor::new(data.shape(), values)
}

pub(crate) fn run_scatter(cpu: &CpuContext, operator: &Scatter, call: &KernelContext<'_>) -> Result<Tensor> {
    let data = call.tensor(0)?;
    let updates = call.tensor(2)?;
    let targets = resolve_slices(operator.addressing, call)?;
    let Some(reduction) = operator.reduction else {
        return with_stored_type!(data.element_type(), T => {
            scatter_slices::<T>(data, updates, &targets, |_, update| update)
        });
    };
    if operator.mean {
        return cast_to_output_type(call, scatter_mean(cpu, data, updates, &targets)?);
    }

    let data = promote_type(data)?;
    let updates = promote_type(updates)?;
    let result = with_number!(data, T => scatter_slices(&data, &updates, &targets, match reduction {
        Arithmetic::Mul => T::scalar_mul,
        Arithmetic::Min => T::min_or_nan,
        Arithmetic::Max => T::max_or_nan,
        _ => T::scalar_add,
    }));
    cast_to_output_type(call, result?)
}

/// Averages each element of `data` with its `updates`. For integer data, the mean is rounded down.
fn scatter_mean(cpu: &CpuContext, data: &Tensor, updates: &Tensor, targets: &SliceIndices) -> Result<Tensor> {
    let ones_like = |tensor: &Tensor| Tensor::new(tensor.shape(), vec![1f64; tensor.len()]);
    let counts = scatter_slices(&ones_like(data)?, &ones_like(updates)?, targets, f64::scalar_add)?;
    let sums =
        scatter_slices(&cast(data, ElementType::F64)?, &cast(updates, ElementType::F64)?, targets, f64::scalar_add)?;
    let round = if data.element_type().is_float() { identity } else { f64::floor };
    zip_broadcast(cpu, [&sums, &counts], data.shape(), |sum: &f64, count: &f64| round(sum / count))
}

pub(crate) fn run_tensor_scatter(_: &CpuContext, operator: &TensorScatter, call: &KernelContext<'_>) -> Result<Tensor> {
    let cache = call.tensor(0)?;
    let update = call.tensor(1)?;
    let axis = resolve_index("axis", operator.axis, cache.rank())?;
    let (outer_size, cache_len, inner_size) = cache.split_shape_at_axis(axis)?;
    let update_len = update.shape()[axis];
    let starts = call.optional_tensor(2)?.map(Tensor::values::<i64>).transpose()?;

    let mut indices = Vec::new();
    for outer in 0..outer_size {
        let start = starts.map_or(0, |starts| starts[outer / (outer_size / starts.len())]);
        for step in 0..update_len as i64 {
            let index = start.saturating_add(step);
            let index = if operator.circular { index.rem_euclid(cache_len as i64) } else { index };
            indices.push(outer * cache_len + check_index("cache write index", index, cache_len)?);
        }
    }
    let targets = SliceIndices { indices, slice_len: inner_size };
    with_stored_type!(cache.element_type(), T => scatter_slices::<T>(cache, update, &targets, |_, update| update))
}

fn find_true_indices(flags: impl Iterator<Item = bool>) -> Vec<usize> {
    flags.enumerate().filter_map(|(index, flag)| flag.then_some(index)).collect()
}

pub(crate) fn run_compress(_: &CpuContext, operator: &Compress, call: &KernelContext<'_>) -> Result<Tensor> {
    let data = call.tensor(0)?;
    let indices = find_true_indices(call.tensor(1)?.values()?.iter().copied());
    let result = match operator.axis {
        Some(axis) => data.take(resolve_index("axis", axis, data.rank())?, &indices),
        None => data.reshape(&[data.len()])?.take(0, &indices),
    };
    result.map_err(|error| error.with_kind(ErrorKind::Input))
}

pub(crate) fn run_non_zero(_: &CpuContext, _: &NonZero, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    let flat_indices = match Text::downcast_slice(input.data()) {
        Some(texts) => find_true_indices(texts.iter().map(|text| !text.is_empty())),
        None => find_true_indices(cast(input, ElementType::Bool)?.values()?.iter().copied()),
    };

    let shape = [input.rank(), flat_indices.len()];
    let mut coordinates = Vec::with_capacity(check_allocation(ElementType::I64, &shape)?);
    for axis in 0..input.rank() {
        let (_, axis_size, inner_size) = input.split_shape_at_axis(axis)?;
        coordinates.extend(flat_indices.iter().map(|index| (index / inner_size % axis_size) as i64));
    }
    Tensor::new(&shape, coordinates)
}
