//! Matches layers that older opsets and ONNX function bodies decompose into primitive operators.

use veronnx_onnx_ir::ops::{Arithmetic, LayerNormalization, Pow, Reduce, Reduction, Softmax, Unary};
use veronnx_onnx_ir::{Node, ValueId};

use super::patterns::{Fusion, PatternContext, get_operator, match_operator};

type Input = Option<ValueId>;

/// The operand and the axis of a reduction over one axis.
struct AxisReduction {
    input: Input,
    /// Negative: -1 is the last axis.
    axis: i64,
}

/// Matches `value = reduction(input)` over one axis, with `keepdims` set.
fn match_reduction(context: &PatternContext<'_>, value: Input, reduction: Reduction) -> Option<AxisReduction> {
    let node = context.get_producer(value)?;
    get_operator::<Reduce>(node).filter(|reduce| reduce.reduction == reduction && reduce.keep_dims)?;

    let input = node.inputs[0];
    let axis = match *context.get_constant(*node.inputs.get(1)?)?.to_numbers::<i64>().ok()? {
        [axis @ ..0] => axis,
        [axis] => axis - context.get_tensor_fact(input)?.rank()? as i64,
        _ => return None,
    };
    Some(AxisReduction { input, axis })
}

/// Matches `value = input - reduction(input)`.
fn match_shift(context: &PatternContext<'_>, value: Input, reduction: Reduction) -> Option<AxisReduction> {
    let [input, shift] = match_operator(context.get_producer(value)?, &Arithmetic::Sub)?;
    match_reduction(context, shift, reduction).filter(|matched| matched.input == input)
}

/// Returns whether `node` computes the square of `base`.
fn is_square(context: &PatternContext<'_>, node: &Node, base: Input) -> bool {
    let is_power = match_operator(node, &Pow)
        .is_some_and(|[actual_base, exponent]| actual_base == base && context.get_scalar(exponent) == Some(2.0));
    is_power || match_operator(node, &Arithmetic::Mul) == Some([base; 2])
}

/// Matches `(x - mean) / sqrt(variance + epsilon) * scale + bias` along the last axis.
pub(super) fn match_layer_normalization(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    let order_constant_last = |[first, second]: [Input; 2]| {
        if context.get_constant(first).is_some() { [second, first] } else { [first, second] }
    };
    let [scaled, bias] = order_constant_last(match_operator(node, &Arithmetic::Add)?);
    let mul_node = context.get_single_use_producer(scaled)?;
    let [normalized, scale] = order_constant_last(match_operator(mul_node, &Arithmetic::Mul)?);
    let div_node = context.get_single_use_producer(normalized)?;
    let [centered, deviation] = match_operator(div_node, &Arithmetic::Div)?;
    let [radicand] = match_operator(context.get_producer(deviation)?, &Unary::Sqrt)?;
    let [variance, epsilon] = order_constant_last(match_operator(context.get_producer(radicand)?, &Arithmetic::Add)?);

    let mean = match_shift(context, centered, Reduction::Mean)?;
    let mean_square = match_reduction(context, variance, Reduction::Mean)?;
    if !is_square(context, context.get_producer(mean_square.input)?, centered) {
        return None;
    }
    if mean.axis != -1 || mean_square.axis != -1 {
        return context.reject(node, "the mean and the variance are not both reduced over the last axis");
    }

    // Parameters that broadcast the data to a larger shape are not valid for the fused operator.
    let input_fact = context.get_tensor_fact(mean.input).filter(|fact| fact.element_type.is_float())?;
    let width = input_fact.dims.as_ref().and_then(|dims| dims.last()?.size())?;
    let is_valid_parameter =
        |parameter| context.get_constant(parameter).is_some_and(|tensor| tensor.shape() == [width]);
    if !is_valid_parameter(scale) || !is_valid_parameter(bias) {
        return context.reject(node, format_args!("scale and bias are not constants of shape [{width}]"));
    }

    let operator = LayerNormalization::new(-1, context.get_scalar(epsilon)? as f32);
    let absorbed_nodes = [context.get_producer(centered)?, div_node, mul_node];
    Some(Fusion::new("LayerNormalization", operator, &[mean.input, scale, bias], &absorbed_nodes))
}

/// Matches `exp(s) / sum(exp(s))` and `s - log(sum(exp(s)))`, where `s = x - max(x)`.
///
/// Unfused, the second form loses precision for results near 0.
pub(super) fn match_softmax(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    let (left_operand, sum, is_log) = if let Some([numerator, sum]) = match_operator(node, &Arithmetic::Div) {
        (numerator, sum, false)
    } else {
        let [minuend, logarithm] = match_operator(node, &Arithmetic::Sub)?;
        let [sum] = match_operator(context.get_producer(logarithm)?, &Unary::Log)?;
        (minuend, sum, true)
    };

    let AxisReduction { input: exponentials, axis } = match_reduction(context, sum, Reduction::Sum)?;
    let exp_node = context.get_producer(exponentials)?;
    let [shifted] = match_operator(exp_node, &Unary::Exp)?;
    let maximum = match_shift(context, shifted, Reduction::Max)?;
    let expected_left_operand = if is_log { shifted } else { exponentials };
    if maximum.axis != axis || left_operand != expected_left_operand {
        return None;
    }

    let op_type = if is_log { "LogSoftmax" } else { "Softmax" };
    let absorbed_nodes = [context.get_producer(shifted)?, exp_node];
    Some(Fusion::new(op_type, Softmax::new(axis, is_log), &[maximum.input], &absorbed_nodes))
}
