"""Applies an element-wise function to tables and constants."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from veronnx.convert.graph import Value
from veronnx.convert.steps.preprocessing.tracing.call import RowCount
from veronnx.convert.table import Block, Table
from veronnx.errors import UnsupportedModel


def map_elements(function: Callable[..., Value], *operands: Any) -> list[Block]:
    """Call `function` with the value of each table, and each other operand as a constant.

    There is one call for all columns, or one for each column if they differ in type.
    """
    tables = [operand for operand in operands if isinstance(operand, Table)]
    _check_alignment(tables)
    inputs = [
        operand if isinstance(operand, Table) else _prepare_constant(operand, tables[0])
        for operand in operands
    ]
    width = max(item.width if isinstance(item, Table) else np.size(item) for item in inputs)

    if all(len({block.value.dtype for block in table.blocks}) == 1 for table in tables):
        return [Block(function(*map(_select_all_columns, inputs)), width)]
    return [
        Block(function(*(_select_column(item, index) for item in inputs)), 1)
        for index in range(width)
    ]


def is_pandas_table(table: Table) -> bool:
    return isinstance(table.sample, pd.DataFrame | pd.Series)


def _check_alignment(tables: Sequence[Table]) -> None:
    """Refuse operands that NumPy or pandas would not combine by row and column index."""
    samples = [table.sample for table in tables]
    if len({sample.ndim for sample in samples}) > 1:
        raise UnsupportedModel("the function broadcasts a column along rows, which mixes rows")
    if len({tuple(sample.columns) for sample in samples if isinstance(sample, pd.DataFrame)}) > 1:
        raise UnsupportedModel("the function combines DataFrames that have different columns")


def _prepare_constant(constant: Any, table: Table) -> Any:
    """Return `constant` as a scalar, or as a vector with an element for each column."""
    if isinstance(constant, RowCount):
        raise UnsupportedModel("the function uses the number of rows")
    if isinstance(constant, np.number) and is_pandas_table(table):
        # pandas does not let a NumPy scalar widen the type of a column.
        return constant.item()
    if constant is None or np.isscalar(constant):
        return constant
    has_labels = isinstance(constant, pd.Series | pd.DataFrame)
    if has_labels and list(constant.index) != list(getattr(table.sample, "columns", [])):
        raise UnsupportedModel("a pandas constant must be a Series indexed by the column names")

    array = np.asarray(constant)
    has_row_axis = array.ndim == table.sample.ndim
    if array.ndim > table.sample.ndim or (has_row_axis and len(array) > 1):
        raise UnsupportedModel(f"a constant of shape {array.shape} depends on the number of rows")
    return array.ravel()


def _select_all_columns(operand: Any) -> Any:
    return (
        operand.to_matrix(operand.blocks[0].value.dtype) if isinstance(operand, Table) else operand
    )


def _select_column(operand: Any, index: int) -> Any:
    if isinstance(operand, Table):
        return operand.get_column(index if operand.width > 1 else 0)
    return operand[index] if np.size(operand) > 1 else operand
