"""The commands and the Python API open the model files of boosters, and `convert` writes ONNX."""

import json
import pickle
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import onnx
import pandas as pd
import pytest
import xgboost
from conversion import run_on_onnxruntime
from support import get_results

import veronnx
from veronnx import _native

MODEL_FILES = ["model.txt", "model.json", "model.ubj", "model.cbm"]


def generate_table(seed):
    rng = np.random.default_rng(seed)
    incomes = pd.Series(rng.normal(size=120)).mask(rng.random(120) < 0.2)
    cities = pd.Series(rng.choice(["Lima", "Oslo", "Sao Paulo", "Washington, D.C."], 120))
    cities = cities.mask(rng.random(120) < 0.2)
    return pd.DataFrame({"net income": incomes, "city": cities, "age": rng.integers(18, 80, 120)})


TABLE = generate_table(0).astype({"city": "category"})
LABELS = ((TABLE["net income"].fillna(1) > 0) ^ (TABLE["city"] == "Oslo")).astype(int)
UNSEEN_TABLE = generate_table(1)[:30].astype({"city": TABLE["city"].dtype})


def fill_missing_cities(table):
    """CatBoost rejects NaN in a categorical feature."""
    return table.astype({"city": object}).fillna({"city": "nan"})


@pytest.fixture(scope="module")
def saved_models(tmp_path_factory):
    """The content of each model file, and its probabilities for `UNSEEN_TABLE`."""
    directory = tmp_path_factory.mktemp("models")
    lightgbm_model = lightgbm.LGBMClassifier(
        n_estimators=3, min_child_samples=5, min_data_per_group=5, n_jobs=1, verbose=-1
    )
    lightgbm_model.fit(TABLE, LABELS).booster_.save_model(directory / "model.txt")
    probabilities = {"model.txt": lightgbm_model.predict_proba(UNSEEN_TABLE)}

    xgboost_model = xgboost.XGBClassifier(n_estimators=3, enable_categorical=True, n_jobs=1)
    xgboost_model.fit(TABLE, LABELS)
    for name in ("model.json", "model.ubj"):
        xgboost_model.save_model(directory / name)
        probabilities[name] = xgboost_model.predict_proba(UNSEEN_TABLE)

    catboost_model = catboost.CatBoostClassifier(
        iterations=3, depth=3, thread_count=1, verbose=False, allow_writing_files=False
    )
    catboost_model.fit(fill_missing_cities(TABLE), LABELS, cat_features=["city"])
    catboost_model.save_model(directory / "model.cbm")
    probabilities["model.cbm"] = catboost_model.predict_proba(fill_missing_cities(UNSEEN_TABLE))
    return {name: ((directory / name).read_bytes(), probabilities[name]) for name in MODEL_FILES}


