//! The argument through which Python passes a file.

use std::path::PathBuf;

use bytes::Bytes;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use veronnx::{Model, Result};

/// The content of a file, or its path.
#[derive(FromPyObject)]
pub(crate) enum Source {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

impl Source {
    pub fn load_model(self) -> Result<Model> {
        match self {
            Self::Bytes(bytes) => veronnx::decode_model(Bytes::from_owner(bytes)),
            Self::Path(path) => veronnx::open_model(path),
        }
    }
}
