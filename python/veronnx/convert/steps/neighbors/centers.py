"""Clusterers and NearestCentroid, which assign a row to its nearest center."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.cluster import (
    AffinityPropagation,
    Birch,
    BisectingKMeans,
    KMeans,
    MeanShift,
    MiniBatchKMeans,
)
from sklearn.neighbors import NearestCentroid

from veronnx.convert.dispatch import register_predictor, register_transformer
from veronnx.convert.distances import compute_distances, compute_squared_distances
from veronnx.convert.graph import Value
from veronnx.convert.model_outputs import look_up_labels
from veronnx.convert.outputs import Outputs, select_largest
from veronnx.convert.steps.numeric.links import compute_softmax
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel

#: The label of all rows if AffinityPropagation has found no cluster.
_NOISE_LABEL = -1


@register_predictor(KMeans, MiniBatchKMeans)
def convert_k_means(clusterer: Any, table: Table) -> Outputs:
    distances = _compute_center_distances(table, clusterer.cluster_centers_)
    return Outputs(predictions=_select_nearest(distances), distances=distances)


@register_predictor(Birch)
def convert_birch(clusterer: Birch, table: Table) -> Outputs:
    distances = _compute_center_distances(table, clusterer.subcluster_centers_)
    labels = look_up_labels(clusterer.subcluster_labels_, _select_nearest(distances))
    return Outputs(predictions=labels, distances=distances)


@register_predictor(AffinityPropagation, MeanShift)
def convert_nearest_center_clusterer(clusterer: Any, table: Table) -> Outputs:
    if not hasattr(clusterer, "cluster_centers_"):
        raise UnsupportedModel("affinity='precomputed' does not predict new rows")
    centers = clusterer.cluster_centers_
    if centers.shape[0] == 0:
        return Outputs(
            predictions=table.to_matrix().repeat_row([_NOISE_LABEL], np.int64).reshape(-1)
        )
    return Outputs(predictions=_select_nearest(_compute_center_distances(table, centers)))


@register_predictor(BisectingKMeans)
def convert_bisecting_k_means(clusterer: BisectingKMeans, table: Table) -> Outputs:
    """A row descends the tree of bisections, which need not lead to its nearest center."""
    distances = _compute_center_distances(table, clusterer.cluster_centers_)
    root = clusterer._bisecting_tree
    bisections = list(_iterate_bisections(root))
    if not bisections:
        return Outputs(predictions=_select_nearest(distances), distances=distances)

    # The centers of the tree are relative to the mean of dense training rows.
    offset = getattr(clusterer, "_X_mean", 0)
    left_centers = np.array([node.left.center for node in bisections]) + offset
    right_centers = np.array([node.right.center for node in bisections]) + offset
    left_distances = _compute_center_distances(table, left_centers)
    right_distances = _compute_center_distances(table, right_centers)
    goes_left = (left_distances <= right_distances).cast(np.float32)

    # The sign is 1 for the clusters on the left of a bisection, and -1 for those on its right.
    signs = np.zeros((len(bisections), clusterer.n_clusters))
    for row, node in zip(signs, bisections, strict=True):
        row[[leaf.label for leaf in node.left.iter_leaves()]] = 1
        row[[leaf.label for leaf in node.right.iter_leaves()]] = -1
    mismatch_counts = (signs > 0).sum(axis=0) - goes_left @ signs
    return Outputs(predictions=_select_nearest(mismatch_counts), distances=distances)


@register_transformer(Birch, BisectingKMeans, KMeans, MiniBatchKMeans)
def convert_distance_transformer(clusterer: Any, table: Table) -> Value:
    is_birch = isinstance(clusterer, Birch)
    centers = clusterer.subcluster_centers_ if is_birch else clusterer.cluster_centers_
    # For float32, scikit-learn computes the squares in float64, and their roots in float32.
    squares = compute_squared_distances(table.to_matrix(np.float64), centers)
    return squares.cast(np.result_type(table.float_dtype, centers.dtype)).apply("Sqrt")


@register_predictor(NearestCentroid)
def convert_nearest_centroid(classifier: NearestCentroid, table: Table) -> Outputs:
    rows = table.to_matrix(np.float64)
    deviations = classifier.within_class_std_dev_
    scales = np.where(deviations == 0, 1, deviations)
    distances = compute_distances(rows / scales, classifier.centroids_ / scales, classifier.metric)
    scores = 2 * np.log(classifier.class_prior_) - distances * distances

    class_count = len(classifier.classes_)
    if np.isclose(classifier.class_prior_, 1 / class_count).all():
        # With equal priors, `predict` uses unscaled distances, unlike the other methods.
        unscaled_distances = compute_distances(rows, classifier.centroids_, classifier.metric)
        class_indices = _select_nearest(unscaled_distances)
    else:
        class_indices = select_largest(scores)
    decision_scores = scores.take([1]) - scores.take([0]) if class_count == 2 else scores
    return Outputs(
        class_indices,
        probabilities=compute_softmax(scores).cast(table.float_dtype),
        decision_scores=decision_scores.cast(table.float_dtype),
    )


def _compute_center_distances(table: Table, centers: Any) -> Value:
    dtype = np.result_type(table.float_dtype, centers.dtype)
    return compute_distances(table.to_matrix(dtype), centers)


def _select_nearest(distances: Value) -> Value:
    return distances.apply("ArgMin", axis=1, keepdims=0)


def _iterate_bisections(root: Any) -> Iterator[Any]:
    """Yield the nodes of a bisecting tree that have children."""
    pending_nodes = [root]
    while pending_nodes:
        node = pending_nodes.pop()
        if node.left is not None:
            yield node
            pending_nodes += [node.left, node.right]
