//! Validates each scenario on several backends, with and without optimisation.

use std::str::FromStr;

use serde::Serialize;
use veronnx_onnx_ir::{Error, Result};

use crate::backend_info::BackendInfo;
use crate::result::ValidationResult;
use crate::scenario::Source;
use crate::worker::Worker;

/// The parameter grid on which each scenario is validated.
#[derive(Clone, Debug)]
pub struct Sweep {
    /// The backends, as returned by [`Worker::open_backend`].
    pub backends: Vec<BackendInfo>,
    /// The values of the `optimize` load option to use on each backend.
    pub optimize_settings: Vec<bool>,
}

impl Sweep {
    /// Validates `source` with every combination of parameters. A scenario that was not recorded has a single result.
    pub fn validate_scenario<S: Source + Serialize>(
        &self,
        worker: &mut Worker,
        source: &S,
    ) -> Result<Vec<ValidationResult>> {
        let mut results = Vec::new();
        for backend in &self.backends {
            for &optimize in &self.optimize_settings {
                let Some(result) = worker.validate(source, backend, optimize)? else { continue };
                if !result.is_recorded() {
                    return Ok(vec![result]);
                }
                results.push(result);
            }
        }
        Ok(results)
    }
}

/// One of N equal partitions of a sweep, written `I/N` with I from 1 to N.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// The one-based index.
    number: usize,
    shard_count: usize,
}

impl Shard {
    /// Returns every Nth item of `scenarios`, which must be in the same order for each shard.
    pub fn select_scenarios<T>(self, scenarios: Vec<T>) -> Vec<T> {
        scenarios.into_iter().skip(self.number - 1).step_by(self.shard_count).collect()
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some((number, shard_count)) = text.split_once('/')
            && let Ok(number) = number.parse()
            && let Ok(shard_count) = shard_count.parse()
            && (1..=shard_count).contains(&number)
        {
            return Ok(Self { number, shard_count });
        }
        Err(Error::input("expected I/N, with I from 1 to N"))
    }
}
