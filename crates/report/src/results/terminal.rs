//! Formats a report for a terminal.

use std::fmt::{self, Formatter};

use veronnx_validate::bench::BATCH_SIZES;
use veronnx_validate::grouping::group_by_key;
use veronnx_validate::text::{escape_control_characters, format_count, format_difference};
use veronnx_validate::{Report, Status, ValidationResult};

use super::headline::Headline;
use super::speedups::summarize_speedups;
use super::summary::{format_criteria, format_status_counts};
use crate::format::{format_duration, format_optional, format_speedup};
use crate::profile::format_node_table;
use crate::text_table::format_table;

/// The number of known failures, and of unrecorded scenarios, that are listed unless the output is verbose.
const MAX_ACCEPTED_ENTRIES: usize = 3;

/// Formats the verdict, the failures, any requested timings, and one line per backend.
///
/// `verbose` adds the table of all results, and lists every known failure and unrecorded scenario.
pub fn format_text(report: &Report, verbose: bool) -> String {
    fmt::from_fn(|f| write_report(f, report, verbose)).to_string()
}

fn write_report(f: &mut Formatter<'_>, report: &Report, verbose: bool) -> fmt::Result {
    writeln!(f, "{}\n", escape_control_characters(&Headline::new(report).to_string()))?;

    let (failing_results, accepted_results): (Vec<_>, Vec<_>) =
        report.results.iter().partition(|result| result.fails_run());
    let (inconclusive_results, failures): (Vec<_>, Vec<_>) =
        failing_results.into_iter().partition(|result| result.status == Status::Inconclusive);
    write_section(f, "Failures", failures, usize::MAX)?;
    write_section(f, "Inconclusive", inconclusive_results, usize::MAX)?;

    let max_entry_count = if verbose { usize::MAX } else { MAX_ACCEPTED_ENTRIES };
    let known_failures = accepted_results.iter().copied().filter(|result| result.status.is_failure());
    write_section(f, "Known failures", known_failures, max_entry_count)?;
    let unrecorded_results = accepted_results.iter().copied().filter(|result| !result.is_recorded());
    write_section(f, "Not recorded", unrecorded_results, max_entry_count)?;

    let results: Vec<_> = report.recorded_results().collect();
    if verbose && !results.is_empty() {
        writeln!(f, "{}\n", format_result_table(&results))?;
    }
    for result in results.iter().filter(|result| !result.node_times.is_empty()) {
        writeln!(f, "Nodes of {} on {}:", escape_control_characters(&result.scenario), format_backend_label(result))?;
        writeln!(f, "{}\n", format_node_table(&result.node_times, usize::MAX, usize::MAX))?;
    }
    write_batch_timings(f, &results)?;
    write_mean_speedups(f, &results)?;
    write_summary(f, report)
}

/// Lists `results` under `title`. The results of one scenario that have the same explanation share an entry.
fn write_section<'a>(
    f: &mut Formatter<'_>,
    title: &str,
    results: impl IntoIterator<Item = &'a ValidationResult>,
    max_entry_count: usize,
) -> fmt::Result {
    let groups = group_by_key(results, |result| (&result.scenario, format_explanation(result)));
    if groups.is_empty() {
        return Ok(());
    }
    writeln!(f, "{title}:")?;
    for group in groups.iter().take(max_entry_count) {
        write_entry(f, group)?;
    }
    if groups.len() > max_entry_count {
        writeln!(f, "  and {} more, which --verbose lists", groups.len() - max_entry_count)?;
    }
    writeln!(f)
}

/// All `results` belong to one scenario and have the same explanation.
fn write_entry(f: &mut Formatter<'_>, results: &[&ValidationResult]) -> fmt::Result {
    let first_result = results[0];
    write!(f, "  {}", escape_control_characters(&first_result.scenario))?;
    if first_result.is_recorded() {
        write!(f, " on {}", format_backend_labels(results))?;
    }
    if let Some(coverage) = &first_result.coverage
        && first_result.comparison.is_some()
    {
        write!(f, " [{}]", escape_control_characters(&coverage.to_string()))?;
    }
    writeln!(f)?;

    for line in format_explanation(first_result) {
        writeln!(f, "    {}", escape_control_characters(&line))?;
    }
    if let Some(diagnosis) = &first_result.diagnosis
        && first_result.fails_run()
    {
        for worst_row in &diagnosis.worst_rows {
            writeln!(f, "      {}", escape_control_characters(&worst_row.to_string()))?;
        }
    }
    Ok(())
}

