"""Selects the outputs of a model, each with the estimator method that it must match."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper
from sklearn.base import is_regressor

from veronnx.arrays import as_array
from veronnx.convert.graph import STRING, Value, make_tensor_info
from veronnx.convert.outputs import Outputs
from veronnx.errors import UnsupportedModel
from veronnx.estimators import ConverterOptions
from veronnx.expected import expand_binary_scores, find_decision_function, get_binary_score_sum


@dataclass(frozen=True)
class OutputOptions:
    """The options that select outputs. They have the names and meanings of skl2onnx's."""

    zipmap: bool = False
    raw_scores: bool = False
    score_samples: bool = False
    return_std: bool = False

    @classmethod
    def from_converter_options(cls, options: ConverterOptions) -> OutputOptions | None:
        """Read options of skl2onnx, or return None if some have no equivalent here."""
        # `optim` selects between equivalent graphs.
        flags = {name: value for name, value in options.items() if name != "optim"}
        has_known_names = flags.keys() <= {field.name for field in fields(cls)}
        if not has_known_names or any(isinstance(value, str) for value in flags.values()):
            return None
        return cls(**{name: bool(value) for name, value in flags.items()})


class ModelOutput(NamedTuple):
    name: str
    value: Value
    #: Computes the expected value for some rows.
    evaluate: Callable[[Any], Any]
    is_probability: bool = False


def select_transformer_outputs(transformer: Any, matrix: Value) -> list[ModelOutput]:
    def transform(rows: Any) -> np.ndarray:
        return as_array(transformer.transform(rows), None)

    return [ModelOutput("variable", matrix, transform)]


def select_predictor_outputs(
    estimator: Any, outputs: Outputs, options: OutputOptions, sample: Any
) -> list[ModelOutput]:
    """Return the predictions, then the scores that `estimator` has and `options` select."""
    if outputs.class_indices is not None:
        labels = look_up_labels(estimator.classes_, outputs.class_indices)
        label_output = ModelOutput("label", labels, estimator.predict)
        return [label_output, *_select_class_scores(estimator, outputs, options, sample)]
    if outputs.neighbor_indices is not None and outputs.distances is not None:
        return [
            ModelOutput("index", outputs.neighbor_indices, lambda x: estimator.kneighbors(x)[1]),
            ModelOutput("distance", outputs.distances, lambda x: estimator.kneighbors(x)[0]),
        ]

    if options.raw_scores and is_regressor(estimator):
        raise UnsupportedModel("the option raw_scores is not supported for a regressor")
    selected = []
    if outputs.predictions is not None:
        name = "label" if outputs.predictions.dtype == np.int64 else "variable"
        selected.append(ModelOutput(name, outputs.predictions, estimator.predict))
    if isinstance(outputs.probabilities, Value):
        selected.append(
            ModelOutput(
                "probabilities", outputs.probabilities, estimator.predict_proba, is_probability=True
            )
        )
    elif outputs.distances is not None:
        selected.append(ModelOutput("scores", outputs.distances, estimator.transform))
    elif outputs.decision_scores is not None and hasattr(estimator, "decision_function"):
        selected.append(ModelOutput("scores", outputs.decision_scores, estimator.decision_function))

    if options.score_samples or not selected:
        scores = _require_output(outputs.sample_scores, "score_samples")
        selected.append(ModelOutput("score_samples", scores, estimator.score_samples))
    if options.return_std:
        deviations = _require_output(outputs.standard_deviations, "return_std")
        selected.append(
            ModelOutput("std", deviations, lambda rows: estimator.predict(rows, return_std=True)[1])
        )
    return selected


def declare_output_type(value_info: onnx.ValueInfoProto, example: Any) -> None:
    """Declare the type and the row shape of `example`, which a run returned for the output."""
    if isinstance(example, list):
        tensor_info = make_tensor_info("", example[0].dtype, [None])
        value_info.type.CopyFrom(helper.make_sequence_type_proto(tensor_info.type))
    else:
        value_info.type.CopyFrom(make_tensor_info("", example.dtype, example.shape[1:]).type)


def _require_output(value: Value | None, option: str) -> Value:
    if value is None:
        raise UnsupportedModel(f"the option {option} is not supported for this estimator")
    return value


def convert_labels(classes: Any) -> np.ndarray:
    """Return `classes` as an array of strings, int64, or their own float or boolean type."""
    labels = np.array(np.asarray(classes).tolist())
    if labels.dtype.kind == "U":
        return labels.astype(STRING)
    if labels.dtype.kind not in "bif":
        raise UnsupportedModel(
            f"class labels of type {type(classes[0]).__name__} are not supported"
        )
    return labels


def look_up_labels(classes: Any, class_indices: Value) -> Value:
    """Return the labels at `class_indices`. `classes` is the `classes_` of a classifier."""
    if isinstance(classes, list) and np.ndim(classes[0]) == 1:
        # Each target has its own classes.
        offsets = np.cumsum([0, *map(len, classes[:-1])])
        if offsets.any():
            class_indices = class_indices + offsets
        classes = np.concatenate(classes)

    labels = convert_labels(classes)
    if labels.dtype == np.int64 and np.array_equal(labels, np.arange(len(labels))):
        return class_indices
    return class_indices.graph.add_constant(labels).apply("Gather", class_indices, axis=0)


def _select_class_scores(
    estimator: Any, outputs: Outputs, options: OutputOptions, sample: Any
) -> list[ModelOutput]:
    probabilities = outputs.probabilities
    scores = outputs.decision_scores
    is_raw = options.raw_scores or probabilities is None
    decision_function = find_decision_function(estimator)
    if is_raw and scores is not None and decision_function is not None:
        if np.ndim(decision_function(copy.deepcopy(sample))) == 1:
            scores = scores.graph.concatenate([get_binary_score_sum(estimator) - scores, scores])

        def compute_scores(rows: Any) -> np.ndarray:
            return expand_binary_scores(estimator, np.asarray(decision_function(rows)))

        return [ModelOutput("probabilities", scores, compute_scores)]
    if probabilities is None or not hasattr(estimator, "predict_proba"):
        return []
    if isinstance(probabilities, list):
        probabilities = probabilities[0].apply("SequenceConstruct", *probabilities[1:])
    return [
        ModelOutput("probabilities", probabilities, estimator.predict_proba, is_probability=True)
    ]
