//! The result of validating one scenario on one backend.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use veronnx_onnx_ir::{Error, ErrorKind};
use veronnx_statistics::Statistics;

use crate::backend_info::{BackendInfo, Placements};
use crate::compare::Comparison;
use crate::coverage::OutputCoverage;
use crate::criterion::PassCriterion;
use crate::diagnosis::{Diagnosis, FaultSource};
use crate::profile::NodeTime;
use crate::scenario::ScenarioMetadata;
use crate::timing::{BatchTime, BatchTimings, Timing};

/// The outcome of a validation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// The outputs match the expected outputs.
    Pass,
    /// The scenario has no expected outputs, and the outputs match those of the baseline backend.
    Consistent,
    /// The outputs do not match.
    Differs,
    /// The model or its data is invalid.
    Invalid,
    /// The backend does not support a feature that the model requires.
    Unsupported,
    /// The backend returned an internal error, crashed or timed out.
    Crashed,
    /// No comparison was possible, although neither the model nor the backend is at fault: a data file is misnamed,
    /// unreadable or empty, the model rejects generated inputs, or the baseline backend failed.
    Inconclusive,
    /// Fitting or conversion failed, so the scenario has no model.
    #[serde(rename = "not recorded")]
    NotRecorded,
}

impl Status {
    /// Returns whether the outputs matched.
    pub fn is_success(self) -> bool {
        matches!(self, Self::Pass | Self::Consistent)
    }

    /// Returns whether the scenario was recorded but did not pass.
    pub fn is_failure(self) -> bool {
        !self.is_success() && self != Self::NotRecorded
    }
}

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A stage of a validation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// Recording the scenario. The scenario's metadata has the details.
    Record,
    /// Reading the scenario's files.
    Read,
    /// Loading the model on the backend.
    Load,
    /// Running the model.
    Run,
    /// Running the baseline backend, because the scenario has no expected outputs.
    Baseline,
    /// Comparing the outputs.
    Compare,
    /// Timing additional runs.
    Time,
}

impl Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How a result relates to the known failures or to a previous report. Each variant holds a reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Expectation {
    /// The failure is accepted.
    KnownFailure(String),
    /// A regression or an unexpected pass, which fails the run regardless of the status.
    #[serde(rename = "broken")]
    UnexpectedResult(String),
}

/// The result of one scenario on one backend. The fields of stages that were not reached are `None` or empty.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ValidationResult {
    /// The scenario's name.
    pub scenario: String,
    /// The backend under test.
    #[serde(flatten)]
    pub backend: BackendInfo,
    /// Whether the graph was optimised.
    pub optimized: bool,
    /// The outcome.
    pub status: Status,
    /// The stage that failed.
    pub stage: Option<Stage>,
    /// The error message, or a description of the mismatch.
    pub cause: Option<String>,
    /// The component at fault, and the findings about the cause.
    pub diagnosis: Option<Diagnosis>,
    /// The relation to the known failures or to a previous report.
    pub expectation: Option<Expectation>,
    /// The pass criterion that was applied.
    #[serde(rename = "rule")]
    pub pass_criterion: Option<PassCriterion>,
    /// Which outputs were compared. It is set once the model has been read.
    #[serde(rename = "outputs", default, skip_serializing_if = "Option::is_none")]
    pub coverage: Option<OutputCoverage>,
    /// The differences between the actual and the expected outputs.
    #[serde(flatten)]
    pub comparison: Option<Comparison>,
    /// The number of rows in the first data set, which is the data set that is timed.
    #[serde(rename = "rows")]
    pub row_count: Option<usize>,
    /// The duration of loading the model.
    pub load_seconds: Option<f64>,
    /// The duration of a warm run.
    pub run_seconds: Option<Timing>,
    /// The placement of the nodes, if the backend is accelerated.
    #[serde(rename = "nodes")]
    pub placements: Option<Placements>,
    /// The duration of each node, if requested.
    pub node_times: Vec<NodeTime>,
    /// The duration of a run for each batch size, if requested.
    #[serde(rename = "bench")]
    pub batch_timings: Option<BatchTimings>,
    /// The size of the model.
    pub statistics: Option<Statistics>,
    /// The scenario's metadata.
    #[serde(rename = "description")]
    pub metadata: Option<ScenarioMetadata>,
}

/// Identifies a result within a report.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct ResultKey<'a> {
    scenario: &'a str,
    backend: &'a str,
    optimized: bool,
}

impl ValidationResult {
    /// Creates the result that applies if the process crashes before the first stage completes.
    pub(crate) fn new(scenario: &str, backend: BackendInfo, optimized: bool) -> Self {
        Self {
            scenario: scenario.to_owned(),
            backend,
            optimized,
            status: Status::Crashed,
            stage: Some(Stage::Read),
            cause: None,
            diagnosis: None,
            expectation: None,
            pass_criterion: None,
            coverage: None,
            comparison: None,
            row_count: None,
            load_seconds: None,
            run_seconds: None,
            placements: None,
            node_times: Vec::new(),
            batch_timings: None,
            statistics: None,
            metadata: None,
        }
    }

