//! Converts convolutions, and the nodes that follow them, to the channels-last layout.

use std::sync::Arc;

use foldhash::HashMap;
use veronnx_onnx_ir::ops::{Concat, OperatorKind, Pool, Transpose, resolve_index};
use veronnx_onnx_ir::{Node, NodeLabel, Operation, Operator, Shape, Tensor, TensorFact, TypedModel, ValueId};
use veronnx_runtime::trace;

use super::conv::ConvLayer;
use super::pooling::ChannelsLastPool;
use super::shapes::permute_fact;
use crate::ops::convolution::{build_channels_first_permutation, build_channels_last_permutation};
use crate::strides::permute_axes;

const PASS_NAME: &str = "convert_to_channels_last";

/// Converts each convolution to the NHWC layout, and then each node that can compute on the NHWC values.
///
/// A Transpose restores the original output of each converted node. It is dead unless an unconverted node reads it.
pub(crate) fn convert_to_channels_last(model: &mut TypedModel) {
    let _span = trace::enter_pass(PASS_NAME);
    if !model.graph.nodes.iter().any(Node::is::<ConvLayer>) {
        return;
    }

    let original_nodes = std::mem::take(&mut model.graph.nodes);
    let mut converter = LayoutConverter { model, nhwc_values: HashMap::default() };
    for node in original_nodes {
        if converter.convert_node(&node).is_none() {
            converter.model.graph.nodes.push(node);
        }
    }
}

struct LayoutConverter<'a> {
    model: &'a mut TypedModel,
    /// Maps a value to its copy in the NHWC layout.
    nhwc_values: HashMap<ValueId, ValueId>,
}

impl LayoutConverter<'_> {
    /// Appends the NHWC form of `node` to the graph. Returns `None` if the node is not converted.
    fn convert_node(&mut self, node: &Node) -> Option<()> {
        let &[Some(output)] = &node.outputs[..] else { return None };
        let rank = self.get_rank(output).filter(|&rank| rank >= 3)?;
        let operator = self.convert_operator(node, rank)?;

        let mut inputs = Vec::new();
        for &input in &node.inputs {
            inputs.push(match input {
                Some(id) => Some(self.convert_input(id, rank, &node.label)?),
                None => None,
            });
        }

        let nhwc_output = self.add_nhwc_value(output)?;
        self.model.graph.nodes.push(Node {
            label: node.label.clone(),
            operation: Operation::Compute(operator),
            inputs,
            outputs: vec![Some(nhwc_output)],
        });
        self.push_transpose(&node.label, build_channels_first_permutation(rank), nhwc_output, output);
        trace::log_fusion(PASS_NAME, &node.label.op_type, [&node.label]);
        Some(())
    }

    fn get_rank(&self, id: ValueId) -> Option<usize> {
        self.model.values[id].fact.tensor().ok()?.rank()
    }

    /// Returns whether `node` reads an NHWC value of this `rank`, and otherwise only constants.
    fn has_nhwc_inputs(&self, node: &Node, rank: usize) -> bool {
        let is_nhwc = |id: &ValueId| self.nhwc_values.contains_key(id) && self.get_rank(*id) == Some(rank);
        let is_convertible = |id: &ValueId| is_nhwc(id) || self.model.values[*id].fact.constant().is_some();
        node.inputs.iter().flatten().any(is_nhwc) && node.inputs.iter().flatten().all(is_convertible)
    }

    /// Returns the operator that computes `node` in the NHWC layout, if there is one and it is beneficial.
    fn convert_operator(&self, node: &Node, rank: usize) -> Option<Arc<dyn Operator>> {
        let operator = node.operator()?;
        let has_nhwc_inputs = self.has_nhwc_inputs(node, rank);
        if let Some(layer) = operator.downcast_ref::<ConvLayer>() {
            if layer.is_depthwise() && !has_nhwc_inputs {
                let reason = "a depthwise convolution is as fast in either layout, so its input is not transposed";
                trace::log_rejection(PASS_NAME, &node.label, reason);
                return None;
            }
            return Some(Arc::new(layer.to_channels_last()));
        }
        if !has_nhwc_inputs {
            return None;
        }

        if let Some(pool) = operator.downcast_ref::<Pool>().filter(|pool| !pool.outputs_indices) {
            Some(Arc::new(ChannelsLastPool(pool.clone())))
        } else if let Some(concat) = operator.downcast_ref::<Concat>() {
            let axis = resolve_index("axis", concat.axis, rank).ok()?;
            Some(Arc::new(Concat { axis: build_channels_first_permutation(rank)[axis] as i64 }))
        } else if operator.kind() == OperatorKind::Elementwise {
            Some(Arc::clone(operator))
        } else {
            trace::log_rejection(PASS_NAME, &node.label, "the operator has no channels-last form");
            None
        }
    }

    /// Returns the NHWC form of the value `id`, for a `consumer` whose output has this `rank`.
    fn convert_input(&mut self, id: ValueId, rank: usize, consumer: &NodeLabel) -> Option<ValueId> {
        if let Some(constant) = self.model.values[id].fact.constant() {
            if constant.rank() == 0 {
                return Some(id);
            }
            let fact = TensorFact::constant(permute_constant(constant, rank)?).into();
            return Some(self.model.add_value(self.model.values[id].name.clone(), fact));
        }
        if let Some(&nhwc_value) = self.nhwc_values.get(&id) {
            return Some(nhwc_value);
        }

        let nhwc_value = self.add_nhwc_value(id)?;
        self.push_transpose(consumer, build_channels_last_permutation(rank), id, nhwc_value);
        Some(nhwc_value)
    }

    fn add_nhwc_value(&mut self, id: ValueId) -> Option<ValueId> {
        let original = &self.model.values[id];
        let name = format!("{}:channels-last", original.name);
        let fact = permute_fact(original.fact.tensor().ok()?, build_channels_last_permutation);
        let nhwc_value = self.model.add_value(name, fact);
        self.nhwc_values.insert(id, nhwc_value);
        Some(nhwc_value)
    }

    /// Appends a Transpose that is named after `converted_node`.
    fn push_transpose(&mut self, converted_node: &NodeLabel, permutation: Shape, input: ValueId, output: ValueId) {
        let label = NodeLabel::from_fused("Transpose", [converted_node]);
        self.model.graph.nodes.push(Node::new(label, Transpose::new(permutation), &[input], output));
    }
}

/// Prepends axes of size 1 to `constant` up to `rank`, then moves its channel axis last.
fn permute_constant(constant: &Tensor, rank: usize) -> Option<Tensor> {
    let leading_axes = vec![1; rank.checked_sub(constant.rank())?];
    let full_rank_constant = constant.reshape(&[&leading_axes, constant.shape()].concat()).ok()?;
    permute_axes(&full_rank_constant, &build_channels_last_permutation(rank)).ok()
}
