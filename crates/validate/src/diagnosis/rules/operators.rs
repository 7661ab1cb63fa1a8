//! Tests operators whose semantics differ from those of the estimator that they are exported for.

use veronnx_onnx_ir::ops::ml::{Head, Linear, Lookup, Normalizer, OneHotEncoder, Svm, Transform, TreeEnsemble};
use veronnx_onnx_ir::ops::{ArgExtreme, Cast, Extreme, Norm, OperatorKind};
use veronnx_onnx_ir::view::NodeView;
use veronnx_onnx_ir::{NodeLabel, Tensor, Value};

use crate::diagnosis::cause::Cause;
use crate::diagnosis::context::DiagnosisContext;
use crate::diagnosis::finding::{Finding, FindingKind, format_indices};
use crate::diagnosis::repair::attributes::set_post_transform;
use crate::diagnosis::repair::nodes::{
    UNKNOWN_CATEGORY, map_fractions_to_unknown, replace_max_normalizer, swap_score_columns,
};
use crate::features::{Scalar, replace_elements};

/// The values of `post_transform` that are tested as a replacement.
const COMMON_TRANSFORMS: [Transform; 3] = [Transform::None, Transform::Softmax, Transform::Logistic];

pub(super) fn find_causes(context: &DiagnosisContext<'_>) -> Vec<Cause> {
    let nodes = context.graph.nodes();
    let causes = [
        nodes.iter().find_map(|node| detect_wrong_post_transform(context, node)),
        detect_swapped_scores(context),
        nodes.iter().find_map(|node| detect_signed_maximum(context, node)),
        detect_truncated_categories(context),
    ];
    causes.into_iter().flatten().collect()
}

/// Returns the head of `node`, if it is a tree ensemble, a linear model or an SVM.
fn get_head<'a>(node: &'a NodeView<'_>) -> Option<&'a Head> {
    node.downcast::<TreeEnsemble>()
        .map(|ensemble| &ensemble.head)
        .or_else(|| node.downcast::<Linear>().map(|linear| &linear.head))
        .or_else(|| node.downcast::<Svm>().map(|svm| &svm.head))
}

fn has_two_columns(tensor: &Tensor) -> bool {
    matches!(tensor.shape(), [_, 2])
}

fn detect_wrong_post_transform(context: &DiagnosisContext<'_>, node: &NodeView<'_>) -> Option<Cause> {
    let current_transform = get_head(node)?.transform;
    let (current_name, _) = Transform::CHOICES.into_iter().find(|&(_, transform)| transform == current_transform)?;
    // The rules on outputs detect an absent transform. They also detect a doubled margin, which is the only difference
    // between SOFTMAX and LOGISTIC for two classes.
    let is_binary = context.get_tensor(node.outputs().last()?).is_some_and(has_two_columns);
    if current_transform == Transform::None || (current_transform == Transform::Logistic && is_binary) {
        return None;
    }

    for (choice_index, (name, transform)) in Transform::CHOICES.into_iter().enumerate() {
        if transform == current_transform || !COMMON_TRANSFORMS.contains(&transform) {
            continue;
        }
        let repair = set_post_transform(node.output(0)?, choice_index);
        if context.test_repair(&repair).is_some_and(|failing_rows| failing_rows.is_empty()) {
            let label = node.label();
            let message = format!(
                "{label} has post_transform {current_name}. With {name}, every row matches: \
                 the raw scores and the labels agree"
            );
            let finding = Finding::new(FindingKind::PostTransform, context.failing_rows.iter().copied(), message);
            return Some(Cause::new(finding.with_node(label)).with_repairs([repair]));
        }
    }
    None
}

/// Converters and runtimes disagree on the order of the two scores of a binary classifier.
fn detect_swapped_scores(context: &DiagnosisContext<'_>) -> Option<Cause> {
    let mut labels = Vec::new();
    let mut overrides = Vec::new();
    for node in context.graph.nodes() {
        if get_head(node).is_some_and(|head| head.labels.is_some())
            && let Some(score_name) = node.output(1)
            && let Some(scores) = context.get_tensor(score_name).filter(|scores| has_two_columns(scores))
            && let Ok(swapped_scores) = scores.take(1, &[1, 0])
        {
            labels.push(node.label());
            overrides.push((score_name, Value::from(swapped_scores)));
        }
    }
    let first_label = labels.first()?;
    if !context.test_overrides(&overrides)?.is_empty() {
        return None;
    }

    let score_names: Vec<_> = overrides.iter().map(|&(name, _)| name.to_owned()).collect();
    let classifiers = if labels.len() > 1 { format!("each {}", first_label.op_type) } else { first_label.to_string() };
    let message = format!(
        "with the two score columns of {classifiers} swapped, every row matches: they are in reverse order, so {}",
        describe_swap_effect(context, &score_names[0])
    );
    let finding = Finding::new(FindingKind::SwappedColumns, context.failing_rows.iter().copied(), message);
    let repair = swap_score_columns(score_names, &classifiers);
    Some(Cause::new(finding.with_node(first_label.clone())).with_repairs([repair]))
}

