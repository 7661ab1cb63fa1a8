//! Renders a report as HTML and as JUnit XML.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value as Json, json};
use veronnx_onnx_ir::Result;
use veronnx_validate::bench::BATCH_SIZES;
use veronnx_validate::grouping::group_by_key;
use veronnx_validate::{BackendInfo, Report, ValidationResult};

use super::charts::ScalingCharts;
use super::headline::Headline;
use super::operators::count_by_operator;
use super::speedups::summarize_speedups;
use super::summary::{format_criteria, format_status_counts};
use super::views::{Category, create_diagnosis_views, create_result_views, create_scenario_view};
use crate::templates::render_template;

/// Renders JUnit XML with one test suite per backend. Known failures and unrecorded scenarios are skipped tests.
pub fn render_junit(report: &Report) -> Result<String> {
    let groups = group_by_key(&report.results, |result| result.is_recorded().then_some(&result.backend.name));
    let suites: Vec<_> = groups.into_iter().map(create_result_views).collect();
    render_template("junit.xml", &json!({ "suites": suites }))
}

/// Renders the verdict, the failures and a table of results for a notebook, without scripts or a style sheet.
pub fn render_html_fragment(report: &Report) -> Result<String> {
    let context = json!({
        "headline": Headline::new(report),
        "results": create_result_views(&report.results),
        "diagnoses": create_diagnosis_views(&report.results),
        "criteria": format_criteria(report),
        "backends": create_backend_views(report),
    });
    render_template("fragment.html", &context)
}

/// Renders a self-contained HTML page.
pub fn render_html(report: &Report) -> Result<String> {
    let results: Vec<_> = report.results.iter().collect();

    let mut results_by_scenario = group_by_key(&report.results, |result| &result.scenario);
    results_by_scenario.sort_by_cached_key(|results| get_display_order(results));
    let mut failing_scenarios = Vec::new();
    let mut other_scenarios = Vec::new();
    for scenario_results in &results_by_scenario {
        let is_failing = scenario_results.iter().any(|result| result.fails_run());
        let views = if is_failing { &mut failing_scenarios } else { &mut other_scenarios };
        views.push(create_scenario_view(scenario_results));
    }

    let mut results_by_estimator = group_by_key(&report.results, |result| result.estimator());
    results_by_estimator.sort_by_key(|results| results[0].estimator());
    let speedup_plots = create_speedup_plots(&results, &results_by_estimator);
    results_by_estimator.sort_by_cached_key(|results| get_display_order(results));

    let context = json!({
        "version": report.veronnx_version,
        "skipped_scenario_count": report.skipped_scenario_count,
        "headline": Headline::new(report),
        "backends": create_backend_views(report),
        "criteria": format_criteria(report),
        "matrix": create_compatibility_matrix(report, &results_by_estimator),
        "operators": Vec::from_iter(count_by_operator(report)),
        "batch_sizes": BATCH_SIZES,
        "speedup_plots": speedup_plots,
        "scaling": ScalingCharts::new(&results),
        "failing_scenarios": failing_scenarios,
        "other_scenarios": other_scenarios,
    });
    render_template("report.html", &context)
}

/// Returns a sort key that orders the groups with failures first.
fn get_display_order(results: &[&ValidationResult]) -> Reverse<[bool; 3]> {
    let has_category = |category| results.iter().any(|result| Category::from_result(result) == category);
    Reverse([Category::Failed, Category::KnownFailure, Category::Passed].map(has_category))
}

fn create_backend_views(report: &Report) -> Vec<Json> {
    let mut views = Vec::new();
    for results in report.group_by_backend() {
        let BackendInfo { name, hardware } = &results[0].backend;
        views.push(json!({ "name": name, "hardware": hardware, "status_counts": format_status_counts(&results) }));
    }
    views
}

/// A column of the compatibility matrix.
#[derive(Serialize)]
struct MatrixColumn<'a> {
    #[serde(flatten)]
    backend: &'a BackendInfo,
    opset: Option<i64>,
}

/// Returns the opset of a scenario from a recorded sweep, since only a sweep has one estimator at several opsets.
fn get_sweep_opset(result: &ValidationResult) -> Option<i64> {
    result.metadata.as_ref().filter(|metadata| metadata.variant.is_some())?.opset
}

/// Creates a table with one row per estimator, and one column per backend and opset.
fn create_compatibility_matrix(report: &Report, results_by_estimator: &[Vec<&ValidationResult>]) -> Json {
    let opsets: BTreeSet<_> = report.recorded_results().map(get_sweep_opset).collect();
    let mut columns = Vec::new();
    for results in report.group_by_backend() {
        columns.extend(opsets.iter().rev().map(|&opset| MatrixColumn { backend: &results[0].backend, opset }));
    }
    let rows: Vec<_> = results_by_estimator.iter().map(|results| create_matrix_row(results, &columns)).collect();
    json!({ "columns": columns, "rows": rows })
}

/// All `results` belong to one estimator.
fn create_matrix_row(results: &[&ValidationResult], columns: &[MatrixColumn<'_>]) -> Json {
    let (recorded_results, unrecorded_results): (Vec<&ValidationResult>, Vec<&ValidationResult>) =
        results.iter().partition(|result| result.is_recorded());
    let mut entries = Vec::new();
    for column in columns {
        let mut column_results = recorded_results.clone();
        column_results.retain(|result| result.backend == *column.backend && get_sweep_opset(result) == column.opset);
        entries.push(json!({
            "backend": column.backend.name,
            "pass_count": column_results.iter().filter(|result| result.status.is_success()).count(),
            "result_count": column_results.len(),
            "category": column_results.iter().copied().map(Category::from_result).min(),
        }));
    }
    let categories: BTreeSet<_> = results.iter().copied().map(Category::from_result).collect();
    json!({
        "estimator": results[0].estimator(),
        "categories": categories,
        "entries": entries,
        "unrecorded_count": unrecorded_results.len(),
        "unrecorded_cause": unrecorded_results.first().map(|result| &result.cause),
    })
}

/// Creates one plot per pair of a backend and a peer, with the speed-ups over all `results` and for each estimator.
fn create_speedup_plots(results: &[&ValidationResult], results_by_estimator: &[Vec<&ValidationResult>]) -> Vec<Json> {
    let summaries_by_estimator: Vec<_> =
        results_by_estimator.iter().map(|results| (results[0].estimator(), summarize_speedups(results))).collect();
    let mut plots = Vec::new();
    for overall in summarize_speedups(results) {
        let mut rows = Vec::new();
        for (estimator, summaries) in &summaries_by_estimator {
            let summary =
                summaries.iter().find(|summary| summary.backend == overall.backend && summary.peer == overall.peer);
            if let Some(summary) = summary {
                rows.push(json!({ "estimator": estimator, "speedups": summary.speedups }));
            }
        }
        plots.push(json!({ "overall": overall, "rows": rows }));
    }
    plots
}
