"""The kernel objects of `sklearn.gaussian_process.kernels`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.gaussian_process import kernels

from veronnx.convert.distances import compute_squared_distances
from veronnx.convert.graph import Value
from veronnx.convert.steps.numeric.algebra import (
    apply_affine,
    compute_squared_norms,
    raise_to_power,
)
from veronnx.convert.steps.numeric.named_kernels import (
    compute_named_kernel,
    compute_named_kernel_diagonal,
)
from veronnx.errors import UnsupportedModel

#: The values of a kernel, or its only value if it does not depend on the rows.
KernelValues = Value | float


@dataclass(frozen=True)
class KernelEvaluator:
    """Evaluates kernels in the type of `rows`."""

    rows: Value
    points: np.ndarray
    #: The type of the rows that the estimator receives, in which it computes dot products.
    input_dtype: np.dtype[Any]

    def compute_matrix(self, kernel: Any) -> Value:
        """Return `kernel(rows, points)`."""
        values = _combine_kernels(kernel, self._compute_elementary_matrix)
        if isinstance(values, Value):
            return values
        return apply_affine(self.rows, np.zeros_like(self.points).T, values)

    def compute_diagonal(self, kernel: Any) -> KernelValues:
        """Return `kernel.diag(rows)`, as [N, 1]."""
        return _combine_kernels(kernel, self._compute_elementary_diagonal)

    def _compute_elementary_matrix(self, kernel: Any) -> KernelValues:
        kernel_class = type(kernel)
        if kernel_class is kernels.WhiteKernel:
            return 0.0
        if kernel_class is kernels.DotProduct:
            rows = self.rows.cast(np.result_type(self.input_dtype, self.points.dtype))
            return (rows @ self.points.T).cast(self.rows.dtype) + float(kernel.sigma_0) ** 2
        if kernel_class is kernels.PairwiseKernel:
            parameters = _get_pairwise_parameters(kernel)
            return compute_named_kernel(self.rows, self.points, kernel.metric, parameters)
        if kernel_class in (kernels.RBF, kernels.Matern):
            scales = np.ravel(kernel.length_scale).astype(np.float64)
            squared_distances = compute_squared_distances(self.rows / scales, self.points / scales)
            return _apply_matern(squared_distances, getattr(kernel, "nu", np.inf))
        if kernel_class is kernels.RationalQuadratic:
            scale: float = 1 / (2 * kernel.alpha * kernel.length_scale**2)
            bases = compute_squared_distances(self.rows, self.points) * scale + 1
            return (bases.apply("Log") * -float(kernel.alpha)).apply("Exp")
        if kernel_class is kernels.ExpSineSquared:
            distances = compute_squared_distances(self.rows, self.points).apply("Sqrt")
            sines = (distances * (np.pi / float(kernel.periodicity))).apply("Sin")
            return (sines * sines * (-2 / float(kernel.length_scale) ** 2)).apply("Exp")
        raise UnsupportedModel(f"the kernel {kernel_class.__name__} is not supported")

    def _compute_elementary_diagonal(self, kernel: Any) -> KernelValues:
        if isinstance(kernel, kernels.WhiteKernel):
            return float(kernel.noise_level)
        if isinstance(kernel, kernels.DotProduct):
            return compute_squared_norms(self.rows) + float(kernel.sigma_0) ** 2
        if isinstance(kernel, kernels.PairwiseKernel):
            return compute_named_kernel_diagonal(
                self.rows, self.points.shape[1], kernel.metric, _get_pairwise_parameters(kernel)
            )
        return 1.0


def compute_kernel(rows: Value, points: Any, kernel: Any, parameters: Mapping[str, Any]) -> Value:
    """Like `compute_named_kernel`, for a `kernel` that is a name or a kernel object."""
    if isinstance(kernel, kernels.Kernel):
        return KernelEvaluator(rows, np.asarray(points), rows.dtype).compute_matrix(kernel)
    return compute_named_kernel(rows, points, kernel, parameters)


def _combine_kernels(
    kernel: Any, compute_elementary: Callable[[Any], KernelValues]
) -> KernelValues:
    """Evaluate the constants, sums, products and powers in `kernel`."""
    kernel_class = type(kernel)
    if kernel_class is kernels.ConstantKernel:
        return float(kernel.constant_value)
    if kernel_class is kernels.Exponentiation:
        base = _combine_kernels(kernel.kernel, compute_elementary)
        if isinstance(base, Value):
            return raise_to_power(base, kernel.exponent)
        return float(np.power(base, kernel.exponent))
    if kernel_class not in (kernels.Sum, kernels.Product):
        return compute_elementary(kernel)

    left = _combine_kernels(kernel.k1, compute_elementary)
    right = _combine_kernels(kernel.k2, compute_elementary)
    if kernel_class is kernels.Product:
        return left * right
    # Between different rows, the usual last term WhiteKernel is 0.
    return left if right == 0 else left + right


def _apply_matern(squared_distances: Value, nu: float) -> Value:
    """Apply the Matérn function, which for a half-integer `nu` is a polynomial times `exp`."""
    if nu == np.inf:
        return (squared_distances * -0.5).apply("Exp")
    if nu % 1 != 0.5:
        raise UnsupportedModel(f"Matern supports half-integer and infinite nu, not nu={nu}")

    exponents = squared_distances.apply("Sqrt") * -math.sqrt(2 * nu)
    degree = int(nu)
    coefficients = [
        (-2) ** power * math.comb(degree, power) / math.perm(2 * degree, power)
        for power in range(degree + 1)
    ]
    polynomial: KernelValues = coefficients.pop()
    for coefficient in reversed(coefficients):
        polynomial = exponents * polynomial + coefficient
    return exponents.apply("Exp") * polynomial


def _get_pairwise_parameters(kernel: Any) -> dict[str, Any]:
    return {"gamma": kernel.gamma, **(kernel.pairwise_kernels_kwargs or {})}
