"""Builds data sets: the inputs of an exported model, and the outputs that its estimator expects."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import onnx

from veronnx import _native
from veronnx.arrays import as_array
from veronnx.errors import InvalidInput
from veronnx.estimators import ConverterOptions
from veronnx.expected import ExpectedOutputs, Value, describe_outputs


class DataSet(NamedTuple):
    """The values of one run."""

    #: One value per required input of the model.
    inputs: list[Value]
    #: One value per output of the model, or None where the estimator has no matching method.
    expected_outputs: list[Value | None]


def build_data_sets(
    estimator: Any, model: onnx.ModelProto, rows: Any, options: ConverterOptions
) -> list[DataSet]:
    """Return the data sets that cover `rows`, with expected outputs computed by `estimator`."""
    feeds = build_input_feeds(model, rows)
    batches = [[row] for row in rows] if _has_map_input(model) else [rows]
    outputs = describe_outputs(model, feeds[0])
    return [
        DataSet(
            list(feed.values()), ExpectedOutputs(estimator, batch, options).compute_values(outputs)
        )
        for batch, feed in zip(batches, feeds, strict=True)
    ]


def build_input_feeds(model: onnx.ModelProto, rows: Any) -> list[dict[str, Value]]:
    """Return the inputs of each run that `rows` need: one run, or one per row for a map input."""
    if not _has_map_input(model):
        return [build_input_feed(model, rows)]
    input_info = get_required_inputs(model)[0]
    return [{input_info.name: _convert_map(row, input_info)} for row in rows]


def _has_map_input(model: onnx.ModelProto) -> bool:
    return get_required_inputs(model)[0].type.HasField("map_type")


def get_required_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Return the inputs of `model` that have no initializer."""
    initializer_names = {tensor.name for tensor in model.graph.initializer}
    return [info for info in model.graph.input if info.name not in initializer_names]


def build_input_feed(model: onnx.ModelProto, rows: Any) -> dict[str, Value]:
    """Convert `rows` to the tensor inputs of `model`, as `InferenceSession` converts a table."""
    input_infos = get_required_inputs(model)
    input_names = [input_info.name for input_info in input_infos]
    if not hasattr(rows, "iloc"):
        if len(input_infos) > 1:
            raise InvalidInput(f"rows must be a DataFrame with a column for each of {input_names}")
        array = _convert_array(rows, input_infos[0])
        if array.dtype != object or array.ndim > 2:
            return {input_names[0]: array}
        # Table binding maps the missing values of a string input to the model's missing category.
        rows = dict(enumerate(array.reshape(len(array), -1).T))

    arrays = _native.TableBinder(model.SerializeToString()).convert_to_arrays(rows)
    return dict(zip(input_names, arrays, strict=True))


def _convert_array(rows: Any, input_info: onnx.ValueInfoProto) -> np.ndarray:
    """Convert `rows` to the element type and rank that `input_info` declares."""
    tensor_type = input_info.type.tensor_type
    try:
        array = as_array(rows, onnx.TensorProto.DataType.Name(tensor_type.elem_type).lower())
    except (OverflowError, TypeError, ValueError) as error:
        raise InvalidInput(f"input '{input_info.name}': {error}") from None
    if array.ndim == 1 and len(tensor_type.shape.dim) == 2:
        return array.reshape(-1, 1)
    return array


def _convert_map(row: dict[Any, Any], input_info: onnx.ValueInfoProto) -> dict[Any, Any]:
    element_type = input_info.type.map_type.value_type.tensor_type.elem_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(element_type)
    return {key: np.array(value, dtype) for key, value in row.items()}
