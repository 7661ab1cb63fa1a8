//! The index of the largest score in a row. A tie selects the lowest index, and NaN is treated as negative infinity.

use serde_json::{Value as Json, json};

use crate::onnx::{Graph, Variable};
use crate::pfa::expression::{if_else, map, number, wrap_in_row};
use crate::{Column, Precision, Real, Result};

pub(super) fn find_in_row<T: Real>(row: impl IntoIterator<Item = T>) -> usize {
    let keep_larger = |best: (usize, T), next: (usize, T)| if next.1 > best.1 { next } else { best };
    row.into_iter().enumerate().fold((0, T::neg_infinity()), keep_larger).0
}

pub(super) fn find_in_rows<T: Real>(scores: &[T], width: usize) -> Vec<usize> {
    scores.chunks_exact(width).map(|row| find_in_row(row.iter().copied())).collect()
}

pub(super) fn to_onnx(graph: &mut Graph, precision: Precision, scores: Variable) -> Variable {
    // ONNX does not specify how ArgMax treats NaN.
    let is_nan = graph.add_node("IsNaN", &[scores]);
    let lowest = graph.add_vector(precision, &[f64::NEG_INFINITY]);
    let scores_without_nan = graph.add_node("Where", &[is_nan, lowest, scores]);
    graph.add_node_with_attributes("ArgMax", &[scores_without_nan], [("axis", 1.into())])
}

pub(super) fn to_pfa(scores: Json) -> Json {
    json!({"a.argmax": [map(scores, if_else(json!({"impute.isnan": "x"}), number(f64::NEG_INFINITY), json!("x")))]})
}

/// Returns `indices` as an `i64` column.
pub(super) fn build_index_column(indices: &[usize]) -> Result<Column> {
    Column::new(1, indices.iter().map(|&index| index as i64).collect())
}

pub(super) fn build_pfa_index_column(index: Json) -> Json {
    wrap_in_row("long", json!({"cast.long": [index]}))
}
