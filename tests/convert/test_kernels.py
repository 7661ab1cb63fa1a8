"""Conversion of Gaussian processes and other kernel methods."""

import numpy as np
import pytest
from numeric_data import (
    assert_fitted_converts,
    combine_with_dtypes,
    fit_estimator,
    generate_counts,
    generate_kernel_rows,
    generate_rows,
)
from sklearn.decomposition import KernelPCA
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor, kernels
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import KernelCenterer

import veronnx


@pytest.mark.parametrize(
    "kernel",
    ["additive_chi2", "chi2", "cosine", "laplacian", "linear", "poly", "rbf", "sigmoid"],
)
def test_kernel_ridge_with_named_kernel_matches(kernel):
    regressor = KernelRidge(kernel=kernel, gamma=0.3, degree=2.5)
    assert_fitted_converts(regressor, "multi_target", np.float64, generate_counts)


@pytest.mark.parametrize(
    ("estimator", "dtype"),
    combine_with_dtypes(
        [
            KernelRidge(kernel=kernels.Matern()),
            KernelPCA(3, kernel="rbf"),
            Nystroem("poly", n_components=5, degree=2),
        ]
    ),
)
def test_kernel_method_on_unseen_rows_matches(estimator, dtype):
    assert_fitted_converts(estimator, "single_target", dtype)


@pytest.mark.full
@pytest.mark.parametrize(
    "estimator",
    [KernelCenterer(), KernelPCA(2, kernel="precomputed"), KernelRidge(kernel="precomputed")],
    ids=str,
)
def test_kernel_method_with_precomputed_kernel_matches(estimator):
    assert_fitted_converts(estimator, "single_target", np.float64, generate_kernel_rows)


@pytest.mark.parametrize(
    "kernel",
    [
        2.0 * kernels.RBF([1, 2, 3, 4]) + kernels.WhiteKernel(0.3),
        kernels.Matern(2, nu=0.5) + kernels.Matern(nu=2.5) * kernels.Matern(3, nu=3.5),
        kernels.RationalQuadratic(2, 0.7) * kernels.ExpSineSquared(2, 50),
        kernels.DotProduct(0.5) ** 2,
        kernels.ConstantKernel(2) ** 2 + kernels.WhiteKernel(),
        kernels.PairwiseKernel(0.5, metric="poly") + kernels.PairwiseKernel(metric="cosine"),
    ],
    ids=str,
)
def test_gaussian_process_regressor_with_return_std_matches(kernel):
    regressor = GaussianProcessRegressor(kernel, alpha=0.5, optimizer=None, normalize_y=True)
    assert_fitted_converts(regressor, "multi_target", np.float64, return_std=True, tolerance=1e-9)


@pytest.mark.full
@pytest.mark.parametrize("problem", ["single_target", "multi_target"])
def test_gaussian_process_regressor_with_float32_rows_matches(problem):
    regressor = GaussianProcessRegressor(alpha=0.1, optimizer=None)
    assert_fitted_converts(regressor, problem, np.float32, return_std=True)


@pytest.mark.parametrize(
    ("problem", "multi_class"),
    [
        ("binary", "one_vs_rest"),
        pytest.param("multi_class", "one_vs_rest", marks=pytest.mark.full),
        pytest.param("multi_class", "one_vs_one", marks=pytest.mark.full),
    ],
)
def test_gaussian_process_classifier_on_unseen_rows_matches(problem, multi_class):
    classifier = GaussianProcessClassifier(multi_class=multi_class, optimizer=None)
    assert_fitted_converts(classifier, problem, np.float32)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (GaussianProcessRegressor(kernels.Matern(nu=1), optimizer=None), "nu=1"),
        (KernelRidge(kernel=np.dot), "kernel="),
    ],
)
def test_kernel_method_with_unsupported_kernel_is_refused(estimator, message):
    rows = generate_rows(0)
    with pytest.raises(veronnx.UnsupportedModel, match=message):
        veronnx.to_onnx(fit_estimator(estimator, rows, "single_target"), rows)
