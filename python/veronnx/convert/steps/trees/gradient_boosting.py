"""GradientBoosting and HistGradientBoosting estimators."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn._loss.link import HalfLogitLink, IdentityLink, LogitLink, LogLink, MultinomialLogit
from sklearn.base import is_classifier
from sklearn.ensemble import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.utils import _safe_indexing

from veronnx.convert.dispatch import convert_transformer, register_predictor
from veronnx.convert.graph import Value
from veronnx.convert.outputs import Outputs
from veronnx.convert.steps.composition import find_input_indices
from veronnx.convert.steps.meta.members import convert_member, convert_to_array_table
from veronnx.convert.steps.numeric.links import (
    compute_binary_probabilities,
    compute_softmax,
    select_classes,
)
from veronnx.convert.steps.trees.ensemble_node import (
    LEAF,
    Tree,
    get_tree_input,
    read_tree,
    sum_trees,
)
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel


@register_predictor(GradientBoostingRegressor)
def convert_gradient_boosting_regressor(regressor: Any, table: Table) -> Outputs:
    return Outputs(predictions=_compute_scores(regressor, table))


@register_predictor(GradientBoostingClassifier)
def convert_gradient_boosting_classifier(classifier: Any, table: Table) -> Outputs:
    scores = _compute_scores(classifier, table)
    if classifier.n_trees_per_iteration_ == 1:
        # Unlike in other classifiers, a margin of 0 predicts the second class.
        class_indices = (scores >= 0).cast(np.int64).reshape(-1)
    else:
        class_indices = select_classes(scores, classifier.n_trees_per_iteration_)
    probabilities = _apply_inverse_link(classifier, scores)
    return Outputs(class_indices, probabilities=probabilities, decision_scores=scores)


@register_predictor(HistGradientBoostingRegressor)
def convert_histogram_regressor(regressor: Any, table: Table) -> Outputs:
    scores = _compute_histogram_scores(regressor, table)
    return Outputs(predictions=_apply_inverse_link(regressor, scores))


@register_predictor(HistGradientBoostingClassifier)
def convert_histogram_classifier(classifier: Any, table: Table) -> Outputs:
    scores = _compute_histogram_scores(classifier, table)
    return Outputs(
        select_classes(scores, classifier.n_trees_per_iteration_),
        probabilities=_apply_inverse_link(classifier, scores),
        decision_scores=scores,
    )


def _apply_inverse_link(estimator: Any, scores: Value) -> Value:
    """Convert raw `scores` to the predictions of a regressor or the probabilities of classes."""
    link_class = type(estimator._loss.link)
    if is_classifier(estimator):
        if link_class is MultinomialLogit:
            return compute_softmax(scores)
        if link_class in (LogitLink, HalfLogitLink):
            margins = scores if link_class is LogitLink else scores * 2
            return compute_binary_probabilities(margins, np.float64)
    elif link_class is IdentityLink:
        return scores
    elif link_class is LogLink:
        return scores.apply("Exp")
    raise UnsupportedModel(f"a loss with the link {link_class.__name__} is not supported")


def _compute_scores(estimator: Any, table: Table) -> Value:
    trees = []
    for stage in estimator.estimators_:
        for target, member in enumerate(stage):
            tree = read_tree(member, accepts_nan=False)
            tree = tree.with_values(estimator.learning_rate * tree.values)
            trees.append(tree.move_to_target(target, len(stage)))

    matrix = get_tree_input(table)
    if estimator.init is None or isinstance(estimator.init, str):
        base_values = table.call(estimator._raw_predict_init)[0]
        return sum_trees(trees, matrix, table.width, base_values)
    initial_scores = _compute_initial_scores(estimator, table).cast(matrix.dtype)
    return initial_scores + sum_trees(trees, matrix, table.width)


def _compute_initial_scores(estimator: Any, table: Table) -> Value:
    """Return the raw scores of the estimator `init`, which receives the rows in float32."""
    sample = convert_to_array_table(table).sample.astype(np.float32)
    member = convert_member(estimator.init_, Table.from_matrix(table.to_matrix(np.float32), sample))
    if not is_classifier(estimator):
        return member.compute_output("predict")

    epsilon = np.finfo(np.float64).eps
    probabilities = member.compute_output("predict_proba").cast(np.float64)
    logarithms = probabilities.apply("Clip", epsilon, 1 - epsilon).apply("Log")
    if estimator.n_trees_per_iteration_ > 1:
        return logarithms - logarithms.reduce("ReduceMean")
    logits = logarithms.take([1]) - logarithms.take([0])
    return logits / 2 if isinstance(estimator._loss.link, HalfLogitLink) else logits


def _compute_histogram_scores(estimator: Any, table: Table) -> Value:
    trees = [
        _read_histogram_tree(predictor).move_to_target(target, len(iteration))
        for iteration in estimator._predictors
        for target, predictor in enumerate(iteration)
    ]
    if estimator._preprocessor is not None:
        table = _encode_categories(estimator._preprocessor, table)
    return sum_trees(trees, table.to_matrix(), table.width, estimator._baseline_prediction)


def _encode_categories(preprocessor: Any, table: Table) -> Table:
    """Return the codes of the categorical columns, NaN if unknown, then the numeric columns."""
    categorical_indices = find_input_indices(preprocessor, "encoder", table)
    categorical_table = Table(
        table.select_blocks(categorical_indices),
        _safe_indexing(table.sample, categorical_indices, axis=1),
    )
    codes = convert_transformer(preprocessor.named_transformers_["encoder"], categorical_table)
    numeric_blocks = table.select_blocks(find_input_indices(preprocessor, "numerical", table))
    # The codes are exact in float32, so the numeric columns determine the type.
    sample = table.call(preprocessor.transform).astype(table.float_dtype)
    return Table([*codes.blocks, *numeric_blocks], sample)


def _read_histogram_tree(predictor: Any) -> Tree:
    nodes = predictor.nodes
    is_leaf = nodes["is_leaf"].astype(bool)
    categorical_nodes = np.flatnonzero(nodes["is_categorical"].astype(bool) & ~is_leaf)
    bitsets = predictor.raw_left_cat_bitsets[nodes["bitset_idx"][categorical_nodes]]
    goes_left = np.unpackbits(bitsets.astype("<u4").view(np.uint8), axis=1, bitorder="little")
    return Tree(
        left_children=np.where(is_leaf, LEAF, nodes["left"].astype(np.int64)),
        right_children=nodes["right"],
        features=nodes["feature_idx"],
        thresholds=nodes["num_threshold"],
        nan_goes_left=nodes["missing_go_to_left"].astype(bool),
        values=nodes["value"][:, np.newaxis],
        category_sets={
            int(node_index): np.flatnonzero(mask).astype(np.float64).tolist()
            for node_index, mask in zip(categorical_nodes, goes_left, strict=True)
        },
    )
