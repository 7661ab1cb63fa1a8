"""Times benchmark targets in interleaved rounds."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle
from typing import Any

BATCH_SIZES = (1, 100, 10_000)
MAX_BATCH_COUNT = 500
ROUND_COUNT = 3
SECONDS_PER_ROUND = 0.04


@dataclass(frozen=True)
class BenchmarkTarget:
    """One library with a loaded model. `predict` is timed, and `prepare_input` is not."""

    name: str
    predict: Callable[[Any], Any]
    prepare_input: Callable[[Any], Any] = lambda rows: rows
    #: False if the library fitted a separate model with the same hyperparameters.
    is_same_model: bool = True


def measure_medians(targets: list[BenchmarkTarget], rows: Any) -> dict[str, dict[int, float]]:
    """Return the median seconds per call, by target name and batch size."""
    medians: dict[str, dict[int, float]] = {target.name: {} for target in targets}
    for batch_size in BATCH_SIZES:
        samples = _measure_targets(targets, rows, batch_size)
        for target_name, target_samples in samples.items():
            medians[target_name][batch_size] = statistics.median(target_samples)
    return medians


def _measure_targets(
    targets: list[BenchmarkTarget], rows: Any, batch_size: int
) -> dict[str, list[float]]:
    """Return the seconds of each call, by target name. Calls cycle through batches of `rows`."""
    offsets = range(0, len(rows), batch_size)[:MAX_BATCH_COUNT]
    feeds = {}
    for target in targets:
        batches = [target.prepare_input(rows[offset : offset + batch_size]) for offset in offsets]
        feeds[target.name] = cycle(batches)

    samples: dict[str, list[float]] = {target.name: [] for target in targets}
    for _ in range(ROUND_COUNT):
        for target in targets:
            deadline = time.perf_counter() + SECONDS_PER_ROUND
            while time.perf_counter() < deadline:
                feed = next(feeds[target.name])
                start_time = time.perf_counter()
                target.predict(feed)
                samples[target.name].append(time.perf_counter() - start_time)
    return samples
