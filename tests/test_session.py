"""`InferenceSession`, compared with onnxruntime's."""

import pickle
import shutil
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from nodes import parse_graph
from support import BUILT_IN, IS_FULL_RUN, run_python

import veronnx

ROWS = np.random.default_rng(0).normal(size=(50, 6)).astype(np.float32)
TABLE = pd.DataFrame({"region": ["north", "west"], "income": [0.5, np.nan], "age": [1, -2]})


def get_model_path(name):
    return BUILT_IN / name / "model.onnx"


def build_unary_model(op_type, value_type):
    """Return a serialized model of one node, whose input `x` and output `y` have `value_type`."""
    return parse_graph(
        f"g ({value_type} x) => ({value_type} y) {{ y = {op_type}(x) }}"
    ).SerializeToString()


def run_onnxruntime_script(runtime, name):
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = runtime.InferenceSession(str(get_model_path(name)), options, ["CPUExecutionProvider"])
    signature = [
        (value.name, value.type, value.shape)
        for value in session.get_inputs() + session.get_outputs()
    ]
    metadata = session.get_modelmeta()
    description = (
        signature,
        metadata.producer_name,
        metadata.graph_name,
        metadata.version,
        session.get_providers(),
    )
    names = [value_info.name for value_info in session.get_outputs()]
    return description, session.run(names[::-1], {session.get_inputs()[0].name: ROWS})


@pytest.mark.parametrize("name", ["sklearn_random_forest", "xgboost_multiclass", "sklearn_ridge"])
def test_session_matches_onnxruntime_api(name):
    (description, outputs), (expected_description, expected_outputs) = (
        run_onnxruntime_script(runtime, name) for runtime in (veronnx, onnxruntime)
    )
    assert description == expected_description
    assert veronnx.compare(tuple(expected_outputs), outputs, tolerance=1e-5)
    for actual, expected in zip(outputs, expected_outputs, strict=True):
        assert type(actual) is type(expected)
        assert np.asarray(actual).dtype == np.asarray(expected).dtype


@pytest.mark.parametrize(
    "change_layout",
    [
        np.asfortranarray,
        lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
        lambda rows: rows[::-1].copy()[::-1],
        lambda rows: rows.astype(">f4"),
        lambda rows: np.frombuffer(b"x" + rows.tobytes(), "f4", offset=1).reshape(rows.shape),
        lambda rows: rows.tolist(),
        pd.DataFrame,
    ],
)
def test_session_accepts_any_memory_layout(change_layout):
    session = veronnx.InferenceSession(get_model_path("xgboost_regressor"))
    assert np.array_equal(
        session.run(None, {"X": change_layout(ROWS)}), session.run([], {"X": ROWS})
    )


@pytest.mark.parametrize("dtype", [object, "U", np.dtypes.StringDType()])
def test_session_returns_strings_as_objects(dtype):
    session = veronnx.InferenceSession(build_unary_model("Identity", "string[?, 2]"))
    texts = [["café", ""], ["a", "b"]]
    (output,) = session.run(None, {"x": np.array(texts, dtype)})
    assert (output.dtype, output.tolist()) == (object, texts)


def test_session_does_not_copy_contiguous_input():
    row_count = 50_000_000
    script = f"""
import resource, numpy as np, veronnx
session = veronnx.InferenceSession({build_unary_model("Size", "int64[]")!r})
rows = np.ones({row_count}, np.int64)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
assert session.run(None, {{"x": rows}})[0] == {row_count}
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / before)
"""
    assert float(run_python("-c", script).stdout) < 1.2


def test_session_output_does_not_alias_or_leak():
    session = veronnx.InferenceSession(build_unary_model("Identity", "float[?, 6]"))
    reference_count = sys.getrefcount(ROWS)
    tracemalloc.start()
    for _ in range(2000):
        (output,) = session.run(None, {"x": ROWS})
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert np.array_equal(output, ROWS)
    assert not np.shares_memory(output, ROWS)
    assert (sys.getrefcount(ROWS), retained_bytes < 20_000) == (reference_count, True)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("name", ["xgboost_multiclass", "sklearn_neighbors"])
def test_session_is_thread_safe(name, backend):
    session = veronnx.InferenceSession(get_model_path(name), backend, threads=2)
    table = np.random.default_rng(0).normal(size=(1000, 6)).astype(np.float32)
    batches = [
        table[start : start + size]
        for start in range(8 if IS_FULL_RUN else 2)
        for size in (1, 17, 300, 900)
    ]

    def score_rows(rows):
        return pickle.dumps(session.run(None, {"X": rows}))

    expected = list(map(score_rows, batches))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(score_rows, batches * 3)) == expected * 3


@pytest.mark.full
def test_session_memory_is_constant_over_many_calls():
    def measure_resident_pages(call_count):
        for call_index in range(call_count):
            session.run(None, feeds[call_index % 3])
        return int(Path("/proc/self/statm").read_text().split()[1])

    session = veronnx.InferenceSession(get_model_path("sklearn_random_forest"))
    feeds = [{"X": ROWS[:size]} for size in (1, 1, 2)]
    initial_page_count = measure_resident_pages(10_000)
    # The smallest leak, 16 bytes for each call, would be 3,900 pages.
    assert measure_resident_pages(1_000_000) - initial_page_count < 1000


def test_session_releases_gil_during_run():
    session = veronnx.InferenceSession(get_model_path("sklearn_neighbors"), threads=1)
    rows = np.tile(ROWS, (100, 1))
    events = []
    started = threading.Event()
    session.run(None, {"X": ROWS[:1]})
    thread = threading.Thread(target=lambda: (started.wait(), events.append("other")))
    # With no forced switches, the other thread runs only if the session releases the GIL.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        started.set()
        # A busy machine may need several runs to schedule the other thread.
        for _ in range(500):
            session.run(None, {"X": rows})
            if events:
                break
        events.append("run")
    finally:
        sys.setswitchinterval(interval)
    thread.join()
    assert events == ["other", "run"]


