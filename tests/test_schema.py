"""The model that `verify` returns predicts what its estimator does, from any table or file."""

import json

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from support import run_command
from xgboost import XGBRegressor

import veronnx

RANDOM = np.random.default_rng(0)
ROW_COUNT = 300
FRAME = pd.DataFrame(
    {
        "home town": RANDOM.choice(np.array(["Ayr", " Oban", "NA", np.nan], object), ROW_COUNT),
        "veneer": RANDOM.choice(["None", "Stone"], ROW_COUNT),
        "shop": RANDOM.choice([30, 10, 20], ROW_COUNT),
        "size": RANDOM.integers(0, 64, ROW_COUNT) / 8,
        "net weight": RANDOM.integers(0, 64, ROW_COUNT) / 4,
    }
)
TARGET = (
    3 * FRAME["home town"].isna()
    + (FRAME["home town"] == "NA")
    + 2 * (FRAME.shop == 10)
    + FRAME["size"]
)
NUMBERS = FRAME[["size", "net weight", "shop"]]
CATEGORICAL = FRAME.astype({"home town": "category", "veneer": "category", "shop": "category"})


def build_pipeline(encoder):
    steps = (encoder, ["home town", "veneer", "shop"]), (StandardScaler(), ["size"])
    return make_pipeline(make_column_transformer(*steps), Ridge())


@pytest.fixture(params=["veronnx", "library"])
def converter(request):
    return request.param


def verify_on_cpu(estimator, rows, converter):
    report = veronnx.verify(estimator, rows, converter=converter, backends="cpu")
    assert report.passed, report
    return report


def read_schema(model):
    return {entry.key: json.loads(entry.value) for entry in model.metadata_props}.get(
        "veronnx.schema"
    )


@pytest.mark.parametrize(
    ("estimator", "rows"),
    [
        (Ridge(), NUMBERS),
        (Ridge(), CATEGORICAL[["shop", "size"]]),
        (CatBoostRegressor(iterations=5, verbose=0, allow_writing_files=False), NUMBERS),
        (build_pipeline(OneHotEncoder(handle_unknown="ignore")), FRAME),
        (build_pipeline(OneHotEncoder(handle_unknown="ignore")), CATEGORICAL),
        (make_pipeline(OneHotEncoder(), Ridge()), FRAME[["veneer", "home town"]]),
        (LGBMRegressor(n_estimators=9, min_data_per_group=5, verbose=-1), CATEGORICAL),
        (XGBRegressor(n_estimators=5, enable_categorical=True), CATEGORICAL),
    ],
    ids=["numbers", "values", "catboost", "strings", "categories", "wide", "lightgbm", "xgboost"],
)
def test_verified_model_predicts_from_reordered_tables_and_files(
    converter, tmp_path, estimator, rows
):
    model = verify_on_cpu(estimator.fit(rows, TARGET), rows, converter).model
    expected = estimator.predict(rows)
    reordered = rows.iloc[:, ::-1].assign(note="x")
    for name in reordered.select_dtypes("category"):
        reordered[name] = reordered[name].cat.reorder_categories(
            reordered[name].cat.categories[::-1]
        )
    session = veronnx.InferenceSession(model.SerializeToString())
    for table in (reordered, pl.from_pandas(reordered), reordered.to_dict("records")):
        np.testing.assert_allclose(session.run(None, table)[0].ravel(), expected, atol=1e-4)
    with pytest.raises(
        veronnx.InvalidInput, match=f"no column for the feature '{rows.columns[0]}'"
    ):
        session.run(None, reordered.drop(columns=rows.columns[0]))

    onnx.save(model, tmp_path / "model.onnx")
    reordered.to_csv(tmp_path / "rows.csv")
    reordered.to_parquet(tmp_path / "rows.parquet")
    run_command(
        "run", "model.onnx", "-i", "rows.csv", "-i", "rows.parquet", "-o", "out.npy", cwd=tmp_path
    )
    np.testing.assert_allclose(
        np.load(tmp_path / "out.npy").ravel(), np.tile(expected, 2), atol=1e-4
    )


