"""Maps each output of an exported model to an estimator method, by type, shape and order."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
from sklearn.base import is_classifier, is_clusterer, is_outlier_detector, is_regressor
from sklearn.feature_selection import SelectorMixin
from sklearn.multiclass import OneVsOneClassifier

from veronnx.arrays import as_array
from veronnx.errors import Error
from veronnx.estimators import ConverterOptions, get_final_step, get_library_name
from veronnx.session import InferenceSession

FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)

#: The arguments with which `predict` returns raw scores, where there is no `decision_function`.
_RAW_SCORE_ARGUMENTS: dict[str, dict[str, object]] = {
    "catboost": {"prediction_type": "RawFormulaVal"},
    "xgboost": {"output_margin": True},
}

#: A tensor, a map, or a sequence of either.
Value = np.ndarray | dict[Any, Any] | list[Any]

#: A bound method of an estimator that accepts rows, such as `predict`.
EstimatorMethod = Callable[[Any], Any]


@dataclass(frozen=True)
class OutputInfo:
    """The properties of a model output that select its estimator method."""

    is_sequence: bool
    #: Whether the output holds scores or other real numbers, as opposed to labels or indices.
    is_continuous: bool
    #: Whether the output holds strings, which rules out indices.
    is_string: bool
    #: Whether the output is independent of the inputs, as the list of classes is.
    is_constant: bool
    #: The shape without the batch axis, or None if the output is no tensor or the run failed.
    row_shape: tuple[int, ...] | None

    @property
    def has_one_column(self) -> bool:
        return self.row_shape in ((), (1,))


#: Computes the expected value of an output.
Evaluator = Callable[[OutputInfo], Value]


@dataclass(frozen=True)
class _Evaluators:
    """The evaluators of an estimator. Outputs of each kind are assigned to them in order."""

    discrete: list[Evaluator]
    continuous: list[Evaluator]


def get_primary_method(estimator: Any, options: ConverterOptions) -> EstimatorMethod:
    """Return the method of `estimator` that covers most of the exported computation."""
    step = get_final_step(estimator)
    uses_raw_scores = options.get("raw_scores") or is_outlier_detector(step)
    if isinstance(step, SelectorMixin) or is_clusterer(step):
        method_names = ["transform", "predict"]
    elif uses_raw_scores and (decision_function := find_decision_function(estimator)):
        return decision_function
    else:
        method_names = ["predict_proba", "decision_function", "predict", "transform", "kneighbors"]
    method_names.append("score_samples")

    for method_name in method_names:
        if hasattr(estimator, method_name):
            method: EstimatorMethod = getattr(estimator, method_name)
            return method
    raise TypeError(f"{type(estimator).__name__} has none of the methods {', '.join(method_names)}")


def find_decision_function(estimator: Any) -> EstimatorMethod | None:
    """Return the method that computes raw scores, if `estimator` has one under any name."""
    method: EstimatorMethod | None = getattr(estimator, "decision_function", None)
    step = get_final_step(estimator)
    arguments = _RAW_SCORE_ARGUMENTS.get(get_library_name(step))
    if method is not None or arguments is None or not hasattr(step, "predict_proba"):
        return method

    def decision_function(rows: Any) -> Any:
        return estimator.predict(rows, **arguments)

    return decision_function


def describe_outputs(model: onnx.ModelProto, feed: dict[str, Value]) -> list[OutputInfo]:
    """Describe the outputs of `model` by a run on `feed`, since declared shapes are often wrong."""
    values: Sequence[Any] = [None] * len(model.graph.output)
    with contextlib.suppress(Error):
        values = InferenceSession(model.SerializeToString()).run(None, feed)

    input_dependent_names = set(feed)
    for node in model.graph.node:
        has_subgraph = any(attribute.HasField("g") for attribute in node.attribute)
        if has_subgraph or not input_dependent_names.isdisjoint(node.input):
            input_dependent_names.update(node.output)

    outputs = []
    for value_info, value in zip(model.graph.output, values, strict=True):
        is_sequence = value_info.type.HasField("sequence_type")
        element_type = value_info.type.tensor_type.elem_type
        output = OutputInfo(
            is_sequence=is_sequence,
            is_continuous=is_sequence or element_type in FLOAT_TYPES,
            is_string=element_type == onnx.TensorProto.STRING,
            is_constant=value_info.name not in input_dependent_names,
            row_shape=value.shape[1:] if isinstance(value, np.ndarray) else None,
        )
        outputs.append(output)
    return outputs


@dataclass(frozen=True)
class ExpectedOutputs:
    """Computes the expected outputs for `rows` with the methods of `estimator`."""

    estimator: Any
    rows: Any
    options: ConverterOptions

    def compute_values(self, outputs: Sequence[OutputInfo]) -> list[Value | None]:
        """Return the expected value of each of `outputs`, or None if no method matches."""
        step = get_final_step(self.estimator)
        is_predictor = not isinstance(step, SelectorMixin)
        has_classes = is_predictor and is_classifier(step)
        if has_classes:
            evaluators = self._list_classifier_evaluators(outputs)
        elif is_predictor and is_regressor(step):
            evaluators = self._list_regressor_evaluators()
        else:
            evaluators = self._list_other_evaluators(is_predictor)

        is_single_output = len(outputs) == 1
        if is_single_output and not has_classes and (is_regressor(step) or not evaluators.discrete):
            # A transformer or a regressor may return any element type.
            return [evaluators.continuous[0](outputs[0])]

        constant_evaluators: list[Evaluator] = [self._get_classes] if has_classes else []
        label_evaluators = evaluators.discrete[:1] if has_classes else None
        expected_values = []
        for output in outputs:
            if output.is_constant and constant_evaluators and not is_single_output:
                candidates = constant_evaluators
            elif output.is_string and evaluators.discrete[:1] != label_evaluators:
                candidates = []
            elif output.is_continuous:
                candidates = evaluators.continuous
            else:
                candidates = evaluators.discrete
            expected_values.append(candidates.pop(0)(output) if candidates else None)
        return expected_values

    def _list_method_evaluators(self, *method_names: str) -> list[Evaluator]:
        """Return an evaluator for each of `method_names` that the estimator has."""
        return [
            partial(self._call_method, getattr(self.estimator, method_name))
            for method_name in method_names
            if hasattr(self.estimator, method_name)
        ]

    def _call_method(self, method: EstimatorMethod, _output: OutputInfo) -> Value:
        return as_array(method(self.rows), None)

    def _get_classes(self, _output: OutputInfo) -> Value:
        classes = self.estimator.classes_
        return list(map(np.asarray, classes)) if isinstance(classes, list) else np.asarray(classes)

    def _list_classifier_evaluators(self, outputs: Sequence[OutputInfo]) -> _Evaluators:
        discrete = self._list_method_evaluators("predict", "apply")
        continuous: list[Evaluator] = []
        method = get_primary_method(self.estimator, self.options)
        if getattr(get_final_step(self.estimator), "voting", None) == "hard":
            method = self._compute_vote_fractions
        has_scores = method.__name__ != "predict"
        class_count = len(self.estimator.classes_)
        score_outputs = [
            output for output in outputs if output.is_continuous and not output.is_constant
        ]

        if score_outputs and all(output.is_continuous for output in outputs):
            # The first output holds float labels, unless the scores need every output.
            may_start_with_labels = len(score_outputs) > 1 and score_outputs[0].has_one_column
            is_per_class = _has_one_output_per_class(score_outputs, class_count)
            if not has_scores or (may_start_with_labels and not is_per_class):
                continuous.append(discrete.pop(0))
                score_outputs = score_outputs[1:]
        if not has_scores:
            return _Evaluators(discrete, continuous)

        if class_count > 1 and _has_one_output_per_class(score_outputs, class_count):
            for class_index in range(class_count):
                continuous.append(partial(self._compute_class_scores, method, class_index))
        else:
            continuous.append(partial(self._compute_scores, method))
        if method.__name__ == "predict_proba" and hasattr(self.estimator, "decision_function"):
            continuous.append(partial(self._compute_scores, self.estimator.decision_function))
        return _Evaluators(discrete, continuous)

    def _compute_vote_fractions(self, rows: Any) -> np.ndarray:
        """Hard voting has no `predict_proba`. Its export returns the vote fraction per class."""
        ensemble = get_final_step(self.estimator)
        is_active = [member != "drop" for _, member in ensemble.estimators]
        weights = None if ensemble.weights is None else np.compress(is_active, ensemble.weights)
        votes = np.eye(len(ensemble.classes_))[self.estimator.transform(rows)]
        return np.asarray(np.average(votes, axis=1, weights=weights))

    def _compute_class_scores(
        self, method: EstimatorMethod, class_index: int, _output: OutputInfo
    ) -> Value:
        return expand_binary_scores(self.estimator, np.asarray(method(self.rows)))[:, class_index]

    def _compute_scores(self, method: EstimatorMethod, output: OutputInfo) -> Value:
        scores = method(self.rows)
        if isinstance(scores, list):
            # A multi-output classifier returns one probability matrix per target.
            return scores if output.is_sequence else np.stack(scores)

        scores = np.asarray(scores)
        if not output.has_one_column:
            scores = expand_binary_scores(self.estimator, scores)
        classes = np.asarray(self.estimator.classes_ if output.is_sequence else [])
        if scores.shape[1:] != (len(classes),):
            return np.asarray(scores)

        # ZipMap keys are integers or strings, so converters cast boolean and float labels.
        keys = (classes.astype(np.int64) if classes.dtype.kind in "bf" else classes).tolist()
        return [dict(zip(keys, row, strict=True)) for row in scores]

    def _list_regressor_evaluators(self) -> _Evaluators:
        continuous = self._list_method_evaluators("predict")
        if "return_std" in inspect.signature(get_final_step(self.estimator).predict).parameters:
            continuous.append(self._predict_uncertainty)
        return _Evaluators(self._list_method_evaluators("apply"), continuous)

    def _predict_uncertainty(self, output: OutputInfo) -> Value:
        row_count = np.shape(self.rows)[0]
        is_square = row_count > 1 and output.row_shape == (row_count,)
        is_covariance = self.options.get("return_cov") or (
            is_square and not self.options.get("return_std")
        )
        keyword = "return_cov" if is_covariance else "return_std"
        return np.asarray(self.estimator.predict(self.rows, **{keyword: True})[1])

    def _list_other_evaluators(self, is_predictor: bool) -> _Evaluators:
        method = get_primary_method(self.estimator, self.options)
        if method.__name__ == "kneighbors":
            distances, indices = method(self.rows)
            return _Evaluators([lambda _: np.asarray(indices)], [lambda _: np.asarray(distances)])

        continuous: list[Evaluator] = [partial(self._call_method, method)]
        if not is_predictor or not hasattr(self.estimator, "predict"):
            return _Evaluators([], continuous)
        continuous += self._list_method_evaluators("score_samples")
        return _Evaluators(self._list_method_evaluators("predict"), continuous)


def get_binary_score_sum(classifier: Any) -> int:
    """Return the sum of the two scores of a binary problem: 1 for votes, and 0 for margins."""
    return 1 if isinstance(get_final_step(classifier), OneVsOneClassifier) else 0


def expand_binary_scores(classifier: Any, scores: np.ndarray) -> np.ndarray:
    """Add the column of the first class, which scikit-learn omits for binary problems."""
    if scores.ndim > 1:
        return scores
    return np.column_stack([get_binary_score_sum(classifier) - scores, scores])


def _has_one_output_per_class(outputs: Sequence[OutputInfo], class_count: int) -> bool:
    return len(outputs) == class_count and all(output.has_one_column for output in outputs)
