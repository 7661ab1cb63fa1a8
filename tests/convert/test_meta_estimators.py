"""Converters of the estimators that wrap or combine other estimators."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from conversion import assert_converts, assert_model_matches, run_on_onnxruntime, run_on_veronnx
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import (
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import RFE, RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import (
    LogisticRegression,
    RANSACRegressor,
    Ridge,
    RidgeClassifier,
)
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    HalvingGridSearchCV,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier, OutputCodeClassifier
from sklearn.multioutput import (
    ClassifierChain,
    MultiOutputClassifier,
    MultiOutputRegressor,
    RegressorChain,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, StandardScaler
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from support import select_cases
from xgboost import XGBClassifier

import veronnx

pytestmark = pytest.mark.filterwarnings("ignore:Label .* is present in all training examples")

RNG = np.random.default_rng(0)
ROWS, UNSEEN_ROWS = RNG.normal(size=(2, 60, 3))
SIGNALS = ROWS + RNG.normal(size=ROWS.shape)
TARGETS = {
    "binary": np.where(SIGNALS[:, 0] > 0, "yes", "no"),
    "multiclass": SIGNALS.argmax(axis=1) * 10 + 5,
    "unlabeled": np.where(SIGNALS[:, 1] > 1, -1, SIGNALS[:, 0] > 0),
    "four_classes": (SIGNALS[:, :2] > 0) @ [1, 2],
    "multilabel": (SIGNALS > 0).astype(np.int64),
    "constant_label": ([0, -np.inf, 0] < SIGNALS).astype(np.int64),
    "multioutput": np.column_stack([SIGNALS.argmax(axis=1), (SIGNALS[:, 0] > 0) * 7]),
    "regression": np.exp(SIGNALS[:, 0]),
    "two_targets": np.exp(SIGNALS[:, :2]),
}

LOGISTIC = LogisticRegression()
TREE = DecisionTreeClassifier(max_depth=3, random_state=0)
CLASSIFIERS = [("logistic", LOGISTIC), ("dropped", "drop"), ("tree", TREE)]
REGRESSORS = [("ridge", Ridge()), ("tree", DecisionTreeRegressor(max_depth=2, random_state=0))]
SEARCH_GRID = {"alpha": [0.1, 10]}

CASES = select_cases(
    [
        (RandomizedSearchCV(Ridge(), SEARCH_GRID, n_iter=1, cv=2, random_state=0), "regression"),
        (VotingClassifier(CLASSIFIERS, weights=[0.3, 5, 0.4]), "binary"),
        (StackingClassifier(CLASSIFIERS, cv=2, passthrough=True), "multiclass"),
        (FixedThresholdClassifier(TREE, threshold=1.0, pos_label="no"), "binary"),
        (OneVsRestClassifier(LOGISTIC), "constant_label"),
        (OneVsOneClassifier(RidgeClassifier()), "binary"),
        (OutputCodeClassifier(RidgeClassifier(), random_state=0), "multiclass"),
        (MultiOutputClassifier(LOGISTIC), "multioutput"),
        (ClassifierChain(LOGISTIC, order=[2, 0, 1]), "multilabel"),
        (DummyClassifier(strategy="constant", constant="no"), "binary"),
        (CalibratedClassifierCV(TREE, method="isotonic", cv=2), "binary"),
        (CalibratedClassifierCV(RidgeClassifier(), method="temperature", cv=2), "binary"),
        (TransformedTargetRegressor(Ridge(), func=np.log1p, inverse_func=np.expm1), "regression"),
    ],
    full=[
        (GridSearchCV(RidgeClassifier(), SEARCH_GRID, cv=2), "multiclass"),
        (HalvingGridSearchCV(Ridge(), SEARCH_GRID, cv=2, random_state=0), "regression"),
        (make_pipeline(GridSearchCV(PCA(), {"n_components": [2]}, cv=2), Ridge()), "regression"),
        (SelfTrainingClassifier(LOGISTIC), "unlabeled"),
        (RANSACRegressor(max_trials=2, random_state=0), "two_targets"),
        (VotingRegressor([("rfe", RFE(Ridge())), ("rfecv", RFECV(Ridge(), cv=2))]), "regression"),
        (VotingClassifier(CLASSIFIERS), "multiclass"),
        (VotingClassifier(CLASSIFIERS, voting="soft", weights=[2, 5, 1]), "multiclass"),
        (make_pipeline(VotingClassifier(CLASSIFIERS, voting="soft"), LOGISTIC), "binary"),
        (make_pipeline(VotingClassifier(CLASSIFIERS), TREE), "multiclass"),
        (VotingRegressor(REGRESSORS, weights=[1, 3]), "regression"),
        (StackingClassifier(CLASSIFIERS, cv=2), "binary"),
        (StackingClassifier(CLASSIFIERS, cv=2, stack_method="predict"), "multiclass"),
        (StackingClassifier([("ridge", RidgeClassifier())], RidgeClassifier(), cv=2), "binary"),
        (StackingClassifier([("tree", TREE)], MultiOutputClassifier(LOGISTIC), cv=2), "multilabel"),
        (StackingRegressor(REGRESSORS, cv=2, passthrough=True), "regression"),
        (FixedThresholdClassifier(LOGISTIC, threshold=0.3), "binary"),
        (FixedThresholdClassifier(RidgeClassifier(), pos_label="no"), "binary"),
        (TunedThresholdClassifierCV(LOGISTIC, cv=2, thresholds=5), "binary"),
        (
            TunedThresholdClassifierCV(
                LOGISTIC,
                scoring=make_scorer(f1_score, pos_label="no"),
                response_method="decision_function",
                cv=2,
                thresholds=5,
            ),
            "binary",
        ),
        (OneVsRestClassifier(LOGISTIC), "binary"),
        (OneVsRestClassifier(TREE), "multiclass"),
        (OneVsRestClassifier(Ridge()), "multiclass"),
        (OneVsRestClassifier(RidgeClassifier()), "multilabel"),
        (OneVsOneClassifier(TREE), "four_classes"),
        (OutputCodeClassifier(TREE, random_state=1), "multiclass"),
        (MultiOutputRegressor(Ridge()), "two_targets"),
        (ClassifierChain(LOGISTIC, chain_method="predict_log_proba"), "multilabel"),
        (ClassifierChain(RidgeClassifier(), chain_method="decision_function"), "multilabel"),
        (RegressorChain(Ridge(), order=[1, 0]), "two_targets"),
        (DummyClassifier(), "multiclass"),
        (DummyClassifier(strategy="most_frequent"), "multioutput"),
        (DummyRegressor(strategy="median"), "two_targets"),
        (CalibratedClassifierCV(RidgeClassifier(), cv=2), "binary"),
        (CalibratedClassifierCV(TREE, cv=2, ensemble=False), "multiclass"),
        (CalibratedClassifierCV(SVC(decision_function_shape="ovo"), cv=2), "four_classes"),
        (CalibratedClassifierCV(RidgeClassifier(), method="isotonic", cv=2), "multiclass"),
        (CalibratedClassifierCV(TREE, method="temperature", cv=2), "binary"),
        (CalibratedClassifierCV(RidgeClassifier(), method="temperature", cv=2), "multiclass"),
        (TransformedTargetRegressor(Ridge(), transformer=StandardScaler()), "two_targets"),
        (
            TransformedTargetRegressor(Ridge(), transformer=QuantileTransformer(n_quantiles=9)),
            "regression",
        ),
    ],
)


def format_case_id(parameter):
    return parameter if isinstance(parameter, str) else type(parameter).__name__


@pytest.mark.parametrize(
    "dtype", [np.float64, pytest.param(np.float32, marks=pytest.mark.full)], ids=["f64", "f32"]
)
@pytest.mark.parametrize(("estimator", "target_name"), CASES, ids=format_case_id)
def test_meta_estimator_on_unseen_rows_matches(estimator, target_name, dtype):
    rows = ROWS.astype(dtype)
    estimator = clone(estimator).fit(rows, TARGETS[target_name])

    model = assert_converts(estimator, rows[:8], UNSEEN_ROWS.astype(dtype))

    for run_model in (run_on_veronnx, run_on_onnxruntime):
        assert len(run_model(model, [rows[:0]])[0]) == 0
        assert len(run_model(model, [rows[:1]])[0]) == 1


@pytest.mark.parametrize(
    "wrap_member",
    select_cases(
        [lambda member: VotingClassifier([("member", member)], voting="soft")],
        full=[
            lambda member: StackingClassifier([("member", member)], cv=2),
            lambda member: CalibratedClassifierCV(member, method="isotonic", cv=2),
            lambda member: TunedThresholdClassifierCV(member, cv=2),
            OneVsRestClassifier,
        ],
    ),
)
@pytest.mark.parametrize(
    "classifier",
    select_cases([LOGISTIC], full=[XGBClassifier(n_estimators=3, n_jobs=1)]),
    ids=format_case_id,
)
def test_member_on_data_frame_with_strings_matches(wrap_member, classifier):
    frame = pd.DataFrame({"size": ROWS[:, 0], "color": np.where(ROWS[:, 1] > 0, "red", "blue")})
    encoder = OneHotEncoder(handle_unknown="ignore")
    columns = make_column_transformer((encoder, ["color"]), remainder="passthrough")
    estimator = wrap_member(make_pipeline(columns, classifier)).fit(
        frame, TARGETS["multilabel"][:, 0]
    )

    assert_converts(estimator, frame, frame.replace("red", "green"))


@pytest.mark.full
def test_frozen_estimators_in_pipeline_match():
    scaler = StandardScaler().fit(UNSEEN_ROWS)
    classifier = clone(LOGISTIC).fit(ROWS, TARGETS["binary"])
    calibrated = CalibratedClassifierCV(FrozenEstimator(classifier), cv=2)
    pipeline = make_pipeline(FrozenEstimator(scaler), calibrated).fit(ROWS, TARGETS["binary"])

    assert_converts(pipeline, ROWS, UNSEEN_ROWS)


@pytest.mark.full
def test_calibration_with_class_absent_from_fold_matches():
    labels = TARGETS["four_classes"]
    split = (np.flatnonzero(labels != 1), np.arange(len(labels)))
    classifier = CalibratedClassifierCV(LOGISTIC, cv=[split]).fit(ROWS, labels)

    assert_converts(classifier, ROWS, UNSEEN_ROWS)


@pytest.mark.full
def test_one_vs_one_with_precomputed_kernel_matches():
    kernel = ROWS @ ROWS.T
    classifier = OneVsOneClassifier(SVC(kernel="precomputed")).fit(kernel, TARGETS["multiclass"])

    assert_converts(classifier, kernel[:4], UNSEEN_ROWS @ ROWS.T)


@pytest.mark.full
def test_chain_on_sparse_rows_matches():
    rows = scipy.sparse.csr_array(np.maximum(ROWS, 0))
    chain = RegressorChain(Ridge()).fit(rows, TARGETS["two_targets"])

    assert_converts(chain, rows, scipy.sparse.csr_array(np.maximum(UNSEEN_ROWS, 0)))


@pytest.mark.parametrize("out_of_bounds", ["clip", "nan"])
def test_isotonic_regression_outside_training_range_matches(out_of_bounds):
    regression = IsotonicRegression(out_of_bounds=out_of_bounds).fit(ROWS[:, 0], SIGNALS[:, 0])

    model = assert_converts(regression, ROWS[:, 0], 3 * UNSEEN_ROWS[:, 0])

    assert_model_matches(model, regression, regression.X_thresholds_)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (DummyClassifier(strategy="stratified"), "strategy='stratified' predicts random labels"),
        (DummyClassifier(strategy="uniform"), "strategy='uniform' predicts random labels"),
        (GridSearchCV(RidgeClassifier(), SEARCH_GRID, cv=2, refit=False), "refit=False leaves"),
        (
            VotingClassifier([("random", DummyClassifier(strategy="uniform"))]),
            r"cannot convert DummyClassifier\(strategy='uniform'\)",
        ),
    ],
)
def test_unsupported_setting_raises_error_that_names_it(estimator, message):
    estimator = clone(estimator).fit(ROWS, TARGETS["binary"])

    with pytest.raises(veronnx.UnsupportedModel, match=message):
        veronnx.to_onnx(estimator, ROWS)
