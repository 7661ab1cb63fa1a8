"""Finds the converter of each step, and calls it."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple, TypeVar

from veronnx.convert import steps
from veronnx.convert.graph import Value
from veronnx.convert.outputs import Outputs
from veronnx.convert.table import Block, Table, count_columns
from veronnx.errors import UnsupportedModel
from veronnx.estimators import get_class_library_name, get_library_name

#: Returns the result of `transform`, as one matrix or as blocks of columns.
TransformerConverter = Callable[[Any, Table], Value | Sequence[Block]]
PredictorConverter = Callable[[Any, Table], Outputs]
ConverterT = TypeVar("ConverterT")

#: The libraries that have a module in `veronnx.convert.boosters`.
BOOSTER_LIBRARIES = ("catboost", "lightgbm", "xgboost")

#: A subclass uses the converter of its base class unless it overrides one of these.
_INFERENCE_METHODS = {"decision_function", "predict", "predict_proba", "transform"}

_transformer_converters: dict[type, TransformerConverter] = {}
_predictor_converters: dict[type, PredictorConverter] = {}


class ConvertedStep(NamedTuple):
    """A step with its converted result, from which a failed check locates the faulty step."""

    step: Any
    table: Table
    result: Table | Outputs


_converted_steps: ContextVar[list[ConvertedStep]] = ContextVar("converted_steps")


class StepError(UnsupportedModel):
    """A step cannot be converted. The message names the step and its settings."""


def register_transformer(*classes: type) -> Callable[[TransformerConverter], TransformerConverter]:
    """Register the decorated function as the converter of the `transform` of `classes`."""

    def register(converter: TransformerConverter) -> TransformerConverter:
        _transformer_converters.update(dict.fromkeys(classes, converter))
        return converter

    return register


def register_predictor(*classes: type) -> Callable[[PredictorConverter], PredictorConverter]:
    """Register the decorated function as the converter of the predicting methods of `classes`."""

    def register(converter: PredictorConverter) -> PredictorConverter:
        _predictor_converters.update(dict.fromkeys(classes, converter))
        return converter

    return register


def convert_transformer(step: Any, table: Table) -> Table:
    """Add the nodes of `step.transform` to the graph of `table`, and return its result."""
    sample = table.call(step.transform)
    with _name_step_in_errors(step):
        converter = _find_converter(step, _transformer_converters)
        if converter is None:
            from veronnx.convert.fallback import convert_transformer_with_skl2onnx

            converter = convert_transformer_with_skl2onnx
        result = converter(step, table)
        blocks = [Block(result, count_columns(sample))] if isinstance(result, Value) else result
    output_table = Table.from_blocks(blocks, sample)
    _converted_steps.get().append(ConvertedStep(step, table, output_table))
    return output_table


def convert_predictor(step: Any, table: Table) -> Outputs:
    """Add the nodes of the predicting methods of `step` to the graph of `table`."""
    with _name_step_in_errors(step):
        converter = _find_converter(step, _predictor_converters)
        if converter is None:
            from veronnx.convert.fallback import convert_predictor_with_skl2onnx

            converter = convert_predictor_with_skl2onnx
        outputs = converter(step, table)
    _converted_steps.get().append(ConvertedStep(step, table, outputs))
    return outputs


@contextmanager
def record_converted_steps() -> Iterator[list[ConvertedStep]]:
    """Collect the steps that are converted within the context, each after those inside it."""
    converted_steps: list[ConvertedStep] = []
    token = _converted_steps.set(converted_steps)
    try:
        yield converted_steps
    finally:
        _converted_steps.reset(token)


def has_own_converter(estimator_class: type) -> bool:
    """Return whether a converter is registered for `estimator_class` or a base class."""
    _import_step_modules()
    registered_classes = _transformer_converters.keys() | _predictor_converters.keys()
    return not registered_classes.isdisjoint(estimator_class.__mro__)


def import_booster_module(estimator: object) -> Any:
    """Return the module of `veronnx.convert.boosters` for `estimator`, or None if it has none."""
    for base_class in type(estimator).__mro__:
        library = get_class_library_name(base_class)
        if library in BOOSTER_LIBRARIES:
            return importlib.import_module(f"veronnx.convert.boosters.{library}")
    return None


def format_step(step: Any) -> str:
    """Return the class of `step` with its non-default settings, on one line."""
    if not hasattr(step, "get_params"):
        return type(step).__name__
    if get_library_name(step) == "xgboost" and hasattr(step, "get_xgb_params"):
        # Its `repr` lists every parameter, and most are None.
        settings = [
            f"{name}={value!r}" for name, value in step.get_params().items() if value is not None
        ]
        return f"{type(step).__name__}({', '.join(settings)})"
    return " ".join(repr(step).split())


@cache
def _import_step_modules() -> None:
    for module in pkgutil.walk_packages(steps.__path__, f"{steps.__name__}."):
        importlib.import_module(module.name)


def _find_converter(step: Any, converters: dict[type, ConverterT]) -> ConverterT | None:
    _import_step_modules()
    import_booster_module(step)
    for base_class in type(step).__mro__:
        if base_class in converters:
            return converters[base_class]
        if not _INFERENCE_METHODS.isdisjoint(vars(base_class)):
            break
    return None


@contextmanager
def _name_step_in_errors(step: Any) -> Iterator[None]:
    try:
        yield
    except StepError:
        raise
    except UnsupportedModel as error:
        raise StepError(f"cannot convert {format_step(step)}: {error}") from error
