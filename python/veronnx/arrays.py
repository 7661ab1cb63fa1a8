"""Converts lists and sparse matrices to NumPy arrays of an ONNX element type."""

from __future__ import annotations

from typing import Any

import numpy as np

from veronnx.errors import InvalidInput

#: The NumPy name of each ONNX element type whose two names differ.
_NUMPY_DTYPE_NAMES = {"float": "float32", "double": "float64", "string": "object"}


def as_array(values: Any, element_type: str | None) -> np.ndarray:
    """Convert `values` to an array of the ONNX type `element_type`, or of an inferred type if None.

    A cast to a floating-point type may round. A cast to an integer type must be exact.
    """
    if hasattr(values, "toarray"):
        values = values.toarray()
    if element_type is None:
        return np.asarray(values)
    dtype = np.dtype(_NUMPY_DTYPE_NAMES.get(element_type, element_type))
    if dtype.kind in "cO":
        return np.asarray(values, dtype)

    source = np.asarray(values)
    _check_real_numbers(source, element_type)
    if dtype.kind == "f" or "float" in dtype.name:
        return source.astype(dtype, copy=False)

    if source.dtype == np.float64 and (np.abs(source) >= 2**53).any():
        # NumPy promotes a mix of integers and floats to float64, which rounds integers this large.
        source = np.asarray(values, object)
    with np.errstate(invalid="ignore"):
        array = source.astype(dtype)
    is_inexact = array != source
    if is_inexact.any():
        inexact_value = source[is_inexact].tolist()[0]
        raise InvalidInput(f"{inexact_value!r} is not a value of type {element_type}")
    return array


def _check_real_numbers(array: np.ndarray, element_type: str) -> None:
    """Reject dates and complex numbers, which NumPy would cast to ticks and to real parts."""
    item_types = set(map(type, array.flat)) if array.dtype == object else {array.dtype.type}
    for item_type in item_types:
        if issubclass(item_type, np.datetime64 | np.timedelta64 | np.complexfloating):
            raise InvalidInput(f"{item_type.__name__} values are not values of type {element_type}")
