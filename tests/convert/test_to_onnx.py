"""The interface of `to_onnx`: its arguments, inputs, outputs and errors."""

import json

import catboost
import lightgbm
import numpy as np
import onnx
import pandas as pd
import polars as pl
import pytest
import skl2onnx
import xgboost
from conversion import assert_converts, assert_model_matches
from scipy.special import expit
from skl2onnx._supported_operators import sklearn_operator_name_map
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.decomposition import NMF
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support import run_command

import veronnx
from veronnx.convert import dispatch

ROWS = np.random.default_rng(0).normal(size=(60, 3))
LABELS = np.where(ROWS[:, 0] > 0, "yes", "no")
TABLE = pd.DataFrame(
    {
        "label": ROWS[:, 0],
        "count": np.arange(60) % 7,
        "town": pd.Series(["nan", "Ayr", None, "Oban"] * 15, dtype="str"),
        "day": pd.Timestamp(2026, 1, 1),
    }
)


def fit_table_pipeline():
    columns = make_column_transformer(
        (StandardScaler(), ["label", "count"]),
        (
            make_pipeline(
                SimpleImputer(strategy="constant"), OneHotEncoder(handle_unknown="ignore")
            ),
            ["town"],
        ),
    )
    return make_pipeline(columns, LogisticRegression()).fit(TABLE, LABELS)


def describe_values(value_specs):
    return [(spec.name, spec.type, spec.shape) for spec in value_specs]


def load_session(model):
    return veronnx.InferenceSession(model.SerializeToString())


@pytest.mark.parametrize(("dtype", "type_name"), [("float32", "float"), ("float64", "double")])
def test_rows_determine_input_and_output_types(dtype, type_name):
    rows = ROWS.astype(dtype)
    session = load_session(veronnx.to_onnx(LogisticRegression().fit(rows, LABELS), rows))
    assert describe_values(session.get_inputs()) == [("X", f"tensor({type_name})", [None, 3])]
    assert describe_values(session.get_outputs()) == [
        ("label", "tensor(string)", [None]),
        ("probabilities", f"tensor({type_name})", [None, 2]),
    ]


def test_table_has_one_input_per_used_column_and_schema():
    pipeline = fit_table_pipeline()
    model = assert_converts(pipeline, TABLE, TABLE[::-1])
    session = load_session(model)
    assert describe_values(session.get_inputs()) == [
        ("label", "tensor(double)", [None, 1]),
        ("count", "tensor(int64)", [None, 1]),
        ("town", "tensor(string)", [None, 1]),
    ]
    schema = json.loads(session.get_modelmeta().custom_metadata_map["veronnx.schema"])
    assert schema["inputs"][2]["columns"] == [{"name": "town", "type": "str", "missing": "<nan>"}]

    _, probabilities = session.run(None, pl.from_pandas(TABLE[["town", "count", "label"]]))
    np.testing.assert_allclose(probabilities, pipeline.predict_proba(TABLE), rtol=1e-12)


def test_unseen_na_spelling_is_missing_only_in_csv(tmp_path):
    pipeline = fit_table_pipeline()
    onnx.save(model := veronnx.to_onnx(pipeline, TABLE), tmp_path / "model.onnx")
    rows = TABLE.head(3).assign(town=pd.Series(["NA", "", None], dtype="str"))
    _, probabilities = load_session(model).run(None, rows)
    np.testing.assert_allclose(probabilities, pipeline.predict_proba(rows), rtol=1e-12)

    rows.to_csv(tmp_path / "rows.csv", index=False)
    run_command("run", "model.onnx", "-i", "rows.csv", "-o", "probabilities=out.npy", cwd=tmp_path)
    expected = pipeline.predict_proba(pd.read_csv(tmp_path / "rows.csv", dtype={"town": "str"}))
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, rtol=1e-12)


def test_zipmap_returns_one_dict_per_row():
    model = assert_converts(LogisticRegression().fit(ROWS, LABELS), ROWS, -ROWS, zipmap=True)
    assert load_session(model).run(None, {"X": ROWS})[1][0].keys() == {"no", "yes"}


@pytest.mark.parametrize(
    "classifier",
    [
        xgboost.XGBClassifier(n_estimators=2),
        lightgbm.LGBMClassifier(n_estimators=2, verbose=-1),
        catboost.CatBoostClassifier(2, verbose=False, allow_writing_files=False),
    ],
    ids=["xgboost", "lightgbm", "catboost"],
)
def test_raw_scores_of_booster_are_logits(classifier):
    pipeline = make_pipeline(StandardScaler(), classifier).fit(ROWS, ROWS[:, 0] > 0)
    model = assert_converts(pipeline, ROWS, -ROWS, raw_scores=True)
    _, scores = load_session(model).run(None, {"X": ROWS})
    np.testing.assert_allclose(expit(scores), pipeline.predict_proba(ROWS), rtol=1e-5)


def fit_categorical_booster():
    rows = TABLE[["label", "town"]].astype({"town": "category"})
    booster = lightgbm.LGBMClassifier(n_estimators=2, min_child_samples=2, verbose=-1)
    return booster.fit(rows, rows.town == "Ayr"), rows