@pytest.mark.parametrize(
    "estimator",
    [
        LGBMRegressor(n_estimators=9, min_data_per_group=5, verbose=-1),
        XGBRegressor(n_estimators=5, enable_categorical=True),
    ],
    ids=["lightgbm", "xgboost"],
)
def test_schema_has_training_categories_whatever_the_rows_have(estimator):
    estimator.fit(CATEGORICAL, TARGET)
    sample = FRAME[(FRAME.shop == 30) & (FRAME["home town"] == "NA")].astype(
        CATEGORICAL.dtypes.astype(str)
    )
    columns = read_schema(verify_on_cpu(estimator, sample.iloc[:, ::-1], "library").model)[
        "inputs"
    ][0]["columns"]
    assert [column["name"] for column in columns] == list(FRAME)
    assert columns[0] == {
        "name": "home town",
        "type": "category",
        "categories": [" Oban", "Ayr", "NA"],
    }
    assert columns[2]["categories"] == [10, 20, 30]


def test_schema_requires_names_or_categories(converter):
    array = NUMBERS.to_numpy()
    for estimator in (Ridge(), LGBMRegressor(n_estimators=2, verbose=-1)):
        assert (
            read_schema(verify_on_cpu(estimator.fit(array, TARGET), array, converter).model) is None
        )
    with pytest.warns(UserWarning, match="feature names"):
        schema = read_schema(verify_on_cpu(Ridge().fit(NUMBERS, TARGET), array, converter).model)
    assert schema["format"] == 1
    assert [column["name"] for column in schema["inputs"][0]["columns"]] == list(NUMBERS)


def test_verify_takes_polars_table(converter):
    table = pl.from_pandas(NUMBERS)
    assert read_schema(verify_on_cpu(Ridge().fit(table, TARGET), table, converter).model)


def test_null_differs_from_ordinary_category_none(converter):
    pipeline = build_pipeline(OneHotEncoder(handle_unknown="ignore"))
    pipeline.fit(FRAME, 5 * (FRAME.veneer == "None"))
    session = veronnx.InferenceSession(
        verify_on_cpu(pipeline, FRAME, converter).model.SerializeToString()
    )
    rows = FRAME.assign(veneer=FRAME.veneer.mask(FRAME.shop == 10))
    np.testing.assert_allclose(
        session.run(None, rows)[0].ravel(), pipeline.predict(rows), atol=1e-4
    )


@pytest.mark.parametrize(
    ("estimator", "rows"),
    [
        (build_pipeline(OrdinalEncoder(encoded_missing_value=-1)), FRAME.fillna("Ayr")),
        (make_pipeline(SelectKBest(f_regression, k=2), Ridge()), NUMBERS),
    ],
    ids=["column transformer", "selector"],
)
def test_dropped_column_is_not_required(converter, estimator, rows):
    model = verify_on_cpu(estimator.fit(rows, TARGET), rows, converter).model
    (actual,) = veronnx.InferenceSession(model.SerializeToString()).run(
        None, rows.drop(columns="net weight")
    )
    np.testing.assert_allclose(actual.ravel(), estimator.predict(rows), atol=1e-4)


def test_probes_keep_missing_categories_missing(converter):
    pipeline = build_pipeline(OneHotEncoder(handle_unknown="ignore")).fit(FRAME, TARGET)
    rows = FRAME[FRAME["home town"].isna()].drop(columns="shop").assign(shop=10)
    probes = verify_on_cpu(pipeline, rows, converter).probes
    assert probes.passed, probes
    assert probes.rows["home town"].isna().any()


def test_run_reports_unknown_categories_per_column(converter, tmp_path):
    booster = LGBMRegressor(n_estimators=3, verbose=-1).fit(CATEGORICAL, TARGET)
    pipeline = build_pipeline(OneHotEncoder(handle_unknown="ignore")).fit(FRAME, TARGET)
    FRAME.head(4).assign(veneer=["stone", "Stone", "Brick", "None"], shop=[10, 11, 20, 30]).to_csv(
        tmp_path / "rows.csv"
    )
    for estimator, rows in [(booster, CATEGORICAL), (pipeline, FRAME)]:
        onnx.save(verify_on_cpu(estimator, rows, converter).model, tmp_path / "model.onnx")
        notes = run_command("run", "model.onnx", "-i", "rows.csv", cwd=tmp_path).stderr
        assert (
            "column 'veneer': 2 unknown categories in 4 rows, such as 'stone' (the model" in notes
        )
        assert "column 'shop': 1 unknown category in 4 rows: '11" in notes
        assert "column 'home town'" not in notes
