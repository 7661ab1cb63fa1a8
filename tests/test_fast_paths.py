"""Inputs on which a fusion, a fast kernel or the GPU could deviate from the specification."""

import numpy as np
import onnx
import pytest
from nodes import (
    VERONNX_BACKENDS,
    assert_close,
    build_node_model,
    parse_graph,
    run_model,
    run_on_onnxruntime,
)


def assert_matches_onnxruntime(model: onnx.ModelProto, feed: dict[str, np.ndarray]) -> None:
    expected = run_on_onnxruntime(model, feed)
    for backend in ("cpu", "cpu-plain"):
        assert_close(run_model(model, feed, backend), expected, backend)


@pytest.mark.parametrize("row_count", [0, 3])
def test_reshape_to_row_count_copies_dimension_for_empty_batch(row_count: int) -> None:
    model = parse_graph("""
        test (float[N, 1] x) => (y)
                <int64[1] rest = {-1}, int64[1] start = {0}, int64[1] end = {1}> {
            rows = Shape<end = 1>(x)
            target = Concat<axis = 0>(rest, rows)
            reshaped = Reshape(x, target)
            negated = Neg(reshaped)
            y = Slice(negated, start, end, start)
        }""")
    assert_matches_onnxruntime(model, {"x": np.ones((row_count, 1), np.float32)})


@pytest.mark.parametrize("row_count", [2, 4, 8])
def test_reshape_to_row_count_of_other_input(row_count: int) -> None:
    model = parse_graph("""
        test (float[N, 3] a, float[M, 3] b) => (y) <int64[1] rest = {-1}> {
            rows = Shape<end = 1>(b)
            target = Concat<axis = 0>(rows, rest)
            reshaped = Reshape(a, target)
            negated = Neg(reshaped)
            y = Softmax(negated)
        }""")
    values = np.arange(24, dtype=np.float32).reshape(8, 3)
    assert_matches_onnxruntime(model, {"a": values, "b": np.zeros((row_count, 3), np.float32)})


@pytest.mark.parametrize(
    ("carried_type", "slice_type"),
    [("float[2]", "float[2]"), ("float[2]", "float[K]"), ("float[]", "float[2]")],
)
def test_loop_without_iteration_keeps_declared_shape(carried_type: str, slice_type: str) -> None:
    model = parse_graph(f"""
        test (int64 count, bool go, float[2] x) => (y) {{
            last, y = Loop(count, go, x) <body = body (int64 i, bool c, {carried_type} state)
                    => (bool more, {carried_type} next, {slice_type} slice) {{
                more = Identity(c)
                next = Sub(x, state)
                slice = Add(next, next)
            }}>
        }}""")
    feed = {"count": np.array(0), "go": np.array(True), "x": np.ones(2, np.float32)}
    assert run_model(model, feed)[0].shape == (0, 2)


@pytest.mark.parametrize("column_count", [4, 40])
@pytest.mark.parametrize("is_constant", [False, True])
def test_long_matrix_product_keeps_precision(column_count: int, is_constant: bool) -> None:
    # A sequential float32 sum of these terms has a relative error of 1.4e-4.
    term_count = 100_000
    left = np.full((2, term_count), 0.1, np.float32)
    right = np.ones((term_count, column_count), np.float32)
    model, feed = build_node_model(
        "MatMul", 21, left, right, is_constant=lambda name: is_constant and name == "x1"
    )
    np.testing.assert_allclose(run_model(model, feed)[0], term_count / 10, rtol=2e-5)


@pytest.mark.parametrize("pixel", [np.inf, -np.inf, np.nan, 3e38])
def test_winograd_convolution_propagates_non_finite_values(pixel: float) -> None:
    generator = np.random.default_rng(0)
    image = generator.random((1, 32, 5, 5), np.float32)
    image[0, 0, 2, 2] = pixel
    filters = generator.random((32, 32, 3, 3), np.float32)
    model, feed = build_node_model(
        "Conv", 21, image, filters, pads=[1] * 4, is_constant=lambda name: name == "x1"
    )
    assert_matches_onnxruntime(model, feed)


@pytest.mark.parametrize("backend", VERONNX_BACKENDS)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_quantize_maps_nan_to_lowest_code(backend: str, dtype: type[np.integer]) -> None:
    values = np.array([np.nan, 1, np.inf, -np.inf], np.float32)
    model, feed = build_node_model("QuantizeLinear", 21, values, 0.25, dtype(3))
    limits = np.iinfo(dtype)
    assert run_model(model, feed, backend)[0].tolist() == [limits.min, 7, limits.max, limits.min]


@pytest.mark.parametrize("backend", VERONNX_BACKENDS)
def test_dynamic_quantize_excludes_nan_from_range(backend: str) -> None:
    values = np.array([np.nan, -55, 200], np.float32)
    model, feed = build_node_model("DynamicQuantizeLinear", 21, values, output_count=3)
    assert [output.tolist() for output in run_model(model, feed, backend)] == [[0, 0, 255], 1, 55]
