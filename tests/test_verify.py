"""`verify` and the metric."""

import pickle
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge, RidgeClassifier
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from support import CASES, get_results
from xgboost import XGBRegressor

import veronnx
from veronnx.library_converters import convert_with_library

ROWS = np.random.default_rng(0).normal(size=(80, 3))
CLASSES = (ROWS[:, 0] + ROWS[:, 1] ** 2 > 1).astype(int)
FRAME = pd.DataFrame(ROWS, columns=["a", "b c", "d"])
TABLE = FRAME.assign(
    kind=np.where(ROWS[:, 2] > 0, "up", "down"), unused=1, day=pd.Timestamp(2026, 1, 1)
)
COLUMNS = make_column_transformer((StandardScaler(), ["a", "b c"]), (OneHotEncoder(), ["kind"]))
RIDGE = Ridge().fit(ROWS, CLASSES)


@pytest.mark.parametrize(
    ("estimator", "rows"),
    [
        (GradientBoostingClassifier(n_estimators=5, random_state=0), ROWS),
        (RidgeClassifier(), ROWS.tolist()),
        (Ridge(), FRAME),
        (XGBRegressor(n_estimators=5), FRAME),
        (make_pipeline(MinMaxScaler(), LGBMClassifier(n_estimators=5, verbose=-1)), ROWS),
        (make_pipeline(COLUMNS, LogisticRegression()), TABLE),
        (make_pipeline(TfidfVectorizer(), LogisticRegression()), list(TABLE.kind + " we go")),
    ],
)
def test_verify_passes_correct_export_on_cpu_and_gpu(estimator, rows):
    report = veronnx.verify(estimator.fit(rows, CLASSES), rows)
    assert report.passed, report
    assert [result["backend"] for result in report.results] == ["cpu", "gpu"]


@pytest.mark.parametrize(
    ("estimator", "rows", "target", "options"),
    [
        (LogisticRegression(), ROWS, CLASSES > 0, {}),
        (LogisticRegression(), ROWS, CLASSES * 2.0, {}),
        (LogisticRegression(), ROWS, CLASSES, {"zipmap": "columns"}),
        (Ridge(), pd.get_dummies(TABLE[["a", "kind"]]), CLASSES, {}),
        (Ridge(), FRAME.set_axis(list("XYZ"), axis=1), CLASSES, {}),
        (GridSearchCV(make_pipeline(COLUMNS, Ridge()), {"ridge__alpha": [1]}), TABLE, CLASSES, {}),
    ],
    ids=["boolean labels", "float labels", "an output per class", "dummies", "column X", "search"],
)
def test_verify_compares_all_label_and_column_kinds(estimator, rows, target, options):
    report = veronnx.verify(estimator.fit(rows, target), rows, backends="cpu", options=options)
    assert report.passed, report
    assert report.probes.passed, report


@pytest.mark.parametrize(
    ("changes", "error", "cause"),
    [
        ({"estimator": Ridge()}, veronnx.InvalidInput, "Ridge is not fitted"),
        (
            {"estimator": KernelRidge().fit(ROWS, CLASSES), "converter": "library"},
            veronnx.UnsupportedModel,
            "could not be converted",
        ),
        ({"converter": "other"}, veronnx.InvalidInput, "converter must be"),
        ({"converter": "library", "model": b""}, veronnx.InvalidInput, "not both"),
        (
            {"converter": "veronnx", "options": {"nocl": True}},
            veronnx.InvalidInput,
            "require converter='library'",
        ),
        ({"estimator": ROWS}, TypeError, "scikit-learn's interface, not ndarray"),
        ({"rows": "rows.csv"}, TypeError, "not a path"),
        ({"rows": ROWS[:0]}, veronnx.InvalidInput, "no rows"),
        (
            {"rows": [["a"] * 3], "model": convert_with_library(RIDGE, ROWS)},
            veronnx.InvalidInput,
            "input 'X'",
        ),
        ({"model": "absent.onnx"}, veronnx.FileError, "absent.onnx"),
        ({"model": CASES / "metric-vectors.json"}, veronnx.InvalidModel, "not an ONNX model"),
        (
            {"model": CASES / "checker/invalid/external_file_missing.onnx"},
            veronnx.InvalidModel,
            "external data",
        ),
        ({"model": RIDGE}, TypeError, "a ModelProto, not Ridge"),
        ({"allow_outliers": -1}, veronnx.InvalidInput, "allow_outliers must be"),
        ({"threads": -1}, veronnx.InvalidInput, "threads must be"),
    ],
)
def test_verify_rejects_bad_arguments(changes, error, cause):
    with pytest.raises(error, match=cause):
        veronnx.verify(**{"estimator": RIDGE, "rows": ROWS} | changes)


