//! Pattern-based fusion: replaces the last node of a matched pattern with one node that computes the whole pattern.

use std::any::Any;
use std::fmt::Display;
use std::sync::Arc;

use foldhash::HashMap;
use veronnx_onnx_ir::{
    Graph, Node, NodeLabel, Operation, Operator, Tensor, TensorFact, TypedModel, ValueId, ValueInfo,
};

use crate::trace;

/// Returns the fusion for a pattern whose last node is the given node, or `None` if the pattern does not match.
type Matcher = fn(&PatternContext<'_>, &Node) -> Option<Fusion>;

/// A named pattern of nodes that can be fused.
#[derive(Clone, Copy)]
pub struct FusionPattern {
    name: &'static str,
    matcher: Matcher,
}

impl FusionPattern {
    /// Creates a pattern. `name` identifies it in trace events, and `matcher` receives its candidate last node.
    pub const fn new(name: &'static str, matcher: Matcher) -> Self {
        Self { name, matcher }
    }
}

/// The node that replaces a matched pattern.
pub struct Fusion {
    op_type: &'static str,
    operator: Arc<dyn Operator>,
    inputs: Vec<Option<ValueId>>,
    /// The nodes of the pattern, except the last.
    absorbed_labels: Vec<NodeLabel>,
}

impl Fusion {
    /// Creates a fusion that applies `operator` to `inputs`, replacing `absorbed_nodes` and the pattern's last node.
    pub fn new(
        op_type: &'static str,
        operator: impl Operator,
        inputs: &[Option<ValueId>],
        absorbed_nodes: &[&Node],
    ) -> Self {
        let absorbed_labels = absorbed_nodes.iter().map(|node| node.label.clone()).collect();
        Self { op_type, operator: Arc::new(operator), inputs: inputs.to_vec(), absorbed_labels }
    }

    fn replace_node(self, pattern_name: &str, node: &mut Node) {
        let replaced_labels = self.absorbed_labels.iter().chain([&node.label]);
        trace::log_fusion(pattern_name, self.op_type, replaced_labels.clone());
        node.label = NodeLabel::from_fused(self.op_type, replaced_labels);
        node.operation = Operation::Compute(self.operator);
        node.inputs = self.inputs;
    }
}

/// Returns the operator of `node`, if it is an `O`.
pub fn get_operator<O: Operator>(node: &Node) -> Option<Arc<O>> {
    (Arc::clone(node.operator()?) as Arc<dyn Any + Send + Sync>).downcast().ok()
}

/// Returns the inputs of `node`, if it applies `operator` to `N` inputs.
pub fn match_operator<const N: usize>(node: &Node, operator: &dyn Operator) -> Option<[Option<ValueId>; N]> {
    node.inputs[..].try_into().ok().filter(|_| node.operator().is_some_and(|actual| actual.is_same_as(operator)))
}

/// Gives a matcher access to the nodes that precede a node in its graph, and to the facts of values.
pub struct PatternContext<'a> {
    pattern_name: &'static str,
    nodes: &'a [Node],
    values: &'a [ValueInfo],
    /// The index of the node that produces each value of this graph.
    producers: &'a HashMap<ValueId, usize>,
    /// Indexed by value.
    read_counts: &'a [usize],
}

impl<'a> PatternContext<'a> {
    /// Returns the fact of `input`, if it is a tensor.
    pub fn get_tensor_fact(&self, input: Option<ValueId>) -> Option<&'a TensorFact> {
        self.values[input?.index()].fact.tensor().ok()
    }

    /// Returns the value of `input`, if it is a constant.
    pub fn get_constant(&self, input: Option<ValueId>) -> Option<&'a Tensor> {
        self.get_tensor_fact(input)?.value.as_ref()
    }

    /// Returns the value of `input`, if it is a numeric constant with one element and rank 0 or 1.
    pub fn get_scalar(&self, input: Option<ValueId>) -> Option<f64> {
        let constant = self.get_constant(input).filter(|constant| constant.len() == 1 && constant.rank() <= 1)?;
        constant.to_numbers().ok()?.first().copied()
    }

    /// Returns the node that produces `input`.
    pub fn get_producer(&self, input: Option<ValueId>) -> Option<&'a Node> {
        self.nodes.get(*self.producers.get(&input?)?)
    }

    /// Returns the inputs of the node that produces `input`, if it applies `operator` to `N` inputs.
    pub fn match_producer<const N: usize>(
        &self,
        input: Option<ValueId>,
        operator: &dyn Operator,
    ) -> Option<[Option<ValueId>; N]> {
        match_operator(self.get_producer(input)?, operator)
    }

    /// Returns the node that produces `input`, if its outputs are read exactly once in total.
    pub fn get_single_use_producer(&self, input: Option<ValueId>) -> Option<&'a Node> {
        self.get_producer(input).filter(|node| {
            // Stops at the second read, since a Split may have very many outputs.
            let mut read_counts =
                node.outputs.iter().flatten().map(|id| self.read_counts[id.index()]).filter(|&count| count > 0);
            read_counts.next() == Some(1) && read_counts.next().is_none()
        })
    }

    /// Returns the [single-use producer](Self::get_single_use_producer) of `input` and its operator, if that is an `O`.
    pub fn get_single_use_operator<O: Operator>(&self, input: Option<ValueId>) -> Option<(Arc<O>, &'a Node)> {
        let node = self.get_single_use_producer(input)?;
        Some((get_operator(node)?, node))
    }

    /// Logs that the current pattern is not applied to `node` for `reason`, and returns `None`.
    pub fn reject<T>(&self, node: &Node, reason: impl Display) -> Option<T> {
        trace::log_rejection(self.pattern_name, &node.label, reason);
        None
    }

    pub(super) fn values(&self) -> &'a [ValueInfo] {
        self.values
    }
}

/// Applies the first of `patterns` that matches each node, in the span of the pass `pass_name`.
///
/// Nodes are visited in execution order, so that a fused node can be part of a later pattern.
/// The absorbed nodes are left for [`remove_dead_nodes`](super::remove_dead_nodes).
pub fn apply_patterns(model: &mut TypedModel, pass_name: &'static str, patterns: &[FusionPattern]) {
    let _span = trace::enter_pass(pass_name);
    let read_counts = count_reads(model);
    apply_in_graph(&mut model.graph, &model.values, &read_counts, patterns);
}

/// Counts the reads of each value, as a node input or a graph output in any graph.
pub(super) fn count_reads(model: &TypedModel) -> Vec<usize> {
    let mut read_counts = vec![0; model.values.len()];
    for id in model.graph.nodes.iter().flat_map(Node::collect_used_values).chain(model.graph.outputs.iter().copied()) {
        read_counts[id] += 1;
    }
    read_counts
}

fn apply_in_graph(graph: &mut Graph, values: &[ValueInfo], read_counts: &[usize], patterns: &[FusionPattern]) {
    let mut producers = HashMap::default();
    for node_index in 0..graph.nodes.len() {
        let (nodes, [node, ..]) = graph.nodes.split_at_mut(node_index) else { break };
        for subgraph in node.subgraphs_mut() {
            apply_in_graph(subgraph, values, read_counts, patterns);
        }

        for pattern in patterns {
            let context =
                PatternContext { pattern_name: pattern.name, nodes, values, producers: &producers, read_counts };
            if let Some(fusion) = (pattern.matcher)(&context, node) {
                fusion.replace_node(pattern.name, node);
                break;
            }
        }
        producers.extend(node.outputs.iter().flatten().map(|&id| (id, node_index)));
    }
}
