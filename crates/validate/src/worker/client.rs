//! The parent's side of the worker protocol.

use std::process::Command;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use serde::Serialize;
use veronnx_onnx_ir::{Error, Result};

use super::process::Process;
use super::{Reply, Request};
use crate::backend_info::BackendInfo;
use crate::result::{Status, ValidationResult};
use crate::scenario::Source;
use crate::settings::Settings;

/// The interval at which a wait for a reply checks for cancellation.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A child process that calls [`serve`](super::serve). It is started on demand, and restarted after a crash.
pub struct Worker {
    command: Command,
    settings: Settings,
    timeout: Duration,
    is_cancelled: fn() -> bool,
    forwards_logs: bool,
    process: Option<Process>,
}

impl Worker {
    /// Creates a worker that `command` starts. It is killed if one stage of a validation takes longer than `timeout`.
    pub fn new(command: Command, settings: Settings, timeout: Duration) -> Self {
        Self { command, settings, timeout, is_cancelled: || false, forwards_logs: false, process: None }
    }

    /// Kills the worker as soon as `is_cancelled` returns true. The current validation is then reported as crashed.
    #[must_use]
    pub fn with_cancellation(self, is_cancelled: fn() -> bool) -> Self {
        Self { is_cancelled, ..self }
    }

    /// Sets whether the lines of the worker's standard output that are not replies are copied to standard error.
    #[must_use]
    pub fn with_log_forwarding(self, forwards_logs: bool) -> Self {
        Self { forwards_logs, ..self }
    }

    /// Opens the backend called `name` in the worker. The error states why the backend is not available.
    pub fn open_backend(&mut self, name: &str) -> Result<BackendInfo> {
        self.send_request(&Request::<()>::Open { backend: name.to_owned() })?;
        match self.receive_reply() {
            Ok(Reply::Opened(info)) => Ok(info),
            Ok(Reply::Unavailable(cause)) | Err(cause) => Err(Error::backend(cause)),
            Ok(reply) => Err(create_protocol_error("`Opened` or `Unavailable`", &reply)),
        }
    }

    /// Validates `source` as [`Validator::validate`](crate::Validator::validate) does.
    /// A crash is reported as a result. An error means that the worker cannot be started or violates the protocol.
    pub fn validate<S: Source + Serialize>(
        &mut self,
        source: &S,
        backend: &BackendInfo,
        optimize: bool,
    ) -> Result<Option<ValidationResult>> {
        self.send_request(&Request::Validate { source, backend: backend.name.clone(), optimize })?;
        let mut partial_result = ValidationResult::new(source.name(), backend.clone(), optimize);
        loop {
            match self.receive_reply() {
                Ok(Reply::Progress(result)) => partial_result = *result,
                Ok(Reply::Finished { result: None, .. }) => return Ok(None),
                Ok(Reply::Finished { result: Some(mut result), fixed_model }) => {
                    if let Some(diagnosis) = &mut result.diagnosis {
                        diagnosis.fixed_model = fixed_model.map(Into::into);
                    }
                    // A device that has failed once may fail every later validation, so the process is restarted.
                    if result.status == Status::Crashed {
                        self.process = None;
                    }
                    return Ok(Some(*result));
                }
                Ok(reply) => return Err(create_protocol_error("`Progress` or `Finished`", &reply)),
                Err(cause) => {
                    partial_result.record_worker_failure(cause);
                    return Ok(Some(partial_result));
                }
            }
        }
    }

    fn send_request<S: Serialize>(&mut self, request: &Request<S>) -> Result<()> {
        let process = match self.process.take() {
            Some(process) => process,
            None => self.start_process()?,
        };
        self.process.insert(process).write_request(request)
    }

    fn start_process(&mut self) -> Result<Process> {
        let mut process = Process::spawn(&mut self.command, self.forwards_logs)
            .map_err(|error| Error::backend(format_args!("cannot start a worker process: {error}")))?;
        process.write_request(&Request::<()>::Start(self.settings.clone()))?;
        Ok(process)
    }

    /// Returns the next reply. On an error, the process is killed and the cause is returned.
    fn receive_reply(&mut self) -> Result<Reply, String> {
        let mut process = self.process.take().ok_or("the worker is not running")?;
        let start = Instant::now();
        let line = loop {
            match process.receive_line(POLL_INTERVAL.min(self.timeout)) {
                Ok(line) => break line,
                Err(RecvTimeoutError::Disconnected) => return Err(process.format_exit_message()),
                Err(RecvTimeoutError::Timeout) if start.elapsed() >= self.timeout || (self.is_cancelled)() => {
                    return Err(format!("timed out after {} s", self.timeout.as_secs_f64()));
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
        };
        let reply = serde_json::from_str(&line).map_err(|error| format!("cannot parse the worker's reply: {error}"))?;
        self.process = Some(process);
        Ok(reply)
    }
}

fn create_protocol_error(expected: &str, reply: &Reply) -> Error {
    Error::backend(format_args!("worker protocol error: expected {expected}, received {reply:?}"))
}
