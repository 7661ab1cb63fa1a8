"""ONNX's backend tests, and their models on inputs of other sizes."""

import unittest
from collections import Counter

import ml_dtypes
import numpy as np
import onnx
import onnx.backend.test
import pytest
from nodes import VERONNX_BACKENDS, assert_close, build_node_model, run_model
from support import SAMPLE_STRIDE, read_stored_inputs, select_results

import veronnx
import veronnx.backend

#: ONNX has 2,260 backend tests, of which 9 are the image classifiers in `onnx_networks`.
CASE_COUNT = 2251


def test_onnx_suite_passes_except_known_failures(onnx_suite_results):
    results = [result for result in onnx_suite_results if result["backend"] != "gpu"]
    sample_size = len(range(0, CASE_COUNT, SAMPLE_STRIDE))
    assert len(results) == 2 * (CASE_COUNT + sample_size)
    unexpected = [
        (result["scenario"], result["cause"])
        for result in results
        if (result["status"] == "pass") == bool(result["expectation"])
        and not is_unfused_log_softmax(result)
    ]
    assert unexpected == []
    passing = select_results(results, status="pass")
    pass_counts = Counter((result["backend"], result["optimized"]) for result in passing)
    assert pass_counts["cpu", True] == CASE_COUNT - 20
    assert pass_counts["cpu", False] == CASE_COUNT - 38


def is_unfused_log_softmax(result):
    """In primitive operators, log(1 + x) loses the small x that these cases expect."""
    is_fused = result["optimized"] and result["backend"] == "cpu"
    return "logsoftmax_small_log_probability" in result["scenario"] and not is_fused


@pytest.mark.full
def test_onnx_image_classifiers_pass(onnx_networks_results):
    assert [result["status"] for result in onnx_networks_results] == ["pass"] * 36


def test_checker_accepts_onnx_suite(onnx_suite, onnx_networks):
    files = [*onnx_suite.rglob("model.onnx"), *onnx_networks.rglob("model.onnx")]
    assert len(files) == 2260
    reports = {file: veronnx.check(file) for file in files}
    assert {file: str(report) for file, report in reports.items() if not report} == {}


@pytest.mark.filterwarnings("ignore")
def test_backend_module_passes_onnx_test_runner():
    runner = onnx.backend.test.BackendTest(veronnx.backend)
    runner.include("test_(add|cast_FLOAT|loop1[13]|optional|sequence|strnorm|gradient|top_k).*_cpu")
    result = runner.test_suite.run(unittest.TestResult())
    assert (result.errors, result.failures) == ([], [])
    assert result.testsRun - len(result.skipped) == 97


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float4_e2m1fn", "int4", "uint2"])
def test_ml_dtypes_arrays_round_trip(name):
    array = np.array([[0, 1, 2], [3, 1, 0]]).astype(getattr(ml_dtypes, name))
    [output] = run_model(*build_node_model("Transpose", 25, array[:, ::-1]))
    assert output.dtype == array.dtype
    assert output.astype(int).tolist() == [[2, 0], [1, 1], [0, 3]]


def resize_axes(array, old_size, new_size):
    return np.resize(array, [new_size if size == old_size else size for size in array.shape])


def generate_resized_inputs(arrays):
    """Change each axis size in all of `arrays` at once, and then in one array at a time."""
    for old_size in sorted({size for array in arrays for size in array.shape}):
        for new_size in (0, 1, 17):
            yield [resize_axes(array, old_size, new_size) for array in arrays]
    for index, array in enumerate(arrays):
        for old_size in set(array.shape):
            for new_size in (0, old_size + 1):
                resized = resize_axes(array, old_size, new_size)
                yield [*arrays[:index], resized, *arrays[index + 1 :]]


def run_unless_rejected(session, arrays):
    """Return the outputs, or `None` for invalid inputs or an oversized output."""
    names = [value_info.name for value_info in session.get_inputs()]
    try:
        return session.run(None, dict(zip(names, arrays, strict=True)))
    except veronnx.InvalidInput:
        return None
    except veronnx.UnsupportedModel as error:
        if "exceeds the limit of 2147483648 elements" not in str(error):
            raise
        return None


def load_without_shapes(directory):
    """Return the model without declared shapes, or `None` if its inputs cannot be resized."""
    is_random = any(word in directory.name for word in ["bernoulli", "random", "dropout"])
    if is_random or "expanded" in directory.name:
        return None
    model = onnx.load(directory / "model.onnx")
    if not all(value_info.type.HasField("tensor_type") for value_info in model.graph.input):
        return None
    for value_info in [*model.graph.input, *model.graph.output]:
        if value_info.type.HasField("tensor_type"):
            value_info.type.tensor_type.ClearField("shape")
    return model


def compare_backends(sessions, arrays):
    """Assert that the backends agree, and return whether there were tensors to compare."""
    outputs = {
        backend: run_unless_rejected(session, arrays) for backend, session in sessions.items()
    }
    rejecting = [backend for backend, values in outputs.items() if values is None]
    assert len(rejecting) in (0, len(sessions)), f"only {rejecting} reject the inputs"
    expected = outputs.pop("cpu-plain")
    if not expected or not all(isinstance(value, np.ndarray) for value in expected):
        return False
    for backend, actual in outputs.items():
        assert_close(actual, expected, backend, tolerance=1e-3)
    return True


def test_resized_inputs_give_same_result_on_all_backends(onnx_suite):
    """Axes of size 0 and 1, and incompatible sizes, reach the edge cases of every kernel."""
    comparison_count = 0
    failures = []
    for directory in sorted((onnx_suite / "node").iterdir())[::SAMPLE_STRIDE]:
        if (model := load_without_shapes(directory)) is None:
            continue
        sessions = {
            backend: veronnx.InferenceSession(model.SerializeToString(), backend)
            for backend in VERONNX_BACKENDS
        }
        stored_inputs = read_stored_inputs(directory, len(model.graph.input))
        for arrays in generate_resized_inputs(stored_inputs):
            try:
                comparison_count += compare_backends(sessions, arrays)
            except KeyboardInterrupt:
                raise
            except BaseException as error:  # A Rust panic does not derive from Exception.
                shapes = [array.shape for array in arrays]
                failures.append(f"{directory.name} on {shapes}: {error!r:.300}")
    assert not failures, "\n".join(failures)
    assert comparison_count > 5000 / SAMPLE_STRIDE
