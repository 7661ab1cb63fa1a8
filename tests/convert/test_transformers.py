"""Conversion of the selectors, and of the transformers of numbers other than scalers."""

import numpy as np
import pytest
import scipy.sparse
from conversion import assert_converts
from sklearn import feature_selection, preprocessing
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from support import select_cases

import veronnx
from veronnx.convert.dispatch import register_transformer
from veronnx.convert.steps.preprocessing.inverse import convert_inverse_transformer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def generate_rows(seed, dtype=np.float64):
    """Return a continuous column, one with repeated values and a skewed one."""
    rows = np.random.default_rng(seed).normal(0, 1 + seed, size=(30, 3))
    return np.column_stack([rows[:, 0], rows[:, 1].round(), np.exp(rows[:, 2])]).astype(dtype)


def assert_transformer_converts(transformer, rows, unseen_rows, tolerance):
    transformer = clone(transformer).fit(rows)
    assert_converts(transformer, rows, np.vstack([rows, unseen_rows]), tolerance=tolerance)


@pytest.mark.parametrize("dtype", select_cases([np.float32], full=[np.float64]))
@pytest.mark.parametrize(
    "transformer",
    select_cases(
        [
            preprocessing.KBinsDiscretizer([2, 7, 3], strategy="uniform", dtype=np.float32),
            preprocessing.PolynomialFeatures(3),
            preprocessing.QuantileTransformer(n_quantiles=20),
        ],
        full=[
            preprocessing.Binarizer(threshold=0.1),
            preprocessing.KBinsDiscretizer(encode="ordinal"),
            preprocessing.Normalizer("max"),
            preprocessing.PolynomialFeatures((2, 4), interaction_only=True, include_bias=False),
        ],
    ),
    ids=str,
)
def test_transformer_with_exact_arithmetic_matches_exactly(transformer, dtype):
    assert_transformer_converts(transformer, generate_rows(0, dtype), generate_rows(1, dtype), 0)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), select_cases([(np.float64, 1e-11)], full=[(np.float32, 1e-5)])
)
@pytest.mark.parametrize(
    "transformer",
    select_cases(
        [
            preprocessing.PowerTransformer(),
            preprocessing.QuantileTransformer(n_quantiles=20, output_distribution="normal"),
            preprocessing.SplineTransformer(knots="quantile", n_knots=7),
        ],
        full=[
            preprocessing.Normalizer("l1"),
            preprocessing.Normalizer("l2"),
            preprocessing.SplineTransformer(extrapolation="linear", degree=2, include_bias=False),
            preprocessing.SplineTransformer(extrapolation="continue", sparse_output=True),
            preprocessing.SplineTransformer(extrapolation="periodic"),
        ],
    ),
    ids=str,
)
def test_transformer_with_unseen_range_matches(transformer, dtype, tolerance):
    unseen_rows = np.vstack([generate_rows(1, dtype), np.zeros((1, 3), dtype)])
    assert_transformer_converts(transformer, generate_rows(0, dtype), unseen_rows, tolerance)


@pytest.mark.full
@pytest.mark.parametrize(
    "transformer",
    [
        preprocessing.PowerTransformer("box-cox", standardize=False),
        preprocessing.QuantileTransformer(n_quantiles=9, output_distribution="normal"),
        preprocessing.SplineTransformer(handle_missing="zeros"),
    ],
    ids=str,
)
def test_transformer_with_missing_values_matches(transformer):
    rows = np.abs(generate_rows(0)) + 0.5
    rows[::5, 1] = np.nan
    assert_transformer_converts(transformer, rows, rows[:, ::-1], 1e-11)


@pytest.mark.full
@pytest.mark.parametrize(
    "transformer",
    [
        preprocessing.KBinsDiscretizer(),
        preprocessing.PowerTransformer(),
        preprocessing.QuantileTransformer(n_quantiles=9),
        preprocessing.SplineTransformer(),
    ],
    ids=str,
)
def test_transformer_with_constant_column_matches(transformer):
    rows = generate_rows(0) * [1, 0, 1]
    assert_transformer_converts(transformer, rows, generate_rows(1), 1e-11)


