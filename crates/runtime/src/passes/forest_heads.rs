//! Fuses a tree ensemble with the nodes that compute its link function and its labels.
//!
//! On one row, each node costs about as much as ten trees. The fused node performs the same operations in the same
//! order, so a label is still selected from the same scores.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use veronnx_onnx_ir::ops::ml::{Head, ScoreLayout, Transform, TreeEnsemble, ZipMap};
use veronnx_onnx_ir::ops::{ArgExtreme, Arithmetic, Compare, Concat, Extreme, Gather, OperatorKind, Softmax, Unary};
use veronnx_onnx_ir::{ElementType, Node, NodeLabel, Operation, Tensor, TypedModel, Value, ValueId};

use super::forests::OP_TYPE;
use super::patterns::get_operator;
use crate::device::Device;
use crate::forest::{ClassRule, FusedForest, ScoreStep};
use crate::invoke::evaluate;
use crate::trace;

const PASS_NAME: &str = "fuse_forest_heads";

/// Replaces each ensemble of the main graph with a [`FusedForest`], if that computes all uses of its scores.
pub fn fuse_forest_heads(model: &mut TypedModel, host: &dyn Device<Value>) {
    let _span = trace::enter_pass(PASS_NAME);
    if !model.graph.nodes.iter().any(Node::is::<TreeEnsemble>) {
        return;
    }

    let graph = IndexedGraph::new(model, host);
    let mut fused_nodes = HashMap::default();
    let mut absorbed_indices = HashSet::default();
    for node_index in 0..model.graph.nodes.len() {
        if let Some((fused_node, node_indices)) = graph.fuse_ensemble(node_index) {
            fused_nodes.insert(node_index, fused_node);
            absorbed_indices.extend(node_indices);
        }
    }

    for (node_index, node) in std::mem::take(&mut model.graph.nodes).into_iter().enumerate() {
        if !absorbed_indices.contains(&node_index) {
            model.graph.nodes.push(fused_nodes.remove(&node_index).unwrap_or(node));
        }
    }
}

/// Nodes that compute one step.
struct StepMatch {
    step: ScoreStep,
    node_indices: Vec<usize>,
    output: ValueId,
}

struct IndexedGraph<'a> {
    model: &'a TypedModel,
    host: &'a dyn Device<Value>,
    /// The indices of the nodes that read each value, once per read.
    readers: Vec<Vec<usize>>,
    graph_outputs: HashSet<ValueId>,
}

impl<'a> IndexedGraph<'a> {
    fn new(model: &'a TypedModel, host: &'a dyn Device<Value>) -> Self {
        let mut readers = vec![Vec::new(); model.values.len()];
        for (node_index, node) in model.graph.nodes.iter().enumerate() {
            for id in node.collect_used_values() {
                readers[id].push(node_index);
            }
        }
        Self { model, host, readers, graph_outputs: model.graph.outputs.iter().copied().collect() }
    }

