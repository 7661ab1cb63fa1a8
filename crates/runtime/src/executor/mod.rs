//! Executes a plan.

mod accelerated;
mod control_flow;
mod limits;
mod session;

use std::slice;
use std::sync::MutexGuard;
use std::time::Instant;

use limits::LoopLimits;
pub use limits::MAX_LOOP_ITERATIONS;
use veronnx_onnx_ir::{Error, Result, Value, ValueId};

use crate::backend::{Activity, Observer};
use crate::device::{DeviceTensor, Outputs};
use crate::invoke::invoke_on_host;
use crate::plan::{GraphPlan, NodeExecution, NodeStep, Plan, Step};
use crate::run_options::RunControl;
use crate::shape_cache::{Inputs, ShapeCache};

/// The state of one run.
struct Executor<'a> {
    plan: &'a Plan,
    /// Indexed by value.
    host_values: Vec<Option<Value>>,
    /// Indexed by value. It is empty if there is no accelerator.
    device_values: Vec<Option<DeviceTensor>>,
    /// Indexed by node. It is `None` if a concurrent run holds the lock.
    shape_caches: Option<MutexGuard<'a, Vec<Option<ShapeCache>>>>,
    observer: Option<&'a mut dyn Observer>,
    control: &'a RunControl<'a>,
    loop_limits: LoopLimits,
}

impl<'a> Executor<'a> {
    fn new(plan: &'a Plan, observer: Option<&'a mut dyn Observer>, control: &'a RunControl<'a>) -> Self {
        let value_count = plan.value_names.len();
        let device_value_count = if plan.accelerator.is_some() { value_count } else { 0 };
        Self {
            plan,
            host_values: std::iter::repeat_with(|| None).take(value_count).collect(),
            device_values: vec![None; device_value_count],
            shape_caches: plan.shape_caches.try_lock().ok(),
            observer,
            control,
            loop_limits: LoopLimits::default(),
        }
    }

    /// Runs the main graph of `plan` on `inputs`.
    fn run_plan(
        plan: &'a Plan,
        inputs: &[Value],
        observer: Option<&'a mut dyn Observer>,
        control: &'a RunControl<'a>,
    ) -> Result<Vec<Value>> {
        Self::new(plan, observer, control).run_graph(&plan.main_graph, inputs.iter().cloned())
    }

    fn run_graph(&mut self, graph: &GraphPlan, inputs: impl IntoIterator<Item = Value>) -> Result<Vec<Value>> {
        self.bind_inputs(graph, inputs);
        self.run_steps(&graph.steps)?;
        self.collect_outputs(graph)
    }

    fn bind_inputs(&mut self, graph: &GraphPlan, inputs: impl IntoIterator<Item = Value>) {
        for (&id, value) in graph.inputs.iter().zip(inputs) {
            self.host_values[id] = Some(value);
        }
    }

    fn collect_outputs(&self, graph: &GraphPlan) -> Result<Vec<Value>> {
        graph.outputs.iter().map(|&id| self.get_host_value(id).cloned()).collect()
    }

    fn run_steps(&mut self, steps: &[Step]) -> Result<()> {
        for step in steps {
            match step {
                Step::Upload(ids) => self.time_step(Activity::Upload, None, |executor| executor.upload(ids))?,
                Step::Download(ids) => self.time_step(Activity::Download, None, |executor| executor.download(ids))?,
                Step::Node(node) => {
                    self.control.check()?;
                    self.time_step(Activity::Node(node.index), Some(node), |executor| executor.run_node(node))
                        .and_then(|()| self.report_outputs(node))
                        .map_err(|error| error.with_node(&node.label))?;
                }
                Step::Release(ids) => {
                    for &id in ids {
                        self.release_value(id);
                    }
                }
            }
        }
        Ok(())
    }

