"""Estimators that predict a constant."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.multiclass import _ConstantPredictor

from veronnx.convert.dispatch import register_predictor
from veronnx.convert.graph import Value
from veronnx.convert.outputs import Outputs, create_classifier_outputs
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel

_RANDOM_STRATEGIES = ("stratified", "uniform")


@register_predictor(DummyClassifier)
def convert_dummy_classifier(classifier: DummyClassifier, table: Table) -> Outputs:
    if classifier.strategy in _RANDOM_STRATEGIES:
        raise UnsupportedModel(f"strategy={classifier.strategy!r} predicts random labels")
    if classifier.sparse_output_:
        raise UnsupportedModel("sparse targets are not supported")

    sample_probabilities = table.call(classifier.predict_proba)
    matrices = [sample_probabilities] if classifier.n_outputs_ == 1 else sample_probabilities
    return create_classifier_outputs([_repeat_row(matrix[0], table) for matrix in matrices])


@register_predictor(DummyRegressor)
def convert_dummy_regressor(regressor: DummyRegressor, table: Table) -> Outputs:
    constants = np.ravel(regressor.constant_)
    return Outputs(
        predictions=_repeat_row(constants, table),
        standard_deviations=_repeat_row(np.zeros_like(constants), table),
    )


@register_predictor(_ConstantPredictor)
def convert_constant_predictor(predictor: Any, table: Table) -> Outputs:
    """Convert the member that a multi-class strategy uses where all targets are equal."""
    target = predictor.y_[0]
    scores = _repeat_row([target], table)
    probabilities = _repeat_row([1 - target, target], table)
    return Outputs(predictions=scores, probabilities=probabilities, decision_scores=scores)


def _repeat_row(row: npt.ArrayLike, table: Table) -> Value:
    return table.blocks[0].value.repeat_row(row, table.float_dtype)
