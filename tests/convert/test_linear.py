"""Conversion of linear models."""

import numpy as np
import pytest
from conversion import assert_converts, run_on_onnxruntime
from numeric_data import (
    DTYPES,
    assert_fitted_converts,
    combine_with_dtypes,
    fit_estimator,
    generate_rows,
    generate_sparse_rows,
)
from sklearn import linear_model
from sklearn.cross_decomposition import CCA, PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.svm import LinearSVC, LinearSVR

import veronnx


@pytest.mark.parametrize(
    ("regressor", "problem", "dtype"),
    combine_with_dtypes(
        [
            (linear_model.LinearRegression(fit_intercept=False), "multi_target"),
            (linear_model.Lasso(0.1), "single_target"),
            (linear_model.SGDRegressor(average=True), "single_target"),
            (linear_model.PoissonRegressor(), "positive_target"),
            (linear_model.TweedieRegressor(power=0), "single_target"),
            (LinearSVR(), "single_target"),
            (PLSRegression(), "multi_target"),
            (CCA(1), "single_target"),
        ]
    ),
)
def test_linear_regressor_on_unseen_rows_matches(regressor, problem, dtype):
    assert_fitted_converts(regressor, problem, dtype)


@pytest.mark.parametrize(
    "regressor",
    [
        linear_model.BayesianRidge(),
        linear_model.ARDRegression(threshold_lambda=5),
        linear_model.ARDRegression(threshold_lambda=1e-9),
    ],
    ids=str,
)
def test_bayesian_regressor_with_return_std_matches(regressor):
    assert_fitted_converts(regressor, "single_target", np.float32, return_std=True)


@pytest.mark.parametrize(
    ("classifier", "problem", "dtype"),
    combine_with_dtypes(
        [
            (linear_model.LogisticRegression(solver="liblinear"), "binary"),
            (linear_model.LogisticRegression(), "multi_class"),
            (linear_model.SGDClassifier("log_loss", alpha=0.1), "binary"),
            (linear_model.SGDClassifier("log_loss"), "multi_class"),
            (linear_model.SGDClassifier("modified_huber"), "binary"),
            (linear_model.SGDClassifier("modified_huber"), "multi_class"),
            (linear_model.SGDClassifier(), "binary"),
            (linear_model.RidgeClassifier(), "binary"),
            (LinearSVC(fit_intercept=False), "multi_class"),
            (LinearDiscriminantAnalysis(), "binary"),
        ]
    ),
)
def test_linear_classifier_on_unseen_rows_matches(classifier, problem, dtype):
    assert_fitted_converts(classifier, problem, dtype)


@pytest.mark.parametrize("problem", ["binary", "multi_class"])
def test_logistic_regression_with_raw_scores_returns_margins(problem):
    assert_fitted_converts(linear_model.LogisticRegression(), problem, np.float32, raw_scores=True)


def test_ridge_classifier_with_multiple_labels_matches():
    assert_fitted_converts(linear_model.RidgeClassifier(), "multi_label", np.float64)


def test_sgd_one_class_svm_with_score_samples_matches():
    assert_fitted_converts(linear_model.SGDOneClassSVM(), "none", np.float64, score_samples=True)


@pytest.mark.parametrize("problem", ["binary", "multi_class"])
def test_logistic_regression_with_sparse_coefficients_matches(problem):
    rows = generate_sparse_rows(0)
    classifier = fit_estimator(linear_model.LogisticRegression(), rows, problem).sparsify()
    assert_converts(classifier, rows, generate_sparse_rows(1))


@pytest.mark.parametrize("dtype", DTYPES)
def test_small_probability_on_onnxruntime_keeps_relative_precision(dtype):
    rows = generate_rows(0, dtype)
    classifier = fit_estimator(linear_model.LogisticRegression(), rows, "binary")
    direction = classifier.coef_ / np.sum(classifier.coef_**2)
    distant_rows = (direction * [[-20], [-60]]).astype(dtype)

    _, probabilities = run_on_onnxruntime(veronnx.to_onnx(classifier, rows), [distant_rows])
    np.testing.assert_allclose(probabilities, classifier.predict_proba(distant_rows), rtol=1e-4)


@pytest.mark.parametrize(("offset", "expected_dtype"), [(0, np.float32), (1e5, np.float64)])
def test_float64_coefficients_on_float32_rows_promote_only_if_terms_cancel(offset, expected_dtype):
    rows = generate_rows(0) + offset
    regressor = fit_estimator(linear_model.Ridge(), rows, "single_target")
    float32_rows = rows.astype(np.float32)

    model = assert_converts(regressor, float32_rows, generate_rows(1, np.float32) + offset)
    assert run_on_onnxruntime(model, [float32_rows])[0].dtype == expected_dtype
