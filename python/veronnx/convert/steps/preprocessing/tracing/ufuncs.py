"""The nodes of the ufuncs of NumPy and `scipy.special`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from veronnx.convert.functions import (
    compute_arcsinh,
    compute_arctan,
    compute_erf,
    compute_erfc,
    compute_expm1,
    compute_in_float64,
    compute_log1p,
    compute_normal_probability,
    compute_normal_quantile,
    compute_remainder,
    fill_like,
)
from veronnx.convert.graph import STRING, Value
from veronnx.errors import UnsupportedModel

_Implementation = Callable[..., Value]


def apply_ufunc(ufunc: np.ufunc, *operands: Any) -> Value:
    """Apply `ufunc` to values and constants, in the types that NumPy would select."""
    implementation = _IMPLEMENTATIONS.get(ufunc)
    if implementation is None:
        raise UnsupportedModel(f"the ufunc {ufunc.__name__} is not supported")
    if ufunc in (np.floor_divide, np.fmod, np.remainder):
        _check_divisor(ufunc, operands[1])

    values = [operand for operand in operands if isinstance(operand, Value)]
    graph = values[0].graph
    if any(value.dtype == STRING for value in values):
        if ufunc not in (np.equal, np.not_equal) or len(values) > 1:
            raise UnsupportedModel(f"the ufunc {ufunc.__name__} is not supported for strings")
        return implementation(*(graph.as_value(operand, STRING) for operand in operands))

    *input_dtypes, output_dtype = ufunc.resolve_dtypes((*map(_get_operand_type, operands), None))
    inputs = [
        graph.as_value(operand, dtype).cast(_select_kernel_dtype(dtype))
        for operand, dtype in zip(operands, input_dtypes, strict=True)
    ]
    return implementation(*inputs).cast(output_dtype)


def _check_divisor(ufunc: np.ufunc, divisor: Any) -> None:
    if isinstance(divisor, Value) or not np.all(np.isfinite(divisor) & (np.abs(divisor) > 0)):
        raise UnsupportedModel(f"the divisor of {ufunc.__name__} must be a nonzero constant")


def _get_operand_type(operand: Any) -> Any:
    """Return the dtype of `operand`, or the class of a Python number, which adapts its type."""
    if type(operand) in (int, float):
        return type(operand)
    return operand.dtype if isinstance(operand, Value) else np.asarray(operand).dtype


def _select_kernel_dtype(dtype: np.dtype[Any]) -> type:
    """Return a type for which onnxruntime has all kernels, and that holds the values of `dtype`."""
    if dtype.kind != "f":
        return np.int64
    return np.float64 if dtype == np.float64 else np.float32


def _use_operator(name: str, **attributes: Any) -> _Implementation:
    return lambda first, *others: first.apply(name, *others, **attributes)


def _use_rounding(name: str) -> _Implementation:
    return lambda value: value.apply(name) if value.dtype.kind == "f" else value


def _use_logical_operator(name: str) -> _Implementation:
    return lambda left, right: left.cast(np.bool_).apply(name, right.cast(np.bool_))


def _use_float_predicate(name: str) -> _Implementation:
    return lambda value: value.apply(name) if value.dtype.kind == "f" else fill_like(value, False)


_is_nan = _use_float_predicate("IsNaN")
_is_infinite = _use_float_predicate("IsInf")


def _ignore_nan(name: str) -> _Implementation:
    return lambda left, right: _is_nan(left).where(
        right, _is_nan(right).where(left, left.apply(name, right))
    )


def _compute_sign(value: Value) -> Value:
    return _is_nan(value).where(value, value.apply("Sign"))


def _truncate_fraction(value: Value) -> Value:
    if value.dtype.kind != "f":
        return value
    return (value < 0).where(value.apply("Ceil"), value.apply("Floor"))


def _divide_with_floor(dividend: Value, divisor: Value) -> Value:
    quotient = (dividend - compute_remainder(dividend, divisor)) / divisor
    return _use_rounding("Round")(quotient)


def _compute_power(base: Value, exponent: Value) -> Value:
    power = _use_operator("Pow")
    return (compute_in_float64(power) if base.dtype.kind == "f" else power)(base, exponent)


def _compute_cube_root(value: Value) -> Value:
    estimate = value.apply("Abs").apply("Pow", 1 / 3) * value.apply("Sign")
    # A Newton step makes the root of a cube exact. It is NaN at 0 and at infinity.
    correction = (value / (estimate * estimate) - estimate) / 3
    return estimate + _is_nan(correction).where(0, correction)


def _compute_arcsin(value: Value) -> Value:
    return compute_arctan(value / ((1 - value) * (value + 1)).apply("Sqrt"))


def _compute_arccosh(value: Value) -> Value:
    return compute_log1p((value - 1) + (value - 1).apply("Sqrt") * (value + 1).apply("Sqrt"))


def _compute_arctanh(value: Value) -> Value:
    return (compute_log1p(value) - compute_log1p(-value)) * 0.5


def _compute_logit(value: Value) -> Value:
    # The second form keeps its relative precision near 0.5.
    is_central = (value > 0.25) & (value < 0.75)
    central = _compute_arctanh(value * 2 - 1) * 2
    return is_central.where(central, (value / (1 - value)).apply("Log"))


def _compute_normal_quantile(value: Value) -> Value:
    is_bound = value.apply("Equal", 0) | value.apply("Equal", 1)
    return is_bound.where((value - 0.5) * np.inf, compute_normal_quantile(value))


def _compute_logarithm(base: int) -> _Implementation:
    def compute(value: Value) -> Value:
        logarithm = value.apply("Log") / np.log(base)
        # The logarithm of a power of `base` must be exact, since it is often rounded down next.
        exponent = logarithm.apply("Round")
        power = value.graph.add_constant(base, np.float64).apply("Pow", exponent)
        return power.apply("Equal", value).where(exponent, logarithm)

    return compute


#: These have the same bits as in NumPy.
_EXACT_IMPLEMENTATIONS: dict[np.ufunc, _Implementation] = {
    np.absolute: _use_operator("Abs"),
    np.add: operator.add,
    np.ceil: _use_rounding("Ceil"),
    np.deg2rad: lambda value: value * (np.pi / 180),
    np.divide: operator.truediv,
    np.equal: _use_operator("Equal"),
    np.fabs: _use_operator("Abs"),
    np.floor: _use_rounding("Floor"),
    np.floor_divide: _divide_with_floor,
    np.fmax: _ignore_nan("Max"),
    np.fmin: _ignore_nan("Min"),
    np.fmod: _use_operator("Mod", fmod=1),
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.isfinite: lambda value: ~(_is_nan(value) | _is_infinite(value)),
    np.isinf: _is_infinite,
    np.isnan: _is_nan,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.logical_and: _use_logical_operator("And"),
    np.logical_not: lambda value: ~value.cast(np.bool_),
    np.logical_or: _use_logical_operator("Or"),
    np.logical_xor: _use_logical_operator("Xor"),
    np.maximum: _use_operator("Max"),
    np.minimum: _use_operator("Min"),
    np.multiply: operator.mul,
    np.negative: operator.neg,
    np.not_equal: lambda left, right: ~left.apply("Equal", right),
    np.positive: lambda value: value,
    np.rad2deg: lambda value: value * (180 / np.pi),
    np.remainder: compute_remainder,
    np.rint: _use_rounding("Round"),
    np.sign: _compute_sign,
    np.sqrt: _use_operator("Sqrt"),
    np.square: lambda value: value * value,
    np.subtract: operator.sub,
    np.trunc: _truncate_fraction,
    np.bitwise_and: _use_operator("BitwiseAnd"),
    np.bitwise_or: _use_operator("BitwiseOr"),
    np.bitwise_xor: _use_operator("BitwiseXor"),
}

#: These compute in float64, so that a float32 result depends on no runtime's approximations.
_FLOAT64_IMPLEMENTATIONS: dict[np.ufunc, _Implementation] = {
    np.arccos: lambda value: compute_arctan(((1 - value) / (value + 1)).apply("Sqrt")) * 2,
    np.arccosh: _compute_arccosh,
    np.arcsin: _compute_arcsin,
    np.arcsinh: compute_arcsinh,
    np.arctan: compute_arctan,
    np.arctanh: _compute_arctanh,
    np.cbrt: _compute_cube_root,
    np.cos: _use_operator("Cos"),
    np.cosh: lambda value: (value.apply("Exp") + (-value).apply("Exp")) * 0.5,
    np.exp: _use_operator("Exp"),
    np.exp2: lambda value: value.graph.add_constant(2.0).apply("Pow", value),
    np.expm1: compute_expm1,
    np.float_power: _use_operator("Pow"),
    np.log: _use_operator("Log"),
    np.log10: _compute_logarithm(10),
    np.log1p: compute_log1p,
    np.log2: _compute_logarithm(2),
    np.sin: _use_operator("Sin"),
    np.sinh: lambda value: (compute_expm1(value) - compute_expm1(-value)) * 0.5,
    np.tan: lambda value: value.apply("Sin") / value.apply("Cos"),
    np.tanh: _use_operator("Tanh"),
    special.cbrt: _compute_cube_root,
    special.erf: compute_erf,
    special.erfc: compute_erfc,
    special.exp10: lambda value: value.graph.add_constant(10.0).apply("Pow", value),
    special.expit: lambda value: 1 / ((-value).apply("Exp") + 1),
    special.expm1: compute_expm1,
    special.log1p: compute_log1p,
    special.logit: _compute_logit,
    special.ndtr: compute_normal_probability,
    special.ndtri: _compute_normal_quantile,
}

_IMPLEMENTATIONS: dict[np.ufunc, _Implementation] = {
    **_EXACT_IMPLEMENTATIONS,
    **{ufunc: compute_in_float64(compute) for ufunc, compute in _FLOAT64_IMPLEMENTATIONS.items()},
    np.degrees: _EXACT_IMPLEMENTATIONS[np.rad2deg],
    np.power: _compute_power,
    np.radians: _EXACT_IMPLEMENTATIONS[np.deg2rad],
    np.reciprocal: compute_in_float64(lambda value: 1 / value),
}
