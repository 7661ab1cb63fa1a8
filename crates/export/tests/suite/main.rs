//! Pipelines, run natively and saved. The tests of the crate `veronnx`, which has the backends, run the exports.

mod bad_input;
mod exports;
#[cfg(target_os = "linux")]
mod memory;
mod serialization;
mod support;
mod transforms;
