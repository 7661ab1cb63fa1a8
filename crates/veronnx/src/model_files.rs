//! Opens and checks a model in any supported format: ONNX, or the model file of XGBoost, LightGBM or CatBoost.

use std::path::Path;

use bytes::Bytes;
use veronnx_onnx_ir::check::{self, MessageKind, Report};
use veronnx_onnx_ir::{Model, Result, files};

use crate::convert::{self, Options};

/// Reads an ONNX file like [`Model::open`], or converts the model file of XGBoost, LightGBM or CatBoost.
///
/// The content determines the format. For other options than the defaults, use [`convert::convert`].
pub fn open_model(path: impl AsRef<Path>) -> Result<Model> {
    let path = path.as_ref();
    let content = files::read(path)?;
    match convert_booster(&content) {
        Some(result) => result.map(|model| model.with_file(path)).map_err(|error| error.with_file(path)),
        None => Model::from_file_content(path, content),
    }
}

/// Like [`open_model`], for the `content` of a file. External data is not loaded.
pub fn decode_model(content: impl Into<Bytes>) -> Result<Model> {
    let content = content.into();
    convert_booster(&content).unwrap_or_else(|| Model::from_bytes(content))
}

/// Like [`check::check_file`]. The model file of a booster is valid if it converts to a valid model.
pub fn check_file(path: impl AsRef<Path>, kind: MessageKind) -> Result<Report> {
    let path = path.as_ref();
    let content = files::read(path)?;
    Ok(check_booster(&content, kind).unwrap_or_else(|| check::check_file_content(path, content, kind)))
}

/// Like [`check_file`], for the `content` of a file. External data is not loaded.
pub fn check_bytes(content: impl Into<Bytes>, kind: MessageKind) -> Report {
    let content = content.into();
    check_booster(&content, kind).unwrap_or_else(|| check::check_bytes(content, kind))
}

/// Returns `None` unless `content` is the model file of a booster.
fn convert_booster(content: &[u8]) -> Option<Result<Model>> {
    convert::detect_format(content).map(|_| convert::convert(content, &Options::default()))
}

/// Returns `None` unless `kind` is a model and `content` is the model file of a booster.
fn check_booster(content: &[u8], kind: MessageKind) -> Option<Report> {
    if kind != MessageKind::Model {
        return None;
    }
    Some(convert_booster(content)?.map_or_else(check::report_decode_error, |model| check::check_model(&model)))
}
