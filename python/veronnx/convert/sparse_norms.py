"""Normalizes rows with the rounding of scikit-learn's code for sparse matrices."""

from __future__ import annotations

import numpy as np

from veronnx.convert.graph import Value


def normalize_sparse_rows(matrix: Value, norm: str | None) -> Value:
    """Divide each row by its `norm`, which is "l1", "l2" or None, unless that norm is 0.

    The squares have the type of `matrix`, but the sum and the quotient are float64.
    """
    if norm is None:
        return matrix
    wide_matrix = matrix.cast(np.float64)
    if norm == "l1":
        norms = wide_matrix.reduce("ReduceL1")
    else:
        norms = (matrix * matrix).cast(np.float64).reduce("ReduceSum").apply("Sqrt")
    return (wide_matrix / (norms > 0).where(norms, 1)).cast(matrix.dtype)
