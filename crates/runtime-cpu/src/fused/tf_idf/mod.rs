//! Fuses a text pipeline from documents to n-gram features, and optionally on to a linear model.
//!
//! The fused kernel creates no token tensor, and keeps the features sparse.

mod count_patterns;
mod feature_patterns;
pub(crate) mod kernel;

use std::sync::Arc;

use smallvec::smallvec;
use veronnx_onnx_ir::ops::ml::Linear;
use veronnx_onnx_ir::ops::{
    BatchAxes, CaseConversion, Facts, Norm, OperatorKind, OutputFacts, TfIdfVectorizer, Tokenizer,
};
use veronnx_onnx_ir::{Dims, ElementType, Error, Fact, Operator, Result, Tensor, TensorFact};
use veronnx_runtime::passes::FusionPattern;

use super::dense::Dense;
use crate::strides::permute_axes;

const OP_TYPE: &str = "Documents";

/// These match after the dense layers have been fused.
pub(super) const PATTERNS: [FusionPattern; 8] = [
    FusionPattern::new("tf_idf_vectorizer", count_patterns::match_vectorizer),
    FusionPattern::new("tf_idf_extra_document", count_patterns::match_extra_document),
    FusionPattern::new("tf_idf_cast", feature_patterns::match_cast),
    FusionPattern::new("tf_idf_sublinear", feature_patterns::match_sublinear),
    FusionPattern::new("tf_idf_scale", feature_patterns::match_scale),
    FusionPattern::new("tf_idf_normalizer", feature_patterns::match_normalizer),
    FusionPattern::new("tf_idf_division_by_norm", feature_patterns::match_division_by_norm),
    FusionPattern::new("tf_idf_linear_model", feature_patterns::match_linear_model),
];

/// The parts of the pipeline, in order.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FusedTfIdf {
    case: CaseConversion,
    tokenizer: Arc<Tokenizer>,
    /// The tokens that are removed before n-grams are formed. None of them is in the pool of `vectorizer`.
    stop_words: Option<Tensor>,
    vectorizer: Arc<TfIdfVectorizer>,
    stages: Vec<Stage>,
    /// The element type of the features after `stages`.
    feature_type: ElementType,
    model: Option<LinearModel>,
}

/// A function of a row of features, computed in `f64`. It maps 0 to 0, so it skips absent n-grams.
#[derive(Clone, Debug, PartialEq)]
enum Stage {
    RoundToF32,
    /// Replaces a count with `1 + ln(count)`.
    Sublinear,
    /// Multiplies each column by its own finite factor.
    Scale(Arc<[f64]>),
    /// Divides by the norm, unless it is 0.
    Normalize(Norm),
    /// Divides by the L2 norm, for which each square is rounded to `f32`.
    NormalizeByF32Squares,
}

/// A model whose weights are all finite.
#[derive(Clone, Debug, PartialEq)]
enum LinearModel {
    Linear(Arc<Linear>),
    Dense(Arc<Dense>),
}

impl LinearModel {
    /// Returns the weights with the shape `[feature_count, score_count]`.
    fn read_weights(&self) -> Result<Vec<f64>> {
        let weights = match self {
            Self::Linear(model) => {
                let shape = [model.intercepts.len(), model.feature_count];
                permute_axes(&Tensor::new(&shape, model.weights.clone())?, &[1, 0])?
            }
            Self::Dense(layer) if layer.is_transposed => permute_axes(&layer.weights, &[1, 0])?,
            Self::Dense(layer) => layer.weights.clone(),
        };
        Ok(weights.to_numbers()?.into_owned())
    }

    fn read_intercepts(&self) -> Result<Vec<f64>> {
        Ok(match self {
            Self::Linear(model) => model.intercepts.iter().copied().map(f64::from).collect(),
            Self::Dense(layer) => layer.bias.to_numbers()?.into_owned(),
        })
    }
}

impl FusedTfIdf {
    /// Returns whether the features are counts, which each supported element type represents exactly.
    fn has_counts(&self) -> bool {
        self.stages.is_empty() && self.vectorizer.ngrams.iter().all(|ngram| ngram.weight == 1.0)
    }

    /// Appends `stage`, whose result has the type `feature_type`.
    fn with_stage(mut self, stage: Stage, feature_type: ElementType) -> Self {
        self.stages.push(stage);
        if feature_type == ElementType::F32 {
            self.stages.push(Stage::RoundToF32);
        }
        Self { feature_type, ..self }
    }
}

impl Operator for FusedTfIdf {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let input = inputs.tensor(0)?;
        let Some([row_dim]) = input.dims.as_deref() else { return Err(Error::mismatch("input", "a vector", input)) };
        let feature_dims = Dims::from_iter([row_dim.clone(), self.vectorizer.width.into()]);
        let features = Fact::from(TensorFact::new(self.feature_type, feature_dims));
        match &self.model {
            Some(LinearModel::Linear(model)) => model.infer(Facts(&[Some(features)])),
            Some(LinearModel::Dense(layer)) => layer.infer(Facts(&[Some(features)])),
            None => Ok(smallvec![features]),
        }
    }
}
