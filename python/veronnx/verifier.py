"""Validates one exported model against its estimator, on given rows and on probing rows."""

from __future__ import annotations

import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import onnx

from veronnx import _native
from veronnx.data_sets import DataSet, build_data_sets
from veronnx.errors import InvalidInput
from veronnx.probing import generate_probes
from veronnx.report import ProbeReport, Report
from veronnx.rows import select_rows
from veronnx.scenario import Scenario, build_metadata

ReportT = TypeVar("ReportT", bound=Report)

#: The findings in which a row is at a split threshold, and matches if it takes the other branch.
THRESHOLD_FINDING_KINDS = ("rounded_threshold", "flipped_split")


@dataclass(frozen=True)
class VerificationSettings:
    """The arguments of `verify` that do not depend on the model."""

    backends: Sequence[str]
    thread_count: int | None
    tolerance: float
    allow_outliers: int
    is_probed: bool


@dataclass(frozen=True)
class Verifier:
    """Compares one exported model with its estimator."""

    estimator: Any
    model: onnx.ModelProto
    options: Mapping[str, object]
    excluded_outputs: Sequence[str]
    settings: VerificationSettings

    def verify_rows(self, rows: Any) -> Report:
        """Return the report on `rows`, and on probing rows if the settings ask for them."""
        data_sets = self.build_data_sets(rows)
        if all(expected is None for expected in data_sets[0].expected_outputs):
            estimator_name = type(self.estimator).__name__
            raise InvalidInput(f"no method of {estimator_name} matches an output of the model")
        report = self.validate_data_sets(data_sets, Report)
        has_run = any(result["status"] in ("pass", "differs") for result in report.results)
        if self.settings.is_probed and has_run:
            return self.add_probes(report, rows, data_sets)
        return report

    def build_data_sets(self, rows: Any) -> list[DataSet]:
        data_sets = build_data_sets(self.estimator, self.model, rows, self.options)
        for index, output_info in enumerate(self.model.graph.output):
            if output_info.name in self.excluded_outputs:
                for data_set in data_sets:
                    data_set.expected_outputs[index] = None
        return data_sets

    def validate_data_sets(self, data_sets: list[DataSet], report_type: type[ReportT]) -> ReportT:
        name = "probes" if report_type is ProbeReport else type(self.estimator).__name__
        scenario = self._build_scenario(data_sets)
        passed, report_json, fixed_model = _native.validate_scenario(
            scenario.to_native(name), self.settings.backends, self.settings.thread_count
        )

        unmapped_outputs = self._find_unmapped_outputs(data_sets[0])
        if unmapped_outputs and report_type is Report:
            passed = False
            report_json = _mark_inconclusive(report_json, unmapped_outputs)
        return report_type(passed, report_json, self.model, scenario, fixed_model)

    def add_probes(self, report: Report, rows: Any, data_sets: list[DataSet]) -> Report:
        """Return the report on `rows` and on the probing rows, which become data set 1."""
        probes = generate_probes(self.model, rows, self.build_data_sets)
        if probes is None:
            return report

        remaining_indices = list(range(len(probes.labels)))
        with warnings.catch_warnings(action="ignore"):
            probe_data_sets = self.build_data_sets(probes.rows)
            probe_report = self.validate_data_sets(probe_data_sets, ProbeReport)
            remaining_report = probe_report
            # A diagnosis examines a limited number of rows, so repeat it on the remaining ones.
            while threshold_offsets := _find_threshold_rows(remaining_report):
                remaining_indices = [
                    index
                    for offset, index in enumerate(remaining_indices)
                    if offset not in threshold_offsets
                ]
                if not remaining_indices:
                    probe_data_sets = []
                    break
                probe_data_sets = self.build_data_sets(select_rows(probes.rows, remaining_indices))
                remaining_report = self.validate_data_sets(probe_data_sets, ProbeReport)

        probe_report.rows = probes.rows
        probe_report.labels = probes.labels
        probe_report.skipped = probes.rejected_count
        probe_report.tolerated_rows = sorted(
            set(range(len(probes.labels))) - set(remaining_indices)
        )

        all_data_sets = data_sets + probe_data_sets
        if report.passed and probe_data_sets and not remaining_report.passed:
            report = self.validate_data_sets(all_data_sets, Report)
        report.attach_probes(probe_report, self._build_scenario(all_data_sets))
        return report

    def _build_scenario(self, data_sets: list[DataSet]) -> Scenario:
        metadata = build_metadata(self.estimator, self.model, self.options)
        metadata["rule"] = {
            "tolerance": self.settings.tolerance,
            "allow_outliers": self.settings.allow_outliers,
        }
        return Scenario(metadata, self.model, data_sets)

    def _find_unmapped_outputs(self, data_set: DataSet) -> list[str]:
        """Return the names of the outputs that have no expected value and are not excluded."""
        outputs = zip(self.model.graph.output, data_set.expected_outputs, strict=True)
        return [
            output_info.name
            for output_info, expected in outputs
            if expected is None and output_info.name not in self.excluded_outputs
        ]


def _find_threshold_rows(report: Report) -> set[int]:
    """Return the indices of the failing rows that threshold rounding explains."""
    row_indices: set[int] = set()
    for result in report.results:
        diagnosis = result.get("diagnosis")
        if not diagnosis:
            continue
        for finding in diagnosis["findings"]:
            if finding["kind"] in THRESHOLD_FINDING_KINDS:
                row_indices.update(finding["rows"])
    return row_indices


def _mark_inconclusive(report_json: str, unmapped_outputs: Sequence[str]) -> str:
    """Change each passing result to inconclusive, since `unmapped_outputs` were not compared."""
    names = ", ".join(map(repr, unmapped_outputs))
    cause = f"no estimator method matches the output {names}: list it in exclude_outputs to skip it"
    report = json.loads(report_json)
    for result in report["results"]:
        if result["status"] == "pass":
            result.update(status="inconclusive", cause=cause)
    return json.dumps(report)
