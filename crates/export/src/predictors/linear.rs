//! Linear models.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::{Affine, Link, argmax};
use crate::onnx::{Graph, Variable};
use crate::pfa::Document;
use crate::pfa::expression::{get_item, if_else, number};
use crate::precision::with_precision;
use crate::{Categories, Column, ColumnType, DataType, Error, Precision, Real, Result, Transform, expect_single_input};

/// A linear or generalized linear regression, or a projection such as PCA. It outputs one column, with one element per
/// score.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Linear {
    /// The precision of the computation.
    pub precision: Precision,
    /// The affine map from features to scores.
    pub scores: Affine,
    /// The function that converts scores to predictions.
    pub link: Link,
}

impl Transform for Linear {
    const KIND: &str = "linear";

    fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>> {
        self.scores.validate(self.precision, expect_single_input(inputs)?)?;
        Ok(vec![self.precision.data_type().with_width(self.scores.width())])
    }

    fn apply(&self, inputs: &[Column]) -> Result<Vec<Column>> {
        with_precision!(self.precision, T => {
            let mut scores = self.scores.apply::<T>(&inputs[0].numbers()?)?;
            self.link.apply(&mut scores, self.scores.width());
            Ok(vec![Column::new(self.scores.width(), scores)?])
        })
    }

    fn to_onnx(&self, graph: &mut Graph, inputs: &[Variable], types: &[ColumnType]) -> Result<Vec<Variable>> {
        let x = graph.convert(inputs[0], types[0], self.precision);
        let scores = self.scores.to_onnx(graph, self.precision, x)?;
        Ok(vec![self.link.to_onnx(graph, self.precision, scores)])
    }

    fn to_pfa(&self, document: &mut Document, inputs: &[Json], types: &[ColumnType]) -> Result<Vec<Json>> {
        let row = document.convert(inputs[0].clone(), types[0], self.precision);
        let scores = self.scores.to_pfa(document, self.precision, row);
        Ok(vec![self.link.to_pfa(document, scores)])
    }
}

/// How a [`Logistic`] model chooses a class.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Decision {
    /// Binary: the one probability is that of the second class, which is predicted at or above this threshold.
    Threshold(f64),
    /// Multiclass: the class with the highest probability is predicted. A tie selects the lowest index.
    #[serde(rename = "Likeliest")]
    Argmax,
}

/// A logistic regression. It outputs two columns: the class and the probabilities.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Logistic {
    /// The precision of the computation.
    pub precision: Precision,
    /// The affine map from features to one score per probability.
    pub scores: Affine,
    /// The decision rule.
    pub decision: Decision,
    /// The class labels.
    pub classes: Categories,
}

impl Logistic {
    fn link(&self) -> Link {
        if self.decision == Decision::Argmax { Link::Softmax } else { Link::Logistic }
    }

    fn classify<T: Real>(&self, rows: &[T]) -> Result<Vec<Column>> {
        let scores = self.scores.apply(rows)?;
        let width = self.scores.width();
        let mut probabilities = scores.clone();
        self.link().apply(&mut probabilities, width);
        let class_indices = match self.decision {
            Decision::Threshold(threshold) => probabilities
                .iter()
                .map(|&probability| usize::from(probability >= T::from_f64_rounded(threshold)))
                .collect(),
            Decision::Argmax => argmax::find_in_rows(&scores, width),
        };
        Ok(vec![self.classes.gather(&class_indices)?, Column::new(width, probabilities)?])
    }
}

impl Transform for Logistic {
    const KIND: &str = "logistic";

    fn output_types(&self, inputs: &[ColumnType]) -> Result<Vec<ColumnType>> {
        self.scores.validate(self.precision, expect_single_input(inputs)?)?;
        self.classes.validate()?;
        let class_count = self.classes.count();
        let score_count = self.scores.width();
        let (expected_class_count, expected_score_count) = match self.decision {
            Decision::Threshold(0.0..=1.0) => (2, 1),
            Decision::Threshold(other) => return Err(Error::mismatch("threshold", "0 to 1", other)),
            Decision::Argmax => (class_count, class_count),
        };
        if (class_count, score_count) != (expected_class_count, expected_score_count) {
            let expected = format_args!("{expected_class_count} and {expected_score_count}");
            return Err(Error::mismatch(
                "numbers of classes and scores",
                expected,
                format_args!("{class_count} and {score_count}"),
            ));
        }
        Ok(vec![self.classes.data_type().into(), self.precision.data_type().with_width(score_count)])
    }

    fn apply(&self, inputs: &[Column]) -> Result<Vec<Column>> {
        with_precision!(self.precision, T => self.classify::<T>(&inputs[0].numbers()?))
    }

    fn to_onnx(&self, graph: &mut Graph, inputs: &[Variable], types: &[ColumnType]) -> Result<Vec<Variable>> {
        let x = graph.convert(inputs[0], types[0], self.precision);
        let scores = self.scores.to_onnx(graph, self.precision, x)?;
        let probabilities = self.link().to_onnx(graph, self.precision, scores);
        let class_indices = match self.decision {
            Decision::Threshold(threshold) => {
                let threshold = graph.add_vector(self.precision, &[threshold]);
                let is_positive = graph.add_node("GreaterOrEqual", &[probabilities, threshold]);
                graph.cast(is_positive, DataType::I64)
            }
            Decision::Argmax => argmax::to_onnx(graph, self.precision, scores),
        };
        Ok(vec![self.classes.gather_in_onnx(graph, class_indices), probabilities])
    }

    fn to_pfa(&self, document: &mut Document, inputs: &[Json], types: &[ColumnType]) -> Result<Vec<Json>> {
        let row = document.convert(inputs[0].clone(), types[0], self.precision);
        let scores = self.scores.to_pfa(document, self.precision, row);
        let scores = document.bind(scores);
        let probabilities = self.link().to_pfa(document, scores.clone());
        let probabilities = document.round(probabilities, self.precision);
        let probabilities = document.bind(probabilities);
        let class_indices = match self.decision {
            Decision::Threshold(threshold) => {
                // An engine may order NaN above every number.
                let probability = get_item(probabilities.clone(), json!(0));
                let threshold = number(self.precision.round(threshold));
                if_else(
                    json!({"&&": [{"impute.isnum": [probability]}, {">=": [probability, threshold]}]}),
                    json!(1),
                    json!(0),
                )
            }
            Decision::Argmax => argmax::to_pfa(scores),
        };
        Ok(vec![self.classes.gather_in_pfa(document, class_indices), probabilities])
    }
}
