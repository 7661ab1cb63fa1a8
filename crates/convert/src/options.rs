//! The options of a conversion.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use veronnx_onnx_ir::ElementType;

/// Selects the inputs and outputs of a converted model, and supplies settings that a model file does not store.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// The type of the numeric inputs. The default is float64 for LightGBM, and otherwise float32.
    pub input_type: Option<Precision>,
    /// Whether the model returns the scores before the link function.
    pub raw_scores: bool,
    /// Whether the model has the outputs of a classifier. By default the objective decides.
    pub is_classifier: Option<bool>,
    /// The number of boosting iterations to convert, or 0 for all. By default a file has those that the object which
    /// saved it predicts with: after early stopping, fewer for an `XGBRegressor`, and all for XGBoost's `Booster`.
    pub iteration_count: Option<usize>,
    /// The values besides NaN that XGBoost treats as missing: its parameter `missing`, or 0 for a sparse matrix.
    pub missing_values: Vec<f64>,
    /// Whether LightGBM receives a CSR matrix. In any other input, it rounds magnitudes of at most 1e-35 to zero.
    pub is_csr_input: bool,
    /// The columns that hold only 0 and 1, of which XGBoost's trees treat 0 as missing. This adds no nodes.
    pub sparse_indicator_columns: BTreeSet<usize>,
    /// Whether categorical columns hold codes, so that the category lists of the file are ignored.
    pub category_codes: bool,
    /// Category lists by column index, which replace those of the file.
    pub categories: BTreeMap<usize, Categories>,
    /// Strings that may be categories of a CatBoost model, which stores only their hashes. If they include every
    /// category, the converted model needs no operator of the domain `ai.veronnx`.
    pub known_strings: Vec<String>,
    /// The text that represents a missing value in string inputs. The default is `nan`, unless that is a category.
    pub missing_text: Option<String>,
    /// Whether the model is to be inlined in another graph.
    ///
    /// Adjacent numeric columns then share one input. A regressor's output is `predictions`, and a classifier's
    /// outputs are `class_indices`, `probabilities` and `decision_scores`.
    pub embedded: bool,
}

/// A floating-point type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// Single precision.
    Float32,
    /// Double precision.
    Float64,
}

impl Precision {
    /// Returns the matching ONNX type.
    pub fn element_type(self) -> ElementType {
        match self {
            Self::Float32 => ElementType::F32,
            Self::Float64 => ElementType::F64,
        }
    }
}

/// The categories of a column. The code of each is its index.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
pub enum Categories {
    /// The column is a string input.
    Strings(Vec<String>),
    /// The column is a float64 input.
    Numbers(Vec<f64>),
}
