"""Generators for operators that copy elements."""

import numpy as np

from .registry import register_generator


@register_generator("Transpose NonZero")
def generate_transpose_node(rng):
    data = rng.draw_numeric_array(1)
    return [data], {"perm": rng.draw_choice(None, rng.generator.permutation(data.ndim))}


@register_generator("Concat")
def generate_concat_node(rng):
    data = rng.draw_numeric_array(1)
    axis = rng.draw_axis(data.ndim)
    return [data, np.concatenate([data, data], axis), data], {"axis": axis}


@register_generator("Split")
def generate_split_node(rng):
    data = rng.draw_numeric_array(1, allow_empty=False)
    axis = rng.draw_axis(data.ndim)
    first_size = rng.draw_int(0, data.shape[axis])
    inputs = [data]
    arguments = {
        "axis": axis,
        "split": [first_size, data.shape[axis] - first_size],
        "output_count": 2,
    }
    return inputs, arguments


@register_generator("Slice")
def generate_slice_node(rng):
    data = rng.draw_numeric_array(1)
    axes = rng.draw_axes(data.ndim)
    bounds = {name: rng.draw_ints(-7, 20, len(axes)) for name in ["starts", "ends"]}
    inputs = [data]
    arguments = bounds | {"axes": axes, "steps": [rng.draw_choice(1, 1, 2, -1, -3) for _ in axes]}
    return inputs, arguments


@register_generator("Squeeze Unsqueeze")
def generate_squeeze_node(rng):
    data = rng.draw_numeric_array()
    axis = rng.draw_axis(data.ndim + 1)
    inputs = [np.expand_dims(data, axis) if rng.op_type == "Squeeze" else data]
    arguments = {"axes": [axis]}
    return inputs, arguments


@register_generator("Reshape")
def generate_reshape_node(rng):
    inputs = [rng.draw_numeric_array(1, allow_empty=False)]
    arguments = {"shape": rng.draw_choice([-1], [0, -1], [1, -1, 1])}
    return inputs, arguments


@register_generator("Expand Tile")
def generate_expand_node(rng):
    shape = rng.draw_shape()
    data = rng.draw_array(rng.draw_broadcastable_shape(shape))
    return [data], {"shape": shape, "repeats": rng.draw_ints(0, 3, data.ndim)}


@register_generator("Gather")
def generate_gather_node(rng):
    data = rng.draw_numeric_array(1, allow_empty=False)
    axis = rng.draw_axis(data.ndim)
    minimum = -data.shape[axis] * (rng.opset >= 11)
    inputs = [
        data,
        rng.generator.integers(minimum, data.shape[axis], rng.draw_ints(0, 4, rng.draw_int(0, 2))),
    ]
    arguments = {"axis": axis}
    return inputs, arguments


@register_generator("GatherElements ScatterElements")
def generate_gather_elements_node(rng):
    data = rng.draw_array(rng.draw_shape(1, allow_empty=False))
    axis = rng.draw_axis(data.ndim)
    indices = rng.generator.random(data.shape).argsort(axis) - data.shape[axis] * rng.draw_flag()
    arguments = {
        "axis": axis,
        "updates": rng.draw_array(data.shape),
        "reduction": rng.draw_choice("none", "add", "mul"),
    }
    return [data, indices], arguments


@register_generator("GatherND ScatterND")
def generate_gather_nd_node(rng):
    data = rng.draw_array(rng.draw_shape(1, allow_empty=False))
    indices = rng.generator.permutation(len(data))[: rng.draw_int(1, len(data)), None]
    return [data, indices], {"updates": rng.draw_floats(len(indices), *data.shape[1:])}


@register_generator("Compress Unique")
def generate_compress_node(rng):
    data = rng.draw_array(rng.draw_ints(1, 4, rng.draw_int(1, 3)), np.int64) % 3
    axis = rng.draw_choice(None, rng.draw_axis(data.ndim))
    condition = rng.draw_array([data.size if axis is None else data.shape[axis]], bool)
    inputs = [data]
    arguments = {"axis": axis, "condition": condition, "sorted": rng.draw_flag(), "output_count": 4}
    return inputs, arguments


@register_generator("Pad")
def generate_pad_node(rng):
    mode = rng.draw_choice("constant", "constant", "edge", "reflect", *["wrap"] * (rng.opset >= 19))
    data = rng.draw_array(rng.draw_shape(1, allow_empty=mode == "constant"))
    minimum = -1 if mode == "constant" and min(data.shape) > 2 else 0
    pads = [rng.draw_int(minimum, min(3, size - (mode != "constant"))) for size in data.shape * 2]
    return [data], {"mode": mode, "pads": pads, "value": 1.5, "constant_value": 1.5}


@register_generator("Trilu")
def generate_trilu_node(rng):
    inputs = [rng.draw_array(rng.draw_shape(2))]
    arguments = {"k": np.int64(rng.draw_int(-4, 4)), "upper": rng.draw_flag()}
    return inputs, arguments


@register_generator("OneHot")
def generate_one_hot_node(rng):
    indices = rng.generator.integers(
        -6 * rng.allows_negative_indices, 7, rng.draw_ints(1, 4, rng.draw_int(1, 3))
    )
    inputs = [indices, np.int64(5), rng.draw_floats(2)]
    arguments = {"axis": rng.draw_axis(indices.ndim + 1)}
    return inputs, arguments


@register_generator("DepthToSpace SpaceToDepth")
def generate_depth_to_space_node(rng):
    block_size = rng.draw_int(1, 3)
    inputs = [rng.draw_floats(2, 2 * block_size**2, 3 * block_size, 8 * block_size)]
    arguments = {"blocksize": block_size, "mode": rng.draw_choice("DCR", "CRD")}
    return inputs, arguments


@register_generator("ReverseSequence")
def generate_reverse_sequence_node(rng):
    data = rng.draw_floats(4, 4, 3)
    batch_axis = rng.draw_flag()
    inputs = [data, rng.draw_ints(0, 4, 4)]
    arguments = {"batch_axis": batch_axis, "time_axis": 1 - batch_axis}
    return inputs, arguments
