"""Piecewise functions of each column of a matrix, at a cost per row that is logarithmic or less."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import numpy.typing as npt

from veronnx.convert.graph import Value

#: One vector for each column of a matrix.
_ColumnArrays = Sequence[np.ndarray] | np.ndarray

#: The value of `nodes_modes` whose true branch is for `value < threshold`.
_BRANCH_LESS = 1

#: These settings approximate a smooth function to about the precision of float64.
_APPROXIMATION_SEGMENT_COUNT = 256
_APPROXIMATION_DEGREE = 6


def search_sorted(matrix: Value, edges: Sequence[np.ndarray], offsets: npt.ArrayLike = 0) -> Value:
    """Return `offsets` plus the number of each column's `edges` that are at most the element.

    The result has the float type of `matrix`. NaN is greater than all edges.
    """
    attributes: dict[str, list[int]] = defaultdict(list)
    thresholds: list[float] = []
    leaf_values: list[int] = []

    def add_subtree(column: int, offset: int, first: int, last: int) -> tuple[int, bool]:
        """Add a tree for the counts from `first` to `last`. Return its id, and if it is a leaf."""
        if first == last:
            attributes["leaf_targetids"].append(column)
            leaf_values.append(offset + first)
            return len(leaf_values) - 1, True
        middle = (first + last) // 2
        lower_child = add_subtree(column, offset, first, middle)
        upper_child = add_subtree(column, offset, middle + 1, last)
        return add_branch(column, edges[column][middle], lower_child, upper_child), False

    def add_branch(column: int, threshold: float, *children: tuple[int, bool]) -> int:
        for side, (child_id, is_leaf) in zip(("true", "false"), children, strict=True):
            attributes[f"nodes_{side}nodeids"].append(child_id)
            attributes[f"nodes_{side}leafs"].append(int(is_leaf))
        attributes["nodes_featureids"].append(column)
        thresholds.append(threshold)
        return len(thresholds) - 1

    for column, offset in enumerate(np.broadcast_to(offsets, len(edges))):
        root_id, is_leaf = add_subtree(column, offset, 0, len(edges[column]))
        if is_leaf:
            # A root must be a branch.
            root_id = add_branch(column, 0, (root_id, True), add_subtree(column, offset, 0, 0))
        attributes["tree_roots"].append(root_id)

    return matrix.graph.add_node_with_outputs(
        "ai.onnx.ml.TreeEnsemble",
        [matrix],
        [matrix.dtype],
        n_targets=len(edges),
        nodes_modes=np.full(len(thresholds), _BRANCH_LESS, np.uint8),
        nodes_splits=_round_up(np.array(thresholds, np.float64), matrix.dtype),
        leaf_weights=np.array(leaf_values, matrix.dtype),
        **attributes,
    )[0]


def find_segments(matrix: Value, edges: Sequence[np.ndarray]) -> Value:
    """Return the int64 index of each element's segment, among the segments of all columns.

    The `edges` of a column divide it into `len(edges) + 1` segments that include their lower edge.
    """
    segment_counts = [len(column_edges) + 1 for column_edges in edges]
    return search_sorted(matrix, edges, np.cumsum([0, *segment_counts[:-1]])).cast(np.int64)


def gather_constants(constants: np.ndarray, indices: Value) -> Value:
    """Return `constants[indices]`."""
    return indices.graph.add_constant(constants).apply("Gather", indices, axis=0)


def evaluate_polynomials(argument: Value, coefficients: np.ndarray, segments: Value) -> Value:
    """Return the sum of `coefficients[power][segments] * argument ** power` over all powers."""
    result = gather_constants(coefficients[-1], segments)
    for power_coefficients in coefficients[-2::-1]:
        result = result * argument + gather_constants(power_coefficients, segments)
    return result


def interpolate_linearly(matrix: Value, knots: _ColumnArrays, targets: _ColumnArrays) -> Value:
    """Apply `numpy.interp` to each column, with its `knots` and `targets`, in float64."""
    matrix = matrix.cast(np.float64)
    tables = [_tabulate_segments(*points) for points in zip(knots, targets, strict=True)]
    origins, *coefficients = np.hstack(tables)
    segments = find_segments(matrix, [np.nan_to_num(column_knots) for column_knots in knots])

    # The outer segments have a slope of 0, whose product with an infinity would be NaN.
    limit = np.finfo(np.float64).max / 2
    distances = matrix.apply("Clip", -limit, limit) - gather_constants(origins, segments)
    return evaluate_polynomials(distances, np.array(coefficients), segments)


def approximate_function(
    argument: Value, function: Callable[[np.ndarray], np.ndarray], lower: float, upper: float
) -> Value:
    """Evaluate a smooth `function` of a float64 `argument`, clipped to [`lower`, `upper`]."""
    segment_width = (upper - lower) / _APPROXIMATION_SEGMENT_COUNT
    fractions = (np.polynomial.chebyshev.chebpts1(_APPROXIMATION_DEGREE + 1) + 1) / 2
    points = lower + segment_width * np.add.outer(fractions, range(_APPROXIMATION_SEGMENT_COUNT))
    coefficients = np.linalg.solve(np.vander(fractions, increasing=True), function(points))

    position = (argument.apply("Clip", lower, upper) - lower) / segment_width
    # NaN is cast to an arbitrary integer, so the cast must precede the clipping.
    segments = position.cast(np.int64).apply("Clip", 0, _APPROXIMATION_SEGMENT_COUNT - 1)
    return evaluate_polynomials(position - segments.cast(np.float64), coefficients, segments)


def _tabulate_segments(knots: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the origin, the value at the origin and the slope of each segment, as three rows."""
    knots = np.asarray(knots, np.float64)
    targets = np.asarray(targets, np.float64)
    # No value falls between two equal knots.
    with np.errstate(all="ignore"):
        slopes = np.nan_to_num(np.diff(targets) / np.diff(knots))
    return np.array([[knots[0], *knots], [targets[0], *targets], [0, *slopes, 0]])


def _round_up(thresholds: np.ndarray, dtype: np.dtype[np.floating]) -> np.ndarray:
    """Round `thresholds` to `dtype` without changing `value < threshold` for any such value."""
    rounded = thresholds.astype(dtype)
    return np.where(rounded < thresholds, np.nextafter(rounded, dtype.type(np.inf)), rounded)
