//! The error-collecting mode of the graph builder, and the rules that only the checker applies.

use std::borrow::Cow;
use std::ptr;

use foldhash::HashMap;

use super::{TypedGraphBuilder, ValueIds, decode_declared_fact, expect_declared_type};
use crate::error::{Code, Error, NodeLabel, Result};
use crate::fact::Fact;
use crate::graph::inline::inline_functions;
use crate::graph::opsets::{Opsets, is_experimental};
use crate::graph::{Graph, ValueId};
use crate::problems::{Checkpoint, ProblemCollector};
use crate::proto::{FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto};
use crate::schema::Schema;

/// The state of a build that continues after errors.
#[derive(Default)]
pub(super) struct Diagnostics<'a> {
    collector: ProblemCollector,
    /// The function whose body is being built.
    function: Option<&'a FunctionProto>,
    /// The subgraphs that have been built for the nodes that are still in progress.
    visited_subgraphs: Vec<&'a GraphProto>,
}

/// The declared facts of a graph's values, by name.
type DeclaredFacts<'a> = HashMap<&'a str, Fact>;

/// Adds the problems in the names, nodes, types and shapes of `model` to `collector`.
pub(crate) fn collect_graph_problems(model: &ModelProto, collector: &mut ProblemCollector) {
    if let Err(error) = Opsets::from_model(model) {
        collector.add_error(error);
        return;
    }
    for function in &model.functions {
        collect_function_problems(function, collector);
    }

    // Inlining a function with errors would report them again at each call.
    let mut inlined_model = Cow::Borrowed(model);
    if !collector.has_function_errors() {
        match inline_functions(model) {
            Ok(result) => inlined_model = result,
            Err(error) => collector.add_error(error),
        }
    }

    if let Ok(opsets) = Opsets::from_model(&inlined_model)
        && let Some(graph) = &inlined_model.graph
    {
        build_with_diagnostics(opsets, None, collector, |builder| {
            let inputs = graph.input.iter().map(|info| (info.name(), decode_declared_fact(info)));
            builder.build_graph(graph, inputs.collect()).map(drop)
        });
    }
}

fn collect_function_problems(function: &FunctionProto, collector: &mut ProblemCollector) {
    let checkpoint = collector.checkpoint();
    build_with_diagnostics(Opsets::from_imports(&function.opset_import), Some(function), collector, |builder| {
        for name in &function.input {
            builder.define_value(name, Fact::Unknown)?;
        }
        builder.build_nodes(&function.node, None)?;
        for name in &function.output {
            builder.resolve_name("output", name)?;
        }
        Ok(())
    });
    collector.locate_in_function(checkpoint, function);
}

/// Calls `build` with a builder that adds its errors to `collector`.
fn build_with_diagnostics<'a>(
    opsets: Opsets<'a>,
    function: Option<&'a FunctionProto>,
    collector: &mut ProblemCollector,
    build: impl FnOnce(&mut TypedGraphBuilder<'a>) -> Result<()>,
) {
    let diagnostics = Diagnostics { collector: std::mem::take(collector), function, visited_subgraphs: Vec::new() };
    let mut builder = TypedGraphBuilder::new(opsets, Some(diagnostics));
    let result = build(&mut builder);
    *collector = builder.diagnostics.unwrap_or_default().collector;
    collector.add_result(result);
}

fn expect_declared_shape(name: &str, declared: &Fact, inferred: &Fact) -> Result<()> {
    let get_dims = |fact: &Fact| fact.tensor().ok().and_then(|tensor| tensor.dims.clone());
    let Some((declared_dims, inferred_dims)) = get_dims(declared).zip(get_dims(inferred)) else { return Ok(()) };
    if declared_dims.len() == inferred_dims.len()
        && declared_dims.iter().zip(&inferred_dims).all(|(declared, inferred)| declared.unify(inferred, "").is_ok())
    {
        return Ok(());
    }
    let error = Error::mismatch(format_args!("shape of '{name}'"), format_args!("{declared} as declared"), inferred);
    Err(error.with_code(Code::DeclaredShape))
}

impl<'a> TypedGraphBuilder<'a> {
    /// Returns `error` when loading. For the checker, records it and returns `Ok`, so that the build continues.
    pub(super) fn report_error(&mut self, error: Error) -> Result<()> {
        let Some(diagnostics) = &mut self.diagnostics else { return Err(error) };
        // Structural validation has already reported the errors in serialized tensors and declared types.
        if !matches!(error.code(), Some(Code::TensorData | Code::SparseTensor | Code::ExternalData | Code::ValueType)) {
            diagnostics.collector.add_error(error);
        }
        Ok(())
    }

    /// Records `error` for the checker. Loading ignores it.
    fn add_problem(&mut self, error: Error) {
        if let Some(diagnostics) = &mut self.diagnostics {
            diagnostics.collector.add_error(error);
        }
    }

    pub(super) fn checkpoint(&self) -> Checkpoint {
        self.diagnostics.as_ref().map(|diagnostics| diagnostics.collector.checkpoint()).unwrap_or_default()
    }

    /// Checks that every attribute reference in `node` refers to an attribute of the enclosing function.
    pub(super) fn check_attribute_references(&mut self, node: &NodeProto) -> Result<()> {
        let function = self.diagnostics.as_ref().and_then(|diagnostics| diagnostics.function);
        for attribute in node.attribute.iter().filter(|attribute| !attribute.ref_attr_name().is_empty()) {
            let target = attribute.ref_attr_name();
            let reason = match function {
                None => "but references are allowed only inside a function",
                Some(function) if function.attribute_names().any(|name| name == target) => continue,
                Some(_) => "which the function does not declare",
            };
            let message = format!("attribute '{}' refers to '{target}', {reason}", attribute.name());
            self.report_error(Error::invalid(message).with_code(Code::AttributeReference))?;
        }
        Ok(())
    }

