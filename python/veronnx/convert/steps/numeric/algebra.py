"""Products, norms and powers of rows."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt

from veronnx.arrays import as_array
from veronnx.convert.graph import Value

_MAX_MULTIPLIED_EXPONENT = 8


def apply_affine(matrix: Value, weights: Any, biases: npt.ArrayLike = 0) -> Value:
    """Return `matrix @ weights + biases`. `weights` may be sparse, or a vector for one column."""
    dense_weights = as_array(weights, None)
    dense_weights = dense_weights.reshape(len(dense_weights), -1)
    column_biases = np.broadcast_to(np.ravel(biases), dense_weights.shape[1])
    return matrix.apply("Gemm", dense_weights, column_biases)


def compute_squared_norms(matrix: Value) -> Value:
    """Return the sum of the squares of each row, as [N, 1]."""
    return matrix.reduce("ReduceSumSquare")


def compute_quadratic_forms(matrix: Value, coefficients: np.ndarray) -> Value:
    """Return `row @ coefficients @ row` for each row, as [N, 1]."""
    return ((matrix @ coefficients) * matrix).reduce("ReduceSum")


def raise_to_power(base: Value, exponent: float) -> Value:
    """Return `base ** exponent`. Small integer powers are products, which are faster than Pow."""
    if exponent not in range(1, _MAX_MULTIPLIED_EXPONENT + 1):
        return base.apply("Pow", exponent)
    if exponent == 1:
        return base
    power = raise_to_power(base * base, exponent // 2)
    return power * base if exponent % 2 else power
