"""Binarizer and KBinsDiscretizer."""

from __future__ import annotations

import numpy as np
from sklearn.preprocessing import Binarizer, KBinsDiscretizer

from veronnx.convert.dispatch import register_transformer
from veronnx.convert.graph import Value
from veronnx.convert.interpolation import search_sorted
from veronnx.convert.table import Table


@register_transformer(Binarizer)
def convert_binarizer(binarizer: Binarizer, table: Table) -> Value:
    # NumPy rounds a Python threshold to the type of the data, and a NumPy threshold does not.
    matrix = table.to_matrix(np.result_type(table.float_dtype, binarizer.threshold))
    if matrix.dtype == np.float32:
        return matrix.apply("ai.onnx.ml.Binarizer", threshold=float(binarizer.threshold))
    return (matrix > float(binarizer.threshold)).cast(table.float_dtype)


@register_transformer(KBinsDiscretizer)
def convert_bin_discretizer(discretizer: KBinsDiscretizer, table: Table) -> Value:
    inner_edges = [edges[1:-1] for edges in discretizer.bin_edges_]
    bins = search_sorted(table.to_matrix(discretizer.dtype), inner_edges)
    if discretizer.encode == "ordinal":
        return bins

    bin_counts = discretizer.n_bins_
    output_bins = np.concatenate([np.arange(bin_count) for bin_count in bin_counts])
    return bins.take(np.repeat(np.arange(table.width), bin_counts)).apply("Equal", output_bins)
