"""`python -m veronnx.record`."""

import json
import os
import sys
import time
from dataclasses import dataclass

import pytest
from support import run_recorder

from veronnx.record.__main__ import main
from veronnx.record.pool import run_jobs

RIDGE_OPTIONS = ["--models", "ridge", "--problems", "b-*", "--no-timings"]


def read_files(directory):
    return {
        str(file.relative_to(directory)): file.read_bytes() for file in directory.rglob("[!.]*.*")
    }


@pytest.mark.full
def test_record_covers_product_of_axes(tmp_path):
    run_recorder("sklearn", tmp_path, *RIDGE_OPTIONS, "--features", "2,7", "--opsets", "21-20,21")
    metadata = [json.loads(file.read_text()) for file in tmp_path.rglob("scenario.json")]
    axes = sorted((entry["features"], entry["dtype"], entry["opset"]) for entry in metadata)
    assert axes == [
        (width, dtype, opset)
        for width in (2, 7)
        for dtype in ("float32", "float64")
        for opset in (20, 21)
    ]


@pytest.mark.full
def test_record_is_reproducible_and_resumes(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    for directory in (first, second):
        run_recorder("sklearn", directory, *RIDGE_OPTIONS)
    assert read_files(first) == read_files(second)

    kept_file, removed_file = sorted(first.rglob("scenario.json"))
    removed_file.parent.rename(tmp_path / "gone")
    modification_time = kept_file.stat().st_mtime_ns
    assert "2 recorded" in run_recorder("sklearn", first, *RIDGE_OPTIONS).stdout
    assert (kept_file.stat().st_mtime_ns, read_files(first)) == (
        modification_time,
        read_files(second),
    )

    run_recorder("sklearn", first, *RIDGE_OPTIONS, "--seed", "1")
    assert all(
        read_files(first)[name] != old_content for name, old_content in read_files(second).items()
    )


@pytest.mark.full
def test_record_is_independent_of_hash_seed(tmp_path):
    arguments = ["--models", "Pipeline,LGBMRegressor", "--problems", "text,b-reg", "--no-timings"]
    for seed in "13":
        run_recorder(
            "sklearn", tmp_path / seed, *arguments, env=os.environ | {"PYTHONHASHSEED": seed}
        )
    assert read_files(tmp_path / "1") == read_files(tmp_path / "3")


def test_record_reports_missing_converter(small_sweep):
    failure = json.loads((small_sweep / "KernelRidge/none/scenario.json").read_text())["failed"]
    assert failure["cause"] == "skl2onnx has no converter for KernelRidge"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--models", "Rigde"], "no estimator matches 'Rigde'"),
        (["--models", "Ridge", "--problems", "text"], "none of these estimators"),
        (["--opsets", "99"], "the latest opset"),
        (["--seed", "-1"], "'-1' is not an integer from 0"),
        (["--dtypes", "half"], "expected float32, float64 or both"),
    ],
)
def test_record_rejects_bad_arguments(tmp_path, capsys, arguments, cause):
    with pytest.raises(SystemExit, match="2"):
        sys.exit(main(["sklearn", str(tmp_path), *arguments]))
    assert cause in capsys.readouterr().err


@pytest.mark.full
def test_record_does_not_replace_foreign_directory(tmp_path):
    user_file = tmp_path / "Ridge/b-reg_default_4f_float32_opset22/notes.txt"
    user_file.parent.mkdir(parents=True)
    user_file.write_text("mine")
    assert (
        "is not a scenario"
        in run_recorder("sklearn", tmp_path, *RIDGE_OPTIONS, exit_status=2).stderr
    )
    assert user_file.read_text() == "mine"


@dataclass
class Job:
    behavior: str

    def run(self, on_stage):
        on_stage("fit")
        if self.behavior == "crash":
            os._exit(7)
        time.sleep(600 if self.behavior == "hang" else 0)


def test_worker_crash_or_timeout_fails_one_job():
    jobs = [Job(behavior) for behavior in ("crash", "hang", "fine")]
    assert [failure for _, failure in run_jobs(jobs, process_count=1, stage_timeout=3)] == [
        ("fit", "the process ended with exit code 7"),
        ("fit", "timed out after 3 s"),
        None,
    ]
