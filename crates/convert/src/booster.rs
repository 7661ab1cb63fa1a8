//! The representation of a booster that every reader produces.

use veronnx_onnx_ir::forest::Forest;
use veronnx_onnx_ir::{Result, Tensor};

use crate::graph::{Graph, Value};
use crate::inputs::{Column, Inputs};
use crate::options::Precision;

/// A trained booster of any library.
pub(crate) struct Booster {
    pub column_count: usize,
    /// One entry per column, or none if all columns are unnamed numbers.
    pub columns: Vec<Column>,
    /// The type in which the library reads its input.
    pub default_input_type: Precision,
    pub scorer: Box<dyn Scorer>,
    /// The number of raw scores per row.
    pub score_count: usize,
    pub link: Link,
    pub task: Task,
    /// A vector with the label of each class. By default a label is the index of its class.
    pub class_labels: Option<Tensor>,
}

/// The part of a booster that computes raw scores.
pub(crate) trait Scorer {
    /// Adds the nodes that compute the raw scores, as a float32 or float64 matrix with one row per input row.
    fn write_scores(&self, graph: &mut Graph, inputs: &Inputs) -> Result<Value>;
}

impl Scorer for Forest {
    fn write_scores(&self, graph: &mut Graph, inputs: &Inputs) -> Result<Value> {
        let matrix = inputs.build_matrix(graph, inputs.element_type())?;
        graph.add_forest(self, matrix)
    }
}

/// What the result of the link function means.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Task {
    /// A prediction for each target, or the score of a ranker.
    Regression,
    /// The probability of the second of two classes. That class is predicted if the raw score exceeds
    /// `raw_threshold`, or by default if its probability exceeds 0.5.
    Binary { raw_threshold: Option<f64> },
    /// The probability of each class.
    MultiClass,
    /// Like `MultiClass`, but the largest raw score selects the class, even if the probabilities round to a tie.
    MultiClassByScore,
    /// The probability of each of several independent labels, which are predicted like the class of `Binary`.
    MultiLabel { raw_threshold: Option<f64> },
}

/// The function from raw scores to predictions or probabilities.
#[derive(Clone, Debug)]
pub(crate) enum Link {
    Identity,
    /// The logistic function of `scale * score`.
    Sigmoid {
        scale: f64,
    },
    Softmax,
    Exp,
    /// Applies `link` to the average score of an iteration.
    Averaged {
        iteration_count: usize,
        link: Box<Link>,
    },
    /// A function that adds the nodes of a link that only one library has.
    Custom(fn(&mut Graph, Value) -> Result<Value>),
}

impl Link {
    /// Adds the nodes that apply the function to `scores`.
    pub fn apply(&self, graph: &mut Graph, scores: Value) -> Result<Value> {
        Ok(match *self {
            Self::Identity => scores,
            Self::Sigmoid { scale } => {
                // The Sigmoid operator of onnxruntime has no relative precision near 0.
                let exponents = graph.apply_scalar("Mul", scores, -scale)?;
                let powers = graph.add_node("Exp", &[exponents]);
                let denominators = graph.apply_scalar("Add", powers, 1.0)?;
                graph.add_node("Reciprocal", &[denominators])
            }
            Self::Softmax => graph.add_node("Softmax", &[scores]),
            Self::Exp => graph.add_node("Exp", &[scores]),
            Self::Averaged { iteration_count, ref link } => {
                let averages = graph.apply_scalar("Div", scores, iteration_count as f64)?;
                link.apply(graph, averages)?
            }
            Self::Custom(write_link) => write_link(graph, scores)?,
        })
    }
}
