//! Inlines the calls of model-local functions.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};

use crate::error::{Code, Error, Result};
use crate::proto::{AttributeProto, FunctionKey, FunctionProto, Message, ModelProto, NodeProto};
use crate::schema::{Schema, normalize_domain};

/// The maximum nesting depth of calls and subgraphs.
pub(crate) const MAX_NESTING_DEPTH: usize = 100;
/// The maximum total size of inlined nodes, so that a small file cannot exhaust memory.
const MAX_INLINED_BYTES: usize = 64 << 20;

/// Returns `model` with every function call replaced by the function's body.
pub(super) fn inline_functions(model: &ModelProto) -> Result<Cow<'_, ModelProto>> {
    if model.functions.is_empty() {
        return Ok(Cow::Borrowed(model));
    }
    let mut inlined_model = ModelProto { functions: Vec::new(), ..model.clone() };
    let mut opsets = HashMap::default();
    for import in model.opset_import.iter().chain(model.functions.iter().flat_map(|function| &function.opset_import)) {
        opsets.entry(normalize_domain(import.domain())).or_insert_with(|| {
            inlined_model.opset_import.push(import.clone());
            import.version()
        });
    }

    let functions = model.functions.iter().map(|function| (function.key(), function)).collect();
    let mut inliner = Inliner { functions, opsets, call_count: 0, inlined_bytes: 0 };
    if let Some(graph) = &mut inlined_model.graph {
        inliner.inline_calls(&mut graph.node, 0)?;
    }
    Ok(Cow::Owned(inlined_model))
}

struct Inliner<'a> {
    functions: HashMap<FunctionKey<'a>, &'a FunctionProto>,
    opsets: HashMap<&'a str, i64>,
    call_count: usize,
    inlined_bytes: usize,
}

impl Inliner<'_> {
    fn inline_calls(&mut self, nodes: &mut Vec<NodeProto>, depth: usize) -> Result<()> {
        if depth > MAX_NESTING_DEPTH {
            let message = format_args!("function calls are recursive, or nest deeper than {MAX_NESTING_DEPTH}");
            return Err(Error::invalid(message).with_code(Code::FunctionCycle));
        }
        for (index, mut node) in std::mem::take(nodes).into_iter().enumerate() {
            if let Some(function) = self.functions.get(&node.callee_key()).copied() {
                let label = node.label(index);
                let mut body = self.instantiate_body(function, &node).map_err(|error| error.with_node(&label))?;
                self.inline_calls(&mut body, depth + 1)?;
                nodes.append(&mut body);
            } else {
                for subgraph in node.subgraphs_mut() {
                    self.inline_calls(&mut subgraph.node, depth + 1)?;
                }
                nodes.push(node);
            }
        }
        Ok(())
    }

    /// Returns the nodes of `function` with unique names, connected to the operands of `call` by Identity nodes.
    fn instantiate_body(&mut self, function: &FunctionProto, call: &NodeProto) -> Result<Vec<NodeProto>> {
        check_operand_count("inputs", function.input.len(), call.input.len())?;
        check_operand_count("outputs", function.output.len(), call.output.len())?;
        self.call_count += 1;
        let call_site = CallSite::new(function, call, self.call_count);

        let mut nodes = Vec::new();
        for (argument, parameter) in call.input.iter().zip(&function.input) {
            nodes.extend(make_identity_node(argument, &call_site.qualify_name(parameter)));
        }
        for node in &function.node {
            let mut node = node.clone();
            for name in node.input.iter_mut().chain(&mut node.output) {
                *name = call_site.qualify_name(name);
            }
            nodes.push(self.instantiate_node(node, &call_site)?);
        }
        for (function_output, call_output) in function.output.iter().zip(&call.output) {
            nodes.extend(make_identity_node(&call_site.qualify_name(function_output), call_output));
        }

        self.inlined_bytes += nodes.iter().map(|node| size_of::<NodeProto>() + node.encoded_len()).sum::<usize>() + 1;
        if self.inlined_bytes > MAX_INLINED_BYTES {
            let limit = MAX_INLINED_BYTES >> 20;
            return Err(Error::unsupported(format_args!(
                "the size of inlined functions exceeds the limit of {limit} MiB"
            )));
        }
        Ok(nodes)
    }

    /// Qualifies the name and subgraphs of `node`, and resolves its attribute references.
    /// The names of its inputs and outputs must already be qualified.
    fn instantiate_node(&self, mut node: NodeProto, call_site: &CallSite<'_>) -> Result<NodeProto> {
        check_operator_version(&node, call_site.function, &self.opsets)?;
        let local_name = if node.name().is_empty() { node.op_type() } else { node.name() };
        node.name = Some(format!("{}{local_name}", call_site.name_prefix));

        for graph in node.subgraphs_mut() {
            for name in graph.value_names_mut() {
                *name = call_site.qualify_name(name);
            }
            graph.node =
                graph.node.drain(..).map(|node| self.instantiate_node(node, call_site)).collect::<Result<_>>()?;
        }
        node.attribute =
            node.attribute.into_iter().filter_map(|attribute| call_site.resolve_attribute(attribute)).collect();
        Ok(node)
    }
}

