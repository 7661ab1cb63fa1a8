"""Normalizes the rows that `to_onnx` and `verify` receive."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from veronnx.errors import InvalidInput
from veronnx.schema import find_training_names
from veronnx.tables import is_data_frame


def prepare_rows(estimator: Any, rows: Any) -> Any:
    """Return `rows` as a DataFrame, a Series, an array, a sparse matrix or a list of dicts."""
    if isinstance(rows, str | PathLike):
        raise TypeError("rows must be data such as an array or a DataFrame, not a path")
    if isinstance(rows, Mapping):
        rows = pd.DataFrame(rows)
    elif hasattr(rows, "to_pandas"):
        rows = rows.to_pandas()
    elif scipy.sparse.issparse(rows):
        rows = rows.tocsr()

    if count_rows(rows) == 0:
        raise InvalidInput("there are no rows to compare")
    if isinstance(rows, list | tuple):
        if isinstance(rows[0], dict):
            return list(rows)
        array = np.asarray(rows)
        rows = np.asarray(rows, object) if array.dtype.kind == "U" else array
    if isinstance(rows, np.ndarray) and rows.dtype == object and rows.ndim == 2:
        # The columns keep object type, in which an estimator distinguishes None from NaN.
        frame = pd.DataFrame(rows, dtype=object)
        # Columns of strings and of numbers need separate inputs.
        if len({dtype.kind == "O" for dtype in frame.infer_objects().dtypes}) > 1:
            rows = frame
    return _order_columns(estimator, rows)


def count_rows(rows: Any) -> int:
    return int(rows.shape[0]) if hasattr(rows, "shape") else len(rows)


def select_rows(rows: Any, indices: list[int]) -> Any:
    """Return the `rows` at `indices`, in the same container type."""
    if hasattr(rows, "iloc"):
        return rows.iloc[indices].reset_index(drop=True)
    return [rows[index] for index in indices] if isinstance(rows, list) else rows[indices]


def _order_columns(estimator: Any, rows: Any) -> Any:
    """Return `rows` with its columns in training order, since LightGBM reads them by index."""
    names = find_training_names(estimator, rows)
    if names is None or not is_data_frame(rows):
        return rows
    labels = {str(label): label for label in rows.columns}
    is_permutation = len(labels) == len(rows.columns) and sorted(labels) == sorted(names)
    return rows[[labels[name] for name in names]] if is_permutation else rows
