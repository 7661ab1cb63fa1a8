"""Embeds a booster that the native converter has read in a graph."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper

from veronnx import _native
from veronnx.convert.graph import STRING, Value
from veronnx.convert.outputs import Outputs
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel


def embed_booster(
    content: bytes,
    table: Table,
    *,
    input_dtype: npt.DTypeLike,
    is_classifier: bool,
    categories: Mapping[int, Sequence[Any]] | None = None,
    **options: Any,
) -> Outputs:
    """Add the booster whose model file has `content` to the graph of `table`.

    The columns of `table` bind by position, and its numbers are cast to `input_dtype`.
    `categories` replaces the stored category lists of some columns, by index.
    `options` are the other fields of `veronnx::convert::Options`.
    """
    options |= {
        "categories": {
            index: _encode_categories(values, table.format_column_name(index))
            for index, values in (categories or {}).items()
        },
        "embedded": True,
        "input_type": np.dtype(input_dtype).name,
        "is_classifier": is_classifier,
        "missing_text": table.graph.missing_text,
    }
    model = onnx.load_from_string(_native.convert_booster(content, json.dumps(options)))
    outputs = table.graph.inline_model(model, _bind_inputs(model, table))
    return Outputs(**outputs)


def _encode_categories(categories: Sequence[Any], column_name: str) -> list[Any]:
    """Return `categories` as a list that JSON can represent."""
    if all(isinstance(category, str) for category in categories):
        return list(categories)
    numbers = np.array(list(categories))
    if numbers.dtype.kind not in "biuf" or not np.isfinite(numbers).all():
        raise UnsupportedModel(
            f"the categories of column {column_name} must be all strings, or all finite numbers"
        )
    return [float(number) for number in numbers]


def _bind_inputs(model: onnx.ModelProto, table: Table) -> list[Value]:
    """Return the adjacent columns of `table` that each input of `model` receives."""
    tensor_types = [value_info.type.tensor_type for value_info in model.graph.input]
    widths = [tensor_type.shape.dim[1].dim_value for tensor_type in tensor_types]
    if sum(widths) != table.width:
        raise UnsupportedModel(f"the booster takes {sum(widths)} columns, not {table.width}")

    inputs = []
    start = 0
    for tensor_type, width in zip(tensor_types, widths, strict=True):
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor_type.elem_type))
        inputs.append(_bind_columns(table, range(start, start + width), dtype))
        start += width
    return inputs


def _bind_columns(table: Table, indices: range, dtype: np.dtype[Any]) -> Value:
    blocks = table.select_blocks(indices)
    if dtype == STRING:
        return table.graph.concatenate([block.value.cast(STRING) for block in blocks])

    index = indices.start
    for block in blocks:
        if block.value.dtype == STRING:
            column_name = table.format_column_name(index)
            raise UnsupportedModel(f"column {column_name} holds strings, and must hold numbers")
        index += block.width
    return Table(blocks, sample=None).to_matrix(dtype)
