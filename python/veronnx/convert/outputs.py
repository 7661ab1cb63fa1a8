"""What the converter of a predictor returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from veronnx.convert.graph import Value


@dataclass(frozen=True)
class Outputs:
    """The graph value of each method that an estimator has. N is the number of rows."""

    #: A classifier's `predict`, as int64 indices into `classes_`: [N], or [N, targets].
    class_indices: Value | None = None
    #: Any other `predict`: [N, targets] for a regressor, and int64 [N] for clusters and outliers.
    predictions: Value | None = None
    #: `predict_proba`: [N, classes], or one such matrix per target.
    probabilities: Value | list[Value] | None = None
    #: `decision_function`, or a booster's raw scores: [N, columns], and [N, 1] for a vector.
    decision_scores: Value | None = None
    #: `score_samples`: [N, 1].
    sample_scores: Value | None = None
    #: The second result of `predict(return_std=True)`: [N, targets].
    standard_deviations: Value | None = None
    #: The `transform` of a clusterer, or the distances of `kneighbors`: [N, columns].
    distances: Value | None = None
    #: The indices of `kneighbors`: int64 [N, neighbors].
    neighbor_indices: Value | None = None


def select_largest(scores: Value) -> Value:
    """Return the index of the largest score of each row, and the first in a tie, as [N]."""
    return scores.apply("ArgMax", axis=1, keepdims=0)


def expand_binary_probabilities(probabilities: Value) -> Value:
    """Convert the [N, 1] probabilities `p` of the second class to `[1 - p, p]`."""
    return probabilities.graph.concatenate([1 - probabilities, probabilities])


def create_classifier_outputs(
    probabilities: Sequence[Value], class_indices: Sequence[Value] | None = None
) -> Outputs:
    """Return the outputs of a classifier from the probabilities of each of its targets.

    The [N] `class_indices` of each target are by default those of its largest probability.
    """
    class_indices = class_indices or [select_largest(matrix) for matrix in probabilities]
    if len(probabilities) == 1:
        return Outputs(class_indices[0], probabilities=probabilities[0])
    columns = [indices.reshape(-1, 1) for indices in class_indices]
    return Outputs(columns[0].graph.concatenate(columns), probabilities=list(probabilities))
