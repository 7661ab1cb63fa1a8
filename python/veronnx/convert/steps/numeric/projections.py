"""Transformers that project rows onto learned or random components."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn import decomposition
from sklearn.cluster import FeatureAgglomeration
from sklearn.cross_decomposition import CCA, PLSSVD, PLSCanonical, PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from sklearn.random_projection import GaussianRandomProjection, SparseRandomProjection

from veronnx.convert.dispatch import register_transformer
from veronnx.convert.distances import to_dense_array
from veronnx.convert.graph import Value
from veronnx.convert.steps.numeric.precision import promote_table
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel

_EXTREMUM_OPERATORS = {
    **dict.fromkeys([np.amax, np.max], "ReduceMax"),
    **dict.fromkeys([np.amin, np.min], "ReduceMin"),
}


@register_transformer(
    decomposition.TruncatedSVD,
    GaussianRandomProjection,
    NeighborhoodComponentsAnalysis,
    SparseRandomProjection,
)
def convert_projection(transformer: Any, table: Table) -> Value:
    return _project_rows(table.to_matrix(), to_dense_array(transformer.components_).T)


@register_transformer(decomposition.IncrementalPCA, decomposition.PCA)
def convert_pca(pca: Any, table: Table) -> Value:
    # scikit-learn centers after the product, which determines the rounding errors.
    projected_mean: np.ndarray = pca.mean_.reshape(1, -1) @ pca.components_.T
    projections = _project_rows(table.to_matrix(), pca.components_.T) - projected_mean
    if not pca.whiten:
        return projections
    scales = np.sqrt(pca.explained_variance_)
    divisors: np.ndarray = np.maximum(scales, np.finfo(scales.dtype).eps)
    return projections / divisors


@register_transformer(decomposition.FastICA)
def convert_fast_ica(ica: decomposition.FastICA, table: Table) -> Value:
    if not ica.whiten:
        return _project_rows(table.to_matrix(), ica.components_.T)
    return _project_rows(_subtract_in_place(table.to_matrix(), ica.mean_), ica.components_.T)


@register_transformer(decomposition.FactorAnalysis)
def convert_factor_analysis(analysis: decomposition.FactorAnalysis, table: Table) -> Value:
    components = analysis.components_
    weighted_components = components / analysis.noise_variance_
    precision = np.eye(len(components)) + weighted_components @ components.T
    weights = np.linalg.solve(precision, weighted_components).T
    return _project_rows(_subtract_mean(table, analysis.mean_), weights)


@register_transformer(decomposition.MiniBatchSparsePCA, decomposition.SparsePCA)
def convert_sparse_pca(pca: Any, table: Table) -> Value:
    # The ridge regression of a row on the components is a linear function of the row.
    components = pca.components_.astype(np.float64)
    gram_matrix = components @ components.T + pca.ridge_alpha * np.eye(len(components))
    weights: np.ndarray = np.linalg.lstsq(gram_matrix, components, rcond=None)[0].T
    return _subtract_mean(table, pca.mean_) @ weights


@register_transformer(LinearDiscriminantAnalysis)
def convert_discriminant_projection(analysis: LinearDiscriminantAnalysis, table: Table) -> Value:
    is_centered = analysis.solver == "svd"
    matrix = _subtract_mean(table, analysis.xbar_) if is_centered else table.to_matrix()
    return _project_rows(matrix, analysis.scalings_[:, : analysis._max_components])


@register_transformer(CCA, PLSCanonical, PLSRegression)
def convert_pls_projection(pls: Any, table: Table) -> Value:
    centered = _subtract_in_place(table.to_matrix(), pls._x_mean)
    standardized = _promote_matrix(centered, pls._x_std) / pls._x_std
    return _project_rows(standardized.cast(centered.dtype), pls.x_rotations_)


@register_transformer(PLSSVD)
def convert_pls_svd(pls: PLSSVD, table: Table) -> Value:
    standardized: Value = (table.to_matrix(np.float64) - pls._x_mean) / pls._x_std
    return _project_rows(standardized, pls.x_weights_)


@register_transformer(FeatureAgglomeration)
def convert_feature_agglomeration(agglomeration: FeatureAgglomeration, table: Table) -> Value:
    labels = agglomeration.labels_
    is_member = labels[:, np.newaxis] == np.unique(labels)
    cluster_sizes: np.ndarray = is_member.sum(axis=0)
    function = agglomeration.pooling_func
    if function is np.mean:
        return _project_rows(table.to_matrix(np.float64), is_member) / cluster_sizes
    if function is np.sum:
        return _project_rows(table.to_matrix(), is_member)
    if function not in _EXTREMUM_OPERATORS:
        raise UnsupportedModel("pooling_func must be numpy.mean, sum, max or min")

    # Repeating the features of a smaller cluster does not change its extremum.
    indices = [np.resize(np.flatnonzero(mask), cluster_sizes.max()) for mask in is_member.T]
    clusters = table.to_matrix().take(indices)
    return clusters.reduce(_EXTREMUM_OPERATORS[function], axis=2, keepdims=False)


def _promote_matrix(matrix: Value, operand: np.ndarray) -> Value:
    return matrix.cast(np.result_type(matrix.dtype, operand.dtype))


def _project_rows(matrix: Value, weights: np.ndarray) -> Value:
    return _promote_matrix(matrix, weights) @ weights


def _subtract_mean(table: Table, mean: np.ndarray) -> Value:
    return promote_table(table, mean) - mean


def _subtract_in_place(matrix: Value, mean: np.ndarray) -> Value:
    """Round like NumPy's `matrix -= mean`."""
    return (_promote_matrix(matrix, mean) - mean).cast(matrix.dtype)
