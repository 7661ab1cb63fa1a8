//! Detects an output that has the expected values in a different shape or column order, or under other labels.

use std::collections::BTreeMap;

use veronnx_onnx_ir::{Fact, Tensor, Value};

use crate::compare::{Comparison, OutputPair, PassCriterion, to_matrix};
use crate::diagnosis::cause::Cause;
use crate::diagnosis::context::DiagnosisContext;
use crate::diagnosis::finding::{Finding, FindingKind, format_indices};
use crate::diagnosis::repair::Repair;
use crate::diagnosis::repair::attributes::rename_class_labels;
use crate::diagnosis::repair::outputs::{append_reshape, reorder_columns, select_columns};
use crate::features::format_element;
use crate::text::format_list;

/// The columns of wider outputs are not matched.
const MAX_COLUMNS: usize = 256;
/// With fewer rows per label, two label vectors are often permutations of each other by chance.
const MIN_ROWS_PER_LABEL: usize = 3;

struct LayoutMismatch {
    kind: FindingKind,
    description: String,
    repair: Option<Repair>,
}

pub(super) fn find_cause(context: &DiagnosisContext<'_>, output: OutputPair<'_>) -> Option<Cause> {
    let expected = to_matrix(output.expected)?;
    let actual = to_matrix(output.actual)?;
    let LayoutMismatch { kind, description, repair } = detect_wrong_shape(output.name, &expected, &actual)
        .or_else(|| detect_column_mismatch(context, output.name, &expected, &actual))
        .or_else(|| detect_permuted_labels(&expected, &actual))?;

    let mut rows = context.data_set.find_failing_output_rows(output);
    // An output of the wrong shape fails in every row.
    if rows.is_empty() {
        rows.extend(0..expected.row_count());
    }
    let finding = Finding::new(kind, rows, format!("output '{}': {description}", output.name));

    // If the model declares the wrong width, the runtime did not cause it.
    let signature = context.data_set.signature;
    let declared_fact = &signature.outputs[signature.output_index(output.name).ok()?].fact;
    let declared_width = declared_fact.tensor().ok().and_then(|fact| fact.dims.as_ref()?.get(1)?.size());
    let is_width_mismatch = matches!(kind, FindingKind::MissingColumns | FindingKind::ExtraColumns);
    let has_static_evidence = is_width_mismatch && declared_width.as_ref() == actual.shape().get(1);
    Some(Cause::new(finding).with_static_evidence(has_static_evidence).with_repairs(repair))
}

fn are_close(expected: &Tensor, actual: &Tensor) -> bool {
    Comparison::from_values("", &expected.clone().into(), &actual.clone().into(), PassCriterion::default()).passed
}

fn detect_wrong_shape(output_name: &str, expected: &Tensor, actual: &Tensor) -> Option<LayoutMismatch> {
    if expected.shape() == actual.shape() || are_close(expected, actual) {
        return None;
    }
    if !are_close(expected, &actual.reshape(expected.shape()).ok()?) {
        return None;
    }
    let expected_fact = Fact::from_value(&Value::from(expected.clone()));
    let actual_fact = Fact::from_value(&Value::from(actual.clone()));
    Some(LayoutMismatch {
        kind: FindingKind::Shape,
        description: format!("the values agree, but the type is {actual_fact} instead of {expected_fact}"),
        repair: Some(append_reshape(output_name, actual.element_type(), expected.shape())),
    })
}

fn split_into_columns(tensor: &Tensor) -> Option<Vec<Tensor>> {
    match *tensor.shape() {
        [_] => Some(vec![tensor.clone()]),
        [_, width @ ..=MAX_COLUMNS] => (0..width).map(|column| tensor.index_axis(1, column).ok()).collect(),
        _ => None,
    }
}

/// Returns for each column of `subset` the index of a distinct matching column in `superset`, preferring its own index.
fn match_columns(subset: &[Tensor], superset: &[Tensor]) -> Option<Vec<usize>> {
    let mut matches = Vec::new();
    for (index, column) in subset.iter().enumerate() {
        let mut candidates = [index].into_iter().chain(0..superset.len()).filter(|index| !matches.contains(index));
        matches.push(candidates.find(|&candidate| are_close(&superset[candidate], column))?);
    }
    Some(matches)
}

