//! The options of a validation.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::criterion::Tolerances;

/// What a [`Validator`](crate::Validator) checks and measures.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    /// Overrides of each scenario's pass criterion.
    pub tolerances: Tolerances,
    /// Whether to omit the timing stage, including `measure_nodes` and `bench_time_limit`. Outputs are still compared.
    pub skip_timing: bool,
    /// Whether to time each node.
    pub measure_nodes: bool,
    /// If set, each batch size is timed, within this total duration per result.
    pub bench_time_limit: Option<Duration>,
    /// Whether a diagnosis keeps its [`fixed_model`](crate::Diagnosis::fixed_model).
    pub keep_fixed_model: bool,
}
