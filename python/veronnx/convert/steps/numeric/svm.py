"""The support vector machines of libsvm.

In float32 they use the SVM operators. These cannot hold float64 coefficients, so float64 models
consist of standard operators.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.metrics.pairwise import polynomial_kernel
from sklearn.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

from veronnx.convert.distances import to_dense_array
from veronnx.convert.graph import Value
from veronnx.convert.outputs import Outputs, select_largest
from veronnx.convert.steps.numeric.algebra import apply_affine
from veronnx.convert.steps.numeric.coupling import build_pair_indicators, couple_probabilities
from veronnx.convert.steps.numeric.links import compute_sigmoid, select_outlier_labels
from veronnx.convert.steps.numeric.named_kernels import compute_named_kernel
from veronnx.convert.steps.numeric.precision import register_matrix_predictor
from veronnx.errors import UnsupportedModel

#: With more classes, a dense matrix of the coefficients of all pairs would be mostly zeros.
_MAX_DENSE_CLASS_COUNT = 8

#: An upper bound of the float32 error of a decision value, relative to the intercept.
_FLOAT32_DECISION_ERROR = 1e-6

#: The largest ratio of the terms of a decision function to its value at which float32 suffices.
_MAX_FLOAT32_CANCELLATION = 200
_CANCELLATION_SAMPLE_COUNT = 32


@register_matrix_predictor(NuSVR, SVR)
def convert_svm_regressor(regressor: Any, matrix: Value) -> Outputs:
    matrix = _promote_for_cancellation(regressor, matrix)
    return Outputs(predictions=_compute_single_decision(regressor, matrix))


@register_matrix_predictor(OneClassSVM)
def convert_one_class_svm(detector: OneClassSVM, matrix: Value) -> Outputs:
    if matrix.dtype == np.float32 and _has_vectors_on_boundary(detector):
        matrix = matrix.cast(np.float64)
    scores = _compute_single_decision(detector, _promote_for_cancellation(detector, matrix))
    return Outputs(
        predictions=select_outlier_labels(scores > 0),
        decision_scores=scores,
        sample_scores=scores + detector.offset_,
    )


@register_matrix_predictor(NuSVC, SVC)
def convert_svm_classifier(classifier: Any, matrix: Value) -> Outputs:
    class_count = len(classifier.classes_)
    if len(classifier._n_support) != class_count:
        raise UnsupportedModel("a class whose sample weights are all 0 is not supported")
    matrix = _promote_for_cancellation(classifier, matrix)
    class_indices, decisions = _compute_votes_and_decisions(classifier, matrix)

    probabilities = None
    if hasattr(classifier, "predict_proba"):
        if matrix.dtype == np.float32 and classifier.kernel != "precomputed":
            class_indices, probabilities = _add_classifier_operator(
                classifier, matrix, prob_a=classifier._probA, prob_b=classifier._probB
            )
        else:
            margins = decisions * -classifier._probA - classifier._probB
            probabilities = couple_probabilities(compute_sigmoid(margins), class_count)

    scores = -decisions if class_count == 2 else decisions
    if class_count > 2 and classifier.decision_function_shape == "ovr":
        scores = _compute_class_scores(decisions, class_count)
        if classifier.break_ties:
            class_indices = select_largest(scores)
    return Outputs(class_indices, probabilities=probabilities, decision_scores=scores)


def _promote_for_cancellation(svm: Any, matrix: Value) -> Value:
    """Cast `matrix` to float64 if large values of a polynomial kernel cancel.

    A trial run does not detect this, since veronnx evaluates such an operator in float64.
    """
    if svm.kernel != "poly" or not _should_use_operator(svm, matrix):
        return matrix
    vectors = svm.support_vectors_
    rows = vectors[:_CANCELLATION_SAMPLE_COUNT]
    kernel_values = polynomial_kernel(rows, vectors, max(svm.degree, 1), svm._gamma, svm.coef0)
    term_magnitude = np.median(np.abs(kernel_values) @ abs(svm._dual_coef_.T))
    decision_magnitude = np.median(np.abs(svm._decision_function(rows)))
    has_cancellation = term_magnitude > _MAX_FLOAT32_CANCELLATION * decision_magnitude
    return matrix.cast(np.float64) if has_cancellation else matrix


def _has_vectors_on_boundary(detector: OneClassSVM) -> bool:
    """Return whether float32 rounding could decide the label of a training row."""
    if detector.kernel == "precomputed":
        return True
    distances = np.abs(detector.decision_function(detector.support_vectors_))
    return bool(distances.min() < _FLOAT32_DECISION_ERROR * np.abs(detector.offset_).item())


def _should_use_operator(svm: Any, matrix: Value) -> bool:
    """A linear kernel needs no operator, since its support vectors add up to one weight matrix."""
    has_nonlinear_kernel = svm.kernel not in ("linear", "precomputed")
    return matrix.dtype == np.float32 and has_nonlinear_kernel and len(svm.support_) > 0


def _compute_single_decision(svm: Any, matrix: Value) -> Value:
    if _should_use_operator(svm, matrix):
        attributes = _build_operator_attributes(svm)
        return matrix.apply("ai.onnx.ml.SVMRegressor", n_supports=len(svm.support_), **attributes)
    return _sum_kernel_values(svm, matrix, svm._dual_coef_.T)


def _compute_votes_and_decisions(classifier: Any, matrix: Value) -> tuple[Value, Value]:
    """Return the class with the most votes, and the decision values of all pairs of classes.

    A positive decision value is a vote for the first class of its pair.
    """
    class_count = len(classifier.classes_)
    if not _should_use_operator(classifier, matrix):
        decisions = _compute_pair_decisions(classifier, matrix)
        return select_largest(_count_votes(decisions > 0, class_count, matrix.dtype)), decisions

    class_indices, scores = _add_classifier_operator(classifier, matrix)
    # With two classes, the operator returns the decision value `d` as `[-d, d]`.
    return class_indices, scores.take([1]) if class_count == 2 else scores


def _compute_pair_decisions(classifier: Any, matrix: Value) -> Value:
    # The block of a class has a row per support vector of the class, and a column per other class.
    class_count = len(classifier.classes_)
    vector_counts = classifier._n_support
    blocks = np.split(to_dense_array(classifier._dual_coef_).T, np.cumsum(vector_counts)[:-1])
    first_classes, second_classes = np.triu_indices(class_count, 1)
    first_columns = first_classes * (class_count - 1) + second_classes - 1
    second_columns = second_classes * (class_count - 1) + first_classes

    if class_count <= _MAX_DENSE_CLASS_COUNT or classifier.kernel == "linear":
        columns = scipy.sparse.block_diag(blocks, format="csc")
        coefficients = columns[:, first_columns] + columns[:, second_columns]
        return _sum_kernel_values(classifier, matrix, coefficients)

    graph = matrix.graph
    split_inputs = [
        _compute_kernel(classifier, matrix),
        graph.add_constant(vector_counts, np.int64),
    ]
    parts = graph.add_node_with_outputs("Split", split_inputs, [matrix.dtype] * class_count, axis=1)
    sums = graph.concatenate([part @ block for part, block in zip(parts, blocks, strict=True)])
    return sums.take(first_columns) + sums.take(second_columns) + np.array(classifier._intercept_)


def _count_votes(is_first_class: Value, class_count: int, dtype: np.dtype[Any]) -> Value:
    is_first, is_second = build_pair_indicators(class_count)
    return apply_affine(is_first_class.cast(dtype), is_first - is_second, is_second.sum(axis=0))


def _compute_class_scores(decisions: Value, class_count: int) -> Value:
    """Return the votes of each class plus its confidence, which is scaled to break only ties."""
    is_first, is_second = build_pair_indicators(class_count)
    confidences: Value = decisions @ (is_first - is_second)
    votes = _count_votes(decisions >= 0, class_count, decisions.dtype)
    return votes + confidences / ((confidences.apply("Abs") + 1) * 3)


def _sum_kernel_values(svm: Any, matrix: Value, coefficients: Any) -> Value:
    """Return the decision values for the [support vectors, decisions] `coefficients`."""
    if len(svm.support_) == 0:
        return apply_affine(matrix, np.zeros(svm.shape_fit_[1]), svm._intercept_)
    if svm.kernel == "linear":
        return apply_affine(matrix, svm.support_vectors_.T @ coefficients, svm._intercept_)
    return apply_affine(_compute_kernel(svm, matrix), coefficients, svm._intercept_)


def _compute_kernel(svm: Any, matrix: Value) -> Value:
    if svm.kernel == "precomputed":
        return matrix.take(svm.support_)
    parameters = {"gamma": svm._gamma, "coef0": svm.coef0, "degree": svm.degree}
    return compute_named_kernel(matrix, svm.support_vectors_, _get_kernel_name(svm), parameters)


def _add_classifier_operator(classifier: Any, matrix: Value, **arrays: Any) -> list[Value]:
    return matrix.graph.add_node_with_outputs(
        "ai.onnx.ml.SVMClassifier",
        [matrix],
        [np.int64, np.float32],
        classlabels_ints=list(range(len(classifier.classes_))),
        vectors_per_class=classifier._n_support.tolist(),
        **_build_operator_attributes(classifier, **arrays),
    )


def _build_operator_attributes(svm: Any, **extra_arrays: Any) -> dict[str, Any]:
    arrays = {
        "kernel_params": [svm._gamma, svm.coef0, svm.degree],
        "support_vectors": svm.support_vectors_,
        "coefficients": svm._dual_coef_,
        "rho": svm._intercept_,
        **extra_arrays,
    }
    return {
        "kernel_type": _get_kernel_name(svm).upper(),
        **{name: to_dense_array(array).ravel().tolist() for name, array in arrays.items()},
    }


def _get_kernel_name(svm: Any) -> str:
    if not isinstance(svm.kernel, str):
        raise UnsupportedModel("a callable kernel is not supported")
    return svm.kernel
