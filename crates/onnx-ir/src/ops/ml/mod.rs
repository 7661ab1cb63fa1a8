//! The operators of `ai.onnx.ml`.
//!
//! Each model family has one representation, whichever operator it was stored as: [`TreeEnsemble`], [`Linear`] or
//! [`Svm`]. Each computes raw scores, which its [`Head`] converts to outputs.

mod encoders;
mod head;
mod linear;
mod maps;
mod preprocessing;
mod svm;
mod trees;

pub use encoders::{Lookup, LookupTable, OneHotEncoder};
pub use head::{Head, ScoreLayout, Transform};
pub use linear::Linear;
pub use maps::{CastMap, DictVectorizer, ZipMap};
pub use preprocessing::{ArrayFeatureExtractor, Binarizer, FeatureVectorizer, Imputer, Normalizer, Scaler};
pub use svm::{Decision, Svm, SvmKernel};
pub use trees::TreeEnsemble;

use super::prelude::{Dim, ElementType, Error, Result, Tensor, TensorFact};

/// The subject of errors about the width of an input.
const FEATURE_COUNT: &str = "number of features";

/// The label attributes of LinearClassifier and SVMClassifier.
const CLASS_LABEL_ATTRIBUTES: [&str; 2] = ["classlabels_ints", "classlabels_strings"];

/// Returns the row count and the feature count of a model's `input`. A vector is a single row.
fn get_table_dims(input: &TensorFact) -> Result<(Dim, Dim)> {
    match input.dims.as_deref() {
        None => Ok((Dim::Unknown, Dim::Unknown)),
        Some([feature_count]) => Ok((Dim::Known(1), feature_count.clone())),
        Some([row_count, feature_count]) => Ok((row_count.clone(), feature_count.clone())),
        Some(dims) => Err(Error::mismatch("rank of the input", "1 or 2", dims.len())),
    }
}

/// Checks the input's `feature_count` against the `expected_count` that `attribute` implies.
fn check_feature_count(attribute: &str, expected_count: usize, feature_count: &Dim) -> Result<()> {
    Dim::Known(expected_count).unify(feature_count, FEATURE_COUNT).map_err(|error| error.with_context(attribute))?;
    Ok(())
}

/// Returns the attribute that `values` were read from, given the names of its numeric and its string variant.
fn select_attribute(values: &Tensor, [numeric_name, string_name]: [&'static str; 2]) -> &'static str {
    if values.element_type() == ElementType::String { string_name } else { numeric_name }
}

/// Returns the row length of `attribute`, whose `values` are a non-empty matrix of `row_count` rows.
fn compute_row_length(attribute: &str, values: &[f32], row_count: usize) -> Result<usize> {
    if values.is_empty() || row_count == 0 || !values.len().is_multiple_of(row_count) {
        let expected = format_args!("a multiple of {row_count}");
        return Err(Error::mismatch(format_args!("length of {attribute}"), expected, values.len()));
    }
    Ok(values.len() / row_count)
}
