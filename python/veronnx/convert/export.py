"""Converts an estimator, and checks the result."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import onnx
from sklearn.base import is_classifier, is_clusterer, is_outlier_detector, is_regressor

from veronnx.convert.assembly import assemble_model, iterate_used_names
from veronnx.convert.comparison import ModelComparator
from veronnx.convert.dispatch import (
    ConvertedStep,
    convert_predictor,
    convert_transformer,
    format_step,
    record_converted_steps,
)
from veronnx.convert.graph import STRING, Value
from veronnx.convert.inputs import Inputs, declare_inputs
from veronnx.convert.model_outputs import (
    ModelOutput,
    OutputOptions,
    declare_output_type,
    select_predictor_outputs,
    select_transformer_outputs,
)
from veronnx.convert.table import Table
from veronnx.convert.zip_map import append_zip_map
from veronnx.errors import Error, UnsupportedModel
from veronnx.estimators import get_final_step
from veronnx.probing import generate_probes
from veronnx.rows import count_rows, select_rows
from veronnx.schema import write_schema

#: The maximum size of a step's input or result during the check.
_MAX_BATCH_ELEMENTS = 1 << 24


@dataclass(frozen=True)
class _Conversion:
    """The graph of an estimator, before it becomes a model."""

    inputs: Inputs
    #: The estimator itself is the last.
    steps: Sequence[ConvertedStep]

    def count_batch_rows(self) -> int:
        """Return how many rows to check at once, given that the model makes sparse data dense."""
        tables = [table for step in self.steps for table in step if isinstance(table, Table)]
        return max(1, _MAX_BATCH_ELEMENTS // max(table.width for table in tables))

    def build_model(self, outputs: Sequence[ModelOutput]) -> onnx.ModelProto:
        """Return the model that computes `outputs`, whose types are not declared yet."""
        graph = self.inputs.table.graph
        input_names = {info.name for info in graph.inputs}
        named_values = {}
        for name, value, *_ in outputs:
            named_values[graph.create_name(name) if name in input_names else name] = value
        model = assemble_model(graph, named_values, type(self.steps[-1].step).__name__)

        used_names = set(iterate_used_names(model.graph.node))
        for name, error in self.inputs.errors.items():
            if name in used_names:
                raise error
        # Columns without names bind by position, so none can be left out.
        columns = self.inputs.columns
        if all("name" in column for schema in columns.values() for column in schema):
            used_inputs = [info for info in graph.inputs if info.name in used_names]
            del model.graph.input[:]
            model.graph.input.extend(used_inputs or graph.inputs[:1])
        for input_name, column_index in graph.free_text_columns:
            columns[input_name][column_index].pop("missing", None)
        if columns:
            names = [info.name for info in model.graph.input]
            write_schema(model, [{"name": name, "columns": columns[name]} for name in names])
        return model


def export_estimator(
    estimator: Any, rows: Any, options: OutputOptions, *, is_checked: bool = True
) -> onnx.ModelProto:
    """Convert `estimator` for the types of `rows`.

    If `is_checked` is set, raise `UnsupportedModel` unless the model matches the estimator on
    `rows` and on probing rows.
    """
    with warnings.catch_warnings(action="ignore"):
        conversion = _convert_estimator(estimator, rows, is_sampled=True)
        outputs = _select_outputs(conversion.steps[-1], options)
        model = conversion.build_model(outputs)
        try:
            comparator = ModelComparator(model, outputs)
        except Error as error:
            raise UnsupportedModel(f"cannot convert {format_step(estimator)}: {error}") from error

        batches = _split_rows(rows, conversion.count_batch_rows())
        first_batch = next(batches)
        examples = comparator.run_model(select_rows(rows, [0]))
        for value_info, example in zip(model.graph.output, examples, strict=True):
            declare_output_type(value_info, example)
        if is_checked:
            for batch in chain([first_batch], batches):
                _check_rows(estimator, comparator, batch, "the given rows")
            if probes := generate_probes(model, first_batch, comparator.run_estimator):
                _check_rows(estimator, comparator, probes.rows, "probing rows")
    if options.zipmap and is_classifier(estimator):
        append_zip_map(model, estimator)
    return model


def is_predictor(estimator: Any) -> bool:
    """Return whether the model of `estimator` computes predictions instead of `transform`."""
    step = get_final_step(getattr(estimator, "best_estimator_", estimator))
    if not hasattr(estimator, "transform"):
        return True
    if not hasattr(estimator, "predict") or hasattr(step, "get_support"):
        return False
    kinds = (is_classifier, is_regressor, is_clusterer, is_outlier_detector)
    return any(is_kind(step) for is_kind in kinds)


def _convert_estimator(estimator: Any, rows: Any, *, is_sampled: bool) -> _Conversion:
    inputs = declare_inputs(estimator, rows, is_sampled=is_sampled)
    convert = convert_predictor if is_predictor(estimator) else convert_transformer
    with record_converted_steps() as converted_steps:
        convert(estimator, inputs.table)
    return _Conversion(inputs, converted_steps)


def _select_outputs(converted: ConvertedStep, options: OutputOptions) -> list[ModelOutput]:
    step, table, result = converted
    if isinstance(result, Table):
        return select_transformer_outputs(step, _merge_blocks(result))
    return select_predictor_outputs(step, result, options, table.sample)


def _merge_blocks(table: Table) -> Value:
    dtypes = {block.value.dtype for block in table.blocks}
    if len(dtypes) > 1 and STRING in dtypes:
        raise UnsupportedModel("transform returns strings and numbers, which no tensor can hold")
    return table.to_matrix(dtypes.pop() if len(dtypes) == 1 else None)


def _split_rows(rows: Any, batch_size: int) -> Iterator[Any]:
    indexer = getattr(rows, "iloc", rows)
    return (indexer[start : start + batch_size] for start in range(0, count_rows(rows), batch_size))


def _check_rows(estimator: Any, comparator: ModelComparator, rows: Any, description: str) -> None:
    expected = comparator.run_estimator(rows)
    if difference := comparator.find_difference(comparator.run_model(rows), expected):
        step = _find_differing_step(estimator, rows)
        raise UnsupportedModel(
            f"cannot convert {format_step(step)}: "
            f"the model would differ from the estimator on {description}, in {difference}"
        )


def _find_differing_step(estimator: Any, rows: Any) -> Any:
    """Return the first step whose result on `rows` differs, or else `estimator`."""
    conversion = _convert_estimator(estimator, rows, is_sampled=False)
    for converted in conversion.steps:
        try:
            outputs = _select_outputs(converted, OutputOptions())
        except UnsupportedModel:
            # The result has no single type, and is compared through the next step.
            continue
        comparator = ModelComparator(conversion.build_model(outputs), outputs)
        expected = comparator.run_estimator(converted.table.sample)
        if comparator.find_difference(comparator.run_model(rows), expected):
            return converted.step
    return estimator
