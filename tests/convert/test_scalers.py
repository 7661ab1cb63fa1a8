"""Conversion of the scalers, which must match bit for bit."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from conversion import assert_converts
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from support import select_cases

SCALERS = [
    StandardScaler(),
    MinMaxScaler((-0.3, 0.7), clip=True),
    MaxAbsScaler(clip=True),
    RobustScaler(unit_variance=True),
]


def generate_rows(seed, width=3):
    rows = np.random.default_rng(seed).normal(1, 3 + seed, size=(40, width))
    rows[::7, 0] = np.nan
    return rows


@pytest.mark.parametrize(
    ("training_dtype", "dtype"),
    select_cases(
        [(np.float64, np.float32)], full=[(np.float32, np.float32), (np.float64, np.float64)]
    ),
)
@pytest.mark.parametrize("scaler", SCALERS, ids=str)
def test_scaler_with_floats_matches_exactly(scaler, training_dtype, dtype):
    rows = generate_rows(0)
    scaler = clone(scaler).fit(rows.astype(training_dtype))
    assert_converts(scaler, rows.astype(dtype), generate_rows(1).astype(dtype), tolerance=0)


@pytest.mark.parametrize(
    "scaler",
    select_cases(
        [StandardScaler(with_mean=False)], full=[MaxAbsScaler(), RobustScaler(with_centering=False)]
    ),
    ids=str,
)
def test_scaler_with_sparse_rows_matches_exactly(scaler):
    rows = scipy.sparse.csr_matrix(np.maximum(generate_rows(0), 0), dtype=np.float32)
    assert_converts(clone(scaler).fit(rows), rows, rows * 3, tolerance=0)


@pytest.mark.parametrize("dtype", select_cases([np.float32], full=[np.float64]))
def test_scaler_chain_with_one_column_matches_exactly(dtype):
    # An optimizer can merge scalar operands and adjacent casts.
    rows = generate_rows(0, width=1)
    pipeline = make_pipeline(StandardScaler(), MinMaxScaler(), RobustScaler()).fit(rows)
    unseen_rows = generate_rows(1, width=1).astype(dtype)
    assert_converts(pipeline, rows.astype(dtype), unseen_rows, tolerance=0)


def test_scaler_with_mixed_columns_matches_exactly():
    frame = pd.DataFrame(generate_rows(0), columns=["a", "b", "c"])
    frame = frame.astype({"a": np.float32, "b": np.int64}).assign(c=frame["c"] > 1)
    scaler = StandardScaler().set_output(transform="pandas").fit(frame[:20])
    assert_converts(scaler, frame[:20], frame, tolerance=0)
