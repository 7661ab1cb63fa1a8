//! The main graph of a model with typed operators, parsed node by node on demand.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use crate::error::NodeLabel;
use crate::model::Model;
use crate::ops::{self, Constant, NodeAttributes, Operator};
use crate::proto::{ModelProto, NodeProto, TensorProto};
use crate::schema::{ML_DOMAIN, Schema, normalize_domain};
use crate::value::Tensor;

/// The main graph of a model, for analyses that must also work if [`Model::to_typed`] fails.
///
/// Unlike a [`TypedModel`](crate::TypedModel), it has exactly the nodes and value names of the file, infers no facts
/// and parses only the operators that are requested.
pub struct GraphView<'a> {
    model: &'a Model,
    nodes: Vec<NodeView<'a>>,
}

impl<'a> GraphView<'a> {
    /// Creates a view of the main graph of `model`.
    pub fn new(model: &'a Model) -> Self {
        let create_node = |(index, proto)| NodeView { model: model.proto(), index, proto, operator: OnceLock::new() };
        Self { model, nodes: model.graph().node.iter().enumerate().map(create_node).collect() }
    }

    /// The model.
    pub fn model(&self) -> &'a Model {
        self.model
    }

    /// The nodes, in the order of the file.
    pub fn nodes(&self) -> &[NodeView<'a>] {
        &self.nodes
    }

    /// Returns each node whose operator is an `O`, with that operator.
    pub fn find_nodes<O: Operator>(&self) -> impl Iterator<Item = (&NodeView<'a>, &O)> {
        self.nodes.iter().filter_map(|node| Some((node, node.downcast()?)))
    }

    /// Returns the node that outputs `value_name`.
    pub fn find_producer(&self, value_name: &str) -> Option<&NodeView<'a>> {
        self.nodes.iter().find(|node| node.outputs().iter().any(|output| output == value_name))
    }

    /// Indexes the constants by name.
    pub fn index_constants(&self) -> ConstantIndex<'_> {
        let graph = self.model.graph();
        let mut initializers: HashMap<_, _> = graph.initializer.iter().map(|tensor| (tensor.name(), tensor)).collect();
        // A caller can override an initializer that is also an input.
        for input in &graph.input {
            initializers.remove(input.name());
        }
        let source_nodes = self.nodes.iter().filter(|node| node.inputs().is_empty());
        let source_nodes = source_nodes.filter_map(|node| Some((node.output(0)?, node))).collect();
        ConstantIndex { initializers, source_nodes }
    }
}

/// The initializers and Constant nodes of a [`GraphView`], by value name.
pub struct ConstantIndex<'a> {
    initializers: HashMap<&'a str, &'a TensorProto>,
    /// The nodes without inputs.
    source_nodes: HashMap<&'a str, &'a NodeView<'a>>,
}

impl ConstantIndex<'_> {
    /// Decodes the value `value_name`, if it is a valid constant.
    pub fn read_tensor(&self, value_name: &str) -> Option<Tensor> {
        match self.initializers.get(value_name) {
            Some(initializer) => Tensor::from_proto(initializer).ok(),
            None => Some(self.source_nodes.get(value_name)?.downcast::<Constant>()?.0.clone()),
        }
    }
}

/// A node of a [`GraphView`].
pub struct NodeView<'a> {
    model: &'a ModelProto,
    index: usize,
    proto: &'a NodeProto,
    operator: OnceLock<Option<Arc<dyn Operator>>>,
}

impl<'a> NodeView<'a> {
    /// The index of the node in its graph.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The name and the operator type, for messages.
    pub fn label(&self) -> NodeLabel {
        self.proto.label(self.index)
    }

    /// The protobuf message.
    pub fn proto(&self) -> &'a NodeProto {
        self.proto
    }

    /// The input names, without the attributes that later opsets turned into inputs.
    pub fn inputs(&self) -> &'a [String] {
        &self.proto.input
    }

    /// The output names.
    pub fn outputs(&self) -> &'a [String] {
        &self.proto.output
    }

    /// The name of the input at `index`.
    pub fn input(&self, index: usize) -> Option<&'a str> {
        self.inputs().get(index).map(String::as_str)
    }

    /// The name of the output at `index`.
    pub fn output(&self, index: usize) -> Option<&'a str> {
        self.outputs().get(index).map(String::as_str)
    }

    /// Returns whether the node is a tree ensemble without parsing it, which is slow for a large forest.
    pub fn is_tree_ensemble(&self) -> bool {
        self.proto.domain() == ML_DOMAIN && self.proto.op_type().starts_with("TreeEnsemble")
    }

    /// The typed operator. It is `None` for control flow, a function call, and an unsupported or invalid node.
    pub fn operator(&self) -> Option<&dyn Operator> {
        self.operator.get_or_init(|| self.parse_operator()).as_deref()
    }

    /// Returns the operator as an `O`, if it is one.
    pub fn downcast<O: Operator>(&self) -> Option<&O> {
        self.operator()?.downcast_ref()
    }

    /// Returns whether the operator is an `O`.
    pub fn is<O: Operator>(&self) -> bool {
        self.downcast::<O>().is_some()
    }

    fn parse_operator(&self) -> Option<Arc<dyn Operator>> {
        let domain = normalize_domain(self.proto.domain());
        let imports = self.model.opset_import.iter().filter(|import| normalize_domain(import.domain()) == domain);
        // Models before IR 3 import no opset.
        let opset = imports.map(|import| import.version()).max().unwrap_or(1);
        let schema = Schema::find(domain, self.proto.op_type(), opset)?;
        if !schema.collect_errors(self.proto).is_empty() {
            return None;
        }
        let parse = ops::find_parser(domain, self.proto.op_type())?;
        parse(&mut NodeAttributes::new(self.proto, schema.since_version)).ok()
    }
}
