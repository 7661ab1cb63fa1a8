//! Template contexts for results, diagnoses and scenarios.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value as Json, json};
use veronnx_validate::grouping::group_by_key;
use veronnx_validate::text::format_difference;
use veronnx_validate::{Diagnosis, Status, ValidationResult};

use super::charts::ScalingCharts;
use super::headline::describe_failure;
use crate::profile::sum_run_seconds;

/// The display category of a result, in display order. It serializes to the name of a CSS class.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Category {
    Failed,
    #[serde(rename = "known")]
    KnownFailure,
    Passed,
    Skipped,
}

impl Category {
    pub fn from_result(result: &ValidationResult) -> Self {
        if result.fails_run() {
            Self::Failed
        } else if result.status.is_failure() {
            Self::KnownFailure
        } else if result.status.is_success() {
            Self::Passed
        } else {
            Self::Skipped
        }
    }
}

pub(super) fn create_result_views<'a>(results: impl IntoIterator<Item = &'a ValidationResult>) -> Vec<Json> {
    results.into_iter().map(create_result_view).collect()
}

fn create_result_view(result: &ValidationResult) -> Json {
    let comparison = result.comparison.as_ref();
    let node_times: Vec<_> = result.node_times.iter().filter(|node| !node.is_compilation()).collect();
    json!({
        "scenario": result.scenario,
        "estimator": result.estimator(),
        "backend": result.is_recorded().then_some(&result.backend.name),
        "optimized": result.optimized,
        "status": result.status,
        "category": Category::from_result(result),
        "stage": result.stage,
        "cause": result.cause,
        "expectation_reason": result.expectation_reason(),
        "conclusions": result.diagnosis.as_ref().map(Diagnosis::format_conclusions).unwrap_or_default(),
        "coverage": result.coverage.as_ref().map(ToString::to_string),
        "grade": comparison.map(|comparison| comparison.grade),
        "rel_diff": comparison.map(|comparison| format_difference(comparison.rel_diff)),
        "max_rel_diff": comparison.map(|comparison| format_difference(comparison.max_rel_diff)),
        "load_seconds": result.load_seconds,
        "run_seconds": result.run_seconds.map(|timing| timing.median),
        "placements": result.placements.as_ref().map(ToString::to_string),
        "node_times": node_times,
        "total_node_seconds": sum_run_seconds(&result.node_times),
    })
}

/// Returns one view for each distinct diagnosis of `results`, with the backends to which it applies.
pub(super) fn create_diagnosis_views<'a>(results: impl IntoIterator<Item = &'a ValidationResult>) -> Vec<Json> {
    let diagnoses = results.into_iter().filter_map(|result| Some((&result.backend.name, result.diagnosis.as_ref()?)));
    let mut views = Vec::new();
    for group in group_by_key(diagnoses, |(_, diagnosis)| diagnosis.format_conclusions()) {
        let (_, diagnosis) = group[0];
        let backends: BTreeSet<_> = group.iter().map(|(backend, _)| backend).collect();
        let findings: Vec<_> = diagnosis
            .findings
            .iter()
            .map(|finding| json!({ "message": finding.format_message(), "fix": finding.format_fix() }))
            .collect();
        views.push(json!({
            "backends": backends,
            "fault_source": diagnosis.fault_source,
            "reason": diagnosis.reason,
            "findings": findings,
            "worst_rows": diagnosis.worst_rows,
        }));
    }
    views
}

/// All `results` belong to one scenario.
pub(super) fn create_scenario_view(results: &[&ValidationResult]) -> Json {
    let mismatch = results.iter().find(|result| result.status == Status::Differs && result.expectation.is_none());
    json!({
        "summary": mismatch.map(|result| describe_failure(result, results)),
        "results": create_result_views(results.iter().copied()),
        "diagnoses": create_diagnosis_views(results.iter().copied()),
        "scaling": ScalingCharts::new(results),
    })
}
