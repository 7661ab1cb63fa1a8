"""CalibratedClassifierCV and IsotonicRegression."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.isotonic import IsotonicRegression

from veronnx.convert.dispatch import register_predictor, register_transformer
from veronnx.convert.graph import Value
from veronnx.convert.interpolation import interpolate_linearly
from veronnx.convert.outputs import Outputs, expand_binary_probabilities, select_largest
from veronnx.convert.steps.meta.members import (
    Member,
    average_values,
    convert_member,
)
from veronnx.convert.steps.numeric.links import (
    compute_sigmoid,
    compute_softmax,
    normalize_probabilities,
)
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel

#: What temperature scaling adds to a probability before it takes the logarithm.
_PROBABILITY_OFFSET = 1e-12


@register_predictor(CalibratedClassifierCV)
def convert_calibrated_classifier(classifier: CalibratedClassifierCV, table: Table) -> Outputs:
    folds = classifier.calibrated_classifiers_
    probabilities = average_values([_convert_fold(fold, table) for fold in folds])
    return Outputs(select_largest(probabilities), probabilities=probabilities)


@register_transformer(IsotonicRegression)
def convert_isotonic_transformer(regression: IsotonicRegression, table: Table) -> Value:
    return _predict_isotonic(regression, table)


@register_predictor(IsotonicRegression)
def convert_isotonic_predictor(regression: IsotonicRegression, table: Table) -> Outputs:
    return Outputs(predictions=_predict_isotonic(regression, table))


def _predict_isotonic(regression: IsotonicRegression, table: Table) -> Value:
    knots = regression.X_thresholds_
    values = table.to_matrix(knots.dtype)
    results = _apply_isotonic_regressions(values, [regression]).cast(knots.dtype)
    if regression.out_of_bounds == "clip" or len(knots) == 1:
        return results
    is_in_range: Value = (values >= knots[0]) & (values <= knots[-1])
    return is_in_range.where(results, np.nan)


def _convert_fold(fold: Any, table: Table) -> Value:
    """Return the float64 probabilities of one estimator with its calibrators."""
    member = convert_member(fold.estimator, table)
    method_name = member.select_method("decision_function", "predict_proba")
    scores = member.compute_response(method_name)
    if fold.method == "temperature":
        return _apply_temperature(scores.cast(np.float64), method_name, fold)

    # With decision_function_shape="ovo", there are more columns than calibrators.
    if method_name == "decision_function" and len(fold.classes) > 3:
        scores = scores.take(range(len(fold.calibrators)))
    if fold.method == "sigmoid":
        probabilities = _apply_sigmoids(scores.cast(np.float64), fold.calibrators)
    elif fold.method == "isotonic":
        probabilities = _apply_isotonic_regressions(scores, fold.calibrators)
    else:
        raise UnsupportedModel(f"method={fold.method!r} is not supported")

    if len(fold.classes) == 2:
        return expand_binary_probabilities(probabilities)
    probabilities = _insert_absent_classes(probabilities, member, fold)
    return normalize_probabilities(probabilities, len(fold.classes))


def _apply_sigmoids(scores: Value, calibrators: Sequence[Any]) -> Value:
    slopes = [calibrator.a_ for calibrator in calibrators]
    intercepts = [calibrator.b_ for calibrator in calibrators]
    return compute_sigmoid(scores * np.negative(slopes) - intercepts)


def _apply_isotonic_regressions(values: Value, regressions: Sequence[Any]) -> Value:
    """Apply one of `regressions` to each column of `values`, clipped to its range."""
    knots = [regression.X_thresholds_ for regression in regressions]
    targets = [regression.y_thresholds_ for regression in regressions]
    return interpolate_linearly(values.cast(knots[0].dtype), knots, targets)


def _apply_temperature(scores: Value, method_name: str, fold: Any) -> Value:
    is_binary = len(fold.estimator.classes_) == 2
    if method_name == "predict_proba":
        probabilities = expand_binary_probabilities(scores) if is_binary else scores
        logits = (probabilities + _PROBABILITY_OFFSET).apply("Log")
    else:
        logits = scores.graph.concatenate([-scores, scores]) if is_binary else scores
    return compute_softmax(logits * fold.calibrators[0].beta_)


def _insert_absent_classes(probabilities: Value, member: Member, fold: Any) -> Value:
    """Add a column of zeros for each class that the training rows of `fold` lacked."""
    class_count = len(fold.classes)
    if len(fold.calibrators) == class_count:
        return probabilities
    calibrated_classes = member.estimator.classes_[: len(fold.calibrators)]
    class_indices = np.searchsorted(fold.classes, calibrated_classes)
    return probabilities.apply("MatMul", np.eye(class_count)[class_indices])
