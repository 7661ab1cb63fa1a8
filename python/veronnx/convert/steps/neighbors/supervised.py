"""Classifiers and regressors that average the targets of neighbors."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.neighbors import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
)

from veronnx.convert.dispatch import register_predictor
from veronnx.convert.graph import Value
from veronnx.convert.model_outputs import look_up_labels
from veronnx.convert.outputs import Outputs, create_classifier_outputs, select_largest
from veronnx.convert.steps.neighbors.search import find_nearest_points, find_points_in_radius
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel


@register_predictor(KNeighborsClassifier)
def convert_nearest_neighbors_classifier(classifier: KNeighborsClassifier, table: Table) -> Outputs:
    means = _average_nearest_targets(classifier, table, _encode_training_labels(classifier))
    return create_classifier_outputs(means)


@register_predictor(KNeighborsRegressor)
def convert_nearest_neighbors_regressor(regressor: KNeighborsRegressor, table: Table) -> Outputs:
    (means,) = _average_nearest_targets(regressor, table, [_get_training_targets(regressor)])
    return Outputs(predictions=means)


@register_predictor(RadiusNeighborsClassifier)
def convert_radius_neighbors_classifier(
    classifier: RadiusNeighborsClassifier, table: Table
) -> Outputs:
    means = _average_targets_in_radius(classifier, table, _encode_training_labels(classifier))
    if classifier.outlier_label_ is None:
        return create_classifier_outputs([matrix.cast(table.float_dtype) for matrix in means])
    _check_brute_force_outliers(classifier)

    is_outlier = means[0].take([0]).apply("IsNaN")
    outlier_rows = [
        [label == outlier_label for label in classes]
        for classes, outlier_label in zip(
            _list_target_classes(classifier), classifier.outlier_label_, strict=True
        )
    ]
    outputs = create_classifier_outputs(
        [
            is_outlier.where(outlier_row, matrix).cast(table.float_dtype)
            for outlier_row, matrix in zip(outlier_rows, means, strict=True)
        ]
    )
    if all(any(outlier_row) for outlier_row in outlier_rows):
        return outputs

    # No class index denotes the outlier label, so the output holds the labels themselves.
    (outlier_label, *other_labels) = classifier.outlier_label_
    if other_labels or classifier.classes_.dtype.kind != "i":
        raise UnsupportedModel(
            f"outlier_label={classifier.outlier_label!r} is not one of the classes, "
            "which is supported only for a single target with integer classes"
        )
    labels = look_up_labels(classifier.classes_, select_largest(means[0]))
    labels = is_outlier.reshape(-1).where(outlier_label, labels)
    return Outputs(predictions=labels, probabilities=outputs.probabilities)


@register_predictor(RadiusNeighborsRegressor)
def convert_radius_neighbors_regressor(
    regressor: RadiusNeighborsRegressor, table: Table
) -> Outputs:
    (means,) = _average_targets_in_radius(regressor, table, [_get_training_targets(regressor)])
    return Outputs(predictions=means.cast(table.float_dtype))


def _get_training_targets(estimator: Any) -> np.ndarray:
    """Return the values or the class indices of the training rows, with one column per target."""
    return np.asarray(estimator._y).reshape(estimator.n_samples_fit_, -1)


def _list_target_classes(classifier: Any) -> list[np.ndarray]:
    return list(classifier.classes_) if classifier.outputs_2d_ else [classifier.classes_]


def _encode_training_labels(classifier: Any) -> list[np.ndarray]:
    """Return the one-hot encoding of the training labels of each target."""
    columns = _get_training_targets(classifier).T
    return [
        class_indices[:, np.newaxis] == np.arange(len(classes))
        for class_indices, classes in zip(columns, _list_target_classes(classifier), strict=True)
    ]


def _average_nearest_targets(
    estimator: Any, table: Table, target_matrices: list[np.ndarray]
) -> list[Value]:
    """Return the weighted mean of the neighbors' rows in each of `target_matrices`."""
    neighbor_count = estimator.n_neighbors
    distances, indices = find_nearest_points(estimator, table, neighbor_count)
    distances = distances.cast(table.float_dtype)
    weights = _compute_weights(estimator, distances)

    means = []
    for matrix in target_matrices:
        terms = table.graph.add_constant(matrix, distances.dtype).apply("Gather", indices, axis=0)
        if weights is None:
            means.append(terms.reduce("ReduceSum", keepdims=False) / neighbor_count)
        else:
            terms = terms * weights.reshape(-1, neighbor_count, 1)
            means.append(terms.reduce("ReduceSum", keepdims=False) / weights.reduce("ReduceSum"))
    return means


def _average_targets_in_radius(
    estimator: Any, table: Table, target_matrices: list[np.ndarray]
) -> list[Value]:
    """Like `_average_nearest_targets`, in float64. A row without neighbors gets NaN."""
    distances, is_neighbor = find_points_in_radius(estimator, table)
    weights = _compute_weights(estimator, distances)
    weights = is_neighbor.cast(np.float64) if weights is None else is_neighbor.where(weights, 0)
    weight_sums = weights.reduce("ReduceSum")
    return [(weights @ matrix) / weight_sums for matrix in target_matrices]


def _compute_weights(estimator: Any, distances: Value) -> Value | None:
    """Return the weight of each of `distances`, or None if the weights are uniform."""
    if estimator.weights in (None, "uniform"):
        return None
    if estimator.weights != "distance":
        raise UnsupportedModel("a callable as weights is not supported")
    # If a row equals training rows, these have the weight 1, and all others 0.
    numerators = (distances.reduce("ReduceMin") > 0).cast(distances.dtype)
    return (distances > 0).where(numerators / distances, 1)


def _check_brute_force_outliers(classifier: RadiusNeighborsClassifier) -> None:
    """Refuse the settings in which the result for an outlier depends on the memory layout of X.

    For some layouts, scikit-learn then interprets `outlier_label` as a class index.
    """
    has_separate_implementation = (
        classifier._fit_method == "brute"
        and classifier.weights == "uniform"
        and classifier.effective_metric_ not in ("cosine", "euclidean", "precomputed")
        and not classifier.outputs_2d_
    )
    if not has_separate_implementation:
        return
    classes = classifier.classes_
    is_selected_by_label = [label == classifier.outlier_label_[0] for label in classes]
    is_selected_by_index = [index == classifier.outlier_label for index in range(len(classes))]
    if is_selected_by_label != is_selected_by_index:
        raise UnsupportedModel(
            f"outlier_label={classifier.outlier_label!r} is not supported with a brute-force "
            f"search by metric={classifier.effective_metric_!r}: use algorithm='ball_tree'"
        )
