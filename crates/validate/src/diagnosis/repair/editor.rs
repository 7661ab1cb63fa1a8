//! Edits the main graph of a model.

use std::collections::HashSet;

use veronnx_onnx_ir::builder::make_node;
use veronnx_onnx_ir::proto::{AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, ValueInfoProto};
use veronnx_onnx_ir::{ElementType, Fact, Model, Tensor};

/// The first opset in which the inserted operators broadcast. Converters declare 1 if they use few standard operators.
const MIN_OPSET: i64 = 9;

/// A copy of a model under edit. Nodes are identified by the name of an output.
pub(super) struct GraphEditor {
    proto: ModelProto,
    used_names: HashSet<String>,
    /// Emitted nodes that are not in the graph yet.
    pending_nodes: Vec<NodeProto>,
}

impl GraphEditor {
    pub fn new(model: &Model) -> Self {
        let graphs = model.graph().collect_graphs();
        let used_names = graphs.into_iter().flat_map(GraphProto::defined_names).map(str::to_owned).collect();
        Self { proto: model.proto().clone(), used_names, pending_nodes: Vec::new() }
    }

    pub fn into_model(self) -> Option<Model> {
        Model::from_proto(self.proto).ok()
    }

    fn graph_mut(&mut self) -> &mut GraphProto {
        self.proto.graph.get_or_insert_default()
    }

    pub fn nodes_mut(&mut self) -> &mut [NodeProto] {
        &mut self.graph_mut().node
    }

    fn find_producer_index(&mut self, value_name: &str) -> Option<usize> {
        self.nodes_mut().iter().position(|node| node.output.iter().any(|output| output == value_name))
    }

    pub fn find_producer(&mut self, value_name: &str) -> Option<&mut NodeProto> {
        let index = self.find_producer_index(value_name)?;
        Some(&mut self.nodes_mut()[index])
    }

    /// Sets an attribute of the producer of `value_name`.
    pub fn set_attribute(&mut self, value_name: &str, attribute_name: &str, value: AttributeProto) -> Option<()> {
        let node = self.find_producer(value_name)?;
        *node = std::mem::take(node).with_attribute(attribute_name, value);
        Some(())
    }

    /// Returns the input of the ZipMap that produces the graph output `output_name`, or else `output_name`.
    pub fn find_output_tensor(&mut self, output_name: &str) -> String {
        let mut value_name = output_name.to_owned();
        while let Some(producer) = self.find_producer(&value_name)
            && let Some(input) = producer.input.first()
        {
            match producer.op_type() {
                "ZipMap" => return input.clone(),
                "Identity" => value_name = input.clone(),
                _ => break,
            }
        }
        output_name.to_owned()
    }

    /// Changes the declared type of a graph output.
    pub fn declare_output(&mut self, output_name: &str, fact: &Fact) {
        self.graph_mut().value_info.retain(|info| info.name() != output_name);
        for output in self.graph_mut().output.iter_mut().filter(|output| output.name() == output_name) {
            *output = ValueInfoProto::new(output_name, fact);
        }
    }

    /// Raises the standard opset to the minimum that emitted nodes need, and returns its version.
    pub fn require_opset(&mut self) -> i64 {
        self.proto.upgrade_to_ir4();
        let opsets = &mut self.proto.opset_import;
        let is_standard = |opset: &OperatorSetIdProto| matches!(opset.domain(), "" | "ai.onnx");
        let versions = opsets.iter().filter(|opset| is_standard(opset)).map(OperatorSetIdProto::version);
        let version = versions.fold(MIN_OPSET, i64::max);
        opsets.retain(|opset| !is_standard(opset));
        opsets.insert(0, OperatorSetIdProto::new("", version));
        version
    }

    fn create_name(&mut self) -> String {
        let mut name = format!("veronnx_fix_{}", self.used_names.len());
        while !self.used_names.insert(name.clone()) {
            name.push('_');
        }
        name
    }

    /// Adds an initializer, and returns its name.
    pub fn add_constant(&mut self, tensor: &Tensor) -> String {
        let name = self.create_name();
        self.graph_mut().initializer.push(tensor.to_proto(&name));
        name
    }

    /// Adds a vector of `element_type`, or a scalar if there is one number.
    pub fn add_numbers(&mut self, numbers: &[f64], element_type: ElementType) -> Option<String> {
        let tensor = if let [number] = numbers { Tensor::scalar(*number) } else { Tensor::vector(numbers.to_vec()) };
        Some(self.add_constant(&tensor.cast(element_type).ok()?))
    }

    /// Emits a node without attributes, and returns the name of its output.
    pub fn emit(&mut self, op_type: &str, inputs: &[&str]) -> String {
        self.emit_node(make_node(op_type, inputs, &[]))
    }

    /// Emits a Gather of `columns` of the matrix `input`, and returns the name of its output.
    pub fn emit_gather(&mut self, input: &str, columns: &[usize]) -> String {
        let indices = self.add_constant(&Tensor::vector(columns.iter().map(|&column| column as i64).collect()));
        self.emit_node(make_node("Gather", &[input, &indices], &[]).with_attribute("axis", 1))
    }

    /// Emits `node` with a new output, and returns the name of that output.
    pub fn emit_node(&mut self, node: NodeProto) -> String {
        self.require_opset();
        let name = self.create_name();
        self.pending_nodes.push(NodeProto { name: Some(name.clone()), output: vec![name.clone()], ..node });
        name
    }

    /// Inserts the emitted nodes at `index`. The output of the last one becomes `output_name`.
    fn insert_pending_nodes(&mut self, index: usize, output_name: &str) -> Option<()> {
        let mut nodes = std::mem::take(&mut self.pending_nodes);
        nodes.last_mut()?.output = vec![output_name.to_owned()];
        self.graph_mut().node.splice(index..index, nodes);
        Some(())
    }

    /// Passes the value `value_name` through the nodes that `emit_nodes` emits for it.
    pub fn transform_value(&mut self, value_name: &str, emit_nodes: impl NodeEmitter) -> Option<()> {
        let index = self.find_producer_index(value_name)?;
        let original_name = self.create_name();
        let output = self.nodes_mut()[index].output.iter_mut().find(|output| *output == value_name)?;
        output.clone_from(&original_name);
        emit_nodes(self, &original_name)?;
        self.insert_pending_nodes(index + 1, value_name)
    }

    /// Passes the first input of the producer of `value_name` through the nodes that `emit_nodes` emits for it.
    pub fn transform_input(&mut self, value_name: &str, emit_nodes: impl NodeEmitter) -> Option<()> {
        let index = self.find_producer_index(value_name)?;
        let transformed_name = self.create_name();
        let input = std::mem::replace(self.nodes_mut()[index].input.first_mut()?, transformed_name.clone());
        emit_nodes(self, &input)?;
        self.insert_pending_nodes(index, &transformed_name)
    }

    /// Replaces the producer of `value_name` with the nodes that `emit_nodes` emits for its first input.
    pub fn replace_node(&mut self, value_name: &str, emit_nodes: impl NodeEmitter) -> Option<()> {
        let index = self.find_producer_index(value_name)?;
        let replaced_node = self.graph_mut().node.remove(index);
        emit_nodes(self, replaced_node.input.first()?)?;
        self.insert_pending_nodes(index, value_name)
    }
}

/// Emits nodes that read the named value, and returns the name of the last node's output.
pub(super) trait NodeEmitter: FnOnce(&mut GraphEditor, &str) -> Option<String> {}

impl<F: FnOnce(&mut GraphEditor, &str) -> Option<String>> NodeEmitter for F {}
