"""Compares a converted model with the methods of its estimator."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from veronnx.convert.model_outputs import ModelOutput
from veronnx.data_sets import build_input_feeds
from veronnx.metric import compare
from veronnx.session import InferenceSession

#: Two scores that differ by at most this many rounding errors tie.
_TIE_ULPS = 16


class ModelComparator:
    """Runs a model whose outputs are `outputs`."""

    def __init__(self, model: onnx.ModelProto, outputs: Sequence[ModelOutput]) -> None:
        self._model = model
        self._outputs = outputs
        self._session = InferenceSession(model.SerializeToString())

    def run_model(self, rows: Any) -> list[Any]:
        results = [self._session.run(None, feed) for feed in build_input_feeds(self._model, rows)]
        if len(results) == 1:
            return results[0]
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    def run_estimator(self, rows: Any) -> list[Any]:
        # An estimator with copy=False overwrites its input.
        return [output.evaluate(copy.deepcopy(rows)) for output in self._outputs]

    def find_difference(self, actual: list[Any], expected: list[Any]) -> str | None:
        """Describe the first output that differs by the validator's default criterion."""
        names = [output.name for output in self._outputs]
        if names == ["label", "probabilities"]:
            actual = [_resolve_rounded_ties(actual, expected), actual[1]]
        elif names[:2] == ["label", "scores"] and actual[1].shape[1] == 1:
            # An outlier detector's score competes with 0.
            tie_outputs = [
                [labels, np.column_stack([scores, np.zeros_like(scores)])]
                for labels, scores, *_ in (actual, expected)
            ]
            actual = [_resolve_rounded_ties(*tie_outputs), *actual[1:]]
        for output, actual_value, expected_value in zip(
            self._outputs, actual, expected, strict=True
        ):
            if isinstance(actual_value, list):
                comparison = compare(tuple(expected_value), tuple(actual_value))
            else:
                comparison = compare(
                    _to_comparable(expected_value),
                    actual_value,
                    absolute_tolerance=_get_absolute_tolerance(output, actual_value),
                )
            if not comparison:
                return f"output '{output.name}': {comparison.cause}"
        return None


def _get_absolute_tolerance(output: ModelOutput, values: np.ndarray) -> float | None:
    """An estimator that computes `1 - p` knows a probability only to the rounding error of 1."""
    if not output.is_probability:
        return None
    return 2 * float(np.finfo(values.dtype).eps)


def _to_comparable(values: Any) -> np.ndarray:
    array = np.asarray(values)
    is_numeric_object = array.dtype == object and not any(
        isinstance(item, str) for item in array.flat
    )
    return np.array(array.tolist()) if is_numeric_object else array


def _resolve_rounded_ties(actual: list[Any], expected: list[Any]) -> Any:
    """Return the actual labels, with the expected one wherever rounding decides a tie."""
    labels, scores = actual
    expected_labels, expected_scores = expected
    if isinstance(scores, list) or labels.ndim != 1 or scores.shape[1] < 2:
        return labels
    if np.shape(expected_scores) != scores.shape:
        return labels

    second, first = np.sort(expected_scores, axis=1)[:, -2:].T
    # A margin near 0 is a sum of terms of the usual magnitude, and has their rounding errors.
    magnitudes = np.maximum(np.abs(first), np.median(np.abs(expected_scores).max(axis=1)))
    is_tie = first - second <= _TIE_ULPS * np.finfo(scores.dtype).eps * magnitudes
    is_rounded = (scores != expected_scores).any(axis=1)
    return np.where(is_tie & is_rounded, np.ravel(expected_labels).astype(labels.dtype), labels)
