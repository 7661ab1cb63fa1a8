"""Estimators that score a row by its Mahalanobis distances to Gaussian components."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.covariance import EllipticEnvelope
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture

from veronnx.convert.graph import Value
from veronnx.convert.outputs import Outputs, select_largest
from veronnx.convert.steps.numeric.algebra import apply_affine, compute_quadratic_forms
from veronnx.convert.steps.numeric.links import (
    build_softmax_outputs,
    compute_softmax,
    select_outlier_labels,
)
from veronnx.convert.steps.numeric.precision import register_matrix_predictor


@register_matrix_predictor(QuadraticDiscriminantAnalysis)
def convert_quadratic_discriminant(classifier: Any, matrix: Value) -> Outputs:
    scalings = np.array(classifier.scalings_, np.float64)
    whitenings = np.array(classifier.rotations_) / np.sqrt(2 * scalings[:, np.newaxis])
    log_weights = np.log(classifier.priors_) - np.log(scalings).sum(axis=1) / 2

    # Centering avoids cancellation for rows far from the origin.
    center = classifier.means_.mean(axis=0).astype(matrix.dtype)
    distances = _compute_whitened_distances(matrix - center, classifier.means_ - center, whitenings)
    scores = log_weights - distances
    decision_scores = scores.take([1]) - scores.take([0]) if len(scalings) == 2 else scores
    return replace(build_softmax_outputs(scores), decision_scores=decision_scores)


@register_matrix_predictor(BayesianGaussianMixture, GaussianMixture)
def convert_gaussian_mixture(mixture: Any, matrix: Value) -> Outputs:
    scores = _compute_mixture_distances(mixture, matrix) * -0.5 + _compute_peak_scores(mixture)
    return Outputs(
        predictions=select_largest(scores),
        probabilities=compute_softmax(scores),
        sample_scores=scores.reduce("ReduceLogSumExp"),
    )


@register_matrix_predictor(EllipticEnvelope)
def convert_elliptic_envelope(detector: EllipticEnvelope, matrix: Value) -> Outputs:
    sample_scores = compute_quadratic_forms(matrix - detector.location_, -detector.get_precision())
    scores = sample_scores - detector.offset_
    return Outputs(
        predictions=select_outlier_labels(scores >= 0),
        decision_scores=scores,
        sample_scores=sample_scores,
    )


def _compute_whitened_distances(matrix: Value, means: np.ndarray, whitenings: np.ndarray) -> Value:
    """Return `|(row - means[k]) @ whitenings[k]|²` for each row and each component `k`."""
    component_count, _, rank = whitenings.shape
    biases = -np.einsum("kf,kfr->kr", means, whitenings, dtype=np.float64)
    whitened = apply_affine(matrix, np.hstack(list(whitenings)), biases)
    return whitened.reshape(0, component_count, rank).reduce("ReduceSumSquare", 2, keepdims=False)


def _compute_mixture_distances(mixture: Any, matrix: Value) -> Value:
    means = mixture.means_
    component_count, feature_count = means.shape
    factors = mixture.precisions_cholesky_
    if mixture.covariance_type in ("full", "tied"):
        whitenings = np.broadcast_to(factors, (component_count, feature_count, feature_count))
        return _compute_whitened_distances(matrix, means, whitenings)

    # These terms cancel, so they are added in scikit-learn's order to round as they do there.
    precisions = np.broadcast_to(factors.reshape(component_count, -1) ** 2, means.shape)
    linear_terms = np.sum(means**2 * precisions, axis=1) - matrix @ (2 * means * precisions).T
    distances: Value = linear_terms + (matrix * matrix) @ precisions.T
    return distances


def _compute_peak_scores(mixture: Any) -> np.ndarray:
    """Return the weighted log-density of each component at its mean."""
    centered_mixture = copy.copy(mixture)
    centered_mixture.means_ = np.zeros(mixture.means_.shape)
    scores: np.ndarray = centered_mixture._estimate_weighted_log_prob(centered_mixture.means_[:1])
    return scores