    /// Returns the facts that `graph` declares for the checker to verify. Loading needs none.
    pub(super) fn collect_declared_facts(&self, graph: Option<&'a GraphProto>) -> DeclaredFacts<'a> {
        match graph {
            Some(graph) if self.diagnostics.is_some() => {
                let declarations = graph.value_info.iter().chain(&graph.output);
                declarations.map(|info| (info.name(), decode_declared_fact(info))).collect()
            }
            _ => DeclaredFacts::default(),
        }
    }

    /// Builds the subgraph `proto` for `input_facts`, and locates its problems in the attribute `attribute_name`.
    pub(super) fn build_attribute_graph(
        &mut self,
        attribute_name: &str,
        proto: &'a GraphProto,
        input_facts: Vec<Fact>,
    ) -> Result<Graph> {
        let checkpoint = self.checkpoint();
        if let Some(diagnostics) = &mut self.diagnostics {
            diagnostics.visited_subgraphs.push(proto);
            for (info, actual) in proto.input.iter().zip(&input_facts) {
                let declared = decode_declared_fact(info);
                diagnostics.collector.add_result(expect_declared_type(
                    info.name(),
                    declared.strip_optional(),
                    actual.strip_optional(),
                ));
            }
        }

        let result = self.build_graph(proto, proto.input.iter().map(ValueInfoProto::name).zip(input_facts).collect());
        if let Some(diagnostics) = &mut self.diagnostics {
            diagnostics.collector.locate_in_subgraph(checkpoint, attribute_name);
        }
        result
    }

    /// Builds the subgraphs of `node` that its parser did not reach, with their declared input types.
    pub(super) fn check_unvisited_subgraphs(&mut self, node: &'a NodeProto) {
        for attribute in &node.attribute {
            for graph in attribute.subgraphs() {
                let Some(diagnostics) = &self.diagnostics else { return };
                if !diagnostics.visited_subgraphs.iter().any(|visited| ptr::eq(*visited, graph)) {
                    let input_facts = graph.input.iter().map(decode_declared_fact).collect();
                    if let Err(error) = self.build_attribute_graph(attribute.name(), graph, input_facts) {
                        self.add_problem(error);
                    }
                }
                if let Some(diagnostics) = &mut self.diagnostics {
                    diagnostics.visited_subgraphs.retain(|visited| !ptr::eq(*visited, graph));
                }
            }
        }
    }

    /// Applies the rules that execution does not depend on, and locates the problems since `checkpoint` at `node`.
    pub(super) fn check_node(
        &mut self,
        node: &'a NodeProto,
        label: &NodeLabel,
        declared_facts: &DeclaredFacts<'a>,
        checkpoint: Checkpoint,
    ) {
        if self.diagnostics.is_none() {
            return;
        }
        let schema = self.opsets.find_schema(node).ok().flatten();
        let inputs = self.find_operands(&node.input);
        let outputs = self.find_operands(&node.output);

        let has_problems = self.checkpoint() != checkpoint;
        if !has_problems
            && let Some(schema) = schema
            && let Err(error) = schema.check_types(&self.collect_facts(&inputs), &self.collect_facts(&outputs))
        {
            self.add_problem(error);
        }
        self.check_operator_status(node, schema);
        for (name, output) in node.output.iter().zip(outputs) {
            if let Some((declared, id)) = declared_facts.get(name.as_str()).zip(output) {
                self.check_declared_fact(name, declared, id);
            }
        }

        if let Some(diagnostics) = &mut self.diagnostics {
            diagnostics.collector.locate_at_node(checkpoint, label, node, schema);
        }
    }

    fn find_operands(&self, names: &[String]) -> ValueIds {
        names.iter().map(|name| if name.is_empty() { None } else { self.find_visible_value(name) }).collect()
    }

    /// Reports a deprecated or experimental operator.
    fn check_operator_status(&mut self, node: &NodeProto, schema: Option<&Schema>) {
        match schema {
            Some(schema) if schema.deprecated => {
                let message = format!("the operator is deprecated from opset {}", schema.since_version);
                self.add_problem(Error::invalid(message).with_code(Code::OperatorDeprecated));
            }
            None if is_experimental(node) => {
                let message = "the operator was experimental, and is no longer part of ONNX";
                self.add_problem(Error::invalid(message).with_code(Code::OperatorExperimental));
            }
            _ => {}
        }
    }

    /// Compares the inferred fact of the value `id` with `declared`. If the inferred type is unknown or differs,
    /// later nodes use the declared fact.
    fn check_declared_fact(&mut self, name: &str, declared: &Fact, id: ValueId) {
        let inferred = &mut self.values[id].fact;
        let type_check = expect_declared_type(name, declared, inferred);
        let shape_check = expect_declared_shape(name, declared, inferred);
        if *inferred == Fact::Unknown || type_check.is_err() {
            *inferred = declared.clone();
        }
        if let Err(error) = type_check.and(shape_check) {
            self.add_problem(error);
        }
    }

    pub(super) fn check_outputs_are_local(&mut self, graph: &GraphProto) {
        if self.diagnostics.is_none() {
            return;
        }
        for name in graph.output.iter().map(ValueInfoProto::name) {
            if !self.scope.ids_by_name.contains_key(name) && self.find_visible_value(name).is_some() {
                let message = format!("output '{name}' is a value of an outer graph");
                self.add_problem(Error::invalid(message).with_code(Code::OutputNotLocal));
            }
        }
    }
}
