//! Concat, Split, Slice, Gather, Transpose and Expand.

use veronnx_onnx_ir::ops::{Concat, Expand, Gather, Slice, Split, Transpose, resolve_index};
use veronnx_onnx_ir::{Result, Tensor};

use super::indices::resolve_signed_index;
use crate::context::{CpuContext, KernelContext};
use crate::strides::{broadcast_to, compute_strides, copy_strided};
use crate::transposes::transpose_parallel;

pub(crate) fn run_concat(_: &CpuContext, operator: &Concat, call: &KernelContext<'_>) -> Result<Tensor> {
    let inputs = call.tensors().collect::<Result<Vec<_>>>()?;
    Tensor::concat(&inputs, resolve_index("axis", operator.axis, inputs[0].rank())?)
}

pub(crate) fn run_split(_: &CpuContext, operator: &Split, call: &KernelContext<'_>) -> Result<Vec<Tensor>> {
    let input = call.tensor(0)?;
    let axis = resolve_index("axis", operator.axis, input.rank())?;
    let sizes = (0..call.outputs.len()).map(|index| Ok(call.output_shape(index)?[axis]));
    split_axis(input, axis, &sizes.collect::<Result<Vec<_>>>()?)
}

/// Splits `input` along `axis` into parts of `sizes`, whose sum must equal the size of the axis.
pub(super) fn split_axis(input: &Tensor, axis: usize, sizes: &[usize]) -> Result<Vec<Tensor>> {
    let strides = compute_strides(input.shape(), input.rank());
    let mut shape = input.shape().to_vec();
    let mut start = 0;
    let mut parts = Vec::with_capacity(sizes.len());
    for &size in sizes {
        shape[axis] = size;
        parts.push(copy_strided(input, &shape, start * strides[axis].unsigned_abs(), &strides)?);
        start += size;
    }
    Ok(parts)
}

pub(crate) fn run_slice(_: &CpuContext, operator: &Slice, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    let mut start = 0;
    let mut strides = compute_strides(input.shape(), input.rank());
    for (axis, span) in operator.resolve_spans(call.facts)?.into_iter().flatten() {
        let Some(span) = span else { continue };
        start += span.start * strides[axis].unsigned_abs();
        strides[axis] *= span.step;
    }
    copy_strided(input, &call.output_shape(0)?, start, &strides)
}

pub(crate) fn run_gather(_: &CpuContext, operator: &Gather, call: &KernelContext<'_>) -> Result<Tensor> {
    gather_along_axis(call, resolve_index("axis", operator.axis, call.tensor(0)?.rank())?)
}

/// Gathers the slices of input 0 along `axis` at the indices in input 1.
pub(crate) fn gather_along_axis(call: &KernelContext<'_>, axis: usize) -> Result<Tensor> {
    let data = call.tensor(0)?;
    let axis_size = data.shape()[axis];
    let indices = call.tensor(1)?.to_numbers::<i64>()?;
    // Checking the extremes separately lets both loops vectorize.
    let find_extremes = |(min, max): (i64, i64), &index: &i64| (min.min(index), max.max(index));
    if let Some(&first_index) = indices.first() {
        let (min_index, max_index) = indices.iter().fold((first_index, first_index), find_extremes);
        resolve_signed_index("index", max_index, axis_size)?;
        resolve_signed_index("index", min_index, axis_size)?;
    }
    let indices: Vec<_> =
        indices.iter().map(|&index| (if index < 0 { index + axis_size as i64 } else { index }) as usize).collect();
    data.take(axis, &indices)?.reshape(&call.output_shape(0)?)
}

pub(crate) fn run_transpose(cpu: &CpuContext, operator: &Transpose, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    transpose_parallel(cpu, input, &operator.resolve_permutation(input.rank())?)
}

pub(crate) fn run_expand(_: &CpuContext, _: &Expand, call: &KernelContext<'_>) -> Result<Tensor> {
    broadcast_to(call.tensor(0)?, &call.output_shape(0)?)
}
