"""Sessions in other processes."""

import os

import dask.array
import numpy as np
from distributed import Client, LocalCluster
from support import BUILT_IN, run_python

import veronnx

MODEL = BUILT_IN / "xgboost_regressor/model.onnx"

FORK_SCRIPT = """
import os, sys, numpy as np, veronnx
rows = {"X": np.random.default_rng(0).normal(size=(50_000, 6)).astype(np.float32)}
cpu, gpu = (veronnx.InferenceSession(sys.argv[1], name, threads=4) for name in ("cpu", "gpu"))
expected = cpu.run(None, rows)
assert np.array_equal(gpu.run(None, rows), expected)
if (child := os.fork()) == 0:
    assert np.array_equal(cpu.run(None, rows), expected)
    open_session = lambda: veronnx.InferenceSession(sys.argv[1], "gpu")
    for use_gpu in (lambda: gpu.run(None, rows), open_session):
        try:
            use_gpu()
        except veronnx.BackendError as error:
            print(error)
    del cpu, gpu
    sys.exit(0)
assert os.waitpid(child, 0)[1] == 0
assert np.array_equal(gpu.run(None, rows), expected)
"""


def test_forked_child_runs_on_cpu_and_rejects_gpu():
    assert (
        run_python("-c", FORK_SCRIPT, MODEL, timeout=120).stdout.count(
            "cannot be used in the child process"
        )
        == 2
    )


def test_dask_workers_score_partitions():
    session = veronnx.InferenceSession(MODEL)
    rows = np.random.default_rng(0).normal(size=(4000, 6)).astype(np.float32)

    def score_partition(partition):
        (scores,) = session.run(None, {"X": partition})
        return np.column_stack([scores, np.full(len(partition), os.getpid())])

    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **settings) as cluster, Client(cluster):
        partitions = dask.array.from_array(rows, chunks=(100, 6))
        scores = partitions.map_blocks(
            score_partition, chunks=(100, 2), meta=np.empty((0, 2))
        ).compute()
    assert np.array_equal(scores[:, :1], session.run(None, {"X": rows})[0])
    assert len(set(scores[:, 1]) - {os.getpid()}) == 2
