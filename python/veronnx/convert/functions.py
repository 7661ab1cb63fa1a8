"""Element-wise functions that opset 21 lacks, or that onnxruntime lacks for float64."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from math import factorial
from typing import Any

import numpy as np
from scipy import special

from veronnx.convert.graph import Value
from veronnx.convert.interpolation import approximate_function, evaluate_polynomials

#: `erf` rounds to 1 above the first limit, and `erfc` to 0 above the second.
_ERF_LIMIT = 6
_ERFC_LIMIT = 28

#: Up to this magnitude, `expm1` is its Taylor series of `_EXPM1_DEGREE` within float64 rounding.
_EXPM1_SERIES_LIMIT = 0.7
_EXPM1_DEGREE = 16

#: The rational approximations of the normal quantile that SciPy takes from Stephen Moshier's
#: Cephes library, by ascending power: for the central range, the tails and the far tails.
_NORMAL_QUANTILE_NUMERATORS = np.array([
    [-1.2391658386738125, 13.931260938727968, -56.67628574690703,
     98.00107541859997, -59.96335010141079, 0,
     0, 0, 0],
    [-0.0008574567851546854, -0.03504246268278482, -0.1402560791713545,
     2.1866330685079025, 14.684956192885803, 44.08050738932008,
     57.16281922464213, 31.525109459989388, 4.0554489230596245],
    [6.239745391849833e-09, 2.6580697468673755e-06, 0.00030158155350823543,
     0.012371663481782003, 0.20148538954917908, 1.3330346081580755,
     3.9388102529247444, 6.915228890689842, 3.2377489177694603],
])  # fmt: skip
_NORMAL_QUANTILE_DENOMINATORS = np.array([
    [-1.1833162112133, 15.90562251262117, -82.03722561683334,
     200.26021238006066, -225.46268785411937, 86.36024213908905,
     4.676279128988815, 1.9544885833814176, 1],
    [-0.0009332594808954574, -0.03808064076915783, -0.14218292285478779,
     2.504649462083094, 15.04253856929075, 41.3172038254672,
     45.39076351288792, 15.779988325646675, 1],
    [6.790194080099813e-09, 2.8924786474538068e-06, 0.00032801446468212774,
     0.013420400608854318, 0.21623699359449663, 1.3770209948908132,
     3.6798356385616087, 6.02427039364742, 1],
])  # fmt: skip
_NORMAL_TAIL_PROBABILITY = 0.1353352832366127
_NORMAL_FAR_TAIL_ROOT = 8
_SQRT_TWO_PI = 2.5066282746310007


def compute_in_float64(function: Callable[..., Value]) -> Callable[..., Value]:
    """Make `function` compute in float64, and round its result to the type of its first operand."""

    @wraps(function)
    def compute(*operands: Value) -> Value:
        return function(*(operand.cast(np.float64) for operand in operands)).cast(operands[0].dtype)

    return compute


def fill_like(template: Value, constant: Any) -> Value:
    """Return a tensor with the shape of `template` whose elements are the number `constant`."""
    element = np.array([constant])
    return template.apply("Shape").apply("ConstantOfShape", dtype=element.dtype, value=element)


def compute_remainder(dividend: Value, divisor: Value) -> Value:
    """Return the remainder with the sign of `divisor`, like `numpy.remainder`."""
    if dividend.dtype.kind != "f":
        return dividend.apply("Mod", divisor)
    remainder = dividend.apply("Mod", divisor, fmod=1)
    has_opposite_sign = remainder * divisor.apply("Sign") < 0
    return has_opposite_sign.where(remainder + divisor, remainder)


@compute_in_float64
def compute_log1p(value: Value) -> Value:
    shifted = value + 1
    # The first-order correction for the rounding of `shifted` is NaN at -1 and at infinity.
    correction = (value - (shifted - 1)) / shifted
    return shifted.apply("Log") + correction.apply("IsNaN").where(0, correction)


@compute_in_float64
def compute_expm1(value: Value) -> Value:
    series = value / factorial(_EXPM1_DEGREE)
    for power in range(_EXPM1_DEGREE - 1, 1, -1):
        series = (series + 1 / factorial(power)) * value
    is_small = value.apply("Abs") < _EXPM1_SERIES_LIMIT
    return is_small.where(value + value * series, value.apply("Exp") - 1)


@compute_in_float64
def compute_arctan(value: Value) -> Value:
    is_large = value.apply("Abs") > 1
    ratio = is_large.where(1 / value, value)
    angle = ratio * approximate_function(ratio.apply("Abs"), lambda x: np.arctan(x) / x, 0, 1)
    return is_large.where(value.apply("Sign") * (np.pi / 2) - angle, angle)


@compute_in_float64
def compute_arcsinh(value: Value) -> Value:
    magnitude = value.apply("Abs")
    # This is `sqrt(1 + magnitude ** 2) - 1` without overflow or cancellation.
    inverse = 1 / magnitude
    excess = magnitude / (inverse + (inverse * inverse + 1).apply("Sqrt"))
    return compute_log1p(magnitude + excess) * value.apply("Sign")


@compute_in_float64
def compute_erf(value: Value) -> Value:
    clipped = value.apply("Clip", -_ERF_LIMIT, _ERF_LIMIT)
    magnitude = clipped.apply("Abs")
    return clipped * approximate_function(magnitude, lambda x: special.erf(x) / x, 0, _ERF_LIMIT)


@compute_in_float64
def compute_erfc(value: Value) -> Value:
    # `erfcx(x) * (1 + x)` is a slowly varying function of `1 / (1 + x)`.
    inverse = 1 / (value.apply("Abs") + 1)
    factor = approximate_function(
        inverse, lambda x: special.erfcx(1 / x - 1) / x, 1 / (1 + _ERFC_LIMIT), 1
    )
    tail = (-(value * value)).apply("Exp") * inverse * factor
    return (value < 0).where(2 - tail, tail)


@compute_in_float64
def compute_normal_probability(value: Value) -> Value:
    """Return the cumulative distribution function of the standard normal distribution."""
    return compute_erfc(value * -np.sqrt(0.5)) * 0.5


@compute_in_float64
def compute_normal_quantile(probability: Value) -> Value:
    """Return the inverse of `compute_normal_probability`, or NaN for 0 and 1.

    It rounds like `scipy.special.ndtri`, since a tree may compare the result exactly.
    """
    is_upper_tail = probability > 1 - _NORMAL_TAIL_PROBABILITY
    smaller = is_upper_tail.where(1 - probability, probability)
    is_central = smaller > _NORMAL_TAIL_PROBABILITY
    offset = smaller - 0.5
    root = (smaller.apply("Log") * -2).apply("Sqrt")

    argument = is_central.where(offset * offset, 1 / root)
    ranges = is_central.where(0, (root >= _NORMAL_FAR_TAIL_ROOT).cast(np.int64) + 1)
    numerator = evaluate_polynomials(argument, _NORMAL_QUANTILE_NUMERATORS.T, ranges)
    denominator = evaluate_polynomials(argument, _NORMAL_QUANTILE_DENOMINATORS.T, ranges)
    correction = argument * numerator / denominator

    central = (offset + offset * correction) * _SQRT_TWO_PI
    tail = root - root.apply("Log") / root - correction
    return is_central.where(central, is_upper_tail.where(tail, -tail))
