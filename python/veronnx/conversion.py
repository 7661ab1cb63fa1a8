"""`to_onnx`. Modules that need the extra `record` are imported lazily."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import onnx


def to_onnx(
    estimator: Any,
    rows: Any = None,
    *,
    zipmap: bool = False,
    raw_scores: bool = False,
    score_samples: bool = False,
    return_std: bool = False,
    portable: bool = False,
) -> onnx.ModelProto:
    """Convert a fitted estimator, a bare `Booster`, or the path of a booster's model file.

    `rows` give the input types, and default to generated ones. The model is compared with the
    estimator on them and on probing rows. If it differs, or a step has no converter,
    `UnsupportedModel` names the step and its settings.

    `zipmap` returns a classifier's scores as one dict per row, and `raw_scores` takes them from
    `decision_function`. `score_samples` and `return_std` add those results as an output.
    `portable` rejects a model that only veronnx can run.
    """
    try:
        from veronnx.convert.example_rows import generate_example_rows
        from veronnx.convert.export import export_estimator
        from veronnx.convert.model_outputs import OutputOptions
        from veronnx.convert.portability import check_portability
        from veronnx.convert.sources import (
            convert_model_file,
            is_library_installed,
            resolve_estimator,
        )
        from veronnx.rows import prepare_rows
    except ModuleNotFoundError as error:
        error.add_note("to_onnx requires veronnx with the extra 'record'")
        raise

    options = OutputOptions(zipmap, raw_scores, score_samples, return_std)
    if (
        isinstance(estimator, str | PathLike)
        and rows is None
        and not is_library_installed(estimator)
    ):
        model = convert_model_file(estimator, options)
    else:
        estimator = resolve_estimator(estimator)
        if rows is None:
            rows = generate_example_rows(estimator)
        model = export_estimator(estimator, prepare_rows(estimator, rows), options)
    check_portability(model, is_required=portable)
    return model
