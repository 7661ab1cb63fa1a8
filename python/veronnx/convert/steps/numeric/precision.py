"""Selects the element type in which an estimator computes.

Many predictors promote float32 rows to float64. Their models stay in float32, which is faster,
unless a trial run shows that it amplifies rounding errors, as it does where large terms cancel.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from veronnx.arrays import as_array
from veronnx.convert.assembly import assemble_model
from veronnx.convert.dispatch import register_predictor
from veronnx.convert.graph import Graph, Value
from veronnx.convert.outputs import Outputs
from veronnx.convert.table import Table
from veronnx.metric import compare
from veronnx.session import InferenceSession

#: Converts a predictor for a float32 or float64 matrix of rows.
MatrixConverter = Callable[[Any, Value], Outputs]

#: A tenth of the default tolerance, which leaves a margin for other rows and other runtimes.
_TRIAL_TOLERANCE = 1e-5

#: The method that computes each field of `Outputs` that the trial run compares.
_METHOD_NAMES = {
    "predictions": "predict",
    "probabilities": "predict_proba",
    "decision_scores": "decision_function",
    "sample_scores": "score_samples",
}


def register_matrix_predictor(*classes: type) -> Callable[[MatrixConverter], MatrixConverter]:
    """Like `register_predictor`, for a converter that takes the rows in a sufficient precision."""

    def register(converter: MatrixConverter) -> MatrixConverter:
        register_predictor(*classes)(partial(convert_in_sufficient_precision, converter))
        return converter

    return register


def convert_in_sufficient_precision(
    converter: MatrixConverter, predictor: Any, table: Table
) -> Outputs:
    is_float32 = table.float_dtype == np.float32 and _is_float32_sufficient(
        converter, predictor, table
    )
    return converter(predictor, table.to_matrix(np.float32 if is_float32 else np.float64))


def promote_table(table: Table, parameters: Any) -> Value:
    """Return `table` as a matrix of the type that NumPy gives its product with `parameters`."""
    return table.to_matrix(np.result_type(table.float_dtype, parameters.dtype))


def _is_float32_sufficient(converter: MatrixConverter, predictor: Any, table: Table) -> bool:
    """Return whether `predictor` computes in float32, or the float32 model is close to it."""
    graph = Graph({"X", *_METHOD_NAMES}, set())
    outputs = converter(predictor, graph.add_input("X", np.float32, [table.width]))

    values = {}
    expected = []
    for field_name, method_name in _METHOD_NAMES.items():
        value = getattr(outputs, field_name)
        if value is not None and value.dtype.kind == "f":
            values[field_name] = value
            expected.append(table.call(getattr(predictor, method_name)))
    if all(array.dtype == np.float32 for array in expected):
        return True

    session = InferenceSession(assemble_model(graph, values, "trial").SerializeToString())
    actual = session.run(None, {"X": as_array(table.sample, "float")})
    return bool(compare(tuple(expected), tuple(actual), tolerance=_TRIAL_TOLERANCE))
