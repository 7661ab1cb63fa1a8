"""Meta-estimators that delegate to one fitted estimator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RANSACRegressor
from sklearn.model_selection._search import BaseSearchCV
from sklearn.semi_supervised import SelfTrainingClassifier

from veronnx.convert.dispatch import (
    convert_predictor,
    convert_transformer,
    register_predictor,
    register_transformer,
)
from veronnx.convert.outputs import Outputs
from veronnx.convert.steps.meta.members import convert_to_array_table
from veronnx.convert.table import Block, Table
from veronnx.errors import UnsupportedModel


@register_predictor(BaseSearchCV)
def convert_predicting_search(search: Any, table: Table) -> Outputs:
    if not search.refit:
        raise UnsupportedModel("refit=False leaves no fitted estimator")
    return convert_predictor(search.best_estimator_, table)


@register_transformer(BaseSearchCV)
def convert_transforming_search(search: Any, table: Table) -> Sequence[Block]:
    return convert_transformer(search.best_estimator_, table).blocks


@register_predictor(FrozenEstimator)
def convert_frozen_predictor(frozen: FrozenEstimator, table: Table) -> Outputs:
    return convert_predictor(frozen.estimator, table)


@register_transformer(FrozenEstimator)
def convert_frozen_transformer(frozen: FrozenEstimator, table: Table) -> Sequence[Block]:
    return convert_transformer(frozen.estimator, table).blocks


@register_predictor(RANSACRegressor, SelfTrainingClassifier)
def convert_refitting_wrapper(wrapper: Any, table: Table) -> Outputs:
    return convert_predictor(wrapper.estimator_, convert_to_array_table(table))


@register_predictor(RFE)
def convert_predicting_selector(selector: RFE, table: Table) -> Outputs:
    return convert_predictor(selector.estimator_, convert_transformer(selector, table))
