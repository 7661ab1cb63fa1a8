"""Writes the input schema: the columns and categories that an estimator was trained on."""

from __future__ import annotations

import json
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import onnx

from veronnx import _native
from veronnx.errors import InvalidInput, UnsupportedModel
from veronnx.estimators import get_first_step, get_library_name, iterate_estimators
from veronnx.tables import convert_to_builtin, is_data_frame

SCHEMA_KEY = "veronnx.schema"
SCHEMA_FORMAT = 1

#: The strings with which converters encode a missing category.
MISSING_CATEGORIES = ("nan", "None", "<NA>", "")

ColumnSchema = dict[str, Any]


def read_schema(model: onnx.ModelProto) -> dict[str, list[ColumnSchema]]:
    """Return the columns of each input that the schema of `model` describes."""
    for entry in model.metadata_props:
        if entry.key == SCHEMA_KEY:
            return {item["name"]: item["columns"] for item in json.loads(entry.value)["inputs"]}
    return {}


def add_schema(model: onnx.ModelProto, inputs: Sequence[Any], estimator: Any, rows: Any) -> None:
    """Describe the `inputs` of `model` in its metadata, if names or categories are known."""
    has_schema = any(entry.key == SCHEMA_KEY for entry in model.metadata_props)
    if has_schema or not all(input_info.type.HasField("tensor_type") for input_info in inputs):
        return

    columns = _describe_columns(estimator, rows)
    has_categorical = any(column.get("type") == "category" for column in columns)
    has_names_or_categories = any(column.keys() & {"name", "categories"} for column in columns)
    if not has_categorical and not has_names_or_categories:
        return

    names = [column.get("name", str(index)) for index, column in enumerate(columns)]
    if len(inputs) == 1 and _get_row_width(inputs[0]) in (len(columns), None):
        input_columns: list[list[int | None]] = [list(range(len(columns)))]
    else:
        input_columns = _native.TableBinder(model.SerializeToString()).find_columns(names)
    input_schemas = [
        {
            "name": input_info.name,
            "columns": [columns[index] for index in indices if index is not None],
        }
        for input_info, indices in zip(inputs, input_columns, strict=True)
        if None not in indices
    ]
    write_schema(model, input_schemas)


def write_schema(model: onnx.ModelProto, input_schemas: Sequence[dict[str, Any]]) -> None:
    """Store `input_schemas`, each a `name` and its `columns`, in the metadata of `model`."""
    schema = json.dumps({"format": SCHEMA_FORMAT, "inputs": input_schemas}, allow_nan=False)
    model.metadata_props.add(key=SCHEMA_KEY, value=schema)


def _get_row_width(input_info: onnx.ValueInfoProto) -> int | None:
    """Return the number of elements per row of `input_info`, or None if it is dynamic."""
    tensor_type = input_info.type.tensor_type
    sizes = [dim.dim_value for dim in tensor_type.shape.dim[1:]]
    return int(np.prod(sizes)) if tensor_type.HasField("shape") and all(sizes) else None


def find_training_names(estimator: Any, rows: Any) -> list[str] | None:
    """Return the names of the columns that `estimator` was fitted on, if they had any."""
    step = get_first_step(estimator)
    library = get_library_name(step)
    attribute = "feature_names_" if library == "catboost" else "feature_names_in_"
    stored_names = getattr(step, attribute, None)
    if stored_names is None:
        return None

    names = list(map(str, stored_names))
    # A booster that is trained on an array generates feature names from the column indices.
    for pattern in ("{}", "Column_{}"):
        if library != "sklearn" and names == list(map(pattern.format, range(len(names)))):
            return None
    if library == "lightgbm" and is_data_frame(rows):
        # LightGBM stores underscores for spaces.
        original_names = {str(label).replace(" ", "_"): str(label) for label in rows.columns}
        return [original_names.get(name, name) for name in names]
    return names


