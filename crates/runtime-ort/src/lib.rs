//! onnxruntime as a backend, for comparison only: nothing ever falls back to it.
//!
//! Its library is loaded at run time, so veronnx builds and runs without it.
#![forbid(unsafe_code)]

mod error;
mod library;
mod profile;
mod session;
mod values;
mod zipmap;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use veronnx_onnx_ir::{Model, Result};
use veronnx_runtime::{Backend, LoadOptions, Session, resolve_thread_count};

use crate::library::Library;
use crate::session::{OrtSession, SessionConfig};

/// The `onnxruntime` backend, on its CPU execution provider.
#[derive(Clone, Copy)]
pub struct OnnxRuntime {
    library: &'static Library,
    thread_count: NonZeroUsize,
}

impl OnnxRuntime {
    /// Sets the Python interpreter whose `onnxruntime` package is used. Only the first call has an effect.
    pub fn set_python_interpreter(interpreter: PathBuf) {
        _ = library::PYTHON_INTERPRETER.set(interpreter);
    }

    /// Loads the library at `ORT_DYLIB_PATH`, or else that of the `onnxruntime` pip package.
    /// By default a run uses one thread per core.
    pub fn open(requested_thread_count: Option<NonZeroUsize>) -> Result<Self> {
        Ok(Self { library: Library::get_or_load()?, thread_count: resolve_thread_count(requested_thread_count) })
    }
}

impl Backend for OnnxRuntime {
    fn name(&self) -> &str {
        "onnxruntime"
    }

    fn hardware(&self) -> String {
        let plural_suffix = if self.thread_count.get() == 1 { "" } else { "s" };
        format!("{}, {} thread{plural_suffix}", self.library.file_name, self.thread_count)
    }

    fn load(&self, model: &Model, options: LoadOptions) -> Result<Box<dyn Session>> {
        let config = SessionConfig { library: self.library, thread_count: self.thread_count, options };
        Ok(Box::new(OrtSession::new(config, model).map_err(|error| model.add_file_to_error(error))?))
    }
}
