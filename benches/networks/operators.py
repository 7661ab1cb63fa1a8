"""Single-node models of common operators, with inputs of about a million elements."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from networks.models import Feed

_RNG = np.random.default_rng(0)
_MATRIX_SHAPE = (1000, 1000)
_IMAGE_SHAPE = (1, 64, 128, 128)


def _draw_floats(*shape: int) -> np.ndarray:
    return _RNG.standard_normal(shape, np.float32)


def _to_int64(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


class BenchmarkCase(NamedTuple):
    """A single-node model and its inputs."""

    title: str
    model_bytes: bytes
    feed: Feed


def _build_case(
    title: str, inputs: list[np.ndarray], *constants: Any, output_count: int = 1, **attributes: Any
) -> BenchmarkCase:
    """Build a model of the operator named by the first word of `title`.

    The node's inputs are `inputs`, then `constants`. A constant of None omits an optional input.
    """
    feed = {f"x{index}": array for index, array in enumerate(inputs)}
    input_infos = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )
        for name, array in feed.items()
    ]

    input_names = list(feed)
    initializers = []
    for index, constant in enumerate(constants):
        if constant is None:
            input_names.append("")
        else:
            input_names.append(f"c{index}")
            initializers.append(numpy_helper.from_array(np.asarray(constant), f"c{index}"))

    output_names = [f"y{index}" for index in range(output_count)]
    output_infos = list(map(helper.make_empty_tensor_value_info, output_names))
    node = helper.make_node(title.split()[0], input_names, output_names, **attributes)
    graph = helper.make_graph([node], title, input_infos, output_infos, initializers)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    return BenchmarkCase(title, model.SerializeToString(), feed)


def generate_cases() -> Iterator[BenchmarkCase]:
    """Yield every case. The inputs depend on the order of the draws from `_RNG`."""
    x = _draw_floats(*_MATRIX_SHAPE)
    y = _draw_floats(*_MATRIX_SHAPE)
    row = _draw_floats(1000)
    images = _draw_floats(*_IMAGE_SHAPE)
    positive = abs(x) + 1
    integers = (100 * x).astype(np.int64)
    channel_values = abs(_draw_floats(64)) + 1

    unary_operators = (
        "Abs Neg Relu LeakyRelu Elu Sigmoid HardSigmoid HardSwish Tanh Softplus Erf Gelu"
    )
    for name in [*unary_operators.split(), "Exp", "Sin", "Cos", "Floor", "Round", "Sign", "IsNaN"]:
        yield _build_case(name, [x])
    for name in ["Log", "Sqrt", "Reciprocal"]:
        yield _build_case(name, [positive])
    for name in ["Add", "Sub", "Mul", "Div", "Min", "Max", "Equal", "Less"]:
        yield _build_case(name, [x, y])
    yield _build_case("Add row", [x, row])
    yield _build_case("Mul column", [x, row[:, None]])
    yield _build_case("Add int64", [integers, integers])
    yield _build_case("Pow 2", [x], np.float32(2))
    yield _build_case("Pow 1.5", [positive], np.float32(1.5))
    yield _build_case("PRelu", [images], channel_values[:, None, None])
    yield _build_case("And", [x > 0, y > 0])
    yield _build_case("Not", [x > 0])
    yield _build_case("Where", [x > y, x, y])
    yield _build_case("Clip", [x], np.float32(-1), np.float32(1))
    for name, type_code in [
        ("int64", 7),
        ("int32", 6),
        ("float16", 10),
        ("double", 11),
        ("bool", 9),
    ]:
        yield _build_case(f"Cast to {name}", [x], to=type_code)
    yield _build_case("Cast from int64", [integers], to=1)
    for axis in (0, 1):
        for name in ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2"]:
            yield _build_case(f"{name} axis {axis}", [x], _to_int64(axis))
        for name in ["ArgMax", "Softmax", "LogSoftmax"]:
            yield _build_case(f"{name} axis {axis}", [x], axis=axis)
        yield _build_case(f"CumSum axis {axis}", [x], np.int64(axis))
        yield _build_case(f"Concat axis {axis}", [x, y], axis=axis)
        yield _build_case(f"Split axis {axis}", [x], output_count=2, axis=axis, num_outputs=2)
        yield _build_case(f"Gather axis {axis}", [x, _RNG.integers(1000, size=1000)], axis=axis)
    yield _build_case("ReduceSum all", [x])
    yield _build_case("TopK", [x], _to_int64(10), output_count=2)
    yield _build_case("Transpose", [x])
    yield _build_case("Transpose channels last", [images], perm=[0, 2, 3, 1])
    yield _build_case("Transpose heads", [images], perm=[0, 2, 1, 3])
    yield _build_case("Slice", [x], _to_int64(100, 100), _to_int64(900, 900))
    yield _build_case(
        "Slice step 2", [x], _to_int64(0), _to_int64(1000), _to_int64(1), _to_int64(2)
    )
    yield _build_case("Expand", [row], _to_int64(*_MATRIX_SHAPE))
    yield _build_case("Tile", [x[:100, :100].copy()], _to_int64(10, 10))
    yield _build_case("Pad", [images], _to_int64(0, 0, 1, 1, 0, 0, 1, 1))
    yield _build_case("Pad reflect", [images], _to_int64(0, 0, 1, 1, 0, 0, 1, 1), mode="reflect")
    yield _build_case("GatherElements", [x, _RNG.integers(1000, size=_MATRIX_SHAPE)], axis=1)
    yield _build_case("ScatterND", [x, np.arange(0, 1000, 2)[:, None], y[:500]])
    yield _build_case("Trilu", [x])
    yield _build_case("DepthToSpace", [images], blocksize=2)
    yield _build_case("MatMul", [x, y])
    yield _build_case("MatMul batch", [images, images])
    yield _build_case("Gemm", [x], y, row, transB=1)
    yield _build_case(
        "Conv 3x3", [images], _draw_floats(64, 64, 3, 3), channel_values, pads=[1] * 4
    )
    yield _build_case("Conv 1x1", [images], _draw_floats(64, 64, 1, 1))
    yield _build_case("Conv depthwise", [images], _draw_floats(64, 1, 3, 3), pads=[1] * 4, group=64)
    yield _build_case("ConvTranspose", [images], _draw_floats(64, 16, 2, 2), strides=[2, 2])
    for name in ["MaxPool", "AveragePool"]:
        yield _build_case(name, [images], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    yield _build_case("GlobalAveragePool", [images])
    for mode in ["nearest", "linear"]:
        yield _build_case(
            f"Resize {mode}", [images], None, np.array([1, 1, 2, 2], np.float32), mode=mode
        )
    yield _build_case("BatchNormalization", [images], *[channel_values] * 4)
    yield _build_case("InstanceNormalization", [images], channel_values, channel_values)
    yield _build_case("LayerNormalization", [x], row, row)
    yield _build_case("QuantizeLinear", [x], np.float32(0.1), np.uint8(128))
    yield _build_case(
        "DequantizeLinear", [integers.astype(np.uint8)], np.float32(0.1), np.uint8(128)
    )
    yield _build_case("DynamicQuantizeLinear", [x], output_count=3)
    yield _build_case(
        "LSTM",
        [_draw_floats(125, 32, 256)],
        *[_draw_floats(1, 1024, 256) / 16] * 2,
        hidden_size=256,
    )
