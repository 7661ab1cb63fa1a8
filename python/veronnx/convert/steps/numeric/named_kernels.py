"""The kernel functions that scikit-learn's estimators select by name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.preprocessing import normalize

from veronnx.convert.distances import compute_distances, compute_squared_distances, to_dense_array
from veronnx.convert.graph import Value
from veronnx.convert.steps.numeric.algebra import (
    apply_affine,
    compute_squared_norms,
    raise_to_power,
)
from veronnx.errors import UnsupportedModel

#: The expansion `x² - 2xy + y²` has an absolute error of about `y²` machine epsilons. These are
#: the limits of `gamma * y²` within which the RBF kernel uses it.
_MAX_EXPANDED_EXPONENTS = {"float32": 8, "float64": 1e4}

#: The kernels that are a function of `gamma * dot(x, y) + coef0`.
_AFFINE_KERNEL_NAMES = ("poly", "polynomial", "sigmoid")


def compute_named_kernel(
    rows: Value, points: Any, name: Any, parameters: Mapping[str, Any]
) -> Value:
    """Return `pairwise_kernels(rows, points, name, filter_params=True, **parameters)`."""
    if name == "precomputed":
        return rows
    points = to_dense_array(points)
    gamma, coef0, degree = _resolve_parameters(name, parameters, points.shape[1])

    if name == "linear":
        return rows.apply("MatMul", points.T)
    if name in _AFFINE_KERNEL_NAMES:
        return _apply_nonlinearity(apply_affine(rows, gamma * points.T, coef0), name, degree)
    if name == "cosine":
        return _normalize_rows(rows).apply("MatMul", normalize(points.astype(rows.dtype)).T)
    if name == "rbf":
        return _compute_rbf_exponents(rows, points, gamma).apply("Exp")
    if name == "laplacian":
        return (compute_distances(rows, points, "manhattan") * -gamma).apply("Exp")
    if name == "additive_chi2":
        return -_compute_chi2_distances(rows, points)
    if name == "chi2":
        return (_compute_chi2_distances(rows, points) * -gamma).apply("Exp")
    raise UnsupportedModel(f"kernel={name!r} is not supported")


def compute_named_kernel_diagonal(
    rows: Value, feature_count: int, name: Any, parameters: Mapping[str, Any]
) -> Value | float:
    """Return the kernel of each row with itself, as [N, 1] or as a constant."""
    gamma, coef0, degree = _resolve_parameters(name, parameters, feature_count)
    if name == "linear":
        return compute_squared_norms(rows)
    if name in _AFFINE_KERNEL_NAMES:
        return _apply_nonlinearity(compute_squared_norms(rows) * gamma + coef0, name, degree)
    if name == "cosine":
        return compute_squared_norms(_normalize_rows(rows))
    return 0.0 if name == "additive_chi2" else 1.0


def _resolve_parameters(
    name: Any, parameters: Mapping[str, Any], feature_count: int
) -> tuple[float, float, float]:
    """Return `gamma`, `coef0` and `degree`, with scikit-learn's defaults."""
    gamma = parameters.get("gamma")
    if gamma is None:
        gamma = 1 if name == "chi2" else 1 / feature_count
    return gamma, parameters.get("coef0", 1), parameters.get("degree", 3)


def _apply_nonlinearity(products: Value, name: str, degree: float) -> Value:
    return products.apply("Tanh") if name == "sigmoid" else raise_to_power(products, degree)


def _normalize_rows(rows: Value) -> Value:
    """Scale each row to a norm of 1, unless its norm is within rounding of 0."""
    norms = rows.reduce("ReduceL2")
    is_zero = norms < 10 * float(np.finfo(rows.dtype).eps)
    return rows / is_zero.where(1, norms)


def _compute_rbf_exponents(rows: Value, points: np.ndarray, gamma: float) -> Value:
    """Return `-gamma` times the squared distances, as one matrix product if that is accurate."""
    center = points.mean(axis=0).astype(rows.dtype)
    centered_points = points.astype(np.float64) - center
    point_terms = gamma * np.square(centered_points).sum(axis=1)
    if point_terms.max() > _MAX_EXPANDED_EXPONENTS[rows.dtype.name]:
        return compute_squared_distances(rows, points) * -gamma

    centered_rows = rows - center
    features = rows.graph.concatenate([centered_rows, compute_squared_norms(centered_rows)])
    weights = np.vstack([2 * gamma * centered_points.T, np.full(len(points), -gamma)])
    return apply_affine(features, weights, -point_terms)


def _compute_chi2_distances(rows: Value, points: np.ndarray) -> Value:
    broadcast_rows = rows.reshape(0, 1, points.shape[1])
    sums = broadcast_rows + points
    terms = raise_to_power(broadcast_rows - points, 2) / sums
    return sums.apply("Equal", 0).where(0, terms).reduce("ReduceSum", axis=2, keepdims=False)
