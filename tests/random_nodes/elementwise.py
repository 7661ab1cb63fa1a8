"""Generators for element-wise operators."""

import numpy as np

from .registry import register_generator


@register_generator("Abs Neg Relu Sign Identity Shape Size Shrink")
def generate_numeric_unary_node(rng):
    return [rng.draw_numeric_array()], {}


@register_generator(
    "Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor HardSwish IsInf IsNaN Log Mish"
    " Reciprocal Round Sigmoid Sin Sinh Softplus Softsign Sqrt Tan Tanh Dropout"
    " Celu Elu HardSigmoid LeakyRelu Selu ThresholdedRelu Gelu"
)
def generate_float_unary_node(rng):
    arguments = {"alpha": rng.draw_choice(None, 0.7), "approximate": rng.draw_choice(None, "tanh")}
    return [rng.draw_array(rng.draw_shape(), rng.draw_float_type())], arguments


@register_generator("Add Sub Mul Min Max Equal Less Greater LessOrEqual GreaterOrEqual")
def generate_arithmetic_node(rng):
    if rng.op_type in ("Min", "Max") and rng.opset < 8:
        return [rng.draw_floats(3, 4), rng.draw_floats(3, 4)], {}
    return rng.draw_operand_pair(rng.draw_numeric_type()), {}


@register_generator("Div Mod Pow")
def generate_division_node(rng):
    left, right = rng.draw_operand_pair(
        rng.draw_choice(np.float32, np.float64) if rng.op_type == "Pow" else rng.draw_numeric_type()
    )
    divisors = np.where(right == 0, np.ones_like(right), right)
    inputs = [np.asarray(abs(left)) if rng.op_type == "Pow" else left, divisors]
    arguments = {"fmod": rng.draw_flag() | (left.dtype.kind == "f")}
    return inputs, arguments


@register_generator("Sum Mean")
def generate_variadic_node(rng):
    shape = rng.draw_shape()
    return [rng.draw_array(shape) for _ in range(rng.draw_int(1, 3))], {}


@register_generator("And Or Xor")
def generate_logical_node(rng):
    return rng.draw_operand_pair(bool), {}


@register_generator("BitwiseAnd BitwiseOr BitwiseXor BitShift")
def generate_bitwise_node(rng):
    left, right = rng.draw_operand_pair(rng.draw_choice(np.uint8, np.uint32, np.uint64))
    return [left, np.asarray(right % 8)], {"direction": rng.draw_choice("LEFT", "RIGHT")}


@register_generator("Where")
def generate_where_node(rng):
    left, right = rng.draw_operand_pair(rng.draw_numeric_type())
    inputs = [
        rng.draw_array(
            rng.draw_broadcastable_shape(np.broadcast_shapes(left.shape, right.shape)), bool
        ),
        left,
        right,
    ]
    return inputs, {}


@register_generator("PRelu")
def generate_prelu_node(rng):
    shape = rng.draw_shape()
    return [rng.draw_array(shape), rng.draw_array(rng.draw_broadcastable_shape(shape))], {}


@register_generator("Clip")
def generate_clip_node(rng):
    inputs = [rng.draw_array(rng.draw_shape())]
    arguments = {"min": rng.draw_choice(None, -0.5), "max": rng.draw_choice(None, 0.25)}
    return inputs, arguments


@register_generator("Cast")
def generate_cast_node(rng):
    inputs = [np.asarray(abs(rng.draw_numeric_array()))]
    arguments = {"to": rng.draw_choice(1, 2, 3, 5, 6, 7, 9, 10, 11, 12)}
    return inputs, arguments


@register_generator("QuantizeLinear DequantizeLinear")
def generate_quantize_node(rng):
    shape = rng.draw_shape(1)
    dtype = rng.draw_choice(np.uint8, np.int8)
    axis = rng.draw_axis(len(shape))
    scale_shape = rng.draw_choice([], [shape[axis]]) if rng.opset >= 13 else []
    data = (
        rng.draw_array(shape) * 4
        if rng.op_type == "QuantizeLinear"
        else rng.draw_array(shape, dtype)
    )
    inputs = [
        data,
        np.asarray(abs(rng.draw_array(scale_shape)) / 8 + 0.01),
        rng.draw_array(scale_shape, dtype),
    ]
    arguments = {"axis": axis}
    return inputs, arguments


@register_generator("DynamicQuantizeLinear")
def generate_dynamic_quantize_node(rng):
    inputs = [
        np.asarray(rng.draw_array(rng.draw_shape(allow_empty=False)) * rng.draw_choice(1, 1, 0))
    ]
    arguments = {"output_count": 3}
    return inputs, arguments