/// Describes how the swapped columns of `score_name` affect the nodes downstream.
fn describe_swap_effect(context: &DiagnosisContext<'_>, score_name: &str) -> String {
    let mut dependent_names = vec![score_name];
    let mut downstream_nodes = Vec::new();
    for node in context.graph.nodes() {
        if node.input(0).is_some_and(|name| dependent_names.contains(&name)) {
            dependent_names.extend(node.outputs().iter().map(String::as_str));
            downstream_nodes.push(node);
        }
    }

    let selection_node = downstream_nodes
        .iter()
        .find(|node| node.operator().is_some_and(|operator| operator.kind() == OperatorKind::Selection));
    let Some(selection_node) = selection_node else {
        return "the first column holds the second class's score".to_owned();
    };
    let has_arg_max = downstream_nodes
        .iter()
        .any(|node| node.downcast::<ArgExtreme>().is_some_and(|operator| operator.extreme == Extreme::Largest));
    let label_effect = if has_arg_max { ", and ArgMax the least likely class" } else { "" };
    format!("{} selects the other class's score{label_effect}", selection_node.label())
}

fn compute_max_magnitude(row: &[f64]) -> f64 {
    row.iter().fold(0.0, |maximum: f64, number| maximum.max(number.abs()))
}

fn detect_signed_maximum(context: &DiagnosisContext<'_>, node: &NodeView<'_>) -> Option<Cause> {
    if node.downcast::<Normalizer>()?.norm != Norm::Max {
        return None;
    }
    let (_, input) = context.get_first_input(node)?;
    let output_name = node.output(0)?;
    let numbers = input.to_numbers::<f64>().ok()?;
    let width = *input.shape().last().filter(|&&width| width > 0)?;

    let mut normalized = Vec::new();
    for row in numbers.chunks(width) {
        let divisor = compute_max_magnitude(row);
        normalized.extend(row.iter().map(|&number| if number == 0.0 { 0.0 } else { number / divisor }));
    }
    let output_type = context.get_tensor(output_name)?.element_type();
    let normalized = Tensor::new(input.shape(), normalized).ok()?.cast(output_type).ok()?;

    let rows = context.find_repaired_rows(&context.test_overrides(&[(output_name, normalized.into())])?)?;
    let has_negative_extreme =
        |&row: &usize| numbers.chunks(width).nth(row).is_some_and(|row| !row.contains(&compute_max_magnitude(row)));
    if !rows.iter().all(has_negative_extreme) {
        return None;
    }

    let label = node.label();
    let message = format!(
        "{}: the element of largest magnitude is negative. {label} divides by max(x), as ONNX defines MAX; \
         the expected values are divided by max|x|",
        format_indices("row", &rows)
    );
    let finding = Finding::new(FindingKind::SignedMaximum, rows, message).with_node(label);
    Some(Cause::new(finding).with_static_evidence(true).with_repairs([replace_max_normalizer(output_name)]))
}

/// A non-integer element that `node` converts to an integer.
struct Truncation {
    row: usize,
    node: NodeLabel,
    formatted_value: String,
    category: f64,
}

/// If `node` is an encoder, returns the node that truncates its categories: a Cast to an integer, or OneHotEncoder.
fn find_truncating_node<'a>(context: &'a DiagnosisContext<'a>, node: &'a NodeView<'a>) -> Option<&'a NodeView<'a>> {
    if !node.is::<OneHotEncoder>() && !node.is::<Lookup>() {
        return None;
    }
    let (input_name, input) = context.get_first_input(node)?;
    if input.element_type().is_integer() {
        context.graph.find_producer(input_name).filter(|producer| producer.is::<Cast>())
    } else {
        node.is::<OneHotEncoder>().then_some(node)
    }
}

/// Truncation turns 1.5 into the category 1, and NaN into an arbitrary category.
fn detect_truncated_categories(context: &DiagnosisContext<'_>) -> Option<Cause> {
    let mut overrides = Vec::new();
    let mut truncations = Vec::new();
    let mut truncating_nodes = Vec::new();
    for node in context.graph.nodes().iter().filter_map(|node| find_truncating_node(context, node)) {
        let Some((input_name, input)) = context.get_first_input(node) else { continue };
        if overrides.iter().any(|(name, _)| *name == input_name) {
            continue;
        }
        let Ok(numbers) = input.to_numbers::<f64>() else { continue };
        if input.element_type().is_float() {
            truncating_nodes.push((node.output(0)?.to_owned(), input.element_type()));
        }

        let mut replacements = Vec::new();
        for (index, number) in numbers.iter().enumerate().filter(|(_, number)| number.fract() != 0.0) {
            replacements.push((index, Scalar::Number(UNKNOWN_CATEGORY)));
            truncations.push(Truncation {
                row: index / input.row_len(),
                node: node.label(),
                formatted_value: input.format_element_compact(index),
                category: number.trunc(),
            });
        }
        overrides.push((input_name, replace_elements(input, replacements).ok()?.into()));
    }
    if truncations.is_empty() {
        return None;
    }

    let rows = context.find_repaired_rows(&context.test_overrides(&overrides)?)?;
    let Truncation { node, formatted_value, category, .. } =
        truncations.into_iter().find(|truncation| truncation.row == rows[0])?;
    let result =
        if category.is_finite() { format!("the category {category}") } else { "an arbitrary integer".to_owned() };
    let message = format!(
        "{}: {formatted_value} is expected to be an unknown category, but {node} truncates it to {result}",
        format_indices("row", &rows)
    );
    let finding = Finding::new(FindingKind::TruncatedCategory, rows, message).with_node(node);
    Some(Cause::new(finding).with_static_evidence(true).with_repairs([map_fractions_to_unknown(truncating_nodes)]))
}
