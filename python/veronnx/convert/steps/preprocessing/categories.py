"""Looks up the categories of an encoder in a column."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import numpy.typing as npt

from veronnx.convert.graph import STRING, Value
from veronnx.convert.interpolation import gather_constants
from veronnx.convert.steps.preprocessing.missing_values import (
    ImputedStrings,
    classify_missing_values,
    create_ambiguity_error,
    is_missing_marker,
    is_number,
    normalize_marker,
)
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel

#: The code of an unknown category, where the type has no NaN.
UNKNOWN_CODE = -1


class CategoryLookup:
    """The keys that select each of `categories` in the column of `table` at `index`."""

    def __init__(self, table: Table, index: int, categories: Sequence[Any] | np.ndarray) -> None:
        column = table.get_column(index)
        present_categories = {
            category: category_index
            for category_index, category in enumerate(np.asarray(categories, object))
            if not is_missing_marker(category)
        }
        key_dtype = _select_key_dtype(column, list(present_categories))
        if key_dtype is None:
            raise UnsupportedModel(
                f"column {table.format_column_name(index)} has type {column.dtype}, "
                "and its categories must be all strings or all numbers to match"
            )

        indices_by_key = {
            str(category) if key_dtype == STRING else category: category_index
            for category, category_index in present_categories.items()
        }
        missing_index = _find_missing_category(table, index, categories)
        if missing_index is not None and key_dtype != np.int64:
            missing_key = table.graph.missing_text if key_dtype == STRING else np.nan
            indices_by_key[missing_key] = missing_index
        if isinstance(column, ImputedStrings):
            _add_imputed_key(indices_by_key, column)
            column = column.source

        self.column = column.cast(key_dtype)
        self.keys = np.array(list(indices_by_key), key_dtype)
        #: The index in `categories` of each key.
        self.category_indices = np.array(list(indices_by_key.values()), np.int64)

    def map_to_values(self, values: npt.ArrayLike, default: npt.ArrayLike) -> Value:
        """Return the element or row of `values` for each row's category, as a matrix.

        An unknown category gives `default`.
        """
        values = np.asarray(values)
        if values.ndim == 2:
            row_indices = self.map_to_values(np.arange(len(values)), len(values))
            return gather_constants(np.vstack([values, default]), row_indices.reshape(-1))

        # onnxruntime implements only some pairs of key and value types.
        dtype = np.dtype(np.float64 if values.dtype.kind == "f" else np.int64)
        if values.dtype == np.float32 and self.keys.dtype != np.float64:
            dtype = values.dtype
        default_tensor = np.array([default], dtype)
        # LabelEncoder needs at least one key.
        has_keys = len(self.keys) > 0
        encoded = self.column.apply(
            "ai.onnx.ml.LabelEncoder",
            dtype=dtype,
            keys_tensor=self.keys if has_keys else np.array(["0"]).astype(self.keys.dtype),
            values_tensor=values[self.category_indices].astype(dtype)
            if has_keys
            else default_tensor,
            default_tensor=default_tensor,
        )
        return encoded.cast(values.dtype)


def _select_key_dtype(column: Value, categories: list[Any]) -> np.dtype[Any] | None:
    """Return the type that compares `column` with `categories` exactly, or None if none does."""
    if column.dtype == STRING:
        return None if any(map(is_number, categories)) else STRING
    if not all(map(is_number, categories)):
        return None
    has_integer_categories = all(isinstance(category, Integral) for category in categories)
    return np.dtype(np.int64 if has_integer_categories and column.dtype.kind != "f" else np.float64)


def _find_missing_category(
    table: Table, index: int, categories: Sequence[Any] | np.ndarray
) -> int | None:
    """Return the index in `categories` that a missing value of the column selects."""
    # Keyed by identity, since NaN and `pandas.NA` do not equal themselves.
    indices_by_marker = {
        id(normalize_marker(category)): category_index
        for category_index, category in enumerate(categories)
        if is_missing_marker(category)
    }
    if not indices_by_marker:
        return None
    if len(indices_by_marker) > 1:
        raise create_ambiguity_error(table, index)
    (default,) = indices_by_marker.values()
    missing_index: int | None = classify_missing_values(
        table, index, lambda marker: indices_by_marker.get(id(marker)), default
    )
    return missing_index


def _add_imputed_key(indices_by_key: dict[Any, int], column: ImputedStrings) -> None:
    """Make the missing text of `column` select the same category as its fill text."""
    if column.fill_text in indices_by_key:
        indices_by_key[column.missing_text] = indices_by_key[column.fill_text]
    else:
        indices_by_key.pop(column.missing_text, None)
