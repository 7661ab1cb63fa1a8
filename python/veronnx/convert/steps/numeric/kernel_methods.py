"""Estimators that apply a linear map to the kernel values between a row and the training rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.decomposition import KernelPCA
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import KernelCenterer

from veronnx.convert.dispatch import register_transformer
from veronnx.convert.graph import Value
from veronnx.convert.outputs import Outputs
from veronnx.convert.steps.numeric.algebra import apply_affine
from veronnx.convert.steps.numeric.kernel_objects import compute_kernel
from veronnx.convert.steps.numeric.precision import promote_table, register_matrix_predictor
from veronnx.convert.table import Table


@register_matrix_predictor(KernelRidge)
def convert_kernel_ridge(regressor: KernelRidge, matrix: Value) -> Outputs:
    kernel_values = _compute_training_kernel(regressor, matrix, regressor.gamma)
    return Outputs(predictions=apply_affine(kernel_values, regressor.dual_coef_))


@register_transformer(KernelPCA)
def convert_kernel_pca(pca: KernelPCA, table: Table) -> Value:
    kernel_values = _compute_training_kernel(pca, promote_table(table, pca.X_fit_), pca.gamma_)
    roots = np.sqrt(pca.eigenvalues_.astype(np.float64))
    weights = pca.eigenvectors_ / np.where(roots == 0, np.inf, roots)

    # Centering the kernel values is linear, so it is part of the weights and the biases.
    centerer = pca._centerer
    biases = (centerer.K_fit_all_ - centerer.K_fit_rows_.astype(np.float64)) @ weights
    return apply_affine(kernel_values, weights - weights.mean(axis=0), biases)


@register_transformer(KernelCenterer)
def convert_kernel_centerer(centerer: KernelCenterer, table: Table) -> Value:
    kernel_values = table.to_matrix()
    row_means = kernel_values.reduce("ReduceSum") / table.width
    centered: Value = kernel_values - centerer.K_fit_rows_ - row_means + centerer.K_fit_all_
    return centered


@register_transformer(Nystroem)
def convert_nystroem(sampler: Nystroem, table: Table) -> Value:
    points = sampler.components_
    matrix = promote_table(table, points)
    kernel_values = compute_kernel(matrix, points, sampler.kernel, sampler._get_kernel_params())
    return kernel_values.apply("MatMul", sampler.normalization_.T)


def _compute_training_kernel(estimator: Any, matrix: Value, gamma: float | None) -> Value:
    parameters = {"gamma": gamma, "coef0": estimator.coef0, "degree": estimator.degree}
    return compute_kernel(matrix, estimator.X_fit_, estimator.kernel, parameters)
