"""Converts a single step with skl2onnx, and inlines the result."""

from __future__ import annotations

from typing import Any

import numpy as np
import skl2onnx
from skl2onnx._supported_operators import sklearn_operator_name_map
from skl2onnx.common import data_types
from skl2onnx.common._registration import _converter_pool
from sklearn.base import is_classifier, is_clusterer, is_outlier_detector, is_regressor

from veronnx.convert.graph import OPSET, STRING, Value
from veronnx.convert.outputs import Outputs
from veronnx.convert.table import Table, count_columns
from veronnx.errors import UnsupportedModel

#: Some converters of skl2onnx reject later versions of `ai.onnx.ml`.
_ML_OPSET = 3


def convert_with_skl2onnx(step: Any, table: Table, **options: object) -> list[Value]:
    """Return the outputs of skl2onnx's model of `step`, for the `options` that it supports."""
    if type(step) not in sklearn_operator_name_map:
        raise UnsupportedModel("there is no converter for this class")
    converter = _converter_pool[sklearn_operator_name_map[type(step)]]
    allowed_options = converter.get_allowed_options() or ()
    options = {name: value for name, value in options.items() if name in allowed_options}

    is_string = all(block.value.dtype == STRING for block in table.blocks)
    matrix = table.to_matrix(STRING if is_string else None)
    shape = [None, table.width]
    if is_string:
        input_type = data_types.StringTensorType(shape)
    else:
        input_type = data_types._guess_numpy_type(matrix.dtype, shape)
    try:
        model = skl2onnx.convert_sklearn(
            step,
            initial_types=[("X", input_type)],
            target_opset={"": OPSET, "ai.onnx.ml": _ML_OPSET},
            options={id(step): options} if options else None,
        )
    except Exception as error:  # A converter may raise any exception type.
        raise UnsupportedModel(f"skl2onnx failed: {error}") from error
    return list(table.graph.inline_model(model, [matrix]).values())


def convert_transformer_with_skl2onnx(step: Any, table: Table) -> Value:
    return convert_with_skl2onnx(step, table)[0]


def convert_predictor_with_skl2onnx(step: Any, table: Table) -> Outputs:
    if is_classifier(step):
        return _convert_classifier(step, table)

    outputs = convert_with_skl2onnx(step, table)
    if is_regressor(step):
        target_count = count_columns(table.call(step.predict))
        return Outputs(predictions=outputs[0].reshape(-1, target_count))

    labels = outputs[0].reshape(-1).cast(np.int64)
    if is_clusterer(step):
        return Outputs(predictions=labels, distances=outputs[1])
    if is_outlier_detector(step):
        return Outputs(predictions=labels, decision_scores=outputs[1].reshape(-1, 1))
    return Outputs(predictions=labels, probabilities=outputs[1])


def _convert_classifier(step: Any, table: Table) -> Outputs:
    labels, scores = convert_with_skl2onnx(step, table, zipmap=False)[:2]
    classes = table.graph.add_constant(step.classes_, labels.dtype)
    is_predicted = labels.reshape(-1, 1).apply("Equal", classes)
    class_indices = is_predicted.cast(np.int32).apply("ArgMax", axis=1, keepdims=0)

    probabilities = scores if hasattr(step, "predict_proba") else None
    decision_scores = None
    if hasattr(step, "decision_function"):
        decision_scores = convert_with_skl2onnx(step, table, zipmap=False, raw_scores=True)[1]
        if len(step.classes_) == 2:
            decision_scores = decision_scores.take([-1])
    return Outputs(class_indices, probabilities=probabilities, decision_scores=decision_scores)
