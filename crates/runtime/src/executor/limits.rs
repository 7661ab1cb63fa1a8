//! The iteration and time limits of Loop and Scan nodes.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use veronnx_onnx_ir::{Error, Result};

use crate::run_options::RunControl;

/// The maximum total number of iterations of all Loop nodes in one run.
pub const MAX_LOOP_ITERATIONS: u64 = 10_000_000;

const TIME_LIMIT_VARIABLE: &str = "VERONNX_LOOP_SECONDS";
const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(60);
/// The clock is read in each of the first `POLL_INTERVAL` iterations, and then once per `POLL_INTERVAL` iterations.
const POLL_INTERVAL: u64 = 16;

static TIME_LIMIT: LazyLock<Result<Duration>> = LazyLock::new(|| {
    let Ok(text) = std::env::var(TIME_LIMIT_VARIABLE) else { return Ok(DEFAULT_TIME_LIMIT) };
    let limit = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    limit.ok_or_else(|| {
        Error::input(format_args!("{TIME_LIMIT_VARIABLE} is '{text}', which is not a number of seconds"))
    })
});

/// Tracks the iterations and the time that the Loop and Scan nodes of one run have used.
#[derive(Default)]
pub(super) struct LoopLimits {
    start_time: Option<Instant>,
    /// Counts the iterations of both Loop and Scan nodes.
    total_iteration_count: u64,
    loop_iteration_count: u64,
}

impl LoopLimits {
    /// Counts an iteration of any node, and checks for cancellation and the time limit.
    pub fn count_iteration(&mut self, control: &RunControl<'_>) -> Result<()> {
        self.total_iteration_count += 1;
        if self.total_iteration_count > POLL_INTERVAL && !self.total_iteration_count.is_multiple_of(POLL_INTERVAL) {
            return Ok(());
        }

        control.check()?;
        if control.has_timeout() {
            return Ok(());
        }

        let time_limit = TIME_LIMIT.clone()?;
        if self.start_time.get_or_insert_with(Instant::now).elapsed() > time_limit {
            return Err(Error::unsupported(format_args!(
                "the loop exceeds the limit of {} s, which {TIME_LIMIT_VARIABLE} sets",
                time_limit.as_secs_f64()
            )));
        }
        Ok(())
    }

    /// Counts an iteration of a Loop node that will run at least `min_remaining_count` more iterations.
    pub fn count_loop_iteration(&mut self, min_remaining_count: u64, control: &RunControl<'_>) -> Result<()> {
        self.loop_iteration_count += 1;
        if self.loop_iteration_count.saturating_add(min_remaining_count) > MAX_LOOP_ITERATIONS {
            return Err(Error::unsupported(format_args!(
                "the loop exceeds the limit of {MAX_LOOP_ITERATIONS} iterations"
            )));
        }
        self.count_iteration(control)
    }
}
