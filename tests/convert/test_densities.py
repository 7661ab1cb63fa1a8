"""Conversion of naive Bayes, quadratic discriminants, mixtures and EllipticEnvelope."""

import numpy as np
import pytest
from conversion import assert_converts, run_on_veronnx
from numeric_data import (
    assert_fitted_converts,
    combine_with_dtypes,
    fit_estimator,
    generate_counts,
    generate_rows,
    generate_sparse_rows,
)
from sklearn.covariance import EllipticEnvelope
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB

import veronnx


@pytest.mark.parametrize(
    ("classifier", "generate", "dtype"),
    combine_with_dtypes(
        [
            (GaussianNB(priors=[0.2, 0.3, 0.5]), generate_rows),
            (MultinomialNB(), generate_counts),
            (ComplementNB(norm=True), generate_sparse_rows),
            (BernoulliNB(binarize=1), generate_counts),
            (CategoricalNB(min_categories=110), generate_counts),
            (QuadraticDiscriminantAnalysis(reg_param=0.1), generate_rows),
        ]
    ),
)
def test_generative_classifier_on_unseen_rows_matches(classifier, generate, dtype):
    assert_fitted_converts(classifier, "multi_class", dtype, generate)


@pytest.mark.parametrize("problem", ["binary", "multi_class"])
def test_quadratic_discriminant_with_raw_scores_matches(problem):
    assert_fitted_converts(QuadraticDiscriminantAnalysis(), problem, np.float64, raw_scores=True)


@pytest.mark.parametrize("threshold", [0.1, np.float64(0.1)], ids=repr)
def test_bernoulli_bayes_with_rows_on_threshold_matches(threshold):
    rows = generate_rows(0, np.float32)
    classifier = fit_estimator(BernoulliNB(binarize=threshold), rows, "binary")
    assert_converts(classifier, rows, np.full((1, 4), threshold, np.float32))


def test_gaussian_bayes_with_one_hot_float32_rows_matches():
    categories = np.arange(24) % 4
    rows = np.eye(4, dtype=np.float32)[categories]
    classifier = GaussianNB().fit(rows, categories // 2)
    assert_converts(classifier, rows, np.eye(4, dtype=np.float32)[::-1])


def test_categorical_bayes_with_category_out_of_range_returns_nan():
    rows = generate_counts(0, np.int64)
    model = veronnx.to_onnx(fit_estimator(CategoricalNB(), rows, "binary"), rows)
    _, probabilities = run_on_veronnx(model, [np.array([[4, 0, 0, 0], [0, -2, 0, 0]])])
    assert np.isnan(probabilities).all()


def test_multinomial_bayes_with_infinite_log_probabilities_is_refused():
    rows = np.eye(2)
    with np.errstate(divide="ignore"):
        classifier = MultinomialNB(alpha=0).fit(rows, [0, 1])
    with pytest.raises(veronnx.UnsupportedModel, match="alpha above 0"):
        veronnx.to_onnx(classifier, rows)


@pytest.mark.parametrize(
    ("mixture", "dtype"),
    combine_with_dtypes(
        [
            GaussianMixture(2),
            GaussianMixture(2, covariance_type="diag"),
            BayesianGaussianMixture(n_components=2, covariance_type="spherical"),
            BayesianGaussianMixture(n_components=2, covariance_type="tied"),
        ]
    ),
)
def test_mixture_with_score_samples_matches(mixture, dtype):
    assert_fitted_converts(mixture, "none", dtype, score_samples=True)


@pytest.mark.parametrize("seed", range(3))
def test_elliptic_envelope_with_training_row_on_boundary_converts(seed):
    # The 10th percentile of 31 distances is one of them.
    rows = generate_rows(seed)[:31]
    assert_converts(fit_estimator(EllipticEnvelope(), rows, "none"), rows, generate_rows(3))


def test_elliptic_envelope_with_score_samples_matches():
    detector = EllipticEnvelope(store_precision=False)
    assert_fitted_converts(detector, "none", np.float32, score_samples=True)