    /// Records that the current stage failed with `error`.
    pub(crate) fn record_error(&mut self, error: &Error) {
        if self.stage == Some(Stage::Baseline) {
            self.record_baseline_failure(&error.to_string());
            return;
        }
        self.status = match error.kind() {
            ErrorKind::Input if self.stage == Some(Stage::Read) => Status::Inconclusive,
            ErrorKind::Invalid | ErrorKind::Input | ErrorKind::Io => Status::Invalid,
            ErrorKind::Unsupported => Status::Unsupported,
            ErrorKind::Backend | ErrorKind::Cancelled => Status::Crashed,
        };
        self.cause = Some(error.to_string());
    }

    fn record_baseline_failure(&mut self, cause: &str) {
        self.status = Status::Inconclusive;
        self.cause = Some(format!(
            "{} runs the model, but the baseline failed, so supply expected outputs or fewer rows: {cause}",
            self.backend.name
        ));
    }

    /// Records that the worker process crashed or timed out. During a diagnosis, the original failure is preserved.
    pub(crate) fn record_worker_failure(&mut self, cause: String) {
        if self.stage == Some(Stage::Baseline) {
            self.record_baseline_failure(&cause);
            return;
        }
        let was_diagnosing = self.cause.is_some();
        if was_diagnosing {
            let reason = format!("the diagnosis did not finish: {cause}");
            self.diagnosis = Some(Diagnosis::new(FaultSource::Undetermined, reason));
            return;
        }

        let reason = match self.stage {
            Some(Stage::Load | Stage::Run | Stage::Time) => {
                "the backend crashed or timed out, so its outputs could not be compared"
            }
            _ => "the worker crashed or timed out outside the backend",
        };
        self.diagnosis = Some(Diagnosis::new(FaultSource::Undetermined, reason));
        self.status = Status::Crashed;
        self.cause = Some(cause);
    }

    /// Returns whether the scenario has a model to validate.
    pub fn is_recorded(&self) -> bool {
        self.status != Status::NotRecorded
    }

    /// Returns whether this result makes the run fail.
    pub fn fails_run(&self) -> bool {
        match self.expectation {
            None => self.status.is_failure(),
            Some(Expectation::KnownFailure(_)) => false,
            Some(Expectation::UnexpectedResult(_)) => true,
        }
    }

    pub(crate) fn key(&self) -> ResultKey<'_> {
        ResultKey { scenario: &self.scenario, backend: &self.backend.name, optimized: self.optimized }
    }

    /// The estimator in the metadata. It defaults to the scenario's name.
    pub fn estimator(&self) -> &str {
        self.metadata.as_ref().and_then(|metadata| metadata.estimator.as_deref()).unwrap_or(&self.scenario)
    }

    /// The opset that was requested from the converter. It defaults to the model's opset.
    pub fn opset(&self) -> Option<i64> {
        let requested_opset = self.metadata.as_ref().and_then(|metadata| metadata.opset);
        requested_opset.or_else(|| self.statistics.as_ref()?.opsets.get("ai.onnx").copied())
    }

    /// The reason of the [`Expectation`], unless the reason is empty.
    pub fn expectation_reason(&self) -> Option<&str> {
        let (Expectation::KnownFailure(reason) | Expectation::UnexpectedResult(reason)) = self.expectation.as_ref()?;
        Some(reason.as_str()).filter(|reason| !reason.is_empty())
    }

    /// The timing of each measured batch size. It is empty unless batch timings were requested.
    pub fn batch_times(&self) -> &[BatchTime] {
        self.batch_timings.as_ref().map_or(&[], |timings| &timings.batches)
    }

    /// Returns the training library's timing for `batch_size`, if it was measured on the machine of `batch_timings`.
    pub fn find_library_timing(&self, batch_size: usize) -> Option<Timing> {
        let library_timings = self.metadata.as_ref()?.timings.as_ref()?;
        if library_timings.machine_id != self.batch_timings.as_ref()?.machine_id {
            return None;
        }
        library_timings.seconds.get(&batch_size.to_string()).copied()
    }

    /// Formats the status with the grade if outputs were compared, and with the failed stage otherwise.
    pub fn format_outcome(&self) -> String {
        match (&self.comparison, self.stage) {
            (Some(comparison), None | Some(Stage::Compare)) => format!("{} ({})", self.status, comparison.grade),
            (_, Some(stage)) if self.is_recorded() => format!("{} at {stage}", self.status),
            _ => self.status.to_string(),
        }
    }
}
