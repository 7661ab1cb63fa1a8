//! Queries and traversals of the nested structure of messages.

use bytes::Bytes;
use foldhash::HashSet;

use super::{
    AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, SparseTensorProto,
    TensorProto, ValueInfoProto,
};
use crate::error::NodeLabel;

/// The `data_location` of a tensor whose data is in another file.
pub(crate) const DATA_LOCATION_EXTERNAL: i32 = 1;
/// The `data_location` of a tensor whose external data has been loaded. ONNX's loader also sets it explicitly.
pub(crate) const DATA_LOCATION_DEFAULT: i32 = 0;

pub(crate) const RAW_DATA_FIELD: &str = "raw_data";

/// Identifies a model-local function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FunctionKey<'a> {
    domain: &'a str,
    name: &'a str,
    overload: &'a str,
}

impl ModelProto {
    /// Raises the IR version to at least 4. Earlier versions require every initializer to be listed as an input.
    pub fn upgrade_to_ir4(&mut self) {
        if self.ir_version() >= 4 {
            return;
        }
        if self.opset_import.is_empty() {
            self.opset_import.push(OperatorSetIdProto::new("", 1));
        }
        if let Some(GraphProto { input, initializer, .. }) = &mut self.graph {
            input.retain(|input| initializer.iter().all(|tensor| tensor.name() != input.name()));
        }
        self.ir_version = Some(4);
    }
}

impl NodeProto {
    pub(crate) fn new(domain: &str, op_type: &str, inputs: &[&str], outputs: &[&str]) -> Self {
        let to_strings = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
        Self {
            op_type: Some(op_type.to_owned()),
            domain: Some(domain.to_owned()),
            input: to_strings(inputs),
            output: to_strings(outputs),
            ..Self::default()
        }
    }

    /// Returns the graphs in this node's attributes.
    pub fn subgraphs(&self) -> impl Iterator<Item = &GraphProto> {
        self.attribute.iter().flat_map(AttributeProto::subgraphs)
    }

    /// Returns mutable references to the graphs in this node's attributes.
    pub fn subgraphs_mut(&mut self) -> impl Iterator<Item = &mut GraphProto> {
        self.attribute.iter_mut().flat_map(AttributeProto::subgraphs_mut)
    }

    /// Returns the attribute called `name`.
    pub fn find_attribute(&self, name: &str) -> Option<&AttributeProto> {
        self.attribute.iter().find(|attribute| attribute.name() == name)
    }

    /// Returns the label of this node for messages. `index` is the node's index in its graph.
    pub fn label(&self, index: usize) -> NodeLabel {
        let name = if self.name().is_empty() { format!("#{index}") } else { self.name().to_owned() };
        NodeLabel { name, op_type: self.op_type().to_owned() }
    }

    /// Returns the names of the node's inputs and of the outer values that its subgraphs capture.
    pub fn collect_used_names(&self) -> Vec<&str> {
        let captured_names = self.subgraphs().flat_map(|graph| {
            let local_names: HashSet<_> = graph.defined_names().collect();
            let output_names = graph.output.iter().map(ValueInfoProto::name);
            let used_names = graph.node.iter().flat_map(Self::collect_used_names).chain(output_names);
            used_names.filter(move |name| !local_names.contains(name))
        });
        self.input.iter().map(String::as_str).chain(captured_names).filter(|name| !name.is_empty()).collect()
    }

    /// Returns the key of the function that this node calls, if the model defines one.
    pub(crate) fn callee_key(&self) -> FunctionKey<'_> {
        FunctionKey { domain: self.domain(), name: self.op_type(), overload: self.overload() }
    }
}

impl AttributeProto {
    /// Returns the graphs in this attribute.
    pub fn subgraphs(&self) -> impl Iterator<Item = &GraphProto> {
        self.g.as_deref().into_iter().chain(&self.graphs)
    }

    pub(crate) fn subgraphs_mut(&mut self) -> impl Iterator<Item = &mut GraphProto> {
        self.g.as_deref_mut().into_iter().chain(&mut self.graphs)
    }
}

impl TensorProto {
    /// Returns whether the elements are stored in another file.
    pub fn is_external(&self) -> bool {
        self.data_location() == DATA_LOCATION_EXTERNAL
    }

    /// Returns `raw_data` if it was loaded from another file.
    pub(crate) fn loaded_external_data(&self) -> Option<&Bytes> {
        self.raw_data.as_ref().filter(|_| self.data_location == Some(DATA_LOCATION_DEFAULT))
    }

