"""Operators without an onnxruntime oracle: old opsets, gradients, sampling, packed weights."""

import numpy as np
import pytest
from nodes import VERONNX_BACKENDS, assert_close, build_node_model, parse_graph, run_model
from onnx.reference import ReferenceEvaluator
from scipy import stats

import veronnx

TENSOR = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 7
ROW = TENSOR[0, 0]
COLUMN = TENSOR[0, :, 0]

LEGACY_NODES = [
    ("Add", 1, [TENSOR, COLUMN], {"broadcast": 1, "axis": 1}, TENSOR + COLUMN[:, None]),
    ("Mul", 6, [TENSOR, ROW], {"broadcast": 1}, TENSOR * ROW),
    ("Less", 1, [TENSOR, TENSOR[:, 0, 0]], {"broadcast": 1, "axis": 0}, TENSOR[:, :1, :1] > TENSOR),
    ("PRelu", 6, [TENSOR, COLUMN], {}, np.where(TENSOR < 0, TENSOR * COLUMN[:, None], TENSOR)),
    ("Cast", 1, [TENSOR], {"to": "INT32"}, TENSOR.astype(np.int32)),
    ("Clip", 1, [TENSOR], {"min": -1.0}, TENSOR.clip(-1)),
    ("Concat", 1, [TENSOR, TENSOR], {}, np.concatenate([TENSOR, TENSOR], 1)),
    ("Reshape", 1, [TENSOR], {"shape": [0, -1]}, TENSOR.reshape(2, 12)),
    ("Pad", 1, [ROW], {"paddings": [1, 2], "value": 9.0}, np.pad(ROW, (1, 2), constant_values=9)),
    ("Split", 1, [TENSOR], {"axis": 2, "split": [1, 3], "output_count": 2}, TENSOR[..., :1]),
    ("Tile", 1, [TENSOR, np.float32(2), np.float32(1)], {}, np.tile(TENSOR, (1, 2, 1))),
    (
        "Gemm",
        6,
        [TENSOR[0], TENSOR[1], COLUMN],
        {"transB": 1, "broadcast": 1},
        TENSOR[0] @ TENSOR[1].T + COLUMN,
    ),
    ("Dropout", 6, [TENSOR], {"is_test": 1}, TENSOR),
    (
        "Upsample",
        1,
        [TENSOR[None]],
        {"height_scale": 2.0, "width_scale": 1.0},
        TENSOR[None].repeat(2, 2),
    ),
]


@pytest.mark.parametrize("backend", VERONNX_BACKENDS)
@pytest.mark.parametrize("case", LEGACY_NODES, ids=lambda case: case[0])
def test_legacy_opset_node_matches_numpy(case, backend):
    op_type, opset, inputs, arguments, expected = case
    assert_close(
        run_model(*build_node_model(op_type, opset, *inputs, **arguments), backend)[:1], [expected]
    )


def test_scan_opset_8_uses_batch_axis_and_lengths():
    model = """<ir_version: 3, opset_import: ["": 8]>
        g (int64[2] lengths, float[2,4] start, float[2,3,4] x) => (float[] end, float[] all) {
            end, all = Scan <num_scan_inputs = 1, body = b (s, v) => (float[4] t, float[4] u) {
                t = Add(s, v)
                u = Identity(t)
            }> (lengths, start, x)
        }"""
    final_state, sums = run_model(
        model, {"lengths": [3, 2], "start": TENSOR[:, 0] * 0, "x": TENSOR}
    )
    assert final_state.tolist() == [TENSOR[0].sum(0).tolist(), TENSOR[1, :2].sum(0).tolist()]
    assert sums[:, :2].tolist() == TENSOR.cumsum(1)[:, :2].tolist()


@pytest.mark.parametrize(
    "nodes",
    [
        "p = Mul(a, b) q = Sub(b, p) y = Div(q, a)",
        "t = Transpose(a) p = MatMul(t, a) q = Add(p, b) y = Tanh(q)",
        "y = Gemm <transA = 1, alpha = 0.5, beta = 2.0> (a, a, b)",
        "p = ReduceMean <axes = [0], keepdims = 0> (a) q = Mul(p, b) r = Sigmoid(q) y = Sqrt(r)",
        "p = Log(a) q = Sin(p) r = Cos(b) s = Mul(q, r) t = Exp(s) u = Neg(t) y = Abs(u)",
        "c = Constant <value = double {3}> () p = Pow(a, c) q = Sub(p, b) y = Relu(q)",
    ],
)
def test_gradient_matches_finite_differences(nodes):
    model = f"""<ir_version: 8, opset_import: ["": 13, "ai.onnx.preview.training": 1]>
        g (double[2,3] a, double[3] b) => (double[] y, double[2,3] da, double[3] db) {{
            {nodes}
            da, db = ai.onnx.preview.training.Gradient <xs = ["a", "b"], y = "y"> (a, b)
        }}"""
    rng = np.random.default_rng(0)
    feed = {"a": rng.uniform(0.5, 2, (2, 3)), "b": rng.uniform(0.5, 2, 3)}
    for name, gradient in zip("ab", run_model(model, feed)[1:], strict=True):
        for index in np.ndindex(gradient.shape):
            step = np.zeros_like(gradient)
            step[index] = 1e-6
            upper_output, lower_output = (
                run_model(model, feed | {name: feed[name] + offset})[0] for offset in (step, -step)
            )
            assert gradient[index] == pytest.approx(
                (upper_output - lower_output).sum() / 2e-6, abs=1e-6
            )


