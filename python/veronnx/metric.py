"""Compares arrays with the median-adjusted metric and the pass criterion of the validator."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from veronnx import _native
from veronnx.arguments import check_non_negative_integer
from veronnx.errors import InvalidInput


@dataclass(frozen=True)
class Comparison:
    """The differences between actual and expected outputs. A shape mismatch counts as infinity."""

    #: Whether shapes and labels match, and every float is within a tolerance.
    passed: bool
    #: The order of magnitude of `rel_diff`, from "OK" to "ERROR".
    grade: str
    #: The fourth largest median-adjusted error, or the largest if there are at most five values.
    rel_diff: float
    #: The largest median-adjusted error.
    max_rel_diff: float
    max_abs_diff: float
    differing_rows: int
    #: A message that locates the largest difference.
    cause: str
    #: The largest cosine distance of a row, if `cosine_tolerance` is set.
    max_cosine_distance: float | None = None

    def __bool__(self) -> bool:
        return self.passed


def compare(
    expected: Any,
    actual: Any,
    *,
    tolerance: float = 1e-4,
    absolute_tolerance: float | None = None,
    cosine_tolerance: float | None = None,
    allow_outliers: int = 0,
    batch_axis: int | Sequence[int] = 0,
) -> Comparison:
    """Compare two arrays or lists of dicts. If `expected` is a tuple, both hold several outputs.

    Rows are counted along `batch_axis`, which is one axis for all outputs or one per output.
    """
    if not isinstance(expected, tuple):
        expected = (expected,)
        actual = (actual,)
    if len(expected) != len(actual):
        raise InvalidInput(f"expected {len(expected)} outputs, found {len(actual)}")

    axes = batch_axis if isinstance(batch_axis, Sequence) else [batch_axis] * len(expected)
    if len(axes) != len(expected):
        raise InvalidInput(f"batch_axis has {len(axes)} entries for {len(expected)} outputs")
    axes = [check_non_negative_integer("batch_axis", axis) for axis in axes]

    comparison_json, cause = _native.compare_outputs(
        list(zip(expected, actual, axes, strict=True)),
        tolerance,
        absolute_tolerance,
        cosine_tolerance,
        check_non_negative_integer("allow_outliers", allow_outliers),
    )
    fields = json.loads(comparison_json)
    return Comparison(
        passed=fields["passed"],
        grade=fields["grade"],
        rel_diff=float(fields["rel_diff"]),
        max_rel_diff=float(fields["max_rel_diff"]),
        max_abs_diff=float(fields["max_abs_diff"]),
        differing_rows=fields["differing_rows"],
        cause=cause,
        max_cosine_distance=fields.get("max_cosine_distance"),
    )


def rel_diff(expected: Any, actual: Any) -> float:
    """Return mlprodict's metric, which ignores the three largest errors. `compare` is stricter."""
    return compare(expected, actual).rel_diff