fn check_operand_count(role: &str, max_count: usize, actual_count: usize) -> Result<()> {
    if actual_count > max_count {
        let error =
            Error::mismatch(format_args!("number of {role}"), format_args!("at most {max_count}"), actual_count);
        return Err(error.with_code(Code::FunctionCall));
    }
    Ok(())
}

/// Returns a node that copies `input` to `output`, or `None` if either is omitted.
fn make_identity_node(input: &str, output: &str) -> Option<NodeProto> {
    if input.is_empty() || output.is_empty() {
        return None;
    }
    Some(NodeProto::new("", "Identity", &[input], &[output]))
}

/// Checks that `node` resolves to the same operator version under the opsets of `function` and under `model_opsets`,
/// which apply after inlining.
pub(crate) fn check_operator_version(
    node: &NodeProto,
    function: &FunctionProto,
    model_opsets: &HashMap<&str, i64>,
) -> Result<()> {
    let domain = normalize_domain(node.domain());
    let resolve_version = |opset| Schema::find(domain, node.op_type(), opset).map(|schema| schema.since_version);
    let function_import = function.opset_import.iter().find(|import| normalize_domain(import.domain()) == domain);

    if let Some(model_version) = model_opsets.get(domain).copied().and_then(resolve_version)
        && let Some(function_version) = function_import.and_then(|import| resolve_version(import.version()))
        && model_version != function_version
    {
        let subject = format_args!("version of {} in the function", node.op_type());
        return Err(Error::mismatch(subject, model_version, function_version).with_code(Code::FunctionOpset));
    }
    Ok(())
}

/// One call of a function.
struct CallSite<'a> {
    function: &'a FunctionProto,
    call: &'a NodeProto,
    name_prefix: String,
    /// The function's inputs that the call omits.
    omitted_inputs: HashSet<&'a str>,
}

impl<'a> CallSite<'a> {
    fn new(function: &'a FunctionProto, call: &'a NodeProto, call_id: usize) -> Self {
        let is_omitted = |index: usize| call.input.get(index).is_none_or(String::is_empty);
        let omitted_inputs = function.input.iter().enumerate().filter(|&(index, _)| is_omitted(index));
        Self {
            function,
            call,
            name_prefix: format!("{}#{call_id}/", function.name()),
            omitted_inputs: omitted_inputs.map(|(_, name)| name.as_str()).collect(),
        }
    }

    /// Maps a value name in the function to a name that is unique in the model. An omitted value has an empty name.
    fn qualify_name(&self, name: &str) -> String {
        if name.is_empty() || self.omitted_inputs.contains(name) {
            String::new()
        } else {
            format!("{}{name}", self.name_prefix)
        }
    }

    /// Replaces a reference in `attribute` by the call's value or the function's default.
    /// Returns `None` if neither exists.
    fn resolve_attribute(&self, attribute: AttributeProto) -> Option<AttributeProto> {
        if attribute.ref_attr_name().is_empty() {
            return Some(attribute);
        }
        let mut candidates = self.call.attribute.iter().chain(&self.function.attribute_proto);
        let value = candidates.find(|candidate| candidate.name() == attribute.ref_attr_name())?;
        Some(AttributeProto { name: attribute.name, ..value.clone() })
    }
}
