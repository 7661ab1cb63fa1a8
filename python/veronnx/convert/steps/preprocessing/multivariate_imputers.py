"""KNNImputer and IterativeImputer."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from sklearn.impute import KNNImputer
from sklearn.impute._iterative import IterativeImputer
from sklearn.utils import check_array

from veronnx.convert.dispatch import convert_predictor, convert_transformer, register_transformer
from veronnx.convert.graph import Value
from veronnx.convert.interpolation import gather_constants
from veronnx.convert.steps.preprocessing.imputers import convert_added_indicator, select_columns
from veronnx.convert.steps.preprocessing.missing_values import compute_missing_mask
from veronnx.convert.table import Block, Table
from veronnx.errors import UnsupportedModel


@register_transformer(KNNImputer)
def convert_neighbor_imputer(imputer: KNNImputer, table: Table) -> Sequence[Block]:
    if imputer.metric != "nan_euclidean" or callable(imputer.weights):
        raise UnsupportedModel("a callable metric or weights is not supported")
    matrix = table.to_matrix()
    is_missing = compute_missing_mask(matrix, imputer.missing_values)

    # Only the missing elements are searched for, each as one query row.
    locations = is_missing.apply("NonZero", dtype=np.int64)
    row_indices = locations.take(0, axis=0)
    column_indices = locations.take(1, axis=0)
    queries = is_missing.where(0, matrix).cast(np.float64).apply("Gather", row_indices, axis=0)
    is_present = (~is_missing).apply("Gather", row_indices, axis=0)
    distances = _compute_squared_distances(imputer, queries, is_present.cast(np.float64))
    averages = _average_nearest_donors(imputer, distances, column_indices).cast(matrix.dtype)
    imputed = matrix.apply("ScatterND", locations.apply("Transpose"), averages)

    has_training_values = imputer._valid_mask
    kept_indices = np.flatnonzero(has_training_values | imputer.keep_empty_features)
    if not has_training_values.all():
        imputed = table.graph.add_constant(has_training_values).where(imputed, 0)
    block = Block(select_columns(imputed, table.width, kept_indices), len(kept_indices))
    return [block, *convert_added_indicator(imputer, table, table.float_dtype)]


@register_transformer(IterativeImputer)
def convert_iterative_imputer(imputer: IterativeImputer, table: Table) -> Sequence[Block]:
    if imputer.sample_posterior:
        raise UnsupportedModel("sample_posterior=True imputes random values")
    original = table.to_matrix()
    sample = check_array(table.sample, dtype=table.float_dtype, ensure_all_finite=False)
    filled = convert_transformer(imputer.initial_imputer_, Table.from_matrix(original, sample))
    kept_indices = np.flatnonzero(~imputer._is_empty_feature | imputer.keep_empty_features)
    is_missing = compute_missing_mask(original, imputer.missing_values)

    matrix = filled.to_matrix()
    for index, feature_indices, estimator in imputer.imputation_sequence_:
        if imputer._is_empty_feature[kept_indices[index]]:
            continue
        features = Table.from_matrix(
            matrix.take(feature_indices), filled.sample[:, feature_indices]
        )
        predictions = convert_predictor(estimator, features).predictions
        if predictions is None:
            raise UnsupportedModel("estimator must be a regressor")
        clipped = predictions.apply("Clip", imputer._min_value[index], imputer._max_value[index])
        is_imputed = is_missing.take([kept_indices[index]]) & (np.arange(filled.width) == index)
        matrix = is_imputed.where(clipped.cast(matrix.dtype), matrix)
    block = Block(matrix, filled.width)
    return [block, *convert_added_indicator(imputer, table, table.float_dtype)]


def _get_training_values(imputer: KNNImputer) -> np.ndarray:
    """Return the training rows as float64 columns, with 0 for each missing value."""
    return np.where(imputer._mask_fit_X, 0, imputer._fit_X).astype(np.float64).T


def _compute_squared_distances(imputer: KNNImputer, queries: Value, presence: Value) -> Value:
    """Return the mean squared difference from each training row, over their common columns.

    `presence` is 1 where a query has a value. Rows without a common column are infinitely far.
    """
    values = _get_training_values(imputer)
    training_presence = ~imputer._mask_fit_X.T
    terms = queries.graph.concatenate([queries * queries, queries, presence])
    sums: Value = terms @ np.vstack([training_presence, -2 * values, values**2])
    common_counts: Value = presence @ training_presence
    return (common_counts > 0).where(sums.apply("Clip", 0) / common_counts, np.inf)


def _average_nearest_donors(imputer: KNNImputer, distances: Value, column_indices: Value) -> Value:
    """Average each query's column over the nearest training rows that have a value in it."""
    values = _get_training_values(imputer)
    is_excluded = gather_constants(imputer._mask_fit_X.T, column_indices)
    neighbor_count = min(imputer.n_neighbors, values.shape[1])
    distances, donor_indices = is_excluded.where(np.inf, distances).select_smallest(neighbor_count)
    offsets = (column_indices * values.shape[1]).reshape(-1, 1)
    donor_values = gather_constants(values.ravel(), donor_indices + offsets)

    weights = (distances < np.inf).cast(np.float64)
    if imputer.weights == "distance":
        # Donors at distance 0 take all of the weight.
        is_identical = distances <= 0
        inverses = 1 / distances.apply("Sqrt")
        weights = is_identical.take([0]).where(is_identical.cast(np.float64), inverses)
    weight_sums = weights.reduce("ReduceSum", keepdims=False)
    averages = (weights * donor_values).reduce("ReduceSum", keepdims=False) / weight_sums

    column_means = values.sum(axis=1) / np.maximum((~imputer._mask_fit_X).sum(axis=0), 1)
    return (weight_sums > 0).where(averages, gather_constants(column_means, column_indices))
