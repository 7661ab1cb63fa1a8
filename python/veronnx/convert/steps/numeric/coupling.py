"""Pairwise coupling: class probabilities from the probabilities within each pair of classes.

This is the second method of Wu, Lin and Weng (2004), which minimizes the quadratic form `p·Qp` by
coordinate descent. libsvm stops long before it converges, so the same iteration is necessary.
The rows are on the last axis of all tensors, which makes each operation contiguous.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from veronnx.convert.graph import Value

_MIN_PAIR_PROBABILITY = 1e-7
_MIN_ITERATION_LIMIT = 100
#: Iteration stops once the gradient is within `_TOLERANCE / class_count` of the objective.
_TOLERANCE = 0.005


class _Iterate(NamedTuple):
    #: `p`: [classes, N].
    probabilities: Value
    #: `Qp`: [classes, N].
    gradient: Value
    #: `p·Qp`: [1, N].
    objective: Value
    #: Whether each row needs another iteration: [1, N].
    is_active: Value


def couple_probabilities(pair_probabilities: Value, class_count: int) -> Value:
    """Convert the [N, pairs] probabilities of each pair's first class to [N, classes]."""
    graph = pair_probabilities.graph
    clipped = pair_probabilities.apply("Clip", _MIN_PAIR_PROBABILITY, 1 - _MIN_PAIR_PROBABILITY)
    solver = _CouplingSolver(clipped.apply("Transpose", perm=[1, 0]), class_count)
    initial = solver.create_initial_iterate()

    def add_body(_iteration: Value, _condition: Value, *state: Value) -> list[Value]:
        updated = solver.update_iterate(_Iterate(*state))
        return [_is_any_row_active(updated), *updated]

    iteration_limit = max(_MIN_ITERATION_LIMIT, class_count)
    is_active = _is_any_row_active(initial)
    probabilities, *_ = graph.add_loop(iteration_limit, is_active, initial, add_body)
    return probabilities.apply("Transpose", perm=[1, 0])


def build_pair_indicators(class_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return two [pairs, classes] matrices that mark each pair's first and second class."""
    first_classes, second_classes = np.triu_indices(class_count, 1)
    identity = np.eye(class_count)
    return identity[first_classes], identity[second_classes]


class _CouplingSolver:
    """Holds the matrix `Q` of each row."""

    def __init__(self, first_probabilities: Value, class_count: int) -> None:
        graph = first_probabilities.graph
        second_probabilities = 1 - first_probabilities
        losses = graph.concatenate([second_probabilities, first_probabilities], axis=0)
        class_indicators = np.vstack(build_pair_indicators(class_count)).T
        self._diagonal = graph.add_constant(class_indicators, losses.dtype) @ (losses * losses)
        off_diagonal = -first_probabilities * second_probabilities
        elements = graph.concatenate([self._diagonal, off_diagonal], axis=0)

        element_indices = np.diag(np.arange(class_count))
        first, second = np.triu_indices(class_count, 1)
        pair_indices = class_count + np.arange(len(first))
        element_indices[first, second] = element_indices[second, first] = pair_indices

        self._class_count = class_count
        self._matrix = elements.take(element_indices, axis=0)
        self._matrix_rows = [elements.take(indices, axis=0) for indices in element_indices]
        self._pivots = [self._diagonal.take([index], axis=0) for index in range(class_count)]

    def create_initial_iterate(self) -> _Iterate:
        return self._evaluate_objective(self._diagonal * 0 + 1 / self._class_count)

    def update_iterate(self, iterate: _Iterate) -> _Iterate:
        """Update each class once. The probabilities are divided by their sum only at the end."""
        probabilities, gradient, objective, is_active = iterate
        total = probabilities.graph.add_constant(1, probabilities.dtype)
        increments = []
        for index, matrix_row in enumerate(self._matrix_rows):
            derivative = gradient.take([index], axis=0)
            scaled_objective = objective / total
            increment = (scaled_objective - derivative) / self._pivots[index]
            increments.append(increment)
            total += increment
            if index + 1 < self._class_count:
                objective += increment * (scaled_objective + derivative)
                gradient += increment * matrix_row

        updated = (probabilities + total.graph.concatenate(increments, axis=0)) / total
        return self._evaluate_objective(is_active.where(updated, probabilities))

    def _evaluate_objective(self, probabilities: Value) -> _Iterate:
        gradient = (self._matrix * probabilities).reduce("ReduceSum", axis=1, keepdims=False)
        objective = (probabilities * gradient).reduce("ReduceSum", axis=0)
        error = (gradient - objective).apply("Abs").reduce("ReduceMax", axis=0)
        return _Iterate(probabilities, gradient, objective, error >= _TOLERANCE / self._class_count)


def _is_any_row_active(iterate: _Iterate) -> Value:
    return iterate.is_active.cast(np.float32).apply("ReduceSum", keepdims=0) > 0
