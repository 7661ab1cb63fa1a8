"""The result of `verify`."""

from __future__ import annotations

import html
import json
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from veronnx import _native

if TYPE_CHECKING:
    import onnx

    from veronnx.scenario import Scenario


class Report:
    """The result of `verify`. Its text and its notebook HTML both start with the verdict."""

    def __init__(
        self,
        passed: bool,
        report_json: str,
        model: onnx.ModelProto,
        scenario: Scenario,
        fixed_model: bytes | None = None,
    ) -> None:
        #: Whether every backend matched the estimator, on the given rows and on the probing rows.
        self.passed = passed
        #: One dict per backend, as in the results of `veronnx validate --json`.
        self.results: list[dict[str, Any]] = json.loads(report_json)["results"]
        #: The exported model that was verified.
        self.model = model
        #: `model` with the fixes of the diagnosis applied, if it then passes on these rows.
        self.fixed_model = None if fixed_model is None else type(model).FromString(fixed_model)
        #: If another converter's model fails, the model of `to_onnx`, provided that it passes.
        self.converted_model: onnx.ModelProto | None = None
        #: The report on the probing rows, if any were generated.
        self.probes: ProbeReport | None = None
        self._report_json = report_json
        self._scenario = scenario

    def save(self, directory: str | PathLike[str]) -> None:
        """Write a scenario that `veronnx validate` replays. `directory` must be new or empty."""
        path = Path(directory)
        if path.exists() and any(path.iterdir()):
            raise FileExistsError(f"{path} is not empty")
        self._scenario.save(path)

    def attach_probes(self, probes: ProbeReport, scenario: Scenario) -> None:
        """Set `probes`, and make `save` write `scenario`, which includes the probing rows."""
        self.probes = probes
        self._scenario = scenario

    def to_text(self, *, verbose: bool = False) -> str:
        """Return the verdict and the failures. `verbose` adds the tables of results."""
        sections = [_native.format_text_report(self._report_json, verbose).rstrip()]
        sections += self._list_notes()
        if verbose and self.probes is not None and not self.probes.passed:
            sections.append(self.probes.to_text(verbose=True))
        return "\n\n".join(sections)

    def to_html(self) -> str:
        """Return the self-contained HTML page that `veronnx validate --out` writes."""
        return _native.format_html_report(self._report_json, full_page=True)

    def write_html(self, path: str | PathLike[str]) -> None:
        """Write the page of `to_html` to the file `path`."""
        Path(path).write_text(self.to_html(), encoding="utf-8")

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        fragment = _native.format_html_report(self._report_json, full_page=False)
        return fragment + "".join(f"<p>{html.escape(note)}</p>" for note in self._list_notes())

    def _list_notes(self) -> list[str]:
        notes = [] if self.probes is None else [self.probes.summary]
        if self.converted_model is not None:
            notes.append("The model of veronnx.to_onnx passes. It is report.converted_model.")
        return notes


class ProbeReport(Report):
    """The result of `verify` on the probing rows alone."""

    #: The probing rows, in the container type of the rows passed to `verify`.
    rows: Any
    #: For each row, the edge case that it tests.
    labels: list[str]
    #: The number of additional probing rows that the estimator rejects.
    skipped: int
    #: The indices of the rows that differ only because a split threshold is rounded.
    tolerated_rows: list[int]

    @property
    def summary(self) -> str:
        """The result in one line."""
        differing_count = max(
            (result.get("differing_rows", 0) for result in self.results), default=0
        )
        if self.passed:
            status = "all pass"
        elif differing_count:
            status = f"{differing_count} differ"
        else:
            status = "validation failed"

        if self.tolerated_rows:
            status += f", {len(self.tolerated_rows)} of them only due to threshold rounding"
        if self.skipped:
            status += f"; the estimator rejects {self.skipped} more"
        return f"Probing rows (data set 1): {len(self.labels)} tested, {status}."
