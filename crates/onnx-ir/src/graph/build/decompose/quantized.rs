//! Decomposes ConvInteger, QLinearConv and QLinearMatMul.

use super::{Decomposer, ValueIds};
use crate::element::ElementType;
use crate::error::Result;
use crate::graph::ValueId;
use crate::ops::{Arithmetic, Conv, MatMul, MatMulInteger, Quantize};
use crate::value::Tensor;

/// The input indices of a quantized tensor and of its zero point.
struct QuantizedInput {
    tensor_index: usize,
    zero_point_index: usize,
}

pub(super) fn decompose_conv_integer(decomposer: &mut Decomposer<'_, '_>) -> Result<ValueIds> {
    let data = QuantizedInput { tensor_index: 0, zero_point_index: 2 };
    let weights = QuantizedInput { tensor_index: 1, zero_point_index: 3 };
    Ok(vec![Some(add_integer_conv(decomposer, data, weights)?)])
}

pub(super) fn decompose_qlinear_conv(decomposer: &mut Decomposer<'_, '_>) -> Result<ValueIds> {
    let data = QuantizedInput { tensor_index: 0, zero_point_index: 2 };
    let weights = QuantizedInput { tensor_index: 3, zero_point_index: 5 };
    let mut sums = add_integer_conv(decomposer, data, weights)?;
    if let Some(bias) = decomposer.optional_input(8) {
        let bias = decomposer.align_to_axis(bias, 1, sums)?;
        sums = decomposer.add_node(Arithmetic::Add, &[sums, bias])?;
    }

    let data_scale = decomposer.required_input(1)?;
    let weight_scale = decomposer.align_to_axis(decomposer.required_input(4)?, 1, sums)?;
    requantize_sums(decomposer, sums, data_scale, weight_scale)
}

pub(super) fn decompose_qlinear_matmul(decomposer: &mut Decomposer<'_, '_>) -> Result<ValueIds> {
    let left = decomposer.required_input(0)?;
    let mut left_scale = decomposer.required_input(1)?;
    let left_zero_point = decomposer.required_input(2)?;
    let right = decomposer.required_input(3)?;
    let right_scale = decomposer.required_input(4)?;
    let right_zero_point = decomposer.required_input(5)?;

    let sums = if decomposer.tensor_fact(left)?.element_type.is_low_precision()
        || decomposer.tensor_fact(right)?.element_type.is_low_precision()
    {
        let mut subtract_in_f32 = |tensor, zero_point| {
            let tensor = decomposer.add_cast(tensor, ElementType::F32)?;
            let zero_point = decomposer.add_cast(zero_point, ElementType::F32)?;
            decomposer.add_node(Arithmetic::Sub, &[tensor, zero_point])
        };
        let left = subtract_in_f32(left, left_zero_point)?;
        let right = subtract_in_f32(right, right_zero_point)?;
        decomposer.add_node(MatMul, &[left, right])?
    } else {
        decomposer.add_node(MatMulInteger, &[left, right, left_zero_point, right_zero_point])?
    };

    // A 1-D scale has one element per row.
    if decomposer.tensor_fact(left_scale)?.rank() == Some(1) && decomposer.tensor_fact(left)?.rank() != Some(1) {
        left_scale = decomposer.align_to_axis(left_scale, -2, sums)?;
    }
    requantize_sums(decomposer, sums, left_scale, right_scale)
}

/// Adds a convolution with an int32 result. It is computed in float64, which represents every sum exactly.
fn add_integer_conv(
    decomposer: &mut Decomposer<'_, '_>,
    data: QuantizedInput,
    weights: QuantizedInput,
) -> Result<ValueId> {
    let data = subtract_zero_point(decomposer, data)?;
    let weights = subtract_zero_point(decomposer, weights)?;
    let sums = decomposer.add_node(Conv::from_attributes(decomposer.attributes)?, &[data, weights])?;
    decomposer.add_cast(sums, ElementType::I32)
}

/// Casts `input` to float64, and subtracts its zero point if it has one.
fn subtract_zero_point(decomposer: &mut Decomposer<'_, '_>, input: QuantizedInput) -> Result<ValueId> {
    let tensor = decomposer.cast_input(input.tensor_index, ElementType::F64)?;
    let Some(zero_point) = decomposer.optional_input(input.zero_point_index) else { return Ok(tensor) };
    let zero_point = decomposer.add_cast(zero_point, ElementType::F64)?;
    let zero_point = decomposer.align_to_axis(zero_point, 0, tensor)?;
    decomposer.add_node(Arithmetic::Sub, &[tensor, zero_point])
}

/// Quantizes `sums` of products whose factors have `left_scale` and `right_scale`.
/// The node's inputs 6 and 7 are the scale and the zero point of the output.
fn requantize_sums(
    decomposer: &mut Decomposer<'_, '_>,
    sums: ValueId,
    left_scale: ValueId,
    right_scale: ValueId,
) -> Result<ValueIds> {
    let sums = decomposer.add_cast(sums, ElementType::F32)?;
    let left_scale = decomposer.add_cast(left_scale, ElementType::F32)?;
    let right_scale = decomposer.add_cast(right_scale, ElementType::F32)?;
    let output_scale = decomposer.cast_input(6, ElementType::F32)?;

    let product_scale = decomposer.add_node(Arithmetic::Mul, &[left_scale, right_scale])?;
    let multiplier = decomposer.add_node(Arithmetic::Div, &[product_scale, output_scale])?;
    let scaled_sums = decomposer.add_node(Arithmetic::Mul, &[sums, multiplier])?;

    let unit_scale = decomposer.add_constant(Tensor::scalar(1f32));
    let quantize = Quantize::from_attributes(decomposer.attributes)?;
    let output = decomposer.add_node(quantize, &[scaled_sums, unit_scale, decomposer.required_input(7)?])?;
    Ok(vec![Some(output)])
}
