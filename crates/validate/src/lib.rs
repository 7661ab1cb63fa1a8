//! Runs scenarios on backends and reports where the outputs differ from the expected ones.
//!
//! A [`Scenario`] is a model with inputs and expected outputs. A [`Validator`] runs a scenario on any
//! [`Backend`](veronnx_runtime::Backend) and returns a [`ValidationResult`], which has a [`Diagnosis`] if it fails.
//! A [`Sweep`] validates many scenarios in a [`worker`] process, and a [`Report`] collects the results.
//! The crate `veronnx-report` formats them.
#![forbid(unsafe_code)]

mod backend_info;
mod batches;
pub mod bench;
pub mod compare;
mod coverage;
mod criterion;
pub mod diagnosis;
pub mod diff;
mod dump;
mod execution;
mod features;
pub mod generate;
pub mod grouping;
mod known_failures;
pub mod probe;
mod profile;
mod report;
mod result;
pub mod scenario;
mod settings;
mod sweep;
pub mod text;
mod timing;
mod validator;
mod vocabulary;
pub mod worker;

pub use backend_info::{BackendInfo, Fallback, Placements};
pub use compare::{Comparison, Grade, rel_diff};
pub use coverage::OutputCoverage;
pub use criterion::{ElementCriterion, PassCriterion, Tolerances};
pub use diagnosis::{Diagnosis, FaultSource, ReferenceRuntime};
pub use diff::Diff;
pub use dump::DumpWriter;
pub use execution::{Execution, Trace};
pub use known_failures::KnownFailures;
pub use profile::{NodeTime, OperatorTime, Profile};
pub use report::{Report, Verdict};
pub use result::{Expectation, Stage, Status, ValidationResult};
pub use scenario::{
    DataSet, InputOrigin, OnExisting, OnnxTolerances, Scenario, ScenarioDirectory, ScenarioMetadata, SerializedDataSet,
    SerializedScenario, Source,
};
pub use settings::Settings;
pub use sweep::{Shard, Sweep};
pub use timing::{BatchTime, BatchTimings, Budget, Speedup, Timing};
pub use validator::Validator;
