//! Structured results are passed to Python as JSON.

use serde::Serialize;
use veronnx::Error;

use crate::errors::BindingResult;

pub(crate) fn to_json(value: &impl Serialize) -> BindingResult<String> {
    Ok(serde_json::to_string(value).map_err(Error::backend)?)
}
