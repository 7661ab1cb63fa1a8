"""The `inverse_transform` of the transformers that are applied to regression targets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    PowerTransformer,
    QuantileTransformer,
    RobustScaler,
    StandardScaler,
)

from veronnx.convert.dispatch import TransformerConverter, format_step
from veronnx.convert.graph import Value
from veronnx.convert.steps.preprocessing.distributions import (
    invert_power_transformer,
    invert_quantile_transformer,
)
from veronnx.convert.steps.preprocessing.function_transformer import invert_function_transformer
from veronnx.convert.steps.preprocessing.scalers import (
    invert_dividing_scaler,
    invert_min_max_scaler,
)
from veronnx.convert.table import Block, Table, count_columns
from veronnx.errors import UnsupportedModel


def convert_inverse_transformer(step: Any, table: Table) -> Table:
    """Add the nodes of `step.inverse_transform` to the graph of `table`, and return its result."""
    converter = _INVERSE_CONVERTERS.get(type(step))
    if converter is None:
        raise UnsupportedModel(f"the inverse_transform of {format_step(step)} is not supported")
    sample = table.call(step.inverse_transform)
    result = converter(step, table)
    blocks = [Block(result, count_columns(sample))] if isinstance(result, Value) else result
    return Table.from_blocks(blocks, sample)


def _invert_pipeline(pipeline: Pipeline, table: Table) -> Sequence[Block]:
    for _, step in reversed(pipeline.steps):
        if step not in (None, "passthrough"):
            table = convert_inverse_transformer(step, table)
    return table.blocks


_INVERSE_CONVERTERS: dict[type, TransformerConverter] = {
    **dict.fromkeys([MaxAbsScaler, RobustScaler, StandardScaler], invert_dividing_scaler),
    FunctionTransformer: invert_function_transformer,
    MinMaxScaler: invert_min_max_scaler,
    Pipeline: _invert_pipeline,
    PowerTransformer: invert_power_transformer,
    QuantileTransformer: invert_quantile_transformer,
}
