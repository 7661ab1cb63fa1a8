"""Checks and times the benchmark targets of one model."""

from __future__ import annotations

from typing import Any

import numpy as np

import veronnx
from peers.models import load_or_train_model
from peers.targets import create_targets
from peers.timing import BenchmarkTarget, measure_medians
from veronnx.expected import get_primary_method

CHECKED_ROW_COUNT = 1000


def benchmark_model(name: str, thread_count: int, quick: bool) -> dict[str, dict[int, float]]:
    """Return the median seconds per call, by target name and batch size."""
    trained_model = load_or_train_model(name)
    targets = list(create_targets(trained_model, thread_count, quick))

    checked_rows = trained_model.test_rows[:CHECKED_ROW_COUNT]
    expected_scores = get_primary_method(trained_model.estimator, {})(checked_rows)
    for target in targets:
        _check_scores(target, checked_rows, expected_scores)
    return measure_medians(targets, trained_model.test_rows)


def _check_scores(target: BenchmarkTarget, rows: Any, expected_scores: np.ndarray) -> None:
    """Compare the last score column, which every target returns, with the training library's."""
    scores = target.predict(target.prepare_input(rows))
    if isinstance(scores, list):
        # An ONNX runtime returns a list of outputs, and the scores are the last.
        scores = scores[-1]
    if isinstance(scores, list):
        # ZipMap returns one dict per row.
        scores = [list(row.values()) for row in scores]
    actual = np.reshape(scores, (len(rows), -1))[:, -1]
    expected = np.reshape(expected_scores, (len(rows), -1))[:, -1]

    # Converters round float64 thresholds, so a few rows take the other branch of a split.
    comparison = veronnx.compare(expected, actual, tolerance=1e-3, allow_outliers=len(rows) // 100)
    if target.is_same_model and not comparison.passed:
        raise ValueError(f"{target.name} differs from the training library: {comparison.cause}")
