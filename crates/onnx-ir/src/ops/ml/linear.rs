//! Linear models.

use super::head::{Head, ScoreLayout, Transform};
use super::{CLASS_LABEL_ATTRIBUTES, check_feature_count, compute_row_length, get_table_dims, select_attribute};
use crate::ops::batch_axis::has_contiguous_rows;
use crate::ops::prelude::*;

/// LinearClassifier, LinearRegressor, and an SVM without support vectors.
#[derive(Debug, PartialEq)]
pub struct Linear {
    /// A row-major matrix with one row per raw score and one column per feature.
    pub weights: Vec<f32>,
    /// One intercept per raw score.
    pub intercepts: Vec<f32>,
    /// The number of input features.
    pub feature_count: usize,
    /// The conversion of raw scores to outputs.
    pub head: Head,
}

impl Linear {
    pub(crate) fn parse_regressor(node: &mut NodeAttributes<'_>) -> ParseResult {
        let head = Head::for_regressor(node.get_count("targets", 1, 1)?, Transform::parse(node)?);
        Self::parse_coefficients(node, node.get_floats("intercepts"), head)
    }

    pub(crate) fn parse_classifier(node: &mut NodeAttributes<'_>) -> ParseResult {
        let labels = node.get_one_of(&CLASS_LABEL_ATTRIBUTES)?;
        let intercepts = node.get_floats("intercepts");
        let score_layout = match (labels.len(), intercepts.len()) {
            (2, 1) => ScoreLayout::Margin,
            (class_count, 0) => ScoreLayout::PerColumn(class_count),
            (class_count, intercept_count) => {
                let attribute = select_attribute(&labels, CLASS_LABEL_ATTRIBUTES);
                let subject = format_args!("length of {attribute} (one per element of intercepts)");
                expect_eq(subject, intercept_count, class_count)?;
                ScoreLayout::PerColumn(class_count)
            }
        };
        let head = Head { layout: score_layout, transform: Transform::parse(node)?, labels: Some(labels) };
        Self::parse_coefficients(node, intercepts, head)
    }

    /// Builds the model from the `coefficients` attribute. Empty `intercepts` default to zeros.
    pub(super) fn parse_coefficients(node: &NodeAttributes<'_>, intercepts: &[f32], head: Head) -> ParseResult {
        let weights = node.get_floats("coefficients");
        let score_count = head.layout.raw_score_count();
        let feature_count = compute_row_length("coefficients", weights, score_count)?;
        let intercepts = if intercepts.is_empty() { vec![0.0; score_count] } else { intercepts.to_vec() };
        expect_eq("length of intercepts", score_count, intercepts.len())?;
        wrap_operator(Self { weights: weights.to_vec(), intercepts, feature_count, head })
    }
}

impl Operator for Linear {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        has_contiguous_rows(inputs, batch_axes)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let (row_count, feature_count) = get_table_dims(inputs.tensor(0)?)?;
        check_feature_count("coefficients", self.feature_count, &feature_count)?;
        Ok(self.head.infer_outputs(row_count, ElementType::F32))
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn linear_model_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("ai.onnx.ml.LinearRegressor(coefficients=[1.0 2.0]) float[2]", "float[1, 1]"),
            (
                "ai.onnx.ml.LinearClassifier(coefficients=[1.0], intercepts=[0.0], classlabels_ints=[0 1]) float[N, 1]",
                "int64[N]; float[N, 2]",
            ),
        ]);
    }

    #[test]
    fn linear_model_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("ai.onnx.ml.LinearRegressor(coefficients=[1.0 2.0]) float[N, 3]", "number of features"),
            ("ai.onnx.ml.LinearRegressor(coefficients=[1.0 2.0 3.0], targets=2) float", "a multiple of 2"),
        ]);
    }
}
