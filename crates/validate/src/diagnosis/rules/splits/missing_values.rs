//! Detects trees that were exported without their directions for missing values.

use veronnx_onnx_ir::Value;
use veronnx_onnx_ir::forest::SplitCondition;

use super::ensemble::{EnsembleRun, SplitVisit, format_feature};
use crate::diagnosis::cause::Cause;
use crate::diagnosis::finding::{Finding, FindingKind, format_indices};
use crate::diagnosis::repair::attributes::{MISSING_VALUE_ATTRIBUTE, route_missing_values_to_true_child};

pub(super) fn detect_missing_value_direction(ensemble: &EnsembleRun<'_>) -> Option<Cause> {
    if ensemble.forest.branches().iter().any(|branch| branch.nan_is_true) {
        return None;
    }
    let context = ensemble.context;
    let is_nan_tested = |row: usize| find_nan_visit(ensemble, row).is_some();
    let rows: Vec<_> = context.failing_rows.iter().copied().filter(|&row| is_nan_tested(row)).collect();
    let first_row = *rows.first()?;

    // Negative infinity takes the true branch of each `<=` test.
    let remaining_failures = context.test_overrides(&replace_nan(ensemble, f64::NEG_INFINITY)?)?;
    let repaired_row = rows.iter().copied().find(|row| !remaining_failures.contains(row));
    let only_nan_rows_fail = rows.len() == context.failing_rows.len() && !(0..ensemble.row_count()).all(is_nan_tested);
    if repaired_row.is_none() && !only_nan_rows_fail {
        return None;
    }

    let split = ensemble.describe_split(find_nan_visit(ensemble, repaired_row.unwrap_or(first_row))?);
    let label = ensemble.node.label();
    let message = format!(
        "{}: a split tests NaN, and {MISSING_VALUE_ATTRIBUTE} is 0 everywhere in {label}. \
         In row {}, {} is NaN and takes the false branch of tree {} node {}{}",
        format_indices("row", &rows),
        split.row,
        format_feature(&split),
        split.tree,
        split.node,
        if repaired_row.is_some() { "; with NaN on the true branch the row matches" } else { "" },
    );
    let finding = Finding::new(FindingKind::MissingValueDirection, rows, message).with_node(label).with_split(split);
    let repair = ensemble.node.output(0).map(route_missing_values_to_true_child);
    Some(Cause::new(finding).with_static_evidence(is_nan_routed_as_specified(ensemble)).with_repairs(repair))
}

fn find_nan_visit(ensemble: &EnsembleRun<'_>, row: usize) -> Option<SplitVisit> {
    ensemble.list_visits(row).into_iter().find(|visit| visit.value.is_nan())
}

fn replace_nan<'a>(ensemble: &'a EnsembleRun<'_>, replacement: f64) -> Option<[(&'a str, Value); 1]> {
    let nan_indices = (0..ensemble.features.len()).filter(|&index| ensemble.features[index].is_nan());
    ensemble.override_features(nan_indices.map(|index| (index, replacement)))
}

/// Returns whether the runtime treats NaN like infinity, which takes the false branch of every split.
fn is_nan_routed_as_specified(ensemble: &EnsembleRun<'_>) -> bool {
    let context = ensemble.context;
    if !ensemble
        .forest
        .branches()
        .iter()
        .all(|branch| matches!(branch.condition, SplitCondition::LessOrEqual(_) | SplitCondition::Less(_)))
    {
        return false;
    }
    replace_nan(ensemble, f64::INFINITY)
        .and_then(|overrides| context.data_set.run_with_overrides(&context.execution, &overrides))
        .is_some_and(|outputs| context.data_set.outputs_agree(context.outputs, &outputs))
}
