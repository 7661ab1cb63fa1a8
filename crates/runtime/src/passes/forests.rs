//! Folds the nodes before and after a tree into the tree.
//!
//! An exported isolation forest has 27 nodes per tree, and becomes one forest.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use veronnx_onnx_ir::forest::{Aggregate, Child, Forest, ForestBuilder, LeafWeight, SplitCondition, SplitNode};
use veronnx_onnx_ir::ops::ml::{Head, ScoreLayout, Transform, TreeEnsemble};
use veronnx_onnx_ir::ops::{Gather, resolve_index};
use veronnx_onnx_ir::{ElementType, Node, NodeLabel, Operation, Operator, Tensor, TypedModel, Value, ValueId};

use super::patterns::{Fusion, PatternContext, get_operator};
use crate::batch_axis::BatchAnalysis;
use crate::device::Device;
use crate::invoke::evaluate;
use crate::trace;

pub(super) const OP_TYPE: &str = "TreeEnsemble";
const PASS_NAME: &str = "fold_into_leaves";

/// The maximum number of values that folding stores per leaf.
const MAX_VALUES_PER_LEAF: usize = 64;

/// Builds an ensemble that outputs its raw scores.
pub(super) fn build_regressor(builder: ForestBuilder) -> Option<TreeEnsemble> {
    let head = Head { layout: ScoreLayout::PerColumn(builder.target_count), transform: Transform::None, labels: None };
    TreeEnsemble::new(Forest::new(builder).ok()?, head).ok()
}

/// Returns the ensemble of `node` if its scores for `input_type` are float32, like those of all fused ensembles.
pub(super) fn get_float_ensemble(node: &Node, input_type: ElementType) -> Option<Arc<TreeEnsemble>> {
    get_operator::<TreeEnsemble>(node).filter(|ensemble| ensemble.score_type(input_type) == ElementType::F32)
}

/// Matches an ensemble whose input is a Gather of columns. The fused ensemble reads the input of the Gather.
pub(super) fn match_gather(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    let ensemble = get_operator::<TreeEnsemble>(node)?;
    let gather_node = context.get_producer(node.inputs[0])?;
    get_operator::<Gather>(gather_node).filter(|gather| resolve_index("axis", gather.axis, 2) == Ok(1))?;

    let [_, width] = context.get_tensor_fact(gather_node.inputs[0])?.dims.as_deref()? else { return None };
    let Some(indices) = context.get_constant(gather_node.inputs[1]).filter(|indices| indices.rank() == 1) else {
        return context.reject(gather_node, "the indices are not a constant vector");
    };
    let resolve_column = |&index: &i64| resolve_index("index", index, width.size()?).ok();
    let columns = indices.to_numbers::<i64>().ok()?.iter().map(resolve_column).collect::<Option<Vec<_>>>()?;

    let mut builder = ensemble.forest.to_builder();
    for branch in &mut builder.branches {
        branch.feature = columns[branch.feature as usize] as u32;
    }
    let fused = ensemble.with_forest(Forest::new(builder).ok()?).ok()?;
    Some(Fusion::new(OP_TYPE, fused, &gather_node.inputs[..1], &[gather_node]))
}

/// Matches an ensemble that stores each tree with vector leaves as several copies.
pub(super) fn match_tree_copies(_: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    let ensemble = get_operator::<TreeEnsemble>(node)?;
    let merged = ensemble.with_forest(ensemble.forest.merge_tree_copies()?).ok()?;
    Some(Fusion::new(OP_TYPE, merged, &node.inputs, &[]))
}

/// A value that depends only on the leaf that a row reaches in one tree.
struct LeafFunction {
    /// The index of the tree's node.
    tree_index: usize,
    /// The index of the node that produces the value.
    producer_index: usize,
    /// The value for a batch in which row `n` reaches leaf `n`.
    table: Value,
}

/// Precomputes each value that is a function of the leaf of a single-tree ensemble, and stores it in the leaves.
pub(super) fn fold_into_leaves(model: &mut TypedModel, host: &dyn Device<Value>) {
    let _span = trace::enter_pass(PASS_NAME);
    if !model.graph.nodes.iter().any(|node| get_single_tree(model, node).is_some()) {
        return;
    }

    let analysis = BatchAnalysis::new(model, host);
    let can_store_in_leaf = |&id: &ValueId| {
        analysis
            .layout(id)
            .is_some_and(|layout| layout.elements_per_row() <= MAX_VALUES_PER_LEAF && layout.outer_size() <= 1)
    };

    let mut leaf_functions = HashMap::<ValueId, LeafFunction>::default();
    let mut used_values = model.graph.outputs.clone();
    for (node_index, node) in model.graph.nodes.iter().enumerate() {
        let evaluation = if !node.outputs.iter().flatten().all(can_store_in_leaf) {
            None
        } else if let Some(tree) = get_single_tree(model, node) {
            evaluate_leaves(&tree, host).map(|tables| (node_index, tables))
        } else {
            evaluate_on_tables(node, model, &leaf_functions, host)
        };

        if evaluation.as_ref().is_none_or(|(tree_index, _)| *tree_index == node_index) {
            used_values.extend(node.collect_used_values());
        }
        let Some((tree_index, tables)) = evaluation else { continue };
        for (&output, table) in node.outputs.iter().zip(tables) {
            if let Some(id) = output {
                leaf_functions.insert(id, LeafFunction { tree_index, producer_index: node_index, table });
            }
        }
    }

    used_values.sort_unstable();
    used_values.dedup();
    let folded_nodes: Vec<_> = used_values
        .iter()
        .filter_map(|id| leaf_functions.get(id))
        .filter_map(|function| Some((function.producer_index, build_folded_node(&model.graph.nodes, function)?)))
        .collect();
    for (node_index, node) in folded_nodes {
        model.graph.nodes[node_index] = node;
    }
}

