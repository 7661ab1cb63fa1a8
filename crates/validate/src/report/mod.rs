//! The results of a validation run, and its verdict.

mod json;
mod merge;
mod regressions;
mod speedups;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::grouping::group_by_key;
use crate::result::{Status, ValidationResult};

/// The supported version of `results.json`.
const FORMAT_VERSION: u32 = 1;

/// The results of a run. It serializes to the content of `results.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    #[serde(rename = "format")]
    format_version: u32,
    /// The version of veronnx that produced the results.
    #[serde(rename = "veronnx")]
    pub veronnx_version: String,
    /// One result per scenario, backend and optimisation setting.
    pub results: Vec<ValidationResult>,
    /// The number of scenarios that were not validated because the run ended early.
    #[serde(rename = "untried", default)]
    pub skipped_scenario_count: usize,
}

/// The overall outcome of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Every result passes or is a known failure.
    Passed,
    /// A result fails, or the run ended early.
    Failed,
    /// A result is [inconclusive](Status::Inconclusive).
    Inconclusive,
    /// No result fails, but no outputs were compared.
    NothingCompared,
}

impl Report {
    /// Creates a report, and computes the speed-ups among the `results` of each scenario.
    pub fn new(mut results: Vec<ValidationResult>) -> Self {
        for scenario_results in group_by_key(&mut results, |result| result.scenario.clone()) {
            speedups::assign_speedups(scenario_results);
        }
        Self {
            format_version: FORMAT_VERSION,
            veronnx_version: env!("CARGO_PKG_VERSION").to_owned(),
            results,
            skipped_scenario_count: 0,
        }
    }

    /// The overall outcome.
    pub fn verdict(&self) -> Verdict {
        if self.results.iter().any(|result| result.status == Status::Inconclusive && result.fails_run()) {
            Verdict::Inconclusive
        } else if self.skipped_scenario_count > 0 || self.results.iter().any(ValidationResult::fails_run) {
            Verdict::Failed
        } else if self.recorded_results().next().is_none() {
            Verdict::NothingCompared
        } else {
            Verdict::Passed
        }
    }

    /// The first [`fixed_model`](crate::Diagnosis::fixed_model) among the results.
    pub fn fixed_model(&self) -> Option<&Bytes> {
        self.results.iter().find_map(|result| result.diagnosis.as_ref()?.fixed_model.as_ref())
    }

    /// The results of the scenarios that have a model.
    pub fn recorded_results(&self) -> impl Iterator<Item = &ValidationResult> {
        self.results.iter().filter(|result| result.is_recorded())
    }

    /// Groups the [`recorded_results`](Self::recorded_results) by backend, in order of first appearance.
    pub fn group_by_backend(&self) -> Vec<Vec<&ValidationResult>> {
        group_by_key(self.recorded_results(), |result| (&result.backend.name, &result.backend.hardware))
    }
}
