//! Range, EyeLike and Tile.

use veronnx_onnx_ir::ops::{EyeLike, Range, Tile};
use veronnx_onnx_ir::{Element, Error, Result, Shape, Tensor, check_allocation};

use crate::context::{CpuContext, KernelContext};
use crate::number::{Number, with_number};
use crate::operands::{cast_to_output_type, promote_type};
use crate::strides::broadcast_to;

pub(crate) fn run_range(_: &CpuContext, _: &Range, call: &KernelContext<'_>) -> Result<Tensor> {
    let start = promote_type(call.tensor(0)?)?;
    let limit = promote_type(call.tensor(1)?)?;
    let step = promote_type(call.tensor(2)?)?;
    let read_integer = |index| Result::Ok(call.tensor(index)?.to_numbers::<i64>()?[0]);

    let result = with_number!(start, T => {
        let start = *start.item::<T>()?;
        let limit = *limit.item::<T>()?;
        let step = *step.item::<T>()?;
        if step == T::default() {
            return Err(Error::input("the step of a range cannot be 0"));
        }
        let len = if T::TYPE.is_float() {
            (limit.scalar_sub(start).as_f64() / step.as_f64()).ceil() as usize
        } else {
            count_integer_steps(read_integer(0)?, read_integer(1)?, read_integer(2)?)
        };
        let len = check_allocation(T::TYPE, &[len])?;
        Ok(Tensor::vector((0..len).map(|index| start.scalar_add(T::from_f64(index as f64).scalar_mul(step))).collect()))
    });
    cast_to_output_type(call, result?)
}

/// Returns the length of an integer range. `limit - start` may be representable in neither `i64` nor `f64`.
fn count_integer_steps(start: i64, limit: i64, step: i64) -> usize {
    if (start < limit) == (step > 0) { start.abs_diff(limit).div_ceil(step.unsigned_abs()) as usize } else { 0 }
}

pub(crate) fn run_eye_like(_: &CpuContext, operator: &EyeLike, call: &KernelContext<'_>) -> Result<Tensor> {
    let shape = call.output_shape(0)?;
    let is_on_diagonal = |index: usize| (index % shape[1]) as i64 - (index / shape[1]) as i64 == operator.diagonal;
    cast_to_output_type(call, call.make_output((0..shape[0] * shape[1]).map(is_on_diagonal).collect())?)
}

/// Inserts an axis of size 1 before each axis, and broadcasts it to the repeat count.
pub(crate) fn run_tile(_: &CpuContext, _: &Tile, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    let shape = call.output_shape(0)?;
    let unsqueezed_shape: Shape = input.shape().iter().flat_map(|&size| [1, size]).collect();
    let broadcast_shape: Shape =
        input.shape().iter().zip(&shape).flat_map(|(&size, output_size)| [output_size / size, size]).collect();
    broadcast_to(&input.reshape(&unsqueezed_shape)?, &broadcast_shape)?.reshape(&shape)
}