    /// Returns the name and length of each non-empty data field.
    pub(crate) fn non_empty_data_fields(&self) -> impl Iterator<Item = (&'static str, usize)> + use<> {
        let field_lengths = [
            (RAW_DATA_FIELD, self.raw_data().len()),
            ("float_data", self.float_data.len()),
            ("double_data", self.double_data.len()),
            ("int32_data", self.int32_data.len()),
            ("int64_data", self.int64_data.len()),
            ("uint64_data", self.uint64_data.len()),
            ("string_data", self.string_data.len()),
        ];
        field_lengths.into_iter().filter(|&(_, length)| length > 0)
    }
}

impl SparseTensorProto {
    /// Returns the tensor's name, which is stored in `values`.
    pub fn name(&self) -> &str {
        self.values.as_ref().map_or("", TensorProto::name)
    }
}

/// A serialized constant of a graph.
#[derive(Clone, Copy, Debug)]
pub enum Initializer<'a> {
    Dense(&'a TensorProto),
    Sparse(&'a SparseTensorProto),
}

impl<'a> Initializer<'a> {
    /// Returns the initializer's name.
    pub fn name(self) -> &'a str {
        match self {
            Self::Dense(tensor) => tensor.name(),
            Self::Sparse(tensor) => tensor.name(),
        }
    }
}

impl GraphProto {
    /// Returns the names of the graph's inputs, initializers and node outputs.
    pub fn defined_names(&self) -> impl Iterator<Item = &str> {
        let input_names = self.input.iter().map(ValueInfoProto::name);
        let initializer_names = self.initializers().map(Initializer::name);
        let node_output_names = self.node.iter().flat_map(|node| &node.output).map(String::as_str);
        input_names.chain(initializer_names).chain(node_output_names).filter(|name| !name.is_empty())
    }

    /// Finds the nodes that are required to compute `outputs` if the values `inputs` are provided.
    /// Returns a flag for each node, and the names in `outputs` together with those that the required nodes use.
    pub fn find_required_nodes<'a>(&'a self, outputs: &[&'a str], inputs: &[&str]) -> (Vec<bool>, HashSet<&'a str>) {
        let mut is_required = vec![false; self.node.len()];
        let mut used_names = HashSet::from_iter(outputs.iter().copied());
        for (index, node) in self.node.iter().enumerate().rev() {
            let mut output_names = node.output.iter().map(String::as_str);
            if output_names.any(|name| used_names.contains(name) && !inputs.contains(&name)) {
                is_required[index] = true;
                used_names.extend(node.collect_used_names());
            }
        }
        (is_required, used_names)
    }

    /// Returns the dense initializers, followed by the sparse ones.
    pub fn initializers(&self) -> impl Iterator<Item = Initializer<'_>> {
        self.initializer.iter().map(Initializer::Dense).chain(self.sparse_initializer.iter().map(Initializer::Sparse))
    }

    /// Returns every occurrence of a value name in this graph, excluding its subgraphs.
    pub fn value_names_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let declarations = self.input.iter_mut().chain(&mut self.output).chain(&mut self.value_info);
        let sparse_values = self.sparse_initializer.iter_mut().flat_map(|tensor| &mut tensor.values);
        let initializer_names = self.initializer.iter_mut().chain(sparse_values).map(|tensor| &mut tensor.name);
        let operand_names = self.node.iter_mut().flat_map(|node| node.input.iter_mut().chain(&mut node.output));
        declarations.map(|info| &mut info.name).chain(initializer_names).flatten().chain(operand_names)
    }

    /// Calls `visitor` on this graph and all nested graphs, in pre-order.
    pub fn visit_mut(&mut self, visitor: &mut impl FnMut(&mut Self)) {
        visitor(self);
        for subgraph in self.node.iter_mut().flat_map(NodeProto::subgraphs_mut) {
            subgraph.visit_mut(visitor);
        }
    }

    /// Returns this graph and all nested graphs, in pre-order.
    pub fn collect_graphs(&self) -> Vec<&GraphProto> {
        let nested_graphs = self.node.iter().flat_map(NodeProto::subgraphs).flat_map(GraphProto::collect_graphs);
        std::iter::once(self).chain(nested_graphs).collect()
    }
}

impl FunctionProto {
    /// Returns the names of the function's attributes, with or without a default value.
    pub fn attribute_names(&self) -> impl Iterator<Item = &str> {
        self.attribute.iter().map(String::as_str).chain(self.attribute_proto.iter().map(AttributeProto::name))
    }

    pub(crate) fn key(&self) -> FunctionKey<'_> {
        FunctionKey { domain: self.domain(), name: self.name(), overload: self.overload() }
    }
}
