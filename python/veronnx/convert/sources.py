"""Turns what `to_onnx` and `verify` accept into an estimator."""

from __future__ import annotations

import importlib.util
import json
from os import PathLike
from typing import Any

import onnx
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from veronnx import _native
from veronnx.convert.dispatch import import_booster_module
from veronnx.convert.model_outputs import OutputOptions
from veronnx.errors import InvalidInput

ModelPath = str | PathLike[str]


def resolve_estimator(source: Any) -> Any:
    """Return a fitted estimator with scikit-learn's interface for an estimator, booster or path."""
    if isinstance(source, str | PathLike):
        # Our reader locates the fault in a corrupt file, on which a library may abort.
        # The rows, not the file, determine which columns are categorical.
        _native.convert_booster(source, json.dumps({"category_codes": True}))
        library = _native.detect_booster_library(source)
        module = importlib.import_module(f"veronnx.convert.boosters.{library}")
        source = module.load_booster(source)
    if module := import_booster_module(source):
        source = module.wrap_booster(source)

    type_name = type(source).__name__
    if not hasattr(source, "fit"):
        raise TypeError(f"expected an estimator with scikit-learn's interface, not {type_name}")
    if hasattr(source, "__sklearn_tags__"):
        try:
            check_is_fitted(source)
        except NotFittedError:
            raise InvalidInput(f"{type_name} is not fitted") from None
    return source


def is_library_installed(path: ModelPath) -> bool:
    """Return whether the library that wrote the model file at `path` can be imported."""
    return importlib.util.find_spec(_native.detect_booster_library(path)) is not None


def convert_model_file(path: ModelPath, options: OutputOptions) -> onnx.ModelProto:
    """Convert a model file as `veronnx convert` does, without its library."""
    if options != OutputOptions(raw_scores=options.raw_scores):
        raise InvalidInput("without the library of a model file, the only option is raw_scores")
    content = _native.convert_booster(path, json.dumps({"raw_scores": options.raw_scores}))
    return onnx.load_from_string(content)
