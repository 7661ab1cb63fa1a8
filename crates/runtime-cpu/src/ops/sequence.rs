//! Operators on sequences and optionals.

use std::sync::Arc;

use veronnx_onnx_ir::ops::{OptionalOp, SequenceConstruct, SequenceOp, SplitToSequence, resolve_index};
use veronnx_onnx_ir::{ElementType, Error, Result, Sequence, Tensor, Value};

use super::indexing::split_axis;
use super::indices::resolve_signed_index;
use crate::context::{CpuContext, KernelContext};
use crate::conversion::cast;

pub(crate) fn run_sequence_construct(
    _: &CpuContext,
    _: &SequenceConstruct,
    call: &KernelContext<'_>,
) -> Result<Sequence> {
    Ok(Sequence::new(call.inputs.iter().flatten().copied().cloned().collect()))
}

pub(crate) fn run_sequence_op(_: &CpuContext, operator: &SequenceOp, call: &KernelContext<'_>) -> Result<Value> {
    let sequence = call.input(0)?.sequence()?;
    let read_position = |input_index| {
        call.optional_tensor(input_index)?
            .map(|position| cast(position, ElementType::I64)?.item::<i64>().copied())
            .transpose()
    };
    let resolve_position = |position| resolve_signed_index("position", position, sequence.len());
    let collect_tensors = || sequence.iter().map(|item| item.tensor().cloned()).collect::<Result<Vec<_>>>();
    let get_item_rank =
        || Result::Ok(sequence.get(0).ok_or_else(|| Error::input("the sequence is empty"))?.tensor()?.rank());

    Ok(match *operator {
        SequenceOp::At => {
            let index = resolve_position(read_position(1)?.unwrap_or(0))?;
            sequence
                .get(index)
                .ok_or_else(|| Error::input(format_args!("the sequence has no item at index {index}")))?
        }
        SequenceOp::Length => Tensor::scalar(sequence.len() as i64).into(),
        SequenceOp::Insert => {
            let mut items: Vec<_> = sequence.iter().collect();
            let index = match read_position(2)? {
                Some(position) if position != items.len() as i64 => resolve_position(position)?,
                _ => items.len(),
            };
            items.insert(index, call.input(1)?.clone());
            Sequence::new(items).into()
        }
        SequenceOp::Erase => {
            let mut items: Vec<_> = sequence.iter().collect();
            items.remove(resolve_position(read_position(1)?.unwrap_or(-1))?);
            Sequence::new(items).into()
        }
        SequenceOp::Concat(axis) => {
            let tensors = collect_tensors()?;
            Tensor::concat(&tensors.iter().collect::<Vec<_>>(), resolve_index("axis", axis, get_item_rank()?)?)?.into()
        }
        SequenceOp::Stack(axis) => {
            Tensor::stack(&collect_tensors()?, resolve_index("axis", axis, get_item_rank()? + 1)?)?.into()
        }
    })
}

/// Returns the part sizes that the input `split` specifies: one size for all parts (1 by default), or a size per part.
fn compute_part_sizes(split: Option<&Tensor>, axis_size: usize) -> Result<Vec<usize>> {
    let sizes = split.map_or(Ok(vec![1].into()), Tensor::to_numbers::<i64>)?;
    match (split.map_or(0, Tensor::rank), &*sizes) {
        (0, &[part_size @ (1..)]) => {
            let part_size = part_size as usize;
            Ok((0..axis_size).step_by(part_size).map(|start| (axis_size - start).min(part_size)).collect())
        }
        (1, sizes)
            if sizes.iter().all(|&size| size >= 0)
                && sizes.iter().map(|&size| size as u128).sum::<u128>() == axis_size as u128 =>
        {
            Ok(sizes.iter().map(|&size| size as usize).collect())
        }
        (_, sizes) => Err(Error::input(format_args!("an axis of size {axis_size} cannot be split into {sizes:?}"))),
    }
}

pub(crate) fn run_split_to_sequence(
    _: &CpuContext,
    operator: &SplitToSequence,
    call: &KernelContext<'_>,
) -> Result<Sequence> {
    let input = call.tensor(0)?;
    let split = call.optional_tensor(1)?;
    let axis = resolve_index("axis", operator.axis, input.rank())?;
    let sizes = compute_part_sizes(split, input.shape()[axis])?;

    let keeps_axis = split.is_some() || operator.keep_dims;
    let mut items = Vec::with_capacity(sizes.len());
    for part in split_axis(input, axis, &sizes)? {
        items.push(Value::from(if keeps_axis { part } else { part.index_axis(axis, 0)? }));
    }
    Ok(Sequence::new(items))
}

pub(crate) fn run_optional(_: &CpuContext, operator: &OptionalOp, call: &KernelContext<'_>) -> Result<Value> {
    let content = match call.optional_input(0) {
        Some(Value::Optional(content)) => content.as_deref(),
        other => other,
    };
    match operator {
        OptionalOp::Create(_) => Ok(Value::Optional(content.cloned().map(Arc::new))),
        OptionalOp::HasElement => Ok(Tensor::scalar(content.is_some()).into()),
        OptionalOp::GetElement => content.cloned().ok_or_else(|| Error::input("the optional is empty")),
    }
}