def _describe_columns(estimator: Any, rows: Any) -> list[ColumnSchema]:
    names = find_training_names(estimator, rows)
    dtypes: list[Any] = []
    if is_data_frame(rows):
        labels = list(map(str, rows.columns))
        if len(set(labels)) < len(labels):
            raise InvalidInput("rows has duplicate column names")
        if names is None and any(isinstance(label, str) for label in rows.columns):
            names = labels
        dtypes_by_label = dict(zip(labels, rows.dtypes, strict=True))
        dtypes = (
            list(rows.dtypes) if names is None else [dtypes_by_label.get(name) for name in names]
        )
    elif names is None and isinstance(getattr(rows, "name", None), str):
        names, dtypes = [rows.name], [rows.dtype]
    elif names is not None:
        dtypes = [getattr(rows, "dtype", None)] * len(names)

    categories = _find_coded_categories(get_first_step(estimator), dtypes)
    missing = _find_missing_categories(estimator)
    columns = []
    for index, dtype in enumerate(dtypes):
        name = None if names is None else names[index]
        column = {
            "name": name,
            "type": None if dtype is None else str(dtype),
            "categories": categories.get(index),
            "missing": missing.get(name),
        }
        columns.append({key: value for key, value in column.items() if value is not None})
    return columns


def _find_coded_categories(step: Any, dtypes: Sequence[Any]) -> dict[int, list[Any]]:
    """Return the categories of each column whose codes a booster was trained on."""
    categorical_indices = [index for index, dtype in enumerate(dtypes) if str(dtype) == "category"]
    categories: dict[int, Any] = {}
    if get_library_name(step) == "lightgbm":
        stored_categories = step.booster_.pandas_categorical or []
        if stored_categories and len(categorical_indices) != len(stored_categories):
            categorical_indices = sorted(step.booster_.params.get("categorical_column", []))
        if stored_categories and len(categorical_indices) != len(stored_categories):
            raise InvalidInput("rows must have the category columns that LightGBM was fitted on")
        categories = dict(zip(categorical_indices, stored_categories, strict=False))
    elif get_library_name(step) == "xgboost":
        categories = {index: dtypes[index].categories for index in categorical_indices}
        categories |= _read_xgboost_categories(step.get_booster())
    return {index: list(map(_encode_category, values)) for index, values in categories.items()}


def _read_xgboost_categories(booster: Any) -> dict[int, list[Any]]:
    """From version 3.1 on, XGBoost stores the training categories and recodes frames to them."""
    if "c" not in (booster.feature_types or []) or not hasattr(booster, "get_categories"):
        return {}
    model = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    encodings = model.get("gbtree", model)["model"].get("cats", {}).get("enc", [])
    categories = {}
    for index, column in enumerate(encodings):
        if offsets := column.get("offsets"):
            content = bytes(value % 256 for value in column["values"])
            categories[index] = [content[start:end].decode() for start, end in pairwise(offsets)]
        elif column["values"]:
            categories[index] = column["values"]
    return categories


def _encode_category(category: Any) -> str | int | float | bool:
    value = convert_to_builtin(category)
    if isinstance(value, str | int) or (isinstance(value, float) and np.isfinite(value)):
        return value
    if hasattr(value, "left") or isinstance(value, float):
        # An interval of `pandas.cut` has the same string form in a CSV file.
        return str(value)
    raise UnsupportedModel(f"categories of type {type(category).__name__} are not supported")


def _find_missing_categories(estimator: Any) -> dict[str | None, str]:
    """Return the missing-value string of each column that has a category in `MISSING_CATEGORIES`.

    The graph alone does not distinguish the category "None" from an encoded missing value.
    """
    missing_by_column: dict[str | None, str] = {}
    for encoder in iterate_estimators(estimator):
        names = getattr(encoder, "feature_names_in_", [])
        for name, categories in zip(names, getattr(encoder, "categories_", []), strict=False):
            string_categories = {item for item in categories if isinstance(item, str)}
            if string_categories.intersection(MISSING_CATEGORIES):
                null_strings = [str(item) for item in categories if not isinstance(item, str)]
                missing_by_column[str(name)] = next(
                    (null for null in null_strings if null in MISSING_CATEGORIES), "nan"
                )
    return missing_by_column
