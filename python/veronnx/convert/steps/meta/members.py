"""The estimators inside a meta-estimator, and the operations that combine their outputs."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from sklearn.utils import check_array

from veronnx.convert.dispatch import convert_predictor, format_step
from veronnx.convert.graph import Value
from veronnx.convert.model_outputs import look_up_labels
from veronnx.convert.outputs import Outputs
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel


@dataclass(frozen=True)
class Member:
    """A converted estimator inside a meta-estimator."""

    estimator: Any
    outputs: Outputs

    def select_method(self, *method_names: str) -> str:
        """Return the first of `method_names` that the estimator has."""
        return next(name for name in method_names if hasattr(self.estimator, name))

    def has_output(self, method_name: str) -> bool:
        """Return whether the estimator has the score method `method_name`, in converted form."""
        return hasattr(self.estimator, method_name) and self._find_scores(method_name) is not None

    def get_class_indices(self) -> Value:
        if self.outputs.class_indices is None:
            raise self._create_output_error("predict")
        return self.outputs.class_indices

    def compute_output(self, method_name: str) -> Value:
        """Return the result of `method_name` as a matrix, which has one column for a vector."""
        if method_name == "predict_log_proba":
            return self.compute_output("predict_proba").apply("Log")
        output = self._predict() if method_name == "predict" else self._find_scores(method_name)
        if not isinstance(output, Value):
            raise self._create_output_error(method_name)
        return output

    def compute_response(self, method_name: str) -> Value:
        """Like `compute_output`, but with only the second class of a binary classifier."""
        output = self.compute_output(method_name)
        is_binary = method_name.endswith("_proba") and len(self.estimator.classes_) == 2
        return output.take([1]) if is_binary else output

    def _find_scores(self, method_name: str) -> Value | list[Value] | None:
        if method_name == "predict_proba":
            return self.outputs.probabilities
        return self.outputs.decision_scores

    def _predict(self) -> Value:
        predictions = self.outputs.predictions
        if predictions is not None:
            return predictions.reshape(-1, 1) if predictions.dtype == np.int64 else predictions
        labels = look_up_labels(self.estimator.classes_, self.get_class_indices())
        # Flatten converts [N] to [N, 1], and leaves a matrix unchanged.
        return labels.apply("Flatten", axis=1)

    def _create_output_error(self, method_name: str) -> UnsupportedModel:
        return UnsupportedModel(f"{method_name} of {format_step(self.estimator)} is not supported")


def convert_member(estimator: Any, table: Table) -> Member:
    return Member(estimator, convert_predictor(estimator, table))


def convert_members(estimators: Sequence[Any], table: Table) -> list[Member]:
    return [convert_member(estimator, table) for estimator in estimators]


def convert_to_array_table(table: Table) -> Table:
    """Return `table` as the numeric matrix that scikit-learn's `validate_data` passes on."""
    matrix = table.to_matrix()
    sample = check_array(table.sample, accept_sparse=True, ensure_all_finite=False)
    if sample.dtype != matrix.dtype:
        matrix = table.to_matrix(sample.dtype)
    return Table.from_matrix(matrix, sample)


def promote_values(values: Sequence[Value], table: Table) -> list[Value]:
    """Cast `values` to float32 if they and `table` all have that type, and otherwise to float64."""
    dtype = np.result_type(table.float_dtype, *(value.dtype for value in values))
    return [value.cast(dtype) for value in values]


def concatenate_outputs(members: Sequence[Member], method_name: str, table: Table) -> Value:
    """Return the results of `method_name` of all `members`, as the columns of one matrix."""
    outputs = [member.compute_output(method_name) for member in members]
    return table.graph.concatenate(promote_values(outputs, table))


def sum_values(values: Sequence[Value]) -> Value:
    """Add `values` from first to last, as NumPy does."""
    total: Value = reduce(operator.add, values)
    return total


def average_values(values: Sequence[Value], weights: Sequence[float] | None = None) -> Value:
    if weights is None:
        return values[0] if len(values) == 1 else sum_values(values) / len(values)
    terms = [value * weight for value, weight in zip(values, weights, strict=True)]
    return sum_values(terms) / float(np.sum(weights))
