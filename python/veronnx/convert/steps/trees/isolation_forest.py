"""IsolationForest."""

from __future__ import annotations

import numpy as np
from sklearn.ensemble import IsolationForest
from sklearn.ensemble._iforest import _average_path_length

from veronnx.convert.dispatch import register_predictor
from veronnx.convert.outputs import Outputs
from veronnx.convert.steps.numeric.links import select_outlier_labels
from veronnx.convert.steps.trees.ensemble_node import get_tree_input, read_tree, sum_trees
from veronnx.convert.table import Table

#: `offset_` can be exactly the score of a training row, which is then an inlier. A score counts as
#: equal to it within this many rounding errors.
_OFFSET_ULPS = 4


@register_predictor(IsolationForest)
def convert_isolation_forest(forest: IsolationForest, table: Table) -> Outputs:
    has_feature_subsets = forest._max_features != table.width
    trees = []
    for index, member in enumerate(forest.estimators_):
        tree = read_tree(
            member, forest.estimators_features_[index] if has_feature_subsets else None
        )
        depths = (
            forest._decision_path_lengths[index] + forest._average_path_length_per_tree[index] - 1
        )
        trees.append(tree.with_values(depths[:, np.newaxis]))

    matrix = get_tree_input(table)
    expected_depth_sum = len(trees) * _average_path_length([forest._max_samples])[0]
    if expected_depth_sum == 0:
        sample_scores = matrix.repeat_row([-0.5], matrix.dtype)
    else:
        depth_sums = sum_trees(trees, matrix, table.width)
        sample_scores = -(depth_sums * (-np.log(2) / expected_depth_sum)).apply("Exp")

    decision_scores = sample_scores - forest.offset_
    tolerance = _OFFSET_ULPS * np.finfo(matrix.dtype).eps * abs(forest.offset_)
    return Outputs(
        predictions=select_outlier_labels(decision_scores >= -tolerance),
        decision_scores=decision_scores,
        sample_scores=sample_scores,
    )
