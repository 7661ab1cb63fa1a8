"""Check veronnx against onnxruntime on pretrained networks and single operators, and time them."""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from numpy.linalg import norm

import veronnx
from networks import operators
from networks.models import NETWORKS, Feed, fetch_network

ROUND_COUNT = 5
NETWORK_SECONDS_PER_ROUND = 0.15
OPERATOR_SECONDS_PER_ROUND = 0.01

#: The delay after which the threads of the previously timed runtime have stopped spinning.
COOLDOWN_SECONDS = 0.06

#: Runs one model on fixed inputs.
Runner = Callable[[], Any]


def _create_sessions(model: Path | bytes, thread_count: int) -> list[Any]:
    """Return a veronnx session and an onnxruntime session."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    return [
        veronnx.InferenceSession(model, threads=thread_count),
        onnxruntime.InferenceSession(model, options),
    ]


def _create_tract_runner(model_file: Path, feed: Feed) -> Runner:
    """tract optimizes for fixed input shapes, and its Python package is single-threaded."""
    import tract

    # `value_info` has dynamic dimensions, which tract rejects when the input shapes are fixed.
    proto = onnx.load(model_file)
    del proto.graph.value_info[:]
    with tempfile.TemporaryDirectory() as directory:
        onnx.save(proto, Path(directory, "model.onnx"))
        model = tract.onnx().load(Path(directory, "model.onnx"))

    arrays = [feed[model.input_name(index)] for index in range(model.input_count())]
    for index, array in enumerate(arrays):
        element_type = {"float32": "f32", "int64": "i64"}[array.dtype.name]
        model.set_input_fact(index, ",".join([*map(str, array.shape), element_type]))
    for index in range(model.output_count()):
        model.set_output_fact(index, None)
    runnable = model.into_model().into_runnable()
    return lambda: runnable.run(arrays)


def _check_outputs(title: str, sessions: list[Any], feed: Feed, float_session: Any = None) -> None:
    """Raise `ValueError` if the outputs of the two `sessions` differ.

    In a quantized network, a rounding error can change a quantized value, and later layers amplify
    the change. Such outputs pass if they are closer to each other than to those of `float_session`.
    """
    outputs = [session.run(None, feed) for session in sessions]
    for index, (actual, expected) in enumerate(zip(*outputs, strict=True)):
        if float_session is not None:
            quantization_error = norm(float_session.run(None, feed)[index] - expected)
            if norm(actual - expected) < quantization_error:
                continue
        comparison = veronnx.compare(expected, actual, tolerance=1e-3)
        if not comparison.passed:
            raise ValueError(f"{title} differs from onnxruntime: {comparison.cause}")


def _create_runners(sessions: list[Any], feed: Feed) -> list[Runner]:
    return [partial(session.run, None, feed) for session in sessions]


def _measure_medians(
    runners: list[Runner], seconds_per_round: float, thread_count: int
) -> list[float]:
    """Time `runners` in interleaved rounds, and return the median seconds per call of each."""
    samples: list[list[float]] = [[] for _ in runners]
    for _ in range(ROUND_COUNT):
        for runner, runner_samples in zip(runners, samples, strict=True):
            if thread_count > 1:
                time.sleep(COOLDOWN_SECONDS)
            runner()
            deadline = time.perf_counter() + seconds_per_round
            while (start_time := time.perf_counter()) < deadline:
                runner()
                runner_samples.append(time.perf_counter() - start_time)
    return list(map(statistics.median, samples))


def _format_table_row(title: str, medians: list[float]) -> str:
    veronnx_seconds, *peer_medians = medians
    speedups = [f"{peer_seconds / veronnx_seconds:.2f}x" for peer_seconds in peer_medians]
    return f"| {title} | {veronnx_seconds * 1e3:.3g} ms | {' | '.join(speedups)} |"


def _benchmark_networks(patterns: list[str], thread_count: int, with_tract: bool) -> Iterator[str]:
    """Yield the lines of a Markdown table."""
    headings = ["Network and input", "Time", "Over onnxruntime"]
    if with_tract:
        headings.append("Over tract")
    yield f"| {' | '.join(headings)} |"
    yield "|---" * len(headings) + "|"

    for name, network in NETWORKS.items():
        if not any(fnmatch(name, pattern) for pattern in patterns):
            continue
        model_file = fetch_network(name)
        sessions = _create_sessions(model_file, thread_count)
        float_session = None
        if network.float_network_name is not None:
            float_session = onnxruntime.InferenceSession(fetch_network(network.float_network_name))

        for shape_label, feed in network.feeds.items():
            _check_outputs(name, sessions, feed, float_session)
            runners = _create_runners(sessions, feed)
            if with_tract:
                runners.append(_create_tract_runner(model_file, feed))
            medians = _measure_medians(runners, NETWORK_SECONDS_PER_ROUND, thread_count)
            yield _format_table_row(f"{name} {shape_label}", medians)


def _benchmark_operators(patterns: list[str], thread_count: int) -> Iterator[str]:
    """Yield the lines of a Markdown table."""
    yield "| Operator | Time | Over onnxruntime |"
    yield "|---|---|---|"
    for case in operators.generate_cases():
        if not any(fnmatch(case.title, pattern) for pattern in patterns):
            continue
        sessions = _create_sessions(case.model_bytes, thread_count)
        _check_outputs(case.title, sessions, case.feed)
        runners = _create_runners(sessions, case.feed)
        medians = _measure_medians(runners, OPERATOR_SECONDS_PER_ROUND, thread_count)
        yield _format_table_row(case.title, medians)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=["*"], help="network names, operator names or glob patterns"
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--quick", action="store_true", help="compare only with onnxruntime")
    arguments = parser.parse_args()

    tables = [
        _benchmark_networks(arguments.names, arguments.threads, with_tract=not arguments.quick),
        _benchmark_operators(arguments.names, arguments.threads),
    ]
    for table in tables:
        for line in table:
            print(line, flush=True)
        print()


if __name__ == "__main__":
    main()
