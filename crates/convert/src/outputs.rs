//! Computes the outputs of a model from the raw scores of a booster.

use veronnx_onnx_ir::{ElementType, Error, Result, Tensor};

use crate::booster::{Booster, Task};
use crate::graph::{Graph, Output, Value};
use crate::options::Options;

/// Adds the link function and the labels to `graph`, and returns the outputs that `options` select.
pub(crate) fn write_outputs(
    graph: &mut Graph,
    booster: &Booster,
    scores: Value,
    options: &Options,
) -> Result<Vec<Output>> {
    let predictions = booster.link.apply(graph, scores)?;
    let score_width = Some(booster.score_count);
    let (probabilities, class_indices) = match booster.task {
        Task::Regression => {
            let name = if options.embedded { "predictions" } else { "variable" };
            let value = if options.raw_scores { scores } else { predictions };
            return Ok(vec![Output { name, value, width: score_width }]);
        }
        Task::Binary { raw_threshold } => {
            let probabilities = expand_binary_column(graph, predictions, 1.0)?;
            let class_indices = match raw_threshold {
                Some(threshold) => compare_with_threshold(graph, scores, threshold)?,
                None => select_largest(graph, probabilities),
            };
            (probabilities, class_indices)
        }
        Task::MultiClass => (predictions, select_largest(graph, predictions)),
        Task::MultiClassByScore => (predictions, select_largest(graph, scores)),
        Task::MultiLabel { raw_threshold } => {
            let is_predicted = match raw_threshold {
                Some(threshold) => graph.apply_scalar("Greater", scores, threshold)?,
                None => graph.apply_scalar("Greater", predictions, 0.5)?,
            };
            (predictions, graph.cast(is_predicted, ElementType::I64))
        }
    };

    let is_binary = matches!(booster.task, Task::Binary { .. });
    let class_count = if is_binary { 2 } else { booster.score_count };
    let label_width = score_width.filter(|_| matches!(booster.task, Task::MultiLabel { .. }));
    if options.embedded {
        return Ok(vec![
            Output { name: "class_indices", value: class_indices, width: label_width },
            Output { name: "probabilities", value: probabilities, width: Some(class_count) },
            Output { name: "decision_scores", value: scores, width: score_width },
        ]);
    }

    let labels = match &booster.class_labels {
        Some(class_labels) if label_width.is_none() => look_up_labels(graph, class_labels, class_count, class_indices)?,
        _ => class_indices,
    };
    let class_scores = if !options.raw_scores {
        probabilities
    } else if is_binary {
        expand_binary_column(graph, scores, 0.0)?
    } else {
        scores
    };
    Ok(vec![
        Output { name: "label", value: labels, width: label_width },
        Output { name: "probabilities", value: class_scores, width: Some(class_count) },
    ])
}

/// Converts the `column` of the second class to the two columns `[sum - column, column]`.
fn expand_binary_column(graph: &mut Graph, column: Value, sum: f64) -> Result<Value> {
    let sum = graph.add_numbers(&[], vec![sum], column.element_type)?;
    let complement = graph.add_node("Sub", &[sum, column]);
    Ok(graph.concatenate(&[complement, column]))
}

/// Returns the index of the largest element of each row, and the first in a tie.
fn select_largest(graph: &mut Graph, matrix: Value) -> Value {
    graph.add_node_with_attributes("ArgMax", &[matrix], [("axis", 1.into()), ("keepdims", 0.into())])
}

/// Returns a vector that is 1 where the only column of `scores` exceeds `threshold`, and 0 elsewhere.
fn compare_with_threshold(graph: &mut Graph, scores: Value, threshold: f64) -> Result<Value> {
    let is_above = graph.apply_scalar("Greater", scores, threshold)?;
    let class_indices = graph.cast(is_above, ElementType::I64);
    let axes = graph.add_constant(Tensor::vector(vec![1i64]));
    Ok(graph.add_node("Squeeze", &[class_indices, axes]))
}

fn look_up_labels(graph: &mut Graph, labels: &Tensor, class_count: usize, class_indices: Value) -> Result<Value> {
    if labels.len() != class_count {
        return Err(Error::mismatch("number of class labels", class_count, labels.len()));
    }
    if labels.values::<i64>().is_ok_and(|labels| labels.iter().copied().eq(0..class_count as i64)) {
        return Ok(class_indices);
    }
    let labels = graph.add_constant(labels.clone());
    Ok(graph.add_node("Gather", &[labels, class_indices]))
}
