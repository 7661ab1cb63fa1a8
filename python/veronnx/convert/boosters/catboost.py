"""Converts CatBoost's estimators."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from catboost import CatBoost, CatBoostClassifier, CatBoostError, CatBoostRanker, CatBoostRegressor

from veronnx.convert.boosters.adapters import ColumnDescription
from veronnx.convert.boosters.native import embed_booster
from veronnx.convert.dispatch import register_predictor
from veronnx.convert.graph import STRING
from veronnx.convert.outputs import Outputs
from veronnx.convert.steps.text.free_text import read_free_text
from veronnx.convert.table import Block, Table
from veronnx.errors import UnsupportedModel
from veronnx.tables import is_data_frame

_BINARY_SIGNATURE = b"CBM1"

#: The integers that are tried as categories, besides those in the sample of a table.
_COMMON_INTEGERS = range(-100, 10_000)


def load_booster(path: str | PathLike[str]) -> Any:
    """Load a model file as a CatBoostClassifier if it has classes, or else as a regressor."""
    with Path(path).open("rb") as file:
        file_format = "cbm" if file.read(len(_BINARY_SIGNATURE)) == _BINARY_SIGNATURE else "json"
    regressor = CatBoostRegressor().load_model(path, file_format)
    if len(regressor.classes_) > 0:
        return CatBoostClassifier().load_model(path, file_format)
    return regressor


def wrap_booster(model: Any) -> Any:
    """Return `model`, since every class of CatBoost has scikit-learn's interface."""
    if model.is_fitted() and not hasattr(model, "_is_fitted_"):
        # scikit-learn regards the result of `sum_models` as unfitted until it is reloaded.
        return type(model)().load_model(blob=_serialize_model(model))
    return model


def describe_columns(model: Any) -> list[ColumnDescription]:
    """Describe the training columns. CatBoost hashes an integer category as its decimal text."""
    names = _get_feature_names(model)
    string_indices = {*model.get_cat_feature_indices(), *model.get_text_feature_indices()}
    indices = _list_feature_indices(model)
    if names is None:
        # Columns bind by position, including those that `drop_unused_features` has removed.
        indices = list(range(indices[-1] + 1))
    return [
        ColumnDescription(names[offset] if names else None, None, index in string_indices)
        for offset, index in enumerate(indices)
    ]


@register_predictor(CatBoostClassifier)
def convert_classifier(model: Any, table: Table) -> Outputs:
    return _embed_model(model, table, is_classifier=True, raw_scores=False)


@register_predictor(CatBoostRegressor)
def convert_regressor(model: Any, table: Table) -> Outputs:
    raw_scores = model._get_default_prediction_type() == "RawFormulaVal"
    return _embed_model(model, table, is_classifier=False, raw_scores=raw_scores)


@register_predictor(CatBoost, CatBoostRanker)
def convert_raw_predictor(model: Any, table: Table) -> Outputs:
    """The `predict` of these classes returns raw scores for every loss."""
    return _embed_model(model, table, is_classifier=False, raw_scores=True)


def _embed_model(model: Any, table: Table, *, is_classifier: bool, raw_scores: bool) -> Outputs:
    categorical_indices = set(model.get_cat_feature_indices())
    is_categorical = [index in categorical_indices for index in _list_feature_indices(model)]
    columns = list(zip(_find_column_indices(model, table), is_categorical, strict=True))

    blocks: list[Block] = []
    number_dtypes: set[np.dtype[Any]] = set()
    known_strings = set(table.graph.known_strings if categorical_indices else ())
    for is_categorical_run, run in groupby(columns, key=lambda column: column[1]):
        indices = [index for index, _ in run]
        selected_blocks = table.select_blocks(indices)
        if not is_categorical_run:
            number_dtypes.update(block.value.dtype for block in selected_blocks)
            blocks.extend(map(_prepare_numbers, selected_blocks))
            continue
        if any(block.value.dtype != STRING for block in selected_blocks):
            known_strings.update(map(str, _iterate_integer_categories(table.sample, indices)))
        blocks.extend(map(_prepare_categories, selected_blocks))

    sample = table.sample
    if is_data_frame(sample):
        sample = sample.iloc[:, [index for index, _ in columns]]
    return embed_booster(
        _serialize_model(model),
        Table(blocks, sample),
        input_dtype=np.float32 if number_dtypes == {np.dtype(np.float32)} else np.float64,
        is_classifier=is_classifier,
        raw_scores=raw_scores,
        known_strings=list(known_strings),
    )


def _serialize_model(model: Any) -> bytes:
    """Return the content of a .cbm file."""
    try:
        return bytes(model._serialize_model())
    except CatBoostError as error:
        raise UnsupportedModel(f"CatBoost cannot serialize the model: {error}") from error


def _list_feature_indices(model: Any) -> list[int]:
    """Return the index in the training table of each feature that `model` has."""
    return sorted(
        model._get_float_feature_indices()
        + model.get_cat_feature_indices()
        + model.get_text_feature_indices()
        + model.get_embedding_feature_indices()
    )


def _get_feature_names(model: Any) -> list[str] | None:
    """Return None if the features have no names, for which CatBoost reports their indices."""
    names: list[str] = model.feature_names_
    return None if names == list(map(str, _list_feature_indices(model))) else names


def _find_column_indices(model: Any, table: Table) -> list[int]:
    """Return the column of `table` for each feature: by name if all match, or else by position."""
    names = _get_feature_names(model)
    if names is not None and is_data_frame(table.sample):
        column_indices = {str(label): index for index, label in enumerate(table.sample.columns)}
        if column_indices.keys() >= set(names):
            return [column_indices[name] for name in names]

    indices = _list_feature_indices(model)
    if indices[-1] >= table.width:
        raise UnsupportedModel(f"the model takes {indices[-1] + 1} columns, not {table.width}")
    return indices


def _prepare_numbers(block: Block) -> Block:
    """CatBoost rounds a 64-bit integer to float32 directly. A cast to float64 would round twice."""
    is_wide_integer = block.value.dtype in (np.int64, np.uint64)
    return Block(block.value.cast(np.float32), block.width) if is_wide_integer else block


def _prepare_categories(block: Block) -> Block:
    """CatBoost accepts only strings and integers, so a float or boolean tensor holds integers."""
    if block.value.dtype == STRING:
        # A text such as "NA" is a category like any other.
        return Block(read_free_text(Table([block], sample=None)), block.width)
    is_integer_text = block.value.dtype.kind in "fb"
    return Block(block.value.cast(np.int64), block.width) if is_integer_text else block


def _iterate_integer_categories(sample: Any, column_indices: list[int]) -> Iterator[int]:
    """Yield the integers that are likely to be categories of the columns at `column_indices`."""
    yield from _COMMON_INTEGERS
    if is_data_frame(sample):
        columns = [sample.iloc[:, index] for index in column_indices]
    else:
        columns = [sample[:, column_indices]] if isinstance(sample, np.ndarray) else []
    for column in columns:
        values = np.ravel(getattr(column.dtype, "categories", column)).tolist()
        yield from (value for value in values if isinstance(value, int))