/// Returns the lines that state the cause, the expectation and the diagnosis of `result`.
fn format_explanation(result: &ValidationResult) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(cause) = &result.cause {
        lines.push(match (result.status, result.stage) {
            (Status::Differs | Status::Inconclusive | Status::NotRecorded, _) | (_, None) => cause.clone(),
            (status, Some(stage)) => format!("{status} at stage {stage}: {cause}"),
        });
    }
    lines.extend(result.expectation_reason().map(str::to_owned));
    if let Some(diagnosis) = &result.diagnosis {
        // A known failure has already been investigated, so its findings are omitted.
        let max_line_count = if result.fails_run() { usize::MAX } else { 1 };
        lines.extend(diagnosis.format_conclusions().into_iter().take(max_line_count));
    }
    lines
}

fn format_backend_label(result: &ValidationResult) -> String {
    let suffix = if result.optimized { "" } else { " unoptimised" };
    format!("{}{suffix}", escape_control_characters(&result.backend.name))
}

/// A backend that has both an optimised and an unoptimised result appears once, without a suffix.
fn format_backend_labels(results: &[&ValidationResult]) -> String {
    let mut labels = Vec::new();
    for group in group_by_key(results, |result| &result.backend.name) {
        labels.push(match group[..] {
            [only_result] => format_backend_label(only_result),
            _ => escape_control_characters(&group[0].backend.name).into_owned(),
        });
    }
    labels.join(", ")
}

fn format_result_table(results: &[&ValidationResult]) -> String {
    let headings = [
        "scenario",
        "backend",
        "optimised",
        "status",
        "grade",
        ">rel_diff",
        ">max_rel_diff",
        ">rows",
        ">load",
        ">run",
        "nodes on device",
        "outputs",
    ];
    let rows = results.iter().map(|result| {
        let comparison = result.comparison.as_ref();
        [
            result.scenario.clone(),
            result.backend.name.clone(),
            if result.optimized { "yes" } else { "no" }.to_owned(),
            result.status.to_string(),
            format_optional(comparison.map(|comparison| comparison.grade)),
            format_optional(comparison.map(|comparison| format_difference(comparison.rel_diff))),
            format_optional(comparison.map(|comparison| format_difference(comparison.max_rel_diff))),
            format_optional(result.row_count),
            format_optional(result.load_seconds.map(format_duration)),
            format_optional(result.run_seconds.map(|timing| format_duration(timing.median))),
            format_optional(result.placements.as_ref()),
            format_optional(result.coverage.as_ref()),
        ]
    });
    format_table(headings, rows)
}

fn write_batch_timings(f: &mut Formatter<'_>, results: &[&ValidationResult]) -> fmt::Result {
    let mut rows = Vec::new();
    for result in results {
        for batch in result.batch_times() {
            let speedups: Vec<_> =
                batch.speedups.iter().map(|(peer, speedup)| format!("{peer} {}", format_speedup(speedup))).collect();
            rows.push([
                result.scenario.clone(),
                format_backend_label(result),
                batch.batch_size.to_string(),
                format_duration(batch.seconds.median),
                speedups.join(", "),
            ]);
        }
    }
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(f, "{}\n", format_table(["scenario", "backend", ">rows", ">median", "speed over"], rows))
}

fn write_mean_speedups(f: &mut Formatter<'_>, results: &[&ValidationResult]) -> fmt::Result {
    let summaries = summarize_speedups(results);
    if summaries.is_empty() {
        return Ok(());
    }
    let mut rows = Vec::new();
    for summary in &summaries {
        for (batch_size, speedup) in BATCH_SIZES.iter().zip(&summary.speedups) {
            let Some(speedup) = speedup else { continue };
            rows.push([
                summary.backend.to_owned(),
                summary.peer.to_owned(),
                batch_size.to_string(),
                format_speedup(speedup),
            ]);
        }
    }
    writeln!(f, "{}\n", format_table(["backend", "over", ">rows", "geometric mean (worst to best)"], rows))
}

fn write_summary(f: &mut Formatter<'_>, report: &Report) -> fmt::Result {
    if report.skipped_scenario_count > 0 {
        writeln!(f, "The run ended early, with {} untried.", format_count(report.skipped_scenario_count, "scenario"))?;
    }
    for line in format_criteria(report) {
        writeln!(f, "{line}")?;
    }
    for results in report.group_by_backend() {
        let name = escape_control_characters(&results[0].backend.name);
        let hardware = escape_control_characters(&results[0].backend.hardware);
        write!(f, "{name} ({hardware}): {}", format_status_counts(&results))?;

        let placements: Vec<_> = results.iter().flat_map(|result| &result.placements).collect();
        if !placements.is_empty() {
            let device_node_count: usize = placements.iter().map(|placements| placements.device_node_count).sum();
            let node_count: usize = placements.iter().map(|placements| placements.node_count).sum();
            write!(f, "; {device_node_count}/{node_count} nodes on the device")?;
        }
        writeln!(f)?;
    }
    Ok(())
}
