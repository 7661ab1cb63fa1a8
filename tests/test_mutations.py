"""A corrupted model fails through every interface, and the model that it was made from passes."""

import json
import shutil
import subprocess
import sys
import warnings
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import helper, numpy_helper
from support import read_stored_inputs, select_results, validate_corpus

import veronnx
from veronnx.record import problems
from veronnx.record.catalogue import EstimatorSpec

WEIGHT_ATTRIBUTES = ("coefficients", "target_weights", "class_weights", "scale", "support_vectors")
FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)


def corrupt_number(values, rng):
    values = np.array(values)
    index = rng.integers(values.size)
    values.flat[index] = 1.5 * values.flat[index] + 0.5
    return values


def corrupt_attribute(model, rng, names):
    attributes = [item for node in model.graph.node for item in node.attribute]
    candidates = [item for item in attributes if item.name in names and item.floats]
    if candidates:
        attribute = candidates[rng.integers(len(candidates))]
        attribute.floats[:] = corrupt_number(attribute.floats, rng).tolist()
    return bool(candidates)


def corrupt_weight(model, rng):
    if corrupt_attribute(model, rng, WEIGHT_ATTRIBUTES):
        return True
    tensors = [
        item for item in model.graph.initializer if item.data_type in FLOAT_TYPES and all(item.dims)
    ]
    if tensors:
        tensor = tensors[rng.integers(len(tensors))]
        values = corrupt_number(numpy_helper.to_array(tensor), rng)
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    return bool(tensors)


def corrupt_threshold(model, rng):
    return corrupt_attribute(model, rng, ["nodes_values"])


def corrupt_label(model, _rng):
    for attribute in (item for node in model.graph.node for item in node.attribute):
        labels = attribute.strings or attribute.ints
        if attribute.name.startswith("classlabels_") and len(labels) > 1:
            labels[:2] = [labels[1], labels[0]]
            return True
    return False


def corrupt_output(model, rng):
    ports = [
        value_info
        for value_info in model.graph.output
        if value_info.type.tensor_type.elem_type in FLOAT_TYPES
    ]
    if ports:
        value_info = ports[rng.integers(len(ports))]
        for node in model.graph.node:
            for names in (node.input, node.output):
                names[:] = ["uncorrupted" if name == value_info.name else name for name in names]
        if not any(opset.domain == "" for opset in model.opset_import):
            model.opset_import.append(helper.make_opsetid("", 17))
        factor = helper.make_tensor("factor", value_info.type.tensor_type.elem_type, [], [1.02])
        model.graph.initializer.append(factor)
        model.graph.node.append(
            helper.make_node("Mul", ["uncorrupted", "factor"], [value_info.name])
        )
    return bool(ports)


MUTATIONS = (corrupt_weight, corrupt_threshold, corrupt_label, corrupt_output)


def convert_to_matrix(output):
    """A sequence of maps or tensors, or a tensor with any batch axis, as one array."""
    if isinstance(output, list) and isinstance(output[0], dict):
        return np.array([[row[key] for key in sorted(row)] for row in output])
    return np.asarray(output)


def has_changed(original_outputs, mutant_outputs):
    """An oracle that shares no code with the metric, and is ten times as tolerant."""
    for original, mutant in zip(original_outputs, mutant_outputs, strict=True):
        original, mutant = convert_to_matrix(original), convert_to_matrix(mutant)
        if original.dtype.kind != "f":
            is_close = original == mutant
        else:
            scale = np.abs(original[np.isfinite(original)]).max(initial=0) or 1
            is_close = np.isclose(original, mutant, rtol=0, atol=1e-3 * scale, equal_nan=True)
        if not is_close.all():
            return True
    return False


@dataclass
class Case:
    """A passing scenario, or a mutant of it whose outputs have changed."""

    directory: Path
    is_mutant: bool
    inputs: dict

    @property
    def description(self):
        return json.loads((self.directory / "scenario.json").read_text())


def build_cases(scenario, root):
    """Copy `scenario` and its effective mutants to `root`."""
    original = onnx.load(scenario / "model.onnx")
    session = veronnx.InferenceSession(original.SerializeToString())
    if not all(value_info.type.startswith("tensor") for value_info in session.get_inputs()):
        return []
    names = [value_info.name for value_info in session.get_inputs()]
    inputs = dict(zip(names, read_stored_inputs(scenario, len(names)), strict=True))
    stem = f"{scenario.parent.name}-{scenario.name}"
    cases = [Case(shutil.copytree(scenario, root / stem), False, inputs)]
    rng = np.random.default_rng(zlib.crc32(stem.encode()))
    for mutate in MUTATIONS:
        mutant = onnx.ModelProto.FromString(original.SerializeToString())
        if mutate(mutant, rng):
            try:
                outputs = veronnx.InferenceSession(mutant.SerializeToString()).run(None, inputs)
            except (veronnx.InvalidModel, veronnx.InvalidInput):
                # The runtime rejects this mutant, so it has no outputs that could pass.
                continue
            if has_changed(session.run(None, inputs), outputs):
                directory = shutil.copytree(scenario, root / f"{stem}-{mutate.__name__}")
                onnx.save(mutant, directory / "model.onnx")
                cases.append(Case(directory, True, inputs))
    return cases


