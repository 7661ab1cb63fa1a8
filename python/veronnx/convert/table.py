"""The data that one estimator passes to the next, as values of a graph."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import scipy.sparse

from veronnx.convert.graph import STRING, Graph, Value
from veronnx.errors import UnsupportedModel
from veronnx.tables import is_data_frame


class Block(NamedTuple):
    """Adjacent columns of one element type, as a matrix with one row per input row."""

    value: Value
    width: int


@dataclass(frozen=True)
class Table:
    """The columns that an estimator receives.

    A missing value is NaN, or `Graph.missing_text` in a string column. A pandas categorical holds
    its values, not its codes. A sparse matrix is dense, and a vector is a matrix of one column.
    """

    blocks: Sequence[Block]
    #: Some rows of the same data, in the container that the estimator receives in Python. They
    #: determine column names, pandas dtypes and sparsity.
    sample: Any

    @classmethod
    def from_matrix(cls, matrix: Value, sample: Any) -> Table:
        return cls([Block(matrix, count_columns(sample))], sample)

    @classmethod
    def from_blocks(cls, blocks: Sequence[Block], sample: Any) -> Table:
        """Return the table of `blocks`, cast to the types of their columns in `sample`."""
        return cls(list(_cast_like_sample(blocks, sample)), sample)

    @property
    def graph(self) -> Graph:
        return self.blocks[0].value.graph

    @property
    def width(self) -> int:
        return sum(block.width for block in self.blocks)

    @property
    def is_sparse(self) -> bool:
        return bool(scipy.sparse.issparse(self.sample))

    @property
    def float_dtype(self) -> np.dtype[Any]:
        """The type that most estimators compute in: float32 for float32 data, else float64."""
        dtypes = list_column_dtypes(self.sample)
        is_numeric = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
        is_float32 = is_numeric and np.result_type(*set(dtypes)) == np.float32
        return np.dtype(np.float32 if is_float32 else np.float64)

    def call(self, method: Callable[[Any], Any]) -> Any:
        """Return `method(sample)`. It receives a copy, since an estimator may work in place."""
        return method(copy.deepcopy(self.sample))

    def to_matrix(self, dtype: npt.DTypeLike | None = None) -> Value:
        """Return all columns as one matrix of `dtype`, by default `float_dtype`."""
        dtype = self.float_dtype if dtype is None else np.dtype(dtype)
        for index, block in enumerate(self.blocks):
            if (block.value.dtype == STRING) != (dtype == STRING):
                column_index = sum(block.width for block in self.blocks[:index])
                column_name = self.format_column_name(column_index)
                kind = "strings" if block.value.dtype == STRING else "numbers"
                raise UnsupportedModel(f"column {column_name} holds {kind}, and must be {dtype}")

        runs = groupby((block.value for block in self.blocks), key=lambda value: value.dtype)
        matrices = [self.graph.concatenate(list(values)).cast(dtype) for _, values in runs]
        return self.graph.concatenate(matrices)

    def get_column(self, index: int) -> Value:
        """Return the column at `index` as a matrix of one column."""
        return self.select_blocks([index])[0].value

    def select_blocks(self, indices: Sequence[int]) -> list[Block]:
        """Return the columns at `indices`, in that order."""
        locations = [self._column_locations[index] for index in indices]
        blocks = []
        for block_index, run in groupby(locations, key=lambda location: location[0]):
            block = self.blocks[block_index]
            offsets = [offset for _, offset in run]
            is_whole = offsets == list(range(block.width))
            blocks.append(block if is_whole else Block(block.value.take(offsets), len(offsets)))
        return blocks

    def format_column_name(self, index: int) -> str:
        """Return the quoted name of a column, or its index, for an error message."""
        return repr(self.sample.columns[index]) if is_data_frame(self.sample) else str(index)

    @cached_property
    def _column_locations(self) -> list[tuple[int, int]]:
        """The block index and the offset within the block of each column."""
        return [
            (block_index, offset)
            for block_index, block in enumerate(self.blocks)
            for offset in range(block.width)
        ]


def count_columns(rows: Any) -> int:
    """Return the width of a matrix, and 1 for a vector or a list of documents."""
    shape: tuple[int, ...] = getattr(rows, "shape", ())
    return int(shape[1]) if len(shape) > 1 else 1


def list_column_dtypes(rows: Any) -> list[Any]:
    """Return the NumPy or pandas dtype of each column of `rows`."""
    if is_data_frame(rows):
        return list(rows.dtypes)
    return [getattr(rows, "dtype", STRING)] * count_columns(rows)


def _cast_like_sample(blocks: Sequence[Block], sample: Any) -> Iterator[Block]:
    """Cast each numeric block to the NumPy type of its columns in `sample`, if they have one."""
    dtypes = list_column_dtypes(sample)
    start = 0
    for value, width in blocks:
        block_dtypes = set(dtypes[start : start + width])
        start += width
        if width == 0:
            continue
        dtype = block_dtypes.pop()
        has_numpy_type = not block_dtypes and getattr(dtype, "isbuiltin", False)
        if has_numpy_type and dtype.kind in "biuf" and value.dtype != STRING:
            value = value.cast(dtype)
        yield Block(value, width)
