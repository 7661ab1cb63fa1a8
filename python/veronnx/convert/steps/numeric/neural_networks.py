"""Multi-layer perceptrons and restricted Boltzmann machines."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.neural_network import BernoulliRBM, MLPClassifier, MLPRegressor

from veronnx.convert.dispatch import register_transformer
from veronnx.convert.graph import Value
from veronnx.convert.outputs import Outputs
from veronnx.convert.steps.numeric.algebra import apply_affine
from veronnx.convert.steps.numeric.links import (
    build_softmax_outputs,
    compute_binary_probabilities,
    compute_sigmoid,
    select_classes,
)
from veronnx.convert.steps.numeric.precision import promote_table, register_matrix_predictor
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel

#: A hidden layer needs only absolute precision, which Sigmoid has on every runtime.
_ACTIVATION_OPERATORS = {"exp": "Exp", "logistic": "Sigmoid", "relu": "Relu", "tanh": "Tanh"}


@register_matrix_predictor(MLPRegressor)
def convert_mlp_regressor(regressor: MLPRegressor, matrix: Value) -> Outputs:
    scores = _compute_output_scores(regressor, matrix)
    return Outputs(predictions=_apply_activation(scores, regressor.out_activation_))


@register_matrix_predictor(MLPClassifier)
def convert_mlp_classifier(classifier: MLPClassifier, matrix: Value) -> Outputs:
    if len(classifier.classes_) < 2:
        raise UnsupportedModel("a classifier of a single class is not supported")
    scores = _compute_output_scores(classifier, matrix)
    if classifier.out_activation_ == "softmax":
        return build_softmax_outputs(scores)
    if classifier.n_outputs_ > 1:
        return Outputs((scores > 0).cast(np.int64), probabilities=compute_sigmoid(scores))
    probabilities = compute_binary_probabilities(scores, classifier.coefs_[-1].dtype)
    return Outputs(select_classes(scores, 1), probabilities=probabilities)


@register_transformer(BernoulliRBM)
def convert_boltzmann_machine(machine: BernoulliRBM, table: Table) -> Value:
    matrix = promote_table(table, machine.components_)
    return compute_sigmoid(apply_affine(matrix, machine.components_.T, machine.intercept_hidden_))


def _compute_output_scores(network: Any, matrix: Value) -> Value:
    """Return the last layer before its activation."""
    *hidden_layers, output_layer = zip(network.coefs_, network.intercepts_, strict=True)
    for weights, biases in hidden_layers:
        matrix = _apply_activation(apply_affine(matrix, weights, biases), network.activation)
    return apply_affine(matrix, *output_layer)


def _apply_activation(scores: Value, name: str) -> Value:
    if name == "identity":
        return scores
    if name not in _ACTIVATION_OPERATORS:
        raise UnsupportedModel(f"activation={name!r} is not supported")
    return scores.apply(_ACTIVATION_OPERATORS[name])
