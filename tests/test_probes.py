"""Probing rows find the converter faults that ordinary rows miss."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from support import get_results
from xgboost import XGBRegressor

import veronnx

ROWS = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
TARGET = ROWS[:, 0] + ROWS[:, 1] * ROWS[:, 2]
CODES = np.floor(ROWS * 2)
TEXTS = ["red fox", "blue fox", "red bird sings", "café"]


@pytest.mark.parametrize(
    ("estimator", "training", "rows", "kind"),
    [
        (LGBMRegressor(n_estimators=10, verbose=-1), ROWS, ROWS, "rounded_threshold"),
        (RandomForestRegressor(3, random_state=0), ROWS, ROWS, "missing_value_direction"),
        (make_pipeline(StandardScaler(), DecisionTreeRegressor()), ROWS, ROWS, "flipped_split"),
        (Normalizer("max"), abs(ROWS), abs(ROWS), "signed_maximum"),
        (OneHotEncoder(handle_unknown="ignore"), CODES, CODES, "truncated_category"),
        (CountVectorizer(), TEXTS, TEXTS[:3], "token_pattern"),
        (CountVectorizer(ngram_range=(1, 2), stop_words="english"), TEXTS, TEXTS[:3], "stop_words"),
    ],
)
def test_probes_fail_report_unless_threshold_rounding_explains_them(
    tmp_path, estimator, training, rows, kind
):
    estimator.fit(training, TARGET[: len(training)])
    settings = {"converter": "library", "backends": "cpu"}
    assert veronnx.verify(estimator, rows, **settings, probe=False).passed
    report = veronnx.verify(estimator, rows, **settings)
    assert not report.probes.passed
    diagnosis = report.probes.results[0]["diagnosis"]
    finding = next(finding for finding in diagnosis["findings"] if finding["kind"] == kind)
    assert finding["message"] in report.to_text(verbose=True)
    assert "Probing rows" in report._repr_html_()

    if kind in ("rounded_threshold", "flipped_split"):
        assert set(finding["rows"]) <= set(report.probes.tolerated_rows)
    assert report.passed == (kind == "rounded_threshold"), report
    assert repr(report).startswith("PASS" if report.passed else "FAIL")
    assert (report.converted_model is None) == report.passed
    report.save(tmp_path / "case")
    assert (tmp_path / "case/test_data_set_1").is_dir()
    replayed = get_results(
        "validate", tmp_path / "case", "-b", "cpu", exit_status=int(not report.passed)
    )
    assert report.passed or replayed[0]["diagnosis"]["data_set"] == 1


def test_probes_cover_thresholds_and_neighbors(tmp_path):
    booster = XGBRegressor(n_estimators=3, max_depth=2).fit(ROWS, TARGET)
    probes = veronnx.verify(booster, ROWS).probes
    assert (probes.passed, probes.skipped) == (True, 0), probes
    root = booster.get_booster().trees_to_dataframe().iloc[0]
    neighbors = np.nextafter(np.float32(root.Split), np.float32([-np.inf, root.Split, np.inf]))
    assert np.isin(neighbors, probes.rows[:, int(root.Feature[1:])]).all()
    assert np.isnan(probes.rows[probes.labels.index("NaN in feature 2"), 2])
    probes.save(tmp_path / "probes")
    assert get_results("validate", tmp_path / "probes", "-b", "cpu")[0]["rows"] == len(probes.rows)
    assert veronnx.verify(booster, ROWS, probe=False).probes is None


@pytest.mark.parametrize(
    "convert_rows", [np.asarray, np.ndarray.tolist, pd.DataFrame, sparse.coo_matrix]
)
def test_probes_skip_rows_that_estimator_rejects(convert_rows):
    probes = veronnx.verify(
        Ridge().fit(convert_rows(ROWS), TARGET), convert_rows(ROWS), backends="cpu"
    ).probes
    assert (probes.passed, probes.skipped) == (True, 4)
    assert not any("NaN" in label for label in probes.labels)


def test_probes_keep_frame_columns_and_add_unseen_categories():
    frame = pd.DataFrame({"size": TARGET, "kind": np.where(TARGET > 0, "up", "down"), "unused": 1})
    steps = (OneHotEncoder(handle_unknown="ignore"), ["kind"]), (StandardScaler(), ["size"])
    pipeline = make_pipeline(make_column_transformer(*steps), Ridge()).fit(frame, TARGET)
    probes = veronnx.verify(pipeline, frame, backends="cpu").probes
    assert probes.passed, probes
    assert list(probes.rows) == list(frame)
    unseen = probes.rows.kind[probes.labels.index("an unseen text in input 'kind'")]
    assert unseen not in ("up", "down")
