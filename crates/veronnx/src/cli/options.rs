//! Options and value parsers that several commands share.

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::Args;
use serde::Serialize;
use veronnx_onnx_ir::Result;
use veronnx_validate::{PassCriterion, Tolerances};

use super::console::{format_json, print, print_note};
use crate::backends::BackendKind;

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Global options")]
pub(super) struct GlobalOptions {
    /// Print the results as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// The maximum number of CPU threads for one run [default: one per core]
    #[arg(long = "threads", global = true, value_name = "N")]
    pub thread_count: Option<NonZeroUsize>,
    /// Print the fusions and the placement of nodes to standard error while a model loads
    #[arg(long, global = true)]
    pub explain: bool,
}

impl GlobalOptions {
    /// Prints `result` as JSON if `--json` is set, and with `format_text` otherwise.
    pub fn print_result<T: Serialize>(self, result: &T, format_text: impl FnOnce(&T) -> String) -> Result<()> {
        print(if self.json { format_json(result)? } else { format_text(result) })
    }
}

#[derive(Args, Clone, Copy)]
pub(super) struct ToleranceOptions {
    /// The largest max_rel_diff that passes [default: 1e-4; for validate, the scenario's rule if it has one]
    #[arg(long, value_parser = parse_non_negative)]
    tolerance: Option<f64>,
    /// Also accept a float whose absolute error is at most ERROR
    #[arg(long, value_name = "ERROR", value_parser = parse_non_negative)]
    absolute_tolerance: Option<f64>,
    /// Also accept a row of floats whose cosine distance, 1 - similarity, is at most DISTANCE
    #[arg(long, value_name = "DISTANCE", value_parser = parse_non_negative)]
    cosine_tolerance: Option<f64>,
}

impl ToleranceOptions {
    pub fn to_tolerances(self) -> Tolerances {
        Tolerances {
            relative: self.tolerance,
            absolute: self.absolute_tolerance,
            cosine: self.cosine_tolerance,
            allow_outliers: None,
        }
    }

    /// Applies the options to the default pass criterion.
    pub fn to_pass_criterion(self) -> PassCriterion {
        self.to_tolerances().apply_to(PassCriterion::default())
    }
}

fn parse_non_negative(text: &str) -> Result<f64, &'static str> {
    match text.parse::<f64>() {
        Ok(number) if number.is_finite() && number >= 0.0 => Ok(number),
        _ => Err("expected a non-negative number"),
    }
}

pub(super) fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    match Duration::try_from_secs_f64(parse_non_negative(text)?) {
        Ok(duration) if !duration.is_zero() => Ok(duration),
        _ => Err("expected a number of seconds above 0"),
    }
}

/// Calls [`BackendKind::open_all`], and prints a note if the default GPU backend is not available.
pub(super) fn open_backends<B>(
    requested_kinds: &[BackendKind],
    open_backend: impl FnMut(BackendKind) -> Result<B>,
) -> Result<Vec<B>> {
    let on_missing_gpu = |error| print_note(&format!("continuing without the gpu backend: {error}"));
    BackendKind::open_all(requested_kinds, open_backend, on_missing_gpu)
}
