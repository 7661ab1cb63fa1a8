//! The GPU backend, built on burn and wgpu. No other crate depends on burn.
//!
//! Values stay in device memory between the nodes that the GPU supports. Every other node falls back to a host
//! device, with a reason.
//!
//! The kernels in `ops` and `ml` depend on `context` and on the shader helpers. Only `registry` depends on the kernels.

mod adapter;
mod buffer;
mod context;
mod coordinates;
mod device;
mod error;
mod kernel_table;
mod limits;
mod matmul;
mod ml;
mod ops;
mod primitives;
mod registry;
mod scalar_type;
mod shader;
mod tensor;

pub use adapter::list_adapters;
pub use context::Gpu;
