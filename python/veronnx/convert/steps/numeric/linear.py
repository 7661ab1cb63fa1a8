"""Linear regressors, classifiers and outlier detectors."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn._loss.link import IdentityLink, LogLink
from sklearn.cross_decomposition import CCA, PLSCanonical, PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.svm import LinearSVC, LinearSVR

from veronnx.convert.graph import Value
from veronnx.convert.outputs import Outputs, expand_binary_probabilities
from veronnx.convert.steps.numeric.algebra import apply_affine, compute_quadratic_forms
from veronnx.convert.steps.numeric.links import (
    compute_binary_probabilities,
    compute_sigmoid,
    compute_softmax,
    normalize_probabilities,
    select_classes,
    select_outlier_labels,
)
from veronnx.convert.steps.numeric.precision import register_matrix_predictor
from veronnx.errors import UnsupportedModel


def _list_linear_models(*class_names: str) -> list[type]:
    """Return those of `class_names` that the installed version of scikit-learn has."""
    return [getattr(linear_model, name) for name in class_names if hasattr(linear_model, name)]


@register_matrix_predictor(
    linear_model.ElasticNet,
    linear_model.ElasticNetCV,
    linear_model.HuberRegressor,
    linear_model.Lars,
    linear_model.LassoCV,
    linear_model.LinearRegression,
    linear_model.MultiTaskElasticNetCV,
    linear_model.MultiTaskLassoCV,
    linear_model.OrthogonalMatchingPursuit,
    linear_model.OrthogonalMatchingPursuitCV,
    linear_model.QuantileRegressor,
    linear_model.Ridge,
    linear_model.RidgeCV,
    linear_model.SGDRegressor,
    linear_model.TheilSenRegressor,
    LinearSVR,
    *_list_linear_models("PassiveAggressiveRegressor"),
)
def convert_linear_regressor(regressor: Any, matrix: Value) -> Outputs:
    return Outputs(predictions=_compute_scores(regressor, matrix))


@register_matrix_predictor(CCA, PLSCanonical, PLSRegression)
def convert_pls_regressor(regressor: Any, matrix: Value) -> Outputs:
    return Outputs(predictions=_compute_scores(regressor, matrix - regressor._x_mean))


@register_matrix_predictor(
    linear_model.GammaRegressor, linear_model.PoissonRegressor, linear_model.TweedieRegressor
)
def convert_generalized_linear_regressor(regressor: Any, matrix: Value) -> Outputs:
    link = regressor._base_loss.link
    if not isinstance(link, IdentityLink | LogLink):
        raise UnsupportedModel(f"the link {type(link).__name__} is not supported")
    scores = _compute_scores(regressor, matrix)
    return Outputs(predictions=scores.apply("Exp") if isinstance(link, LogLink) else scores)


@register_matrix_predictor(linear_model.ARDRegression, linear_model.BayesianRidge)
def convert_bayesian_regressor(regressor: Any, matrix: Value) -> Outputs:
    covariance = regressor.sigma_
    if isinstance(regressor, linear_model.ARDRegression):
        # `sigma_` has no rows and columns for the pruned features.
        is_retained = regressor.lambda_ < regressor.threshold_lambda
        covariance = np.zeros((len(is_retained), len(is_retained)))
        covariance[np.ix_(is_retained, is_retained)] = regressor.sigma_

    centered = matrix.cast(np.float64) - regressor.X_offset_
    variances = compute_quadratic_forms(centered, covariance) + 1 / regressor.alpha_
    return Outputs(
        predictions=_compute_scores(regressor, matrix), standard_deviations=variances.apply("Sqrt")
    )


@register_matrix_predictor(
    linear_model.Perceptron, LinearSVC, *_list_linear_models("PassiveAggressiveClassifier")
)
def convert_margin_classifier(classifier: Any, matrix: Value) -> Outputs:
    return _build_margin_outputs(classifier, _compute_scores(classifier, matrix))


@register_matrix_predictor(linear_model.RidgeClassifier, linear_model.RidgeClassifierCV)
def convert_ridge_classifier(classifier: Any, matrix: Value) -> Outputs:
    scores = _compute_scores(classifier, matrix)
    if classifier._label_binarizer.y_type_.startswith("multilabel"):
        return Outputs(class_indices=(scores > 0).cast(np.int64), decision_scores=scores)
    return _build_margin_outputs(classifier, scores)


@register_matrix_predictor(linear_model.LogisticRegression, LinearDiscriminantAnalysis)
def convert_logistic_classifier(classifier: Any, matrix: Value) -> Outputs:
    scores = _compute_scores(classifier, matrix)
    if len(classifier.classes_) == 2:
        probabilities = compute_binary_probabilities(scores, classifier.coef_.dtype)
    else:
        probabilities = compute_softmax(scores)
    return replace(_build_margin_outputs(classifier, scores), probabilities=probabilities)


@register_matrix_predictor(linear_model.SGDClassifier)
def convert_sgd_classifier(classifier: Any, matrix: Value) -> Outputs:
    scores = _compute_scores(classifier, matrix)
    probabilities = _compute_sgd_probabilities(classifier, scores)
    return replace(_build_margin_outputs(classifier, scores), probabilities=probabilities)


@register_matrix_predictor(linear_model.SGDOneClassSVM)
def convert_sgd_one_class_svm(detector: Any, matrix: Value) -> Outputs:
    scores = apply_affine(matrix, detector.coef_.T, -detector.offset_)
    return Outputs(
        predictions=select_outlier_labels(scores >= 0),
        decision_scores=scores,
        sample_scores=scores + detector.offset_,
    )


def _compute_scores(estimator: Any, matrix: Value) -> Value:
    return apply_affine(matrix, estimator.coef_.T, estimator.intercept_)


def _build_margin_outputs(classifier: Any, scores: Value) -> Outputs:
    class_count = len(classifier.classes_)
    class_indices = select_classes(scores, class_count if class_count > 2 else 1)
    return Outputs(class_indices=class_indices, decision_scores=scores)


def _compute_sgd_probabilities(classifier: Any, scores: Value) -> Value | None:
    class_count = len(classifier.classes_)
    if classifier.loss == "log_loss":
        if class_count == 2:
            return compute_binary_probabilities(scores, classifier.coef_.dtype)
        return normalize_probabilities(compute_sigmoid(scores), class_count)
    if classifier.loss == "modified_huber":
        weights = (scores.apply("Clip", -1, 1) + 1) * 0.5
        if class_count == 2:
            return expand_binary_probabilities(weights)
        return normalize_probabilities(weights, class_count)
    return None
