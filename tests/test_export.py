"""Exports of Rust pipelines, on every backend, on ONNX's checker and on Titus."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import ROOT, validate_corpus

import veronnx

#: As in `scripts/test`, so that nothing is built again.
CARGO_OPTIONS = ["--locked", "--workspace"]
NUMPY_TYPES = {"float": np.float32, "double": np.float64, "long": np.int64, "string": object}


def run_program(*args, **options):
    process = subprocess.run(args, cwd=ROOT, capture_output=True, text=True, check=False, **options)
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-3000:]
    return process.stdout


@pytest.fixture(scope="module")
def export_directory(tmp_path_factory):
    """The cases of `crates/veronnx/tests/suite/export`: scenarios, each with a `model.pfa`."""
    # `scripts/test` sets this, so that its run of the Rust tests has already written them.
    if directory := os.environ.get("VERONNX_EXPORTS"):
        return Path(directory)
    directory = tmp_path_factory.mktemp("exports")
    test = ["--test", "suite", "export::exports_are_valid"]
    run_program(
        "cargo", "test", *CARGO_OPTIONS, *test, env={**os.environ, "VERONNX_EXPORTS": directory}
    )
    return directory


@pytest.fixture(scope="module")
def export_cases(export_directory):
    directories = {
        str(file.parent.relative_to(export_directory)): file.parent
        for file in export_directory.rglob("model.onnx")
    }
    assert {name.split("/")[0] for name in directories} == {"alone", "chains", "edges", "extremes"}
    return directories


@pytest.fixture(scope="module")
def titus_python():
    """The Python interpreter of an environment that has Titus."""
    environment = ROOT / "target/titus"
    requirements = ROOT / "tests/requirements-titus.txt"
    installed_requirements = environment / requirements.name
    if (
        not installed_requirements.exists()
        or installed_requirements.read_text() != requirements.read_text()
    ):
        run_program(sys.executable, "-m", "venv", "--clear", environment)
        run_program(environment / "bin/pip", "install", "--no-compile", "-r", requirements)
        installed_requirements.write_text(requirements.read_text())
    return environment / "bin/python"


def test_exports_pass_onnx_checker(export_cases):
    for directory in export_cases.values():
        onnx.checker.check_model(directory / "model.onnx", full_check=True)


def test_exports_match_pipeline_on_all_backends(export_directory, export_cases):
    results = validate_corpus(export_directory, "--backend", "cpu,gpu,onnxruntime")
    pass_counts = Counter(result["backend"] for result in results if result["status"] == "pass")
    assert pass_counts == dict.fromkeys(["cpu", "gpu", "onnxruntime"], 2 * len(export_cases))

    gpu_placements = {
        result["scenario"]: result["nodes"] for result in results if result["backend"] == "gpu"
    }
    steps = ["impute_gaps", "scale_sizes", "normalize_l2_sizes", "elastic_net", "logistic"]
    for step in [*steps, "random_forest", "k_means", "gaussian_mixture"]:
        placement = gpu_placements[f"alone/Single/{step}"]
        assert placement["on_device"] == placement["total"] > 0, (step, placement)


def read_tensors(directory, role, record):
    """Return the tensor that the scenario stores for each field of `record`."""
    files = (
        directory / f"test_data_set_0/{role}_{index}.pb" for index in range(len(record["fields"]))
    )
    return [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def convert_to_records(columns, record):
    names = [field["name"] for field in record["fields"]]
    field_values = [
        (column[:, 0] if column.shape[1] == 1 else column).tolist() for column in columns
    ]
    return [dict(zip(names, row, strict=True)) for row in zip(*field_values, strict=True)]


def convert_to_column(rows, field, shape):
    """Convert to the field's declared type, which must represent each value exactly."""
    element_type = field["type"] if isinstance(field["type"], str) else field["type"]["items"]
    values = [row[field["name"]] for row in rows]
    array = np.array(values, NUMPY_TYPES[element_type])
    np.testing.assert_equal(array.tolist(), values)
    return array.reshape(shape)


def test_pfa_exports_match_pipeline_on_titus(export_cases, titus_python):
    documents = [(directory / "model.pfa").read_text() for directory in export_cases.values()]
    jobs = []
    for directory, document in zip(export_cases.values(), documents, strict=True):
        record = json.loads(document)["input"]
        jobs.append(
            [document, convert_to_records(read_tensors(directory, "input", record), record)]
        )
    scores = json.loads(
        run_program(titus_python, "tests/score_with_titus.py", input=json.dumps(jobs))
    )

    failures = {}
    for (name, directory), document, rows in zip(
        export_cases.items(), documents, scores, strict=True
    ):
        if isinstance(rows, str):
            failures[name] = rows
            continue
        record = json.loads(document)["output"]
        expected = tuple(read_tensors(directory, "output", record))
        fields = zip(record["fields"], expected, strict=True)
        actual = tuple(convert_to_column(rows, field, tensor.shape) for field, tensor in fields)
        assert [array.dtype for array in actual] == [array.dtype for array in expected], name
        tolerance = json.loads((directory / "scenario.json").read_text())["rule"]["tolerance"]
        if not (comparison := veronnx.compare(expected, actual, tolerance=tolerance)):
            failures[name] = comparison.cause
    assert failures == {}


def test_pfa_names_are_valid_in_avro(export_cases):
    """Titus does not check this."""
    for directory in export_cases.values():
        document = json.loads((directory / "model.pfa").read_text())
        inputs, outputs = (document[role]["fields"] for role in ("input", "output"))
        names = [document["name"], *(field["name"] for field in inputs + outputs)]
        assert [name for name in names if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)] == []
        graph = onnx.load(directory / "model.onnx").graph
        assert [field["doc"] for field in outputs] == [output.name for output in graph.output]


def test_training_example_produces_validated_model(tmp_path):
    build_messages = run_program(
        "cargo", "build", *CARGO_OPTIONS, "--example", "train", "--message-format=json"
    )
    programs = [json.loads(line).get("executable") for line in build_messages.splitlines()]
    (example,) = filter(None, programs)
    assert run_program(example, tmp_path / "fruit").splitlines() == ["cpu: pass", "gpu: pass"]
    results = validate_corpus(tmp_path / "fruit", "--backend", "onnxruntime")
    assert {result["status"] for result in results} == {"pass"}