SAMPLE_COUNT = 20_000


@pytest.mark.parametrize(
    ("op_type", "arguments", "distribution"),
    [
        ("RandomUniform", {"low": -2.0, "high": 3.0}, stats.uniform(-2, 5)),
        ("RandomNormal", {"mean": 1.0, "scale": 2.0}, stats.norm(1, 2)),
    ],
)
def test_random_values_follow_distribution(op_type, arguments, distribution):
    [samples] = run_model(
        *build_node_model(op_type, 22, shape=[SAMPLE_COUNT], seed=1.0, **arguments)
    )
    [like_samples] = run_model(
        *build_node_model(f"{op_type}Like", 22, samples, seed=2.0, **arguments)
    )
    for values in (samples, like_samples):
        assert stats.kstest(values, distribution.cdf).pvalue > 0.01
    assert abs(np.corrcoef(samples, like_samples)[0, 1]) < 0.03


def test_random_choices_follow_probabilities():
    probabilities = np.array([0.0, 0.1, 0.3, 0.6], np.float32)
    [samples] = run_model(
        *build_node_model("Bernoulli", 22, np.tile(probabilities, (SAMPLE_COUNT, 1)), seed=1.0)
    )
    np.testing.assert_allclose(samples.mean(0), probabilities, rtol=0.05)
    logits = np.log(probabilities[None] + 1e-30) + 5
    [classes] = run_model(
        *build_node_model("Multinomial", 22, logits, sample_size=SAMPLE_COUNT, seed=1.0)
    )
    np.testing.assert_allclose(np.bincount(classes[0]) / SAMPLE_COUNT, probabilities, rtol=0.05)
    ones = np.ones(SAMPLE_COUNT, np.float32)
    output, mask = run_model(
        *build_node_model("Dropout", 22, ones, 0.25, True, seed=1, output_count=2)
    )
    assert mask.mean() == pytest.approx(0.75, abs=0.01)
    np.testing.assert_allclose(output, mask / 0.75, rtol=1e-6)


def test_random_values_repeat_only_with_seed():
    for seed in (None, 3.0):
        model, _ = build_node_model("RandomUniform", 22, shape=[9], seed=seed)
        session = veronnx.InferenceSession(model.SerializeToString())
        first, second = (session.run(None, {})[0].tolist() for _ in range(2))
        assert first != second
        assert (run_model(model, {})[0].tolist() == first) == bool(seed)


#: The name, elements per block and bytes per block of each GGUF format.
BLOCK_FORMATS = """
    q1_0 128 18, q2_0 64 18, q4_0 32 18, q4_1 32 20, q5_0 32 22, q5_1 32 24, q8_0 32 34,
    q8_1 32 36, q2_k 256 84, q3_k 256 110, q4_k 256 144, q5_k 256 176, q6_k 256 210, q8_k 256 292,
    iq4_nl 32 18, iq4_xs 256 136, tq1_0 256 54, tq2_0 256 66, mxfp4 32 17, nvfp4 64 36"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "element_count", "byte_count"), [entry.split() for entry in BLOCK_FORMATS.split(",")]
)
def test_packed_weights_match_reference_evaluator(name, element_count, byte_count):
    packed = np.random.default_rng(0).integers(0, 256, 40 * int(byte_count), np.uint8)
    arguments = {"format": f"gguf:{name}", "shape": [40, int(element_count)]}
    model, feed = build_node_model("DequantizePacked", 29, packed, **arguments)
    np.testing.assert_array_equal(run_model(model, feed), ReferenceEvaluator(model).run(None, feed))


def test_stft_accepts_real_signal_without_last_axis():
    signal, sizes = TENSOR.reshape(2, 12), [np.int64(2), None, np.int64(4)]
    actual, expected = (
        run_model(*build_node_model("STFT", 17, samples, *sizes))
        for samples in (signal, signal[..., None])
    )
    assert_close(actual, expected)


def test_sparse_initializer_is_read_as_dense():
    model = parse_graph("g () => (float[2,2] y) { y = Neg(w) }")
    sparse = model.graph.sparse_initializer.add(dims=[2, 2])
    sparse.values.MergeFrom(type(sparse.values)(name="w", data_type=1, dims=[1], float_data=[5]))
    sparse.indices.MergeFrom(type(sparse.values)(data_type=7, dims=[1, 2], int64_data=[1, 0]))
    assert run_model(model, {})[0].tolist() == [[0, 0], [-5, 0]]
