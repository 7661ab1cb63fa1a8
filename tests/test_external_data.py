"""External data is memory-mapped and held once."""

import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from nodes import parse_graph
from support import run_python

import veronnx

GATHER = "test (int64[N] x) => (y) { y = Gather(weights, x) }"
GEMM = (
    "test (float[N, 2048] x) => (y) <float bias = {1}> { y = Gemm<transB = 1>(x, weights, bias) }"
)


def save_model(directory: Path, graph: str, weights: np.ndarray, offset: int = 0) -> Path:
    (directory / "weights.bin").write_bytes(bytes(offset) + weights.tobytes())
    model = parse_graph(graph)
    tensor = model.graph.initializer.add(
        name="weights",
        data_type=onnx.helper.np_dtype_to_tensor_dtype(weights.dtype),
        dims=weights.shape,
        data_location=onnx.TensorProto.EXTERNAL,
    )
    tensor.external_data.add(key="location", value="weights.bin")
    tensor.external_data.add(key="offset", value=str(offset))
    (directory / "model.onnx").write_bytes(model.SerializeToString())
    return directory / "model.onnx"


@pytest.mark.parametrize(
    ("graph", "max_copies"), [(GATHER, 0.5), (GEMM, 2.5)], ids=["gather", "gemm"]
)
def test_load_makes_no_copy_except_for_packing(
    tmp_path: Path, graph: str, max_copies: float
) -> None:
    weights = np.ones((8192, 2048), np.float32)
    script = """
import sys, veronnx
def read_peak_bytes():
    return next(int(line.split()[1]) << 10 for line in open("/proc/self/status") if "VmHWM" in line)
initial_peak = read_peak_bytes()
veronnx.InferenceSession(sys.argv[1])
print(read_peak_bytes() - initial_peak)
"""
    peak_bytes = int(run_python("-c", script, save_model(tmp_path, graph, weights)).stdout)
    assert peak_bytes < max_copies * weights.nbytes


@pytest.mark.parametrize("offset", [0, 1, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.float16, np.bool_])
def test_session_outlives_file_and_pickles(tmp_path: Path, dtype: type, offset: int) -> None:
    weights = np.arange(12).reshape(4, 3).astype(dtype)
    session = veronnx.InferenceSession(save_model(tmp_path, GATHER, weights, offset))
    (tmp_path / "weights.bin").unlink()
    for loaded in (session, pickle.loads(pickle.dumps(session))):
        [actual] = loaded.run(None, {"x": np.array([3, 0])})
        np.testing.assert_array_equal(actual, weights[[3, 0]], strict=True)


def test_output_does_not_alias_mapping(tmp_path: Path) -> None:
    weights = np.ones((512, 512), np.float32)
    session = veronnx.InferenceSession(
        save_model(tmp_path, "test () => (y) { y = Identity(weights) }", weights)
    )
    session.run(None, {})[0].fill(0)
    np.testing.assert_array_equal(session.run(None, {})[0], weights)
