//! Kernels of the `ai.onnx.ml` operators.

mod coupling;
pub(crate) mod encoders;
pub(crate) mod forest;
pub(crate) mod linear;
mod post_transform;
pub(crate) mod preprocessing;
pub(crate) mod svm;

use veronnx_onnx_ir::ops::Facts;
use veronnx_onnx_ir::{ElementType, Error, Result};

/// Rejects a node whose first input is not float32, because the CPU computes such a node in float64.
fn require_float32_input(inputs: Facts<'_>) -> Result<()> {
    match inputs.tensor(0)?.element_type {
        ElementType::F32 => Ok(()),
        actual => Err(Error::unsupported(format_args!("input 0 has type {actual}, but the GPU kernel requires float"))),
    }
}