def test_verify_accepts_numpy_settings_and_report_pickles(tmp_path):
    settings = {"tolerance": np.float32(0.5), "allow_outliers": np.int64(1), "threads": 0}
    report = pickle.loads(pickle.dumps(veronnx.verify(RIDGE, ROWS, backends="cpu", **settings)))
    report.save(tmp_path / "case")
    rule = get_results("validate", tmp_path / "case", "-b", "cpu")[0]["rule"]
    assert (rule["tolerance"], rule["allow_outliers"]) == (0.5, 1)


def test_verify_reports_and_reproduces_converter_fault(tmp_path):
    estimator = LinearDiscriminantAnalysis().fit(ROWS, CLASSES)
    report = veronnx.verify(estimator, ROWS, converter="library", backends="cpu")
    assert not report
    assert veronnx.verify(estimator, ROWS, report.converted_model, backends="cpu")
    for text in (repr(report), report._repr_html_()):
        assert "differs" in text
        assert "The model of veronnx.to_onnx passes" in text
        assert "160 of 160 values differ" in text

    report.save(tmp_path / "case")
    replayed = get_results("validate", tmp_path / "case", "--backend", "cpu", exit_status=1)
    assert replayed[0]["cause"].startswith(report.results[0]["cause"] + "; data set 1")
    with pytest.raises(FileExistsError):
        report.save(tmp_path / "case")


def test_verify_uses_provided_model(tmp_path):
    model = veronnx.verify(RIDGE, ROWS, backends=["cpu"]).model
    other_estimator = Ridge(2).fit(ROWS, CLASSES)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    for source in (model, model.SerializeToString(), tmp_path / "model.onnx"):
        assert veronnx.verify(RIDGE, ROWS, source, backends=["cpu"])
        assert not veronnx.verify(other_estimator, ROWS, source, backends=["cpu"])
    assert veronnx.verify(other_estimator, ROWS, model, backends=["cpu"], tolerance=0.5)
    with pytest.raises(veronnx.InvalidModel, match="truncated"):
        veronnx.verify(RIDGE, ROWS, model.SerializeToString()[:50])


def test_notebook_report_escapes_labels():
    labels = np.array(["<b>no</b>", "<script>yes"])
    model = veronnx.verify(
        LogisticRegression().fit(ROWS, labels[CLASSES]), ROWS, backends="cpu"
    ).model
    other_estimator = LogisticRegression().fit(ROWS, labels[1 - CLASSES])
    page = veronnx.verify(other_estimator, ROWS, model, backends="cpu")._repr_html_()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


def test_metric_functions_compare_arrays():
    assert veronnx.rel_diff([0.001, 2, 4], np.array([0.501, 2, 4])) == pytest.approx(0.25)
    comparison = veronnx.compare(np.ones(6), [9, 9, 9, 1, 1, 1])
    assert (comparison.grade, comparison.max_rel_diff, comparison.passed) == ("OK", 8, False)
    assert veronnx.compare(np.ones(6), [9, 9, 9, 1, 1, 1], allow_outliers=3)
    assert veronnx.compare((["a"], [[0.25, 0.75]]), [["a"], [{"b": 0.75, "a": 0.25}]])
    assert veronnx.rel_diff(np.ones((2, 3)), np.ones((3, 2))) == np.inf
    with pytest.raises(veronnx.InvalidInput, match="allow_outliers must be"):
        veronnx.compare([1], [1], allow_outliers=-1)


