"""Times the training library, so that `validate --bench` can report speedups over it."""

from __future__ import annotations

import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from veronnx import _native

MIN_SAMPLE_COUNT = 3
MIN_SECONDS_PER_BATCH_SIZE = 0.02
#: A batch size is skipped if one call is estimated to take longer than this.
MAX_SECONDS_PER_CALL = 1.0
#: The ratio between consecutive batch sizes.
BATCH_SIZE_RATIO = 10


def time_library(method: Callable[[Any], Any], rows: Any) -> dict[str, object]:
    """Time `method` on batches that repeat `rows`. Return the `timings` of `scenario.json`."""
    timings = {}
    for batch_size in _native.BATCH_SIZES:
        row_indices = np.arange(batch_size) % len(rows)
        batch = rows.iloc[row_indices] if hasattr(rows, "iloc") else rows[row_indices]
        samples = _measure_calls(method, batch)
        timings[str(batch_size)] = json.loads(_native.summarize_timing(samples))
        if BATCH_SIZE_RATIO * statistics.median(samples) > MAX_SECONDS_PER_CALL:
            break
    return {"machine": _native.get_machine_id(), "method": method.__name__, "seconds": timings}


def _measure_calls(method: Callable[[Any], Any], batch: Any) -> list[float]:
    """Return the duration in seconds of each call after one warm-up call."""
    method(batch)
    samples: list[float] = []
    while len(samples) < MIN_SAMPLE_COUNT or sum(samples) < MIN_SECONDS_PER_BATCH_SIZE:
        start_time = time.perf_counter()
        method(batch)
        samples.append(time.perf_counter() - start_time)
    return samples
