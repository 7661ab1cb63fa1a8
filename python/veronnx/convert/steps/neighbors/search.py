"""Finds the training rows that are nearest to each row, or within a radius of it.

scikit-learn compares distances in float64 for rows of any type, and so do these functions.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from veronnx.convert.distances import compute_distances, compute_squared_distances, to_dense_array
from veronnx.convert.graph import Value
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel

_EUCLIDEAN_METRICS = ("euclidean", "l2")

#: A float32 search selects this many more candidates than neighbors, since its rounding can
#: reorder almost equal distances.
_EXTRA_CANDIDATE_COUNT = 3

#: The largest rounding error of a training value, relative to the standard deviation of its
#: column, with which a float32 search selects the candidates.
_MAX_ROUNDING_ERROR = 1e-6


class NearestPoints(NamedTuple):
    """The neighbors of each row in ascending order of distance, and of index in a tie."""

    #: float64 [rows, neighbors].
    distances: Value
    #: The indices of the training rows: int64 [rows, neighbors].
    indices: Value


class PointsInRadius(NamedTuple):
    #: The distances to all training rows: float64 [rows, training rows].
    distances: Value
    #: Whether each of `distances` is at most the radius.
    is_neighbor: Value


def find_nearest_points(estimator: Any, table: Table, neighbor_count: int) -> NearestPoints:
    """Return the result of `estimator.kneighbors` for `neighbor_count` neighbors."""
    if neighbor_count > estimator.n_samples_fit_:
        raise UnsupportedModel(
            f"{neighbor_count} neighbors exceed the {estimator.n_samples_fit_} training rows"
        )
    if not _is_euclidean(estimator):
        distances = _compute_training_distances(estimator, table)
        return NearestPoints(*distances.select_smallest(neighbor_count))

    rows = table.to_matrix()
    points = to_dense_array(estimator._fit_X)
    if rows.dtype == np.float32 and _is_accurate_in_float32(points):
        squares, indices = _search_float32_candidates(rows, points, neighbor_count)
    else:
        all_squares = compute_squared_distances(rows.cast(np.float64), points)
        squares, indices = all_squares.select_smallest(neighbor_count)
    return NearestPoints(squares.apply("Sqrt"), indices)


def find_points_in_radius(estimator: Any, table: Table) -> PointsInRadius:
    """Return the result of `estimator.radius_neighbors`, as dense matrices."""
    if not _is_euclidean(estimator):
        distances = _compute_training_distances(estimator, table)
        return PointsInRadius(distances, distances <= estimator.radius)
    # scikit-learn compares the squares. A square root can round a larger distance to the radius.
    squares = compute_squared_distances(table.to_matrix(np.float64), estimator._fit_X)
    return PointsInRadius(squares.apply("Sqrt"), squares <= estimator.radius * estimator.radius)


def _is_euclidean(estimator: Any) -> bool:
    has_parameters = bool(estimator.effective_metric_params_)
    return estimator.effective_metric_ in _EUCLIDEAN_METRICS and not has_parameters


def _compute_training_distances(estimator: Any, table: Table) -> Value:
    rows = table.to_matrix(np.float64)
    if estimator.effective_metric_ != "precomputed":
        return compute_distances(
            rows, estimator._fit_X, estimator.effective_metric_, estimator.effective_metric_params_
        )
    if table.is_sparse:
        raise UnsupportedModel(
            "metric='precomputed' is not supported for sparse rows, "
            "since a dense tensor cannot distinguish an absent distance from 0"
        )
    return rows


def _is_accurate_in_float32(points: np.ndarray) -> bool:
    errors = np.abs(points.astype(np.float32).astype(np.float64) - points)
    return bool(np.all(errors <= _MAX_ROUNDING_ERROR * points.std(axis=0, dtype=np.float64)))


def _search_float32_candidates(rows: Value, points: np.ndarray, neighbor_count: int) -> list[Value]:
    """Select candidates in float32, and return the nearest of them by their float64 distances.

    This is almost twice as fast as a search in float64.
    """
    graph = rows.graph
    rounded_points = graph.add_constant(points, np.float32)
    is_exact = np.array_equal(points.astype(np.float32), points)
    exact_points = rounded_points if is_exact else graph.add_constant(points, np.float64)

    candidate_count = min(neighbor_count + _EXTRA_CANDIDATE_COUNT, len(points))
    rounded_squares = compute_squared_distances(rows, rounded_points)
    _, candidate_indices = rounded_squares.select_smallest(candidate_count)

    candidates = exact_points.cast(np.float64).apply("Gather", candidate_indices, axis=0)
    differences = candidates - rows.cast(np.float64).reshape(-1, 1, points.shape[1])
    squares = differences.reduce("ReduceSumSquare", axis=2, keepdims=False)
    squares, ranks = squares.select_smallest(neighbor_count)
    return [squares, candidate_indices.apply("GatherElements", ranks, axis=1)]
