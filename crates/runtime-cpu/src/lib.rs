//! The CPU backend.
//!
//! Every fast path has a reference implementation. [`CpuOptions::is_reference`] selects the reference
//! implementations, which are the oracle of the tests and form the `cpu-plain` backend.

mod buffers;
mod context;
mod conversion;
mod device;
mod fill;
mod fused;
mod gemm;
mod integer_map;
mod intrinsics;
mod keys;
mod lanes;
mod ml;
mod number;
mod operands;
mod ops;
mod real;
mod registry;
mod simd;
mod softmax;
mod strides;
mod sums;
mod threads;
mod transposes;
mod trees;
mod vecmath;

pub use context::CpuOptions;
pub use device::Cpu;
pub use simd::SimdLevel;
