"""Distances between each row and constant points.

They are computed from coordinate differences. Unlike the expansion `x² - 2xy + y²`, these stay
accurate far from the origin, and are exactly 0 for a row that equals a point.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.preprocessing import normalize

from veronnx.convert.graph import Value
from veronnx.errors import UnsupportedModel

#: The order `p` of each metric that is a special case of the Minkowski distance.
_MINKOWSKI_ORDERS = {
    **dict.fromkeys(["cityblock", "l1", "manhattan"], 1.0),
    **dict.fromkeys(["euclidean", "l2", "minkowski", "p"], 2.0),
    **dict.fromkeys(["chebyshev", "infinity"], np.inf),
}


def to_dense_array(points: Any) -> np.ndarray:
    return np.asarray(points.toarray() if scipy.sparse.issparse(points) else points)


def compute_squared_distances(rows: Value, points: Any) -> Value:
    """Return the squared Euclidean distances of `rows` to `points`, as [rows, points].

    `points` is an array, a sparse matrix or a constant `Value`. The result has the type of `rows`.
    veronnx fuses this form of Scan into one kernel, with a following Sqrt and TopK.
    """

    def process_point(state: Value, point: Value) -> list[Value]:
        return [state.apply("Identity"), (state - point).reduce("ReduceSumSquare", keepdims=False)]

    if not isinstance(points, Value):
        points = rows.graph.add_constant(to_dense_array(points), rows.dtype)
    _, distances = _add_scan(rows, [points], process_point)
    return distances.apply("Transpose", perm=[1, 0])


def compute_distances(
    rows: Value, points: Any, metric: Any = "euclidean", parameters: Mapping[str, Any] | None = None
) -> Value:
    """Return the distances of `rows` to `points` by a `metric` of scikit-learn, as [rows, points].

    `parameters` are the keyword arguments of the metric.
    """
    parameters = {name: value for name, value in (parameters or {}).items() if value is not None}
    if not isinstance(metric, str) or metric not in {*_MINKOWSKI_ORDERS, "cosine", "sqeuclidean"}:
        raise UnsupportedModel(f"metric={metric!r} is not supported")
    supported_names = {"p", "w"} if metric in ("minkowski", "p") else set()
    if unsupported_names := sorted(parameters.keys() - supported_names):
        raise UnsupportedModel(
            f"the parameters {unsupported_names} of metric={metric!r} are not supported"
        )

    points = to_dense_array(points)
    if metric == "sqeuclidean":
        return compute_squared_distances(rows, points)
    if metric == "cosine":
        return _compute_cosine_distances(rows, points)
    order = parameters.get("p", _MINKOWSKI_ORDERS[metric])
    return _compute_minkowski_distances(rows, points, order, parameters.get("w"))


def _compute_cosine_distances(rows: Value, points: np.ndarray) -> Value:
    norms = rows.reduce("ReduceSumSquare").apply("Sqrt")
    # scikit-learn does not normalize a row whose norm is almost 0.
    unit_rows = rows / (norms < 10 * np.finfo(rows.dtype).eps).where(1, norms)
    similarities: Value = unit_rows @ normalize(points.astype(rows.dtype)).T
    return (1 - similarities).apply("Clip", 0, 2)


def _compute_minkowski_distances(
    rows: Value, points: np.ndarray, order: float, weights: Any
) -> Value:
    if order == 2 and weights is None:
        return compute_squared_distances(rows, points).apply("Sqrt")
    if order == np.inf and weights is not None:
        raise UnsupportedModel("the metric parameter w is not supported with p=inf")

    def process_feature(
        totals: Value, column: Value, coordinates: Value, weight: Value | None = None
    ) -> list[Value]:
        terms = (column - coordinates).apply("Abs")
        if order == np.inf:
            return [totals.apply("Max", terms)]
        if order != 1:
            terms = terms.apply("Pow", order)
        return [totals + (terms if weight is None else terms * weight)]

    # One iteration per feature needs no [rows, points, features] intermediate.
    graph = rows.graph
    columns = rows.apply("Transpose", perm=[1, 0]).apply("Unsqueeze", graph.add_constant([2]))
    constants = [points.T] if weights is None else [points.T, np.reshape(weights, (-1, 1))]
    sequences = [columns, *(graph.add_constant(array, rows.dtype) for array in constants)]
    zeros = rows.repeat_row(np.zeros(len(points)), rows.dtype)
    (totals,) = _add_scan(zeros, sequences, process_feature)
    return totals if order in (1, np.inf) else totals.apply("Pow", 1 / order)


def _add_scan(
    state: Value, sequences: Sequence[Value], add_body: Callable[..., list[Value]]
) -> list[Value]:
    """Add a Scan over axis 0 of `sequences`, in which all values have the type of `state`.

    `add_body` receives the state and one element of each sequence, and returns the next state
    followed by the scan outputs.
    """
    inputs = [state, *sequences]
    body = state.graph.build_subgraph([state.dtype] * len(inputs), add_body)
    return state.graph.add_node_with_outputs(
        "Scan", inputs, [state.dtype] * len(body.output), body=body, num_scan_inputs=len(sequences)
    )
