"""VotingClassifier and VotingRegressor."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.ensemble import VotingClassifier, VotingRegressor

from veronnx.convert.dispatch import register_predictor, register_transformer
from veronnx.convert.graph import Value
from veronnx.convert.outputs import Outputs, select_largest
from veronnx.convert.steps.meta.members import (
    Member,
    average_values,
    concatenate_outputs,
    convert_members,
    promote_values,
    sum_values,
)
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel


@register_predictor(VotingClassifier)
def convert_voting_classifier(ensemble: VotingClassifier, table: Table) -> Outputs:
    if ensemble.voting == "soft":
        probabilities = _average_members(ensemble, "predict_proba", table)
        return Outputs(select_largest(probabilities), probabilities=probabilities)

    members = convert_members(ensemble.estimators_, table)
    weights = ensemble._weights_not_none or [1] * len(members)
    votes = [
        _compute_votes(member, weight, len(ensemble.classes_))
        for member, weight in zip(members, weights, strict=True)
    ]
    return Outputs(select_largest(sum_values(votes)))


@register_predictor(VotingRegressor)
def convert_voting_regressor(ensemble: VotingRegressor, table: Table) -> Outputs:
    return Outputs(predictions=_average_members(ensemble, "predict", table))


@register_transformer(VotingClassifier, VotingRegressor)
def convert_voting_transformer(ensemble: Any, table: Table) -> Value:
    is_soft = getattr(ensemble, "voting", None) == "soft"
    if is_soft and not ensemble.flatten_transform:
        raise UnsupportedModel("flatten_transform=False returns no matrix")
    members = convert_members(ensemble.estimators_, table)
    return concatenate_outputs(members, "predict_proba" if is_soft else "predict", table)


def _average_members(ensemble: Any, method_name: str, table: Table) -> Value:
    members = convert_members(ensemble.estimators_, table)
    outputs = [member.compute_output(method_name) for member in members]
    return average_values(promote_values(outputs, table), ensemble._weights_not_none)


def _compute_votes(member: Member, weight: float, class_count: int) -> Value:
    """Return [N, classes] with `weight` at the predicted class, and 0 elsewhere."""
    # The labels of a member are indices into the ensemble's classes.
    class_votes = np.eye(class_count)[member.estimator.classes_] * weight
    # Fractional weights need float64 to produce the same ties as scikit-learn.
    class_indices = member.get_class_indices()
    return class_indices.graph.add_constant(class_votes).apply("Gather", class_indices, axis=0)
