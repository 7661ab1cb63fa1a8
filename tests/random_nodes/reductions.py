"""Generators for reductions and other operators along an axis."""

import numpy as np

from .registry import register_generator


@register_generator(
    "ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare"
)
def generate_reduce_node(rng):
    data = rng.draw_array(
        rng.draw_shape(1, allow_empty=rng.op_type == "ReduceSum"),
        rng.draw_choice(np.float32, np.float32, np.float64),
    )
    inputs = [data]
    arguments = {
        "axes": rng.draw_choice(None, rng.draw_axes(data.ndim), rng.draw_axes(data.ndim)),
        "keepdims": rng.draw_flag(),
    }
    return inputs, arguments


@register_generator("ArgMax ArgMin Softmax LogSoftmax Hardmax LpNormalization Flatten CumSum")
def generate_single_axis_node(rng):
    data = rng.draw_array(
        rng.draw_shape(1, allow_empty=rng.op_type in ("Softmax", "Flatten", "CumSum"))
    )
    flags = {
        name: rng.draw_flag() for name in ["keepdims", "select_last_index", "exclusive", "reverse"]
    }
    inputs = [data]
    arguments = flags | {"axis": np.int64(rng.draw_axis(data.ndim)), "p": rng.draw_int(1, 2)}
    return inputs, arguments


@register_generator("TopK")
def generate_top_k_node(rng):
    data = rng.draw_array(rng.draw_shape(1, allow_empty=False))
    axis = rng.draw_axis(data.ndim)
    k = rng.draw_int(1, data.shape[axis])
    inputs = [data]
    arguments = {"axis": axis, "k": k, "K": [k], "largest": rng.draw_flag(), "output_count": 2}
    return inputs, arguments


@register_generator("NonMaxSuppression")
def generate_non_max_suppression_node(rng):
    boxes = abs(rng.draw_floats(2, 30, 4))
    scores = rng.draw_floats(2, 3, 30)
    inputs = [boxes, scores, [rng.draw_int(0, 9)], 0.2, rng.draw_choice(None, 0.1)]
    arguments = {"center_point_box": rng.draw_flag()}
    return inputs, arguments


@register_generator("DFT")
def generate_dft_node(rng):
    one_sided = rng.draw_flag()
    data = rng.draw_floats(
        2, rng.draw_int(2, 20), rng.draw_int(2, 9), 1 if one_sided else rng.draw_int(1, 2)
    )
    arguments = {
        "axis": np.int64(rng.draw_int(1, 2)),
        "onesided": one_sided,
        "inverse": rng.draw_flag() * (1 - one_sided),
    }
    return [data, rng.draw_choice(None, np.int64(rng.draw_int(2, 16)))], arguments


@register_generator("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def generate_loss_node(rng):
    spatial_shape = rng.draw_ints(1, 3, rng.draw_int(0, 2))
    inputs = [
        rng.draw_floats(9, 4, *spatial_shape),
        rng.generator.integers(0, 4, [9, *spatial_shape]),
        rng.draw_choice(None, abs(rng.draw_floats(4))),
    ]
    arguments = {
        "reduction": rng.draw_choice("mean", "sum", "none"),
        "ignore_index": rng.draw_choice(None, 1),
    }
    return inputs, arguments
