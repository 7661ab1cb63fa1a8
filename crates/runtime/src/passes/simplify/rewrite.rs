//! Removes the nodes of a `GraphProto` whose outputs are constants or duplicates, according to the passes.

use foldhash::{HashMap, HashSet};
use veronnx_onnx_ir::proto::{GraphProto, NodeProto, ValueInfoProto};
use veronnx_onnx_ir::{Tensor, TypedModel, ValueId, builder};

use super::names::rename_values;
use crate::passes::replacements::ValueReplacements;

/// The maximum number of bytes that folding one node may add to the file, so that quantized weights stay quantized.
const MAX_GROWTH_BYTES: usize = 1 << 16;
/// The first opset in which the Constant operator accepts every element type.
const MIN_OPSET_FOR_CONSTANT_NODES: i64 = 9;

/// Identifies the contents of a value. Values with equal keys are interchangeable.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ValueKey<'a> {
    Constant(&'a Tensor),
    Computed(ValueId),
}

/// Rewrites a model in which no name is defined twice.
pub(super) struct Rewriter<'a> {
    /// The key of each value, by name.
    keys: HashMap<&'a str, ValueKey<'a>>,
    /// The name under which each key is in scope in the current graph.
    names_in_scope: HashMap<ValueKey<'a>, String>,
    /// The size in bytes of each constant that the file stores, by name.
    stored_sizes: HashMap<String, usize>,
    /// Maps the name of each removed value to the name that is read instead.
    replacements: HashMap<String, String>,
    can_emit_constant_nodes: bool,
}

/// The state of the rewrite of one graph.
#[derive(Default)]
struct GraphState {
    output_names: HashSet<String>,
    /// The outputs of this graph's retained nodes that are not graph outputs, and so can be renamed.
    renamable_names: HashSet<String>,
    new_names: HashMap<String, String>,
}

impl<'a> Rewriter<'a> {
    /// `model` and `replacements` are the result of the passes. `opset_version` is that of the default domain.
    pub fn new(model: &'a TypedModel, replacements: &ValueReplacements, opset_version: Option<i64>) -> Self {
        let keys = model.value_ids().map(|id| {
            let resolved_id = replacements.resolve(id);
            let constant = model.values[resolved_id].fact.constant();
            (&*model.values[id].name, constant.map_or(ValueKey::Computed(resolved_id), ValueKey::Constant))
        });
        Self {
            keys: keys.collect(),
            names_in_scope: HashMap::default(),
            stored_sizes: HashMap::default(),
            replacements: HashMap::default(),
            can_emit_constant_nodes: opset_version >= Some(MIN_OPSET_FOR_CONSTANT_NODES),
        }
    }

    pub fn rewrite_main_graph(mut self, graph: &mut GraphProto) {
        self.rewrite_graph(graph);
        remove_unused(graph);
        graph.visit_mut(&mut remove_stale_value_info);
    }

    fn rewrite_graph(&mut self, graph: &mut GraphProto) {
        let outer_scope = self.names_in_scope.clone();
        let nodes = std::mem::take(&mut graph.node);
        for name in graph.defined_names() {
            self.define_stored_value(name);
        }

        let mut state = GraphState { output_names: collect_output_names(graph), ..GraphState::default() };
        for mut node in nodes {
            self.replace_inputs(&mut node);
            let names: Vec<_> = node.output.iter().filter(|name| !name.is_empty()).cloned().collect();

            if let Some(duplicates) = self.find_duplicates(&names, &state) {
                self.replace_with_duplicates(names, duplicates, &mut state);
            } else if let Some(constants) = self.find_folded_outputs(&node, &names, &state) {
                for (name, tensor) in names.iter().zip(constants) {
                    if state.output_names.contains(name) {
                        graph
                            .node
                            .push(builder::make_node("Constant", &[], &[name]).with_attribute("value", tensor.clone()));
                    } else {
                        graph.initializer.push(tensor.to_proto(name));
                    }
                    self.define_stored_value(name);
                }
            } else {
                for subgraph in node.subgraphs_mut() {
                    self.rewrite_graph(subgraph);
                }
                for name in &names {
                    self.define_value(name);
                }
                state.renamable_names.extend(names.into_iter().filter(|name| !state.output_names.contains(name)));
                graph.node.push(node);
            }
        }

        rename_values(graph, &state.new_names);
        self.names_in_scope = outer_scope;
    }

