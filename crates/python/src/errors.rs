//! Converts errors to Python exceptions.

use std::fmt::Display;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use veronnx::{Error, ErrorKind};

pyo3::import_exception!(veronnx.errors, InvalidModel);
pyo3::import_exception!(veronnx.errors, UnsupportedModel);
pyo3::import_exception!(veronnx.errors, InvalidInput);
pyo3::import_exception!(veronnx.errors, FileError);
pyo3::import_exception!(veronnx.errors, BackendError);
pyo3::import_exception!(veronnx.errors, Cancelled);

/// A Python exception to which `?` converts both [`Error`] and [`PyErr`].
pub(crate) struct BindingError(PyErr);

pub(crate) type BindingResult<T> = Result<T, BindingError>;

impl From<Error> for BindingError {
    fn from(error: Error) -> Self {
        let create_exception = match error.kind() {
            ErrorKind::Invalid => InvalidModel::new_err,
            ErrorKind::Unsupported => UnsupportedModel::new_err,
            ErrorKind::Input => InvalidInput::new_err,
            ErrorKind::Io => FileError::new_err,
            ErrorKind::Backend => BackendError::new_err,
            ErrorKind::Cancelled => Cancelled::new_err,
        };
        Self(create_exception(error.to_string()))
    }
}

impl From<PyErr> for BindingError {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<BindingError> for PyErr {
    fn from(error: BindingError) -> Self {
        error.0
    }
}

impl BindingError {
    /// Converts the error to `InvalidInput` at `location`, which names an input or a column.
    ///
    /// `KeyboardInterrupt` and other exceptions that do not derive from `Exception` are returned unchanged.
    pub fn into_input_error(self, py: Python<'_>, location: impl Display) -> Self {
        if !self.0.is_instance_of::<PyException>(py) {
            return self;
        }
        Error::input(self.0.value(py)).with_context(location).into()
    }
}
