//! Structural validation: the rules that apply to each message of a model in isolation.

use foldhash::HashSet;

use super::values;
use crate::element::ElementType;
use crate::error::{Code, Error, Result};
use crate::problems::ProblemCollector;
use crate::proto::{
    AttributeProto, AttributeType, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto, TypeProto,
    TypeValue, ValueInfoProto,
};

pub(super) fn check_structure(model: &ModelProto, has_loaded_external_data: bool, collector: &mut ProblemCollector) {
    StructureChecker { ir_version: model.ir_version(), has_loaded_external_data, collector }.check_model(model);
}

struct StructureChecker<'a> {
    ir_version: i64,
    /// If true, a tensor that is still external has failed to load, and its error has been reported.
    has_loaded_external_data: bool,
    collector: &'a mut ProblemCollector,
}

/// The parts of a value's declaration that are mandatory.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum RequiredDeclaration {
    None,
    Type,
    TypeAndShape,
}

/// Returns the IR version that introduced `element_type`.
fn get_min_ir_version(element_type: ElementType) -> i64 {
    use ElementType::*;
    match element_type {
        Bf16 => 4,
        F8E4M3Fn | F8E4M3FnUz | F8E5M2 | F8E5M2FnUz => 9,
        U4 | I4 => 10,
        F4E2M1 => 11,
        F8E8M0 => 12,
        U2 | I2 => 13,
        F6E2M3 | F6E3M2 => 14,
        _ => 0,
    }
}

