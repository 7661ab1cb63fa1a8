//! The first line of every report: the verdict, its cause, and which outputs were compared.

use std::fmt::{self, Display};

use serde::Serialize;
use veronnx_validate::grouping::group_by_key;
use veronnx_validate::text::{format_count, format_list};
use veronnx_validate::{Comparison, Diagnosis, Expectation, FaultSource, Report, Status, ValidationResult};

/// The maximum number of scenarios whose outputs the headline names.
const MAX_NAMED_SCENARIOS: usize = 3;

#[derive(Serialize)]
pub(super) struct Headline {
    /// `PASS`, `FAIL` or `INCONCLUSIVE`.
    label: &'static str,
    css_class: &'static str,
    sentence: String,
    /// Which outputs were and were not compared, if that is known.
    coverage: Option<String>,
}

enum Label {
    Pass,
    Fail,
    Inconclusive,
}

impl Headline {
    pub fn new(report: &Report) -> Self {
        let results: Vec<_> = report.recorded_results().collect();
        let (label, clause) = describe_verdict(report, &results);
        let (label, css_class) = match label {
            Label::Pass => ("PASS", "passed"),
            Label::Fail => ("FAIL", "failed"),
            Label::Inconclusive => ("INCONCLUSIVE", "known"),
        };
        Self { label, css_class, sentence: clause + ".", coverage: describe_coverage(&results) }
    }
}

impl Display for Headline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.label, self.sentence)?;
        if let Some(coverage) = &self.coverage {
            write!(f, " [{coverage}]")?;
        }
        Ok(())
    }
}

/// `results` are the recorded results of `report`.
fn describe_verdict(report: &Report, results: &[&ValidationResult]) -> (Label, String) {
    let (inconclusive_results, failures): (Vec<&ValidationResult>, Vec<&ValidationResult>) =
        results.iter().filter(|result| result.fails_run()).partition(|result| result.status == Status::Inconclusive);
    let recording_regression = report.results.iter().find(|result| !result.is_recorded() && result.fails_run());
    let scenario_count = count_scenarios(results);

    if !failures.is_empty() {
        let mut clause = describe_first_failure(&failures, "failed", scenario_count);
        if !inconclusive_results.is_empty() {
            let inconclusive_count = count_scenarios(&inconclusive_results);
            clause += &format!("; {} could not be compared", format_count(inconclusive_count, "scenario"));
        }
        (Label::Fail, clause)
    } else if let Some(result) = recording_regression {
        (Label::Fail, format!("{}: {}", result.scenario, describe_failure(result, &[result])))
    } else if !inconclusive_results.is_empty() {
        (Label::Inconclusive, describe_first_failure(&inconclusive_results, "could not be compared", scenario_count))
    } else if report.skipped_scenario_count > 0 {
        (Label::Fail, "the run ended early".to_owned())
    } else if results.is_empty() {
        (Label::Inconclusive, "nothing was compared".to_owned())
    } else {
        (Label::Pass, describe_pass(results))
    }
}

fn count_scenarios(results: &[&ValidationResult]) -> usize {
    group_by_key(results, |result| &result.scenario).len()
}

/// States how many of `scenario_count` scenarios have the `outcome`, and describes the first of `failures`.
fn describe_first_failure(failures: &[&ValidationResult], outcome: &str, scenario_count: usize) -> String {
    let cause = format!("{}: {}", failures[0].scenario, describe_failure(failures[0], failures));
    if scenario_count == 1 {
        return cause;
    }
    match count_scenarios(failures) {
        1 => format!("1 of {scenario_count} scenarios {outcome}, {cause}"),
        failing_count => format!("{failing_count} of {scenario_count} scenarios {outcome}, such as {cause}"),
    }
}

fn describe_pass(results: &[&ValidationResult]) -> String {
    let (passes, known_failures): (Vec<&ValidationResult>, Vec<&ValidationResult>) =
        results.iter().partition(|result| result.status.is_success());
    let known_failure_phrase =
        format!("{} with known failures", format_count(count_scenarios(&known_failures), "scenario"));
    let subject = match count_scenarios(&passes) {
        0 => return format!("no result passes, but the run has only {known_failure_phrase}"),
        1 => format!("{} matches", passes[0].scenario),
        passing_count => format!("{passing_count} scenarios match"),
    };
    let reference = match passes.iter().filter(|result| result.status == Status::Consistent).count() {
        0 => "the expected outputs",
        count if count == passes.len() => "the baseline backend (no expected outputs were given)",
        _ => "the expected outputs, or the baseline backend where none were given,",
    };

    let mut clause = format!("{subject} {reference} on {}", format_backend_names(passes.iter().copied()));
    let max_outlier_count = passes.iter().filter_map(|result| count_differing_rows(result)).max().unwrap_or(0);
    if max_outlier_count > 0 {
        clause += &format!(", apart from at most {}", format_count(max_outlier_count, "tolerated row"));
    }
    if !known_failures.is_empty() {
        clause += &format!("; the run also has {known_failure_phrase}");
    }
    clause
}

