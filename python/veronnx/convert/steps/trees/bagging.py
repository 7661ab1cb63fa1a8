"""Bagging of any estimator. Members that are decision trees become one forest."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.utils import _safe_indexing

from veronnx.convert.dispatch import register_predictor
from veronnx.convert.graph import Value
from veronnx.convert.outputs import Outputs, select_largest
from veronnx.convert.steps.meta.members import (
    Member,
    average_values,
    convert_member,
    convert_to_array_table,
    promote_values,
)
from veronnx.convert.steps.trees.ensemble_node import Tree, read_tree
from veronnx.convert.steps.trees.forests import (
    TREE_CLASSIFIERS,
    TREE_REGRESSORS,
    average_classification_trees,
    average_regression_trees,
)
from veronnx.convert.table import Table


@register_predictor(BaggingRegressor)
def convert_bagging_regressor(regressor: BaggingRegressor, table: Table) -> Outputs:
    if type(regressor.estimator_) in TREE_REGRESSORS:
        return average_regression_trees(_read_trees(regressor), table)
    members = _convert_members(regressor, table)
    return Outputs(predictions=_average_outputs(members, "predict", table))


@register_predictor(BaggingClassifier)
def convert_bagging_classifier(classifier: BaggingClassifier, table: Table) -> Outputs:
    """The classes of a member are the indices of the ensemble's classes that its sample has."""
    class_count = classifier.n_classes_
    one_hot_rows = np.eye(class_count)
    if type(classifier.estimator_) in TREE_CLASSIFIERS:
        trees = [
            tree.with_values(tree.values @ one_hot_rows[member.classes_])
            for tree, member in zip(_read_trees(classifier), classifier.estimators_, strict=True)
        ]
        return average_classification_trees(trees, [class_count], table)

    members = _convert_members(classifier, table)
    votes = [_compute_votes(member, one_hot_rows, table) for member in members]
    probabilities = average_values(promote_values(votes, table))
    has_decision_scores = all(
        member.has_output("decision_function") and len(member.estimator.classes_) == class_count
        for member in members
    )
    scores = _average_outputs(members, "decision_function", table) if has_decision_scores else None
    return Outputs(
        select_largest(probabilities), probabilities=probabilities, decision_scores=scores
    )


def _read_trees(ensemble: Any) -> list[Tree]:
    members = zip(ensemble.estimators_, ensemble.estimators_features_, strict=True)
    return [read_tree(member, features) for member, features in members]


def _convert_members(ensemble: Any, table: Table) -> list[Member]:
    table = convert_to_array_table(table)
    members = []
    for estimator, features in zip(
        ensemble.estimators_, ensemble.estimators_features_, strict=True
    ):
        sample = _safe_indexing(table.sample, features, axis=1)
        members.append(convert_member(estimator, Table(table.select_blocks(features), sample)))
    return members


def _average_outputs(members: list[Member], method_name: str, table: Table) -> Value:
    outputs = [member.compute_output(method_name) for member in members]
    return average_values(promote_values(outputs, table))


def _compute_votes(member: Member, one_hot_rows: np.ndarray, table: Table) -> Value:
    """Return the probabilities of `member` for all classes, or else its one-hot prediction."""
    class_rows = one_hot_rows[member.estimator.classes_]
    if not hasattr(member.estimator, "predict_proba"):
        votes = table.graph.add_constant(class_rows, table.float_dtype)
        return votes.apply("Gather", member.get_class_indices(), axis=0)
    probabilities = member.compute_output("predict_proba")
    return probabilities if len(class_rows) == len(one_hot_rows) else probabilities @ class_rows
