//! Operators whose result is almost fully determined by shape inference.

use veronnx_onnx_ir::ops::{Constant, ConstantOfShape, Identity, Reshape, ShapeOf};
use veronnx_onnx_ir::{Error, Result, Tensor, Value};

use crate::context::{CpuContext, KernelContext};
use crate::strides::broadcast_to;

pub(crate) fn run_identity(_: &CpuContext, _: &Identity, call: &KernelContext<'_>) -> Result<Value> {
    call.input(0).cloned()
}

pub(crate) fn run_constant(_: &CpuContext, operator: &Constant, _: &KernelContext<'_>) -> Result<Tensor> {
    Ok(operator.0.clone())
}

pub(crate) fn run_constant_of_shape(
    _: &CpuContext,
    operator: &ConstantOfShape,
    call: &KernelContext<'_>,
) -> Result<Tensor> {
    broadcast_to(&operator.value, &call.output_shape(0)?)
}

pub(crate) fn run_shape_of(_: &CpuContext, _: &ShapeOf, call: &KernelContext<'_>) -> Result<Tensor> {
    call.outputs[0]
        .constant()
        .cloned()
        .ok_or_else(|| Error::backend("Shape: the shape of input 0 is not known at run time"))
}

pub(crate) fn run_reshape(_: &CpuContext, _: &Reshape, call: &KernelContext<'_>) -> Result<Tensor> {
    call.tensor(0)?.reshape(&call.output_shape(0)?)
}
