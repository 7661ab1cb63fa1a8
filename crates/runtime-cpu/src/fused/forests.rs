//! Merges forests that read the same input, such as the members of a bagging or voting model, and removes the
//! conversion of a forest's input to float64.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use veronnx_onnx_ir::forest::{Aggregate, Forest, ForestBuilder};
use veronnx_onnx_ir::ops::ml::{Head, ScoreLayout, Transform, TreeEnsemble};
use veronnx_onnx_ir::ops::{Cast, Facts, Gather};
use veronnx_onnx_ir::{ElementType, Node, NodeLabel, Operation, Operator, Tensor, TensorFact, TypedModel, ValueId};
use veronnx_runtime::passes::{Fusion, PatternContext, get_operator};
use veronnx_runtime::trace;

const PASS_NAME: &str = "merge_sibling_forests";
const OP_TYPE: &str = "TreeEnsemble";

/// The maximum target count of a merged forest. Up to this width, a fused row program selects columns at no cost.
const MAX_TARGET_COUNT: usize = 128;

/// Matches an ensemble whose input is cast from float32 to float64. The engines compare float32 features with float64
/// thresholds exactly, and twice as many per instruction.
pub(super) fn match_widening_cast(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    let ensemble = get_operator::<TreeEnsemble>(node)?;
    let cast_node = context.get_producer(node.inputs[0])?;
    get_operator::<Cast>(cast_node).filter(|cast| cast.to == ElementType::F64)?;
    context.get_tensor_fact(cast_node.inputs[0]).filter(|input| input.element_type == ElementType::F32)?;

    let fused = TreeEnsemble::clone(&ensemble).with_score_type(ensemble.score_type(ElementType::F64));
    Some(Fusion::new(OP_TYPE, fused, &cast_node.inputs[..1], &[cast_node]))
}

/// An ensemble that can be merged with others that read the same input.
struct Sibling {
    node_index: usize,
    ensemble: Arc<TreeEnsemble>,
}

/// Merges the forests whose only used output is their raw sums. Each becomes a Gather of its columns of the result.
pub(super) fn merge_sibling_forests(model: &mut TypedModel) {
    let _span = trace::enter_pass(PASS_NAME);

    // Each merged node, by the index of the node that it must precede.
    let mut merged_nodes = BTreeMap::new();
    for (input, siblings) in group_by_input(model) {
        let max_target_count = siblings.iter().map(|sibling| sibling.ensemble.forest.target_count()).max().unwrap_or(1);
        let group_size = (MAX_TARGET_COUNT / max_target_count).max(1);
        for group in siblings.chunks(group_size).filter(|group| group.len() > 1) {
            if let Some(node) = merge_group(model, input, group) {
                merged_nodes.insert(group[0].node_index, node);
            }
        }
    }

    for (node_index, node) in std::mem::take(&mut model.graph.nodes).into_iter().enumerate() {
        model.graph.nodes.extend(merged_nodes.remove(&node_index));
        model.graph.nodes.push(node);
    }
}

fn group_by_input(model: &TypedModel) -> BTreeMap<ValueId, Vec<Sibling>> {
    let graph = &model.graph;
    let used_values: HashSet<_> =
        graph.nodes.iter().flat_map(Node::collect_used_values).chain(graph.outputs.clone()).collect();

    let mut siblings_by_input = BTreeMap::<ValueId, Vec<_>>::new();
    for (node_index, node) in graph.nodes.iter().enumerate() {
        let Some(ensemble) = get_operator::<TreeEnsemble>(node) else { continue };
        let Some(&Some(input)) = node.inputs.first() else { continue };

        let outputs_raw_sums = ensemble.forest.aggregate() == Aggregate::Sum
            && ensemble.head.transform == Transform::None
            && ensemble.head.layout == ScoreLayout::PerColumn(ensemble.forest.target_count())
            && model.values[input]
                .fact
                .tensor()
                .is_ok_and(|fact| ensemble.score_type(fact.element_type) == ElementType::F32);
        let is_label_used =
            ensemble.head.labels.is_some() && node.outputs[0].is_some_and(|label| used_values.contains(&label));
        if outputs_raw_sums && !is_label_used {
            siblings_by_input.entry(input).or_default().push(Sibling { node_index, ensemble });
        }
    }
    siblings_by_input
}

/// Replaces `siblings` with Gather nodes, and returns the merged node, which the caller must insert before them.
fn merge_group(model: &mut TypedModel, input: ValueId, siblings: &[Sibling]) -> Option<Node> {
    let merged = concat_targets(siblings)?;
    let scores_fact = merged.infer(Facts(&[Some(model.values[input].fact.clone())])).ok()?.pop()?;

    let replaced_labels = siblings.iter().map(|sibling| &model.graph.nodes[sibling.node_index].label);
    trace::log_fusion(PASS_NAME, OP_TYPE, replaced_labels.clone());
    let label = NodeLabel::from_fused(OP_TYPE, replaced_labels);
    let scores = model.add_value(label.name.clone(), scores_fact);

    let mut start_column = 0;
    for Sibling { node_index, ensemble } in siblings {
        let end_column = start_column + ensemble.forest.target_count() as i64;
        let columns = Tensor::vector((start_column..end_column).collect());
        let columns = model.add_value(format!("columns to {end_column}"), TensorFact::constant(columns).into());
        start_column = end_column;

        let node = &mut model.graph.nodes[*node_index];
        let scores_index = usize::from(ensemble.head.labels.is_some());
        node.label.op_type = "Gather".to_owned();
        node.operation = Operation::Compute(Arc::new(Gather { axis: 1 }));
        node.inputs = vec![Some(scores), Some(columns)];
        node.outputs = vec![node.outputs.get(scores_index).copied().flatten()];
    }
    Some(Node::new(label, merged, &[input], scores))
}

/// Builds an ensemble whose targets are those of all `siblings`, in order.
fn concat_targets(siblings: &[Sibling]) -> Option<TreeEnsemble> {
    let mut builder = ForestBuilder::default();
    for sibling in siblings {
        let forest = &sibling.ensemble.forest;
        let first_weight = builder.leaf_weights.len();
        let first_target = builder.target_count as u32;

        // The base values are taken out so that `append_to` does not add to them.
        let base_values = std::mem::take(&mut builder.base_values);
        forest.append_to(&mut builder);
        for weight in &mut builder.leaf_weights[first_weight..] {
            weight.target += first_target;
        }
        builder.base_values = [&base_values, forest.base_values()].concat();
        builder.target_count = builder.base_values.len();
    }

    let head = Head { layout: ScoreLayout::PerColumn(builder.target_count), transform: Transform::None, labels: None };
    TreeEnsemble::new(Forest::new(builder).ok()?, head).ok()
}
