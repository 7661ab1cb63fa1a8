//! Builds the typed graph from a model's protobuf messages.
//!
//! Loading stops at the first error. The checker runs the same code, but records each error and
//! continues with values of unknown type.

mod control_flow;
mod decompose;
mod diagnostics;

use std::collections::BTreeSet;
use std::sync::Arc;

use diagnostics::Diagnostics;
pub(crate) use diagnostics::collect_graph_problems;
use foldhash::{HashMap, HashSet};

use super::inline::inline_functions;
use super::opsets::Opsets;
use super::{Graph, Node, Operation, TypedModel, ValueId, ValueInfo};
use crate::attributes::NodeAttributes;
use crate::error::{Cause, Code, Error, ErrorKind, NodeLabel, Result, expect_eq};
use crate::fact::{Fact, TensorFact};
use crate::ops::{self, Facts, Operator};
use crate::proto::{GraphProto, ModelProto, NodeProto, ValueInfoProto};
use crate::schema::{ML_DOMAIN, Schema, normalize_domain};
use crate::signature::Signature;
use crate::value::Tensor;

/// Validates and types `model`, whose main graph is `main_graph`.
pub(crate) fn build_typed_model(model: &ModelProto, main_graph: &GraphProto) -> Result<TypedModel> {
    let inlined_model = inline_functions(model)?;
    let inlined_graph = inlined_model.graph.as_ref().unwrap_or(main_graph);
    let opsets = Opsets::from_model(&inlined_model)?;
    check_operators_implemented(inlined_graph, &opsets)?;

    let signature = Signature::from_graph(main_graph, model.ir_version())?;
    let inputs = signature.inputs.iter().map(|spec| (spec.name.as_str(), spec.fact.clone()));
    let mut builder = TypedGraphBuilder::new(opsets, None);
    let graph = builder.build_graph(inlined_graph, inputs.collect())?;
    let values = builder.values;
    Ok(TypedModel { signature, graph, values })
}

/// Fails with one error that lists every unimplemented operator in `graph` and its subgraphs.
fn check_operators_implemented(graph: &GraphProto, opsets: &Opsets<'_>) -> Result<()> {
    let mut unsupported_operators = BTreeSet::new();
    for graph in graph.collect_graphs() {
        for (index, node) in graph.node.iter().enumerate() {
            opsets.find_schema(node).map_err(|error| error.with_node(&node.label(index)))?;

            let domain = normalize_domain(node.domain());
            let op_type = node.op_type();
            if ops::find_parser(domain, op_type).is_none()
                && control_flow::find_parser(domain, op_type).is_none()
                && decompose::find_decomposition(domain, op_type, i64::MAX).is_none()
            {
                let qualified_name = if domain.is_empty() { op_type.to_owned() } else { format!("{domain}.{op_type}") };
                unsupported_operators.insert(qualified_name);
            }
        }
    }
    if unsupported_operators.is_empty() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Unsupported, Cause::UnsupportedOperators(unsupported_operators.into_iter().collect())))
}

/// The inputs or outputs of a node. An omitted value is `None`.
type ValueIds = Vec<Option<ValueId>>;

/// A graph that is being built.
#[derive(Default)]
struct Scope<'a> {
    ids_by_name: HashMap<&'a str, ValueId>,
    nodes: Vec<Node>,
}

struct TypedGraphBuilder<'a> {
    opsets: Opsets<'a>,
    values: Vec<ValueInfo>,
    scope: Scope<'a>,
    /// The scopes that enclose `scope`, innermost last.
    outer_scopes: Vec<Scope<'a>>,
    /// Present if the builder runs for the checker.
    diagnostics: Option<Diagnostics<'a>>,
}

impl<'a> TypedGraphBuilder<'a> {
    fn new(opsets: Opsets<'a>, diagnostics: Option<Diagnostics<'a>>) -> Self {
        Self { opsets, values: Vec::new(), scope: Scope::default(), outer_scopes: Vec::new(), diagnostics }
    }

