"""OneVsRestClassifier, OneVsOneClassifier and OutputCodeClassifier."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import is_regressor
from sklearn.multiclass import (
    OneVsOneClassifier,
    OneVsRestClassifier,
    OutputCodeClassifier,
    _threshold_for_binary_predict,
)

from veronnx.convert.dispatch import register_predictor
from veronnx.convert.graph import Value
from veronnx.convert.outputs import Outputs, expand_binary_probabilities, select_largest
from veronnx.convert.steps.meta.members import (
    Member,
    concatenate_outputs,
    convert_member,
    convert_members,
    convert_to_array_table,
    promote_values,
)
from veronnx.convert.table import Table


@register_predictor(OneVsRestClassifier)
def convert_one_vs_rest(classifier: OneVsRestClassifier, table: Table) -> Outputs:
    members = convert_members(classifier.estimators_, table)
    confidences = _compute_confidences(members, table)
    if classifier.label_binarizer_.y_type_ == "multiclass":
        class_indices = select_largest(confidences)
    else:
        class_indices = _threshold_confidences(confidences, classifier)
        if not classifier.multilabel_:
            class_indices = class_indices.reshape(-1)

    probabilities = None
    if all(member.has_output("predict_proba") for member in members):
        columns = [_compute_positive_probabilities(member) for member in members]
        probabilities = table.graph.concatenate(promote_values(columns, table))
        if len(members) == 1:
            probabilities = expand_binary_probabilities(probabilities)
        elif not classifier.multilabel_:
            sums = probabilities.reduce("ReduceSum")
            probabilities = probabilities / (sums > 0).where(sums, 1)

    has_scores = all(member.has_output("decision_function") for member in members)
    decision_scores = confidences if has_scores else None
    return Outputs(class_indices, probabilities=probabilities, decision_scores=decision_scores)


@register_predictor(OneVsOneClassifier)
def convert_one_vs_one(classifier: OneVsOneClassifier, table: Table) -> Outputs:
    table = convert_to_array_table(table)
    members = [
        convert_member(estimator, _select_kernel_columns(classifier, index, table))
        for index, estimator in enumerate(classifier.estimators_)
    ]
    # Row k selects the first or the second class of the pair that member k separates.
    class_count = len(classifier.classes_)
    first_classes, second_classes = np.eye(class_count)[np.array(np.triu_indices(class_count, 1))]

    predictions = concatenate_outputs(members, "predict", table)
    first_votes = predictions.apply("Equal", 0).cast(np.float64) @ first_classes
    second_votes = predictions.apply("Equal", 1).cast(np.float64) @ second_classes

    # The confidences break ties. They saturate at 1/3, where float32 could not order them.
    confidences = _compute_confidences(members, table).cast(np.float64)
    sums = confidences @ (second_classes - first_classes)
    scores = first_votes + second_votes + sums / ((sums.apply("Abs") + 1) * 3)
    if class_count > 2:
        return Outputs(select_largest(scores), decision_scores=scores)
    scores = scores.take([1])
    return Outputs(_threshold_confidences(scores, classifier).reshape(-1), decision_scores=scores)


@register_predictor(OutputCodeClassifier)
def convert_output_code(classifier: OutputCodeClassifier, table: Table) -> Outputs:
    members = convert_members(classifier.estimators_, table)
    confidences = _compute_confidences(members, table).cast(np.float64)
    # The code c that is nearest to x maximizes 2 x.c - c.c.
    codes = classifier.code_book_
    return Outputs(select_largest(confidences @ (2 * codes.T) - np.square(codes).sum(axis=1)))


def _compute_confidences(members: Sequence[Member], table: Table) -> Value:
    """Return [N, members], with each member's confidence in its second class."""
    columns = []
    for member in members:
        if is_regressor(member.estimator):
            columns.append(member.compute_output("predict"))
        elif hasattr(member.estimator, "decision_function"):
            columns.append(member.compute_output("decision_function"))
        else:
            columns.append(_compute_positive_probabilities(member))
    return table.graph.concatenate(promote_values(columns, table))


def _compute_positive_probabilities(member: Member) -> Value:
    return member.compute_output("predict_proba").take([1])


def _threshold_confidences(confidences: Value, classifier: Any) -> Value:
    threshold: float = _threshold_for_binary_predict(classifier.estimators_[0])
    return (confidences > threshold).cast(np.int64)


def _select_kernel_columns(classifier: Any, member_index: int, table: Table) -> Table:
    """With a precomputed kernel, a member receives the columns of its own training rows."""
    if classifier.pairwise_indices_ is None:
        return table
    indices = classifier.pairwise_indices_[member_index]
    return Table(table.select_blocks(indices), table.sample[:, indices])
