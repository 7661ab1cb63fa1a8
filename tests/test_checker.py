"""`check`, in Python and as a command."""

import csv
import json
import re
import shutil

import numpy as np
import onnx
import pytest
from nodes import parse_graph
from onnx import helper, numpy_helper
from support import BUILT_IN, CASES, ROOT, run_command

import veronnx

CASE_INDEX = list(
    csv.DictReader((CASES / "checker/index.tsv").read_text().splitlines(), delimiter="\t")
)


@pytest.fixture(scope="module")
def checker_cases(tmp_path_factory):
    return shutil.copytree(CASES / "checker", tmp_path_factory.mktemp("cases") / "all")


@pytest.mark.parametrize("case", CASE_INDEX, ids=lambda case: case["name"])
def test_checker_case_gets_verdict_and_cause(checker_cases, case):
    directory = checker_cases / case["verdict"]
    # Messages name the file, whose own name could be mistaken for the cause.
    report = veronnx.check(
        shutil.copyfile(directory / f"{case['name']}.onnx", directory / "m.onnx")
    )
    assert report.valid == (case["verdict"] == "valid"), report
    assert case["mention"] in "".join(str(problem).split("\n")[0] for problem in report.problems)


def test_checker_accepts_converted_models():
    files = [*BUILT_IN.glob("*/model.onnx"), *CASES.glob("right-answers/*/model.onnx")]
    assert len(files) == 53
    assert [str(report) for report in map(veronnx.check, files) if not report] == []


def test_checker_wrong_declared_shape_is_warning_only_in_classical_model():
    [problem] = veronnx.check(BUILT_IN / "catboost_regressor/model.onnx").problems
    assert (problem.severity, problem.code) == ("warning", "declared-shape")
    [problem] = veronnx.check(parse_graph("g (float[2] x) => (float[3] y) { y = Neg(x) }")).problems
    assert (problem.severity, problem.code) == ("error", "declared-shape")


def test_checker_reports_all_problems_with_locations(tmp_path):
    model = parse_graph("""
        g (float[2] x, int64[2] n, bool c) => (float[2] y, float[2] z) {
            [sum] y = Add(x, n)
            [choice] z = If <
                then_branch = a () => (float[2] p) { [odd] p = Relu <slope = 1.0> (x) },
                else_branch = b () => (float[2] q) { [lost] q = Neg(ghost) }
            > (c)
        }""")
    onnx.save(model, tmp_path / "m.onnx")
    problems = {
        (problem.code, *problem.place.graph, problem.place.node, problem.place.attribute)
        for problem in veronnx.check(model).problems
    }
    assert problems == {
        ("operand-type", "sum", None),
        ("attribute-unknown", "choice", "then_branch", "odd", "slope"),
        ("name-undefined", "choice", "else_branch", "lost", None),
    }
    assert "invalid, 3 errors" in run_command("check", tmp_path / "m.onnx", exit_status=1).stdout
    [report] = json.loads(run_command("check", tmp_path / "m.onnx", "--json", exit_status=1).stdout)
    assert [bool(problem["advice"]) for problem in report["problems"]] == [True] * 3
    assert "absent.onnx" in run_command("check", tmp_path / "absent.onnx", exit_status=2).stderr


def test_checker_validates_standalone_values(tmp_path):
    valid_tensor, invalid_tensor = (
        numpy_helper.from_array(np.ones(2, np.float32), "w") for _ in range(2)
    )
    invalid_tensor.dims[0] = 3
    for tensor, is_valid in [(valid_tensor, True), (invalid_tensor, False)]:
        sequence = helper.make_sequence("s", onnx.SequenceProto.TENSOR, [tensor])
        indices = numpy_helper.from_array(np.array([0, 4]))
        for value in [
            tensor,
            sequence,
            helper.make_sparse_tensor(tensor, indices, [5]),
            helper.make_map("m", onnx.TensorProto.INT64, [1], sequence),
            helper.make_optional("o", onnx.OptionalProto.TENSOR, tensor),
        ]:
            assert veronnx.check(value).valid == is_valid, value
    single_value = helper.make_sequence("s", onnx.SequenceProto.TENSOR, [valid_tensor])
    assert not veronnx.check(helper.make_map("m", onnx.TensorProto.INT64, [1, 2], single_value))
    onnx.save_tensor(invalid_tensor, tmp_path / "w.pb")
    assert (
        "tensor-data"
        in run_command("check", tmp_path / "w.pb", "--kind", "tensor", exit_status=1).stdout
    )


@pytest.mark.parametrize(
    "escape_method", ["parent", "absolute", "link", "directory link", "hard link"]
)
def test_checker_rejects_external_data_outside_directory(tmp_path, escape_method):
    outside_file, directory = tmp_path / "outside.bin", tmp_path / "model"
    outside_file.write_bytes(bytes(8))
    directory.mkdir()
    (directory / "link").symlink_to(outside_file)
    (directory / "up").symlink_to(tmp_path)
    (directory / "hard").hardlink_to(outside_file)
    locations = {
        "parent": "../outside.bin",
        "absolute": str(outside_file),
        "link": "link",
        "directory link": "up/outside.bin",
        "hard link": "hard",
    }
    model = parse_graph("g () => (float[2] w) {}")
    tensor = model.graph.initializer.add(name="w", data_type=1, dims=[2], data_location="EXTERNAL")
    tensor.external_data.add(key="location", value=locations[escape_method])
    (directory / "m.onnx").write_bytes(model.SerializeToString())
    assert [problem.code for problem in veronnx.check(directory / "m.onnx").problems] == [
        "external-data"
    ]
    with pytest.raises(veronnx.InvalidModel, match="external data"):
        veronnx.InferenceSession(directory / "m.onnx")


def test_checker_codes_are_documented():
    source = (ROOT / "crates/onnx-ir/src/error/code.rs").read_text().split("\ndefine_codes! {")[1]
    codes = [line.split('"')[1] for line in source.split("\n}")[0].strip().splitlines()]
    manual = (ROOT / "docs/checking.md").read_text()
    assert sorted(re.findall(r"^\| `([\w-]+)` \|", manual, re.MULTILINE)) == sorted(codes)
