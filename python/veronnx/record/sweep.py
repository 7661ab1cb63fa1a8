"""Records estimators for every combination of the sweep's parameters."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path

from tqdm import tqdm

from veronnx.convert.graph import OPSET
from veronnx.record.catalogue import EstimatorSpec, list_estimator_specs
from veronnx.record.fit import ExportConfig, FitJob
from veronnx.record.pool import run_jobs
from veronnx.record.problems import PROBLEMS
from veronnx.record.variants import BOOSTER_MODULES
from veronnx.scenario import Scenario, read_metadata


@dataclass(frozen=True)
class Sweep:
    """The scenarios to record. Patterns are case-insensitive globs such as `*Regressor`."""

    output_directory: Path
    model_patterns: Sequence[str]
    skipped_model_patterns: Sequence[str]
    problem_patterns: Sequence[str]
    feature_counts: Sequence[int]
    dtypes: Sequence[str]
    #: `library`, `veronnx` or both.
    converters: Sequence[str]
    #: The opsets of the library converters.
    opsets: Sequence[int]
    seed: int
    is_timed: bool

    def record_scenarios(self, process_count: int, stage_timeout: float) -> Counter[str]:
        """Record the missing scenarios, and count all selected scenarios by status."""
        specs = self._select_estimators()
        _check_patterns("problem", self.problem_patterns, list(PROBLEMS))

        jobs: list[FitJob] = []
        directories = []
        for spec, converter in product(specs, self.converters):
            if skip_reason := spec.get_skip_reason(converter):
                directories.append(self._record_skipped_estimator(spec, converter, skip_reason))
            else:
                jobs.extend(self._create_jobs(spec, converter))
        for job in jobs:
            directories.extend(map(job.get_scenario_directory, job.exports))
        if not directories:
            raise ValueError("none of these estimators supports any of these problems")

        _run_pending_jobs(jobs, process_count, stage_timeout)
        return Counter(map(_read_status, directories))

    def _select_estimators(self) -> list[EstimatorSpec]:
        specs = list_estimator_specs()
        patterns = [*self.model_patterns, *self.skipped_model_patterns]
        _check_patterns("estimator", patterns, [spec.name for spec in specs])
        return [
            spec
            for spec in specs
            if _matches_any(spec.name, self.model_patterns)
            and not _matches_any(spec.name, self.skipped_model_patterns)
        ]

    def _create_jobs(self, spec: EstimatorSpec, converter: str) -> Iterator[FitJob]:
        is_library = converter == "library"
        opsets = self.opsets if is_library else [OPSET]
        # The library converters of boosters support only float32.
        supports_float64 = not is_library or spec.name not in BOOSTER_MODULES
        supported_dtypes = [
            dtype for dtype in self.dtypes if dtype == "float32" or supports_float64
        ]
        for problem_name in spec.list_problems():
            if not _matches_any(problem_name, self.problem_patterns):
                continue
            option_sets = spec.list_option_sets(converter, problem_name)
            exports = [
                ExportConfig(converter, opset, options)
                for opset, options in product(opsets, option_sets)
            ]
            problem = PROBLEMS[problem_name]
            feature_counts = self.feature_counts if problem.varies_feature_count else [None]
            dtypes: Sequence[str | None] = supported_dtypes if problem.varies_dtype else [None]
            for feature_count, dtype in product(feature_counts, dtypes):
                yield FitJob(
                    output_directory=self.output_directory,
                    spec=spec,
                    problem=problem_name,
                    feature_count=feature_count,
                    dtype=dtype,
                    exports=exports,
                    seed=self.seed,
                    is_timed=self.is_timed,
                )

    def _record_skipped_estimator(
        self, spec: EstimatorSpec, converter: str, skip_reason: str
    ) -> Path:
        """Save a scenario that holds only `skip_reason`, and return its directory."""
        directory_name = "none" if converter == "library" else f"none_{converter}"
        directory = self.output_directory / spec.name / directory_name
        failure = {"stage": "find a converter", "cause": skip_reason}
        metadata = {"estimator": spec.name, "converter": converter, "failed": failure}
        Scenario(metadata).save(directory, replace=True)
        return directory


def _matches_any(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


def _check_patterns(kind: str, patterns: Sequence[str], names: Sequence[str]) -> None:
    """Raise `ValueError` if one of `patterns` matches none of `names`."""
    for pattern in patterns:
        if not any(_matches_any(name, [pattern]) for name in names):
            raise ValueError(f"no {kind} matches '{pattern}'")


def _run_pending_jobs(jobs: Sequence[FitJob], process_count: int, stage_timeout: float) -> None:
    pending_jobs = [job for job in jobs if job.list_pending_exports()]
    completed_count = len(jobs) - len(pending_jobs)
    with tqdm(total=len(jobs), initial=completed_count, unit="fit", disable=None) as progress:
        for job, failure in run_jobs(pending_jobs, process_count, stage_timeout):
            if failure is not None:
                job.record_failure(failure.stage, failure.cause)
            progress.set_postfix_str(job.spec.name, refresh=False)
            progress.update()


def _read_status(scenario_directory: Path) -> str:
    failure = read_metadata(scenario_directory).get("failed")
    return f"failed to {failure['stage']}" if failure else "recorded"
