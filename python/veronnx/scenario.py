"""Scenarios in memory. The native module validates them and saves them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from veronnx import _native
from veronnx.data_sets import DataSet, get_required_inputs
from veronnx.estimators import ConverterOptions, get_final_step, get_library_name
from veronnx.expected import Value

METADATA_FILE_NAME = "scenario.json"

#: For each training library, the distributions that may provide the library or its converter.
DISTRIBUTIONS = {
    "sklearn": ["scikit-learn", "skl2onnx"],
    "xgboost": ["xgboost", "xgboost-cpu", "onnxmltools"],
    "lightgbm": ["lightgbm", "onnxmltools"],
    "catboost": ["catboost"],
}

#: The fields of `scenario.json`, except `format`.
Metadata = Mapping[str, object]


class OnnxTolerances(NamedTuple):
    """The content of `data.json`, which ONNX's backend tests have instead of `scenario.json`."""

    rtol: float
    atol: float


@dataclass(frozen=True)
class Scenario:
    """A model with its data sets. Unlike `_native.Scenario`, this class can be pickled."""

    metadata: Metadata | None
    #: None if recording failed.
    model: onnx.ModelProto | None = None
    data_sets: Sequence[DataSet] = ()
    onnx_tolerances: OnnxTolerances | None = None

    def to_native(self, name: str) -> _native.Scenario:
        """Serialize the scenario for the native module. `name` labels its validation results."""
        metadata_json = None if self.metadata is None else json.dumps(dict(self.metadata))
        if self.model is None:
            return _native.Scenario(name, metadata_json, self.onnx_tolerances, None, [])

        required_inputs = get_required_inputs(self.model)
        optional_inputs = [info for info in self.model.graph.input if info not in required_inputs]
        data_sets = [
            (
                _serialize_values(data_set.inputs, required_inputs + optional_inputs),
                _serialize_values(data_set.expected_outputs, self.model.graph.output),
            )
            for data_set in self.data_sets
        ]
        model_bytes = self.model.SerializeToString()
        return _native.Scenario(name, metadata_json, self.onnx_tolerances, model_bytes, data_sets)

    def save(self, directory: Path, *, replace: bool = False) -> None:
        """Write the scenario to `directory`, which must be new or empty unless `replace` is set.

        `replace` overwrites the files of an existing scenario, and no other files.
        On an error, `directory` is unchanged.
        """
        self.to_native(directory.name).save(directory, replace)


def read_metadata(directory: Path) -> dict[str, Any]:
    """Return the `scenario.json` in `directory`, or an empty dict if it is missing or invalid."""
    try:
        metadata: dict[str, Any] = json.loads((directory / METADATA_FILE_NAME).read_bytes())
    except (OSError, ValueError):
        return {}
    return metadata


def build_metadata(
    estimator: Any, model: onnx.ModelProto, options: ConverterOptions
) -> dict[str, object]:
    """Return the fields of `scenario.json` that apply to any exported estimator."""
    final_step = get_final_step(estimator)
    estimator_versions = get_package_versions(get_library_name(estimator))
    final_step_versions = get_package_versions(get_library_name(final_step))
    return {
        "estimator": type(final_step).__name__,
        "opset": next((opset.version for opset in model.opset_import if not opset.domain), None),
        "converter_options": dict(options),
        "versions": estimator_versions | final_step_versions,
    }


@cache
def get_package_versions(library: str) -> dict[str, str]:
    """Return the versions of the installed packages that train and convert models of `library`."""
    versions = {}
    for distribution in [*DISTRIBUTIONS.get(library, DISTRIBUTIONS["sklearn"]), "onnx"]:
        try:
            versions[distribution] = version(distribution)
        except PackageNotFoundError:
            continue
    return versions


def _serialize_values(
    values: Sequence[Value | None], value_infos: Iterable[onnx.ValueInfoProto]
) -> list[bytes | None]:
    """Return the content of the `.pb` file of each value, or None if the value is absent."""
    messages: list[bytes | None] = []
    for value, value_info in zip(values, value_infos, strict=False):
        if value is None and not value_info.type.HasField("optional_type"):
            messages.append(None)
        else:
            messages.append(_to_message(value, value_info).SerializeToString())
    return messages


def _to_message(value: Value | onnx.TensorProto | None, value_info: onnx.ValueInfoProto) -> Any:
    if value_info.type.HasField("optional_type"):
        return numpy_helper.from_optional(value, value_info.name)
    if isinstance(value, onnx.TensorProto):
        return value
    if isinstance(value, list):
        return numpy_helper.from_list(value, value_info.name)
    if isinstance(value, dict):
        return numpy_helper.from_dict(value, value_info.name)

    # onnx stores an object array as strings, so an object array of numbers needs a numeric dtype.
    array = np.asarray(value)
    if array.dtype == object and not all(isinstance(item, str | bytes) for item in array.flat):
        array = np.array(array.tolist())
    if array.dtype.kind == "U":
        array = array.astype(object)
    return numpy_helper.from_array(array, value_info.name)
