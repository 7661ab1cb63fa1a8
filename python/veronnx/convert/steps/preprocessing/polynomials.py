"""PolynomialFeatures and SplineTransformer."""

from __future__ import annotations

from itertools import combinations, combinations_with_replacement
from math import factorial
from typing import Any, NamedTuple

import numpy as np
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer

from veronnx.convert.dispatch import register_transformer
from veronnx.convert.functions import compute_remainder
from veronnx.convert.graph import Value
from veronnx.convert.interpolation import evaluate_polynomials, find_segments, gather_constants
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel


class _SplineSegments(NamedTuple):
    """The splines of one column, as a polynomial in `x - origin` on each segment."""

    edges: np.ndarray
    origins: np.ndarray
    #: Indexed by power, segment and spline.
    coefficients: np.ndarray


@register_transformer(PolynomialFeatures)
def convert_polynomial_features(transformer: PolynomialFeatures, table: Table) -> Value:
    matrix = table.to_matrix()
    parts = [matrix.repeat_row([1], matrix.dtype)] if transformer.include_bias else []
    list_terms = combinations if transformer.interaction_only else combinations_with_replacement

    products = matrix
    term_indices: dict[tuple[int, ...], int] = {}
    for degree in range(1, transformer._max_degree + 1):
        terms = list(list_terms(range(table.width), degree))
        if not terms:
            break
        if table.is_sparse:
            # scikit-learn multiplies the factors of sparse and dense rows in opposite orders.
            terms = [term[::-1] for term in terms]
        if degree > 1:
            lower_products = products.take([term_indices[term[1:]] for term in terms])
            products = matrix.take([term[0] for term in terms]) * lower_products
        term_indices = {term: index for index, term in enumerate(terms)}
        if degree >= transformer._min_degree:
            parts.append(products)
    return table.graph.concatenate(parts)


@register_transformer(SplineTransformer)
def convert_spline_transformer(transformer: SplineTransformer, table: Table) -> Value:
    _check_spline_settings(transformer)
    matrix = table.to_matrix(np.float64)
    if transformer.extrapolation == "periodic":
        lower, upper = np.array([_get_range(spline) for spline in transformer.bsplines_]).T
        periods = table.graph.add_constant(np.where(upper > lower, upper - lower, 1))
        matrix = compute_remainder(matrix - lower, periods) + lower

    edges, origins, coefficients = zip(
        *(_tabulate_splines(transformer, spline) for spline in transformer.bsplines_), strict=True
    )
    segments = find_segments(matrix, edges)
    distances = matrix - gather_constants(np.concatenate(origins), segments)
    distances = distances.reshape(-1, table.width, 1)
    result = evaluate_polynomials(distances, np.concatenate(coefficients, axis=1), segments)
    if transformer.handle_missing == "zeros":
        result = distances.apply("IsNaN").where(0, result)
    return result.reshape(-1, transformer.n_features_out_)


def _check_spline_settings(transformer: SplineTransformer) -> None:
    """Refuse the settings for which scikit-learn treats later columns unlike the first."""
    if len(transformer.bsplines_) == 1:
        return
    extrapolation = transformer.extrapolation
    if extrapolation == "linear" and transformer.degree <= 1:
        raise UnsupportedModel("extrapolation='linear' with degree <= 1 supports only one column")
    has_sparse_zeros = transformer.sparse_output and transformer.handle_missing == "zeros"
    if has_sparse_zeros and extrapolation not in ("constant", "linear"):
        raise UnsupportedModel(
            f"extrapolation='{extrapolation}' with sparse_output=True and handle_missing='zeros' "
            "supports only one column"
        )


def _get_range(spline: Any) -> tuple[float, float]:
    return spline.t[spline.k], spline.t[-spline.k - 1]


def _tabulate_splines(transformer: SplineTransformer, spline: Any) -> _SplineSegments:
    degree = spline.k
    lower, upper = _get_range(spline)
    knots = np.unique(spline.t[degree : len(spline.t) - degree])
    # Each half of an interval is expanded about its nearer knot, to avoid cancellation where a
    # spline approaches 0. The last knot is within the range, so it is a segment of its own.
    midpoints = (knots[:-1] + knots[1:]) / 2
    edges = np.column_stack([knots, [*midpoints, np.nextafter(upper, np.inf)]]).ravel()
    origins = np.append(np.column_stack([np.nextafter(knots, -np.inf), knots]), edges[-1])
    is_clamped = transformer.extrapolation in ("constant", "linear")
    if is_clamped:
        origins[[0, -1]] = lower, upper

    powers = range(degree + 1)
    coefficients = np.array([spline(origins, nu=power) / factorial(power) for power in powers])
    if is_clamped:
        is_linear = transformer.extrapolation == "linear"
        coefficients[2 if is_linear else 1 :, [0, -1]] = 0
        # Only the outermost splines are extrapolated.
        extrapolated_count = degree + (is_linear and degree <= 1)
        coefficients[:, 0, extrapolated_count:] = 0
        coefficients[:, -1, : coefficients.shape[2] - extrapolated_count] = 0
    if not transformer.include_bias:
        coefficients = coefficients[:, :, :-1]
    return _SplineSegments(edges, origins, coefficients)
