"""Generates probing rows in the same container type as the rows passed to `verify`."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import pandas as pd

from veronnx import _native
from veronnx.arrays import as_array
from veronnx.data_sets import build_input_feed, build_input_feeds, get_required_inputs
from veronnx.errors import Error
from veronnx.schema import read_schema


@dataclass(frozen=True)
class Probes:
    """The probing rows that an estimator accepts."""

    rows: Any
    #: For each row, the edge case that it tests.
    labels: list[str]
    #: The number of additional rows on which the estimator raises an exception.
    rejected_count: int


def generate_probes(
    model: onnx.ModelProto, rows: Any, predict: Callable[[Any], object]
) -> Probes | None:
    """Derive probing rows from `rows`, or return None if there are none that `predict` accepts."""
    inputs = list(build_input_feeds(model, rows)[0].values())
    try:
        native_probes = _native.generate_probes(model.SerializeToString(), inputs)
    except Error:
        # The report on `rows` already contains the model's error.
        return None
    if native_probes is None:
        return None
    tensors, source_indices, labels = native_probes

    def build_rows(indices: list[int]) -> Any:
        selected_tensors = [tensor[indices] for tensor in tensors]
        selected_sources = [source_indices[index] for index in indices]
        if hasattr(rows, "columns"):
            return _restore_data_frame(rows, model, selected_tensors, selected_sources)
        return _restore_array(rows, model, selected_tensors[0], selected_sources)

    def is_accepted(indices: list[int]) -> bool:
        try:
            predict(build_rows(indices))
        except Exception:  # An estimator may reject a row with any exception type.
            return False
        return True

    with warnings.catch_warnings(action="ignore"):
        all_rows = build_rows(list(range(len(labels))))
        candidate_indices = _find_representable_rows(model, all_rows, tensors)
        accepted_indices = _filter_by_bisection(candidate_indices, is_accepted)
    if not accepted_indices:
        return None
    return Probes(
        rows=build_rows(accepted_indices),
        labels=[labels[index] for index in accepted_indices],
        rejected_count=len(candidate_indices) - len(accepted_indices),
    )


def _filter_by_bisection(indices: list[int], is_accepted: Callable[[list[int]], bool]) -> list[int]:
    """Return the accepted `indices`. `is_accepted` is false if any index in a batch is rejected."""
    if not indices or is_accepted(indices):
        return indices
    if len(indices) == 1:
        return []
    middle = len(indices) // 2
    first_half = _filter_by_bisection(indices[:middle], is_accepted)
    second_half = _filter_by_bisection(indices[middle:], is_accepted)
    return first_half + second_half


def _restore_array(
    rows: Any, model: onnx.ModelProto, tensor: np.ndarray, source_indices: list[int]
) -> Any:
    """Convert the model input `tensor` to the container type, dtype and row shape of `rows`."""
    array = as_array(rows, None)
    restored = _restore_float_dtype(tensor, array.dtype)
    restored = restored.reshape(len(source_indices), *array.shape[1:])
    if array.dtype == restored.dtype == object:
        source_rows = array[source_indices]
        source_tensor = np.asarray(next(iter(build_input_feed(model, source_rows).values())))
        is_unchanged = restored == source_tensor.reshape(restored.shape)
        restored = np.where(is_unchanged, source_rows, restored)
    elif array.dtype == object:
        # An estimator may cast objects to another type than that of the tensor.
        restored = restored.astype(object)
    return type(rows)(restored) if hasattr(rows, "toarray") else restored


def _restore_data_frame(
    rows: Any, model: onnx.ModelProto, tensors: list[np.ndarray], source_indices: list[int]
) -> Any:
    """Copy the `rows` at `source_indices`, and overwrite their bound columns with `tensors`."""
    frame = rows.iloc[source_indices].reset_index(drop=True)
    row_count = len(source_indices)
    schema = read_schema(model)
    binder = _native.TableBinder(model.SerializeToString())
    input_columns = binder.find_columns(list(map(str, frame.columns)))
    source_tensors = binder.convert_to_arrays(frame)

    for input_info, column_indices, tensor, source_tensor in zip(
        get_required_inputs(model), input_columns, tensors, source_tensors, strict=True
    ):
        for offset, column_index in enumerate(column_indices):
            if column_index is None:
                continue
            values = tensor.reshape(row_count, -1)[:, offset]
            source_values = source_tensor.reshape(row_count, -1)[:, offset]
            is_changed = ~_compare_elements(values, source_values)
            if not is_changed.any() and frame.dtypes.iloc[column_index].kind != "f":
                continue

            column_schema = schema[input_info.name][offset] if input_info.name in schema else {}
            column = _restore_column(
                frame.iloc[:, column_index], values, is_changed, column_schema.get("categories")
            )
            frame.isetitem(column_index, column)
    return frame


def _restore_column(
    column: Any, values: np.ndarray, is_changed: np.ndarray, categories: list[Any] | None
) -> Any:
    """Return a replacement for `column` that binds to `values` wherever that is possible."""
    if categories is not None:
        is_code = np.isin(values, np.arange(len(categories)))
        codes = np.where(is_code, values, -1).astype(np.int64)
        is_categorical = str(column.dtype) == "category"
        if is_categorical and list(map(str, column.cat.categories)) == list(map(str, categories)):
            return pd.Categorical.from_codes(codes, dtype=column.dtype)
        return pd.Categorical.from_codes(codes, categories)
    if values.dtype == object:
        # An unchanged missing value must not become the string that encodes it in the model.
        return pd.Series(np.where(is_changed, values, column.to_numpy(object)), dtype=object)
    return _restore_float_dtype(values, column.to_numpy().dtype)


def _compare_elements(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return a mask of the elements that are equal or both NaN."""
    is_equal: np.ndarray = (left == right) | ((left != left) & (right != right))
    return is_equal


def _find_representable_rows(
    model: onnx.ModelProto, table: Any, tensors: list[np.ndarray]
) -> list[int]:
    """Return the indices of the rows of `table` that bind to the same rows of `tensors`.

    For example, no table can express a fractional category code or a change to a dropped column.
    """
    is_row_equal = np.ones(len(tensors[0]), bool)
    for bound_input, tensor in zip(build_input_feed(model, table).values(), tensors, strict=True):
        is_element_equal = _compare_elements(np.asarray(bound_input).reshape(tensor.shape), tensor)
        is_row_equal &= is_element_equal.reshape(len(tensor), -1).all(axis=1)
    return [int(index) for index in np.flatnonzero(is_row_equal)]


def _restore_float_dtype(values: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    """Cast floats to `dtype`, since an estimator computes in the precision of its input."""
    return values.astype(dtype) if values.dtype.kind == dtype.kind == "f" else values
