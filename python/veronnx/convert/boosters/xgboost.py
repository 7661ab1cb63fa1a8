"""Converts XGBoost's estimators and its `Booster`."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from itertools import accumulate, pairwise
from os import PathLike
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx
import pandas as pd
import scipy.sparse
import scipy.special
import xgboost
from onnx import numpy_helper

from veronnx import _native
from veronnx.convert.boosters.adapters import (
    BoosterAdapter,
    BoosterClassifier,
    BoosterRegressor,
    ColumnDescription,
)
from veronnx.convert.boosters.native import embed_booster
from veronnx.convert.boosters.sparse_input import mark_zeros_as_missing
from veronnx.convert.dispatch import register_predictor
from veronnx.convert.graph import Value
from veronnx.convert.outputs import Outputs, select_largest
from veronnx.convert.table import Table, list_column_dtypes
from veronnx.errors import UnsupportedModel
from veronnx.tables import is_data_frame

#: The objectives for which a bare `Booster` predicts classes or their probabilities.
_CLASSIFIER_OBJECTIVES = ("binary:hinge", "binary:logistic", "multi:softmax", "multi:softprob")

#: The estimator that loads a file, by the `_estimator_type` of the one that saved it.
_ESTIMATOR_CLASSES = {
    "classifier": xgboost.XGBClassifier,
    "ranker": xgboost.XGBRanker,
    "regressor": xgboost.XGBRegressor,
}

#: Earlier versions corrupt the non-ASCII categories that they store.
_STORES_UNICODE_CATEGORIES = tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 4)


class XGBoostAdapter(BoosterAdapter):
    """A bare `Booster`. Like its `predict`, it uses all iterations even after early stopping."""

    def get_booster(self) -> Any:
        return self.booster

    @property
    def n_features_in_(self) -> int:
        return int(self.booster.num_features())

    @property
    def feature_names(self) -> Sequence[str] | None:
        names: Sequence[str] | None = self.booster.feature_names
        return names

    def predict_booster(self, rows: Any) -> np.ndarray:
        return self._call_library(rows, output_margin=False)

    def _call_library(self, rows: Any, *, output_margin: bool) -> np.ndarray:
        options: dict[str, Any] = {"validate_features": is_data_frame(rows)}
        if _is_linear(self.booster):
            matrix = xgboost.DMatrix(rows, enable_categorical=True)
            return np.asarray(self.booster.predict(matrix, output_margin=output_margin, **options))
        # Unlike a DMatrix, this accepts infinite values.
        options["predict_type"] = "margin" if output_margin else "value"
        rows = rows.tocsr() if scipy.sparse.issparse(rows) else rows
        return np.asarray(self.booster.inplace_predict(rows, **options))


class XGBoostRegressor(XGBoostAdapter, BoosterRegressor):
    pass


class XGBoostClassifier(XGBoostAdapter, BoosterClassifier):
    @property
    def classes_(self) -> np.ndarray:
        return np.arange(max(_count_classes(self.booster), 2))

    def predict_booster(self, rows: Any) -> np.ndarray:
        if _get_objective(self.booster) == "multi:softmax":
            margins = self._call_library(rows, output_margin=True)
            return np.asarray(scipy.special.softmax(margins, axis=1))
        return super().predict_booster(rows)

    def decision_function(self, rows: Any) -> np.ndarray:
        return self._call_library(rows, output_margin=True)

    def predict(self, rows: Any) -> np.ndarray:
        if _count_classes(self.booster) > 1:
            return super().predict(rows)
        return (self.predict_booster(rows) > 0.5).astype(np.int64)


def wrap_booster(model: Any) -> Any:
    """Return `model`, or an estimator for it if it is a bare `Booster`."""
    if not isinstance(model, xgboost.Booster):
        return model
    is_classifier = _get_objective(model) in _CLASSIFIER_OBJECTIVES
    return XGBoostClassifier(model) if is_classifier else XGBoostRegressor(model)


def load_booster(path: str | PathLike[str]) -> Any:
    """Load a model file as the kind of object that saved it: an estimator or a bare `Booster`."""
    # XGBoost infers the format of a path from its extension, and that of a buffer from its content.
    content = bytearray(Path(path).read_bytes())
    booster = xgboost.Booster(model_file=content)
    settings = json.loads(booster.attr("scikit_learn") or "{}")
    estimator_class = _ESTIMATOR_CLASSES.get(settings.get("_estimator_type"))
    if estimator_class is None:
        return booster
    estimator = estimator_class(missing=settings.get("missing", np.nan))
    estimator.load_model(content)
    return estimator


def describe_columns(estimator: Any) -> list[ColumnDescription]:
    """Return the name and the stored categories of each training column."""
    booster = estimator.get_booster()
    names = booster.feature_names or [None] * booster.num_features()
    if not _has_category_lists(booster):
        return [ColumnDescription(name) for name in names]

    # XGBoost returns its category lists only through pyarrow, which may not be installed.
    model = onnx.load_from_string(_native.convert_booster(bytes(booster.save_raw("ubj")), "{}"))
    categories_by_input = {
        node.input[0]: numpy_helper.to_array(attribute.t)
        for node in model.graph.node
        for attribute in node.attribute
        if attribute.name == "keys_tensor"
    }
    return [
        _describe_column(name, categories_by_input.get(value_info.name))
        for name, value_info in zip(names, model.graph.input, strict=True)
    ]


@register_predictor(xgboost.XGBModel, XGBoostRegressor)
def convert_regressor(estimator: Any, table: Table) -> Outputs:
    return _embed_estimator(estimator, table, is_classifier=False)


@register_predictor(xgboost.XGBRanker)
def convert_ranker(ranker: Any, table: Table) -> Outputs:
    if is_data_frame(table.sample) and "qid" in table.sample.columns:
        indices = np.flatnonzero(table.sample.columns != "qid").tolist()
        table = Table(table.select_blocks(indices), table.sample.drop(columns="qid"))
    return convert_regressor(ranker, table)


@register_predictor(xgboost.XGBClassifier, XGBoostClassifier)
def convert_classifier(classifier: Any, table: Table) -> Outputs:
    outputs = _embed_estimator(classifier, table, is_classifier=True)
    probabilities = cast(Value, outputs.probabilities)
    # The estimator chooses by its number of classes, not by the objective. It predicts one
    # indicator per column for multi-label targets, and also for multi:softprob with two classes.
    if np.ndim(table.call(classifier.predict)) == 2:
        class_indices = (probabilities > 0.5).cast(np.int64)
    else:
        class_indices = select_largest(probabilities)
    return dataclasses.replace(outputs, class_indices=class_indices)


def _embed_estimator(estimator: Any, table: Table, *, is_classifier: bool) -> Outputs:
    booster = estimator.get_booster()
    has_categoricals = any(map(_is_categorical, list_column_dtypes(table.sample)))
    one_hot_indices: list[int] = []
    # In a linear booster, a missing value contributes the same as 0.
    if table.is_sparse and not _is_linear(booster):
        table, one_hot_indices = mark_zeros_as_missing(table)
    return embed_booster(
        bytes(booster.save_raw("ubj")),
        table,
        input_dtype=np.float32,
        is_classifier=is_classifier,
        iteration_count=getattr(estimator, "best_iteration", -1) + 1,
        missing_values=_list_missing_values(estimator),
        sparse_indicator_columns=one_hot_indices,
        category_codes=not has_categoricals,
        categories=_select_frame_categories(booster, table) if has_categoricals else {},
    )


def _list_missing_values(estimator: Any) -> list[float]:
    missing = getattr(estimator, "missing", None)
    if missing is None or np.isnan(missing):
        return []
    # JSON has no infinity. The largest float64 becomes infinite in float32.
    return [float(np.nan_to_num(float(missing)))]


def _select_frame_categories(booster: Any, table: Table) -> dict[int, Sequence[Any]]:
    """Return the categories of each column whose codes XGBoost takes from the data frame.

    It recodes the other categorical columns to the lists that the booster stores.
    """
    has_lists = _has_category_lists(booster)
    categories_by_index = {}
    for index, dtype in enumerate(list_column_dtypes(table.sample)):
        if not _is_categorical(dtype):
            continue
        is_stored_intact = _STORES_UNICODE_CATEGORIES or all(
            str(category).isascii() for category in dtype.categories
        )
        if has_lists and not is_stored_intact and _has_colliding_categories(dtype.categories):
            raise UnsupportedModel(
                f"XGBoost {xgboost.__version__} confuses the non-ASCII categories of column "
                f"{table.format_column_name(index)} with each other when it predicts: "
                "rename them in ASCII, or upgrade to XGBoost 3.4"
            )
        if not (has_lists and is_stored_intact):
            categories_by_index[index] = dtype.categories
    return categories_by_index


def _has_colliding_categories(categories: Sequence[str]) -> bool:
    """XGBoost before 3.4 slices the UTF-8 bytes of all categories at character offsets."""
    content = "".join(categories).encode()
    offsets = accumulate(map(len, categories), initial=0)
    return len({content[start:end] for start, end in pairwise(offsets)}) < len(categories)


def _describe_column(name: str | None, categories: np.ndarray | None) -> ColumnDescription:
    if categories is None:
        return ColumnDescription(name)
    if categories.dtype == object:
        # The last key is the text for missing values.
        return ColumnDescription(name, categories[:-1].tolist(), is_string=True)
    return ColumnDescription(name, categories.astype(np.int64).tolist())


def _is_categorical(dtype: Any) -> bool:
    return isinstance(dtype, pd.CategoricalDtype)


def _has_category_lists(booster: Any) -> bool:
    if "c" not in (booster.feature_types or []) or not hasattr(booster, "get_categories"):
        return False
    return not booster.get_categories().empty()


def _read_learner_config(booster: Any) -> Any:
    return json.loads(booster.save_config())["learner"]


def _get_objective(booster: Any) -> str:
    return str(_read_learner_config(booster)["objective"]["name"])


def _count_classes(booster: Any) -> int:
    """Return `num_class`, which is 0 unless the objective is multi-class."""
    return int(_read_learner_config(booster)["learner_model_param"]["num_class"])


def _is_linear(booster: Any) -> bool:
    return bool(_read_learner_config(booster)["gradient_booster"]["name"] == "gblinear")
