//! Merges a sum of forests that read the same input into one forest.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use veronnx_onnx_ir::forest::{Aggregate, ForestBuilder};
use veronnx_onnx_ir::ops::Arithmetic;
use veronnx_onnx_ir::ops::ml::{Transform, TreeEnsemble};
use veronnx_onnx_ir::{Graph, Node, NodeLabel, Operation, TypedModel, ValueId, ValueInfo};

use super::forests::{OP_TYPE, build_regressor, get_float_ensemble};
use super::patterns::{count_reads, get_operator};
use crate::trace;

const PASS_NAME: &str = "merge_forest_sums";

/// The properties that all terms of a sum must share.
#[derive(Clone, Copy, PartialEq)]
struct Layout {
    input: ValueId,
    target_count: usize,
}

/// A forest, or an Add of such terms.
struct Term {
    node_index: usize,
    layout: Layout,
}

/// Replaces the last Add of each sum. Only that forest is built, so a chain of Add takes linear time.
pub(super) fn merge_forest_sums(model: &mut TypedModel) {
    let _span = trace::enter_pass(PASS_NAME);
    let read_counts = count_reads(model);
    merge_in_graph(&mut model.graph, &model.values, &read_counts);
}

fn merge_in_graph(graph: &mut Graph, values: &[ValueInfo], read_counts: &[usize]) {
    let mut terms: HashMap<ValueId, Term> = HashMap::default();
    let mut summed_values: HashSet<ValueId> = HashSet::default();
    let mut sums = Vec::new();
    for (node_index, node) in graph.nodes.iter_mut().enumerate() {
        for subgraph in node.subgraphs_mut() {
            merge_in_graph(subgraph, values, read_counts);
        }
        let [Some(output)] = node.outputs[..] else { continue };
        if let Some(layout) = find_forest_layout(node, values) {
            terms.insert(output, Term { node_index, layout });
        } else if let Some(layout) = find_sum_layout(node, &terms, read_counts) {
            terms.insert(output, Term { node_index, layout });
            summed_values.extend(node.inputs.iter().flatten());
            sums.push(output);
        }
    }

    for output in sums.into_iter().filter(|output| !summed_values.contains(output)) {
        if let Some(merged) = build_merged_node(&graph.nodes, &terms, output) {
            graph.nodes[terms[&output].node_index] = merged;
        }
    }
}

fn find_forest_layout(node: &Node, values: &[ValueInfo]) -> Option<Layout> {
    let input = (*node.inputs.first()?)?;
    let TreeEnsemble { forest, head, .. } =
        &*get_float_ensemble(node, values[input.index()].fact.tensor().ok()?.element_type)?;
    let is_untransformed_sum =
        head.transform == Transform::None && head.labels.is_none() && forest.aggregate() == Aggregate::Sum;
    is_untransformed_sum.then(|| Layout { input, target_count: forest.target_count() })
}

fn find_sum_layout(node: &Node, terms: &HashMap<ValueId, Term>, read_counts: &[usize]) -> Option<Layout> {
    get_operator::<Arithmetic>(node).filter(|operator| **operator == Arithmetic::Add)?;
    let mut layouts = node.inputs.iter().map(|&input| {
        let input = input.filter(|input| read_counts[input.index()] == 1)?;
        Some(terms.get(&input)?.layout)
    });
    let first = layouts.next()??;
    layouts.all(|layout| layout == Some(first)).then_some(first)
}

fn build_merged_node(nodes: &[Node], terms: &HashMap<ValueId, Term>, output: ValueId) -> Option<Node> {
    let Term { node_index, layout: Layout { input, target_count } } = terms[&output];
    let mut builder = ForestBuilder { target_count, base_values: vec![0.0; target_count], ..ForestBuilder::default() };
    let mut labels = Vec::new();
    let mut pending_values = vec![output];
    while let Some(value) = pending_values.pop() {
        let node = &nodes[terms[&value].node_index];
        match get_operator::<TreeEnsemble>(node) {
            Some(ensemble) => {
                ensemble.forest.append_to(&mut builder);
                labels.push(&node.label);
            }
            None => pending_values.extend(node.inputs.iter().rev().flatten()),
        }
    }
    labels.push(&nodes[node_index].label);

    let merged = build_regressor(builder)?;
    trace::log_fusion(PASS_NAME, OP_TYPE, labels.iter().copied());
    Some(Node {
        label: NodeLabel::from_fused(OP_TYPE, labels),
        operation: Operation::Compute(Arc::new(merged)),
        inputs: vec![Some(input)],
        outputs: vec![Some(output)],
    })
}
