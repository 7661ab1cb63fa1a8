//! Implements [`Session`] for a plan.

use std::sync::PoisonError;
use std::time::Duration;

use veronnx_onnx_ir::{Error, ErrorKind, Result, Signature, Value};

use super::Executor;
use super::accelerated::run_chunks;
use crate::backend::{Observer, PlannedNode, Session};
use crate::plan::Plan;
use crate::run_options::{RunControl, RunOptions};

type RunResult = Result<Vec<Value>>;

impl Session for Plan {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn nodes(&self) -> &[PlannedNode] {
        &self.nodes
    }

    fn compile_time(&self) -> Duration {
        *self.compile_time.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_batch_separable(&self) -> bool {
        self.is_batch_separable
    }

    fn run(&self, inputs: &[Value]) -> RunResult {
        self.execute(inputs, None, RunOptions::default())
    }

    fn run_with_options(&self, inputs: &[Value], options: RunOptions<'_>) -> RunResult {
        self.execute(inputs, None, options)
    }

    fn observe(&self, inputs: &[Value], observer: &mut dyn Observer) -> RunResult {
        self.execute(inputs, Some(observer), RunOptions::default())
    }

    fn observe_with_options(&self, inputs: &[Value], observer: &mut dyn Observer, options: RunOptions) -> RunResult {
        self.execute(inputs, Some(observer), options)
    }
}

impl Plan {
    /// Validates `inputs` and runs the main graph. An observed run never splits the batch.
    fn execute(&self, inputs: &[Value], observer: Option<&mut dyn Observer>, options: RunOptions<'_>) -> RunResult {
        self.signature.check(inputs)?;
        let control = &RunControl::start(options);
        let outputs = match observer {
            Some(observer) => Executor::run_plan(self, inputs, Some(observer), control),
            None => self.run_batch(inputs, control),
        };
        outputs.map_err(attribute_to_input)
    }

    /// Runs the main graph, in chunks of rows if the batch is large and can be split.
    fn run_batch(&self, inputs: &[Value], control: &RunControl<'_>) -> RunResult {
        let run_unsplit = |inputs: &[Value]| Executor::run_plan(self, inputs, None, control);
        let Some(splitter) = &self.batch_splitter else { return run_unsplit(inputs) };
        let Some(row_count) = splitter.get_splittable_row_count(inputs) else { return run_unsplit(inputs) };

        if self.accelerator.is_some() {
            let chunk_outputs = run_chunks(self, splitter.split_inputs(inputs, row_count), control)?;
            splitter.concat_outputs(&chunk_outputs)
        } else {
            splitter.run_in_parallel(&*self.host, inputs, row_count, &run_unsplit)
        }
    }
}

/// Loading has validated the model, so a shape that an operator rejects during a run comes from the inputs.
#[cold]
fn attribute_to_input(error: Error) -> Error {
    if error.kind() == ErrorKind::Invalid { error.with_kind(ErrorKind::Input) } else { error }
}
