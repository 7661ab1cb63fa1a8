//! Cancellation and the timeout of a run.

use std::time::{Duration, Instant};

use veronnx_onnx_ir::{Error, Result};

/// Options of one run. They are checked before each node, loop iteration and chunk of rows.
///
/// A cancelled or timed-out run fails with [`ErrorKind::Cancelled`](veronnx_onnx_ir::ErrorKind::Cancelled), and
/// its session stays usable.
#[derive(Clone, Copy, Default)]
pub struct RunOptions<'a> {
    /// Returns whether to cancel the run. Every thread of the run calls it often, so it must be cheap.
    pub is_cancelled: Option<&'a (dyn Fn() -> bool + Sync)>,
    /// The maximum duration of the run. It replaces the default time limit of Loop and Scan nodes.
    pub timeout: Option<Duration>,
}

/// The [`RunOptions`] of a run that has started. The default never cancels a run.
#[derive(Clone, Copy, Default)]
pub struct RunControl<'a> {
    options: RunOptions<'a>,
    deadline: Option<Instant>,
}

impl<'a> RunControl<'a> {
    /// Starts the timeout of `options`.
    #[inline]
    pub fn start(options: RunOptions<'a>) -> Self {
        Self { options, deadline: options.timeout.and_then(|timeout| Instant::now().checked_add(timeout)) }
    }

    pub(crate) fn has_timeout(&self) -> bool {
        self.options.timeout.is_some()
    }

    /// Fails if the run was cancelled or its timeout has expired.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.options.is_cancelled.is_none() && self.deadline.is_none() {
            return Ok(());
        }
        self.poll()
    }

    fn poll(&self) -> Result<()> {
        if self.options.is_cancelled.is_some_and(|is_cancelled| is_cancelled()) {
            return Err(Error::cancelled("the run was cancelled"));
        }
        match self.options.timeout.zip(self.deadline) {
            Some((timeout, deadline)) if Instant::now() >= deadline => {
                Err(Error::cancelled(format_args!("the run exceeded its timeout of {} s", timeout.as_secs_f64())))
            }
            _ => Ok(()),
        }
    }
}
