"""StandardScaler, MinMaxScaler, MaxAbsScaler and RobustScaler.

Each computes in scikit-learn's types and order, since a tree may compare the result exactly.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from veronnx.convert.dispatch import register_transformer
from veronnx.convert.graph import Value
from veronnx.convert.table import Table


def apply_dividing_scaler(scaler: Any, table: Table) -> Value:
    matrix = table.to_matrix()
    center, scale = _get_center_and_scale(scaler, table)
    if center is not None:
        matrix = _apply_in_place(matrix, "Sub", center)
    if scale is not None and table.is_sparse:
        matrix = _apply_in_place(matrix, "Mul", 1 / scale)
    elif scale is not None:
        matrix = _apply_in_place(matrix, "Div", scale)
    return matrix.apply("Clip", -1, 1) if getattr(scaler, "clip", False) else matrix


register_transformer(StandardScaler, RobustScaler, MaxAbsScaler)(apply_dividing_scaler)


@register_transformer(MinMaxScaler)
def convert_min_max_scaler(scaler: MinMaxScaler, table: Table) -> Value:
    scaled = _apply_in_place(table.to_matrix(), "Mul", scaler.scale_)
    shifted = _apply_in_place(scaled, "Add", scaler.min_)
    return shifted.apply("Clip", *scaler.feature_range) if scaler.clip else shifted


def invert_dividing_scaler(scaler: Any, table: Table) -> Value:
    matrix = table.to_matrix()
    center, scale = _get_center_and_scale(scaler, table)
    if scale is not None:
        matrix = _apply_in_place(matrix, "Mul", scale)
    return matrix if center is None else _apply_in_place(matrix, "Add", center)


def invert_min_max_scaler(scaler: MinMaxScaler, table: Table) -> Value:
    shifted = _apply_in_place(table.to_matrix(), "Sub", scaler.min_)
    return _apply_in_place(shifted, "Div", scaler.scale_)


def _get_center_and_scale(scaler: Any, table: Table) -> tuple[np.ndarray | None, np.ndarray | None]:
    if not isinstance(scaler, StandardScaler):
        return getattr(scaler, "center_", None), scaler.scale_
    if table.is_sparse:
        return None, scaler.scale_
    # Only StandardScaler rounds its statistics to the type of dense data.
    center = scaler.mean_.astype(table.float_dtype) if scaler.with_mean else None
    scale = scaler.scale_.astype(table.float_dtype) if scaler.with_std else None
    return center, scale


def _apply_in_place(matrix: Value, operator: str, operand: np.ndarray) -> Value:
    """Compute like NumPy's `matrix += operand`: in the wider type, rounded to that of `matrix`."""
    wider_dtype = np.result_type(matrix.dtype, operand.dtype)
    return matrix.cast(wider_dtype).apply(operator, operand).cast(matrix.dtype)
