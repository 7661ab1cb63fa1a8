"""Gaussian process regression and classification."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor, _gpc

from veronnx.convert.dispatch import convert_predictor, register_predictor
from veronnx.convert.functions import compute_erf
from veronnx.convert.graph import Value
from veronnx.convert.outputs import Outputs, expand_binary_probabilities
from veronnx.convert.steps.numeric.algebra import apply_affine, compute_squared_norms
from veronnx.convert.steps.numeric.kernel_objects import KernelEvaluator
from veronnx.convert.steps.numeric.links import select_classes
from veronnx.convert.steps.numeric.precision import convert_in_sufficient_precision
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel


@register_predictor(GaussianProcessRegressor)
def convert_gaussian_process_regressor(regressor: Any, table: Table) -> Outputs:
    if not hasattr(regressor, "X_train_"):
        raise UnsupportedModel("predicting from the prior is not supported: call fit first")
    evaluator = _create_float64_evaluator(regressor, table)
    target_scales = regressor._y_train_std

    def convert_means(regressor: Any, matrix: Value) -> Outputs:
        kernel_values = replace(evaluator, rows=matrix).compute_matrix(regressor.kernel_)
        weights = regressor.alpha_ * target_scales
        return Outputs(predictions=apply_affine(kernel_values, weights, regressor._y_train_mean))

    kernel_values = evaluator.compute_matrix(regressor.kernel_)
    variances = _compute_posterior_variances(regressor, evaluator, kernel_values, 1)
    deviations = variances.apply("Relu").apply("Sqrt") * target_scales
    outputs = convert_in_sufficient_precision(convert_means, regressor, table)
    return replace(outputs, standard_deviations=deviations)


@register_predictor(GaussianProcessClassifier)
def convert_gaussian_process_classifier(classifier: Any, table: Table) -> Outputs:
    return convert_predictor(classifier.base_estimator_, table)


@register_predictor(_gpc._BinaryGaussianProcessClassifierLaplace)
def convert_binary_gaussian_process_classifier(classifier: Any, table: Table) -> Outputs:
    evaluator = _create_float64_evaluator(classifier, table)
    kernel_values = evaluator.compute_matrix(classifier.kernel_)
    means = apply_affine(kernel_values, classifier.y_train_ - classifier.pi_)
    variances = _compute_posterior_variances(classifier, evaluator, kernel_values, classifier.W_sr_)

    # The logistic function is approximated by a sum of error functions, each of which has a
    # closed-form integral against a normal density (Williams and Barber, 1998).
    slopes = _gpc.LAMBDAS.ravel()
    arguments = means / (variances * 2 + slopes**-2).apply("Sqrt")
    probabilities = apply_affine(compute_erf(arguments), _gpc.COEFS / 2, _gpc.COEFS.sum() / 2)
    return Outputs(
        class_indices=select_classes(means, 1),
        probabilities=expand_binary_probabilities(probabilities),
    )


def _create_float64_evaluator(process: Any, table: Table) -> KernelEvaluator:
    """A posterior variance is a small difference of large terms, and always needs float64."""
    return KernelEvaluator(
        table.to_matrix(np.float64), np.asarray(process.X_train_), table.float_dtype
    )


def _compute_posterior_variances(
    process: Any, evaluator: KernelEvaluator, kernel_values: Value, point_weights: Any
) -> Value:
    """Return `k(x, x) - |solve(L_, point_weights * kernel_values)|²` for each row `x`."""
    inverse_factor = solve_triangular(process.L_, np.eye(len(process.L_)), lower=True)
    explained = compute_squared_norms(kernel_values @ (inverse_factor * point_weights).T)
    return evaluator.compute_diagonal(process.kernel_) - explained
