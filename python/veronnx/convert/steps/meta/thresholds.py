"""FixedThresholdClassifier and TunedThresholdClassifierCV."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from veronnx.convert.dispatch import register_predictor
from veronnx.convert.outputs import Outputs
from veronnx.convert.steps.meta.members import Member, convert_member
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel

_DEFAULT_THRESHOLDS = {"predict_proba": 0.5, "decision_function": 0.0}


@register_predictor(FixedThresholdClassifier)
def convert_fixed_threshold(classifier: FixedThresholdClassifier, table: Table) -> Outputs:
    # A fitted estimator can be wrapped without another call of `fit`.
    member = convert_member(getattr(classifier, "estimator_", classifier.estimator), table)
    method_name = _select_response_method(classifier, member)
    threshold = classifier.threshold
    if threshold == "auto":
        threshold = _DEFAULT_THRESHOLDS[method_name]
    return _apply_threshold(member, method_name, threshold, classifier.pos_label, table)


@register_predictor(TunedThresholdClassifierCV)
def convert_tuned_threshold(classifier: TunedThresholdClassifierCV, table: Table) -> Outputs:
    member = convert_member(classifier.estimator_, table)
    method_name = _select_response_method(classifier, member)
    positive_label = classifier._curve_scorer._get_pos_label()
    return _apply_threshold(member, method_name, classifier.best_threshold_, positive_label, table)


def _select_response_method(classifier: Any, member: Member) -> str:
    if classifier.response_method == "auto":
        return member.select_method("predict_proba", "decision_function")
    return str(classifier.response_method)


def _apply_threshold(
    member: Member, method_name: str, threshold: float, positive_label: Any, table: Table
) -> Outputs:
    classes = member.estimator.classes_
    if len(classes) != 2:
        raise UnsupportedModel(f"a threshold requires 2 classes, not {len(classes)}")
    is_first_positive = positive_label is not None and positive_label == classes[0]

    scores = member.compute_output(method_name)
    if method_name == "predict_proba":
        scores = scores.take([0 if is_first_positive else 1])
    elif is_first_positive:
        scores = -scores

    # If the graph has rounded the scores to float32, the threshold is rounded too, so that a
    # score which equals the threshold still does.
    library_dtype = table.call(getattr(member.estimator, method_name)).dtype
    if library_dtype == np.float32:
        scores = scores.cast(library_dtype).cast(np.result_type(library_dtype, threshold))

    is_second_class = scores < threshold if is_first_positive else scores >= threshold
    return replace(member.outputs, class_indices=is_second_class.cast(np.int64).reshape(-1))
