//! Builds the spreadsheets of a report.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use veronnx_validate::grouping::group_by_key;
use veronnx_validate::{Report, ValidationResult};

use super::operators::count_by_operator;
use crate::format::format_unquoted;
use crate::sheet::{Field, Record, Sheet, create_record};

/// Builds a sheet with one row per result.
pub(super) fn build_result_sheet(report: &Report) -> Sheet {
    Sheet::from_records(report.results.iter().map(|result| {
        let mut record = create_record([("scenario", Field::Text(result.scenario.clone()))]);
        record.extend(create_key_fields(result));
        record.extend(create_measurement_fields(result));
        record.extend(create_speed_fields(result));
        record
    }))
}

/// Builds a sheet with one row for the results that differ only in their opset, and one column per opset in
/// descending order.
pub(super) fn build_opset_sheet(report: &Report) -> Sheet {
    let opsets: BTreeSet<_> = report.results.iter().map(ValidationResult::opset).collect();
    let groups = group_by_key(&report.results, |result| {
        create_key_fields(result).iter().map(|(_, field)| field.to_text()).collect::<Vec<_>>()
    });
    Sheet::from_records(groups.into_iter().map(|mut results| {
        results.sort_by_key(|result| Reverse(result.opset()));
        let mut record = create_key_fields(results[0]);
        for &opset in opsets.iter().rev() {
            let heading = opset.map_or_else(|| "no opset".to_owned(), |opset| format!("opset {opset}"));
            let opset_results: Vec<_> = results.iter().copied().filter(|result| result.opset() == opset).collect();
            record.push((heading, create_outcome_field(&opset_results)));
        }
        record.push(("cause".to_owned(), Field::from_text(results.iter().find_map(|result| result.cause.as_ref()))));
        record.extend(create_speed_fields(results[0]));
        record
    }))
}

/// Builds a sheet with one row per operator type and backend.
pub(super) fn build_operator_sheet(report: &Report) -> Sheet {
    let results_by_backend = report.group_by_backend();
    let mut records = Vec::new();
    for (op_type, counts_by_backend) in count_by_operator(report) {
        for (counts, results) in counts_by_backend.into_iter().zip(&results_by_backend) {
            records.push(create_record([
                ("operator", Field::Text(op_type.to_owned())),
                ("backend", Field::Text(results[0].backend.name.clone())),
                ("scenarios", Field::from_count(Some(counts.scenario_count))),
                ("passed", Field::from_count(Some(counts.pass_count))),
                ("on_device", Field::from_count(counts.device_pass_count)),
                ("blamed", Field::from_count(Some(counts.fault_count))),
            ]));
        }
    }
    Sheet::from_records(records)
}

/// Returns the fields that distinguish `result` from the other results at the same opset.
fn create_key_fields(result: &ValidationResult) -> Record {
    let metadata = result.metadata.clone().unwrap_or_default();
    let converter_options: Vec<_> =
        metadata.converter_options.iter().map(|(name, value)| format!("{name}={}", format_unquoted(value))).collect();
    create_record([
        ("estimator", Field::Text(result.estimator().to_owned())),
        ("problem", Field::from_text(metadata.problem)),
        ("variant", Field::from_text(metadata.variant)),
        ("features", Field::from_count(metadata.feature_count)),
        ("dtype", Field::from_text(metadata.dtype)),
        ("options", Field::Text(converter_options.join(" "))),
        ("backend", Field::from_text(result.is_recorded().then_some(&result.backend.name))),
        ("optimized", Field::from_text(result.is_recorded().then_some(result.optimized))),
    ])
}

fn create_measurement_fields(result: &ValidationResult) -> Record {
    let comparison = result.comparison.as_ref();
    let diagnosis = result.diagnosis.as_ref();
    let placements = result.placements.as_ref();
    let statistics = result.statistics.as_ref();
    let forest = statistics.and_then(|statistics| statistics.forest);
    create_record([
        ("opset", Field::from_text(result.opset())),
        ("status", Field::Text(result.status.to_string())),
        ("stage", Field::from_text(result.stage)),
        ("grade", Field::from_text(comparison.map(|comparison| comparison.grade))),
        ("rel_diff", Field::from_number(comparison.map(|comparison| comparison.rel_diff))),
        ("max_rel_diff", Field::from_number(comparison.map(|comparison| comparison.max_rel_diff))),
        ("max_abs_diff", Field::from_number(comparison.map(|comparison| comparison.max_abs_diff))),
        ("differing_rows", Field::from_count(comparison.map(|comparison| comparison.differing_row_count))),
        ("rule", Field::from_text(result.pass_criterion)),
        ("cause", Field::from_text(result.cause.as_ref())),
        ("note", Field::from_text(result.expectation_reason())),
        ("blame", Field::from_text(diagnosis.map(|diagnosis| diagnosis.fault_source))),
        ("diagnosis", Field::from_text(diagnosis.map(|diagnosis| diagnosis.format_conclusions().join(" | ")))),
        ("rows", Field::from_count(result.row_count)),
        ("load_seconds", Field::from_number(result.load_seconds)),
        ("run_seconds", Field::from_number(result.run_seconds.map(|timing| timing.median))),
        ("hardware", Field::from_text(result.is_recorded().then_some(&result.backend.hardware))),
        ("nodes_on_device", Field::from_count(placements.map(|placements| placements.device_node_count))),
        ("nodes_planned", Field::from_count(placements.map(|placements| placements.node_count))),
        ("model_bytes", Field::from_count(statistics.map(|statistics| statistics.byte_count))),
        ("model_nodes", Field::from_count(statistics.map(|statistics| statistics.node_count))),
        ("trees", Field::from_count(forest.map(|forest| forest.tree_count))),
        ("leaves", Field::from_count(forest.map(|forest| forest.leaf_count))),
        ("depth", Field::from_count(forest.map(|forest| forest.depth))),
        ("outputs", Field::from_text(result.coverage.as_ref())),
    ])
}

fn create_speed_fields(result: &ValidationResult) -> Record {
    let mut record = Record::new();
    for batch in result.batch_times() {
        record.push((format!("seconds N={}", batch.batch_size), Field::Number(batch.seconds.median)));
        for (peer, speedup) in &batch.speedups {
            let heading = format!("speed over {peer} N={}", batch.batch_size);
            record.push((heading.clone(), Field::Number(speedup.median)));
            record.push((format!("{heading} low"), Field::Number(speedup.lower_bound)));
            record.push((format!("{heading} high"), Field::Number(speedup.upper_bound)));
        }
    }
    record
}

/// Joins the distinct outcomes of `results`.
fn create_outcome_field(results: &[&ValidationResult]) -> Field {
    let outcomes: BTreeSet<_> = results.iter().map(|result| result.format_outcome()).collect();
    let text = Vec::from_iter(outcomes).join(" // ");
    if results.iter().any(|result| result.is_recorded()) {
        Field::Outcome { text, is_success: results.iter().all(|result| result.status.is_success()) }
    } else {
        Field::Text(text)
    }
}
