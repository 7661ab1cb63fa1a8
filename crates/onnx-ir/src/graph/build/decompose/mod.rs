//! Decomposes some operators into primitive ones, so that no backend needs a kernel for them.

mod composite;
mod gradient;
mod legacy;
mod quantized;

use std::sync::Arc;

use super::{TypedGraphBuilder, ValueIds};
use crate::attributes::NodeAttributes;
use crate::element::ElementType;
use crate::error::{Error, NodeLabel, Result};
use crate::fact::TensorFact;
use crate::graph::ValueId;
use crate::ops::{Cast, Operator, Reshape, ShapeOf};
use crate::schema::{PREVIEW_DOMAIN, TRAINING_DOMAIN};
use crate::value::Tensor;

/// Adds the primitive nodes for one node, and returns that node's outputs.
type Decomposition = fn(&mut Decomposer<'_, '_>) -> Result<ValueIds>;

/// Returns the decomposition of the operator `op_type` at the operator `version`, if it has one.
pub(super) fn find_decomposition(domain: &str, op_type: &str, version: i64) -> Option<Decomposition> {
    Some(match (domain, op_type, version) {
        ("", "Add" | "And" | "Div" | "Equal" | "Greater" | "Less" | "Mul" | "Or" | "Pow" | "Sub" | "Xor", ..7) => {
            legacy::decompose_broadcast
        }
        ("", "PRelu", ..7) => legacy::decompose_prelu,
        ("", "Split", 1) => legacy::decompose_split,
        ("", "Tile", 1) => legacy::decompose_tile,
        ("", "ConvInteger", _) => quantized::decompose_conv_integer,
        ("", "QLinearConv", _) => quantized::decompose_qlinear_conv,
        ("", "QLinearMatMul", _) => quantized::decompose_qlinear_matmul,
        ("", "MeanVarianceNormalization", _) => composite::decompose_mean_variance_normalization,
        ("", "SoftmaxCrossEntropyLoss", _) => composite::decompose_softmax_cross_entropy,
        (PREVIEW_DOMAIN, "FlexAttention", _) => composite::decompose_flex_attention,
        (TRAINING_DOMAIN, "Gradient", _) => gradient::decompose_gradient,
        _ => return None,
    })
}

/// The node that is being decomposed, and the builder that receives its replacement nodes.
pub(super) struct Decomposer<'b, 'a> {
    pub builder: &'b mut TypedGraphBuilder<'a>,
    pub attributes: &'b mut NodeAttributes<'a>,
    pub label: &'b NodeLabel,
    pub inputs: ValueIds,
}

impl Decomposer<'_, '_> {
    fn optional_input(&self, index: usize) -> Option<ValueId> {
        self.inputs.get(index).copied().flatten()
    }

    fn required_input(&self, index: usize) -> Result<ValueId> {
        self.optional_input(index).ok_or_else(|| Error::invalid(format_args!("input {index} is required")))
    }

    fn tensor_fact(&self, id: ValueId) -> Result<&TensorFact> {
        self.builder.values[id].fact.tensor()
    }

    /// Adds a node that applies `operator` to `inputs`, and returns its first output.
    fn add_node(&mut self, operator: impl Operator, inputs: &[ValueId]) -> Result<ValueId> {
        self.add_node_with_optional_inputs(operator, inputs.iter().copied().map(Some).collect())
    }

    fn add_node_with_optional_inputs(&mut self, operator: impl Operator, inputs: ValueIds) -> Result<ValueId> {
        let outputs = self.builder.add_operator_node(self.label, Arc::new(operator), inputs)?;
        outputs.into_iter().flatten().next().ok_or_else(|| Error::invalid("the operator has no output"))
    }

    fn add_constant(&mut self, tensor: Tensor) -> ValueId {
        self.builder.add_constant(self.label, tensor)
    }

    /// Adds the scalar `number`, cast to the element type of `reference`.
    fn add_scalar_like(&mut self, number: f64, reference: ValueId) -> Result<ValueId> {
        let scalar = self.add_constant(Tensor::scalar(number));
        self.add_cast(scalar, self.tensor_fact(reference)?.element_type)
    }

    fn add_cast(&mut self, input: ValueId, element_type: ElementType) -> Result<ValueId> {
        self.add_node(Cast::to(element_type), &[input])
    }

    /// Casts the node's required input at `index` to `element_type`.
    fn cast_input(&mut self, index: usize, element_type: ElementType) -> Result<ValueId> {
        self.add_cast(self.required_input(index)?, element_type)
    }

    fn add_shape_of(&mut self, input: ValueId) -> Result<ValueId> {
        self.add_node(ShapeOf::Axes(0..i64::MAX), &[input])
    }

    /// Reshapes `input` so that it broadcasts against `reference`, with its first axis at `axis`.
    fn align_to_axis(&mut self, input: ValueId, axis: i64, reference: ValueId) -> Result<ValueId> {
        let reference_shape = self.add_shape_of(reference)?;
        self.add_node(Reshape::Align(axis), &[input, reference_shape])
    }
}
