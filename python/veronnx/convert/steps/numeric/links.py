"""Converts scores to classes and probabilities."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from veronnx.convert.graph import Value
from veronnx.convert.outputs import Outputs, expand_binary_probabilities, select_largest


def compute_sigmoid(margins: Value) -> Value:
    """Return the logistic function, whose operator onnxruntime rounds to 0 for small results."""
    return 1 / ((-margins).apply("Exp") + 1)


def compute_softmax(scores: Value) -> Value:
    return scores.apply("Softmax", axis=1)


def build_softmax_outputs(scores: Value) -> Outputs:
    """Return the outputs of a classifier whose `scores` are unnormalized log-probabilities."""
    return Outputs(class_indices=select_largest(scores), probabilities=compute_softmax(scores))


def compute_binary_probabilities(margins: Value, estimator_dtype: npt.DTypeLike) -> Value:
    """Return `[1 - p, p]` for the logistic function `p` of the [N, 1] `margins`.

    `estimator_dtype` is the type in which the estimator subtracts `p` from 1.
    """
    if margins.dtype == np.float32 and estimator_dtype != np.float32:
        # Subtracting in float32 would lose digits that the estimator keeps.
        return compute_sigmoid(margins * [-1, 1])
    return expand_binary_probabilities(compute_sigmoid(margins))


def normalize_probabilities(weights: Value, class_count: int) -> Value:
    """Divide each row of `weights` by its sum. A row of zeros becomes uniform."""
    sums = weights.reduce("ReduceSum")
    return (sums <= 0).where(1 / class_count, weights / sums)


def select_classes(scores: Value, column_count: int) -> Value:
    """Return the class indices of `scores`. A single column is the margin of the second class."""
    if column_count > 1:
        return select_largest(scores)
    return (scores > 0).cast(np.int64).reshape(-1)


def select_outlier_labels(is_inlier: Value) -> Value:
    """Convert the boolean [N, 1] `is_inlier` to the [N] labels 1 and -1."""
    labels = is_inlier.graph.add_constant([-1, 1], np.int64)
    return labels.apply("Gather", is_inlier.cast(np.int64).reshape(-1), axis=0)
