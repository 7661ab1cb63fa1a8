"""Represents the elements that a sparse matrix does not store, which XGBoost treats as missing."""

from __future__ import annotations

from collections.abc import Set

import numpy as np

from veronnx.convert.graph import Graph
from veronnx.convert.table import Block, Table
from veronnx.errors import UnsupportedModel


def mark_zeros_as_missing(table: Table) -> tuple[Table, list[int]]:
    """Return `table` with NaN in place of zeros, and the indices of its one-hot columns.

    Those keep their zeros. Their splits are rewritten instead, so that the runtime can still fuse
    the encoder with the trees.
    """
    if table.sample.nnz != table.sample.count_nonzero():
        raise UnsupportedModel(
            "the sparse matrix stores explicit zeros, which XGBoost distinguishes from absent "
            "elements and a dense tensor cannot: call eliminate_zeros() on it"
        )

    one_hot_names = _find_one_hot_values(table.graph)
    blocks = []
    one_hot_indices: list[int] = []
    start = 0
    for value, width in table.blocks:
        if value.name in one_hot_names:
            one_hot_indices.extend(range(start, start + width))
        else:
            numbers = value.cast(table.float_dtype)
            value = numbers.apply("Equal", 0).where(np.nan, numbers)
        blocks.append(Block(value, width))
        start += width
    return Table(blocks, table.sample), one_hot_indices


def _find_one_hot_values(graph: Graph) -> Set[str]:
    """Return the names of the values whose elements all come from OneHotEncoder nodes."""
    names: set[str] = set()
    for node in graph.nodes:
        if node.op_type == "Concat":
            is_one_hot = names.issuperset(node.input)
        elif node.op_type in ("Cast", "Gather", "Reshape"):
            is_one_hot = node.input[0] in names
        else:
            is_one_hot = node.op_type == "OneHotEncoder"
        if is_one_hot:
            names.add(node.output[0])
    return names
