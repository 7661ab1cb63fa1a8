"""Writes trees as TreeEnsemble nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx

from veronnx import _native
from veronnx.convert.graph import Value
from veronnx.convert.table import Table

#: The left child of a leaf.
LEAF = -1

#: The number of trees per node where each tree has its own column. The leaf values are passed as
#: a dense matrix, whose size would otherwise be quadratic in the number of trees.
_TREES_PER_NODE = 32


@dataclass(frozen=True)
class Tree:
    """The arrays of one tree, with one element or row per node. The root is the first node."""

    left_children: np.ndarray
    right_children: np.ndarray
    features: np.ndarray
    #: A row goes left if its value is at most the float64 threshold.
    thresholds: np.ndarray
    nan_goes_left: np.ndarray
    #: [nodes, targets]. Only the rows of leaves are used.
    values: np.ndarray
    #: The categories that go left, by the index of each node that has no threshold.
    category_sets: Mapping[int, list[float]] = field(default_factory=dict)

    @property
    def is_leaf(self) -> npt.NDArray[np.bool_]:
        return np.asarray(self.left_children == LEAF)

    def with_values(self, values: np.ndarray) -> Tree:
        return replace(self, values=values)

    def move_to_target(self, target: int, target_count: int) -> Tree:
        """Return this tree of one target as a tree that adds only to `target`."""
        values = np.zeros((len(self.values), target_count))
        values[:, [target]] = self.values
        return self.with_values(values)


def read_tree(
    estimator: Any, features: np.ndarray | None = None, *, accepts_nan: bool = True
) -> Tree:
    """Read a fitted decision tree. The values of a node are its predictions for all outputs.

    `features` are the columns that the tree receives, by default all. If its ensemble rejects NaN,
    unset `accepts_nan`: runtimes are faster if NaN has the same direction in all splits.
    """
    tree = estimator.tree_
    # A leaf has a negative feature.
    tree_features = np.maximum(tree.feature, 0)
    return Tree(
        left_children=tree.children_left,
        right_children=tree.children_right,
        features=tree_features if features is None else features[tree_features],
        thresholds=_absorb_float32_cast(tree.threshold),
        nan_goes_left=tree.missing_go_to_left.astype(bool) & accepts_nan,
        values=tree.value.reshape(tree.node_count, -1),
    )


def get_tree_input(table: Table) -> Value:
    """Return the matrix on which the trees of `read_tree` split as scikit-learn's do."""
    if all(block.value.dtype.kind in "iu" for block in table.blocks):
        # An integer above 2 ** 53 can round differently through float64.
        return table.to_matrix(np.float32).cast(table.float_dtype)
    return table.to_matrix()


def sum_trees(
    trees: Sequence[Tree], matrix: Value, feature_count: int, base_values: npt.ArrayLike = ()
) -> Value:
    """Return `base_values` plus the leaf values of `trees`, as [rows, targets].

    The sum has the type of `matrix`. In float64, its terms are added in the order of `trees`.
    """
    node_counts = [len(tree.left_children) for tree in trees]
    roots = np.cumsum([0, *node_counts[:-1]], dtype=np.int64)
    offsets = np.repeat(roots, node_counts)

    def concatenate_arrays(name: str, dtype: npt.DTypeLike) -> np.ndarray:
        return np.concatenate([getattr(tree, name) for tree in trees], dtype=dtype)

    left_children = concatenate_arrays("left_children", np.int64)
    content = _native.write_tree_ensemble(
        roots=roots,
        left_children=np.where(left_children == LEAF, LEAF, left_children + offsets),
        right_children=concatenate_arrays("right_children", np.int64) + offsets,
        features=concatenate_arrays("features", np.int64),
        thresholds=concatenate_arrays("thresholds", np.float64),
        nan_goes_left=concatenate_arrays("nan_goes_left", np.bool_),
        category_sets={
            int(root) + node_index: categories
            for root, tree in zip(roots, trees, strict=True)
            for node_index, categories in tree.category_sets.items()
        },
        leaf_values=np.ascontiguousarray(concatenate_arrays("values", np.float64)),
        base_values=np.ravel(base_values).tolist(),
        feature_count=feature_count,
        input_type=matrix.dtype.name,
    )
    return matrix.graph.inline_model(onnx.load_from_string(content), [matrix])["scores"]


def evaluate_each_tree(trees: Sequence[Tree], matrix: Value, feature_count: int) -> Value:
    """Return the leaf value of each of `trees`, which have one target, as [rows, trees]."""
    blocks = []
    for start in range(0, len(trees), _TREES_PER_NODE):
        group = trees[start : start + _TREES_PER_NODE]
        group = [tree.move_to_target(index, len(group)) for index, tree in enumerate(group)]
        blocks.append(sum_trees(group, matrix, feature_count))
    return matrix.graph.concatenate(blocks)


def _absorb_float32_cast(thresholds: np.ndarray) -> np.ndarray:
    """Return the largest float64 values that are at most `thresholds` when cast to float32.

    scikit-learn casts the rows to float32. With these thresholds, the graph needs no cast.
    """
    nearest = thresholds.astype(np.float32)
    lower = np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)
    upper = np.nextafter(lower, np.float32(np.inf))
    midpoints = (lower.astype(np.float64) + upper) / 2
    rounds_down = midpoints.astype(np.float32) == lower
    return np.where(rounds_down, midpoints, np.nextafter(midpoints, -np.inf))
