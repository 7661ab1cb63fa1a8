//! The steps of a run that involve an accelerator.

use std::sync::PoisonError;
use std::time::Duration;

use veronnx_onnx_ir::ops::Facts;
use veronnx_onnx_ir::{Error, Fact, Operator, Result, TensorFact, Value, ValueId};

use super::Executor;
use crate::device::{Accelerator, DeviceTensor, Kernel, KernelContext, Outputs};
use crate::invoke::invoke_kernel;
use crate::plan::{NodeExecution, NodeStep, Plan, Step};
use crate::run_options::RunControl;
use crate::shape_cache::Inputs;

/// The maximum number of chunks that are submitted before the first is downloaded.
const MAX_CHUNKS_IN_FLIGHT: usize = 8;

/// Returns the outputs for each of `chunks`. The device computes one chunk while the host uploads the next.
pub(super) fn run_chunks(
    plan: &Plan,
    chunks: impl Iterator<Item = Result<Vec<Value>>>,
    control: &RunControl<'_>,
) -> Result<Vec<Vec<Value>>> {
    let graph = &plan.main_graph;
    let first_download = graph.steps.iter().position(|step| matches!(step, Step::Download(_))).unwrap_or(0);
    let (submitted_steps, remaining_steps) = graph.steps.split_at(first_download);

    // A chunk that uses the device again after a download would keep its intermediate values allocated.
    let returns_to_device = remaining_steps
        .iter()
        .any(|step| matches!(step, Step::Node(node) if matches!(node.execution, NodeExecution::Device(..))));
    let max_in_flight = if returns_to_device { 1 } else { MAX_CHUNKS_IN_FLIGHT };

    let mut chunks = chunks.peekable();
    let mut outputs = Vec::new();
    while chunks.peek().is_some() {
        let mut executors = Vec::new();
        for inputs in chunks.by_ref().take(max_in_flight) {
            let mut executor = Executor::new(plan, None, control);
            executor.bind_inputs(graph, inputs?);
            executor.run_steps(submitted_steps)?;
            executor.accelerator()?.submit()?;
            executors.push(executor);
        }

        for mut executor in executors {
            control.check()?;
            executor.run_steps(remaining_steps)?;
            outputs.push(executor.collect_outputs(graph)?);
        }
    }
    Ok(outputs)
}

fn to_fact(tensor: &DeviceTensor) -> Fact {
    TensorFact::from_shape(tensor.element, &tensor.shape).into()
}

impl<'a> Executor<'a> {
    fn accelerator(&self) -> Result<&'a dyn Accelerator> {
        self.plan.accelerator.as_deref().ok_or_else(|| Error::backend("the plan has no accelerator"))
    }

    fn get_device_value(&self, id: ValueId) -> Result<&DeviceTensor> {
        self.device_values[id]
            .as_ref()
            .or_else(|| self.plan.device_constants[id].as_ref())
            .ok_or_else(|| self.make_missing_value_error(id))
    }

    pub(super) fn run_on_accelerator(
        &self,
        node: &NodeStep,
        operator: &dyn Operator,
        kernel: &dyn Kernel<DeviceTensor>,
    ) -> Result<Outputs<DeviceTensor>> {
        let mut inputs = Inputs::new();
        let mut facts = Inputs::new();
        for (index, &id) in node.inputs.iter().enumerate() {
            let data_id = id.filter(|_| index < operator.data_input_count());
            let data_input = data_id.map(|id| self.get_device_value(id)).transpose()?;
            facts.push(match (data_input, id) {
                (Some(tensor), _) => Some(to_fact(tensor)),
                (None, Some(host_id)) => {
                    Some(TensorFact::constant(self.get_host_value(host_id)?.tensor()?.clone()).into())
                }
                (None, None) => None,
            });
            inputs.push(data_input);
        }

        let context = KernelContext {
            inputs: &inputs,
            facts: Facts(&facts),
            outputs: &operator.infer(Facts(&facts))?,
            control: self.control,
        };
        let make_empty = |element_type, shape| Ok(DeviceTensor { element: element_type, shape, buffer: None });
        let outputs = invoke_kernel(kernel, &context, make_empty);

        let compile_time = self.accelerator()?.take_compile_time();
        *self.plan.compile_time.lock().unwrap_or_else(PoisonError::into_inner) += compile_time;
        outputs
    }

    /// Measures `node` on the device. The node has run once already, so the time includes no compilation.
    pub(super) fn measure_device_time(
        &self,
        node: &NodeStep,
        operator: &dyn Operator,
        kernel: &dyn Kernel<DeviceTensor>,
    ) -> Result<Duration> {
        self.accelerator()?.wait()?;
        self.accelerator()?.measure_time(&mut || self.run_on_accelerator(node, operator, kernel).map(drop))
    }

    /// Computes the outputs of `node` by shape inference, from the shapes of its inputs on the device.
    pub(super) fn run_shape_only(&self, node: &NodeStep, operator: &dyn Operator) -> Result<Outputs<Value>> {
        let input_facts = node.inputs.iter().flatten().map(|&id| Ok(Some(to_fact(self.get_device_value(id)?))));
        let output_facts = operator.infer(Facts(&input_facts.collect::<Result<Inputs<_>>>()?))?;
        let outputs = output_facts.iter().map(|fact| fact.constant().cloned().map(Value::from));
        outputs.collect::<Option<_>>().ok_or_else(|| Error::backend("shape inference did not return a constant output"))
    }

    pub(super) fn upload(&mut self, ids: &[ValueId]) -> Result<()> {
        for &id in ids {
            self.device_values[id] = Some(self.accelerator()?.upload(self.get_host_value(id)?.tensor()?)?);
        }
        if self.observer.is_some() { self.accelerator()?.wait() } else { Ok(()) }
    }

    pub(super) fn download(&mut self, ids: &[ValueId]) -> Result<()> {
        let tensors = ids.iter().map(|&id| self.get_device_value(id)).collect::<Result<Vec<_>>>()?;
        for (&id, tensor) in ids.iter().zip(self.accelerator()?.download(&tensors)?) {
            self.host_values[id] = Some(tensor.into());
        }
        Ok(())
    }
}