@pytest.mark.full
@pytest.mark.parametrize(
    "transformer",
    [
        preprocessing.Normalizer(),
        preprocessing.PolynomialFeatures(3),
        preprocessing.QuantileTransformer(n_quantiles=9, output_distribution="normal"),
    ],
    ids=str,
)
def test_transformer_with_sparse_rows_matches(transformer):
    rows = scipy.sparse.csr_matrix(np.maximum(generate_rows(0), 0))
    assert_converts(clone(transformer).fit(rows), rows, rows * 1.5, tolerance=1e-11)


def test_spline_transformer_with_linear_extrapolation_of_degree_one_is_refused():
    rows = generate_rows(0)
    transformer = preprocessing.SplineTransformer(degree=1, extrapolation="linear").fit(rows)
    with pytest.raises(veronnx.UnsupportedModel, match="supports only one column"):
        veronnx.to_onnx(transformer, rows)


@pytest.mark.parametrize(
    "selector",
    select_cases(
        [feature_selection.VarianceThreshold(1)],
        full=[feature_selection.RFE(LinearRegression(), n_features_to_select=2)],
    ),
    ids=str,
)
def test_selector_with_floats_matches(selector):
    rows = generate_rows(0)
    selector = clone(selector).fit(rows, rows[:, 0] + rows[:, 2])
    assert_converts(selector, rows, generate_rows(1), tolerance=0)


@pytest.mark.parametrize(
    "labels", select_cases([["b", "a", "c"]], full=[[7, -1, 3], [2.0, 5.0, 1.0], [True, False]])
)
@pytest.mark.parametrize(
    "transformer",
    [preprocessing.LabelEncoder(), preprocessing.LabelBinarizer(neg_label=-1, pos_label=0)],
    ids=str,
)
def test_label_transformer_with_each_label_type_matches(transformer, labels):
    labels = np.array(labels, object if isinstance(labels[0], str) else None)
    assert_converts(clone(transformer).fit(labels), labels, labels[::-1], tolerance=0)


class InverseTransformer(TransformerMixin, BaseEstimator):
    """Exposes the `inverse_transform` of a transformer as `transform`."""

    def __init__(self, transformer):
        self.transformer = transformer

    def fit(self, rows):
        self.transformer_ = clone(self.transformer).fit(rows)
        return self

    def transform(self, rows):
        return self.transformer_.inverse_transform(rows)


@register_transformer(InverseTransformer)
def convert_inverse(step, table):
    return convert_inverse_transformer(step.transformer_, table).blocks


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("dtype", "tolerance"), select_cases([(np.float64, 1e-11)], full=[(np.float32, 1e-5)])
)
@pytest.mark.parametrize(
    "transformer",
    select_cases(
        [
            preprocessing.PowerTransformer(),
            preprocessing.QuantileTransformer(n_quantiles=9, output_distribution="normal"),
        ],
        full=[
            make_pipeline(preprocessing.MinMaxScaler(), preprocessing.RobustScaler()),
            preprocessing.FunctionTransformer(np.log1p, np.expm1),
            preprocessing.PowerTransformer("box-cox"),
            preprocessing.QuantileTransformer(n_quantiles=9),
        ],
    ),
    ids=str,
)
def test_inverse_transform_with_unseen_range_matches(transformer, dtype, tolerance):
    inverse = InverseTransformer(transformer).fit(np.abs(generate_rows(0, dtype)) + 0.5)
    assert_converts(inverse, generate_rows(0, dtype), generate_rows(1, dtype), tolerance=tolerance)


def test_label_encoder_with_fixed_width_classes_truncates_longer_labels():
    labels = np.array(["a", "b.", "cé", "d("])
    encoder = preprocessing.LabelEncoder().fit(labels)
    assert_converts(encoder, labels, np.array(["a", "b.x", "cé\n", "d(((", "cé"]), tolerance=0)
