//! The resources and settings that every CPU kernel receives.

use std::num::NonZeroUsize;
use std::sync::Arc;

use fearless_simd::Level;
use veronnx_onnx_ir::{Result, Value};
use veronnx_runtime::BoxedKernel;

use crate::buffers::BufferPool;
use crate::simd::SimdLevel;
use crate::threads::ThreadPool;

/// The inputs and output facts of one invocation of a CPU kernel.
pub(crate) type KernelContext<'a> = veronnx_runtime::KernelContext<'a, Value>;

/// The result of building a kernel at load time.
pub(crate) type KernelResult = Result<BoxedKernel<Value>>;

/// Configuration of the CPU backend.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuOptions {
    /// The maximum number of threads that one run uses. The default is one per core.
    pub threads: Option<NonZeroUsize>,
    /// The instruction set. The default is [`SimdLevel::detect`].
    pub simd: Option<SimdLevel>,
    /// Whether to use the reference implementation instead of every fast path.
    pub is_reference: bool,
}

/// The execution context of a kernel. Clones share the thread pool and the buffer pool.
#[derive(Clone)]
pub(crate) struct CpuContext {
    pub threads: Arc<ThreadPool>,
    pub buffers: Arc<BufferPool>,
    pub simd: SimdLevel,
    /// Whether kernels must use their reference implementation instead of a fast path.
    pub is_reference: bool,
}

impl CpuContext {
    pub fn new(options: CpuOptions) -> Result<Self> {
        let simd = options.simd.map_or_else(SimdLevel::detect, Ok)?;
        Ok(Self {
            threads: Arc::new(ThreadPool::new(options.threads)),
            buffers: Arc::default(),
            simd,
            is_reference: options.is_reference,
        })
    }

    /// Returns the SIMD level to pass to `dispatch!`.
    pub fn level(&self) -> Level {
        self.simd.level()
    }
}
