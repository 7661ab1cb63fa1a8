"""Which nodes run on the GPU, and that their results are correct."""

import json
import runpy

import numpy as np
import pytest
from support import CASES, ROOT, SAMPLE_STRIDE, run_command, select_results, validate_corpus

import veronnx


@pytest.fixture(scope="module")
def gpu_results(onnx_suite_results):
    """The GPU's results on the cases of the ONNX suite that the CPU passes."""
    cpu_results = select_results(onnx_suite_results, backend="cpu", status="pass")
    passing = {(result["scenario"], result["optimized"]) for result in cpu_results}
    return [
        result
        for result in select_results(onnx_suite_results, backend="gpu")
        if (result["scenario"], result["optimized"]) in passing
    ]


def test_gpu_passes_all_cases_that_cpu_passes(gpu_results):
    assert len(gpu_results) > 4000 / SAMPLE_STRIDE
    failing = [result for result in gpu_results if result["status"] != "pass"]
    assert [(result["scenario"], result["cause"]) for result in failing] == []


@pytest.mark.full
def test_gpu_runs_most_cases_without_fallback(gpu_results):
    placements = [
        result["nodes"]
        for result in select_results(gpu_results, optimized=True)
        if result["scenario"].startswith(("node/", "simple/"))
    ]
    assert sum(0 < nodes["on_device"] == nodes["total"] for nodes in placements) >= 1600


@pytest.mark.full
def test_operator_table_is_current(onnx_suite, sweep):
    script = runpy.run_path(ROOT / "scripts/write_operators.py")
    table = script["format_table"]([onnx_suite, sweep, CASES / "right-answers"])
    assert table in script["PAGE"].read_text()
    assert int(table.split("| `ai.onnx` | CPU and GPU | ")[1].split()[0]) >= 140


@pytest.mark.full
def test_gpu_passes_onnx_image_classifiers(onnx_networks):
    results = validate_corpus(onnx_networks, "--backend", "gpu-strict")
    assert [result["status"] for result in results] == ["pass"] * 18


@pytest.mark.full
def test_pretrained_network_uploads_and_downloads_once(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benches")
    from networks.models import NETWORKS, fetch_network

    file = fetch_network("minilm")
    feed = NETWORKS["minilm"].feeds["1x16"]
    expected = veronnx.InferenceSession(file, "cpu").run(None, feed)
    actual = veronnx.InferenceSession(file, "gpu").run(None, feed)
    assert veronnx.compare(expected[0], actual[0])

    for name, array in feed.items():
        np.save(tmp_path / name, array)
    inputs = [f"--input={name}={tmp_path / name}.npy" for name in feed]
    profile = json.loads(run_command("profile", file, *inputs, "-b", "gpu-strict", "--json").stdout)
    transfers = [node for node in profile["nodes"] if node["op_type"] == "transfer"]
    assert [(node["name"], node["calls"]) for node in transfers] == [("upload", 1), ("download", 1)]
