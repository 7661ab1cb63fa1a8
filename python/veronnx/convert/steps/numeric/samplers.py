"""Feature maps whose dot products approximate a kernel."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from sklearn.kernel_approximation import AdditiveChi2Sampler, RBFSampler, SkewedChi2Sampler

from veronnx.convert.dispatch import register_transformer
from veronnx.convert.graph import Value
from veronnx.convert.steps.numeric.algebra import apply_affine
from veronnx.convert.steps.numeric.precision import promote_table
from veronnx.convert.table import Table

#: The default `sample_interval` of AdditiveChi2Sampler for each `sample_steps`.
_DEFAULT_SAMPLE_INTERVALS = {1: 0.8, 2: 0.5, 3: 0.4}


@register_transformer(RBFSampler)
def convert_rbf_sampler(sampler: RBFSampler, table: Table) -> Value:
    return _compute_fourier_features(sampler, promote_table(table, sampler.random_weights_))


@register_transformer(SkewedChi2Sampler)
def convert_skewed_chi2_sampler(sampler: SkewedChi2Sampler, table: Table) -> Value:
    logs = (table.to_matrix() + sampler.skewedness).apply("Log")
    dtype = np.result_type(logs.dtype, sampler.random_weights_.dtype)
    return _compute_fourier_features(sampler, logs.cast(dtype))


@register_transformer(AdditiveChi2Sampler)
def convert_additive_chi2_sampler(sampler: AdditiveChi2Sampler, table: Table) -> Value:
    interval = sampler.sample_interval
    if interval is None:
        interval = _DEFAULT_SAMPLE_INTERVALS[sampler.sample_steps]
    matrix = table.to_matrix()
    roots = (matrix * interval).apply("Sqrt")
    # All features of 0 are 0, for which the angle must be finite.
    base_angles = (matrix > 0).where(matrix, 1).apply("Log") * interval

    features = [roots]
    for frequency in range(1, sampler.sample_steps):
        amplitudes = roots * np.sqrt(2 / np.cosh(np.pi * frequency * interval))
        angles = base_angles * frequency
        features += [amplitudes * angles.apply("Cos"), amplitudes * angles.apply("Sin")]
    return table.graph.concatenate(features)


def _compute_fourier_features(sampler: Any, matrix: Value) -> Value:
    angles = apply_affine(matrix, sampler.random_weights_, sampler.random_offset_)
    return angles.apply("Cos") * math.sqrt(2 / sampler.n_components)
