"""Random shapes, axes, types and arrays for one operator at one opset."""

import numpy as np


class NodeRng:
    def __init__(self, seed, op_type, opset):
        self.generator = np.random.default_rng(seed)
        self.op_type = op_type
        self.opset = opset

    def draw_int(self, minimum, maximum):
        return int(self.generator.integers(minimum, maximum + 1))

    def draw_ints(self, minimum, maximum, count):
        return [self.draw_int(minimum, maximum) for _ in range(count)]

    def draw_choice(self, *choices):
        return choices[self.draw_int(0, len(choices) - 1)]

    def draw_flag(self):
        return self.draw_int(0, 1)

    def draw_shape(self, min_rank=0, allow_empty=True):
        """Return a shape that is usually small, and sometimes empty or large enough for threads."""
        shape = self.draw_ints(1, 5, self.draw_int(min_rank, 4))
        match self.draw_int(0, 5):
            case 0 if shape and allow_empty:
                shape[self.draw_int(0, len(shape) - 1)] = 0
            case 1 | 2 if shape:
                shape[self.draw_int(0, len(shape) - 1)] = self.draw_int(16, 300)
                shape[self.draw_int(0, len(shape) - 1)] = self.draw_int(16, 70)
        return shape

    def draw_broadcastable_shape(self, shape):
        suffix = shape[self.draw_int(0, len(shape)) :]
        return [self.draw_choice(size, size, 1) for size in suffix]

    def draw_axis(self, rank):
        return self.draw_int(-rank if self.allows_negative_indices else 0, rank - 1)

    def draw_axes(self, rank):
        axes = self.generator.permutation(rank)[: self.draw_int(1, rank)]
        return [int(axis) - rank * self.draw_flag() * self.allows_negative_indices for axis in axes]

    @property
    def allows_negative_indices(self):
        return self.opset >= 11

    def draw_array(self, shape, dtype=np.float32):
        kind = np.dtype(dtype).kind
        if kind == "f":
            return self.generator.standard_normal(shape).astype(dtype)
        end = 2 if dtype is bool else 100
        return self.generator.integers(-end if kind == "i" else 0, end, shape).astype(dtype)

    def draw_floats(self, *shape):
        return self.draw_array(shape)

    def draw_float_type(self):
        return self.draw_choice(np.float32, np.float32, np.float32, np.float64, np.float16)

    def draw_numeric_type(self):
        return self.draw_choice(np.float32, np.float32, np.float64, np.int32, np.int64, np.uint8)

    def draw_numeric_array(self, min_rank=0, allow_empty=True):
        return self.draw_array(self.draw_shape(min_rank, allow_empty), self.draw_numeric_type())

    def draw_operand_pair(self, dtype):
        shape = self.draw_shape()
        return [
            self.draw_array(self.draw_choice(shape, self.draw_broadcastable_shape(shape)), dtype)
            for _ in range(2)
        ]

    def draw_window_attributes(self, spatial_rank):
        attributes = {
            "kernel_shape": self.draw_ints(1, 3, spatial_rank),
            "strides": self.draw_choice(None, self.draw_ints(1, 3, spatial_rank)),
        }
        if self.draw_int(0, 3) == 0:
            auto_pad = self.draw_choice("VALID", "SAME_UPPER", "SAME_LOWER")
            return attributes | {"auto_pad": auto_pad, "strides": None}
        pads = [self.draw_int(0, size - 1) for size in attributes["kernel_shape"] * 2]
        dilations = self.draw_choice(None, self.draw_ints(1, 2, spatial_rank))
        return attributes | {"pads": pads, "dilations": dilations}

    def draw_images(self, channel_count, spatial_rank):
        batch_size = self.draw_int(1, 2)
        spatial_shape = self.draw_ints(5, 20 if spatial_rank < 3 else 7, spatial_rank)
        return self.draw_floats(batch_size, channel_count, *spatial_shape)
