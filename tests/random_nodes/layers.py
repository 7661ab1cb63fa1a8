"""Generators for the layers of neural networks."""

import numpy as np

from .registry import register_generator


@register_generator("Conv")
def generate_conv_node(rng):
    rank = rng.draw_choice(1, 2, 2, 2, 3)
    group, channels_per_group, filters_per_group = rng.draw_choice(
        (1, 3, 20), (1, 32, 48), (1, 130, 70), (2, 3, 5), (20, 1, 1), (70, 1, 1)
    )
    window = rng.draw_choice(
        rng.draw_window_attributes(rank),
        {"kernel_shape": [3] * rank, "pads": rng.draw_ints(0, 1, 2 * rank)},
    )
    weights = rng.draw_floats(
        group * filters_per_group, channels_per_group, *window["kernel_shape"]
    )
    inputs = [
        rng.draw_images(group * channels_per_group, rank),
        weights,
        rng.draw_choice(None, rng.draw_floats(len(weights))),
    ]
    arguments = window | {"group": group}
    return inputs, arguments


@register_generator("ConvTranspose")
def generate_conv_transpose_node(rng):
    rank = rng.draw_int(1, 3)
    group = rng.draw_int(1, 2)
    window = rng.draw_window_attributes(rank) | {"group": group}
    output_padding = [rng.draw_int(0, stride - 1) for stride in window["strides"] or [1] * rank]
    weights = rng.draw_floats(2 * group, 3, *window["kernel_shape"])
    inputs = [rng.draw_images(2 * group, rank), weights, rng.draw_floats(3 * group)]
    arguments = window | {"output_padding": output_padding}
    return inputs, arguments


@register_generator("MaxPool AveragePool LpPool")
def generate_pool_node(rng):
    rank = rng.draw_int(1, 3)
    flags = {name: rng.draw_flag() for name in ["ceil_mode", "count_include_pad", "storage_order"]}
    inputs = [rng.draw_images(3, rank)]
    arguments = (
        rng.draw_window_attributes(rank)
        | flags
        | {"output_count": rng.draw_int(1, 2), "p": rng.draw_int(1, 3)}
    )
    return inputs, arguments