    fn run_node(&mut self, node: &NodeStep) -> Result<()> {
        let outputs = match &node.execution {
            NodeExecution::Host(operator, kernel) => {
                // The caches are moved out of `self` while the inputs borrow it.
                let mut shape_caches = self.shape_caches.take();
                let mut temporary_cache = None;
                let cache = shape_caches.as_mut().map_or(&mut temporary_cache, |caches| &mut caches[node.index]);
                let outputs = invoke_on_host(&**operator, &**kernel, &self.get_inputs(node)?, cache, self.control)?;
                self.shape_caches = shape_caches;
                outputs
            }
            NodeExecution::Device(operator, kernel) => {
                let outputs = self.run_on_accelerator(node, &**operator, &**kernel)?;
                store_outputs(&mut self.device_values, node, outputs);
                return Ok(());
            }
            NodeExecution::ShapeOnly(operator) => self.run_shape_only(node, &**operator)?,
            NodeExecution::If(branches) => self.run_if(branches, &self.clone_inputs(node)?)?.into(),
            NodeExecution::Loop(body) => self.run_loop(body, &self.clone_inputs(node)?)?.into(),
            NodeExecution::SequenceMap(body) => self.run_sequence_map(body, &self.clone_inputs(node)?)?.into(),
            NodeExecution::Scan(body, scan) if scan.batched => {
                self.run_batched_scan(body, scan, &self.clone_inputs(node)?)?.into()
            }
            NodeExecution::Scan(body, scan) => self.run_scan(body, scan, &self.clone_inputs(node)?)?.into(),
        };
        store_outputs(&mut self.host_values, node, outputs);
        Ok(())
    }

    fn get_inputs(&self, node: &NodeStep) -> Result<Inputs<&Value>> {
        let mut inputs = Inputs::new();
        for id in &node.inputs {
            inputs.push(id.map(|id| self.get_host_value(id)).transpose()?);
        }
        Ok(inputs)
    }

    fn clone_inputs(&self, node: &NodeStep) -> Result<Vec<Option<Value>>> {
        Ok(self.get_inputs(node)?.into_iter().map(Option::<&Value>::cloned).collect())
    }

    fn get_host_value(&self, id: ValueId) -> Result<&Value> {
        self.host_values[id]
            .as_ref()
            .or_else(|| self.plan.host_constants[id].as_ref())
            .ok_or_else(|| self.make_missing_value_error(id))
    }

    fn make_missing_value_error(&self, id: ValueId) -> Error {
        Error::backend(format_args!("the value '{}' was not computed", self.plan.value_names[id]))
    }

    fn release_value(&mut self, id: ValueId) {
        if let Some(value) = self.host_values[id].take() {
            self.plan.host.recycle(value);
        }
        if let Some(slot) = self.device_values.get_mut(id.index()) {
            *slot = None;
        }
    }

    /// Calls `run_step`, and reports its duration to the observer if there is one.
    fn time_step(
        &mut self,
        activity: Activity,
        node: Option<&NodeStep>,
        run_step: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if self.observer.is_none() {
            return run_step(self);
        }

        let start_time = Instant::now();
        run_step(self)?;
        let elapsed = match node {
            Some(node @ NodeStep { execution: NodeExecution::Device(operator, kernel), .. }) => {
                self.measure_device_time(node, &**operator, &**kernel)?
            }
            _ => start_time.elapsed(),
        };

        if let Some(observer) = &mut self.observer {
            observer.on_step(activity, elapsed);
        }
        Ok(())
    }

    /// Passes the outputs of `node` to the observer, if it requires values.
    fn report_outputs(&mut self, node: &NodeStep) -> Result<()> {
        if !self.observer.as_ref().is_some_and(|observer| observer.requires_values()) {
            return Ok(());
        }

        for id in node.outputs.iter().flatten() {
            if matches!(node.execution, NodeExecution::Device(..)) {
                self.download(slice::from_ref(id))?;
            }
            let value = self.get_host_value(*id)?.clone();
            if let Some(observer) = &mut self.observer {
                observer.on_value(&self.plan.value_names[*id], &value);
            }
        }
        Ok(())
    }
}

fn store_outputs<V>(slots: &mut [Option<V>], node: &NodeStep, outputs: Outputs<V>) {
    for (id, output) in node.outputs.iter().zip(outputs) {
        if let Some(id) = *id {
            slots[id.index()] = Some(output);
        }
    }
}
