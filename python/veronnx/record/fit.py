"""Fits one estimator on one problem, and records a scenario for each export configuration."""

from __future__ import annotations

import logging
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from veronnx.convert.export import export_estimator
from veronnx.convert.model_outputs import OutputOptions
from veronnx.data_sets import DataSet, build_data_sets
from veronnx.estimators import ConverterOptions
from veronnx.expected import get_primary_method
from veronnx.library_converters import convert_with_library
from veronnx.probing import generate_probes
from veronnx.record.catalogue import EstimatorSpec
from veronnx.record.problems import generate_train_test_split
from veronnx.record.timings import time_library
from veronnx.record.variants import BOOSTER_MODULES
from veronnx.rows import prepare_rows
from veronnx.scenario import Scenario, get_package_versions, read_metadata

#: The maximum number of characters of an error message that a scenario stores.
MAX_CAUSE_LENGTH = 300


@dataclass(frozen=True)
class ExportConfig:
    """A converter, `library` or `veronnx`, and its arguments."""

    converter: str
    opset: int
    options: ConverterOptions

    def convert_estimator(self, estimator: Any, rows: Any) -> onnx.ModelProto:
        if self.converter == "library":
            return convert_with_library(estimator, rows, opset=self.opset, options=self.options)
        output_options = OutputOptions.from_converter_options(self.options)
        assert output_options is not None, "the sweep varies only options that both converters have"
        return export_estimator(estimator, prepare_rows(estimator, rows), output_options)


@dataclass(frozen=True)
class FitJob:
    """An estimator on a problem. `feature_count` and `dtype` are None if the problem fixes them."""

    output_directory: Path
    spec: EstimatorSpec
    problem: str
    feature_count: int | None
    dtype: str | None
    exports: Sequence[ExportConfig]
    seed: int
    is_timed: bool

    def get_scenario_directory(self, export: ExportConfig) -> Path:
        name_parts = [
            self.problem,
            self.spec.variant_name,
            f"{self.feature_count}f" if self.feature_count else None,
            self.dtype,
            *(f"{name}={value}".lower() for name, value in export.options.items()),
            f"opset{export.opset}" if export.converter == "library" else export.converter,
        ]
        return self.output_directory / self.spec.name / "_".join(filter(None, name_parts))

    def list_pending_exports(self) -> list[ExportConfig]:
        """Return the exports that are not recorded with this seed and these package versions."""
        return [export for export in self.exports if not self._is_recorded(export)]

    def record_failure(
        self, stage: str, cause: str, exports: Sequence[ExportConfig] | None = None
    ) -> None:
        """Save a scenario without a model for each of `exports`, by default the pending ones."""
        if exports is None:
            exports = self.list_pending_exports()
        failure = {"stage": stage, "cause": " ".join(cause.split())[:MAX_CAUSE_LENGTH]}
        for export in exports:
            scenario = Scenario(self._build_metadata(export) | {"failed": failure})
            scenario.save(self.get_scenario_directory(export), replace=True)

    def run(self, on_stage: Callable[[str], None]) -> None:
        """Fit the estimator, then convert and save each pending export."""
        logging.disable(logging.CRITICAL)
        with warnings.catch_warnings(action="ignore"):
            on_stage("fit")
            train_rows, train_target, test_rows = generate_train_test_split(
                self.problem, self.feature_count, self.dtype, self.seed
            )
            fit_arguments = [train_rows] if train_target is None else [train_rows, train_target]
            start_time = time.perf_counter()
            try:
                estimator = self.spec.build_estimator(self.seed)
                estimator.fit(*fit_arguments)
            except Exception as error:
                self.record_failure("fit", _format_exception(error))
                return
            fit_seconds = time.perf_counter() - start_time

            timings_by_method: dict[str, dict[str, object]] = {}
            for export in self.list_pending_exports():
                stages = self._record_export(
                    estimator, test_rows, export, fit_seconds, timings_by_method
                )
                for stage in stages:
                    on_stage(stage)

    def _record_export(
        self,
        estimator: Any,
        rows: Any,
        export: ExportConfig,
        fit_seconds: float,
        timings_by_method: dict[str, dict[str, object]],
    ) -> Iterator[str]:
        """Save one scenario, and yield the name of each stage before it starts."""
        metadata = self._build_metadata(export)
        if self.is_timed:
            metadata["fit_seconds"] = fit_seconds
        try:
            stage = "convert"
            yield stage
            model = export.convert_estimator(estimator, rows)

            stage = "predict"
            yield stage
            data_sets = build_data_sets(estimator, model, rows, export.options)
            is_batched = len(data_sets) == 1
            if export.converter == "veronnx":
                data_sets += _build_probe_data_sets(estimator, model, rows, export.options)

            # A model that accepts one row per run has no batch timings to compare with.
            if self.is_timed and is_batched:
                stage = "time"
                yield stage
                method = get_primary_method(estimator, export.options)
                if method.__name__ not in timings_by_method:
                    timings_by_method[method.__name__] = time_library(method, rows)
                metadata["timings"] = timings_by_method[method.__name__]
        except Exception as error:
            self.record_failure(stage, _format_exception(error), [export])
        else:
            scenario = Scenario(metadata, model, data_sets)
            scenario.save(self.get_scenario_directory(export), replace=True)

    def _is_recorded(self, export: ExportConfig) -> bool:
        stored_metadata = read_metadata(self.get_scenario_directory(export))
        current_metadata = self._build_metadata(export)
        return all(
            stored_metadata.get(key) == current_metadata[key] for key in ("seed", "versions")
        )

    def _build_metadata(self, export: ExportConfig) -> dict[str, object]:
        return {
            "estimator": self.spec.name,
            "problem": self.problem,
            "variant": self.spec.variant_name,
            "features": self.feature_count,
            "dtype": self.dtype,
            "converter": export.converter,
            "opset": export.opset,
            "converter_options": dict(export.options),
            "seed": self.seed,
            "versions": get_package_versions(BOOSTER_MODULES.get(self.spec.name, "sklearn")),
        }


def _build_probe_data_sets(
    estimator: Any, model: onnx.ModelProto, rows: Any, options: ConverterOptions
) -> list[DataSet]:
    build_for_rows = partial(build_data_sets, estimator, model, options=options)
    probes = generate_probes(model, prepare_rows(estimator, rows), build_for_rows)
    return [] if probes is None else build_for_rows(probes.rows)


def _format_exception(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