def test_compare_takes_batch_axis_and_network_tolerances() -> None:
    expected = np.ones((2, 5, 3))
    actual = expected.copy()
    actual[0] += [0.01, 0, 0]
    assert veronnx.compare(expected, actual, batch_axis=1).differing_rows == 5
    assert not veronnx.compare(expected, actual, batch_axis=1, allow_outliers=1)
    assert veronnx.compare(expected, actual, absolute_tolerance=0.02)
    comparison = veronnx.compare(expected, actual, cosine_tolerance=1e-4)
    assert comparison.passed
    assert comparison.max_cosine_distance == pytest.approx(1.1e-5, rel=0.01)
    with pytest.raises(veronnx.InvalidInput, match="batch_axis is 3"):
        veronnx.compare(expected, actual, batch_axis=3)
    with pytest.raises(veronnx.InvalidInput, match="cosine_tolerance must be"):
        veronnx.compare(expected, actual, cosine_tolerance=-1)


def test_report_leads_with_verdict_and_writes_html(tmp_path: Path) -> None:
    report = veronnx.verify(RIDGE, ROWS, backends="cpu")
    assert repr(report).startswith("PASS: Ridge matches the expected outputs on cpu. [compared: ")
    assert "grade" not in repr(report)
    assert "grade" in report.to_text(verbose=True)
    assert report._repr_html_().index("PASS") < report._repr_html_().index("<table")
    assert report.fixed_model is None
    report.write_html(tmp_path / "report.html")
    assert "<h1>PASS</h1>" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_fixed_model_passes_verification() -> None:
    model = convert_with_library(RIDGE, ROWS.astype(np.float32))
    shifted = Ridge().fit(ROWS, CLASSES + 3)
    report = veronnx.verify(shifted, ROWS, model, backends="cpu")
    assert repr(report).startswith("FAIL: ")
    assert veronnx.verify(shifted, ROWS, report.fixed_model, backends="cpu").passed


def rename_outputs(model, names):
    renamed = dict(zip((value_info.name for value_info in model.graph.output), names, strict=True))
    for node in model.graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
    for value_info in model.graph.output:
        value_info.name = renamed[value_info.name]
    return model


@pytest.mark.parametrize(
    ("estimator", "options", "names"),
    [
        (LogisticRegression(), {"zipmap": False}, ["winner", "label_scores"]),
        (LogisticRegression(), {"zipmap": False, "output_class_labels": True}, ["a", "b", "c"]),
        (LogisticRegression(), {"zipmap": "columns"}, ["a", "b", "c"]),
        (BayesianRidge(), {"return_std": True}, ["a", "b"]),
        (
            DecisionTreeClassifier(max_depth=2),
            {"decision_leaf": True, "zipmap": False},
            ["a", "b", "c"],
        ),
        (GaussianMixture(2, random_state=0), {"score_samples": True}, ["a", "b", "c"]),
    ],
    ids=["classifier", "classes", "per class", "deviation", "leaf", "mixture"],
)
def test_outputs_are_mapped_whatever_their_names(estimator, options, names):
    model = convert_with_library(
        estimator.fit(ROWS, CLASSES), ROWS.astype(np.float32), options=options
    )
    report = veronnx.verify(
        estimator, ROWS, rename_outputs(model, names), backends="cpu", probe=False
    )
    assert report.results[0]["outputs"]["compared"] == names
    assert veronnx.verify(estimator, ROWS, backends="cpu", options=options, probe=False)
    assert report.passed or isinstance(estimator, BayesianRidge), report


def test_output_without_estimator_method_does_not_pass_unless_excluded():
    tree = DecisionTreeClassifier(max_depth=2).fit(ROWS, CLASSES)
    model = convert_with_library(RIDGE, ROWS.astype(np.float32))
    model.graph.node.append(onnx.helper.make_node("Neg", ["variable"], ["extra"]))
    model.graph.output.append(onnx.helper.make_tensor_value_info("extra", 1, [None, 1]))
    path_model = convert_with_library(
        tree, ROWS.astype(np.float32), options={"decision_path": True, "zipmap": False}
    )
    for estimator, export, name in [(RIDGE, model, "extra"), (tree, path_model, "decision_path")]:
        report = veronnx.verify(estimator, ROWS, export, backends="cpu", probe=False)
        assert not report.passed
        assert repr(report).startswith("INCONCLUSIVE")
        assert f"no estimator method matches the output '{name}'" in repr(report)
        report = veronnx.verify(
            estimator, ROWS, export, backends="cpu", probe=False, exclude_outputs=name
        )
        assert report.passed
        assert name in repr(report).splitlines()[0]
    with pytest.raises(veronnx.InvalidInput, match="exclude_outputs has"):
        veronnx.verify(RIDGE, ROWS, exclude_outputs="absent")