@register_generator("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def generate_global_pool_node(rng):
    return [rng.draw_images(3, rng.draw_int(1, 3))], {}


@register_generator("BatchNormalization InstanceNormalization GroupNormalization")
def generate_channel_normalization_node(rng):
    parameters = [
        abs(rng.draw_floats(6)) for _ in range(4 if rng.op_type == "BatchNormalization" else 2)
    ]
    if rng.op_type == "GroupNormalization" and rng.opset < 21:
        parameters = [parameter[:3] for parameter in parameters]
    inputs = [rng.draw_images(6, rng.draw_int(1, 3)), *parameters]
    arguments = {"epsilon": rng.draw_choice(None, 0.1), "num_groups": 3}
    return inputs, arguments


@register_generator("LayerNormalization RMSNormalization")
def generate_layer_normalization_node(rng):
    data = rng.draw_floats(*rng.draw_shape(0, allow_empty=False), rng.draw_int(3, 40))
    axis = rng.draw_axis(data.ndim)
    arguments = {
        "axis": axis,
        "B": rng.draw_choice(None, rng.draw_array(data.shape[axis:])),
        "output_count": rng.draw_choice(1, 3),
    }
    return [data, rng.draw_array(data.shape[axis:])], arguments


@register_generator("LRN MeanVarianceNormalization")
def generate_local_normalization_node(rng):
    inputs = [rng.draw_images(7, 2)]
    arguments = {"size": rng.draw_choice(1, 3, 5), "alpha": 0.3, "beta": rng.draw_choice(None, 0.5)}
    return inputs, arguments


@register_generator("Resize Upsample")
def generate_resize_node(rng):
    data = rng.draw_images(2, 2)
    mode = rng.draw_choice("nearest", "linear", *["cubic"] * (rng.opset >= 11))
    factors = [
        1,
        1,
        *(rng.draw_choice(2, 3, 1.5, *[0.5, 0.75] * (rng.opset >= 11)) for _ in range(2)),
    ]
    arguments = {
        "mode": mode,
        "scales": np.array(factors, np.float32),
        "roi": rng.draw_floats(0),
        "coordinate_transformation_mode": rng.draw_choice(
            "half_pixel", "align_corners", "asymmetric"
        ),
        "nearest_mode": rng.draw_choice("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "exclude_outside": rng.draw_flag() * (mode == "cubic"),
    }
    if rng.opset >= 13 and rng.draw_flag():
        arguments |= {"scales": None, "sizes": [*data.shape[:2], *rng.draw_ints(2, 30, 2)]}
    return [data], arguments


@register_generator("GridSample")
def generate_grid_sample_node(rng):
    data = rng.draw_images(2, 2)
    prefix = "bi" * (rng.opset < 20)
    arguments = {
        "mode": rng.draw_choice("nearest", f"{prefix}linear", f"{prefix}cubic"),
        "padding_mode": rng.draw_choice("zeros", "border", "reflection"),
        "align_corners": rng.draw_flag(),
    }
    return [data, rng.draw_floats(len(data), 4, 5, 2)], arguments


@register_generator("RoiAlign MaxRoiPool")
def generate_roi_pool_node(rng):
    data = rng.draw_images(2, 2)
    corners = np.sort(abs(rng.draw_floats(3, 2, 2)) * 6, 1).reshape(3, 4)
    if rng.op_type == "MaxRoiPool":
        return [data, np.pad(corners, [(0, 0), (1, 0)])], {
            "pooled_shape": [2, 3],
            "spatial_scale": 0.8,
        }
    arguments = {
        "output_height": 2,
        "output_width": 3,
        "sampling_ratio": rng.draw_int(0, 2),
        "spatial_scale": 0.8,
    }
    inputs = [data, corners, rng.draw_ints(0, len(data) - 1, 3)]
    arguments |= {"mode": rng.draw_choice("avg", "max")}
    return inputs, arguments


@register_generator("RNN GRU LSTM")
def generate_recurrent_node(rng):
    direction = rng.draw_choice("forward", "reverse", "bidirectional")
    direction_count = 1 + (direction == "bidirectional")
    hidden_size = rng.draw_choice(3, 20)
    unit_count = hidden_size * {"RNN": 1, "GRU": 3, "LSTM": 4}[rng.op_type]
    arguments = {
        "B": rng.draw_choice(None, rng.draw_floats(direction_count, 2 * unit_count)),
        "sequence_lens": rng.draw_choice(None, np.array(rng.draw_ints(1, 5, 3), np.int32)),
        "initial_h": rng.draw_choice(None, rng.draw_floats(direction_count, 3, hidden_size)),
        "initial_c": rng.draw_choice(None, rng.draw_floats(direction_count, 3, hidden_size)),
        "P": rng.draw_choice(None, rng.draw_floats(direction_count, 3 * hidden_size)),
        "clip": rng.draw_choice(None, 0.8),
        "linear_before_reset": rng.draw_flag(),
        "input_forget": rng.draw_flag(),
    }
    weights = [
        rng.draw_floats(direction_count, unit_count, 4),
        rng.draw_floats(direction_count, unit_count, hidden_size) / 4,
    ]
    inputs = [rng.draw_floats(5, 3, 4), *weights]
    arguments |= {"direction": direction, "hidden_size": hidden_size, "output_count": 3}
    return inputs, arguments


@register_generator("ConvInteger")
def generate_conv_integer_node(rng):
    window = rng.draw_window_attributes(2)
    shapes = [[2, 3, 7, 9], [4, 3, *window["kernel_shape"]], [], []]
    return [rng.draw_array(shape, np.uint8) for shape in shapes], window


@register_generator("Attention")
def generate_attention_node(rng):
    (query_count, key_count, past_count) = rng.draw_ints(1, 9, 3)
    head_count = rng.draw_int(1, 2)
    inputs = [
        rng.draw_floats(2, 2, query_count, 8),
        rng.draw_floats(2, head_count, key_count, 8),
        rng.draw_floats(2, head_count, key_count, 5),
    ]
    cache = [
        rng.draw_floats(2, head_count, past_count, 8),
        rng.draw_floats(2, head_count, past_count, 5),
    ] * rng.draw_flag()
    # With a cache, onnxruntime's causal mask is the standard's only for as many queries as keys.
    is_causal = rng.draw_flag() * (not cache or query_count == key_count)
    mask = rng.draw_choice(None, rng.draw_floats(query_count, key_count + past_count * bool(cache)))
    inputs = [*inputs, mask, *cache]
    arguments = {
        "is_causal": is_causal,
        "softcap": rng.draw_choice(None, 2.0),
        "output_count": 1 + len(cache),
    }
    return inputs, arguments
