"""The naive Bayes classifiers."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB

from veronnx.convert.dispatch import register_predictor
from veronnx.convert.graph import Value
from veronnx.convert.outputs import Outputs, select_largest
from veronnx.convert.steps.numeric.algebra import apply_affine
from veronnx.convert.steps.numeric.links import build_softmax_outputs
from veronnx.convert.steps.numeric.precision import (
    convert_in_sufficient_precision,
    register_matrix_predictor,
)
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel


@register_matrix_predictor(GaussianNB)
def convert_gaussian_bayes(classifier: GaussianNB, matrix: Value) -> Outputs:
    # A feature that is constant within a class has a tiny variance, and makes the scores so large
    # that their rounding shows in the probabilities. The operations are therefore scikit-learn's.
    variances = classifier.var_
    differences = matrix.reshape(0, 1, variances.shape[1]) - classifier.theta_
    terms = differences * differences / (2 * variances)
    distances = terms.reduce("ReduceSum", axis=2, keepdims=False)
    log_normalizers = -np.log(2 * np.pi * variances).sum(axis=1) / 2
    scores = log_normalizers - distances + np.log(classifier.class_prior_)
    probabilities = (scores - scores.reduce("ReduceLogSumExp")).apply("Exp")
    return Outputs(class_indices=select_largest(scores), probabilities=probabilities)


@register_matrix_predictor(MultinomialNB)
def convert_multinomial_bayes(classifier: MultinomialNB, matrix: Value) -> Outputs:
    return _build_linear_outputs(matrix, classifier.feature_log_prob_, classifier.class_log_prior_)


@register_matrix_predictor(ComplementNB)
def convert_complement_bayes(classifier: ComplementNB, matrix: Value) -> Outputs:
    return _build_linear_outputs(matrix, classifier.feature_log_prob_, np.zeros(1))


@register_predictor(BernoulliNB)
def convert_bernoulli_bayes(classifier: BernoulliNB, table: Table) -> Outputs:
    def convert_matrix(classifier: BernoulliNB, matrix: Value) -> Outputs:
        threshold = classifier.binarize
        if threshold is not None:
            comparison_dtype = np.result_type(table.float_dtype, threshold)
            matrix = (matrix.cast(comparison_dtype) > threshold).cast(matrix.dtype)
        absence_logs = np.log(1 - np.exp(classifier.feature_log_prob_))
        biases = classifier.class_log_prior_ + absence_logs.sum(axis=1)
        return _build_linear_outputs(matrix, classifier.feature_log_prob_ - absence_logs, biases)

    return convert_in_sufficient_precision(convert_matrix, classifier, table)


@register_matrix_predictor(CategoricalNB)
def convert_categorical_bayes(classifier: CategoricalNB, matrix: Value) -> Outputs:
    # scikit-learn rejects a category out of range. Here it selects one of the rows of NaN that
    # surround the rows of each feature.
    padded_blocks = [
        np.pad(_subtract_class_maxima(logs).T, [(1, 1), (0, 0)], constant_values=np.nan)
        for logs in classifier.feature_log_prob_
    ]
    block_lengths = np.array([len(block) for block in padded_blocks])
    categories = matrix.apply("Max", -1).apply("Min", block_lengths - 2).cast(np.int64)
    row_indices = categories + (np.cumsum(block_lengths) - block_lengths + 1)

    log_table = matrix.graph.add_constant(np.vstack(padded_blocks), matrix.dtype)
    logs = log_table.apply("Gather", row_indices, axis=0)
    sums = logs.reduce("ReduceSum", axis=1, keepdims=False)
    return build_softmax_outputs(sums + classifier.class_log_prior_)


def _build_linear_outputs(matrix: Value, weights: np.ndarray, biases: np.ndarray) -> Outputs:
    if not np.isfinite(weights).all():
        raise UnsupportedModel("infinite log-probabilities are not supported: set alpha above 0")
    scores = apply_affine(matrix, _subtract_class_maxima(weights).T, _subtract_class_maxima(biases))
    return build_softmax_outputs(scores)


def _subtract_class_maxima(logs: np.ndarray) -> Any:
    """Remove the part that all classes share, which would only add rounding errors to the sums."""
    return logs - logs.max(axis=0)