    fn get_node(&self, node_index: usize) -> &'a Node {
        &self.model.graph.nodes[node_index]
    }

    fn get_constant(&self, input: Option<ValueId>) -> Option<&'a Tensor> {
        self.model.values[input?].fact.constant()
    }

    /// Returns the index of the node that reads `id`, if that is its only use.
    fn find_only_reader(&self, id: ValueId) -> Option<usize> {
        let [node_index] = self.readers[id][..] else { return None };
        (!self.graph_outputs.contains(&id)).then_some(node_index)
    }

    /// Returns one operand per column, if `input` is a constant that broadcasts to rows of `width` columns.
    fn read_row_constant(&self, input: Option<ValueId>, width: usize) -> Option<Vec<f64>> {
        let constant = self.get_constant(input).filter(|constant| constant.rank() <= 2)?;
        let values = constant.to_numbers::<f64>().ok()?;
        match *values {
            [value] => Some(vec![value; width]),
            _ => (values.len() == width && constant.shape().last() == Some(&width)).then(|| values.to_vec()),
        }
    }

    /// Returns the node that replaces the ensemble at `ensemble_index`, and the indices of the nodes that it absorbs.
    fn fuse_ensemble(&self, ensemble_index: usize) -> Option<(Node, Vec<usize>)> {
        let node = self.get_node(ensemble_index);
        let ensemble = get_operator::<TreeEnsemble>(node)?;
        let mut width = ensemble.forest.target_count();
        let mut scores = (*node.outputs.first()?)?;
        let score_type = self.model.values[scores].fact.tensor().ok()?.element_type;
        let mut head = Head { layout: ScoreLayout::PerColumn(width), transform: Transform::None, labels: None };
        if ensemble.head != head || !matches!(score_type, ElementType::F32 | ElementType::F64) {
            return None;
        }

        let mut steps = Vec::new();
        let mut absorbed_indices = Vec::new();
        let mut outputs = Vec::new();
        loop {
            let mut readers = self.readers[scores].clone();
            if head.labels.is_none()
                && let Some((label_match, labels)) = readers.iter().find_map(|&index| self.match_labels(index, width))
            {
                readers.retain(|index| *index != label_match.node_indices[0]);
                steps.push(label_match.step);
                absorbed_indices.extend(label_match.node_indices);
                outputs.push(Some(label_match.output));
                head.labels = Some(labels);
            }
            if readers.iter().all(|&index| self.get_node(index).is::<ZipMap>()) {
                break;
            }

            // If other nodes remain, a row program computes all of them faster.
            let step_match =
                self.match_step(&readers, scores, width).filter(|_| !self.graph_outputs.contains(&scores))?;
            width = if step_match.step == ScoreStep::Complement { 2 } else { width };
            steps.push(step_match.step);
            absorbed_indices.extend(step_match.node_indices);
            scores = step_match.output;
        }
        if steps.is_empty() {
            return None;
        }

        outputs.push(Some(scores));
        head.layout = ScoreLayout::PerColumn(width);
        absorbed_indices.sort_unstable();
        let replaced_labels =
            [&ensemble_index].into_iter().chain(&absorbed_indices).map(|&index| &self.get_node(index).label);
        trace::log_fusion(PASS_NAME, OP_TYPE, replaced_labels.clone());
        let fused_node = Node {
            label: NodeLabel::from_fused(OP_TYPE, replaced_labels),
            operation: Operation::Compute(Arc::new(FusedForest { ensemble, steps, head })),
            inputs: node.inputs.clone(),
            outputs,
        };
        Some((fused_node, absorbed_indices))
    }

    /// Matches the step that all `readers` of `scores` compute together.
    fn match_step(&self, readers: &[usize], scores: ValueId, width: usize) -> Option<StepMatch> {
        let step = match *readers {
            [node_index] => self.match_single_node_step(self.get_node(node_index), scores, width)?,
            [sub_index, concat_index] if width == 1 => self.match_complement(sub_index, concat_index, scores)?,
            _ => return None,
        };
        Some(StepMatch { step, node_indices: readers.to_vec(), output: self.get_node(*readers.last()?).outputs[0]? })
    }

    fn match_single_node_step(&self, node: &Node, scores: ValueId, width: usize) -> Option<ScoreStep> {
        if let Some(function) = get_operator::<Unary>(node) {
            return matches!(*function, Unary::Sigmoid | Unary::Exp | Unary::Neg | Unary::Reciprocal)
                .then_some(ScoreStep::Unary(*function));
        }
        if let Some(softmax) = get_operator::<Softmax>(node) {
            return (!softmax.log && softmax.axes(2).ok()? == (1..2)).then_some(ScoreStep::Softmax);
        }

        let operation = *get_operator::<Arithmetic>(node)?;
        let [left, right] = node.inputs[..] else { return None };
        let is_constant_left = right == Some(scores);
        let constants = self.read_row_constant(if is_constant_left { left } else { right }, width)?;
        let is_supported = !matches!(operation, Arithmetic::Min | Arithmetic::Max);
        is_supported.then_some(ScoreStep::Arithmetic { operation, constants, is_constant_left })
    }

    /// Matches `Concat(1 - scores, scores)`.
    fn match_complement(&self, sub_index: usize, concat_index: usize, scores: ValueId) -> Option<ScoreStep> {
        let sub_node = self.get_node(sub_index);
        let concat_node = self.get_node(concat_index);
        let is_complement = *get_operator::<Arithmetic>(sub_node)? == Arithmetic::Sub
            && self.read_row_constant(sub_node.inputs[0], 1)? == [1.0]
            && self.find_only_reader(sub_node.outputs[0]?) == Some(concat_index)
            && matches!(get_operator::<Concat>(concat_node)?.axis, 1 | -1)
            && concat_node.inputs == [sub_node.outputs[0], Some(scores)];
        is_complement.then_some(ScoreStep::Complement)
    }

    /// Matches the nodes from `first_index` that compute a vector of labels. Also returns the label of each class.
    fn match_labels(&self, first_index: usize, width: usize) -> Option<(StepMatch, Tensor)> {
        let (rule, mut labels) = self.match_class_rule(self.get_node(first_index), width)?;
        let mut node_indices = vec![first_index];
        let mut output = self.get_node(first_index).outputs[0]?;
        while let Some(node_index) = self.find_only_reader(output)
            && let Some(mapped_labels) = self.map_labels(self.get_node(node_index), output, &labels)
        {
            labels = mapped_labels;
            node_indices.push(node_index);
            output = self.get_node(node_index).outputs[0]?;
        }
        let is_vector = self.model.values[output].fact.tensor().ok()?.rank() == Some(1);
        is_vector.then_some((StepMatch { step: ScoreStep::Classify(rule), node_indices, output }, labels))
    }

    /// Returns the rule that `node` applies to the scores, and its result for each class index.
    fn match_class_rule(&self, node: &Node, width: usize) -> Option<(ClassRule, Tensor)> {
        if let Some(operator) = get_operator::<ArgExtreme>(node) {
            let is_first_largest =
                operator.extreme == Extreme::Largest && !operator.select_last_index && matches!(operator.axis, 1 | -1);
            return is_first_largest.then(|| (ClassRule::Largest, Tensor::vector((0..width as i64).collect())));
        }
        let comparison = *get_operator::<Compare>(node)?;
        let [threshold] = self.read_row_constant(node.inputs[1], width)?[..] else { return None };
        let rule = match comparison {
            Compare::Greater => ClassRule::Greater(threshold),
            Compare::GreaterOrEqual => ClassRule::GreaterOrEqual(threshold),
            _ => return None,
        };
        Some((rule, Tensor::vector(vec![false, true])))
    }

    /// Applies `node` to each of `labels`, if it maps each element of `input` separately and keeps their order.
    fn map_labels(&self, node: &Node, input: ValueId, labels: &Tensor) -> Option<Tensor> {
        let operator = node.operator().filter(|_| node.outputs.len() == 1)?;
        let inputs = match (operator.kind(), &node.inputs[..]) {
            (OperatorKind::Reshape, [data, ..]) if *data == Some(input) => return Some(labels.clone()),
            (OperatorKind::Elementwise, [_]) => vec![Some(labels.clone().into())],
            (_, &[table, _]) if node.is::<Gather>() => {
                let table = self.get_constant(table).filter(|table| table.rank() == 1)?;
                vec![Some(table.clone().into()), Some(labels.clone().into())]
            }
            _ => return None,
        };
        evaluate(self.host, operator, &inputs).ok()?.first()?.tensor().ok().cloned()
    }
}