    /// Builds the graph in the attribute `attribute_name` for `input_facts`. Returns it with its output facts.
    fn build_subgraph(
        &mut self,
        attributes: &NodeAttributes<'a>,
        attribute_name: &str,
        input_facts: Vec<Fact>,
    ) -> Result<(Graph, Vec<Fact>)> {
        let proto = attributes.get_graph(attribute_name)?;
        expect_eq(format_args!("number of inputs of {attribute_name}"), input_facts.len(), proto.input.len())?;
        let graph = self.build_attribute_graph(attribute_name, proto, input_facts)?;
        let output_facts = graph.outputs.iter().map(|&id| self.values[id].fact.clone()).collect();
        Ok((graph, output_facts))
    }

    fn build_graph(&mut self, proto: &'a GraphProto, inputs: Vec<(&'a str, Fact)>) -> Result<Graph> {
        self.outer_scopes.push(std::mem::take(&mut self.scope));
        let inputs = inputs.into_iter().map(|(name, fact)| self.define_value(name, fact)).collect::<Result<_>>()?;
        self.define_initializers(proto)?;
        self.build_nodes(&proto.node, Some(proto))?;
        let outputs = proto.output.iter().map(|info| self.resolve_graph_output(info)).collect::<Result<_>>()?;
        self.check_outputs_are_local(proto);
        let scope = std::mem::replace(&mut self.scope, self.outer_scopes.pop().unwrap_or_default());

        Ok(Graph {
            inputs,
            outputs,
            nodes: scope.nodes,
            declared_inputs: proto.input.iter().map(decode_declared_fact).collect(),
            declared_outputs: proto.output.iter().map(decode_declared_fact).collect(),
        })
    }

    fn define_initializers(&mut self, graph: &'a GraphProto) -> Result<()> {
        let mut inputs_without_default: HashSet<_> = self.scope.ids_by_name.keys().copied().collect();
        for initializer in graph.initializers() {
            // The first initializer with the name of an input is its default value, not a constant.
            if inputs_without_default.remove(initializer.name()) {
                continue;
            }
            let fact = match initializer.to_tensor() {
                Ok(tensor) => TensorFact::constant(tensor).into(),
                Err(error) => {
                    self.report_error(error)?;
                    Fact::Unknown
                }
            };
            self.define_value(initializer.name(), fact)?;
        }
        Ok(())
    }

    fn resolve_graph_output(&mut self, info: &ValueInfoProto) -> Result<ValueId> {
        let id = self.resolve_name("output", info.name())?;
        // Only the type must match: converters often declare wrong output shapes.
        let type_check = Fact::from_proto(info.r#type.as_ref())
            .map_err(|error| error.with_code(Code::ValueType))
            .and_then(|declared| expect_declared_type(info.name(), &declared, &self.values[id].fact));
        if let Err(error) = type_check {
            self.report_error(error)?;
        }
        Ok(id)
    }

    /// Builds the nodes `protos` of `graph`, or of a function if `graph` is `None`.
    fn build_nodes(&mut self, protos: &'a [NodeProto], graph: Option<&'a GraphProto>) -> Result<()> {
        let declared_facts = self.collect_declared_facts(graph);
        for (index, proto) in protos.iter().enumerate() {
            let label = proto.label(index);
            let checkpoint = self.checkpoint();
            let outputs = match self.build_node(proto, &label) {
                Ok(outputs) => outputs,
                Err(error) => {
                    self.report_error(error).map_err(|error| error.with_node(&label))?;
                    ValueIds::new()
                }
            };
            self.check_unvisited_subgraphs(proto);
            self.bind_output_names(proto, &outputs).map_err(|error| error.with_node(&label))?;
            self.check_node(proto, &label, &declared_facts, checkpoint);
        }
        Ok(())
    }

    /// Adds the typed nodes for `proto`, and returns its outputs. Returns no outputs if they cannot be inferred.
    fn build_node(&mut self, proto: &'a NodeProto, label: &NodeLabel) -> Result<ValueIds> {
        let mut inputs = ValueIds::with_capacity(proto.input.len());
        for name in &proto.input {
            inputs.push(if name.is_empty() { None } else { Some(self.resolve_name("input", name)?) });
        }

        let Some(schema) = self.opsets.find_schema(proto)? else { return Ok(ValueIds::new()) };
        let schema_errors = schema.collect_errors(proto);
        if !schema_errors.is_empty() {
            for error in schema_errors {
                self.report_error(error)?;
            }
            return Ok(ValueIds::new());
        }
        // A reference has no value until its function is inlined.
        if proto.attribute.iter().any(|attribute| !attribute.ref_attr_name().is_empty()) {
            self.check_attribute_references(proto)?;
            return Ok(ValueIds::new());
        }

        schema.check_types(&self.collect_facts(&inputs), &[])?;
        let Some(outputs) = self.build_operation(proto, schema, label, inputs)? else { return Ok(ValueIds::new()) };
        if proto.output.len() > outputs.len() {
            return Err(Error::mismatch("number of outputs", outputs.len(), proto.output.len()).with_code(Code::Arity));
        }
        self.remove_omitted_outputs(proto, &outputs);
        Ok(outputs)
    }

    /// Adds a control flow node, a decomposition or an operator node. Returns `None` if an input's type is unknown.
    fn build_operation(
        &mut self,
        proto: &'a NodeProto,
        schema: &Schema,
        label: &NodeLabel,
        mut inputs: ValueIds,
    ) -> Result<Option<ValueIds>> {
        let domain = normalize_domain(proto.domain());
        let mut attributes = NodeAttributes::new(proto, schema.since_version);
        let are_inputs_typed = inputs.iter().flatten().all(|&id| self.values[id].fact.is_typed());

        if let Some(parse) = control_flow::find_parser(domain, proto.op_type()) {
            if !are_inputs_typed {
                return Ok(None);
            }
            let input_facts = self.collect_facts(&inputs);
            let (control, output_facts) =
                parse(self, &attributes, Facts(&input_facts)).map_err(|error| error.with_code(Code::Subgraph))?;
            return Ok(Some(self.add_node(label, Operation::Control(control), inputs, output_facts)));
        }

        if let Some(decompose) = decompose::find_decomposition(domain, proto.op_type(), schema.since_version) {
            if !are_inputs_typed {
                return Ok(None);
            }
            let mut decomposer = decompose::Decomposer { builder: self, attributes: &mut attributes, label, inputs };
            return decompose(&mut decomposer).map(Some).map_err(|error| error.with_code(Code::Shape));
        }

        // Parsing validates the attributes, so it also runs if the input types are unknown.
        let code = if domain == ML_DOMAIN { Code::MlConsistency } else { Code::AttributeValue };
        let operator =
            self.parse_operator(domain, &mut attributes, label, &mut inputs).map_err(|error| error.with_code(code))?;
        if !are_inputs_typed {
            return Ok(None);
        }
        self.add_operator_node(label, operator, inputs).map(Some)
    }

    /// Removes the outputs that `proto` omits from the last node, so that later passes treat them as absent.
    fn remove_omitted_outputs(&mut self, proto: &NodeProto, outputs: &[Option<ValueId>]) {
        let Some(node) = self.scope.nodes.last_mut().filter(|node| node.outputs == outputs) else { return };
        node.outputs.truncate(proto.output.len());
        for (output, name) in node.outputs.iter_mut().zip(&proto.output) {
            if name.is_empty() {
                *output = None;
            }
        }
    }

    /// Parses a node's operator. Attributes that later opsets define as inputs are added to `inputs` as constants.
    fn parse_operator(
        &mut self,
        domain: &str,
        attributes: &mut NodeAttributes<'_>,
        label: &NodeLabel,
        inputs: &mut ValueIds,
    ) -> Result<Arc<dyn Operator>> {
        let op_type = attributes.op_type();
        let parse = ops::find_parser(domain, op_type)
            .ok_or_else(|| Error::unsupported(format_args!("the operator {op_type} is not supported")))?;
        let operator = parse(attributes)?;
        for (input_index, tensor) in attributes.lifted_inputs.drain(..) {
            inputs.resize(inputs.len().max(input_index + 1), None);
            inputs[input_index] = Some(self.add_constant(label, tensor));
        }
        Ok(operator)
    }

    /// Adds a node that applies `operator`, infers its output facts, and returns its outputs.
    fn add_operator_node(
        &mut self,
        label: &NodeLabel,
        operator: Arc<dyn Operator>,
        inputs: ValueIds,
    ) -> Result<ValueIds> {
        let input_facts = self.collect_facts(&inputs);
        let output_facts = operator.infer(Facts(&input_facts)).map_err(|error| error.with_code(Code::Shape))?;
        Ok(self.add_node(label, Operation::Compute(operator), inputs, output_facts))
    }

    fn add_node(
        &mut self,
        label: &NodeLabel,
        operation: Operation,
        inputs: ValueIds,
        output_facts: impl IntoIterator<Item = Fact>,
    ) -> ValueIds {
        let outputs: ValueIds = output_facts.into_iter().map(|fact| Some(self.add_intermediate(label, fact))).collect();
        self.scope.nodes.push(Node { label: label.clone(), operation, inputs, outputs: outputs.clone() });
        outputs
    }

    /// Binds the output names of `proto` to `outputs`. A name without an output is bound to a value of unknown type.
    fn bind_output_names(&mut self, proto: &'a NodeProto, outputs: &[Option<ValueId>]) -> Result<()> {
        for (index, name) in proto.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            if self.find_visible_value(name).is_some() {
                self.report_error(make_duplicate_name_error(name))?;
            }
            let output = outputs.get(index).copied().flatten();
            let id = output.unwrap_or_else(|| self.add_value(String::new(), Fact::Unknown));
            self.values[id].name.clone_from(name);
            self.scope.ids_by_name.insert(name, id);
        }
        Ok(())
    }

    fn collect_facts(&self, ids: &[Option<ValueId>]) -> Vec<Option<Fact>> {
        ids.iter().map(|id| id.map(|id| self.values[id].fact.clone())).collect()
    }

    /// Looks up `name` in the current scope, then in the outer scopes.
    fn find_visible_value(&self, name: &str) -> Option<ValueId> {
        let mut scopes = std::iter::once(&self.scope).chain(self.outer_scopes.iter().rev());
        scopes.find_map(|scope| scope.ids_by_name.get(name).copied())
    }

    /// Looks up `name`, and reports an error if it is undefined. `role` describes the reference in the message.
    fn resolve_name(&mut self, role: &str, name: &str) -> Result<ValueId> {
        if let Some(id) = self.find_visible_value(name) {
            return Ok(id);
        }
        let message = format!("{role} '{name}' is not an input, an initializer or the output of an earlier node");
        self.report_error(Error::invalid(message).with_code(Code::NameUndefined))?;
        Ok(self.add_value(name.to_owned(), Fact::Unknown))
    }

    /// Adds a value, and binds `name` to it in the current scope.
    fn define_value(&mut self, name: &'a str, fact: Fact) -> Result<ValueId> {
        let id = self.add_value(name.to_owned(), fact);
        if self.scope.ids_by_name.insert(name, id).is_some() {
            self.report_error(make_duplicate_name_error(name))?;
        }
        Ok(id)
    }

    fn add_constant(&mut self, label: &NodeLabel, tensor: Tensor) -> ValueId {
        self.add_intermediate(label, TensorFact::constant(tensor).into())
    }

    /// Adds a value with a name that is generated from `label`.
    fn add_intermediate(&mut self, label: &NodeLabel, fact: Fact) -> ValueId {
        self.add_value(format!("{}:{}", label.name, self.values.len()), fact)
    }

    fn add_value(&mut self, name: String, fact: Fact) -> ValueId {
        self.values.push(ValueInfo { name, fact });
        ValueId(self.values.len() as u32 - 1)
    }
}

/// Returns the declared type of `info`, or [`Fact::Unknown`] if the declaration is invalid.
fn decode_declared_fact(info: &ValueInfoProto) -> Fact {
    Fact::from_proto(info.r#type.as_ref()).unwrap_or(Fact::Unknown)
}

fn expect_declared_type(name: &str, declared: &Fact, inferred: &Fact) -> Result<()> {
    if declared.has_compatible_type(inferred) {
        return Ok(());
    }
    let expected = format_args!("{} as declared", declared.to_type_only());
    Err(Error::mismatch(format_args!("type of '{name}'"), expected, inferred.to_type_only())
        .with_code(Code::DeclaredType))
}

fn make_duplicate_name_error(name: &str) -> Error {
    Error::invalid(format_args!("the name '{name}' is defined twice")).with_code(Code::NameDuplicate)
}
