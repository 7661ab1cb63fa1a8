//! The content of a CatBoost model, as both file formats store it.

use std::collections::BTreeMap;

use veronnx_onnx_ir::Error;

use super::ctr::{CtrFeature, CtrTable};
use super::trees::Trees;

/// A model whose parts are each valid. The references between them are not checked yet.
pub(super) struct CatBoostModel {
    pub float_features: Vec<FloatFeature>,
    pub categorical_features: Vec<FeatureId>,
    pub one_hot_features: Vec<OneHotFeature>,
    pub ctr_features: Vec<CtrFeature>,
    pub ctr_tables: Vec<CtrTable>,
    pub trees: Trees,
    /// The raw scores are `scale * sum of leaves + biases`.
    pub scale: f64,
    /// One value per score, or none.
    pub biases: Vec<f64>,
    /// The values of keys that end in `params` are JSON text.
    pub metadata: BTreeMap<String, String>,
    /// The text of the training categories, which only a JSON file can have.
    pub category_texts: Vec<String>,
}

/// Identifies a column of the training table.
pub(super) struct FeatureId {
    /// The index among the features of the same kind, by which splits refer to it.
    pub index: i32,
    pub column_index: i32,
    /// Empty if the column has no name.
    pub name: String,
}

pub(super) struct FloatFeature {
    pub id: FeatureId,
    /// Each border defines the split `x > border`.
    pub borders: Vec<f32>,
    /// Whether NaN is greater than every border.
    pub is_nan_greater: bool,
}

/// A categorical feature that splits compare with single categories.
pub(super) struct OneHotFeature {
    pub feature_index: i32,
    /// Each hash defines the split `hash(x) == hash`.
    pub hashes: Vec<i32>,
}

/// Returns the error for a feature that CatBoost estimates from text or from an embedding.
pub(super) fn create_estimated_feature_error(parameter: &str, id: &FeatureId) -> Error {
    let column = if id.name.is_empty() { id.column_index.to_string() } else { format!("'{}'", id.name) };
    Error::unsupported(format_args!("{parameter} is not supported (column {column})"))
}
