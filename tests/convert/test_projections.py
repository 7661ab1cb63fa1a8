"""Conversion of projections and kernel samplers."""

import numpy as np
import pytest
from conversion import assert_converts
from numeric_data import (
    assert_fitted_converts,
    combine_with_dtypes,
    fit_estimator,
    generate_counts,
    generate_rows,
    generate_sparse_rows,
)
from sklearn import decomposition
from sklearn.cluster import FeatureAgglomeration
from sklearn.cross_decomposition import PLSSVD, PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.kernel_approximation import AdditiveChi2Sampler, RBFSampler, SkewedChi2Sampler
from sklearn.linear_model import Ridge
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.random_projection import GaussianRandomProjection, SparseRandomProjection

import veronnx


@pytest.mark.parametrize(
    ("transformer", "dtype"),
    combine_with_dtypes(
        [
            decomposition.PCA(3, whiten=True),
            decomposition.IncrementalPCA(2),
            decomposition.FastICA(2, max_iter=3),
            decomposition.FastICA(whiten=False, max_iter=3),
            decomposition.FactorAnalysis(2, max_iter=3),
            decomposition.SparsePCA(2, max_iter=2),
            GaussianRandomProjection(2),
            NeighborhoodComponentsAnalysis(2, max_iter=2),
            PLSSVD(1),
            FeatureAgglomeration(),
            FeatureAgglomeration(pooling_func=np.sum),
            FeatureAgglomeration(3, pooling_func=np.max),
            RBFSampler(n_components=5),
        ]
    ),
)
def test_projection_on_unseen_rows_matches(transformer, dtype):
    assert_fitted_converts(transformer, "multi_class", dtype)


@pytest.mark.full
@pytest.mark.parametrize(
    "transformer",
    [decomposition.TruncatedSVD(), SparseRandomProjection(3), AdditiveChi2Sampler()],
    ids=str,
)
def test_projection_with_sparse_rows_matches(transformer):
    assert_fitted_converts(transformer, "none", np.float64, generate_sparse_rows)


@pytest.mark.parametrize(
    "sampler", [AdditiveChi2Sampler(sample_steps=3), SkewedChi2Sampler(n_components=5)], ids=str
)
def test_chi2_sampler_with_counts_matches(sampler):
    assert_fitted_converts(sampler, "none", np.float32, generate_counts)


@pytest.mark.parametrize(
    "transformer",
    [
        LinearDiscriminantAnalysis(n_components=1),
        LinearDiscriminantAnalysis(solver="eigen"),
        PLSRegression(),
    ],
    ids=str,
)
def test_predictor_inside_pipeline_transforms(transformer):
    rows = generate_rows(0, np.float32)
    transformer = fit_estimator(transformer, rows, "multi_class")
    regressor = fit_estimator(Ridge(), transformer.transform(rows), "single_target")
    assert_converts(make_pipeline(transformer, regressor), rows, generate_rows(1, np.float32))


def test_pca_with_float64_components_promotes_float32_rows():
    pca = fit_estimator(decomposition.PCA(2), generate_rows(0), "none")
    rows = generate_rows(0, np.float32)
    assert_converts(pca, rows, generate_rows(1, np.float32), tolerance=1e-12)


@pytest.mark.parametrize(
    ("transformer", "message"),
    [
        (decomposition.NMF(2, max_iter=2), "no converter"),
        (FeatureAgglomeration(pooling_func=np.median), "pooling_func must"),
    ],
)
def test_transformer_without_closed_form_is_refused(transformer, message):
    rows = generate_counts(0)
    with pytest.raises(veronnx.UnsupportedModel, match=message):
        veronnx.to_onnx(fit_estimator(transformer, rows, "none"), rows)
