//! Detects regressions relative to a previous report.

use std::collections::{HashMap, HashSet};

use super::Report;
use crate::result::{Expectation, Status, ValidationResult};

impl Report {
    /// Accepts the failures that are no worse than in `previous`, and marks each regression as an unexpected result.
    /// The results of a scenario that `previous` does not contain are unchanged.
    pub fn mark_regressions(&mut self, previous: &Self) {
        let previous_results: HashMap<_, _> =
            previous.recorded_results().map(|result| (result.key(), result)).collect();
        let recorded_scenarios: HashSet<_> = previous.recorded_results().map(|result| &result.scenario).collect();
        for result in &mut self.results {
            let expectation = if result.is_recorded() {
                previous_results.get(&result.key()).and_then(|previous_result| compare_results(result, previous_result))
            } else {
                recorded_scenarios.contains(&result.scenario).then(|| create_regression("recorded"))
            };

            // A regression overrides an entry in the list of known failures.
            let is_regression = matches!(expectation, Some(Expectation::UnexpectedResult(_)));
            if is_regression || result.expectation.is_none() {
                result.expectation = expectation;
            }
        }
    }
}

fn compare_results(current: &ValidationResult, previous: &ValidationResult) -> Option<Expectation> {
    if get_severity(current) > get_severity(previous) {
        Some(create_regression(&previous.format_outcome()))
    } else if current.status.is_failure() {
        Some(Expectation::KnownFailure("no worse than before".to_owned()))
    } else {
        None
    }
}

fn create_regression(previous_outcome: &str) -> Expectation {
    Expectation::UnexpectedResult(format!(
        "worse than in the earlier results, where the outcome was {previous_outcome}"
    ))
}

/// Returns a sort key that is greater for a worse result.
fn get_severity(result: &ValidationResult) -> impl Ord {
    let status_rank = match result.status {
        Status::Pass | Status::Consistent => 0,
        Status::Differs => 1,
        Status::Invalid | Status::Unsupported | Status::Inconclusive | Status::NotRecorded => 2,
        Status::Crashed => 3,
    };
    (status_rank, result.comparison.as_ref().map(|comparison| comparison.grade))
}