    /// Brings `name` into scope and returns its key. If an equal value is in scope, replaces `name` with it instead.
    fn define_value(&mut self, name: &str) -> Option<ValueKey<'a>> {
        let key = *self.keys.get(name)?;
        let name_in_scope = self.names_in_scope.entry(key).or_insert_with(|| name.to_owned());
        if name_in_scope != name {
            self.replacements.insert(name.to_owned(), name_in_scope.clone());
            return None;
        }
        Some(key)
    }

    /// Defines a value that no node computes, and records its size if it is a constant.
    fn define_stored_value(&mut self, name: &str) {
        if let Some(ValueKey::Constant(tensor)) = self.define_value(name) {
            self.stored_sizes.insert(name.to_owned(), count_bytes(tensor));
        }
    }

    fn replace_inputs(&self, node: &mut NodeProto) {
        for input in &mut node.input {
            if let Some(replacement) = self.replacements.get(input) {
                input.clone_from(replacement);
            }
        }
    }

    /// Returns an equal value in scope for each of `names`. The duplicate of a graph output must be renamable.
    fn find_duplicates(&self, names: &[String], state: &GraphState) -> Option<Vec<String>> {
        let find_duplicate = |name: &String| {
            let duplicate = self.names_in_scope.get(self.keys.get(&**name)?)?;
            let can_replace = !state.output_names.contains(name) || state.renamable_names.contains(duplicate);
            can_replace.then(|| duplicate.clone())
        };
        names.iter().map(find_duplicate).collect()
    }

    fn replace_with_duplicates(&mut self, names: Vec<String>, duplicates: Vec<String>, state: &mut GraphState) {
        for (name, duplicate) in names.into_iter().zip(duplicates) {
            // A graph output keeps its name, so its duplicate is renamed.
            if state.output_names.contains(&name) {
                state.renamable_names.remove(&duplicate);
                state.new_names.insert(duplicate.clone(), name.clone());
            }
            self.replacements.insert(name, duplicate);
        }
    }

    /// Returns the constant values of the outputs `names` of `node`, if the file should store them instead of the node.
    fn find_folded_outputs(&self, node: &NodeProto, names: &[String], state: &GraphState) -> Option<Vec<&'a Tensor>> {
        let constants = names.iter().map(|name| match self.keys.get(&**name)? {
            ValueKey::Constant(tensor) if self.can_emit_constant_nodes || !state.output_names.contains(name) => {
                Some(*tensor)
            }
            _ => None,
        });
        let constants = constants.collect::<Option<Vec<_>>>()?;

        let input_bytes: usize = node.input.iter().filter_map(|name| self.stored_sizes.get(name)).sum();
        let output_bytes: usize = constants.iter().copied().map(count_bytes).sum();
        let is_dense_constant_node = node.op_type() == "Constant" && node.find_attribute("sparse_value").is_none();
        (is_dense_constant_node || output_bytes <= input_bytes + MAX_GROWTH_BYTES).then_some(constants)
    }
}

fn count_bytes(tensor: &Tensor) -> usize {
    tensor.len() * tensor.element_type().bit_width().div_ceil(8)
}

fn collect_output_names(graph: &GraphProto) -> HashSet<String> {
    graph.output.iter().map(|output| output.name().to_owned()).collect()
}

/// Removes the nodes and initializers that no output depends on.
fn remove_unused(graph: &mut GraphProto) {
    for subgraph in graph.node.iter_mut().flat_map(NodeProto::subgraphs_mut) {
        remove_unused(subgraph);
    }

    let interface_names = graph.input.iter().chain(&graph.output).map(ValueInfoProto::name);
    let annotated_names = graph
        .quantization_annotation
        .iter()
        .flat_map(|annotation| &annotation.quant_parameter_tensor_names)
        .map(|entry| entry.value());
    let root_names: Vec<_> = interface_names.chain(annotated_names).collect();
    let (is_node_used, used_names) = graph.find_required_nodes(&root_names, &[]);
    let used_names: HashSet<_> = used_names.into_iter().map(str::to_owned).collect();

    let mut is_node_used = is_node_used.into_iter();
    graph.node.retain(|_| is_node_used.next() == Some(true));
    graph.initializer.retain(|tensor| used_names.contains(tensor.name()));
    graph.sparse_initializer.retain(|tensor| used_names.contains(tensor.name()));
}

/// Removes the `value_info` entries of removed values, of graph outputs, and those that repeat a name.
fn remove_stale_value_info(graph: &mut GraphProto) {
    let defined_names: HashSet<_> = graph.defined_names().map(str::to_owned).collect();
    let mut declared_names = collect_output_names(graph);
    graph
        .value_info
        .retain(|info| defined_names.contains(info.name()) && declared_names.insert(info.name().to_owned()));
}
