"""Measures the time and memory of loading a model, each time in a new process. Requires Linux."""

from __future__ import annotations

import importlib
import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

RUNTIMES = ("veronnx", "onnxruntime")
ROUND_COUNT = 5


class Measurement(NamedTuple):
    """The cost of creating one session."""

    seconds: float
    peak_mib: float
    retained_mib: float


def benchmark_loading(model_file: Path) -> Iterator[str]:
    """Yield the lines of a Markdown table with the medians of each runtime."""
    measurements: dict[str, list[Measurement]] = {runtime: [] for runtime in RUNTIMES}
    for _ in range(ROUND_COUNT):
        for runtime in RUNTIMES:
            measurements[runtime].append(_measure_in_subprocess(runtime, model_file))

    yield f"| Loading {model_file.parent.name} | Time | Peak memory | Retained memory |"
    yield "|---|---|---|---|"
    for runtime, samples in measurements.items():
        seconds, peak_mib, retained_mib = map(statistics.median, zip(*samples, strict=True))
        memory_columns = f"{peak_mib:.0f} MiB | {retained_mib:.0f} MiB"
        yield f"| {runtime} | {seconds * 1000:.0f} ms | {memory_columns} |"


def _measure_in_subprocess(runtime: str, model_file: Path) -> Measurement:
    output = subprocess.check_output([sys.executable, "-m", __name__, runtime, model_file])
    return Measurement(*json.loads(output))


def _read_memory_mib(field: str) -> float:
    process_status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", process_status)[0]) / 1024


def _measure_loading(runtime: str, model_file: str) -> Measurement:
    importlib.import_module("numpy")
    module = importlib.import_module(runtime)
    options = module.SessionOptions()
    options.intra_op_num_threads = 1

    baseline_mib = _read_memory_mib("VmRSS")
    start_time = time.perf_counter()
    _session = module.InferenceSession(model_file, options)
    return Measurement(
        seconds=time.perf_counter() - start_time,
        peak_mib=_read_memory_mib("VmHWM") - baseline_mib,
        retained_mib=_read_memory_mib("VmRSS") - baseline_mib,
    )


if __name__ == "__main__":
    print(json.dumps(_measure_loading(*sys.argv[1:])))
