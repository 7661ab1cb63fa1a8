//! Kernels of the `ai.onnx.ml` operators, except tree ensembles.

mod coupling;
mod decisions;
pub(crate) mod encoders;
pub(crate) mod head;
pub(crate) mod linear;
pub(crate) mod preprocessing;
mod probit;
pub(crate) mod svm;
