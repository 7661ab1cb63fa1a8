//! Converts operator versions before opset 7 to their current semantics.

use super::{Decomposer, ValueIds};
use crate::element::ElementType;
use crate::error::Result;
use crate::graph::ValueId;
use crate::ops::{Addressing, ConstantOfShape, Reshape, Scatter, Tile};
use crate::value::Tensor;

/// Applies the `axis` attribute. Without it, broadcasting before opset 7 is a special case of NumPy broadcasting.
pub(super) fn decompose_broadcast(decomposer: &mut Decomposer<'_, '_>) -> Result<ValueIds> {
    let mut right = decomposer.required_input(1)?;
    if decomposer.attributes.get_bool("broadcast", false)
        && let Some(axis) = decomposer.attributes.get_optional_int("axis")
    {
        right = decomposer.align_to_axis(right, axis, decomposer.required_input(0)?)?;
    }
    add_current_operator(decomposer, Some(right))
}

/// Before opset 7, a 1-D `slope` has one element per channel.
pub(super) fn decompose_prelu(decomposer: &mut Decomposer<'_, '_>) -> Result<ValueIds> {
    let data = decomposer.required_input(0)?;
    let mut slope = decomposer.required_input(1)?;
    if decomposer.tensor_fact(slope)?.rank() == Some(1) && decomposer.tensor_fact(data)?.rank() != Some(1) {
        slope = decomposer.align_to_axis(slope, 1, data)?;
    }
    add_current_operator(decomposer, Some(slope))
}

/// In opset 1, the `split` input has a float type.
pub(super) fn decompose_split(decomposer: &mut Decomposer<'_, '_>) -> Result<ValueIds> {
    let sizes = decomposer.optional_input(1).map(|sizes| decomposer.add_cast(sizes, ElementType::I64)).transpose()?;
    add_current_operator(decomposer, sizes)
}

/// In opset 1, Tile repeats a single axis, and the `tiles` and `axis` inputs have a float type.
pub(super) fn decompose_tile(decomposer: &mut Decomposer<'_, '_>) -> Result<ValueIds> {
    let data = decomposer.required_input(0)?;
    let tile_count = decomposer.cast_input(1, ElementType::I64)?;
    let axis = decomposer.cast_input(2, ElementType::I64)?;

    // `repeats` is 1 for every axis except `axis`.
    let shape = decomposer.add_shape_of(data)?;
    let rank = decomposer.add_shape_of(shape)?;
    let ones = decomposer.add_node(ConstantOfShape { value: Tensor::scalar(1i64) }, &[rank])?;
    let unit_shape = decomposer.add_constant(Tensor::vector(vec![1i64]));
    let indices = decomposer.add_node(Reshape::To { allow_zero: false }, &[axis, unit_shape])?;
    let updates = decomposer.add_node(Reshape::To { allow_zero: false }, &[tile_count, unit_shape])?;
    let scatter = Scatter { addressing: Addressing::Elements(0), reduction: None, mean: false };
    let repeats = decomposer.add_node(scatter, &[ones, indices, updates])?;

    Ok(vec![Some(decomposer.add_node(Tile, &[data, repeats])?)])
}

/// Adds the node's operator with its current semantics, and with `second_input` in place of input 1.
fn add_current_operator(decomposer: &mut Decomposer<'_, '_>, second_input: Option<ValueId>) -> Result<ValueIds> {
    let mut inputs = decomposer.inputs.clone();
    if let Some(input) = inputs.get_mut(1) {
        *input = second_input;
    }
    let operator = decomposer.builder.parse_operator("", decomposer.attributes, decomposer.label, &mut inputs)?;
    decomposer.builder.add_operator_node(decomposer.label, operator, inputs)
}
