"""Cancellation, timeouts and the kind of a run-time error."""

import os
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from nodes import parse_graph, run_model
from support import run_command, run_python

import veronnx

#: Each iteration multiplies two matrices, and the condition never becomes false.
ENDLESS_LOOP = parse_graph("""
    test () => (float[M, M] y) {
        shape = Constant<value = int64[2] {64, 64}>()
        zeros = ConstantOfShape(shape)
        yes = Constant<value = bool {1}>()
        y = Loop("", yes, zeros) <body = body (int64 i, bool go, float[M, M] x) => (bool more, z) {
            more = Equal(i, i)
            z = MatMul(x, x)
        }>
    }""")

ADD = parse_graph("test (float[N] a, float[M] b) => (float[N] y) { y = Add(a, b) }")
ADD_FEED = {"a": np.ones(2, np.float32), "b": np.ones(2, np.float32)}


def test_terminate_from_another_thread_cancels_run() -> None:
    session = veronnx.InferenceSession(ENDLESS_LOOP.SerializeToString())
    options = veronnx.RunOptions()
    threading.Timer(0.05, setattr, [options, "terminate", True]).start()
    with pytest.raises(veronnx.Cancelled, match="the run was cancelled"):
        session.run(None, {}, options)


def test_terminate_applies_to_short_runs_until_cleared() -> None:
    session = veronnx.InferenceSession(ADD.SerializeToString())
    for _ in range(10):
        session.run(None, ADD_FEED)
    options = veronnx.RunOptions(terminate=True)
    with pytest.raises(veronnx.Cancelled):
        session.run(None, ADD_FEED, options)
    options.terminate = False
    assert session.run(None, ADD_FEED, options)[0].tolist() == [2, 2]


def test_timeout_replaces_default_loop_limit(tmp_path: Path) -> None:
    onnx.save(ENDLESS_LOOP, tmp_path / "model.onnx")
    script = """
import sys, veronnx
session = veronnx.InferenceSession(sys.argv[1])
for options in (None, veronnx.RunOptions(timeout=0.3)):
    try:
        session.run(None, {}, options)
    except veronnx.Error as error:
        print(repr(error))
"""
    environment = os.environ | {"VERONNX_LOOP_SECONDS": "0.01"}
    process = run_python("-c", script, tmp_path / "model.onnx", env=environment)
    default_error, timeout_error = process.stdout.splitlines()
    assert default_error.startswith("UnsupportedModel")
    assert "0.01 s, which VERONNX_LOOP_SECONDS sets" in default_error
    assert timeout_error.startswith("Cancelled")
    assert "exceeded its timeout of 0.3 s" in timeout_error


@pytest.mark.parametrize("timeout", [-1, float("nan"), "1"])
def test_invalid_timeout_is_rejected(timeout: float) -> None:
    session = veronnx.InferenceSession(ADD.SerializeToString())
    with pytest.raises(veronnx.InvalidInput, match="timeout must be"):
        session.run(None, ADD_FEED, veronnx.RunOptions(timeout=timeout))


@pytest.mark.parametrize("backend", ["cpu", "cpu-plain"])
def test_shape_error_at_run_time_is_invalid_input(backend: str) -> None:
    with pytest.raises(veronnx.InvalidInput, match="do not broadcast"):
        run_model(ADD, ADD_FEED | {"b": np.ones(3, np.float32)}, backend)


def test_shape_error_at_run_time_exits_with_status_2(tmp_path: Path) -> None:
    onnx.save(ADD, tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", a=np.ones(2, np.float32), b=np.ones(3, np.float32))
    process = run_command("run", "model.onnx", "-i", "inputs.npz", exit_status=2, cwd=tmp_path)
    assert "do not broadcast" in process.stderr