def test_session_binds_frame_by_column_name():
    session = veronnx.InferenceSession(get_model_path("sklearn_mixed_columns"))
    feed = {"age": [[1], [-2]], "income": [[0.5], [np.nan]], "region": [["north"], ["west"]]}
    for table in (TABLE, TABLE.assign(extra=0).convert_dtypes()):
        assert session.run(None, table)[1] == session.run(None, feed)[1]
    with pytest.raises(veronnx.InvalidInput, match="no column for the input 'age'"):
        session.run(None, TABLE.drop(columns="age"))
    with pytest.raises(veronnx.InvalidInput, match=r"column 'age': datetime64.* not numbers"):
        session.run(None, TABLE.assign(age=pd.Timestamp(2026, 1, 1)))


def test_session_binds_all_columns_to_wide_input_despite_name_match():
    session = veronnx.InferenceSession(get_model_path("sklearn_ridge"))
    frame = pd.DataFrame(ROWS, columns=list("UVWXYZ"))
    assert np.array_equal(session.run(None, frame), session.run(None, {"X": ROWS}))


@pytest.mark.parametrize(
    ("names", "feed", "cause"),
    [
        (None, {"Y": ROWS}, "no input 'Y'; its inputs are 'X'"),
        (None, {}, "input 'X' .* is missing"),
        (None, {"X": ROWS.astype(float)}, r"expected float\[\?, 6\], found double\[50, 6\]"),
        (None, {"X": ROWS[:, :5]}, r"found float\[50, 5\]"),
        (None, {"X": [[1.0], [1.0, 2.0]]}, "input 'X': .*inhomogeneous"),
        (None, {"X": ROWS.astype("timedelta64[s]")}, "input 'X': arrays of dtype timedelta64"),
        (None, ROWS, "expected a dict of inputs, or a table.* not ndarray"),
        (["z"], {"X": ROWS}, "no output 'z'"),
    ],
)
def test_session_error_names_bad_input(names, feed, cause):
    with pytest.raises(veronnx.InvalidInput, match=cause):
        veronnx.InferenceSession(get_model_path("sklearn_ridge")).run(names, feed)


def test_session_does_not_round_list_to_integers():
    session = veronnx.InferenceSession(build_unary_model("Neg", "int64[?]"))
    assert session.run(None, {"x": [2**60 + 1]})[0].tolist() == [-(2**60) - 1]
    with pytest.raises(veronnx.InvalidInput, match=r"1\.5 is not a value of type int64"):
        session.run(None, {"x": [1.5]})


@pytest.mark.parametrize("rows", [[[2**60 + 1, 2.0]], pd.DataFrame({"a": [2**60 + 1], "b": [2.0]})])
def test_session_keeps_precision_of_large_integer_beside_float(rows):
    session = veronnx.InferenceSession(build_unary_model("Identity", "int64[?, 2]"))
    assert session.run(None, {"x": rows})[0].tolist() == [[2**60 + 1, 2]]


def test_session_error_names_bad_model_or_option():
    with pytest.raises(OSError, match=r"absent\.onnx"):
        veronnx.InferenceSession("absent.onnx")
    with pytest.raises(veronnx.InvalidModel, match="truncated"):
        veronnx.InferenceSession(get_model_path("sklearn_ridge").read_bytes()[:100])
    with pytest.raises(veronnx.InvalidInput, match="no backend 'tpu'"):
        veronnx.InferenceSession(get_model_path("sklearn_ridge"), backend="tpu")
    with pytest.raises(veronnx.InvalidInput, match="threads must be a non-negative integer"):
        veronnx.InferenceSession(get_model_path("sklearn_ridge"), threads="2")
    with pytest.raises(TypeError, match="SerializeToString"):
        veronnx.InferenceSession(onnx.load(get_model_path("sklearn_ridge")))


def test_session_providers_select_backend():
    path = get_model_path("sklearn_ridge")
    assert (
        veronnx.InferenceSession(path, providers=veronnx.get_available_providers()).backend == "cpu"
    )
    with pytest.warns(UserWarning, match="no CUDAExecutionProvider"):
        session = veronnx.InferenceSession(path, providers=[("CUDAExecutionProvider", {})])
    assert session.get_providers() == ["CPUExecutionProvider"]
    gpu_session = veronnx.InferenceSession(path, providers="WebGpuExecutionProvider")
    assert gpu_session.get_providers()[0] == "WebGpuExecutionProvider"
    assert (
        veronnx.InferenceSession(path, "gpu-strict").get_providers() == gpu_session.get_providers()
    )
    assert veronnx.compare(session.run(None, {"X": ROWS})[0], gpu_session.run(None, {"X": ROWS})[0])


def test_session_pickle_includes_external_data(tmp_path):
    proto = onnx.load(get_model_path("sklearn_mlp_regressor"))
    for tensor in proto.graph.initializer:
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name)
        )
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    session = veronnx.InferenceSession(tmp_path / "model.onnx", "cpu-plain", 1)
    pickled = pickle.dumps(session)
    shutil.rmtree(tmp_path)
    copy = pickle.loads(pickled)
    assert copy.backend == "cpu-plain"
    assert np.array_equal(copy.run(None, {"X": ROWS}), session.run(None, {"X": ROWS}))


def test_session_rejects_string_as_output_list():
    session = veronnx.InferenceSession(BUILT_IN / "sklearn_ridge/model.onnx")
    with pytest.raises(veronnx.InvalidInput, match="list of str"):
        session.run("variable", {"X": np.zeros((1, 6), np.float32)})
