"""AdaBoost of any estimator. Members that are decision trees share TreeEnsemble nodes."""

from __future__ import annotations

import numpy as np
from sklearn.ensemble import AdaBoostClassifier, AdaBoostRegressor

from veronnx.convert.dispatch import register_predictor
from veronnx.convert.graph import Value
from veronnx.convert.outputs import Outputs, select_largest
from veronnx.convert.steps.meta.members import (
    concatenate_outputs,
    convert_members,
    convert_to_array_table,
    sum_values,
)
from veronnx.convert.steps.numeric.links import (
    compute_binary_probabilities,
    compute_softmax,
    select_classes,
)
from veronnx.convert.steps.trees.ensemble_node import (
    evaluate_each_tree,
    get_tree_input,
    read_tree,
    sum_trees,
)
from veronnx.convert.steps.trees.forests import TREE_CLASSIFIERS, TREE_REGRESSORS
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel


@register_predictor(AdaBoostClassifier)
def convert_ada_boost_classifier(classifier: AdaBoostClassifier, table: Table) -> Outputs:
    if getattr(classifier, "algorithm", None) == "SAMME.R":
        raise UnsupportedModel("algorithm='SAMME.R' is not supported")
    class_count = classifier.n_classes_
    weight_sum = classifier.estimator_weights_.sum()
    if class_count == 2:
        margins = _sum_votes(classifier, np.array([[-2.0], [2.0]]), table) / weight_sum
        probabilities = compute_binary_probabilities(margins, np.float64)
        return Outputs(
            select_classes(margins, 1), probabilities=probabilities, decision_scores=margins
        )

    # A member adds its weight to one class, and subtracts equal shares of it from the others.
    # Applying the shares afterwards leaves one nonzero value per leaf.
    votes = _sum_votes(classifier, np.eye(class_count), table)
    other_class_count = max(class_count - 1, 1)
    scores = (votes * class_count - weight_sum) / (other_class_count * weight_sum)
    probabilities = compute_softmax(scores / other_class_count)
    return Outputs(select_largest(votes), probabilities=probabilities, decision_scores=scores)


@register_predictor(AdaBoostRegressor)
def convert_ada_boost_regressor(regressor: AdaBoostRegressor, table: Table) -> Outputs:
    """The prediction is the weighted median of the members' predictions."""
    estimators = regressor.estimators_
    if type(regressor.estimator_) in TREE_REGRESSORS:
        trees = [read_tree(estimator, accepts_nan=False) for estimator in estimators]
        predictions = evaluate_each_tree(trees, get_tree_input(table), table.width)
    else:
        members = convert_members(estimators, convert_to_array_table(table))
        predictions = concatenate_outputs(members, "predict", table)

    graph = table.graph
    sorted_predictions, order = predictions.select_smallest(len(estimators))
    weights = graph.add_constant(regressor.estimator_weights_).apply("Gather", order, axis=0)
    cumulative_weights = weights.apply("CumSum", graph.add_constant(1, np.int64))
    is_in_upper_half = cumulative_weights >= cumulative_weights.take([-1]) * 0.5
    median_ranks = is_in_upper_half.cast(np.int32).apply("ArgMax", axis=1)
    return Outputs(predictions=sorted_predictions.apply("GatherElements", median_ranks, axis=1))


def _sum_votes(classifier: AdaBoostClassifier, class_votes: np.ndarray, table: Table) -> Value:
    """Return the weighted sum of the row of `class_votes` that each member predicts."""
    estimators = classifier.estimators_
    # The weights are padded with zeros if boosting stopped early.
    member_votes = [
        weight * class_votes[np.searchsorted(classifier.classes_, estimator.classes_)]
        for estimator, weight in zip(estimators, classifier.estimator_weights_, strict=False)
    ]
    if type(classifier.estimator_) in TREE_CLASSIFIERS:
        trees = [read_tree(estimator, accepts_nan=False) for estimator in estimators]
        trees = [
            tree.with_values(votes[tree.values.argmax(axis=1)])
            for tree, votes in zip(trees, member_votes, strict=True)
        ]
        return sum_trees(trees, get_tree_input(table), table.width)

    terms = []
    members = convert_members(estimators, convert_to_array_table(table))
    for member, votes in zip(members, member_votes, strict=True):
        vote_rows = table.graph.add_constant(votes, table.float_dtype)
        terms.append(vote_rows.apply("Gather", member.get_class_indices(), axis=0))
    return sum_values(terms)
