"""Records ONNX's backend test suite, most of which the onnx package ships as Python generators."""

from __future__ import annotations

import json
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.loader import DATA_DIR
from onnx.backend.test.runner import Runner

from veronnx.data_sets import DataSet, get_required_inputs
from veronnx.scenario import OnnxTolerances, Scenario

ONNX_DATA_DIRECTORY = Path(DATA_DIR)


def record_suite(output_directory: Path) -> int:
    """Save each test below `output_directory`, all or none, and return the number of tests."""
    recorders = {
        "node": _record_node_tests,
        "simple": _copy_simple_tests,
        "light": _record_light_tests,
    }
    for group in recorders:
        if (output_directory / group).exists():
            raise FileExistsError(f"{output_directory / group} exists")

    output_directory.mkdir(parents=True, exist_ok=True)
    test_count = 0
    # The validator skips hidden directories, so it never reads an incomplete group.
    with tempfile.TemporaryDirectory(prefix=".staging-", dir=output_directory) as staging_directory:
        for group, record_group in recorders.items():
            record_group(Path(staging_directory, group))
        for group in recorders:
            group_directory = Path(staging_directory, group).rename(output_directory / group)
            test_count += len(list(group_directory.iterdir()))
    return test_count


def _save_test(
    directory: Path, model: onnx.ModelProto, value_pairs: Any, tolerances: OnnxTolerances
) -> None:
    """Save one test. `value_pairs` holds the inputs and the expected outputs of each data set."""
    data_sets = [DataSet(list(inputs), list(outputs)) for inputs, outputs in value_pairs]
    scenario = Scenario(metadata=None, model=model, data_sets=data_sets, onnx_tolerances=tolerances)
    scenario.save(directory)


def _record_node_tests(group_directory: Path) -> None:
    # Some generators use np.empty as an input, and some overflow on purpose.
    with mock.patch.object(np, "empty", np.zeros), warnings.catch_warnings(action="ignore"):
        test_cases = collect_testcases()
    for case in test_cases:
        if case.model is None or case.data_sets is None:
            raise ValueError(f"the ONNX test {case.name} has no model or no data sets")
        tolerances = OnnxTolerances(case.rtol, case.atol)
        _save_test(group_directory / case.name, case.model, case.data_sets, tolerances)


def _copy_simple_tests(group_directory: Path) -> None:
    shutil.copytree(ONNX_DATA_DIRECTORY / "simple", group_directory)


def _record_light_tests(group_directory: Path) -> None:
    """Record the image classifiers with constant weights, on the dummy inputs of ONNX's runner."""
    for model_file in sorted(ONNX_DATA_DIRECTORY.glob("light/light_*.onnx")):
        test_name = model_file.stem.replace("light_", "test_")
        model = onnx.load(model_file)
        inputs = map(Runner.generate_dummy_data, get_required_inputs(model))
        output_files = sorted(model_file.parent.glob(f"{model_file.stem}_output_*.pb"))
        outputs = map(onnx.load_tensor, output_files)

        settings = json.loads((ONNX_DATA_DIRECTORY / "real" / test_name / "data.json").read_text())
        tolerances = OnnxTolerances(settings["rtol"], settings["atol"])
        _save_test(group_directory / test_name, model, [(inputs, outputs)], tolerances)
