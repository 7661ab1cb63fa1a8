//! Selects each node's device and kernel, and inserts the transfers and releases between nodes.

#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};

use foldhash::{HashMap, HashSet};
use veronnx_onnx_ir::ops::{Facts, OperatorKind};
use veronnx_onnx_ir::{
    Control, ErrorKind, Fact, Graph, Node, Operation, Operator, Result, TypedModel, Value, ValueId, ValueInfo,
};

use crate::backend::{Placement, PlannedNode};
use crate::device::{Accelerator, Device, DeviceTensor, Host};
use crate::empty_loop::infer_output_facts;
use crate::host_placement::HostPlacement;
use crate::plan::{GraphPlan, LoopBody, NodeExecution, NodeStep, Plan, Step};
use crate::trace;

pub(crate) fn build_plan(
    model: TypedModel,
    host: &Arc<dyn Host>,
    accelerator: Option<Arc<dyn Accelerator>>,
) -> Result<Plan> {
    let _span = trace::enter_pass("plan");
    let TypedModel { signature, graph, values } = model;
    let mut planner = Planner {
        host: &**host,
        accelerator: accelerator.as_deref(),
        values: &values,
        host_placement: accelerator.is_some().then(|| HostPlacement::new(&graph, &values)),
        graph_outputs: graph.outputs.iter().copied().collect(),
        pending_outputs: Vec::new(),
        nodes: Vec::new(),
        host_constants: vec![None; values.len()],
        device_constants: vec![None; values.len()],
        device_values: HashSet::default(),
        device_only_values: HashSet::default(),
    };
    for (&id, input) in graph.inputs.iter().zip(&signature.inputs) {
        planner.host_constants[id] = input.default.clone().map(Value::from);
    }

    let mut main_graph = planner.plan_graph(&graph, None)?;
    hoist_input_uploads(&mut main_graph);

    let Planner { nodes, host_constants, device_constants, .. } = planner;
    Ok(Plan {
        signature,
        main_graph,
        shape_caches: Mutex::new(nodes.iter().map(|_| None).collect()),
        nodes,
        value_names: values.into_iter().map(|value| value.name).collect(),
        host_constants,
        device_constants,
        batch_splitter: None,
        is_batch_separable: false,
        compile_time: Mutex::default(),
        host: Arc::clone(host),
        accelerator,
    })
}

struct Planner<'a> {
    host: &'a dyn Device<Value>,
    accelerator: Option<&'a dyn Accelerator>,
    values: &'a Vec<ValueInfo>,
    /// Present if there is an accelerator.
    host_placement: Option<HostPlacement<'a>>,
    /// The outputs of the main graph.
    graph_outputs: HashSet<ValueId>,
    /// The graph outputs that the accelerator has computed since the last download.
    pending_outputs: Vec<ValueId>,
    nodes: Vec<PlannedNode>,
    host_constants: Vec<Option<Value>>,
    device_constants: Vec<Option<DeviceTensor>>,
    /// The values that are on the accelerator after the steps planned so far.
    device_values: HashSet<ValueId>,
    /// The subset of `device_values` that has no copy on the host.
    device_only_values: HashSet<ValueId>,
}

