"""Declares the inputs of a model from example rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from onnx import helper

from veronnx.convert.graph import STRING, Graph, Value
from veronnx.convert.table import Block, Table, count_columns, list_column_dtypes
from veronnx.errors import InvalidInput, UnsupportedModel
from veronnx.estimators import iterate_estimators, starts_with_column_transformer
from veronnx.schema import ColumnSchema, find_training_names
from veronnx.tables import is_data_frame

#: The name of the input if there is only one.
MATRIX_NAME = "X"

#: The maximum number of rows that are passed through the steps during conversion.
_MAX_SAMPLE_ROWS = 64

_NUMBER_KINDS = ("boolean", "decimal", "floating", "integer", "mixed-integer-float", "empty")


@dataclass(frozen=True)
class Inputs:
    """The inputs of a new graph."""

    table: Table
    #: The schema of each input's columns, by input name.
    columns: dict[str, list[ColumnSchema]]
    #: For each input that no ONNX type can hold, the error to raise if the estimator uses it.
    errors: dict[str, UnsupportedModel]


def declare_inputs(estimator: Any, rows: Any, *, is_sampled: bool) -> Inputs:
    """Create a graph with one input X, or with one per column unless a matrix can hold them.

    The sample of its table is the first `rows` if `is_sampled` is set, and otherwise all.
    """
    sample = _select_sample(rows) if is_sampled else rows
    names = find_training_names(estimator, rows)
    if is_data_frame(rows):
        labels = list(map(str, rows.columns))
        if len(set(labels)) < len(labels):
            raise InvalidInput("rows has duplicate column names")
        names = labels if any(isinstance(label, str) for label in rows.columns) else names
    elif isinstance(getattr(rows, "name", None), str):
        names = [rows.name]

    graph = Graph([MATRIX_NAME, *(names or [])], set(_iterate_strings(estimator, rows)))
    if isinstance(rows, list) and isinstance(rows[0], dict):
        return Inputs(Table([Block(_declare_map(graph, rows), 1)], sample), {}, {})
    if not is_data_frame(rows):
        return _declare_matrix(graph, infer_tensor_dtype(rows), sample, names)

    is_numeric = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in rows.dtypes)
    if is_numeric and not starts_with_column_transformer(estimator):
        return _declare_matrix(graph, np.result_type(*set(rows.dtypes)), sample, names)
    return _declare_columns(graph, rows, sample, names)


def infer_tensor_dtype(values: Any) -> np.dtype[Any]:
    """Return the element type that holds an array or a Series, with its missing values."""
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return STRING if infer_tensor_dtype(dtype.categories) == STRING else np.dtype(np.float64)
    if dtype.kind in "biuf":
        if isinstance(dtype, np.dtype):
            return dtype
        is_float32 = getattr(dtype, "numpy_dtype", None) == np.float32
        return np.dtype(np.float32 if is_float32 else np.float64)

    kind = pd.api.types.infer_dtype(np.asarray(values, object).ravel(), skipna=True)
    if kind == "string" or (kind == "empty" and dtype != STRING) or kind == "interval":
        return STRING
    if kind in _NUMBER_KINDS and dtype.kind == "O":
        return np.dtype(np.float64)
    raise UnsupportedModel(f"values of type {dtype} ({kind}) cannot be an input of an ONNX model")


def _select_sample(rows: Any) -> Any:
    if not hasattr(rows, "iloc") and not isinstance(rows, np.ndarray):
        return rows[:_MAX_SAMPLE_ROWS]
    indices = sorted({*range(min(len(rows), _MAX_SAMPLE_ROWS)), *_find_missing_examples(rows)})
    return rows.iloc[indices] if hasattr(rows, "iloc") else rows[indices]


def _find_missing_examples(rows: Any) -> Iterator[int]:
    """Yield the first row with None and with NaN in each object column. Steps distinguish them."""
    if STRING not in list_column_dtypes(rows) or rows.ndim > 2:
        return
    frame = rows if is_data_frame(rows) else pd.DataFrame(rows, dtype=object)
    for _, column in frame.items():
        if column.dtype == STRING:
            missing_indices = np.flatnonzero(column.isna())[::-1]
            markers = map(type, column.to_numpy()[missing_indices])
            yield from dict(zip(markers, missing_indices, strict=True)).values()


def _declare_matrix(
    graph: Graph, dtype: np.dtype[Any], sample: Any, names: list[str] | None
) -> Inputs:
    if isinstance(sample, np.ndarray) and sample.ndim > 2:
        raise UnsupportedModel(f"rows must be a vector or a matrix, not of rank {sample.ndim}")
    value = graph.add_input(MATRIX_NAME, dtype, sample.shape[1:])
    matrix = value if sample.ndim == 2 else value.reshape(-1, 1)

    columns: dict[str, list[ColumnSchema]] = {}
    if names is not None or dtype == STRING:
        column_names = [None] * count_columns(sample) if names is None else names
        columns[MATRIX_NAME] = [_describe_column(name, dtype, value) for name in column_names]
    return Inputs(Table.from_matrix(matrix, sample), columns, {})


def _declare_columns(graph: Graph, frame: Any, sample: Any, names: list[str] | None) -> Inputs:
    blocks = []
    columns = {}
    errors = {}
    for index, (_, column) in enumerate(frame.items()):
        name = None if names is None else names[index]
        input_name = name or graph.create_name("column")
        try:
            dtype = infer_tensor_dtype(column)
        except UnsupportedModel as error:
            errors[input_name] = UnsupportedModel(f"column '{input_name}': {error}")
            dtype = STRING
        value = graph.add_input(input_name, dtype, [1])
        blocks.append(Block(value, 1))
        columns[input_name] = [_describe_column(name, column.dtype, value)]
    return Inputs(Table(blocks, sample), columns, errors)


def _declare_map(graph: Graph, rows: list[dict[Any, Any]]) -> Value:
    """Declare an input that holds one dict. Its `Value` has the type of the dict's values."""
    key_dtype = np.array([key for row in rows for key in row]).dtype
    value_dtype = np.array([value for row in rows for value in row.values()]).dtype
    if value_dtype.kind not in "biuf":
        raise UnsupportedModel("dicts must have numeric values: pass strings in a DataFrame")
    value_dtype = np.dtype(np.float32 if value_dtype == np.float32 else np.float64)

    key_type = helper.np_dtype_to_tensor_dtype(STRING if key_dtype.kind == "U" else key_dtype)
    value_type = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value_dtype), [])
    map_type = helper.make_map_type_proto(key_type, value_type)
    graph.inputs.append(helper.make_value_info(MATRIX_NAME, map_type))
    return Value(graph, MATRIX_NAME, value_dtype)


def _describe_column(name: str | None, table_dtype: Any, value: Value) -> ColumnSchema:
    column: ColumnSchema = {} if name is None else {"name": name}
    column["type"] = str(table_dtype)
    if value.dtype == STRING:
        column["missing"] = value.graph.missing_text
    return column


def _iterate_strings(estimator: Any, rows: Any) -> Iterator[str]:
    arrays = [column for _, column in rows.items()] if is_data_frame(rows) else [rows]
    for step in iterate_estimators(estimator):
        arrays.extend(getattr(step, "categories_", []))
    for array in arrays:
        dtype = getattr(array, "dtype", None)
        if dtype is not None and dtype.kind in "OU":
            values = getattr(dtype, "categories", array)
            yield from (item for item in np.asarray(values).flat if isinstance(item, str))
