"""Generates rows that an estimator accepts, for a conversion without rows."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from veronnx.convert.boosters.adapters import ColumnDescription
from veronnx.convert.dispatch import import_booster_module
from veronnx.errors import InvalidInput
from veronnx.estimators import get_first_step, iterate_estimators
from veronnx.expected import get_primary_method
from veronnx.schema import find_training_names

_ROW_COUNT = 32

#: The fitted attributes in which a meta-estimator holds members that receive its own input.
_MEMBER_ATTRIBUTES = ("best_estimator_", "estimator_", "regressor_", "_preprocessor")

#: The libraries that cast every number to float32.
_FLOAT32_LIBRARIES = ("catboost", "xgboost")


def generate_example_rows(estimator: Any) -> Any:
    """Return rows with the training columns. Numbers are float64, unless a booster rounds them."""
    rng = np.random.default_rng(0)
    first_step = get_first_step(estimator)
    rows: Any
    try:
        _check_category_sources(estimator)
        if hasattr(first_step, "build_analyzer"):
            rows = _draw_values(rng, _list_documents(first_step))
        elif hasattr(first_step, "separator"):
            rows = [{key: rng.random() for key in first_step.feature_names_}]
        else:
            rows = _generate_table(rng, estimator)
        with warnings.catch_warnings(action="ignore"):
            get_primary_method(estimator, {})(rows.copy())
    except Exception as error:  # An estimator may reject rows with any exception type.
        raise InvalidInput(
            f"pass rows: the input types of {type(estimator).__name__} cannot be inferred ({error})"
        ) from error
    return rows


def _check_category_sources(estimator: Any) -> None:
    """A pipeline does not record which of its columns reach a later step as pandas categoricals."""
    for pipeline in iterate_estimators(estimator):
        for _, step in getattr(pipeline, "steps", [])[1:]:
            for member in _iterate_receivers(step):
                columns = _describe_own_columns(member) if hasattr(member, "predict") else []
                if any(column.categories is not None or column.is_string for column in columns):
                    raise ValueError(f"{type(member).__name__} has categorical features")


def _generate_table(rng: np.random.Generator, estimator: Any) -> Any:
    first_step = get_first_step(estimator)
    columns = _describe_columns(estimator)
    booster_module = import_booster_module(first_step)
    is_float32 = booster_module and booster_module.__name__.endswith(_FLOAT32_LIBRARIES)
    has_boosters = any(map(import_booster_module, _iterate_receivers(estimator)))

    values: dict[int, Any] = {}
    for index, column in enumerate(columns):
        if column.categories is not None:
            values[index] = _draw_values(rng, column.categories)
            if has_boosters:
                values[index] = pd.Categorical(values[index], column.categories)
        elif column.is_string:
            values[index] = _draw_values(rng, ["a", "b"])
        else:
            values[index] = rng.uniform(0.01, 1, _ROW_COUNT).astype("f4" if is_float32 else "f8")

    frame = pd.DataFrame(values).infer_objects()
    names = find_training_names(estimator, None)
    if names is not None:
        return frame.set_axis(names, axis=1)
    return frame if any(dtype.kind == "O" for dtype in frame.dtypes) else frame.to_numpy()


def _draw_values(rng: np.random.Generator, choices: Sequence[Any]) -> np.ndarray:
    return np.asarray(choices, object)[rng.integers(len(choices), size=_ROW_COUNT)]


def _list_documents(vectorizer: Any) -> list[str]:
    terms = list(getattr(vectorizer, "vocabulary_", ["example", "document"]))[: 4 * _ROW_COUNT]
    return [" ".join(terms[start : start + 4]) for start in range(0, len(terms), 4)]


def _describe_columns(estimator: Any) -> list[ColumnDescription]:
    """Describe each input column by the step that knows most about it."""
    columns: list[ColumnDescription] = []
    for step in _iterate_receivers(estimator):
        step_columns = _describe_own_columns(step)
        if not columns:
            columns = step_columns
        elif len(step_columns) == len(columns):
            columns = list(map(_select_description, columns, step_columns))
    return columns


def _select_description(first: ColumnDescription, second: ColumnDescription) -> ColumnDescription:
    return max(first, second, key=lambda column: (column.categories is not None, column.is_string))


def _describe_own_columns(step: Any) -> list[ColumnDescription]:
    if booster_module := import_booster_module(step):
        return list(booster_module.describe_columns(step))
    if hasattr(step, "build_analyzer"):
        return [ColumnDescription(None, _list_documents(step), True)]
    if hasattr(step, "categories_"):
        return [
            ColumnDescription(None, list(categories), categories.dtype.kind in "OU")
            for categories in step.categories_
        ]
    if hasattr(step, "statistics_"):
        return [ColumnDescription(None, None, isinstance(fill, str)) for fill in step.statistics_]

    columns = [ColumnDescription(None, None, False)] * getattr(step, "n_features_in_", 0)
    for name, branch, _ in getattr(step, "transformers_", []):
        indices = step._transformer_to_input_indices[name]
        for index, column in zip(indices, _describe_columns(branch), strict=False):
            columns[index] = _select_description(columns[index], column)
    return columns


def _iterate_receivers(estimator: Any) -> Iterator[Any]:
    """Yield `estimator`, and the steps in it that receive its columns in their original types."""
    yield estimator
    for _, step in getattr(estimator, "steps", []):
        yield from _iterate_receivers(step)
        is_imputer = hasattr(step, "statistics_")
        if not is_imputer and step not in (None, "passthrough"):
            break

    members = [getattr(estimator, attribute, None) for attribute in _MEMBER_ATTRIBUTES]
    members += [step for _, step in getattr(estimator, "transformer_list", [])]
    members += [item.estimator for item in getattr(estimator, "calibrated_classifiers_", [])]
    members += getattr(estimator, "named_estimators_", {}).values()
    for member in members:
        if hasattr(member, "fit"):
            yield from _iterate_receivers(member)
