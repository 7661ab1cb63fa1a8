//! Lets Ctrl-C and `RunOptions` cancel work that has released the GIL.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use pyo3::intern;
use pyo3::prelude::*;
use veronnx::{Backend, Error, LoadOptions, Model, Observer, PlannedNode, RunOptions, Session, Signature, Value};

use crate::errors::BindingResult;

/// How often the GIL is reacquired to run Python's signal handlers and to read `RunOptions.terminate`.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The cancellation state of one call from Python.
pub(crate) struct Interrupt {
    /// Only this thread acquires the GIL, since only the main thread runs signal handlers.
    calling_thread: ThreadId,
    last_poll: Mutex<Instant>,
    is_cancelled: AtomicBool,
    /// The exception that a signal handler raised.
    exception: OnceLock<PyErr>,
    /// An instance of `veronnx.RunOptions`.
    python_options: Option<Py<PyAny>>,
    timeout: Option<Duration>,
}

impl Interrupt {
    pub fn new(python_options: Option<&Bound<'_, PyAny>>) -> BindingResult<Self> {
        Ok(Self {
            calling_thread: thread::current().id(),
            last_poll: Mutex::new(Instant::now()),
            is_cancelled: python_options.map_or(Ok(false), read_terminate)?.into(),
            exception: OnceLock::new(),
            python_options: python_options.map(|options| options.clone().unbind()),
            timeout: python_options.map_or(Ok(None), read_timeout)?,
        })
    }

    /// Runs `work` without the GIL. An exception that a signal handler raises during `work` replaces the result.
    pub fn run_detached<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce() -> veronnx::Result<T> + Send,
    ) -> BindingResult<T> {
        self.check_result(py, py.detach(work))
    }

    /// Returns `result`, unless a signal handler has raised an exception.
    pub fn check_result<T>(&self, py: Python<'_>, result: veronnx::Result<T>) -> BindingResult<T> {
        match self.exception.get() {
            Some(exception) => Err(exception.clone_ref(py).into()),
            None => Ok(result?),
        }
    }

    /// Calls `run` with the options through which this interrupt cancels a run.
    pub fn with_run_options<T>(&self, run: impl FnOnce(RunOptions<'_>) -> T) -> T {
        run(RunOptions { is_cancelled: Some(&|| self.poll_cancellation()), timeout: self.timeout })
    }

    /// Wraps `backend` so that this interrupt cancels the runs of all its sessions.
    pub fn wrap_backend(self: &Arc<Self>, backend: Arc<dyn Backend>) -> Arc<dyn Backend> {
        Arc::new(Interruptible { inner: backend, interrupt: Arc::clone(self) })
    }

    /// Returns whether the run is cancelled. Checks signals and `terminate` at most once per `POLL_INTERVAL`.
    fn poll_cancellation(&self) -> bool {
        if self.is_cancelled.load(Ordering::Relaxed) {
            return true;
        }
        if thread::current().id() != self.calling_thread {
            return false;
        }
        let mut last_poll = self.last_poll.lock().unwrap_or_else(PoisonError::into_inner);
        if last_poll.elapsed() < POLL_INTERVAL {
            return false;
        }
        let should_terminate = Python::attach(|py| {
            py.check_signals()?;
            self.python_options.as_ref().map_or(Ok(false), |options| read_terminate(options.bind(py)))
        });
        let is_cancelled = should_terminate.unwrap_or_else(|exception| {
            _ = self.exception.set(exception);
            true
        });
        self.is_cancelled.store(is_cancelled, Ordering::Relaxed);
        *last_poll = Instant::now();
        is_cancelled
    }
}

fn read_terminate(options: &Bound<'_, PyAny>) -> PyResult<bool> {
    options.getattr_opt(intern!(options.py(), "terminate"))?.map_or(Ok(false), |terminate| terminate.is_truthy())
}

/// The attribute is optional, since onnxruntime's own `RunOptions` has none.
fn read_timeout(options: &Bound<'_, PyAny>) -> BindingResult<Option<Duration>> {
    let Some(value) = options.getattr_opt(intern!(options.py(), "timeout"))?.filter(|value| !value.is_none()) else {
        return Ok(None);
    };
    match value.extract::<f64>() {
        Ok(seconds) if seconds >= 0.0 => Ok(Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))),
        _ => {
            Err(Error::input(format_args!("timeout must be None or a non-negative number of seconds, found {value:?}"))
                .into())
        }
    }
}

/// A backend or a session whose runs poll `interrupt`.
struct Interruptible<T> {
    inner: T,
    interrupt: Arc<Interrupt>,
}

impl Backend for Interruptible<Arc<dyn Backend>> {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn hardware(&self) -> String {
        self.inner.hardware()
    }

    fn is_accelerated(&self) -> bool {
        self.inner.is_accelerated()
    }

    fn load(&self, model: &Model, options: LoadOptions) -> veronnx::Result<Box<dyn Session>> {
        Ok(Box::new(Interruptible { inner: self.inner.load(model, options)?, interrupt: Arc::clone(&self.interrupt) }))
    }
}

impl Session for Interruptible<Box<dyn Session>> {
    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn nodes(&self) -> &[PlannedNode] {
        self.inner.nodes()
    }

    fn compile_time(&self) -> Duration {
        self.inner.compile_time()
    }

    fn is_batch_separable(&self) -> bool {
        self.inner.is_batch_separable()
    }

    fn run(&self, inputs: &[Value]) -> veronnx::Result<Vec<Value>> {
        self.interrupt.with_run_options(|options| self.inner.run_with_options(inputs, options))
    }

    fn time_run(&self, inputs: &[Value]) -> veronnx::Result<Duration> {
        // Polling is not part of the measured time. After a cancellation, `run` returns its error.
        if self.interrupt.poll_cancellation() {
            return self.run(inputs).map(|_| Duration::ZERO);
        }
        self.inner.time_run(inputs)
    }

    fn observe(&self, inputs: &[Value], observer: &mut dyn Observer) -> veronnx::Result<Vec<Value>> {
        self.interrupt.with_run_options(|options| self.inner.observe_with_options(inputs, observer, options))
    }
}