fn detect_column_mismatch(
    context: &DiagnosisContext<'_>,
    output_name: &str,
    expected: &Tensor,
    actual: &Tensor,
) -> Option<LayoutMismatch> {
    let expected_columns = split_into_columns(expected)?;
    let actual_columns = split_into_columns(actual)?;
    let has_extra_columns = actual_columns.len() > expected_columns.len();
    let (subset, superset) =
        if has_extra_columns { (&expected_columns, &actual_columns) } else { (&actual_columns, &expected_columns) };

    let matches = match_columns(subset, superset).filter(|matches| !matches.is_empty())?;
    let is_prefix = matches.iter().copied().eq(0..matches.len());
    let unmatched: Vec<_> = (0..superset.len()).filter(|column| !matches.contains(column)).collect();
    if unmatched.is_empty() {
        return if is_prefix { None } else { Some(describe_permutation(output_name, &matches)) };
    }

    let summary = format!(
        "the graph returns {} columns where {} are expected; {}{} agree",
        actual_columns.len(),
        expected_columns.len(),
        if is_prefix { "the first " } else { "" },
        matches.len()
    );
    let unmatched_list = format_indices("column", &unmatched);
    if has_extra_columns {
        return Some(LayoutMismatch {
            kind: FindingKind::ExtraColumns,
            description: format!("{summary}, and the others are unexpected: {unmatched_list}"),
            repair: Some(select_columns(output_name, actual.element_type(), matches)),
        });
    }
    let are_indicators = unmatched.iter().all(|&column| is_missing_value_indicator(context, &expected_columns[column]));
    let absent_columns = if are_indicators { "missing-value indicators" } else { "others" };
    let description = format!("{summary}, and the {absent_columns} are absent: {unmatched_list}");
    Some(LayoutMismatch { kind: FindingKind::MissingColumns, description, repair: None })
}

/// `permutation` has the index of the expected column for each actual column.
fn describe_permutation(output_name: &str, permutation: &[usize]) -> LayoutMismatch {
    let order = format_list(permutation.len(), 12, |index| permutation[index].to_string());
    let mut inverse_permutation: Vec<_> = (0..permutation.len()).collect();
    inverse_permutation.sort_by_key(|&column| permutation[column]);
    LayoutMismatch {
        kind: FindingKind::SwappedColumns,
        description: format!("the columns are permuted: the graph returns the expected columns {order}"),
        repair: Some(reorder_columns(output_name, inverse_permutation)),
    }
}

/// Returns whether `output_column` is 1 where one input column is NaN, and 0 elsewhere.
fn is_missing_value_indicator(context: &DiagnosisContext<'_>, output_column: &Tensor) -> bool {
    let Some(table) = context.data_set.feature_table() else { return false };
    let Ok(indicators) = output_column.to_numbers::<f64>() else { return false };
    if indicators.len() != table.row_count {
        return false;
    }
    let is_missing = |row, column| table.get_number(row, column).is_some_and(f64::is_nan);
    let has_missing_values = |column| (0..table.row_count).any(|row| is_missing(row, column));
    let is_indicated = |column| (0..table.row_count).all(|row| indicators[row] == f64::from(is_missing(row, column)));
    table.columns().any(has_missing_values) && table.columns().any(is_indicated)
}

fn detect_permuted_labels(expected: &Tensor, actual: &Tensor) -> Option<LayoutMismatch> {
    if actual.element_type().is_float() || expected.len() != actual.len() {
        return None;
    }
    let expected_by_actual = find_label_bijection(expected, actual)?;
    let label_count = expected_by_actual.len();
    if label_count < 2 || actual.len() < MIN_ROWS_PER_LABEL * label_count {
        return None;
    }

    let substitutions: Vec<_> = expected_by_actual
        .iter()
        .filter(|(actual_label, expected_label)| actual_label != expected_label)
        .map(|(actual_label, expected_label)| format!("{actual_label} for {expected_label}"))
        .collect();
    if substitutions.is_empty() {
        return None;
    }
    let substitution_list = format_list(substitutions.len(), 8, |index| substitutions[index].clone());
    let renames =
        (0..actual.len()).map(|index| (actual.format_element(index), expected.format_element(index))).collect();
    Some(LayoutMismatch {
        kind: FindingKind::PermutedLabels,
        description: format!("the labels are permuted: the graph always returns {substitution_list}"),
        repair: Some(rename_class_labels(renames)),
    })
}

/// Maps each actual label to its expected label, both formatted, if that mapping is one-to-one.
fn find_label_bijection(expected: &Tensor, actual: &Tensor) -> Option<BTreeMap<String, String>> {
    let mut expected_by_actual = BTreeMap::new();
    let mut actual_by_expected = BTreeMap::new();
    for index in 0..actual.len() {
        let expected_label = format_element(expected, index);
        let actual_label = format_element(actual, index);
        if *expected_by_actual.entry(actual_label.clone()).or_insert(expected_label.clone()) != expected_label
            || *actual_by_expected.entry(expected_label).or_insert(actual_label.clone()) != actual_label
        {
            return None;
        }
    }
    Some(expected_by_actual)
}
