"""Conversion of support vector machines."""

import numpy as np
import pytest
from conversion import assert_converts
from numeric_data import (
    DTYPES,
    assert_fitted_converts,
    combine_with_dtypes,
    fit_estimator,
    generate_kernel_rows,
    generate_rows,
    generate_sparse_rows,
    list_operators,
)
from sklearn.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

import veronnx


@pytest.mark.parametrize(
    ("svm", "problem", "dtype"),
    combine_with_dtypes(
        [
            (SVC(), "binary"),
            (SVC(kernel="linear"), "multi_class"),
            (SVC(kernel="poly", degree=5, coef0=1), "multi_class"),
            (SVC(break_ties=True), "ten_classes"),
            (SVC(kernel="linear", probability=True), "multi_class"),
            (NuSVC(nu=0.2, kernel="sigmoid", decision_function_shape="ovo"), "multi_class"),
            (SVC(probability=True), "binary"),
            (SVR(epsilon=100), "single_target"),
            (SVR(), "single_target"),
            (NuSVR(kernel="linear"), "single_target"),
        ]
    ),
)
def test_svm_on_unseen_rows_matches(svm, problem, dtype):
    assert_fitted_converts(svm, problem, dtype)


def test_svc_with_probabilities_and_raw_scores_returns_decisions():
    assert_fitted_converts(SVC(probability=True), "binary", np.float32, raw_scores=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_one_class_svm_with_score_samples_matches(dtype):
    assert_fitted_converts(OneClassSVM(), "none", dtype, score_samples=True)


@pytest.mark.full
@pytest.mark.parametrize(
    ("svm", "dtype"), [(SVC(), np.float32), (SVC(kernel="linear"), np.float64), (SVR(), np.float64)]
)
def test_svm_with_sparse_training_rows_matches(svm, dtype):
    assert_fitted_converts(svm, "multi_class", dtype, generate_sparse_rows)


@pytest.mark.full
def test_svc_with_precomputed_kernel_matches():
    svm = SVC(kernel="precomputed", probability=True)
    assert_fitted_converts(svm, "multi_class", np.float32, generate_kernel_rows)


def test_svc_with_float64_rows_has_float64_precision():
    svm = SVC(probability=True)
    assert_fitted_converts(svm, "multi_class", np.float64, tolerance=1e-11)


def test_svc_with_well_conditioned_float32_rows_uses_svm_operator():
    rows = generate_rows(0, np.float32)
    model = veronnx.to_onnx(fit_estimator(SVC(), rows, "binary"), rows)
    assert "SVMClassifier" in list_operators(model)


def test_svr_with_cancelling_polynomial_terms_avoids_svm_operator():
    rows = generate_rows(0, np.float32) + 3
    regressor = fit_estimator(SVR(kernel="poly"), rows, "single_target")
    model = assert_converts(regressor, rows, generate_rows(1, np.float32) + 3)
    assert "SVMRegressor" not in list_operators(model)


def test_svr_with_distant_clusters_avoids_cancellation():
    offsets = np.resize([0, 1e8], (40, 1))
    rows = generate_rows(0) + offsets
    regressor = fit_estimator(SVR(gamma=0.5), rows, "single_target")
    assert_converts(regressor, rows, generate_rows(1) + offsets)


def test_svc_with_callable_kernel_is_refused():
    rows = generate_rows(0)
    classifier = fit_estimator(SVC(kernel=np.inner), rows, "binary")
    with pytest.raises(veronnx.UnsupportedModel, match="callable kernel"):
        veronnx.to_onnx(classifier, rows)
