//! DepthToSpace, SpaceToDepth, Trilu, ReverseSequence, OneHot and Unique.

use std::cmp::Ordering;
use std::iter::repeat_n;

use veronnx_onnx_ir::ops::{DepthSpace, OneHot, PadMode, ReverseSequence, Trilu, Unique, resolve_index};
use veronnx_onnx_ir::{
    Element, ElementType, Error, Result, Tensor, Text, check_allocation, check_buffer_allocation, with_stored_type,
};

use super::indices::check_index;
use crate::context::{CpuContext, KernelContext};
use crate::number::with_number;
use crate::operands::{promote_type, read_scalar, split_evenly};
use crate::strides::permute_axes;
use crate::transposes::transpose_parallel;

pub(crate) fn run_depth_space(cpu: &CpuContext, operator: &DepthSpace, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    let output_shape = call.output_shape(0)?;
    let (split_shape, permutation) = operator.as_transpose(input.shape(), &output_shape);
    transpose_parallel(cpu, &input.reshape(&split_shape)?, &permutation)?.reshape(&output_shape)
}

pub(crate) fn run_trilu(_: &CpuContext, operator: &Trilu, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    let diagonal = call.optional_tensor(1)?.map(Tensor::item::<i64>).transpose()?.copied().unwrap_or(0);
    let (_, row_count, column_count) = input.split_shape_at_axis(input.rank() - 2)?;
    let get_zeroed_columns = |row: usize| {
        let boundary =
            diagonal.saturating_add(row as i64 + i64::from(!operator.upper)).clamp(0, column_count as i64) as usize;
        if operator.upper { 0..boundary } else { boundary..column_count }
    };
    with_stored_type!(input.element_type(), T => {
        let mut values = input.values::<T>()?.to_vec();
        for (row_values, row) in values.chunks_exact_mut(column_count).zip((0..row_count).cycle()) {
            row_values[get_zeroed_columns(row)].fill(T::default());
        }
        call.make_output(values)
    })
}

pub(crate) fn run_reverse_sequence(
    _: &CpuContext,
    operator: &ReverseSequence,
    call: &KernelContext<'_>,
) -> Result<Tensor> {
    let input = call.tensor(0)?;
    let (outer_size, axis_size, inner_size) = input.split_shape_at_axis(1)?;
    let step_count = input.shape()[usize::from(operator.batch_first)];
    let lengths = call.tensor(1)?.values::<i64>()?.iter();
    let lengths =
        lengths.map(|&length| check_index("sequence length", length, step_count + 1)).collect::<Result<Vec<_>>>()?;

    let reverse_step = |batch_index: usize, step: usize| lengths[batch_index].checked_sub(step + 1).unwrap_or(step);
    let to_source_row = |row: usize| match (row / axis_size, row % axis_size) {
        (batch_index, step) if operator.batch_first => batch_index * axis_size + reverse_step(batch_index, step),
        (step, batch_index) => reverse_step(batch_index, step) * axis_size + batch_index,
    };
    let source_rows: Vec<_> = (0..outer_size * axis_size).map(to_source_row).collect();
    input.reshape(&[outer_size * axis_size, inner_size])?.take(0, &source_rows)?.reshape(input.shape())
}

pub(crate) fn run_one_hot(_: &CpuContext, operator: &OneHot, call: &KernelContext<'_>) -> Result<Tensor> {
    let indices = call.tensor(0)?;
    let values = call.tensor(2)?;
    let depth = read_scalar(call, 1)?.unwrap_or_default() as i64;
    let class_count = usize::try_from(depth).map_err(|_| Error::input(format_args!("depth {depth} is negative")))?;

    let (outer_shape, inner_shape) =
        indices.shape().split_at(resolve_index("axis", operator.axis, indices.rank() + 1)?);
    let shape = [outer_shape, &[class_count], inner_shape].concat();
    let inner_size: usize = inner_shape.iter().product();
    let indices = indices.to_numbers::<i64>()?;
    let output_len = check_allocation(values.element_type(), &shape)?;

    let mut on_offsets = Vec::new();
    for (element_index, &index) in indices.iter().enumerate() {
        let index = if index < 0 && operator.allows_negative_indices { index + depth } else { index };
        if let Some(class) = PadMode::Constant.resolve_index(index, class_count) {
            on_offsets
                .push((element_index / inner_size * class_count + class) * inner_size + element_index % inner_size);
        }
    }

    with_stored_type!(values.element_type(), T => {
        let values = values.values::<T>()?;
        let mut output = Vec::from_iter(repeat_n(&values[0], output_len).cloned());
        for &offset in &on_offsets {
            output[offset].clone_from(&values[1]);
        }
        Tensor::new(&shape, output)
    })
}

/// Splits `values` into `slice_count` slices, and returns the indices of each group of equal slices.
/// The groups are in ascending lexicographic order, with NaN last.
fn group_equal_slices<T: Element>(values: &[T], slice_count: usize) -> Vec<Vec<usize>> {
    let slices: Vec<_> = split_evenly(values, slice_count).collect();
    let is_nan = |x: &T| x.partial_cmp(x).is_none();
    let compare_slices = |&left: &usize, &right: &usize| {
        let pairs = slices[left].iter().zip(slices[right]);
        let mut orderings = pairs.map(|(x, y)| x.partial_cmp(y).unwrap_or_else(|| is_nan(x).cmp(&is_nan(y))));
        orderings.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
    };
    let mut sorted_indices = Vec::from_iter(0..slice_count);
    sorted_indices.sort_by(compare_slices);
    sorted_indices.chunk_by(|left, right| compare_slices(left, right).is_eq()).map(<[usize]>::to_vec).collect()
}

pub(crate) fn run_unique(_: &CpuContext, operator: &Unique, call: &KernelContext<'_>) -> Result<Vec<Tensor>> {
    let input = call.tensor(0)?;
    let input = if operator.axis.is_some() { input.clone() } else { input.reshape(&[input.len()])? };
    let axis = resolve_index("axis", operator.axis.unwrap_or(0), input.rank())?;
    let (outer_size, slice_count, inner_size) = input.split_shape_at_axis(axis)?;
    // Each slice needs an entry in several index vectors, even if it has no elements.
    check_buffer_allocation(slice_count, size_of::<[usize; 12]>(), format_args!("sorting {slice_count} slices"))?;

    let slices = permute_axes(&promote_type(&input)?.reshape(&[outer_size, slice_count, inner_size])?, &[1, 0, 2])?;
    let mut groups = match slices.element_type() {
        ElementType::String => group_equal_slices::<Text>(slices.values()?, slice_count),
        _ => with_number!(slices, T => Ok(group_equal_slices::<T>(slices.values()?, slice_count)))?,
    };
    if !operator.sorted {
        groups.sort_by_key(|group| group[0]);
    }

    let first_indices: Vec<_> = groups.iter().map(|group| group[0]).collect();
    let counts: Vec<_> = groups.iter().map(Vec::len).collect();
    let mut inverse_indices = vec![0; slice_count];
    for (group_index, group) in groups.iter().enumerate() {
        for &slice_index in group {
            inverse_indices[slice_index] = group_index;
        }
    }
    let to_tensor = |values: &[usize]| Tensor::vector(values.iter().map(|&value| value as i64).collect());
    Ok(vec![
        input.take(axis, &first_indices)?,
        to_tensor(&first_indices),
        to_tensor(&inverse_indices),
        to_tensor(&counts),
    ])
}
