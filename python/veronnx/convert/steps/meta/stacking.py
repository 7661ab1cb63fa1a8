"""StackingClassifier and StackingRegressor."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from sklearn.ensemble import StackingClassifier, StackingRegressor

from veronnx.convert.dispatch import (
    convert_predictor,
    convert_transformer,
    register_predictor,
    register_transformer,
)
from veronnx.convert.graph import Value
from veronnx.convert.outputs import Outputs
from veronnx.convert.steps.meta.members import Member, convert_members
from veronnx.convert.table import Block, Table


@register_predictor(StackingClassifier, StackingRegressor)
def convert_stacking_predictor(stack: Any, table: Table) -> Outputs:
    outputs = convert_predictor(stack.final_estimator_, convert_transformer(stack, table))
    if not isinstance(outputs.probabilities, list):
        return outputs
    # For multi-label targets, scikit-learn returns the probability of each label's first class.
    columns = [probabilities.take([0]) for probabilities in outputs.probabilities]
    return replace(outputs, probabilities=table.graph.concatenate(columns))


@register_transformer(StackingClassifier, StackingRegressor)
def convert_stacking_transformer(stack: Any, table: Table) -> list[Block]:
    members = convert_members(stack.estimators_, table)
    features = [
        feature
        for member, method_name in zip(members, stack.stack_method_, strict=True)
        for feature in _list_member_features(stack, member, method_name)
    ]
    blocks = [Block(*pair) for pair in zip(features, stack._n_feature_outs, strict=True)]
    return [*blocks, *table.blocks] if stack.passthrough else blocks


def _list_member_features(stack: Any, member: Member, method_name: str) -> list[Value]:
    """Return the matrices that `member` contributes to the input of the final estimator."""
    if method_name != "predict_proba":
        return [member.compute_output(method_name)]
    # The first of two probabilities is dropped, since they are collinear.
    if isinstance(member.outputs.probabilities, list):
        return [probabilities.take([1]) for probabilities in member.outputs.probabilities]
    probabilities = member.compute_output(method_name)
    return [probabilities.take([1]) if len(stack.classes_) == 2 else probabilities]
