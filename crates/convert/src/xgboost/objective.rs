//! The link function, the task and the base margins of each objective.

use veronnx_onnx_ir::{ElementType, Error, Result, Tensor};

use super::document::Field;
use super::{Dimensions, Version};
use crate::booster::{Link, Task};
use crate::graph::{Graph, Value};

/// The margin by which XGBoost keeps a probability from 0 and 1, and expectiles from each other.
const EPSILON: f32 = 1e-6;

/// The objectives that predict alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Objective {
    Identity,
    /// Predicts the margin, but stores `base_score` as a probability.
    IdentityWithLogitBase,
    LogisticRegression,
    LogisticClassification,
    Hinge,
    Softmax,
    Exp,
    ExpMinusOne,
    /// Sorts the predictions of each row.
    SortedQuantiles,
    /// Each margin after the first determines the distance from the previous prediction.
    Expectiles,
}

impl Objective {
    pub fn read(name: &Field<'_>, version: Version) -> Result<Self> {
        Ok(match name.read_string()? {
            "binary:logitraw" if version < (1, 4) => Self::IdentityWithLogitBase,
            "reg:quantileerror" if version >= (3, 4) => Self::SortedQuantiles,
            "binary:logitraw"
            | "rank:map"
            | "rank:ndcg"
            | "rank:pairwise"
            | "reg:absoluteerror"
            | "reg:linear"
            | "reg:normal"
            | "reg:pseudohubererror"
            | "reg:quantileerror"
            | "reg:squarederror"
            | "reg:squaredlogerror" => Self::Identity,
            "reg:logistic" => Self::LogisticRegression,
            "binary:logistic" => Self::LogisticClassification,
            "binary:hinge" => Self::Hinge,
            "multi:softmax" | "multi:softprob" => Self::Softmax,
            "count:poisson" | "reg:gamma" | "reg:tweedie" | "survival:aft" | "survival:cox" => Self::Exp,
            "reg:squaredlog1perror" => Self::ExpMinusOne,
            "reg:expectileerror" => Self::Expectiles,
            unknown_name => {
                let error = Error::unsupported(format_args!("the objective '{unknown_name}' is not supported"));
                return Err(name.add_path(error));
            }
        })
    }

    pub fn select_link(self, score_count: usize) -> Link {
        match self {
            Self::Identity | Self::IdentityWithLogitBase => Link::Identity,
            Self::SortedQuantiles | Self::Expectiles if score_count == 1 => Link::Identity,
            Self::LogisticRegression | Self::LogisticClassification => Link::Sigmoid { scale: 1.0 },
            Self::Hinge => Link::Custom(write_step),
            Self::Softmax => Link::Softmax,
            Self::Exp => Link::Exp,
            Self::ExpMinusOne => Link::Custom(write_exp_minus_one),
            Self::SortedQuantiles => Link::Custom(write_sorted_rows),
            Self::Expectiles => Link::Custom(write_expectiles),
        }
    }

    /// Returns the task, which is by default a classification if the objective predicts classes or probabilities.
    pub fn select_task(self, score_count: usize, is_classifier: Option<bool>) -> Task {
        if !is_classifier.unwrap_or(matches!(self, Self::LogisticClassification | Self::Hinge | Self::Softmax)) {
            Task::Regression
        } else if self == Self::Softmax {
            Task::MultiClass
        } else if score_count == 1 {
            Task::Binary { raw_threshold: None }
        } else {
            Task::MultiLabel { raw_threshold: None }
        }
    }

    /// Reads `base_score`, a scalar or a vector of predictions, and returns the margin of each score.
    pub fn read_base_margins(self, field: &Field<'_>, dimensions: Dimensions, version: Version) -> Result<Vec<f32>> {
        let text = field.read_string()?;
        let elements = text.trim_start_matches('[').trim_end_matches(']').split(',');
        let mut scores = elements
            .map(|element| element.trim().parse::<f32>())
            .collect::<Result<Vec<_>, _>>()
            .map_err(|_| field.create_error(format_args!("'{text}' is not a number or a list of numbers")))?;
        if let [score] = scores[..] {
            scores.resize(dimensions.score_count, score);
        }
        field.check_length(dimensions.score_count, scores.len())?;

        let margins: Vec<_> = (0..scores.len()).map(|index| self.invert_link(&scores, index, version)).collect();
        if margins.iter().any(|margin| margin.is_nan()) {
            return Err(field.create_error(format_args!("{text} is outside the range of the objective's predictions")));
        }
        Ok(margins)
    }

    /// Returns the margin of the element `index` of `scores`. The library's float32 rounding matters near 0 and 1.
    fn invert_link(self, scores: &[f32], index: usize, version: Version) -> f32 {
        let score = scores[index];
        match self {
            Self::LogisticRegression | Self::LogisticClassification | Self::IdentityWithLogitBase => {
                let is_clamped = version >= (3, 2) && (0.0..=1.0).contains(&score);
                let probability = if is_clamped { score.clamp(EPSILON, 1.0 - EPSILON) } else { score };
                -(1.0 / probability - 1.0).ln()
            }
            Self::Exp => score.ln(),
            Self::ExpMinusOne => score.ln_1p(),
            Self::Expectiles if index > 0 => {
                let distance = (score - scores[index - 1] - EPSILON).max(EPSILON);
                distance + (-(-distance).exp_m1()).ln()
            }
            Self::Identity | Self::Hinge | Self::Softmax | Self::SortedQuantiles | Self::Expectiles => score,
        }
    }
}

/// Maps a positive margin to 1, and any other to 0.
fn write_step(graph: &mut Graph, margins: Value) -> Result<Value> {
    let is_positive = graph.apply_scalar("Greater", margins, 0.0)?;
    Ok(graph.cast(is_positive, margins.element_type))
}

/// Subtracts in float64, so that a result near 0 keeps its relative precision.
fn write_exp_minus_one(graph: &mut Graph, margins: Value) -> Result<Value> {
    let wide_margins = graph.cast(margins, ElementType::F64);
    let powers = graph.add_node("Exp", &[wide_margins]);
    let predictions = graph.apply_scalar("Sub", powers, 1.0)?;
    Ok(graph.cast(predictions, margins.element_type))
}

fn write_sorted_rows(graph: &mut Graph, margins: Value) -> Result<Value> {
    let width = graph.add_node_with_attributes("Shape", &[margins], [("start", 1.into())]);
    Ok(graph.add_node_with_attributes("TopK", &[margins, width], [("largest", 0.into())]))
}

fn write_expectiles(graph: &mut Graph, margins: Value) -> Result<Value> {
    let first_expectile = graph.select_columns(margins, &[0]);
    let [start, end, axes] = [1, i64::MAX, 1].map(|index| graph.add_constant(Tensor::vector(vec![index])));
    let other_margins = graph.add_node("Slice", &[margins, start, end, axes]);
    let distances = graph.add_node("Softplus", &[other_margins]);
    let distances = graph.apply_scalar("Add", distances, EPSILON.into())?;
    let terms = graph.concatenate(&[first_expectile, distances]);
    let axis = graph.add_constant(Tensor::scalar(1i64));
    Ok(graph.add_node("CumSum", &[terms, axis]))
}
