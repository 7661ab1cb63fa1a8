//! Attributes a validation failure to the runtime, the converter or rounding, and finds its cause.
//!
//! The failing data set is first run on other backends. If none passes, rules search for the cause. Most rules test a
//! hypothesis by experiment: they change one value or attribute, rerun the model, and check which rows then pass.
//! A rule may propose edits of the graph. An edit is reported as a fix only after it has been applied and has helped.

mod cause;
mod context;
mod diagnoser;
mod divergence;
mod finding;
mod fixes;
mod model_errors;
mod noise;
mod outcome;
mod repair;
mod rows;
mod rules;

pub(crate) use context::RunRecord;
pub(crate) use diagnoser::Diagnoser;
pub use diagnoser::ReferenceRuntime;
pub use finding::{ExplainedRows, Finding, FindingKind, FixTest, Split};
pub use outcome::{Diagnosis, FaultSource, WorstRow};
