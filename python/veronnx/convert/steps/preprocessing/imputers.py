"""SimpleImputer and MissingIndicator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.impute import MissingIndicator, SimpleImputer

from veronnx.convert.dispatch import register_transformer
from veronnx.convert.functions import fill_like
from veronnx.convert.graph import STRING, Value
from veronnx.convert.steps.preprocessing.missing_values import (
    ImputedStrings,
    classify_missing_values,
    compute_missing_mask,
    find_missing_elements,
    get_missing_text,
    is_missing_marker,
    is_number,
    normalize_marker,
)
from veronnx.convert.table import Block, Table, list_column_dtypes

#: The strategies that keep the type of the data. The others convert it to floats.
_TYPE_PRESERVING_STRATEGIES = ("constant", "most_frequent")


@register_transformer(SimpleImputer)
def convert_simple_imputer(imputer: SimpleImputer, table: Table) -> Sequence[Block]:
    statistics = imputer.statistics_
    # The statistic of an empty feature is NaN, and the array may hold objects.
    kept_indices = np.flatnonzero(imputer.keep_empty_features | (statistics == statistics))
    fill_values = statistics[kept_indices].astype(imputer._fill_dtype)

    dtype = table.float_dtype
    if imputer.strategy in _TYPE_PRESERVING_STRATEGIES:
        dtype = STRING if imputer._fit_dtype == STRING else _find_common_dtype(table)
    if dtype == STRING:
        blocks = [
            Block(_impute_object_column(table, index, imputer.missing_values, fill_value), 1)
            for index, fill_value in zip(kept_indices.tolist(), fill_values, strict=True)
        ]
    else:
        matrix = select_columns(table.to_matrix(dtype), table.width, kept_indices)
        imputed = _fill_missing_elements(matrix, imputer.missing_values, fill_values)
        blocks = [Block(imputed, len(kept_indices))]
    return [*blocks, *convert_added_indicator(imputer, table, dtype)]


@register_transformer(MissingIndicator)
def convert_missing_indicator(indicator: MissingIndicator, table: Table) -> Sequence[Block]:
    return _indicate_missing_values(indicator, table, _find_common_dtype(table))


def convert_added_indicator(imputer: Any, table: Table, dtype: np.dtype[Any]) -> list[Block]:
    """Return the columns of `add_indicator`, for an `imputer` that reads `table` as `dtype`."""
    if not imputer.add_indicator:
        return []
    return _indicate_missing_values(imputer.indicator_, table, dtype)


def _fill_missing_elements(matrix: Value, missing_value: Any, fill_values: Any) -> Value:
    """Replace `missing_value` in a numeric `matrix` with the fill value of its column."""
    if matrix.dtype == np.float32 and is_missing_marker(missing_value) and np.size(fill_values):
        # This operator is faster, but onnxruntime lacks it for float64.
        return matrix.apply(
            "ai.onnx.ml.Imputer",
            imputed_value_floats=np.asarray(fill_values, np.float32).tolist(),
            replaced_value_float=np.nan,
        )
    is_missing = find_missing_elements(matrix, missing_value)
    if is_missing is None:
        return matrix
    # onnxruntime's Where lacks most integer types.
    matrix = matrix if matrix.dtype.kind == "f" else matrix.cast(np.int64)
    return is_missing.where(fill_values, matrix)


def select_columns(matrix: Value, width: int, indices: np.ndarray) -> Value:
    """Return the columns at the ascending `indices`, without a node if they are all `width`."""
    return matrix if len(indices) == width else matrix.take(indices)


def _find_common_dtype(table: Table) -> np.dtype[Any]:
    """Return the type of `table` as one NumPy array, which is `STRING` for any objects."""
    dtypes = {block.value.dtype for block in table.blocks}
    return STRING if STRING in list_column_dtypes(table.sample) else np.result_type(*dtypes)


def _can_match_missing_value(table: Table, index: int, missing_value: Any) -> bool:
    """Return false if the column at `index` has None where `missing_value` is NaN, or the like."""
    if missing_value is pd.NA or not is_missing_marker(missing_value):
        return True
    expected_marker = normalize_marker(missing_value)
    return bool(classify_missing_values(table, index, lambda item: item is expected_marker, True))


def _impute_object_column(table: Table, index: int, missing_value: Any, fill_value: Any) -> Value:
    column = table.get_column(index)
    # A tensor cannot mix strings and numbers. Its missing value remains, and like such a
    # fill value, it is an unknown category to an encoder.
    has_fill_type = is_number(fill_value) != (column.dtype == STRING)
    if not has_fill_type or not _can_match_missing_value(table, index, missing_value):
        return column

    if column.dtype != STRING:
        if find_missing_elements(column, missing_value) is None:
            return column
        return _fill_missing_elements(column.cast(np.float64), missing_value, fill_value)

    missing_text = get_missing_text(column, missing_value)
    if missing_text is None:
        return column
    fill_text = str(fill_value)
    imputed = column.apply("Equal", missing_text).where(fill_text, column)
    return ImputedStrings(imputed.graph, imputed.name, STRING, column, missing_text, fill_text)


def _indicate_missing_values(
    indicator: MissingIndicator, table: Table, dtype: np.dtype[Any]
) -> list[Block]:
    indices = indicator.features_
    missing_value = indicator.missing_values
    if dtype != STRING:
        matrix = select_columns(table.to_matrix(dtype), table.width, indices)
        return [Block(compute_missing_mask(matrix, missing_value), len(indices))]

    blocks = []
    for index in indices:
        can_match = _can_match_missing_value(table, index, missing_value)
        column = table.get_column(index)
        mask = (
            compute_missing_mask(column, missing_value) if can_match else fill_like(column, False)
        )
        blocks.append(Block(mask, 1))
    return blocks
