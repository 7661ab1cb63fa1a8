"""Converts LightGBM's estimators, and its bare `Booster`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import onnx
import pandas as pd

from veronnx import _native
from veronnx.convert.boosters.adapters import (
    BoosterAdapter,
    BoosterClassifier,
    BoosterRegressor,
    ColumnDescription,
)
from veronnx.convert.boosters.native import embed_booster
from veronnx.convert.dispatch import register_predictor
from veronnx.convert.outputs import Outputs
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel
from veronnx.schema import read_schema
from veronnx.tables import is_data_frame

_CLASSIFIER_OBJECTIVE = re.compile(r"^objective=(binary|multiclass|multiclassova) ", re.MULTILINE)


class _LightGBMAdapter(BoosterAdapter):
    def predict_booster(self, rows: Any) -> np.ndarray:
        return np.asarray(self.booster.predict(rows))

    @property
    def booster_(self) -> Any:
        """The booster, under the name that LightGBM's estimators use."""
        return self.booster

    @property
    def n_features_in_(self) -> int:
        return int(self.booster.num_feature())

    @property
    def feature_names(self) -> Sequence[str] | None:
        return _get_feature_names(self.booster)


class LightGBMRegressor(_LightGBMAdapter, BoosterRegressor):
    """A `Booster` with a regression, ranking or custom objective."""


class LightGBMClassifier(_LightGBMAdapter, BoosterClassifier):
    """A `Booster` with a classification objective."""

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(max(2, self.booster.num_model_per_iteration()))

    def decision_function(self, rows: Any) -> np.ndarray:
        return np.asarray(self.booster.predict(rows, raw_score=True))


def wrap_booster(source: Any) -> Any:
    """Return an estimator for a bare `Booster`, and any other `source` unchanged."""
    if not isinstance(source, lightgbm.Booster):
        return source
    is_classifier = _CLASSIFIER_OBJECTIVE.search(source.model_to_string(num_iteration=1))
    return LightGBMClassifier(source) if is_classifier else LightGBMRegressor(source)


def load_booster(path: str | PathLike[str]) -> lightgbm.Booster:
    """Load a model file, with any line endings and an optional byte-order mark."""
    text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    # LightGBM aborts the process if the byte counts in tree_sizes do not match the text.
    return lightgbm.Booster(model_str=re.sub(r"^tree_sizes=.*\n", "", text, flags=re.MULTILINE))


def describe_columns(estimator: Any) -> list[ColumnDescription]:
    """Return the name and the categories of each training column."""
    booster = estimator.booster_
    names: Sequence[str | None] = _get_feature_names(booster) or [None] * booster.num_feature()
    columns = [ColumnDescription(name) for name in names]
    if not booster.pandas_categorical:
        return columns

    # The booster does not store which columns have its category lists. The native reader infers it.
    content = _native.convert_booster(booster.model_to_string().encode(), "{}")
    schemas = read_schema(onnx.load_from_string(content)).values()
    indices = [index for index, (schema,) in enumerate(schemas) if schema["type"] == "category"]
    for index, categories in zip(indices, booster.pandas_categorical, strict=True):
        is_string = all(isinstance(category, str) for category in categories)
        columns[index] = ColumnDescription(names[index], categories, is_string)
    return columns


@register_predictor(lightgbm.LGBMModel, lightgbm.LGBMRanker, lightgbm.LGBMRegressor)
def convert_regressor(estimator: Any, table: Table) -> Outputs:
    _check_prediction_parameters(estimator)
    return _convert_booster(estimator.booster_, table, is_classifier=False, is_validated=True)


@register_predictor(lightgbm.LGBMClassifier)
def convert_classifier(estimator: Any, table: Table) -> Outputs:
    if callable(estimator.objective_):
        # With a custom objective, `predict` and `predict_proba` both return the raw scores.
        scores = convert_regressor(estimator, table).predictions
        return Outputs(predictions=scores, decision_scores=scores)
    _check_prediction_parameters(estimator)
    return _convert_booster(estimator.booster_, table, is_classifier=True, is_validated=True)


@register_predictor(LightGBMClassifier, LightGBMRegressor)
def convert_adapter(adapter: _LightGBMAdapter, table: Table) -> Outputs:
    is_classifier = isinstance(adapter, LightGBMClassifier)
    return _convert_booster(adapter.booster, table, is_classifier=is_classifier, is_validated=False)


def _get_feature_names(booster: Any) -> list[str] | None:
    """Return None if LightGBM has generated the names from the column indices."""
    names: list[str] = booster.feature_name()
    is_generated = all(name in (f"Column_{index}", str(index)) for index, name in enumerate(names))
    return None if is_generated else names


def _check_prediction_parameters(estimator: Any) -> None:
    """An estimator passes its keyword arguments on to each prediction."""
    if str(estimator.get_params().get("pred_early_stop")).lower() in ("true", "+"):
        raise UnsupportedModel("pred_early_stop=True is not supported")


def _convert_booster(
    booster: Any, table: Table, *, is_classifier: bool, is_validated: bool
) -> Outputs:
    """`is_validated` is set if scikit-learn's input validation precedes the booster."""
    return embed_booster(
        # The text ends at the best iteration, as a prediction does.
        booster.model_to_string().encode(),
        table,
        input_dtype=_select_input_dtype(table.sample, is_validated=is_validated),
        is_classifier=is_classifier,
        category_codes=True,
        categories=_match_category_lists(booster, table),
        is_csr_input=table.is_sparse and table.sample.format != "csc",
    )


def _select_input_dtype(sample: Any, *, is_validated: bool) -> np.dtype[Any]:
    """Return the type that LightGBM's Python package casts `sample` to."""
    if is_data_frame(sample):
        numeric_types = {dtype.type for dtype in sample.dtypes if dtype.kind in "biuf"}
        is_float64 = np.result_type(np.float32, *numeric_types) != np.float32
    else:
        # Validation casts objects to float64. LightGBM casts every other type to float32.
        is_float64 = sample.dtype == np.float64 or (is_validated and sample.dtype.kind == "O")
    return np.dtype(np.float64 if is_float64 else np.float32)


def _match_category_lists(booster: Any, table: Table) -> dict[int, Sequence[Any]]:
    """Return the categories by column index. The stored lists bind to the categoricals in order."""
    if not is_data_frame(table.sample):
        return {}
    dtypes = dict(enumerate(table.sample.dtypes))
    indices = [index for index, dtype in dtypes.items() if isinstance(dtype, pd.CategoricalDtype)]
    category_lists = booster.pandas_categorical
    if category_lists is None:
        category_lists = [dtypes[index].categories for index in indices]
    if len(category_lists) != len(indices):
        raise UnsupportedModel(
            f"the booster was trained on {len(category_lists)} categorical columns, "
            f"but receives {len(indices)}"
        )
    return dict(zip(indices, category_lists, strict=True))
