"""Paths of the repository, and functions that run the command and the recorder."""

import json
import os
import subprocess
import sys
from pathlib import Path

import onnx

ROOT = Path(__file__).parents[1]
BUILT_IN = ROOT / "crates/veronnx/scenarios"
CASES = ROOT / "tests/cases"
KNOWN_FAILURES = ROOT / "tests/known-failures"

#: Whether this is a run of `scripts/test --full`.
IS_FULL_RUN = bool(os.environ.get("VERONNX_FULL"))

#: A default run uses every Nth case of the ONNX suite wherever a case is slow, as on the GPU.
SAMPLE_STRIDE = 1 if IS_FULL_RUN else 10

#: The timeout is needed because skl2onnx does not terminate on some float64 trees.
FAST_RECORD_OPTIONS = ["--no-timings", "--jobs", "2", "--timeout", "15"]


def run_python(*args, exit_status=0, **options):
    process = subprocess.run(
        [sys.executable, *map(str, args)], capture_output=True, text=True, check=False, **options
    )
    expected_statuses = exit_status if isinstance(exit_status, tuple) else (exit_status,)
    assert process.returncode in expected_statuses, process.stdout[-3000:] + process.stderr[-3000:]
    return process


def run_command(*args, **options):
    return run_python("-m", "veronnx", *args, **options)


def run_recorder(*args, **options):
    return run_python("-m", "veronnx.record", *args, **options)


def get_results(*args, exit_status=0):
    """Run the command with `--json`, and return its list of validation results."""
    return json.loads(run_command(*args, "--json", exit_status=exit_status).stdout)["results"]


def validate_corpus(*args, exit_status=0):
    """Return the results of `veronnx validate`, without timing the scenarios."""
    return get_results("validate", *args, "--no-timing", exit_status=exit_status)


def select_results(results, **fields):
    return [
        result
        for result in results
        if all(result.get(name) == value for name, value in fields.items())
    ]


def read_stored_inputs(scenario_directory, input_count):
    """Return the first data set of a scenario whose inputs are tensors."""
    directory = scenario_directory / "test_data_set_0"
    tensors = (onnx.load_tensor(directory / f"input_{index}.pb") for index in range(input_count))
    return [onnx.numpy_helper.to_array(tensor) for tensor in tensors]


def select_cases(default, *, full):
    """Return the `default` test cases, followed by those of `full` in a full run."""
    return [*default, *full] if IS_FULL_RUN else default
