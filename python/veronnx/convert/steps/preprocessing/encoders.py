"""OneHotEncoder, OrdinalEncoder and TargetEncoder."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from veronnx.convert.dispatch import register_transformer
from veronnx.convert.graph import STRING, Value
from veronnx.convert.steps.preprocessing.categories import UNKNOWN_CODE, CategoryLookup
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel


@register_transformer(OneHotEncoder)
def convert_one_hot_encoder(encoder: OneHotEncoder, table: Table) -> Value:
    _check_output_dtype(encoder)
    dropped_codes = encoder._drop_idx_after_grouping
    indicators = []
    is_kept: list[bool] = []
    for index, categories in enumerate(encoder.categories_):
        codes = _list_category_codes(encoder, index)
        lookup = CategoryLookup(table, index, categories)
        indicators.append(_encode_one_hot(encoder, index, lookup, codes))
        dropped_code = None if dropped_codes is None else dropped_codes[index]
        is_kept += [code != dropped_code for code in range(codes.max() + 1)]

    matrix = table.graph.concatenate(indicators, axis=2).reshape(-1, len(is_kept))
    return matrix if all(is_kept) else matrix.take(np.flatnonzero(is_kept))


@register_transformer(OrdinalEncoder)
def convert_ordinal_encoder(encoder: OrdinalEncoder, table: Table) -> Value:
    _check_output_dtype(encoder)
    dtype = np.dtype(encoder.dtype)
    unknown_value = np.nan if dtype.kind == "f" else UNKNOWN_CODE
    if encoder.handle_unknown == "use_encoded_value":
        unknown_value = encoder.unknown_value

    columns = []
    for index, categories in enumerate(encoder.categories_):
        values = _list_category_codes(encoder, index).astype(dtype)
        if index in encoder._missing_indices:
            values[encoder._missing_indices[index]] = encoder.encoded_missing_value
        lookup = CategoryLookup(table, index, categories)
        columns.append(lookup.map_to_values(values, unknown_value))
    return table.graph.concatenate(columns)


@register_transformer(TargetEncoder)
def convert_target_encoder(encoder: TargetEncoder, table: Table) -> Value:
    class_count = len(encoder.encodings_) // len(encoder.categories_)
    columns = []
    for index, categories in enumerate(encoder.categories_):
        encodings = encoder.encodings_[index * class_count : (index + 1) * class_count]
        is_multiclass = encoder.target_type_ == "multiclass"
        values = np.column_stack(encodings) if is_multiclass else encodings[0]
        lookup = CategoryLookup(table, index, categories)
        columns.append(lookup.map_to_values(values.astype(np.float64), encoder.target_mean_))
    return table.graph.concatenate(columns)


def _check_output_dtype(encoder: Any) -> None:
    if np.dtype(encoder.dtype).kind not in "biuf":
        raise UnsupportedModel(f"dtype={np.dtype(encoder.dtype)} is not a numeric type")


def _list_category_codes(encoder: Any, index: int) -> np.ndarray:
    """Return the code of each category of a column. Infrequent categories share the last code."""
    codes = np.arange(len(encoder.categories_[index]))
    if _has_infrequent_categories(encoder, index):
        # The mapping of an OrdinalEncoder omits the final category if that is NaN.
        mapping = encoder._default_to_infrequent_mappings[index]
        codes[: len(mapping)] = mapping
    return codes


def _has_infrequent_categories(encoder: Any, index: int) -> bool:
    return encoder._infrequent_enabled and encoder.infrequent_categories_[index] is not None


def _encode_one_hot(
    encoder: OneHotEncoder, index: int, lookup: CategoryLookup, codes: np.ndarray
) -> Value:
    """Return the float32 indicators of the `codes` of one column, as [N, 1, codes]."""
    code_count = codes.max() + 1
    is_unknown_infrequent = encoder.handle_unknown in ("infrequent_if_exist", "warn")
    is_unknown_infrequent &= _has_infrequent_categories(encoder, index)
    has_key_per_code = np.array_equal(codes[lookup.category_indices], np.arange(code_count))

    # The operator truncates floats, and takes one key for each output column.
    if has_key_per_code and lookup.keys.dtype.kind != "f" and not is_unknown_infrequent:
        column = lookup.column
        keys = lookup.keys
    else:
        unknown_code = code_count - 1 if is_unknown_infrequent else UNKNOWN_CODE
        column = lookup.map_to_values(codes, unknown_code)
        keys = np.arange(code_count)
    key_attribute = {"cats_strings" if keys.dtype == STRING else "cats_int64s": keys.tolist()}
    return column.apply(
        "ai.onnx.ml.OneHotEncoder",
        dtype=np.float32,
        zeros=int(encoder.handle_unknown != "error"),
        **key_attribute,
    )
