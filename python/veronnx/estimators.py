"""Inspects fitted estimators without importing their libraries."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

ConverterOptions = Mapping[str, object]


def get_library_name(estimator: object) -> str:
    """Return the top-level module that defines `estimator`, such as `sklearn` or `xgboost`."""
    return get_class_library_name(type(estimator))


def get_class_library_name(estimator_class: type) -> str:
    """Like `get_library_name`. The adapter of a bare `Booster` belongs to the booster's library."""
    return estimator_class.__module__.removeprefix("veronnx.convert.boosters.").partition(".")[0]


def get_final_step(estimator: Any) -> Any:
    """Return the last step of a pipeline, or else `estimator`."""
    return get_final_step(estimator.steps[-1][1]) if hasattr(estimator, "steps") else estimator


def get_first_step(estimator: Any) -> Any:
    """Return the estimator that receives the rows unchanged."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    if not hasattr(estimator, "steps"):
        return estimator
    steps = [step for _, step in estimator.steps if step not in (None, "passthrough")]
    return get_first_step(steps[0]) if steps else estimator


def starts_with_column_transformer(estimator: Any) -> bool:
    """Return whether a ColumnTransformer receives the rows of `estimator`."""
    return hasattr(get_first_step(estimator), "transformers_")


def iterate_estimators(estimator: Any) -> Iterator[Any]:
    """Yield `estimator`, and the steps of the pipelines and column transformers in it."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    yield estimator
    for attribute in ("steps", "transformers_", "transformer_list"):
        for _, step, *_ in getattr(estimator, attribute, []):
            yield from iterate_estimators(step)
