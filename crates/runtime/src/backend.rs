//! The traits for running whole models.

use std::num::NonZeroUsize;
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use veronnx_onnx_ir::{Model, Result, Signature, Value};

use crate::run_options::{RunControl, RunOptions};

/// Loads models into sessions.
pub trait Backend: Send + Sync {
    /// The name by which users select this backend.
    fn name(&self) -> &str;

    /// A description of the hardware, such as the name of the GPU adapter.
    fn hardware(&self) -> String;

    /// Whether the backend runs the nodes that it can on a device other than the CPU.
    fn is_accelerated(&self) -> bool {
        false
    }

    /// Validates `model` and prepares it for any number of runs.
    fn load(&self, model: &Model, options: LoadOptions) -> Result<Box<dyn Session>>;
}

/// Returns the `requested` thread count, or the number of cores if it is `None`.
pub fn resolve_thread_count(requested: Option<NonZeroUsize>) -> NonZeroUsize {
    requested.or_else(|| thread::available_parallelism().ok()).unwrap_or(NonZeroUsize::MIN)
}

/// Options for loading a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoadOptions {
    /// Whether to optimize the graph. Optimization changes outputs only by rounding.
    pub optimize: bool,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self { optimize: true }
    }
}

/// A loaded model. Any number of threads may run it concurrently.
pub trait Session: Send + Sync {
    /// The inputs and outputs of the model.
    fn signature(&self) -> &Signature;

    /// The nodes that a run executes. The list may be empty, or be filled only after an observed run.
    fn nodes(&self) -> &[PlannedNode] {
        &[]
    }

    /// The total time that runs have spent compiling accelerator kernels on first use.
    fn compile_time(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether each output row is known to depend only on the same input row, so that a batch can be split.
    fn is_batch_separable(&self) -> bool {
        false
    }

    /// Runs the model on `inputs`, which are in the order of the signature.
    fn run(&self, inputs: &[Value]) -> Result<Vec<Value>>;

    /// As [`run`](Self::run), with cancellation and a timeout. The default checks them only before the run.
    fn run_with_options(&self, inputs: &[Value], options: RunOptions<'_>) -> Result<Vec<Value>> {
        RunControl::start(options).check()?;
        self.run(inputs)
    }

    /// Measures one run, including the release of its outputs. A wrapper of another runtime overrides this to
    /// exclude its own conversion of values.
    fn time_run(&self, inputs: &[Value]) -> Result<Duration> {
        let start = Instant::now();
        drop(std::hint::black_box(self.run(inputs)?));
        Ok(start.elapsed())
    }

    /// Runs the model and reports each step to `observer`. The default implementation reports nothing.
    fn observe(&self, inputs: &[Value], _observer: &mut dyn Observer) -> Result<Vec<Value>> {
        self.run(inputs)
    }

    /// As [`observe`](Self::observe), with cancellation and a timeout. The default checks them only before the run.
    fn observe_with_options(
        &self,
        inputs: &[Value],
        observer: &mut dyn Observer,
        options: RunOptions<'_>,
    ) -> Result<Vec<Value>> {
        RunControl::start(options).check()?;
        self.observe(inputs, observer)
    }
}

/// A node of a loaded model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlannedNode {
    /// The node's name. In a subgraph, it is prefixed with the parent node's name and `/`.
    pub name: String,
    /// The name of the node's operator.
    pub op_type: String,
    /// The index of the control-flow node whose subgraph contains this node.
    #[serde(rename = "owner")]
    pub parent_index: Option<usize>,
    /// The device that runs the node.
    pub placement: Placement,
}

/// The device that runs a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    /// On the CPU by design: there is no accelerator, or the node only computes shapes or class labels.
    Host,
    /// On the accelerator.
    Device,
    /// On the CPU, because the accelerator does not support the node. The string is the reason.
    Fallback(String),
}

/// One step of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// Copying values to the accelerator.
    Upload,
    /// The node at this index in [`Session::nodes`]. Control flow includes its subgraphs.
    Node(usize),
    /// Copying values from the accelerator to the host.
    Download,
}

/// Receives the steps and intermediate values of a run.
///
/// Accelerator nodes are launched a second time to be timed by the device's clock, so an observed run is slower.
pub trait Observer {
    /// Reports that a step has finished after `elapsed`. Nodes in a loop report each iteration.
    fn on_step(&mut self, _activity: Activity, _elapsed: Duration) {}

    /// Reports a step after the run has ended. It began at `start`, measured from the beginning of the run.
    fn on_recorded_step(&mut self, activity: Activity, _start: Duration, elapsed: Duration) {
        self.on_step(activity, elapsed);
    }

    /// Whether to call [`on_value`](Self::on_value). If true, every result is downloaded from the accelerator.
    fn requires_values(&self) -> bool {
        false
    }

    /// Reports that a node has produced `value`, whose name in the model is `name`.
    fn on_value(&mut self, _name: &str, _value: &Value) {}
}
