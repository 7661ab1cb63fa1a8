"""Decision trees, and the forests that average them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    RandomTreesEmbedding,
)
from sklearn.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)

from veronnx.convert.dispatch import register_predictor, register_transformer
from veronnx.convert.graph import Value
from veronnx.convert.outputs import Outputs, create_classifier_outputs
from veronnx.convert.steps.trees.ensemble_node import (
    Tree,
    evaluate_each_tree,
    get_tree_input,
    read_tree,
    sum_trees,
)
from veronnx.convert.table import Table

TREE_CLASSIFIERS = (DecisionTreeClassifier, ExtraTreeClassifier)
TREE_REGRESSORS = (DecisionTreeRegressor, ExtraTreeRegressor)

#: Probabilities that are multiples of this power of two have exact sums in float64.
_EXACT_PROBABILITY_UNIT = 2.0**-24


@register_predictor(*TREE_REGRESSORS, ExtraTreesRegressor, RandomForestRegressor)
def convert_forest_regressor(regressor: Any, table: Table) -> Outputs:
    return average_regression_trees(_read_trees(regressor), table)


@register_predictor(*TREE_CLASSIFIERS, ExtraTreesClassifier, RandomForestClassifier)
def convert_forest_classifier(classifier: Any, table: Table) -> Outputs:
    class_counts = np.atleast_1d(classifier.n_classes_).tolist()
    return average_classification_trees(_read_trees(classifier), class_counts, table)


@register_transformer(RandomTreesEmbedding)
def convert_random_trees_embedding(embedding: RandomTreesEmbedding, table: Table) -> Value:
    trees = [
        tree.with_values(np.arange(len(tree.values))[:, np.newaxis])
        for tree in _read_trees(embedding)
    ]
    node_indices = evaluate_each_tree(trees, get_tree_input(table), table.width)
    leaves = embedding.one_hot_encoder_.categories_
    tree_indices = np.repeat(np.arange(len(trees)), list(map(len, leaves)))
    return node_indices.take(tree_indices).apply("Equal", np.concatenate(leaves))


def average_regression_trees(trees: Sequence[Tree], table: Table) -> Outputs:
    sums = sum_trees(trees, get_tree_input(table), table.width)
    return Outputs(predictions=_divide_by_count(sums, len(trees)))


def average_classification_trees(
    trees: Sequence[Tree], class_counts: Sequence[int], table: Table
) -> Outputs:
    """Average `trees` whose values have `max(class_counts)` probabilities for each output.

    The sums are divided last, as in scikit-learn, so that equal sums of votes remain a tie.
    """
    matrix = get_tree_input(table)
    if len(trees) == 1 and matrix.dtype == np.float32:
        trees = [_round_probabilities(trees[0], len(class_counts))]

    output_starts = [index * max(class_counts) for index in range(len(class_counts))]
    stored_classes = [
        _select_stored_classes(trees, start, class_count, matrix.dtype)
        for start, class_count in zip(output_starts, class_counts, strict=True)
    ]
    stored_columns = np.concatenate(
        [start + classes for start, classes in zip(output_starts, stored_classes, strict=True)]
    )
    trees = [tree.with_values(tree.values[:, stored_columns]) for tree in trees]
    all_sums = sum_trees(trees, matrix, table.width)

    probabilities = []
    first_target = 0
    for classes, class_count in zip(stored_classes, class_counts, strict=True):
        targets = first_target + np.arange(len(classes))
        first_target += len(classes)
        sums = all_sums if len(class_counts) == 1 else all_sums.take(targets)
        if len(classes) < class_count:
            # The sums of the two classes add up to the number of trees.
            is_stored = np.arange(class_count) == classes[0]
            sums = sums * np.where(is_stored, 1, -1) + np.where(is_stored, 0, len(trees))
        probabilities.append(_divide_by_count(sums, len(trees)))
    return create_classifier_outputs(probabilities)


def _read_trees(estimator: Any) -> list[Tree]:
    return [read_tree(member) for member in getattr(estimator, "estimators_", [estimator])]


def _divide_by_count(sums: Value, tree_count: int) -> Value:
    return sums if tree_count == 1 else sums / tree_count


def _select_stored_classes(
    trees: Sequence[Tree], start: int, class_count: int, dtype: np.dtype[Any]
) -> np.ndarray:
    """Return the classes that the leaves store, of the output whose columns begin at `start`.

    A leaf with several nonzero values needs copies of its tree, so one of two classes is derived
    from the other where that predicts the same labels.
    """
    all_classes = np.arange(class_count)
    if class_count != 2:
        return all_classes
    columns = start + all_classes
    if dtype == np.float64:
        # Only scikit-learn's own two sums reproduce a tie that their rounding errors decide.
        leaf_values = np.concatenate([tree.values[tree.is_leaf][:, columns] for tree in trees])
        if np.any(leaf_values % _EXACT_PROBABILITY_UNIT):
            return all_classes
    # The probabilities of the rarer class would lose more digits in the subtraction.
    return np.array([trees[0].values[0, columns].argmin()])


def _round_probabilities(tree: Tree, output_count: int) -> Tree:
    """Round the values of `tree` to float32, without changing the predicted class of a leaf."""
    exact = tree.values.reshape(len(tree.values), output_count, -1)
    rounded = exact.astype(np.float32)
    classes = exact.argmax(axis=2, keepdims=True)
    is_changed = rounded.argmax(axis=2, keepdims=True) != classes
    one_hot = (np.arange(exact.shape[2]) == classes).astype(np.float32)
    rounded = np.where(is_changed, np.nextafter(rounded, one_hot), rounded)
    return tree.with_values(rounded.reshape(tree.values.shape))
