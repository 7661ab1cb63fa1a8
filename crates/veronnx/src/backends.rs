//! The built-in backends.

use std::fmt::{self, Display};
use std::num::NonZeroUsize;
use std::str::FromStr;
use std::sync::Arc;

use clap::ValueEnum;
use veronnx_runtime_cpu::{Cpu, CpuOptions};
use veronnx_runtime_ort::OnnxRuntime;
use veronnx_validate::ReferenceRuntime;

use crate::{Backend, Error, Result};

/// A built-in backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum BackendKind {
    /// The CPU, with SIMD and threads
    Cpu,
    /// The CPU with reference kernels only, as a baseline
    CpuPlain,
    /// Any GPU that wgpu supports, with fallback to the CPU for unsupported nodes
    Gpu,
    /// The GPU without fallback: a model with an unsupported node is rejected
    GpuStrict,
    /// onnxruntime's own library, for comparison
    #[value(name = "onnxruntime")]
    OnnxRuntime,
}

impl BackendKind {
    /// Every kind.
    pub const ALL: [Self; 5] = [Self::Cpu, Self::CpuPlain, Self::Gpu, Self::GpuStrict, Self::OnnxRuntime];

    /// The name of the backend in options and results.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::CpuPlain => "cpu-plain",
            Self::Gpu => "gpu",
            Self::GpuStrict => "gpu-strict",
            Self::OnnxRuntime => "onnxruntime",
        }
    }

    /// Opens the backend. A run uses at most `threads` CPU threads, by default one per core. If the backend is
    /// unavailable, the error says how to install it.
    pub fn open(self, threads: Option<NonZeroUsize>) -> Result<Arc<dyn Backend>> {
        let create_cpu = |is_reference| Cpu::new(CpuOptions { threads, is_reference, simd: None });
        Ok(match self {
            Self::Cpu => Arc::new(create_cpu(false)?.backend()),
            Self::CpuPlain => Arc::new(create_cpu(true)?.backend()),
            #[cfg(feature = "gpu")]
            Self::Gpu | Self::GpuStrict => {
                let engine = veronnx_runtime_gpu::Gpu::open()?.backend(self.name(), Arc::new(create_cpu(false)?));
                Arc::new(if self == Self::Gpu { engine } else { engine.strict() })
            }
            #[cfg(not(feature = "gpu"))]
            Self::Gpu | Self::GpuStrict => {
                return Err(Error::backend(
                    "this build has no GPU backend. Build veronnx with the cargo feature `gpu`",
                ));
            }
            Self::OnnxRuntime => Arc::new(OnnxRuntime::open(threads)?),
        })
    }

    /// Returns onnxruntime as the reference runtime for diagnosis. It is opened on first use, if it is installed.
    pub fn reference_runtime(threads: Option<NonZeroUsize>) -> ReferenceRuntime {
        ReferenceRuntime::new(move || Self::OnnxRuntime.open(threads).ok())
    }

    /// Calls `open` for each of `requested`. If that is empty, opens the CPU and any GPU, and passes the reason for a
    /// missing GPU to `on_gpu_unavailable`.
    pub fn open_all<B>(
        requested: &[Self],
        mut open: impl FnMut(Self) -> Result<B>,
        on_gpu_unavailable: impl Fn(Error),
    ) -> Result<Vec<B>> {
        let kinds = if requested.is_empty() { &[Self::Cpu, Self::Gpu] } else { requested };
        let mut backends = Vec::new();
        for (_, &kind) in kinds.iter().enumerate().filter(|&(index, kind)| !kinds[..index].contains(kind)) {
            match open(kind) {
                Ok(backend) => backends.push(backend),
                Err(error) if requested.is_empty() && kind == Self::Gpu => on_gpu_unavailable(error),
                Err(error) => {
                    return Err(Error::backend(format_args!("the {kind} backend is not available: {error}")));
                }
            }
        }
        Ok(backends)
    }
}

/// Lists the GPU adapters of this machine. `VERONNX_ADAPTER` selects one by its index, or by a substring of its name.
pub fn list_adapters() -> Result<Vec<String>> {
    #[cfg(feature = "gpu")]
    return veronnx_runtime_gpu::list_adapters();
    #[cfg(not(feature = "gpu"))]
    Ok(Vec::new())
}

impl Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for BackendKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            Error::input(format_args!("there is no backend '{name}'; the backends are {names}"))
        })
    }
}
