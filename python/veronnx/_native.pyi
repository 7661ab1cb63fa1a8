from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, final

import numpy as np
import numpy.typing as npt

__all__ = [
    "BATCH_SIZES",
    "HAS_GPU",
    "VERSION",
    "Scenario",
    "Session",
    "Stats",
    "TableBinder",
    "check_source",
    "compare_outputs",
    "compute_stats",
    "convert_booster",
    "detect_booster_library",
    "format_html_report",
    "format_text_report",
    "generate_probes",
    "get_machine_id",
    "list_items",
    "main",
    "summarize_timing",
    "validate_scenario",
    "write_tree_ensemble",
]

VERSION: str
HAS_GPU: bool
BATCH_SIZES: list[int]

_Source = bytes | str | PathLike[str]

#: The name, type and shape of an input or output.
_ValueSpec = tuple[str, str, list[int | str | None]]

@final
class Session:
    def __new__(
        cls, source: _Source, backend: str, thread_count: int | None, optimize: bool
    ) -> Session: ...
    @property
    def metadata_json(self) -> str: ...
    def run(
        self, output_names: Sequence[str] | None, feed: Any, run_options: object
    ) -> list[Any]: ...
    def serialize_model(self) -> bytes: ...
    def get_required_inputs(self) -> list[_ValueSpec]: ...
    def get_optional_inputs(self) -> list[_ValueSpec]: ...
    def get_outputs(self) -> list[_ValueSpec]: ...

@final
class TableBinder:
    def __new__(cls, source: _Source) -> TableBinder: ...
    def convert_to_arrays(self, table: Any) -> list[Any]: ...
    def find_columns(self, names: Sequence[str]) -> list[list[int | None]]: ...

@final
class Stats:
    def to_json(self) -> str: ...
    def to_text(self) -> str: ...
    def to_html(self) -> str: ...
    def to_rows_json(self, per: str) -> str: ...

@final
class Scenario:
    def __new__(
        cls,
        name: str,
        metadata_json: str | None,
        onnx_tolerances: tuple[float, float] | None,
        model_bytes: bytes | None,
        data_sets: Sequence[tuple[Sequence[bytes | None], Sequence[bytes | None]]],
    ) -> Scenario: ...
    def save(self, directory: PathLike[str], replace: bool) -> None: ...

def list_items(
    source: _Source, recursive: bool
) -> list[tuple[list[str], str, tuple[str, bytes]]]: ...
def compute_stats(
    source: _Source,
    recursive: bool,
    handlers: dict[tuple[str, str], Callable[[str, bytes], str]],
) -> Stats: ...
def generate_probes(
    source: _Source, inputs: Sequence[Any]
) -> tuple[list[Any], list[int], list[str]] | None: ...
def detect_booster_library(path: str | PathLike[str]) -> str: ...
def convert_booster(source: _Source, options_json: str) -> bytes: ...
def write_tree_ensemble(
    *,
    roots: npt.NDArray[np.int64],
    left_children: npt.NDArray[np.int64],
    right_children: npt.NDArray[np.int64],
    features: npt.NDArray[np.int64],
    thresholds: npt.NDArray[np.float64],
    nan_goes_left: npt.NDArray[np.bool_],
    category_sets: dict[int, list[float]],
    leaf_values: npt.NDArray[np.float64],
    base_values: Sequence[float],
    feature_count: int,
    input_type: str,
) -> bytes: ...
def check_source(source: _Source, kind: str) -> tuple[str, list[str]]: ...
def compare_outputs(
    outputs: Sequence[tuple[Any, Any, int]],
    tolerance: float | None,
    absolute_tolerance: float | None,
    cosine_tolerance: float | None,
    allow_outliers: int | None,
) -> tuple[str, str]: ...
def validate_scenario(
    scenario: Scenario, backend_names: Sequence[str], thread_count: int | None
) -> tuple[bool, str, bytes | None]: ...
def format_text_report(report_json: str, verbose: bool) -> str: ...
def format_html_report(report_json: str, full_page: bool) -> str: ...
def summarize_timing(sample_seconds: Sequence[float]) -> str: ...
def get_machine_id() -> str: ...
def main(args: Sequence[str]) -> int: ...
