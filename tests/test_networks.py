"""The fusions of neural network layers, compared with onnxruntime on every backend."""

import numpy as np
import pytest
from nodes import assert_close, parse_graph, run_on_onnxruntime
from onnx import numpy_helper
from support import IS_FULL_RUN, ROOT, run_python

import veronnx


def assert_matches_onnxruntime(inputs, outputs, nodes, feed, constants):
    model = parse_graph(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", opset=17)
    model.graph.initializer.extend(
        numpy_helper.from_array(array, name) for name, array in constants.items()
    )
    expected = run_on_onnxruntime(model, feed)
    for backend, thread_count in [("cpu", 1), ("cpu", 3), ("cpu-plain", 1), ("gpu-strict", 1)]:
        session = veronnx.InferenceSession(model.SerializeToString(), backend, thread_count)
        # The second run reuses the first one's buffers.
        for _ in range(2):
            assert_close(session.run(None, feed), expected, f"{backend} on {thread_count}")


@pytest.fixture(params=range(8) if IS_FULL_RUN else [1, 4])
def rng(request):
    return np.random.default_rng(request.param)


def draw_floats(rng, *shape):
    return (rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


def test_convolutional_network_matches_onnxruntime(rng):
    channel_count = int(rng.choice([6, 32, 64, 72]))
    height, width = rng.integers(5, 60, 2)
    nodes = f"""
        a = Conv <pads = [2, 1, 2, 3], strides = [2, 1]> (x, first)
        b = BatchNormalization(a, bias, bias, bias, variance)
        c = Relu(b)
        d = MaxPool <kernel_shape = [3, 3], strides = [1, 2], pads = [1, 1, 1, 1]> (c)
        e = Conv <pads = [1, 1, 1, 1]> (d, square, bias)
        residual = Add(e, d)
        f = Clip(residual, low)
        g = Conv <group = {channel_count}, auto_pad = "SAME_UPPER"> (f, depthwise, bias)
        h = Mul(g, gains)
        i = Conv <group = 2, dilations = [2, 1], pads = [2, 1, 2, 1]> (h, grouped)
        j = Concat <axis = -3> (i, d)
        k = AveragePool <kernel_shape = [2, 2]> (j)
        y = GlobalAveragePool(k)
        side_output = Conv <group = 3, pads = [1, 0, 1, 2]> (x, thin)"""
    shapes = {
        "first": (channel_count, 3, 5, 5),
        "square": (channel_count, channel_count, 3, 3),
        "depthwise": (channel_count, 1, 3, 3),
        "grouped": (channel_count, channel_count // 2, 3, 3),
        "thin": (3, 1, 3, 3),
        "gains": (channel_count, 1, 1),
        "bias": (channel_count,),
    }
    constants = {name: draw_floats(rng, *shape) for name, shape in shapes.items()}
    constants |= {"variance": abs(constants["bias"]) + 1, "low": np.array(-0.1, np.float32)}
    feed = {"x": 50 * draw_floats(rng, rng.integers(1, 4), 3, height, width)}
    assert_matches_onnxruntime(
        "float[?,3,?,?] x",
        "float[] y, float[] residual, float[] side_output",
        nodes,
        feed,
        constants,
    )


def test_transformer_block_matches_onnxruntime(rng):
    hidden_size = int(rng.choice([8, 40, 384, 1100]))
    token_count = rng.integers(1, 150)
    nodes = """
        mean = ReduceMean <axes = [-1]> (x)
        centred = Sub(x, mean)
        squares = Pow(centred, two)
        variance = ReduceMean <axes = [-1]> (squares)
        padded = Add(variance, epsilon)
        deviation = Sqrt(padded)
        unit = Div(centred, deviation)
        scaled = Mul(unit, row)
        normal = Add(scaled, row)
        product = MatMul(normal, weights)
        a = Add(product, row)
        b = Div(a, root)
        c = Erf(b)
        d = Add(c, one)
        e = Mul(a, d)
        gelu = Mul(e, half)
        keys = Transpose <perm = [0, 2, 1]> (x)
        scores = MatMul(gelu, keys)
        attention = Softmax(scores)
        y = MatMul(attention, gelu)"""
    scalars = {"two": 2, "epsilon": 1e-5, "root": 2**0.5, "one": 1, "half": 0.5}
    constants = {name: np.array(number, np.float32) for name, number in scalars.items()}
    constants |= {
        "row": draw_floats(rng, hidden_size),
        "weights": draw_floats(rng, hidden_size, hidden_size),
    }
    feed = {"x": draw_floats(rng, 2, token_count, hidden_size)}
    assert_matches_onnxruntime(f"float[?,?,{hidden_size}] x", "float[] y", nodes, feed, constants)


def test_quantized_layer_matches_onnxruntime(rng):
    row_count, inner_size, column_count = rng.integers(1, 200, 3)
    nodes = """
        codes, scale, zero = DynamicQuantizeLinear(x)
        product = MatMulInteger(codes, weights, zero, zeros)
        real = Cast <to = 1> (product)
        both = Mul(scale, scales)
        scaled = Mul(real, both)
        y = Add(scaled, bias)"""
    constants = {
        # Without VNNI, onnxruntime saturates on wider weights.
        "weights": rng.integers(-64, 64, (inner_size, column_count), np.int8),
        "zeros": rng.integers(-5, 5, column_count, np.int8),
        "scales": draw_floats(rng, column_count),
        "bias": draw_floats(rng, column_count),
    }
    feed = {"x": draw_floats(rng, 2, row_count, inner_size)}
    assert_matches_onnxruntime(f"float[?,?,{inner_size}] x", "float[] y", nodes, feed, constants)


@pytest.mark.full
def test_pretrained_networks_match_onnxruntime():
    """The benchmark fails on outputs that differ from onnxruntime's."""
    stdout = run_python("-m", "networks", "--quick", "minilm*", cwd=ROOT / "benches").stdout
    assert stdout.count("| minilm") == 6
