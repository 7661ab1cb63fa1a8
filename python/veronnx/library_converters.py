"""Converts a fitted estimator to ONNX with the standard converter of its library."""

from __future__ import annotations

import copy
import tempfile
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import skl2onnx
from skl2onnx.common import data_types
from sklearn.ensemble import IsolationForest

from veronnx.estimators import (
    ConverterOptions,
    get_final_step,
    get_library_name,
    starts_with_column_transformer,
)

#: The libraries whose models onnxmltools converts.
ONNXMLTOOLS_LIBRARIES = ("xgboost", "lightgbm")

#: The latest opset that onnxmltools supports for those libraries.
MAX_ONNXMLTOOLS_OPSET = 15


def get_latest_opset() -> int:
    """Return the latest opset that skl2onnx supports."""
    return int(skl2onnx.get_latest_tested_opset_version())


def cast_to_float32(rows: Any) -> Any:
    """Cast the floats in `rows` to float32, the only float type that most operators accept."""
    if hasattr(rows, "columns"):
        numeric_columns = rows.select_dtypes("number").columns
        is_all_numeric = len(numeric_columns) == rows.shape[1]
        if is_all_numeric and any(dtype.kind == "f" for dtype in rows.dtypes):
            cast_columns = numeric_columns
        else:
            cast_columns = rows.select_dtypes("floating").columns
        return rows.astype(dict.fromkeys(cast_columns, np.float32))
    if isinstance(rows, list) and isinstance(rows[0], dict):
        return [{key: np.float32(value) for key, value in row.items()} for row in rows]
    array = rows if hasattr(rows, "toarray") else np.asarray(rows)
    return array.astype(np.float32) if array.dtype.kind == "f" else array


def convert_with_library(
    estimator: Any, rows: Any, *, opset: int | None = None, options: ConverterOptions | None = None
) -> onnx.ModelProto:
    """Convert `estimator` for inputs of the type of `rows`. `options` apply to its final step."""
    options = dict(options or {})
    library = get_library_name(estimator)
    if library == "catboost":
        return _convert_catboost(estimator)
    if library in ONNXMLTOOLS_LIBRARIES:
        return _sort_opsets(_convert_booster(estimator, np.shape(rows)[1], opset, options))

    final_step = get_final_step(estimator)
    _register_booster_converter(final_step)
    model: onnx.ModelProto = skl2onnx.convert_sklearn(
        estimator,
        type(estimator).__name__,
        _infer_input_types(estimator, rows),
        target_opset=_select_target_opsets(final_step, opset),
        options={id(final_step): options} if options else None,
    )
    return _sort_opsets(model)


def _sort_opsets(model: onnx.ModelProto) -> onnx.ModelProto:
    """The converters write opsets in the iteration order of a set, which differs by process."""
    model.opset_import.sort(key=lambda opset_id: opset_id.domain)
    return model


def _infer_input_types(estimator: Any, rows: Any) -> list[tuple[str, Any]]:
    """Return one input per column if `estimator` selects DataFrame columns, or else one input X."""
    if hasattr(rows, "columns") and starts_with_column_transformer(estimator):
        return [(str(name), _infer_tensor_type(rows[[name]].to_numpy())) for name in rows.columns]
    if isinstance(rows, list) and rows and isinstance(rows[0], dict):
        key_type = _infer_tensor_type(np.array(list(rows[0].keys())))
        value_type = _infer_tensor_type(np.array(list(rows[0].values())))
        return [("X", data_types.DictionaryType(key_type, value_type))]

    array = rows if hasattr(rows, "toarray") else np.asarray(rows)
    # A mix of numeric and boolean columns, as from `pandas.get_dummies`, has the dtype object.
    if array.dtype == object and all(isinstance(item, Real | np.bool_) for item in array.flat):
        array = array.astype(np.float32)
    return [("X", _infer_tensor_type(array))]


def _infer_tensor_type(array: np.ndarray) -> Any:
    shape = [None, *array.shape[1:]]
    # A column that the estimator drops is still an input, so date columns need a type too.
    if array.dtype.kind in "OUmM":
        return data_types.StringTensorType(shape)
    return data_types._guess_numpy_type(array.dtype, shape)


def _register_booster_converter(step: Any) -> None:
    """Register onnxmltools' converter with skl2onnx if `step` is an unregistered booster."""
    from skl2onnx._supported_operators import sklearn_operator_name_map
    from skl2onnx.common import shape_calculator

    library = get_library_name(step)
    if library not in ONNXMLTOOLS_LIBRARIES or type(step) in sklearn_operator_name_map:
        return
    if library == "xgboost":
        from onnxmltools.convert.xgboost.operator_converters.XGBoost import (
            convert_xgboost as converter,
        )
    else:
        from onnxmltools.convert.lightgbm.operator_converters.LightGbm import (
            convert_lightgbm as converter,
        )

    allowed_options: dict[str, Any]
    if hasattr(step, "predict_proba"):
        calculate_shapes = shape_calculator.calculate_linear_classifier_output_shapes
        allowed_options = {"nocl": [True, False], "zipmap": [True, False, "columns"]}
    else:
        calculate_shapes = shape_calculator.calculate_linear_regressor_output_shapes
        allowed_options = {"split": None}
    skl2onnx.update_registered_converter(
        type(step), type(step).__name__, calculate_shapes, converter, options=allowed_options
    )


def _select_target_opsets(step: Any, opset: int | None) -> Any:
    if get_library_name(step) in ONNXMLTOOLS_LIBRARIES or isinstance(step, IsolationForest):
        # These converters reject versions of ai.onnx.ml above 3, and the default is higher.
        return {"": opset or get_latest_opset(), "ai.onnx.ml": 3}
    return opset


def _convert_booster(
    estimator: Any, feature_count: int, opset: int | None, options: dict[str, object]
) -> onnx.ModelProto:
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    arguments = {
        "name": type(estimator).__name__,
        "initial_types": [("X", FloatTensorType([None, feature_count]))],
        "target_opset": min(opset or MAX_ONNXMLTOOLS_OPSET, MAX_ONNXMLTOOLS_OPSET),
    }
    model: onnx.ModelProto
    if get_library_name(estimator) == "xgboost":
        # The XGBoost converter identifies features by index and does not support names.
        estimator = copy.deepcopy(estimator)
        estimator.get_booster().feature_names = None
        model = onnxmltools.convert_xgboost(estimator, **arguments)
    else:
        model = onnxmltools.convert_lightgbm(
            estimator, zipmap=options.get("zipmap", True), **arguments
        )
    return model


def _convert_catboost(estimator: Any) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.onnx")
        estimator.save_model(str(path), format="onnx")
        model = onnx.load(path)
    # These fields hold the training time and environment, which make exports non-reproducible.
    del model.metadata_props[:]
    model.producer_version = ""
    return model
