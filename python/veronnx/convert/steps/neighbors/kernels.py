"""Estimators that sum a kernel over the training rows: KernelDensity and label propagation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.neighbors import KernelDensity
from sklearn.neighbors._kd_tree import kernel_norm
from sklearn.semi_supervised import LabelPropagation, LabelSpreading

from veronnx.convert.dispatch import register_predictor
from veronnx.convert.distances import compute_distances, compute_squared_distances
from veronnx.convert.graph import Value
from veronnx.convert.outputs import Outputs, create_classifier_outputs
from veronnx.convert.steps.neighbors.search import find_nearest_points
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel

#: The largest `rtol` for which the approximation of KernelDensity matches the exact sum.
_MAX_RELATIVE_TOLERANCE = 1e-6

#: The logarithm of each kernel with unbounded support, for distances in units of the bandwidth.
_LOG_KERNELS: dict[str, Callable[[Value], Value]] = {
    "exponential": lambda distances: -distances,
    "gaussian": lambda distances: distances * distances * -0.5,
}

#: The kernels that are 0 from a distance of 1, below that distance.
_COMPACT_KERNELS: dict[str, Callable[[Value], Value]] = {
    "cosine": lambda distances: ((1 - distances) * (np.pi / 2)).apply("Sin"),
    "epanechnikov": lambda distances: 1 - distances * distances,
    "linear": lambda distances: 1 - distances,
    "tophat": lambda distances: (distances < 1).cast(distances.dtype),
}


@register_predictor(KernelDensity)
def convert_kernel_density(estimator: KernelDensity, table: Table) -> Outputs:
    if estimator.atol > 0 or estimator.rtol > _MAX_RELATIVE_TOLERANCE:
        raise UnsupportedModel(
            f"atol={estimator.atol} and rtol={estimator.rtol} select an approximation that depends "
            f"on the search tree: atol must be 0, and rtol at most {_MAX_RELATIVE_TOLERANCE}"
        )
    tree = estimator.tree_
    points = np.asarray(tree.data)
    weights = np.ones(len(points)) if tree.sample_weight is None else np.asarray(tree.sample_weight)
    points = points[weights > 0]
    weights = weights[weights > 0, np.newaxis] / weights.sum()

    rows = table.to_matrix(np.float64)
    distances = compute_distances(rows, points, estimator.metric, estimator.metric_params)
    log_sums = _compute_log_kernel_sums(estimator.kernel, distances / estimator.bandwidth_, weights)
    log_norm = kernel_norm(estimator.bandwidth_, table.width, estimator.kernel, return_log=True)
    return Outputs(sample_scores=(log_sums + log_norm).cast(table.float_dtype))


@register_predictor(LabelPropagation, LabelSpreading)
def convert_label_propagation(classifier: Any, table: Table) -> Outputs:
    distributions = table.graph.add_constant(classifier.label_distributions_, np.float64)
    if classifier.kernel == "knn":
        _, indices = find_nearest_points(classifier.nn_fit, table, classifier.nn_fit.n_neighbors)
        sums = distributions.apply("Gather", indices, axis=0).reduce("ReduceSum", keepdims=False)
    elif classifier.kernel == "rbf":
        gamma = 1 / table.width if classifier.gamma is None else classifier.gamma
        # The kernel underflows in this type, and a row that is far from all others gets NaN.
        dtype = np.result_type(table.float_dtype, classifier.X_.dtype)
        squares = compute_squared_distances(table.to_matrix(dtype), classifier.X_)
        sums = (squares * -gamma).apply("Exp").cast(np.float64) @ distributions
    else:
        raise UnsupportedModel("a callable as kernel is not supported")
    return create_classifier_outputs([(sums / sums.reduce("ReduceSum")).cast(table.float_dtype)])


def _compute_log_kernel_sums(kernel: str, distances: Value, weights: np.ndarray) -> Value:
    """Return the logarithm of the weighted sum of the `kernel` of `distances` in each row."""
    if kernel in _COMPACT_KERNELS:
        terms = (distances < 1).where(_COMPACT_KERNELS[kernel](distances), 0)
        return (terms @ weights).apply("Log")
    # Factoring out the largest term prevents underflow far from the training rows.
    exponents = _LOG_KERNELS[kernel](distances)
    max_exponents = exponents.reduce("ReduceMax")
    return ((exponents - max_exponents).apply("Exp") @ weights).apply("Log") + max_exponents
