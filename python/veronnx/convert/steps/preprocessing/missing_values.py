"""Relates None, NaN and `pandas.NA` to the one missing value that a tensor can hold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from veronnx.convert.functions import fill_like
from veronnx.convert.graph import STRING, Value
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel
from veronnx.tables import is_data_frame


@dataclass(frozen=True)
class ImputedStrings(Value):
    """The column `source` with `fill_text` in place of `missing_text`.

    An encoder reads `source` and adds a key instead, so that no string is copied at run time.
    """

    source: Value
    missing_text: str
    fill_text: str


def is_number(value: Any) -> bool:
    """Return whether a tensor holds the scalar `value` as a number. It holds others as text."""
    return isinstance(value, Real | np.bool_)


def is_missing_marker(value: Any) -> bool:
    """Return whether the scalar `value` is None, NaN or `pandas.NA`."""
    return value is None or value is pd.NA or (is_number(value) and value != value)


def normalize_marker(marker: Any) -> Any:
    """Return `numpy.nan` for any NaN, so that missing markers can be compared with `is`."""
    return marker if marker is None or marker is pd.NA else np.nan


def classify_missing_values(
    table: Table, index: int, classify: Callable[[Any], Any], default: Any
) -> Any:
    """Return `classify(marker)` for the marker of the missing values in the column at `index`.

    Return `default` if the column has object type and its sample has no missing value.
    """
    results = {classify(marker) for marker in _list_missing_markers(table, index)}
    if len(results) > 1:
        raise create_ambiguity_error(table, index)
    return results.pop() if results else default


def create_ambiguity_error(table: Table, index: int) -> UnsupportedModel:
    return UnsupportedModel(
        f"None and NaN have different results in column {table.format_column_name(index)}, "
        "but a tensor has only one missing value: replace None with NaN before fitting"
    )


def find_missing_elements(matrix: Value, missing_value: Any) -> Value | None:
    """Return the mask of the elements that equal `missing_value`, or None if there can be none.

    Any missing marker selects NaN, or `Graph.missing_text` in strings.
    """
    if matrix.dtype == STRING:
        text = get_missing_text(matrix, missing_value)
        return None if text is None else matrix.apply("Equal", text)
    if is_missing_marker(missing_value):
        return matrix.apply("IsNaN") if matrix.dtype.kind == "f" else None
    if isinstance(missing_value, str):
        return None
    dtype = np.result_type(matrix.dtype, missing_value)
    return matrix.cast(dtype if dtype.kind == "f" else np.int64).apply("Equal", missing_value)


def compute_missing_mask(matrix: Value, missing_value: Any) -> Value:
    """Return the result of `find_missing_elements`, or an all-false mask in place of None."""
    mask = find_missing_elements(matrix, missing_value)
    return fill_like(matrix, False) if mask is None else mask


def get_missing_text(strings: Value, missing_value: Any) -> str | None:
    """Return the element of `strings` that represents `missing_value`, or None for a number."""
    if is_missing_marker(missing_value):
        return strings.graph.missing_text
    return missing_value if isinstance(missing_value, str) else None


def _list_missing_markers(table: Table, index: int) -> list[Any]:
    sample = table.sample
    column = sample.iloc[:, index] if is_data_frame(sample) else sample
    if isinstance(column.dtype, pd.StringDtype):
        return [normalize_marker(column.dtype.na_value)]
    if column.dtype != STRING:
        return [np.nan]

    values = np.asarray(column)
    values = values[:, index] if values.ndim == 2 else values
    return [normalize_marker(value) for value in values[pd.isna(values)]]
