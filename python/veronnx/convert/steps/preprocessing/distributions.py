"""PowerTransformer and QuantileTransformer."""

from __future__ import annotations

import numpy as np
from sklearn.preprocessing import PowerTransformer, QuantileTransformer
from sklearn.preprocessing._data import BOUNDS_THRESHOLD

from veronnx.convert.dispatch import register_transformer
from veronnx.convert.functions import (
    compute_expm1,
    compute_log1p,
    compute_normal_probability,
    compute_normal_quantile,
)
from veronnx.convert.graph import Value
from veronnx.convert.interpolation import interpolate_linearly
from veronnx.convert.steps.preprocessing.scalers import (
    apply_dividing_scaler,
    invert_dividing_scaler,
)
from veronnx.convert.table import Table

#: With this exponent, `expm1(exponent * x) / exponent` rounds to `x`, its limit at 0.
_TINY_EXPONENT = 2.0**-64


@register_transformer(PowerTransformer)
def convert_power_transformer(transformer: PowerTransformer, table: Table) -> Value:
    matrix = table.to_matrix()
    if transformer.method == "box-cox":
        exponents = table.graph.add_constant(_replace_zeros(transformer.lambdas_), np.float64)
        result = compute_expm1(matrix.cast(np.float64).apply("Log") * exponents) / exponents
    else:
        matrix = matrix.cast(np.result_type(matrix.dtype, transformer.lambdas_))
        exponents, signs = _select_exponents(transformer, matrix)
        result = compute_expm1(compute_log1p(matrix * signs) * exponents) / exponents * signs

    if not transformer.standardize:
        return result
    return apply_dividing_scaler(transformer._scaler, Table.from_matrix(result, table.sample))


def invert_power_transformer(transformer: PowerTransformer, table: Table) -> Value:
    matrix = table.to_matrix()
    if transformer.standardize:
        matrix = invert_dividing_scaler(transformer._scaler, table)
    matrix = matrix.cast(np.float64)

    if transformer.method == "box-cox":
        exponents = table.graph.add_constant(_replace_zeros(transformer.lambdas_), np.float64)
        return (compute_log1p(matrix * exponents) / exponents).apply("Exp")
    exponents, signs = _select_exponents(transformer, matrix)
    return compute_expm1(compute_log1p(matrix * signs * exponents) / exponents) * signs


@register_transformer(QuantileTransformer)
def convert_quantile_transformer(transformer: QuantileTransformer, table: Table) -> Value:
    matrix = table.to_matrix()
    quantiles = transformer.quantiles_.T
    references = np.broadcast_to(transformer.references_, quantiles.shape)
    # Among equal quantiles, the two directions select the last and the first reference.
    ascending = interpolate_linearly(matrix, quantiles, references)
    descending = interpolate_linearly(-matrix, -quantiles[:, ::-1], -references[:, ::-1])
    ranks = ((ascending - descending) * 0.5).cast(matrix.dtype)

    is_lowest, is_highest = _match_bounds(transformer, matrix, quantiles[:, 0], quantiles[:, -1])
    result = is_lowest.where(0, is_highest.where(1, ranks))
    if transformer.output_distribution == "normal":
        tail = BOUNDS_THRESHOLD - np.spacing(1)
        probabilities = result.cast(np.float64).apply("Clip", tail, 1 - tail)
        result = compute_normal_quantile(probabilities).cast(matrix.dtype)
    return _keep_implicit_zeros(table, result)


def invert_quantile_transformer(transformer: QuantileTransformer, table: Table) -> Value:
    ranks = table.to_matrix()
    if transformer.output_distribution == "normal":
        ranks = compute_normal_probability(ranks).cast(np.float64)
    quantiles = transformer.quantiles_.T
    references = np.broadcast_to(transformer.references_, quantiles.shape)
    values = interpolate_linearly(ranks, references, quantiles)

    is_lowest, is_highest = _match_bounds(transformer, ranks, np.zeros(1), np.ones(1))
    result = is_lowest.where(quantiles[:, 0], is_highest.where(quantiles[:, -1], values))
    return _keep_implicit_zeros(table, result)


def _replace_zeros(exponents: np.ndarray) -> np.ndarray:
    return np.where(exponents == 0, _TINY_EXPONENT, exponents)


def _select_exponents(transformer: PowerTransformer, matrix: Value) -> tuple[Value, Value]:
    """Return the Yeo-Johnson exponent for the magnitude of each element, and its sign."""
    is_negative = matrix < 0
    exponents = matrix.graph.add_constant(_replace_zeros(transformer.lambdas_), matrix.dtype)
    return (
        is_negative.where(_replace_zeros(2 - transformer.lambdas_), exponents),
        is_negative.where(-1, matrix.graph.add_constant(1, matrix.dtype)),
    )


def _match_bounds(
    transformer: QuantileTransformer, matrix: Value, lower: np.ndarray, upper: np.ndarray
) -> tuple[Value, Value]:
    """Return the masks of the elements that `transformer` treats as `lower` and as `upper`."""
    if transformer.output_distribution == "normal":
        return (
            (matrix - BOUNDS_THRESHOLD).cast(np.float64) < lower,
            (matrix + BOUNDS_THRESHOLD).cast(np.float64) > upper,
        )
    matrix = matrix.cast(np.float64)
    return matrix.apply("Equal", lower), matrix.apply("Equal", upper)


def _keep_implicit_zeros(table: Table, result: Value) -> Value:
    return table.to_matrix().apply("Equal", 0).where(0, result) if table.is_sparse else result