@pytest.mark.parametrize(
    "fit_estimator",
    [
        lambda: (Ridge().fit(ROWS, ROWS[:, 1]), ROWS),
        lambda: (fit_table_pipeline(), TABLE),
        lambda: (TfidfVectorizer().fit(["red fox", "blue sky"]), np.array(["fox sky"], object)),
        fit_categorical_booster,
    ],
    ids=["matrix", "table", "text", "categorical booster"],
)
def test_input_types_are_inferred_without_rows(fit_estimator):
    estimator, rows = fit_estimator()
    assert_model_matches(veronnx.to_onnx(estimator), estimator, rows)


@pytest.mark.parametrize("file_name", ["model.txt", "model.ubj"])
def test_bare_booster_and_its_file_convert(file_name, tmp_path):
    rows = ROWS.astype(np.float32)
    if file_name == "model.txt":
        booster = lightgbm.train({"verbose": -1}, lightgbm.Dataset(rows, rows[:, 0]), 2)
        expected = booster.predict(rows)
    else:
        booster = xgboost.train({}, xgboost.DMatrix(rows, rows[:, 0]), 2)
        expected = booster.inplace_predict(rows)
    booster.save_model(tmp_path / file_name)

    for source in (booster, tmp_path / file_name):
        for model in (veronnx.to_onnx(source, rows), veronnx.to_onnx(source)):
            (actual,) = load_session(model).run(None, {"X": rows.tolist()})
            assert veronnx.compare(expected, actual)
        assert veronnx.verify(source, rows, backends="cpu")


def test_categories_that_xgboost_confuses_are_rejected():
    rows = pd.DataFrame({"city": pd.Categorical([f"città {index}" for index in range(12)])})
    booster = xgboost.XGBRegressor(n_estimators=1, enable_categorical=True).fit(rows, np.arange(12))
    with pytest.raises(veronnx.UnsupportedModel, match=r"n_estimators=1\): .* column 'city'"):
        veronnx.to_onnx(booster, rows.head(1))


def test_step_without_converter_is_named_with_its_settings():
    pipeline = make_pipeline(NMF(2, tol=1), Ridge()).fit(abs(ROWS), ROWS[:, 0])
    cause = r"NMF\(n_components=2, tol=1\): there is no converter"
    with pytest.raises(veronnx.UnsupportedModel, match=cause):
        veronnx.to_onnx(pipeline, abs(ROWS))


@pytest.mark.parametrize(
    ("corrupt", "row_description"),
    [
        (lambda matrix: matrix + 1, "the given rows"),
        (lambda matrix: matrix.apply("Equal", 0).where(1, matrix), "probing rows"),
    ],
)
def test_wrong_converter_is_rejected_and_named(monkeypatch, corrupt, row_description):
    pipeline = make_pipeline(StandardScaler(with_std=False), Ridge()).fit(ROWS, ROWS[:, 0])
    veronnx.to_onnx(pipeline, ROWS)
    monkeypatch.setitem(
        dispatch._transformer_converters,
        StandardScaler,
        lambda scaler, table: corrupt(table.to_matrix()) - scaler.mean_,
    )
    cause = rf"StandardScaler\(with_std=False\): the model would differ .* on {row_description}"
    with pytest.raises(veronnx.UnsupportedModel, match=cause):
        veronnx.to_onnx(pipeline, ROWS)


class Doubler(TransformerMixin, BaseEstimator):
    def fit(self, rows, target=None):
        return self

    def transform(self, rows):
        return 2 * rows


def test_converter_registered_with_skl2onnx_is_used():
    def infer_shape(operator):
        operator.outputs[0].type = operator.inputs[0].type

    def convert_doubler(scope, operator, container):
        container.add_node("Add", operator.input_full_names * 2, operator.output_full_names)

    skl2onnx.update_registered_converter(Doubler, "Doubler", infer_shape, convert_doubler)
    assert_converts(make_pipeline(Doubler(), Ridge()).fit(ROWS, ROWS[:, 0]), ROWS, -ROWS)


def test_conversion_changes_neither_rows_nor_skl2onnx_registry():
    registered_classes = set(sklearn_operator_name_map)
    booster = xgboost.XGBRegressor(n_estimators=2)
    pipeline = make_pipeline(StandardScaler(copy=False), booster).fit(ROWS.copy(), ROWS[:, 0])
    rows = ROWS.copy()
    veronnx.to_onnx(pipeline, rows)
    np.testing.assert_array_equal(rows, ROWS)
    assert set(sklearn_operator_name_map) == registered_classes


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ([Ridge()], veronnx.InvalidInput, "Ridge is not fitted"),
        ([ROWS], TypeError, "scikit-learn's interface, not ndarray"),
        ([Ridge().fit(ROWS, ROWS), ROWS[:0]], veronnx.InvalidInput, "no rows"),
        (["absent.txt"], veronnx.FileError, "absent.txt"),
    ],
)
def test_bad_arguments_are_rejected(arguments, error, cause):
    with pytest.raises(error, match=cause):
        veronnx.to_onnx(*arguments)