@pytest.fixture(autouse=True)
def working_directory(saved_models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, (content, _) in saved_models.items():
        Path(name).write_bytes(content)
    UNSEEN_TABLE.to_csv("rows.csv", index=False)


@pytest.fixture
def run_in_process(capfd):
    """A function that runs a command line, checks its exit status, and returns its output."""

    def run_command_line(command_line, exit_status=0):
        capfd.readouterr()
        actual_status = _native.main(["veronnx", *command_line.split()])
        output = capfd.readouterr()
        assert actual_status == exit_status, output
        return output

    return run_command_line


@pytest.mark.parametrize("name", MODEL_FILES)
def test_run_on_csv_with_strings_and_missing_values_matches(name, saved_models, run_in_process):
    run_in_process(f"run {name} --input rows.csv --output scores.csv")
    scores = pd.read_csv("scores.csv").filter(like="probabilities")
    np.testing.assert_allclose(scores, saved_models[name][1], rtol=1e-5)


@pytest.mark.parametrize("name", MODEL_FILES)
def test_session_from_path_bytes_or_pickle_matches(name, saved_models):
    content, expected = saved_models[name]
    sessions = [veronnx.InferenceSession(name), veronnx.InferenceSession(content)]
    Path(name).unlink()
    sessions.append(pickle.loads(pickle.dumps(sessions[0])))
    for session in sessions:
        np.testing.assert_allclose(session.run(None, UNSEEN_TABLE)[1], expected, rtol=1e-5)


@pytest.mark.parametrize("name", MODEL_FILES)
def test_check_and_stats_accept_path_and_bytes(name):
    for source in (name, Path(name).read_bytes()):
        assert veronnx.check(source).problems == []
        assert "TreeEnsemble" in str(veronnx.stats(source))


@pytest.mark.parametrize(
    ("command_line", "expected_text"),
    [
        ("run model.txt --input rows.csv --backend onnxruntime", "probabilities"),
        ("check model.txt model.json model.cbm", "model.cbm: valid"),
        ("stats model.txt", "TreeEnsemble"),
        ("bench model.txt --input rows.csv --backend cpu --time 0.001", "cpu"),
        ("profile model.txt --input rows.csv", "TreeEnsemble"),
        ("diff model.txt --input rows.csv --backend cpu,onnxruntime", "No result diverges"),
        ("diff model.json model.ubj", "No result diverges"),
        ("optimize model.txt --output optimized.onnx", "before"),
    ],
)
def test_command_opens_model_file(command_line, expected_text, run_in_process):
    assert expected_text in run_in_process(command_line).out


def test_validate_in_worker_process_dumps_failing_scenario_as_onnx():
    pd.DataFrame({"label": [2] * len(UNSEEN_TABLE)}).to_csv("labels.csv", index=False)
    data_options = ["--input", "rows.csv", "--expected", "labels.csv", "--dump", "failures"]
    results = get_results(
        "validate", "model.txt", *data_options, "-b", "cpu", "--no-timing", exit_status=1
    )
    assert {result["status"] for result in results} == {"differs"}
    (dumped_file,) = Path("failures").rglob("model.onnx")
    onnx.checker.check_model(dumped_file, full_check=True)


@pytest.mark.parametrize("name", MODEL_FILES)
def test_truncated_file_is_invalid_and_writes_no_output(name, run_in_process):
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: len(content) // 3])
    Path("model.onnx").write_text("earlier model")

    assert f"error: {name}: " in run_in_process(f"convert {name} -o model.onnx", 1).err
    assert Path("model.onnx").read_text() == "earlier model"
    assert f"{name}: invalid" in run_in_process(f"check {name}", 1).out
    with pytest.raises(veronnx.InvalidModel, match=name):
        veronnx.InferenceSession(name)


@pytest.mark.parametrize("command", ["convert", "optimize", "stats", "run --input rows.csv"])
def test_output_over_model_file_is_refused(command, saved_models, run_in_process):
    output = run_in_process(f"{command} --output=./model.json -- model.json", 2)
    assert "uses this file already" in output.err
    assert Path("model.json").read_bytes() == saved_models["model.json"][0]


def test_convert_writes_standard_onnx_and_describes_it(run_in_process):
    output = run_in_process("convert model.txt -o model.onnx --portable --json")
    description = json.loads(output.out)
    assert [value["name"] for value in description["inputs"]] == ["net_income", "city", "age"]
    assert [value["name"] for value in description["outputs"]] == ["label", "probabilities"]
    assert description["custom_operators"] == []
    onnx.checker.check_model("model.onnx", full_check=True)


def test_convert_with_options_takes_float32_codes_and_returns_raw_scores(run_in_process):
    options = "--input-type float32 --category-codes --raw-scores"
    assert "standard ONNX" in run_in_process(f"convert model.txt -o model.onnx {options}").out

    rows = UNSEEN_TABLE.assign(city=UNSEEN_TABLE["city"].cat.codes).to_numpy(np.float32)
    expected = lightgbm.Booster(model_file="model.txt").predict(rows, raw_score=True)
    scores = run_on_onnxruntime(onnx.load("model.onnx"), [rows])[1]
    np.testing.assert_allclose(scores[:, 1], expected, rtol=1e-5)


def test_convert_with_custom_operator_reports_it_or_refuses_if_portable(run_in_process):
    error_text = run_in_process("convert model.cbm -o model.onnx --portable", 1).err
    assert "ai.veronnx.CatBoostHash, which only veronnx runs" in error_text
    assert not Path("model.onnx").exists()
    assert "only veronnx runs" in run_in_process("convert model.cbm -o model.onnx").out


def test_convert_with_other_file_names_supported_formats(run_in_process):
    error_text = run_in_process("convert rows.csv -o model.onnx", 1).err
    assert "rows.csv: not a model file of XGBoost, LightGBM or CatBoost" in error_text