impl Planner<'_> {
    /// Plans `graph`, which is a subgraph of the node at `parent_index`, or the main graph if that is `None`.
    fn plan_graph(&mut self, graph: &Graph, parent_index: Option<usize>) -> Result<GraphPlan> {
        let mut steps = Vec::new();
        for (node, released_values) in graph.nodes.iter().zip(find_last_uses(graph)) {
            self.plan_node(node, parent_index, &mut steps).map_err(|error| error.with_node(&node.label))?;
            if !released_values.is_empty() {
                steps.push(Step::Release(released_values));
            }
        }
        self.ensure_on_host(graph.outputs.iter().copied(), &mut steps);
        Ok(GraphPlan { inputs: graph.inputs.clone(), outputs: graph.outputs.clone(), steps })
    }

    fn plan_node(&mut self, node: &Node, parent_index: Option<usize>, steps: &mut Vec<Step>) -> Result<()> {
        let name = match parent_index {
            Some(parent_index) => format!("{}/{}", self.nodes[parent_index].name, node.label.name),
            None => node.label.name.clone(),
        };
        let index = self.nodes.len();
        let op_type = node.label.op_type.clone();
        self.nodes.push(PlannedNode { name, op_type, parent_index, placement: Placement::Host });

        let execution = match (&node.operation, self.accelerator) {
            (Operation::Compute(operator), Some(accelerator)) if parent_index.is_none() => {
                self.plan_with_accelerator(node, index, operator, accelerator, steps)?
            }
            (Operation::Compute(operator), _) => {
                self.record_default_placement(index);
                self.plan_on_host(node, operator, steps)?
            }
            (Operation::Control(control), _) => {
                self.record_default_placement(index);
                self.ensure_on_host(node.collect_used_values(), steps);
                self.plan_control_flow(control, index)?
            }
        };

        steps.push(Step::Node(Box::new(NodeStep {
            index,
            label: node.label.clone(),
            inputs: node.inputs.clone(),
            outputs: node.outputs.clone(),
            execution,
        })));
        Ok(())
    }

    fn record_placement(&mut self, node_index: usize, placement: Placement, reason: &str) {
        self.nodes[node_index].placement = placement;
        trace::log_placement(&self.nodes[node_index], reason);
    }

    fn record_fallback(&mut self, node_index: usize, reason: &str) {
        self.record_placement(node_index, Placement::Fallback(reason.to_owned()), reason);
    }

    /// Records the placement of a node that is never offered to an accelerator.
    fn record_default_placement(&mut self, node_index: usize) {
        if self.accelerator.is_some() {
            self.record_fallback(node_index, "control flow and its subgraphs run on the CPU");
        } else {
            self.record_placement(node_index, Placement::Host, "the backend has no accelerator");
        }
    }

    /// Plans a node of the main graph on `accelerator`, unless it belongs on the host or is not supported.
    fn plan_with_accelerator(
        &mut self,
        node: &Node,
        node_index: usize,
        operator: &Arc<dyn Operator>,
        accelerator: &dyn Accelerator,
        steps: &mut Vec<Step>,
    ) -> Result<NodeExecution> {
        let is_device_only = |id| self.device_only_values.contains(&id);
        let host_reason =
            self.host_placement.as_mut().and_then(|placement| placement.classify_node(node, is_device_only));
        if let Some(reason) = host_reason {
            let reads_device_value = node.inputs.first().copied().flatten().is_some_and(is_device_only);
            self.record_placement(node_index, Placement::Host, reason.description());
            if operator.kind() == OperatorKind::ShapeQuery && reads_device_value {
                return Ok(NodeExecution::ShapeOnly(Arc::clone(operator)));
            }
            return self.plan_on_host(node, operator, steps);
        }

        let kernel = match accelerator.build_kernel(operator, Facts(&self.get_input_facts(node))) {
            Ok(kernel) => kernel,
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.record_fallback(node_index, &error.to_string());
                return self.plan_on_host(node, operator, steps);
            }
            Err(error) => return Err(error),
        };

        let (data_inputs, host_inputs) = node.inputs.split_at(operator.data_input_count().min(node.inputs.len()));
        for &id in data_inputs.iter().flatten() {
            self.ensure_on_device(id, accelerator, steps)?;
        }
        self.ensure_on_host(host_inputs.iter().flatten().copied(), steps);

        for &id in node.outputs.iter().flatten() {
            self.device_values.insert(id);
            self.device_only_values.insert(id);
            if self.graph_outputs.contains(&id) {
                self.pending_outputs.push(id);
            }
        }
        self.record_placement(node_index, Placement::Device, "the accelerator supports the node");
        Ok(NodeExecution::Device(Arc::clone(operator), kernel))
    }

    fn plan_on_host(
        &mut self,
        node: &Node,
        operator: &Arc<dyn Operator>,
        steps: &mut Vec<Step>,
    ) -> Result<NodeExecution> {
        self.ensure_on_host(node.inputs.iter().flatten().copied(), steps);
        let kernel = self.host.build_kernel(operator, Facts(&self.get_input_facts(node)))?;
        Ok(NodeExecution::Host(Arc::clone(operator), kernel))
    }

    fn plan_control_flow(&mut self, control: &Control, node_index: usize) -> Result<NodeExecution> {
        Ok(match control {
            Control::If([then_branch, else_branch]) => NodeExecution::If(Box::new([
                self.plan_graph(then_branch, Some(node_index))?,
                self.plan_graph(else_branch, Some(node_index))?,
            ])),
            Control::Loop(body) => NodeExecution::Loop(self.plan_loop_body(body, node_index)?),
            Control::Map(body) => NodeExecution::SequenceMap(self.plan_graph(body, Some(node_index))?),
            Control::Scan(body, scan) => NodeExecution::Scan(self.plan_loop_body(body, node_index)?, scan.clone()),
        })
    }

    fn plan_loop_body(&mut self, body: &Graph, node_index: usize) -> Result<LoopBody> {
        let output_facts = infer_output_facts(body, self.values);
        Ok(LoopBody { graph: self.plan_graph(body, Some(node_index))?, output_facts })
    }

    fn get_input_facts(&self, node: &Node) -> Vec<Option<Fact>> {
        node.inputs.iter().map(|id| id.map(|id| self.values[id].fact.clone())).collect()
    }

    /// Makes `ids` available on the host, by registering constants and appending one download to `steps`.
    fn ensure_on_host(&mut self, ids: impl IntoIterator<Item = ValueId>, steps: &mut Vec<Step>) {
        let mut downloads = Vec::new();
        for id in ids {
            if let Some(constant) = self.values[id].fact.constant() {
                self.host_constants[id] = Some(constant.clone().into());
            } else if self.device_only_values.remove(&id) {
                downloads.push(id);
            }
        }

        if !downloads.is_empty() {
            // Downloading the finished graph outputs too avoids another synchronization with the device.
            downloads.extend(self.pending_outputs.drain(..).filter(|id| self.device_only_values.remove(id)));
            steps.push(Step::Download(downloads));
        }
    }

    /// Makes `id` available on the accelerator. A constant is uploaded now, and any other value by a step.
    fn ensure_on_device(&mut self, id: ValueId, accelerator: &dyn Accelerator, steps: &mut Vec<Step>) -> Result<()> {
        if self.device_values.insert(id) {
            match self.values[id].fact.constant() {
                Some(constant) => self.device_constants[id] = Some(accelerator.upload(constant)?),
                None => steps.push(Step::Upload(vec![id])),
            }
        }
        Ok(())
    }
}