fn count_differing_rows(result: &ValidationResult) -> Option<usize> {
    Some(result.comparison.as_ref()?.differing_row_count)
}

fn format_backend_names<'a>(results: impl IntoIterator<Item = &'a ValidationResult>) -> String {
    let groups = group_by_key(results, |result| &result.backend.name);
    let names: Vec<_> = groups.iter().map(|group| group[0].backend.name.as_str()).collect();
    names.join(", ")
}

/// Describes in one clause why `failure` fails the run. The clause names the backends of all `results` that fail in
/// the same way.
pub(super) fn describe_failure(failure: &ValidationResult, results: &[&ValidationResult]) -> String {
    if let Some(Expectation::UnexpectedResult(reason)) = &failure.expectation {
        return reason.clone();
    }
    let backends = format_backend_names(results.iter().copied().filter(|result| {
        result.scenario == failure.scenario
            && result.status == failure.status
            && count_differing_rows(result) == count_differing_rows(failure)
    }));
    let cause = failure.cause.as_deref().unwrap_or_default();
    match (failure.status, &failure.comparison) {
        (Status::Differs, Some(comparison)) => {
            let diagnosed_cause = failure.diagnosis.as_ref().map(describe_cause).unwrap_or_default();
            describe_mismatch(comparison, &backends) + &diagnosed_cause
        }
        (Status::Invalid, _) => format!("the model or its data is invalid on {backends}: {cause}"),
        (Status::Unsupported, _) => format!("the model is not supported on {backends}: {cause}"),
        (Status::Crashed, _) => format!("the run crashed on {backends}: {cause}"),
        _ => cause.to_owned(),
    }
}

fn describe_mismatch(comparison: &Comparison, backends: &str) -> String {
    let mut clause = match comparison.differences.iter().find(|difference| difference.elements.is_none()) {
        Some(difference) => format!("output '{}' has the wrong type or shape on {backends}", difference.output),
        None if comparison.differing_row_count == 1 => format!("1 row differs on {backends}"),
        None => format!("{} rows differ on {backends}", comparison.differing_row_count),
    };
    let fails_only_by_deviation = comparison
        .differences
        .iter()
        .all(|difference| difference.elements.as_ref().is_some_and(|elements| elements.column_deviation.is_some()));
    if fails_only_by_deviation {
        clause += " by a large part of the expected values' spread";
    }
    clause
}

fn describe_cause(diagnosis: &Diagnosis) -> String {
    if let Some(clause) = diagnosis.cause().and_then(|finding| finding.kind.describe_cause()) {
        return format!(" because {clause}");
    }
    match diagnosis.fault_source {
        FaultSource::Runtime | FaultSource::Rounding => format!(": {}", diagnosis.reason),
        FaultSource::Converter | FaultSource::Undetermined => ", and no single cause was found".to_owned(),
    }
}

/// For one scenario, lists all outputs. For several, lists only the scenarios with outputs that were not compared.
fn describe_coverage(results: &[&ValidationResult]) -> Option<String> {
    let compared_results: Vec<_> = results.iter().copied().filter(|result| result.comparison.is_some()).collect();
    if count_scenarios(results) == 1 {
        let result = compared_results.first().unwrap_or(&results[0]);
        return result.coverage.as_ref().map(ToString::to_string);
    }

    let mut incomplete_coverages = Vec::new();
    for result in &compared_results {
        let coverage = result.coverage.as_ref()?;
        if !coverage.is_complete() {
            incomplete_coverages.push((&result.scenario, coverage));
        }
    }
    if incomplete_coverages.is_empty() {
        let is_complete = compared_results.len() == results.len() && !results.is_empty();
        return is_complete.then(|| "all outputs compared".to_owned());
    }

    let groups = group_by_key(incomplete_coverages, |&(scenario, _)| scenario);
    let examples = format_list(groups.len(), MAX_NAMED_SCENARIOS, |index| {
        let (scenario, coverage) = groups[index][0];
        format!("{scenario} ({coverage})")
    });
    Some(format!("outputs are left out in {}: {examples}", format_count(groups.len(), "scenario")))
}
