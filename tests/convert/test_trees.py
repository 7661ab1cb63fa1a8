"""Conversion of the decision trees of scikit-learn, and of their ensembles."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from conversion import assert_converts, run_on_onnxruntime, run_on_veronnx
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    BaggingClassifier,
    BaggingRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    IsolationForest,
    RandomForestClassifier,
    RandomForestRegressor,
    RandomTreesEmbedding,
)
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)
from support import select_cases

import veronnx

ROWS = np.random.default_rng(0).normal(size=(60, 3))
TEST_ROWS = np.random.default_rng(1).normal(0, 1.5, size=(60, 3))
VALUES = np.exp(ROWS @ [0.5, -0.7, 0.2])
BINARY_LABELS = np.where(VALUES > 1.2, "high", "low")
LABELS = np.digitize(VALUES, [0.7, 1.5]) * 10
DTYPES = select_cases([np.float32], full=[np.float64])
HISTOGRAM_SETTINGS = {"max_iter": 3, "min_samples_leaf": 3}


def fit_clone(estimator, rows, targets=None):
    if targets is None:
        targets = LABELS if is_classifier(estimator) else VALUES
    return clone(estimator).set_params(random_state=0).fit(rows, targets)


def insert_missing_values(rows):
    """The last column stays complete."""
    is_missing = np.random.default_rng(2).random(rows.shape) < [0.2, 0.2, 0]
    return np.where(is_missing, np.nan, rows)


def generate_frame(row_count, cities):
    generator = np.random.default_rng(row_count)
    return pd.DataFrame(
        {
            "size": generator.normal(size=row_count),
            "city": pd.Categorical(generator.choice([*cities, None], row_count)),
            "code": generator.integers(len(cities), size=row_count) * 100,
        }
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "estimator",
    select_cases(
        [
            DecisionTreeRegressor(),
            RandomForestClassifier(2),
            BaggingClassifier(n_estimators=2, max_features=2, bootstrap_features=True),
            HistGradientBoostingClassifier(**HISTOGRAM_SETTINGS),
            RandomTreesEmbedding(2, max_depth=2),
        ],
        full=[
            DecisionTreeClassifier(max_depth=3),
            ExtraTreeClassifier(),
            ExtraTreeRegressor(min_samples_split=100),
            RandomForestRegressor(3),
            ExtraTreesClassifier(3, max_depth=3),
            ExtraTreesRegressor(3),
            BaggingRegressor(n_estimators=3, max_features=2),
            HistGradientBoostingRegressor(loss="poisson", **HISTOGRAM_SETTINGS),
            IsolationForest(n_estimators=4, max_features=2),
        ],
    ),
    ids=str,
)
def test_trees_with_missing_values_match(estimator, dtype):
    rows = insert_missing_values(ROWS).astype(dtype)
    test_rows = insert_missing_values(TEST_ROWS)[:, ::-1].astype(dtype)
    model = assert_converts(fit_clone(estimator, rows), rows, test_rows)
    assert [node.op_type for node in model.graph.node].count("TreeEnsemble") == 1
    for run in (run_on_veronnx, run_on_onnxruntime):
        assert all(len(output) == 0 for output in run(model, [rows[:0]]))


@pytest.mark.parametrize("raw_scores", select_cases([False], full=[True]))
@pytest.mark.parametrize("labels", [BINARY_LABELS, LABELS], ids=["binary", "multiclass"])
@pytest.mark.parametrize(
    "classifier",
    select_cases(
        [
            GradientBoostingClassifier(n_estimators=2),
            AdaBoostClassifier(n_estimators=3),
        ],
        full=[
            GradientBoostingClassifier(n_estimators=2, init="zero"),
            GradientBoostingClassifier(n_estimators=2, init=LogisticRegression()),
            HistGradientBoostingClassifier(**HISTOGRAM_SETTINGS),
            AdaBoostClassifier(DecisionTreeClassifier(), n_estimators=4),
            AdaBoostClassifier(RidgeClassifier(), n_estimators=3),
            BaggingClassifier(LogisticRegression(), 2, max_features=2),
            BaggingClassifier(RidgeClassifier(), 2),
        ],
    ),
    ids=str,
)
def test_ensemble_with_probabilities_or_raw_scores_matches(classifier, labels, raw_scores):
    rows = ROWS.astype(np.float32)
    classifier = fit_clone(classifier, rows, labels)
    assert_converts(classifier, rows, TEST_ROWS.astype(np.float32), raw_scores=raw_scores)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("estimator", "targets"),
    select_cases(
        [
            (AdaBoostRegressor(n_estimators=3), VALUES),
            (RandomForestClassifier(2), np.column_stack([VALUES > 1, LABELS])),
        ],
        full=[
            (GradientBoostingClassifier(loss="exponential", n_estimators=2), BINARY_LABELS),
            (
                GradientBoostingClassifier(
                    loss="exponential", n_estimators=2, init=DummyClassifier()
                ),
                BINARY_LABELS,
            ),
            (GradientBoostingRegressor(loss="quantile", n_estimators=2), VALUES),
            (GradientBoostingRegressor(n_estimators=2, init=Ridge()), VALUES),
            (HistGradientBoostingRegressor(loss="absolute_error", **HISTOGRAM_SETTINGS), VALUES),
            # The trees need two nodes.
            (AdaBoostRegressor(n_estimators=34), VALUES),
            (AdaBoostRegressor(Ridge(), n_estimators=3), VALUES),
            (AdaBoostClassifier(), np.ones(60, int)),
            (BaggingRegressor(Ridge(), 2, max_features=2), VALUES),
            # The samples of the members lack classes.
            (BaggingClassifier(KNeighborsClassifier(1), 3, max_samples=2), LABELS),
            (RandomForestClassifier(2), np.ones(60, int)),
            (RandomForestClassifier(2), BINARY_LABELS),
            (RandomForestClassifier(2, max_depth=2), ROWS > 0),
            (DecisionTreeClassifier(max_depth=2), np.column_stack([LABELS, VALUES > 1])),
            (RandomForestRegressor(2), ROWS[:, :2]),
            (IsolationForest(n_estimators=2, max_samples=1), VALUES),
        ],
    ),
)
def test_ensemble_with_setting_or_targets_matches(estimator, targets, dtype):
    rows = ROWS.astype(dtype)
    assert_converts(fit_clone(estimator, rows, targets), rows, TEST_ROWS.astype(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tree_with_rows_around_float32_rounding_boundaries_matches(dtype):
    tree = fit_clone(ExtraTreeRegressor(), ROWS[:, :1])
    thresholds = tree.tree_.threshold.astype(np.float32)
    adjacent_values = np.stack([np.nextafter(thresholds, limit) for limit in (-9, 9)])
    midpoints = (adjacent_values.astype(np.float64) + thresholds) / 2
    boundary_values = [np.nextafter(midpoints, -9), midpoints, np.nextafter(midpoints, 9)]
    rows = np.vstack([thresholds, adjacent_values, *boundary_values]).reshape(-1, 1).astype(dtype)
    assert_converts(tree, rows[:5], rows)


def test_tree_with_large_integers_matches():
    training_rows = np.array([[2**60], [2**60 + 2**37]])
    tree = DecisionTreeRegressor().fit(training_rows, [1.0, 2.0])
    assert_converts(tree, training_rows, 2**60 + 2**36 + np.array([[-1], [0], [1]]))


def test_forest_with_float64_rows_and_tied_votes_matches_exactly():
    rows = np.random.default_rng(3).integers(4, size=(200, 3)).astype(np.float64)
    labels = np.random.default_rng(4).integers(2, size=200)
    forest = fit_clone(RandomForestClassifier(6), rows, labels)
    assert_converts(forest, rows, rows, tolerance=0)


def test_tree_with_probabilities_that_tie_in_float32_predicts_larger():
    rows = np.zeros((2, 1), np.float32)
    tree = DecisionTreeClassifier().fit(rows, [0, 1], sample_weight=[1, 1 + 1e-12])
    assert_converts(tree, rows, rows)


def test_gradient_boosting_with_margin_of_zero_predicts_second_class():
    rows = np.zeros((2, 1))
    assert_converts(GradientBoostingClassifier(n_estimators=1).fit(rows, [0, 1]), rows, rows)


@pytest.mark.parametrize("dtype", DTYPES)
def test_isolation_forest_with_score_equal_to_offset_predicts_inlier(dtype):
    rows = ROWS[:41].astype(dtype)
    forest = IsolationForest(n_estimators=5, contamination=0.25, random_state=0).fit(rows)
    assert 0 in forest.decision_function(rows)
    assert_converts(forest, rows, rows, score_samples=True)


@pytest.mark.full
@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(2),
        GradientBoostingRegressor(n_estimators=2),
        BaggingRegressor(Ridge(), 2, max_features=2),
    ],
    ids=str,
)
def test_ensemble_with_sparse_rows_matches(estimator):
    rows = scipy.sparse.csr_matrix(np.maximum(ROWS, 0))
    assert_converts(fit_clone(estimator, rows), rows, rows * 1.3)


@pytest.mark.parametrize(
    "categorical_features", select_cases([["city", "code"]], full=["from_dtype"]), ids=str
)
def test_histogram_boosting_with_unseen_categories_matches(categorical_features):
    frame = generate_frame(200, list("abcdef"))
    targets = frame["city"].cat.codes % 3 + frame["code"] % 300 / 100 + frame["size"]
    regressor = HistGradientBoostingRegressor(
        categorical_features=categorical_features, **HISTOGRAM_SETTINGS
    )
    assert_converts(regressor.fit(frame, targets), frame, generate_frame(80, list("bcdefghi")))


@pytest.mark.full
@pytest.mark.parametrize("dtype", DTYPES)
def test_histogram_boosting_with_categorical_mask_matches(dtype):
    rows = insert_missing_values(np.round(ROWS * 2) + 5).astype(dtype)
    classifier = HistGradientBoostingClassifier(
        categorical_features=[False, True, False], **HISTOGRAM_SETTINGS
    )
    test_rows = insert_missing_values(np.round(TEST_ROWS * 4) / 2 + 5).astype(dtype)
    assert_converts(fit_clone(classifier, rows), rows, test_rows)


def test_gradient_boosting_with_random_init_is_refused():
    classifier = GradientBoostingClassifier(
        n_estimators=1, init=DummyClassifier(strategy="stratified")
    )
    with pytest.raises(veronnx.UnsupportedModel, match="strategy='stratified' predicts random"):
        veronnx.to_onnx(fit_clone(classifier, ROWS), ROWS)
