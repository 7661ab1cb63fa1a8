"""Validates the arguments that several public functions share."""

from __future__ import annotations

from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, Any

from veronnx.errors import InvalidInput

#: The path of a file, or its content.
Source = bytes | str | PathLike[str]

if TYPE_CHECKING:
    import onnx

    Model = onnx.ModelProto | Source


def to_source(model: Any) -> Source:
    """Return a path or bytes unchanged, and serialize a `ModelProto`."""
    if isinstance(model, bytes | str | PathLike):
        return model
    if isinstance(model, bytearray):
        return bytes(model)
    if type(model).__name__ != "ModelProto":
        raise TypeError(f"expected a path, bytes or a ModelProto, not {type(model).__name__}")
    return bytes(model.SerializeToString())


def check_non_negative_integer(parameter_name: str, value: Any) -> int:
    """Return `value` as an `int`, or raise `InvalidInput` if it is not a non-negative integer."""
    if not isinstance(value, Integral) or value < 0:
        raise InvalidInput(f"{parameter_name} must be a non-negative integer, not {value!r}")
    return int(value)
