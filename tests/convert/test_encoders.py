"""Conversion of OneHotEncoder, OrdinalEncoder and TargetEncoder."""

import numpy as np
import pandas as pd
import pytest
from conversion import assert_converts, run_on_veronnx
from sklearn.base import clone
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder
from support import select_cases

import veronnx

pytestmark = pytest.mark.filterwarnings("ignore:Found unknown categories")

#: The number of training rows for each of the four values of a column.
COUNTS = [6, 4, 1, 1]


def build_frame(indices):
    """Return a row for each index. Index 3 is a missing value, and 4 is unseen."""
    frame = pd.DataFrame(
        {
            "text": pd.Series(["b", "nan", "", None, "new"], dtype="str"),
            "none": pd.Series(["b", "a", "c", None, "new"], dtype=object),
            "category": pd.Categorical(["z", "y", "x", None, "new"]),
            "integer": [2**60, 2**60 + 1, -3, 0, 2**60 + 2],
            "float64": [0.0, 0.5, 1e300, np.nan, 0.25],
            "float32": np.array([0.1, 1.5, 1, np.nan, 1.25], np.float32),
            "nullable": pd.array([5, 3, 1, None, 2], "Int64"),
            "coded": pd.Categorical([10, 30, 20, None, 40]),
            "boolean": [True, False, True, True, False],
        }
    )
    return frame.iloc[indices].reset_index(drop=True)


TRAINING_FRAME = build_frame(np.repeat(np.arange(4), COUNTS))
UNSEEN_FRAME = build_frame(np.arange(5))


@pytest.mark.parametrize(
    "encoder",
    select_cases(
        [
            OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=3, drop="if_binary"),
            OrdinalEncoder(
                handle_unknown="use_encoded_value",
                unknown_value=-1,
                encoded_missing_value=-2,
                min_frequency=5,
                dtype=np.int32,
            ),
        ],
        full=[
            OneHotEncoder(handle_unknown="ignore"),
            OneHotEncoder(handle_unknown="ignore", drop="first", dtype=np.float32, min_frequency=2),
            OneHotEncoder(
                handle_unknown="warn", max_categories=4, sparse_output=False, dtype=np.int8
            ),
            OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan),
            OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=9, dtype=np.float32),
        ],
    ),
    ids=str,
)
def test_encoder_with_unknown_and_missing_values_matches(encoder):
    assert_converts(clone(encoder).fit(TRAINING_FRAME), TRAINING_FRAME, UNSEEN_FRAME, tolerance=0)


@pytest.mark.full
@pytest.mark.parametrize("target", [[0, 1] * 6, ["a", "b", "c"] * 4, np.linspace(0, 1, 12)])
def test_target_encoder_with_each_target_type_matches(target):
    encoder = TargetEncoder().fit(TRAINING_FRAME, target)
    assert_converts(encoder, TRAINING_FRAME, UNSEEN_FRAME, tolerance=0)


@pytest.mark.parametrize("encoder_class", [OneHotEncoder, OrdinalEncoder])
def test_encoder_with_negative_zero_selects_category_zero(encoder_class):
    rows = np.array([[0.0, 2], [1.5, 3]])
    assert_converts(encoder_class().fit(rows), rows, np.array([[-0.0, 3]]), tolerance=0)


@pytest.mark.full
def test_one_hot_encoder_with_thousands_of_categories_has_linear_size():
    rows = np.array([[f"c{index}"] for index in range(3000)], object)
    encoder = OneHotEncoder(handle_unknown="ignore").fit(rows)
    model = assert_converts(encoder, rows[:2], rows[-2:], tolerance=0)
    assert model.ByteSize() < 20 * len(rows)


def test_one_hot_encoder_with_unknown_category_raises_at_run_time():
    rows = np.array([["a"], ["b"]], object)
    model = veronnx.to_onnx(OneHotEncoder().fit(rows), rows)
    with pytest.raises(veronnx.Error, match="'c' is not a known category"):
        run_on_veronnx(model, [np.array([["c"]], object)])


def test_encoder_with_none_and_nan_categories_is_refused():
    rows = np.array([["a"], [None], [np.nan]], object)
    with pytest.raises(veronnx.UnsupportedModel, match="None and NaN have different results"):
        veronnx.to_onnx(OrdinalEncoder().fit(rows), rows)


def test_encoder_with_none_in_mixed_object_array_selects_its_category():
    rows = np.array([["a", 1], [None, 2]], object)
    model = veronnx.to_onnx(OrdinalEncoder().fit(rows), rows)
    (codes,) = run_on_veronnx(model, [np.array([["nan"]], object), np.array([[2.0]])])
    assert codes.tolist() == [[1, 1]]
