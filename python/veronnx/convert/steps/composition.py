"""Pipeline, ColumnTransformer and FeatureUnion."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import _safe_indexing

from veronnx.convert.dispatch import (
    convert_predictor,
    convert_transformer,
    register_predictor,
    register_transformer,
)
from veronnx.convert.outputs import Outputs
from veronnx.convert.steps.preprocessing.tracing.operations import map_ufunc
from veronnx.convert.table import Block, Table
from veronnx.tables import is_data_frame


@register_transformer(Pipeline)
def convert_transforming_pipeline(pipeline: Pipeline, table: Table) -> Sequence[Block]:
    return _convert_in_sequence(pipeline.steps, table).blocks


@register_predictor(Pipeline)
def convert_predicting_pipeline(pipeline: Pipeline, table: Table) -> Outputs:
    _, final_step = pipeline.steps[-1]
    return convert_predictor(final_step, _convert_in_sequence(pipeline.steps[:-1], table))


@register_transformer(FeatureUnion)
def convert_feature_union(union: FeatureUnion, table: Table) -> Sequence[Block]:
    weights = union.transformer_weights or {}
    blocks: list[Block] = []
    for name, step in union.transformer_list:
        if step != "drop":
            blocks += _convert_branch(step, table, weights.get(name))
    return blocks


@register_transformer(ColumnTransformer)
def convert_column_transformer(transformer: ColumnTransformer, table: Table) -> Sequence[Block]:
    weights = transformer.transformer_weights or {}
    blocks: list[Block] = []
    for name, step, selector in transformer.transformers_:
        indices = find_input_indices(transformer, name, table)
        if step == "drop" or not indices:
            continue
        # A scalar selects a vector, as text vectorizers require.
        is_scalar = np.isscalar(selector)
        sample = _safe_indexing(table.sample, indices[0] if is_scalar else indices, axis=1)
        blocks += _convert_branch(
            step, Table(table.select_blocks(indices), sample), weights.get(name)
        )
    return blocks


def find_input_indices(transformer: ColumnTransformer, name: str, table: Table) -> list[int]:
    """Return the indices of the columns of `table` that the branch `name` receives."""
    indices = list(transformer._transformer_to_input_indices[name])
    if not hasattr(transformer, "feature_names_in_") or not is_data_frame(table.sample):
        return indices
    # The frame may have its columns in another order, and lack those that are dropped.
    table_indices = {label: index for index, label in enumerate(table.sample.columns)}
    labels = transformer.feature_names_in_[indices]
    return [table_indices[label] for label in labels if label in table_indices]


def _convert_in_sequence(steps: Sequence[tuple[str, Any]], table: Table) -> Table:
    for _, step in steps:
        if step not in (None, "passthrough"):
            table = convert_transformer(step, table)
    return table


def _convert_branch(step: Any, table: Table, weight: float | None) -> Sequence[Block]:
    if step != "passthrough":
        table = convert_transformer(step, table)
    if weight is None:
        return table.blocks
    # Each column of a DataFrame keeps its own type.
    return map_ufunc(np.multiply, table, weight)
