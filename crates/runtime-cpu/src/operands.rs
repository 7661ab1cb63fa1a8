//! Conversion of kernel inputs to their compute type, and of results to their output type.

use std::borrow::Cow;

use veronnx_onnx_ir::{Element, ElementType, Result, Tensor};

use crate::context::{CpuContext, KernelContext};
use crate::conversion::cast;
use crate::real::Real;

/// Evaluates `$body` with `$alias` bound to the float type in which `$element` is computed.
macro_rules! with_real {
    ($cpu:expr, $element:expr, $alias:ident => $body:expr) => {
        veronnx_onnx_ir::with_type!($crate::operands::select_real_type($cpu, $element), [F32, F64], $alias => $body)
    };
}
pub(crate) use with_real;

/// Returns the float type in which `element` is computed. Reference implementations always use `f64`.
pub(crate) fn select_real_type(cpu: &CpuContext, element: ElementType) -> ElementType {
    if element.is_float() && element != ElementType::F64 && !cpu.is_reference {
        ElementType::F32
    } else {
        ElementType::F64
    }
}

/// Casts `tensor` to a [`Number`](crate::number::Number) type that represents all its values. Strings are unchanged.
pub(crate) fn promote_type(tensor: &Tensor) -> Result<Cow<'_, Tensor>> {
    use ElementType::*;
    let promoted = match tensor.element_type() {
        F16 | Bf16 => F32,
        Bool | I8 | I16 | U8 | U16 => I32,
        U32 => I64,
        low_precision if low_precision.is_low_precision() => F32,
        _ => return Ok(Cow::Borrowed(tensor)),
    };
    cast(tensor, promoted).map(Cow::Owned)
}

/// Casts `result` to the element type of output 0.
pub(crate) fn cast_to_output_type(call: &KernelContext<'_>, result: Tensor) -> Result<Tensor> {
    let element = call.output_type(0)?;
    if result.element_type() == element { Ok(result) } else { cast(&result, element) }
}

/// Builds output `index` from `values`, which are cast to its element type.
pub(crate) fn build_output<T: Element>(call: &KernelContext<'_>, index: usize, values: Vec<T>) -> Result<Tensor> {
    cast(&Tensor::new(&call.output_shape(index)?, values)?, call.output_type(index)?)
}

/// Returns the elements of input `index` as `T`, or an empty slice if the input is omitted.
pub(crate) fn read_reals<'a, T: Real>(call: &KernelContext<'a>, index: usize) -> Result<Cow<'a, [T]>> {
    call.optional_tensor(index)?.map_or(Ok(Cow::Borrowed(&[])), T::read_tensor)
}

/// Returns the first element of input `index`, or `None` if the input is omitted or empty.
pub(crate) fn read_scalar(call: &KernelContext<'_>, index: usize) -> Result<Option<f64>> {
    Ok(read_reals(call, index)?.first().copied())
}

/// Splits `values` into `part_count` slices of equal length, which may be empty.
pub(crate) fn split_evenly<T>(values: &[T], part_count: usize) -> impl ExactSizeIterator<Item = &[T]> + Clone {
    let part_len = values.len() / part_count.max(1);
    (0..part_count).map(move |part_index| &values[part_index * part_len..][..part_len])
}
