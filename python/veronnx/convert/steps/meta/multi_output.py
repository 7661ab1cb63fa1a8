"""Meta-estimators with one member per target: MultiOutput estimators and chains."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.multioutput import (
    ClassifierChain,
    MultiOutputClassifier,
    MultiOutputRegressor,
    RegressorChain,
)

from veronnx.convert.dispatch import register_predictor
from veronnx.convert.graph import Value
from veronnx.convert.outputs import Outputs
from veronnx.convert.steps.meta.members import (
    Member,
    concatenate_outputs,
    convert_member,
    convert_members,
    convert_to_array_table,
    promote_values,
)
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel


@register_predictor(MultiOutputRegressor)
def convert_multi_output_regressor(regressor: MultiOutputRegressor, table: Table) -> Outputs:
    members = convert_members(regressor.estimators_, table)
    return Outputs(predictions=concatenate_outputs(members, "predict", table))


@register_predictor(MultiOutputClassifier)
def convert_multi_output_classifier(classifier: MultiOutputClassifier, table: Table) -> Outputs:
    members = convert_members(classifier.estimators_, table)
    probabilities = None
    if all(member.has_output("predict_proba") for member in members):
        outputs = [member.compute_output("predict_proba") for member in members]
        probabilities = promote_values(outputs, table)
    return Outputs(_concatenate_class_indices(members, table), probabilities=probabilities)


@register_predictor(RegressorChain)
def convert_regressor_chain(chain: RegressorChain, table: Table) -> Outputs:
    members = _convert_chain_members(chain, "predict", table)
    return Outputs(predictions=concatenate_outputs(members, "predict", table))


@register_predictor(ClassifierChain)
def convert_classifier_chain(chain: ClassifierChain, table: Table) -> Outputs:
    members = _convert_chain_members(chain, chain.chain_method_, table)
    # The chain's `classes_` are in the order of its members, not of its targets.
    for member, classes in zip(members, chain.classes_, strict=True):
        if not np.array_equal(member.estimator.classes_, classes):
            raise UnsupportedModel("order is not supported for targets with different classes")
    return Outputs(
        _concatenate_class_indices(members, table),
        probabilities=_concatenate_binary_responses(members, "predict_proba", table),
        decision_scores=_concatenate_binary_responses(members, "decision_function", table),
    )


def _convert_chain_members(chain: Any, method_name: str, table: Table) -> list[Member]:
    """Return the members in the order of the targets.

    Each receives the rows in float64, with the result of `method_name` of all earlier members.
    """
    table = convert_to_array_table(table)
    matrix = table.to_matrix(np.float64)
    sample = table.sample.astype(np.float64)
    members = []
    for estimator in chain.estimators_:
        member_table = Table.from_matrix(matrix, sample)
        member = convert_member(estimator, member_table)
        members.append(member)

        responses = member.compute_response(method_name).cast(np.float64)
        matrix = table.graph.concatenate([matrix, responses])
        sample = _append_last_column(sample, member_table.call(getattr(estimator, method_name)))
    return [members[index] for index in np.argsort(chain.order_)]


def _append_last_column(sample: Any, responses: np.ndarray) -> Any:
    column = responses.reshape(len(responses), -1)[:, -1:]
    if scipy.sparse.issparse(sample):
        return scipy.sparse.hstack([sample, column], format="csr")
    return np.hstack([sample, column])


def _concatenate_class_indices(members: Sequence[Member], table: Table) -> Value:
    columns = [member.get_class_indices().reshape(-1, 1) for member in members]
    return table.graph.concatenate(columns)


def _concatenate_binary_responses(
    members: Sequence[Member], method_name: str, table: Table
) -> Value | None:
    """Return None unless all members are binary, since the chain's method fails otherwise."""
    for member in members:
        if len(member.estimator.classes_) != 2 or not member.has_output(method_name):
            return None
    responses = [member.compute_response(method_name) for member in members]
    return table.graph.concatenate(promote_values(responses, table))
