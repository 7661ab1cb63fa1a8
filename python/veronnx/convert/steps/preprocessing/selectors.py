"""The feature selectors."""

from __future__ import annotations

from collections.abc import Sequence

from sklearn.feature_selection import RFE, SelectorMixin

from veronnx.convert.dispatch import (
    convert_predictor,
    convert_transformer,
    register_predictor,
    register_transformer,
)
from veronnx.convert.outputs import Outputs
from veronnx.convert.table import Block, Table


@register_transformer(SelectorMixin, RFE)
def convert_selector(selector: SelectorMixin, table: Table) -> Sequence[Block]:
    return table.select_blocks(selector.get_support(indices=True).tolist())


@register_predictor(RFE)
def convert_predicting_selector(selector: RFE, table: Table) -> Outputs:
    return convert_predictor(selector.estimator_, convert_transformer(selector, table))
