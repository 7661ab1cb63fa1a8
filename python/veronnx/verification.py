"""Verifies that an exported model predicts the same outputs as its estimator.

Modules that need the extra `record` are imported lazily, so that `import veronnx` works without it.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from veronnx.arguments import check_non_negative_integer, to_source
from veronnx.errors import Error, FileError, InvalidInput, InvalidModel, UnsupportedModel
from veronnx.estimators import ConverterOptions
from veronnx.report import Report

if TYPE_CHECKING:
    import onnx

    from veronnx.arguments import Model
    from veronnx.verifier import VerificationSettings


def verify(
    estimator: Any,
    rows: Any,
    model: Model | None = None,
    *,
    converter: Literal["veronnx", "library"] | None = None,
    backends: Sequence[str] | str = (),
    options: Mapping[str, object] | None = None,
    tolerance: float = 1e-4,
    allow_outliers: int = 0,
    threads: int | None = None,
    probe: bool = True,
    exclude_outputs: Collection[str] | str = (),
) -> Report:
    """Compare a fitted `estimator` with its export on `rows`, by default on the CPU and any GPU.

    If `model` is None, `estimator` is converted with `options`: as by `to_onnx`, or by the usual
    converter of its library if `converter` is "library" or only that one has the `options`.
    Otherwise `options` describe how `model` was converted, such as `{"raw_scores": True}`.
    If `probe` is true, generated rows at split thresholds and with edge values must match too.
    An output that matches no estimator method fails, unless it is listed in `exclude_outputs`.
    """
    try:
        from veronnx.convert.model_outputs import OutputOptions
        from veronnx.convert.sources import resolve_estimator
        from veronnx.data_sets import get_required_inputs
        from veronnx.rows import prepare_rows
        from veronnx.schema import add_schema
        from veronnx.verifier import VerificationSettings, Verifier
    except ModuleNotFoundError as error:
        error.add_note("verify requires veronnx with the extra 'record'")
        raise

    estimator = resolve_estimator(estimator)
    rows = prepare_rows(estimator, rows)
    settings = VerificationSettings(
        backends=backends.split(",") if isinstance(backends, str) else backends,
        thread_count=check_non_negative_integer("threads", threads or 0) or None,
        tolerance=_check_tolerance(tolerance),
        allow_outliers=check_non_negative_integer("allow_outliers", allow_outliers),
        is_probed=probe,
    )
    if converter not in (None, "veronnx", "library"):
        raise InvalidInput(f"converter must be 'veronnx' or 'library', not {converter!r}")
    if converter is not None and model is not None:
        raise InvalidInput("pass either a model or a converter, not both")
    options = dict(options or {})
    if model is None and converter is None:
        has_own_options = OutputOptions.from_converter_options(options) is not None
        converter = "veronnx" if has_own_options else "library"

    if model is not None:
        proto = _load_model(model)
    elif converter == "library":
        proto = _convert_with_library(estimator, rows, options)
    else:
        proto = _convert_with_veronnx(estimator, rows, options)
    if converter != "veronnx":
        add_schema(proto, get_required_inputs(proto), estimator, rows)

    excluded_outputs = _check_excluded_outputs(exclude_outputs, proto)
    report = Verifier(estimator, proto, options, excluded_outputs, settings).verify_rows(rows)
    is_export_faulty = any(result["status"] in ("differs", "invalid") for result in report.results)
    if is_export_faulty and converter != "veronnx":
        report.converted_model = _find_passing_export(estimator, rows, options, settings)
    return report


def _find_passing_export(
    estimator: Any, rows: Any, options: ConverterOptions, settings: VerificationSettings
) -> onnx.ModelProto | None:
    """Return the model of `to_onnx`, if there is one and it passes with `settings`."""
    from veronnx.verifier import Verifier

    with contextlib.suppress(Error):
        model = _convert_with_veronnx(estimator, rows, options)
        if Verifier(estimator, model, options, [], settings).verify_rows(rows).passed:
            return model
    return None


def _check_tolerance(tolerance: float) -> float:
    if not math.isfinite(tolerance) or tolerance < 0:
        raise InvalidInput(f"tolerance must be finite and non-negative, not {tolerance}")
    return float(tolerance)


def _check_excluded_outputs(names: Collection[str] | str, model: onnx.ModelProto) -> list[str]:
    """Return `names` as a list, or raise `InvalidInput` if one is not an output of `model`."""
    excluded_names = [names] if isinstance(names, str) else list(names)
    output_names = [output_info.name for output_info in model.graph.output]
    unknown_names = [name for name in excluded_names if name not in output_names]
    if unknown_names:
        raise InvalidInput(
            f"exclude_outputs has {unknown_names}, but the outputs are {output_names}"
        )
    return excluded_names


def _convert_with_veronnx(estimator: Any, rows: Any, options: ConverterOptions) -> onnx.ModelProto:
    from veronnx.convert.export import export_estimator
    from veronnx.convert.model_outputs import OutputOptions

    output_options = OutputOptions.from_converter_options(options)
    if output_options is None:
        raise InvalidInput(f"the options {dict(options)} require converter='library'")
    # The validation that follows reports any difference, with the caller's tolerance.
    return export_estimator(estimator, rows, output_options, is_checked=False)


def _convert_with_library(estimator: Any, rows: Any, options: ConverterOptions) -> onnx.ModelProto:
    from veronnx.library_converters import cast_to_float32, convert_with_library

    try:
        return convert_with_library(estimator, cast_to_float32(rows), options=options)
    except ModuleNotFoundError:
        raise
    except Exception as error:  # A converter may raise any exception type.
        estimator_name = type(estimator).__name__
        raise UnsupportedModel(f"{estimator_name} could not be converted: {error}") from error


def _load_model(model: Model) -> onnx.ModelProto:
    import onnx
    from google.protobuf.message import DecodeError

    source = to_source(model)
    try:
        if isinstance(source, bytes):
            proto = onnx.load_from_string(source)
        else:
            proto = onnx.load(source, "protobuf")
    except OSError as error:
        raise FileError(error) from None
    except DecodeError as error:
        raise InvalidModel(f"not an ONNX model, or a truncated one ({error})") from None
    except onnx.checker.ValidationError as error:
        raise InvalidModel(f"external data: {error}") from None
    if not proto.graph.input:
        raise InvalidModel("not an ONNX model with inputs")
    return proto