/// Merges the uploads of the inputs of `graph` into one step at its start.
fn hoist_input_uploads(graph: &mut GraphPlan) {
    let inputs: HashSet<_> = graph.inputs.iter().collect();
    let mut uploaded_inputs = Vec::new();
    graph.steps.retain(|step| match step {
        Step::Upload(ids) if inputs.contains(&ids[0]) => {
            uploaded_inputs.extend(ids);
            false
        }
        _ => true,
    });
    if !uploaded_inputs.is_empty() {
        graph.steps.insert(0, Step::Upload(uploaded_inputs));
    }
}

/// Returns, for each node of `graph`, the node outputs that are no longer needed after it.
fn find_last_uses(graph: &Graph) -> Vec<Vec<ValueId>> {
    let mut last_uses: HashMap<ValueId, usize> = HashMap::default();
    for (node_index, node) in graph.nodes.iter().enumerate() {
        for id in node.collect_used_values() {
            last_uses.entry(id).and_modify(|last_use| *last_use = node_index);
        }
        last_uses.extend(node.outputs.iter().flatten().map(|&id| (id, node_index)));
    }
    for id in &graph.outputs {
        last_uses.remove(id);
    }

    let mut released_values = vec![Vec::new(); graph.nodes.len()];
    for (id, node_index) in last_uses {
        released_values[node_index].push(id);
    }
    released_values
}
