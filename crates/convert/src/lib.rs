//! Converts XGBoost, LightGBM and CatBoost model files to ONNX.
//!
//! The reader of each library produces the same representation of a booster, from which one writer builds the model.
#![forbid(unsafe_code)]

mod booster;
mod catboost;
mod graph;
mod inputs;
mod lightgbm;
mod options;
mod outputs;
mod tree_ensemble;
mod writer;
mod xgboost;

pub use options::{Categories, Options, Precision};
use veronnx_onnx_ir::{Error, Model, Result};
pub use writer::convert_forest;

/// The library that wrote a model file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// CatBoost's binary format or JSON.
    CatBoost,
    /// XGBoost's JSON or UBJSON.
    XgBoost,
    /// LightGBM's text.
    LightGbm,
}

/// Returns the format of a booster's model file, judging by the start of `content`. An ONNX file has none.
pub fn detect_format(content: &[u8]) -> Option<Format> {
    if catboost::has_signature(content) {
        return Some(Format::CatBoost);
    }
    if lightgbm::has_signature(content) {
        return Some(Format::LightGbm);
    }
    if xgboost::has_signature(content) {
        return Some(Format::XgBoost);
    }
    None
}

/// Converts the `content` of a booster's model file to an ONNX model.
pub fn convert(content: &[u8], options: &Options) -> Result<Model> {
    let booster = match detect_format(content) {
        Some(Format::CatBoost) => catboost::read_booster(content, options)?,
        Some(Format::XgBoost) => xgboost::read_booster(content, options)?,
        Some(Format::LightGbm) => lightgbm::read_booster(content, options)?,
        None => return Err(create_unknown_format_error(content)),
    };
    writer::write_model(booster, options)
}

fn create_unknown_format_error(content: &[u8]) -> Error {
    match content {
        [0x80, 2..=5, ..] => Error::unsupported(
            "this is a Python pickle, which can run any code: if you trust it, load it and call veronnx.to_onnx",
        ),
        _ => Error::invalid("not a model file of XGBoost, LightGBM or CatBoost"),
    }
}
