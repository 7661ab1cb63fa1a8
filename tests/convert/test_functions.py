"""Conversion of FunctionTransformer, by tracing its function."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from conversion import assert_converts, run_on_onnxruntime, run_on_veronnx
from scipy import special
from sklearn.preprocessing import FunctionTransformer
from support import select_cases

import veronnx

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

MAGNITUDES = [0, 1e-30, 1e-9, 1e-3, 0.3, 0.5, 0.999, 1, 1.5, 2.5, 8, 20, 100, 1000, 1e30, np.inf]
EDGE_VALUES = np.array([*MAGNITUDES, *np.negative(MAGNITUDES), np.nan])

UFUNCS = [
    *(np.abs, np.ceil, np.floor, np.rint, np.trunc, np.sign, np.square, np.sqrt, np.cbrt),
    *(np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10, np.log1p, np.reciprocal),
    *(np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.deg2rad, np.rad2deg),
    *(np.sinh, np.cosh, np.tanh, np.arcsinh, np.arccosh, np.arctanh, np.isfinite),
    *(special.erf, special.erfc, special.expit, special.logit, special.ndtr, special.ndtri),
]

WEIGHTS = np.array([0.5, -1, 2])

FRAME = pd.DataFrame(
    {
        "price": [1.5, np.nan, -2.25, 300, 0, 7],
        "weight": np.array([0.1, 2, 3, np.nan, 5, 0], np.float32),
        "count": [3, 0, -7, 12, 5, 1],
        "city": pd.Series(["a", "b", None, "a", "c", None], dtype="str"),
    }
)


def apply_ufuncs(rows):
    return np.hstack([ufunc(rows) for ufunc in UFUNCS])


def zero_negative_elements(rows):
    result = np.array(rows, dtype=np.float64)
    result[result < 0] = 0
    result[:, 1] *= 2
    result += 1
    return result


def add_features(frame):
    assert isinstance(frame, pd.DataFrame)
    frame = frame.copy()
    frame["unit_price"] = frame["price"] / (frame["count"] + 0.5)
    frame["is_known"] = frame.city.isin(["a", "c"]) & ~frame["weight"].isna()
    frame.price = frame.price.abs()
    frame.drop(columns="city", inplace=True)
    return frame.assign(double=lambda result: result.unit_price * 2)


@pytest.mark.parametrize("dtype", select_cases([np.float64], full=[np.float32]))
def test_ufuncs_with_edge_values_keep_relative_precision(dtype):
    rows = EDGE_VALUES.astype(dtype).reshape(-1, 1)
    model = veronnx.to_onnx(FunctionTransformer(apply_ufuncs).fit(rows), rows)
    expected = apply_ufuncs(rows)
    limits = np.finfo(dtype)
    for run in (run_on_veronnx, run_on_onnxruntime):
        for ufunc, actual, column in zip(UFUNCS, run(model, [rows])[0].T, expected.T, strict=True):
            np.testing.assert_allclose(
                actual,
                column,
                rtol=max(4 * limits.eps, 1e-12),
                atol=limits.tiny,
                err_msg=str(ufunc),
            )


@pytest.mark.parametrize("dtype", select_cases([np.float32], full=[np.float64, np.int32]))
@pytest.mark.parametrize(
    "function",
    select_cases(
        [
            lambda x: np.column_stack(
                [x[:, 0] / x[:, 1], x[:, ::-1], x.max(axis=1), x.mean(axis=1)]
            ),
            zero_negative_elements,
        ],
        full=[
            lambda x: (1 - x * WEIGHTS) / 3 + x**2,
            lambda x: np.c_[x % 2.5, x // -3, np.clip(x, -1, WEIGHTS + 1), np.round(x / 7, 2)],
            lambda x: np.where((x > 0) & (x != 2), x.astype(int), np.nan_to_num(x, nan=-1)),
            lambda x: x[:, 2].reshape(x.shape[0], -1) + x.sum(axis=1, keepdims=True),
        ],
    ),
)
def test_function_of_array_matches_exactly(function, dtype):
    rows = np.random.default_rng(0).normal(0, 9, size=(12, 3))
    rows[0, 1] = np.nan
    rows = rows.astype(dtype)
    assert_converts(FunctionTransformer(function).fit(rows), rows[:6], rows, tolerance=0)


@pytest.mark.parametrize(
    "function",
    select_cases(
        [add_features],
        full=[
            lambda frame: frame.iloc[:, :3].clip(lower=0).fillna({"price": -1}) / 3,
            lambda frame: frame.loc[:, ["price", "weight"]].mean(axis=1).to_frame(),
            lambda frame: pd.concat(
                [frame.city.fillna("none"), frame["count"].astype(str)], axis=1
            ),
            lambda frame: frame[["price", "count"]].to_numpy() @ np.array([[1.0], [2.0]]),
            lambda frame: np.where(frame[["city"]] == "a", 1, frame[["count"]].values),
        ],
    ),
)
def test_function_of_data_frame_matches_exactly(function):
    assert_converts(FunctionTransformer(function).fit(FRAME), FRAME[:4], FRAME, tolerance=0)


@pytest.mark.parametrize(
    "function", select_cases([lambda rows: rows.toarray() + 1], full=[np.sqrt])
)
def test_function_of_sparse_rows_matches(function):
    rows = scipy.sparse.csr_matrix(np.eye(3) * 2)
    assert_converts(FunctionTransformer(function).fit(rows), rows, rows * 2, tolerance=0)


@pytest.mark.full
def test_function_with_validation_and_keywords_matches():
    transformer = FunctionTransformer(np.clip, validate=True, kw_args={"min": 0, "max": 4})
    frame = FRAME[["price", "count"]].dropna()
    assert_converts(transformer.fit(frame), frame, frame * 2, tolerance=0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x - x.mean(axis=0), "aggregates over rows"),
        (lambda x: x[:100], "selects rows"),
        (lambda x: x.reshape(-1, 1), "selects or mixes rows"),
        (lambda x: x + x[:, 0], "mixes rows"),
        (lambda x: x + np.eye(3), "depends on the number of rows"),
        (lambda x: x / len(x), "number of rows"),
        (lambda x: x / x.shape[0], "number of rows"),
        (lambda x: np.cumsum(x, axis=0), "numpy.cumsum is not supported"),
        (lambda x: x if x.ndim == 2 and (x > 0).any() else -x, "ndarray.any is not supported"),
        (special.gamma, "the ufunc gamma is not supported"),
    ],
)
def test_function_with_unsupported_operation_is_refused(function, message):
    rows = np.arange(9.0).reshape(3, 3)
    with pytest.raises(veronnx.UnsupportedModel, match=f"FunctionTransformer.*{message}"):
        veronnx.to_onnx(FunctionTransformer(function).fit(rows), rows)


def test_function_with_value_dependent_type_is_refused():
    frame = FRAME[["count"]]
    transformer = FunctionTransformer(lambda rows: rows.clip(upper=99.5)).fit(frame)
    with pytest.raises(veronnx.UnsupportedModel, match="may be floats for other rows"):
        veronnx.to_onnx(transformer, frame)
