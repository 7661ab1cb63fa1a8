//! Inverse link functions.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::onnx::{Graph, Variable};
use crate::pfa::Document;
use crate::pfa::expression::{array_of, if_else, map};
use crate::{Precision, Real};

/// The inverse link function, which converts a row of scores to predictions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Link {
    /// `x`
    Identity,
    /// `exp(x)`
    Exp,
    /// `1 / (1 + exp(-x))`
    Logistic,
    /// `exp(x)`, divided by its sum over the row.
    Softmax,
}

impl Link {
    pub(super) fn apply<T: Real>(self, scores: &mut [T], width: usize) {
        match self {
            Self::Identity => {}
            Self::Exp => scores.iter_mut().for_each(|x| *x = x.exp()),
            Self::Logistic => scores.iter_mut().for_each(|x| *x = (T::one() + (-*x).exp()).recip()),
            Self::Softmax => scores.chunks_exact_mut(width).for_each(apply_softmax),
        }
    }

    pub(super) fn to_onnx(self, graph: &mut Graph, precision: Precision, scores: Variable) -> Variable {
        match self {
            Self::Identity => scores,
            Self::Exp => graph.add_node("Exp", &[scores]),
            Self::Logistic => {
                // onnxruntime's Sigmoid loses precision on small probabilities.
                let one = graph.add_vector(precision, &[1.0]);
                let negated = graph.add_node("Neg", &[scores]);
                let inverse_odds = graph.add_node("Exp", &[negated]);
                let total = graph.add_node("Add", &[one, inverse_odds]);
                graph.add_node("Reciprocal", &[total])
            }
            Self::Softmax => graph.add_node("Softmax", &[scores]),
        }
    }

    /// PFA has `m.link.logit` and `m.link.softmax`, but on Titus they fail for scores far from 0.
    pub(super) fn to_pfa(self, document: &mut Document, scores: Json) -> Json {
        match self {
            Self::Identity => scores,
            Self::Exp => map(scores, build_pfa_exp(document, json!("x"))),
            Self::Logistic => {
                map(scores, json!({"/": [1.0, {"+": [1.0, build_pfa_exp(document, json!({"u-": "x"}))]}]}))
            }
            Self::Softmax => {
                let body = json!([
                    {"let": {"largest": {"a.max": "scores"}}},
                    {"let": {"terms": map(json!("scores"), json!({"m.exp": [{"-": ["x", "largest"]}]}))}},
                    {"let": {"total": {"a.sum": "terms"}}},
                    map(json!("terms"), json!({"/": ["x", "total"]})),
                ]);
                let row = array_of("double");
                document.call("softmax", json!({"params": [{"scores": row}], "ret": row, "do": body}), &[scores])
            }
        }
    }
}

fn apply_softmax<T: Real>(row: &mut [T]) {
    let max_score = row.iter().copied().fold(T::neg_infinity(), T::max);
    row.iter_mut().for_each(|x| *x = (*x - max_score).exp());
    let total = ndarray::aview1(row).sum();
    row.iter_mut().for_each(|x| *x /= total);
}

/// Titus fails if `m.exp` overflows. The product returns infinity in that range, and preserves NaN.
fn build_pfa_exp(document: &mut Document, exponent: Json) -> Json {
    let body = if_else(json!({">": ["x", f64::MAX.ln()]}), json!({"*": ["x", f64::MAX]}), json!({"m.exp": "x"}));
    document.call("exp", json!({"params": [{"x": "double"}], "ret": "double", "do": [body]}), &[exponent])
}