impl StructureChecker<'_> {
    fn check_model(&mut self, model: &ModelProto) {
        let metadata_keys = model.metadata_props.iter().map(|entry| entry.key());
        self.collector.check_unique_names(metadata_keys, Code::MetadataDuplicate, "the metadata key");

        if let Some(graph) = &model.graph {
            self.check_graph(graph, RequiredDeclaration::TypeAndShape);
        }
        for function in &model.functions {
            let checkpoint = self.collector.checkpoint();
            for attribute in &function.attribute_proto {
                self.check_attribute(attribute);
            }
            self.check_nodes(&function.node);
            self.collector.locate_in_function(checkpoint, function);
        }
    }

    /// Checks `graph`. `requirement` applies to the declarations of its inputs and outputs.
    fn check_graph(&mut self, graph: &GraphProto, requirement: RequiredDeclaration) {
        if graph.name().is_empty() {
            self.collector.add_problem(Code::NameMissing, "the graph has no name");
        }
        for info in &graph.input {
            self.check_value_info("input", info, requirement);
        }
        for info in &graph.output {
            self.check_value_info("output", info, requirement);
        }
        for info in &graph.value_info {
            self.check_value_info("value", info, RequiredDeclaration::None);
        }
        self.check_initializers(graph);
        self.check_nodes(&graph.node);
    }

    fn check_initializers(&mut self, graph: &GraphProto) {
        if graph.initializers().any(|initializer| initializer.name().is_empty()) {
            self.collector.add_problem(Code::NameMissing, "an initializer has no name");
        }

        let input_names: HashSet<_> = graph.input.iter().map(ValueInfoProto::name).collect();
        for tensor in &graph.initializer {
            if (1..4).contains(&self.ir_version) && !input_names.contains(tensor.name()) {
                let message = format_args!("before IR 4, initializer '{}' must be an input", tensor.name());
                self.collector.add_problem(Code::InitializerNotInput, message);
            }
            self.check_tensor(tensor);
        }
        for tensor in &graph.sparse_initializer {
            self.check_sparse_tensor(tensor);
        }
    }

    fn check_value_info(&mut self, role: &str, info: &ValueInfoProto, requirement: RequiredDeclaration) {
        if info.name().is_empty() {
            self.collector.add_problem(Code::NameMissing, format_args!("a graph's {role} has no name"));
        }
        if let Err(error) = self.check_declared_type(info.r#type.as_ref(), requirement) {
            self.collector
                .add_error(error.with_code(Code::ValueType).with_context(format_args!("{role} '{}'", info.name())));
        }
    }

    fn check_declared_type(&self, proto: Option<&TypeProto>, requirement: RequiredDeclaration) -> Result<()> {
        let make_error = |field| Error::invalid(format_args!("the declaration has no {field}"));
        let requires_type = requirement >= RequiredDeclaration::Type;
        // The items of a container never require a shape.
        let item_requirement = requirement.min(RequiredDeclaration::Type);

        match proto.and_then(|proto| proto.value.as_ref()) {
            None if requires_type => Err(make_error("type")),
            None => Ok(()),
            Some(TypeValue::Tensor(tensor) | TypeValue::SparseTensor(tensor)) => {
                if tensor.elem_type() == 0 {
                    return if requires_type { Err(make_error("element type")) } else { Ok(()) };
                }
                self.check_ir_version(ElementType::from_code(tensor.elem_type().into())?)?;
                if requirement == RequiredDeclaration::TypeAndShape && tensor.shape.is_none() {
                    return Err(make_error("shape"));
                }
                Ok(())
            }
            Some(TypeValue::Sequence(container) | TypeValue::Optional(container)) => {
                self.check_declared_type(container.elem_type.as_deref(), item_requirement)
            }
            Some(TypeValue::Map(map)) => {
                values::decode_key_type(map.key_type())?;
                self.check_declared_type(map.value_type.as_deref(), item_requirement)
            }
            Some(TypeValue::Opaque(opaque)) if opaque.name().is_empty() => Err(make_error("name for its opaque type")),
            Some(TypeValue::Opaque(_)) => Ok(()),
        }
    }

    /// Checks that the model's IR version defines `element_type`.
    fn check_ir_version(&self, element_type: ElementType) -> Result<()> {
        let min_ir_version = get_min_ir_version(element_type);
        if (1..min_ir_version).contains(&self.ir_version) {
            let subject = format_args!("ir_version for {element_type}");
            let error = Error::mismatch(subject, format_args!("{min_ir_version} or later"), self.ir_version);
            return Err(error.with_code(Code::TypeNeedsIr));
        }
        Ok(())
    }

    fn check_tensor(&mut self, tensor: &TensorProto) {
        if !(tensor.is_external() && self.has_loaded_external_data) {
            values::check_tensor(tensor, self.collector);
        }
        if let Ok(element_type) = ElementType::from_code(tensor.data_type().into())
            && let Err(error) = self.check_ir_version(element_type)
        {
            self.collector.add_error(error.with_context(format_args!("tensor '{}'", tensor.name())));
        }
    }

    fn check_sparse_tensor(&mut self, tensor: &SparseTensorProto) {
        let is_external = tensor.values.iter().chain(&tensor.indices).any(TensorProto::is_external);
        if !(is_external && self.has_loaded_external_data) {
            self.collector.add_result(tensor.validate());
        }
    }

    fn check_nodes(&mut self, nodes: &[NodeProto]) {
        for (index, node) in nodes.iter().enumerate() {
            let checkpoint = self.collector.checkpoint();
            if node.op_type().is_empty() {
                self.collector.add_problem(Code::NodeEmpty, "the node has no op_type");
            }
            if node.input.is_empty() && node.output.is_empty() {
                self.collector.add_problem(Code::NodeEmpty, "the node has no input and no output");
            }
            for attribute in &node.attribute {
                self.check_attribute(attribute);
            }
            self.collector.locate_at_node(checkpoint, &node.label(index), node, None);
        }
    }

    fn check_attribute(&mut self, attribute: &AttributeProto) {
        let name = attribute.name();
        if name.is_empty() {
            self.collector.add_problem(Code::NameMissing, "an attribute has no name");
        }
        if let Err(error) = self.check_attribute_fields(attribute) {
            self.collector
                .add_error(error.with_code(Code::AttributeType).with_context(format_args!("attribute '{name}'")));
        }

        let checkpoint = self.collector.checkpoint();
        for tensor in attribute.t.as_deref().into_iter().chain(&attribute.tensors) {
            self.check_tensor(tensor);
        }
        for tensor in attribute.sparse_tensor.as_deref().into_iter().chain(&attribute.sparse_tensors) {
            self.check_sparse_tensor(tensor);
        }
        self.collector.locate_in_attribute(checkpoint, name);

        for graph in attribute.subgraphs() {
            let checkpoint = self.collector.checkpoint();
            self.check_graph(graph, RequiredDeclaration::None);
            self.collector.locate_in_subgraph(checkpoint, name);
        }
    }

    /// Checks that the declared type, the value fields and the reference of `attribute` are consistent.
    fn check_attribute_fields(&self, attribute: &AttributeProto) -> Result<()> {
        let declared_type = attribute.declared_type();
        let value_type = attribute.populated_types().next();
        if self.ir_version >= 2 && matches!(declared_type, None | Some(AttributeType::Undefined)) {
            return Err(Error::invalid("the attribute has no type"));
        }
        if let Some(expected_type) = declared_type.or(value_type) {
            attribute.check_type(expected_type)?;
        }

        let is_reference = !attribute.ref_attr_name().is_empty();
        let is_message_type = matches!(
            declared_type,
            Some(AttributeType::Tensor | AttributeType::SparseTensor | AttributeType::Graph | AttributeType::TypeProto)
        );
        if is_reference && value_type.is_some() {
            let error = Error::invalid("the attribute has both a value and a reference");
            return Err(error.with_code(Code::AttributeReference));
        }
        if !is_reference && value_type.is_none() && is_message_type {
            return Err(Error::invalid("the attribute has no value"));
        }
        Ok(())
    }
}