/// Returns the ensemble of `node` if it has exactly one tree, with more than one leaf.
fn get_single_tree(model: &TypedModel, node: &Node) -> Option<Arc<TreeEnsemble>> {
    let input_type = model.values[(*node.inputs.first()?)?].fact.tensor().ok()?.element_type;
    get_float_ensemble(node, input_type)
        .filter(|ensemble| ensemble.forest.trees().len() == 1 && ensemble.forest.leaf_count() > 1)
}

/// Computes the outputs of a tree for each leaf, by running a copy whose only feature is the leaf index.
fn evaluate_leaves(ensemble: &TreeEnsemble, host: &dyn Device<Value>) -> Option<Vec<Value>> {
    let leaf_count = ensemble.forest.leaf_count();
    let mut builder = ensemble.forest.to_builder();
    builder.branches.clear();
    builder.roots = vec![build_search_tree(0..leaf_count as u32, &mut builder.branches)];

    let search_tree = TreeEnsemble::new(Forest::new(builder).ok()?, ensemble.head.clone()).ok()?;
    let operator: Arc<dyn Operator> = Arc::new(search_tree);
    let leaf_indices = Tensor::new(&[leaf_count, 1], (0..leaf_count).map(|leaf| leaf as f64).collect()).ok()?;
    evaluate(host, &operator, &[Some(leaf_indices.into())]).ok()
}

/// Appends to `branches` a binary search tree that routes the feature value `n` to leaf `n`. Returns its root.
fn build_search_tree(leaves: Range<u32>, branches: &mut Vec<SplitNode>) -> Child {
    let middle = leaves.start.midpoint(leaves.end);
    if middle == leaves.start {
        return Child::Leaf(middle);
    }

    let if_true = build_search_tree(leaves.start..middle, branches);
    let if_false = build_search_tree(middle..leaves.end, branches);
    branches.push(SplitNode {
        feature: 0,
        condition: SplitCondition::Less(middle.into()),
        nan_is_true: false,
        if_true,
        if_false,
    });
    Child::Branch(branches.len() as u32 - 1)
}

/// If `node` reads only constants and leaf functions of one tree, returns that tree's index and the node's tables.
fn evaluate_on_tables(
    node: &Node,
    model: &TypedModel,
    leaf_functions: &HashMap<ValueId, LeafFunction>,
    host: &dyn Device<Value>,
) -> Option<(usize, Vec<Value>)> {
    let tree_index = node.inputs.iter().flatten().find_map(|id| leaf_functions.get(id))?.tree_index;

    let mut inputs = Vec::new();
    for &input in &node.inputs {
        let Some(id) = input else {
            inputs.push(None);
            continue;
        };
        inputs.push(Some(match leaf_functions.get(&id) {
            Some(function) if function.tree_index == tree_index => function.table.clone(),
            Some(_) => return None,
            None => model.values[id].fact.constant()?.clone().into(),
        }));
    }
    Some((tree_index, evaluate(host, node.operator()?, &inputs).ok()?))
}

/// Builds a tree node that outputs the value of `function` directly, to replace its producer.
fn build_folded_node(nodes: &[Node], function: &LeafFunction) -> Option<Node> {
    let tree_node = &nodes[function.tree_index];
    let producer = &nodes[function.producer_index];
    let table = function.table.tensor().ok()?;
    let &[leaf_count, target_count] = table.shape() else { return None };

    let builder = get_operator::<TreeEnsemble>(tree_node)?.forest.to_builder();
    if function.producer_index == function.tree_index || producer.outputs.len() > 1 || leaf_count != builder.leaf_count
    {
        return None;
    }

    let leaf_weights = table.values::<f32>().ok()?.iter().enumerate().map(|(index, &weight)| LeafWeight {
        leaf: (index / target_count) as u32,
        target: (index % target_count) as u32,
        weight: weight.into(),
    });
    let ensemble = build_regressor(ForestBuilder {
        leaf_weights: leaf_weights.collect(),
        target_count,
        aggregate: Aggregate::Sum,
        base_values: Vec::new(),
        ..builder
    })?;

    let replaced_labels = [&tree_node.label, &producer.label];
    trace::log_fusion(PASS_NAME, OP_TYPE, replaced_labels);
    Some(Node {
        label: NodeLabel::from_fused(OP_TYPE, replaced_labels),
        operation: Operation::Compute(Arc::new(ensemble)),
        inputs: tree_node.inputs.clone(),
        outputs: producer.outputs.clone(),
    })
}