@pytest.fixture(
    scope="module", params=[20, pytest.param(1000, marks=pytest.mark.full)], ids=["sample", "all"]
)
def cases(request, sweep, sweep_results, tmp_path_factory):
    results = select_results(sweep_results, backend="cpu", optimized=True, status="pass")
    passing = sorted(result["scenario"] for result in results)
    root = tmp_path_factory.mktemp("mutants")
    names = np.random.default_rng(0).permutation(passing)[: request.param]
    cases = [case for name in names for case in build_cases(sweep / name, root)]
    assert sum(case.is_mutant for case in cases) > len(names) / 2
    return cases


def find_wrong_verdicts(cases, has_passed):
    return [
        case.directory.name
        for case, passed in zip(cases, has_passed, strict=True)
        if passed == case.is_mutant
    ]


def test_mutants_fail_as_scenarios(cases):
    results = validate_corpus(
        cases[0].directory.parent, "-b", "cpu", "--optimize", "yes", exit_status=1
    )
    statuses = {result["scenario"]: result["status"] for result in results}
    assert set(statuses.values()) == {"pass", "differs"}
    assert (
        find_wrong_verdicts(cases, [statuses[case.directory.name] == "pass" for case in cases])
        == []
    )


def write_csv(path, tensors):
    """Write tensors by name, with one row for each index of their first axis."""
    columns = {}
    for name, tensor in tensors.items():
        matrix = tensor.reshape(len(tensor), -1)
        for index, column in enumerate(matrix.T):
            columns[name if matrix.shape[1] == 1 else f"{name}[{index}]"] = column
    pd.DataFrame(columns).to_csv(path, index=False, na_rep="NaN")


def read_expected_tensors(case):
    tensors = {}
    for index, value_info in enumerate(onnx.load(case.directory / "model.onnx").graph.output):
        content = (case.directory / f"test_data_set_0/output_{index}.pb").read_bytes()
        if value_info.type.HasField("sequence_type"):
            value = numpy_helper.to_list(onnx.SequenceProto.FromString(content))
        else:
            value = numpy_helper.to_array(onnx.TensorProto.FromString(content))
        tensors[value_info.name] = convert_to_matrix(value)
    return tensors


#: Validates each directory's model on its CSV files, and prints the exit statuses last.
VALIDATE_EACH = """
import sys
from veronnx import _native
options = ["-b", "cpu", "--optimize", "yes", "--no-timing"]
paths = sys.argv[1:]
commands = [f"{path}/model.onnx -i {path}/in.csv -e {path}/out.csv".split() for path in paths]
print([_native.main(["veronnx", "validate", *files, *options]) for files in commands])
"""


def select_one_scenario_per_estimator(cases):
    """These interfaces take a process or a fit for each case."""
    first_scenarios = {}
    for case in cases:
        first_scenarios.setdefault(case.description["estimator"], case.directory.name)
    return [
        case
        for case in cases
        if case.directory.name.split("-corrupt_")[0] in first_scenarios.values()
    ]


def test_mutants_fail_on_csv_files(cases, tmp_path):
    tabular = []
    for case in select_one_scenario_per_estimator(cases):
        expected = read_expected_tensors(case)
        row_counts = {len(tensor) for tensor in [*case.inputs.values(), *expected.values()]}
        # A table cannot hold the scores of several labels, whose first axis is not the rows.
        if len(row_counts) == 1:
            (directory := tmp_path / case.directory.name).mkdir()
            shutil.copy(case.directory / "model.onnx", directory)
            write_csv(directory / "in.csv", case.inputs)
            write_csv(directory / "out.csv", expected)
            tabular.append(case)
    assert len(tabular) > 15
    command = [sys.executable, "-c", VALIDATE_EACH, *(case.directory.name for case in tabular)]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    statuses = json.loads(process.stdout.splitlines()[-1])
    assert set(statuses) == {0, 1}, [
        line for line in process.stderr.splitlines() if "error" in line
    ]
    assert find_wrong_verdicts(tabular, [status == 0 for status in statuses]) == []


def verify_case(case):
    description = case.description
    train, target, rows = problems.generate_train_test_split(
        *(description.get(key) for key in ("problem", "features", "dtype", "seed"))
    )
    spec = EstimatorSpec(description["estimator"], description["variant"])
    estimator = spec.build_estimator(description["seed"])
    with warnings.catch_warnings(action="ignore"):
        estimator.fit(*([train] if target is None else [train, target]))
        options = {"options": description["converter_options"], "backends": "cpu", "probe": False}
        return veronnx.verify(estimator, rows, case.directory / "model.onnx", **options).passed


def test_mutants_fail_verify(cases):
    selected = select_one_scenario_per_estimator(cases)
    assert find_wrong_verdicts(selected, map(verify_case, selected)) == []
