"""Normalizer."""

from __future__ import annotations

import numpy as np
from sklearn.preprocessing import Normalizer

from veronnx.convert.dispatch import register_transformer
from veronnx.convert.graph import Value
from veronnx.convert.sparse_norms import normalize_sparse_rows
from veronnx.convert.table import Table

#: A dense row whose norm is below this multiple of the machine epsilon is not scaled.
_MIN_NORM_EPSILONS = 10


@register_transformer(Normalizer)
def convert_normalizer(normalizer: Normalizer, table: Table) -> Value:
    matrix = table.to_matrix()
    if table.is_sparse and normalizer.norm != "max":
        return normalize_sparse_rows(matrix, normalizer.norm)
    if normalizer.norm == "max":
        norms = matrix.apply("Abs").reduce("ReduceMax")
    else:
        norms = matrix.reduce("ReduceL1" if normalizer.norm == "l1" else "ReduceL2")

    min_norm = _MIN_NORM_EPSILONS * np.finfo(matrix.dtype).eps
    is_unscaled = norms <= 0 if table.is_sparse else norms < min_norm
    return matrix / is_unscaled.where(1, norms)
