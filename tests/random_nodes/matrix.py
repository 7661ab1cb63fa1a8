"""Generators for matrix operators."""

import numpy as np

from .registry import register_generator


@register_generator("MatMul")
def generate_matmul_node(rng):
    row_count, inner_size, column_count = (
        rng.draw_choice(0, 1, 3, 17, 70, 260, 260) for _ in range(3)
    )
    batch_shape = rng.draw_ints(1, 3, rng.draw_int(0, 2))
    dtype = rng.draw_choice(np.float32, np.float32, np.float64, np.int32)
    left = rng.draw_choice(
        [inner_size], *[[*rng.draw_broadcastable_shape(batch_shape), row_count, inner_size]] * 3
    )
    right = rng.draw_choice(
        [inner_size], *[[*rng.draw_broadcastable_shape(batch_shape), inner_size, column_count]] * 3
    )
    return [rng.draw_array(left, dtype), rng.draw_array(right, dtype)], {}


@register_generator("Gemm")
def generate_gemm_node(rng):
    transpose_a, transpose_b = rng.draw_ints(0, 1, 2)
    row_count, inner_size, column_count = (
        rng.draw_choice(1, 3, 40, max_size) for max_size in (130, 1100, 130)
    )
    left = rng.draw_floats(row_count, inner_size)
    right = rng.draw_floats(inner_size, column_count)
    arguments = {
        "transA": transpose_a,
        "transB": transpose_b,
        "alpha": rng.draw_choice(None, 0.5),
        "beta": rng.draw_choice(None, 2.0),
    }
    inputs = [
        left.T if transpose_a else left,
        right.T if transpose_b else right,
        rng.draw_array(rng.draw_broadcastable_shape([row_count, column_count])),
    ]
    return inputs, arguments


@register_generator("Det")
def generate_determinant_node(rng):
    size = rng.draw_int(1, 4)
    return [rng.draw_floats(*rng.draw_ints(1, 3, rng.draw_int(0, 2)), size, size)], {}


@register_generator("Einsum")
def generate_einsum_node(rng):
    equation = rng.draw_choice(
        "ij,jk->ik", "bij,bjk->bki", "...i,...i", "ii->i", "ij,ij,j->i", "abc->ca"
    )
    ranks = [len(term.replace("...", "x")) for term in equation.split("->")[0].split(",")]
    return [rng.draw_floats(*[4] * rank) for rank in ranks], {"equation": equation}


@register_generator("MatMulInteger")
def generate_matmul_integer_node(rng):
    row_count, inner_size, column_count = (rng.draw_choice(1, 7, 66, 130) for _ in range(3))
    batch_shape = rng.draw_ints(1, 2, rng.draw_int(0, 2))
    dtype = rng.draw_choice(np.uint8, np.int8)
    right = rng.draw_array([*rng.draw_choice([], [], batch_shape), inner_size, column_count], dtype)
    zero_points = [
        rng.draw_choice(None, rng.draw_array([], np.uint8)),
        rng.draw_array(rng.draw_choice([], [column_count]) if right.ndim == 2 else [], dtype),
    ]
    inputs = [rng.draw_array([*batch_shape, row_count, inner_size], np.uint8), right, *zero_points]
    return inputs, {}
