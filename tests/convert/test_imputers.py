"""Conversion of the imputers and MissingIndicator."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from conversion import assert_converts
from sklearn.base import clone
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from support import select_cases

import veronnx

pytestmark = pytest.mark.filterwarnings("ignore:Skipping features")


def generate_rows(seed, dtype=np.float64):
    generator = np.random.default_rng(seed)
    rows = generator.normal(size=(20, 4))
    rows[generator.random(rows.shape) < 0.3] = np.nan
    return rows.astype(dtype)


@pytest.mark.parametrize("dtype", select_cases([np.float32], full=[np.float64]))
@pytest.mark.parametrize(
    "imputer",
    select_cases(
        [SimpleImputer(add_indicator=True)],
        full=[
            SimpleImputer(strategy="median", keep_empty_features=True),
            SimpleImputer(strategy="constant", fill_value=0.1, missing_values=pd.NA),
            MissingIndicator(error_on_new=False),
        ],
    ),
    ids=str,
)
def test_imputer_with_empty_feature_matches(imputer, dtype):
    rows = generate_rows(0, dtype)
    rows[:, 1] = np.nan
    rows[:, 2] = 1
    assert_converts(clone(imputer).fit(rows), rows, generate_rows(1, dtype), tolerance=0)


@pytest.mark.parametrize("strategy", select_cases(["most_frequent"], full=["mean"]))
def test_simple_imputer_with_integer_missing_value_matches(strategy):
    rows = np.array([[1, -1], [-1, 4], [2, 7]], np.int16)
    imputer = SimpleImputer(missing_values=-1, strategy=strategy, add_indicator=True).fit(rows)
    assert_converts(imputer, rows, np.array([[-1, -1], [0, 0]], np.int16), tolerance=0)


def test_simple_imputer_with_sparse_rows_matches():
    rows = scipy.sparse.csr_matrix(np.maximum(generate_rows(0), 0))
    assert_converts(SimpleImputer(add_indicator=True).fit(rows), rows, rows[::-1], tolerance=0)


@pytest.mark.parametrize("marker", select_cases([None], full=[np.nan, "?"]))
def test_simple_imputer_with_strings_returns_strings(marker):
    rows = np.array([["a", "x"], ["a", marker], [marker, "y"]], object)
    imputer = SimpleImputer(missing_values=marker, strategy="most_frequent").fit(rows)
    assert_converts(imputer, rows, np.array([[marker, marker], ["b", "z"]], object))


@pytest.mark.parametrize("output", select_cases(["default"], full=["pandas"]))
@pytest.mark.parametrize("strategy", select_cases(["most_frequent"], full=["constant"]))
def test_simple_imputer_with_mixed_columns_before_encoder_matches(strategy, output):
    frame = pd.DataFrame(
        {
            "text": pd.Series(["a", "b", "b", None, "new"], dtype="str"),
            "none": pd.Series(["a", None, "b", "b", None], dtype=object),
            "complete": pd.Series(["a", "b", "b", "b", None], dtype="str"),
            "float": [1.5, 2, 2, 1.5, np.nan],
            "integer": [1, 2, 2, 3, 4],
        }
    )
    pipeline = make_pipeline(
        SimpleImputer(strategy=strategy, add_indicator=True),
        OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    pipeline.set_output(transform=output).fit(frame[:4])
    assert_converts(pipeline, frame[:4], frame, tolerance=0)


def test_simple_imputer_with_none_after_the_sampled_rows_keeps_none():
    rows = np.array([["a"]] * 100 + [[None]], object)
    pipeline = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()).fit(rows)
    assert_converts(pipeline, rows, rows[-2:], tolerance=0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "imputer",
    select_cases(
        [KNNImputer(n_neighbors=3, add_indicator=True)],
        full=[
            KNNImputer(n_neighbors=30, weights="distance", keep_empty_features=True),
            IterativeImputer(max_iter=2, min_value=-0.1, add_indicator=True),
            IterativeImputer(max_iter=1, keep_empty_features=True, initial_strategy="median"),
        ],
    ),
    ids=str,
)
def test_multivariate_imputer_with_empty_feature_matches(imputer):
    rows = generate_rows(0)
    rows[:, 1] = np.nan
    unseen_rows = generate_rows(1)
    unseen_rows[0] = np.nan
    assert_converts(clone(imputer).fit(rows), rows, unseen_rows, tolerance=1e-10)


def test_iterative_imputer_with_posterior_sampling_is_refused():
    rows = generate_rows(0)
    imputer = IterativeImputer(max_iter=1, sample_posterior=True).fit(rows)
    with pytest.raises(veronnx.UnsupportedModel, match="imputes random values"):
        veronnx.to_onnx(imputer, rows)
