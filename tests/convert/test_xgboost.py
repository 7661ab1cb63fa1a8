"""XGBoost's estimators, its bare `Booster` and its model files."""

import json
import pickle

import numpy as np
import onnx
import pandas as pd
import pytest
import scipy.sparse
import xgboost
from conversion import assert_converts, assert_model_matches, run_on_onnxruntime, run_on_veronnx
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from support import IS_FULL_RUN

import veronnx
from veronnx import _native
from veronnx.convert.boosters.adapters import ColumnDescription
from veronnx.convert.boosters.xgboost import describe_columns, load_booster, wrap_booster

SMALL = {"n_estimators": 3, "max_depth": 3, "n_jobs": 1}
SHOPS = [f"shop {index}" for index in range(40)] + ["nan", ""]
FLOORS = [-3, 0, 7, 10**12]


def create_matrix(seed, row_count=60):
    generator = np.random.default_rng(seed)
    matrix = generator.normal(size=(row_count, 3)).round(1).astype(np.float32)
    matrix[generator.random(matrix.shape) < 0.1] = np.nan
    return matrix


def create_frame(seed, row_count=200):
    generator = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "size": create_matrix(seed, row_count)[:, 0] * np.float64(1.1),
            "shop": pd.Categorical(generator.choice([*SHOPS, None], row_count), SHOPS),
            "count": generator.integers(0, 5, row_count),
            "time": generator.integers(1_700_000_000, 1_700_003_000, row_count),
            "floor": pd.Categorical(generator.choice([*FLOORS, None], row_count), FLOORS),
        }
    )


def compute_signal(frame):
    effects = np.sin(frame["shop"].cat.codes * 2.0) + np.cos(frame["floor"].cat.codes * 2.0)
    trend = (frame["time"] - frame["time"].mean()) / 1000
    return (effects + trend + frame["size"].fillna(2) + (frame["count"] == 0)).to_numpy()


def create_targets(signal, kind):
    ranks = signal.argsort().argsort() / len(signal)
    return {
        "real": signal,
        "positive": ranks + 0.1,
        "fraction": ranks,
        "binary": (ranks > 0.7).astype(int),
        "classes": (ranks**2 * 3).astype(int),
        "targets": np.column_stack([signal, 5 - ranks]),
        "labels": np.column_stack([ranks > 0.7, ranks < 0.4, signal > 0]).astype(int),
    }[kind]


ROWS = create_matrix(0)
UNSEEN_ROWS = create_matrix(1)
SIGNAL = np.nan_to_num(ROWS, nan=1.5) @ [1.0, -1.0, 0.5]

#: The kind of targets and the settings of each objective.
OBJECTIVES = [
    ("real", {"objective": "reg:squarederror"}),
    ("real", {"objective": "reg:absoluteerror"}),
    ("real", {"objective": "reg:pseudohubererror"}),
    ("real", {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}),
    ("positive", {"objective": "reg:squaredlogerror"}),
    ("positive", {"objective": "reg:gamma"}),
    ("positive", {"objective": "reg:tweedie"}),
    ("positive", {"objective": "count:poisson"}),
    ("positive", {"objective": "survival:cox"}),
    ("fraction", {"objective": "reg:logistic"}),
    ("fraction", {"objective": "binary:logistic"}),
    ("targets", {}),
    ("binary", {}),
    ("binary", {"objective": "binary:logitraw"}),
    ("binary", {"objective": "binary:hinge"}),
    ("binary", {"objective": "multi:softprob", "num_class": 2}),
    ("binary", {"objective": "multi:softmax", "num_class": 2}),
    ("classes", {}),
    ("classes", {"objective": "multi:softmax"}),
    ("labels", {}),
]


def fit_estimator(kind, rows=ROWS, signal=SIGNAL, **settings):
    is_classifier = kind in ("binary", "classes", "labels")
    estimator_class = xgboost.XGBClassifier if is_classifier else xgboost.XGBRegressor
    return estimator_class(**SMALL | settings).fit(rows, create_targets(signal, kind))


def fit_frame_estimator(frame, kind="real", **settings):
    return fit_estimator(kind, frame, compute_signal(frame), enable_categorical=True, **settings)


def convert_file(source, **options):
    return onnx.load_from_string(_native.convert_booster(source, json.dumps(options)))


def run_file(source, rows, **options):
    session = veronnx.InferenceSession(convert_file(source, **options).SerializeToString())
    return session.run(None, rows)


def save_content(estimator, raw_format="ubj"):
    return bytes(estimator.get_booster().save_raw(raw_format))


@pytest.mark.parametrize(("kind", "settings"), OBJECTIVES[:: 1 if IS_FULL_RUN else 3], ids=str)
def test_to_onnx_objective_matches(kind, settings):
    assert_converts(fit_estimator(kind, **settings), ROWS[:8], UNSEEN_ROWS)


def compute_squared_error_derivatives(targets, margins):
    return margins - targets, np.ones_like(margins)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("classes", {"booster": "dart", "rate_drop": 0.5}),
        ("classes", {"booster": "gblinear", "max_depth": None}),
        ("real", {"booster": "gblinear", "max_depth": None, "missing": 0.5}),
        ("classes", {"multi_strategy": "multi_output_tree"}),
        ("classes", {"num_parallel_tree": 2, "subsample": 0.5}),
        ("real", {"tree_method": "exact", "gamma": 5}),
        ("real", {"gamma": 1e9}),
        ("real", {"n_estimators": 0}),
        ("real", {"missing": 0.1}),
        ("real", {"missing": np.inf}),
        ("real", {"objective": compute_squared_error_derivatives}),
        ("binary", {"base_score": 1e-7}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else value,
)
def test_to_onnx_booster_setting_matches(kind, settings):
    assert_converts(fit_estimator(kind, **settings), ROWS[:8], UNSEEN_ROWS)


def test_to_onnx_random_forest_matches():
    forest = xgboost.XGBRFClassifier(**SMALL).fit(ROWS, create_targets(SIGNAL, "classes"))
    assert_converts(forest, ROWS.astype(np.float64), UNSEEN_ROWS.astype(np.float64) * 1.1)


def test_to_onnx_ranker_ignores_qid_column():
    frame = pd.DataFrame(ROWS, columns=list("abc")).assign(qid=np.arange(len(ROWS)) // 10)
    ranker = xgboost.XGBRanker(**SMALL).fit(frame, create_targets(SIGNAL, "classes"))
    assert_converts(ranker, frame[:8], frame)


def test_early_stopping_applies_to_estimator_and_its_file_only(tmp_path):
    estimator = xgboost.XGBRegressor(**SMALL | {"n_estimators": 9}, early_stopping_rounds=2)
    estimator.fit(ROWS, SIGNAL, eval_set=[(ROWS, -SIGNAL)], verbose=False)
    booster = estimator.get_booster()
    assert estimator.best_iteration + 1 < booster.num_boosted_rounds()

    assert_converts(estimator, ROWS[:8], UNSEEN_ROWS)
    assert_converts(wrap_booster(booster), ROWS[:8], UNSEEN_ROWS)
    for model in (estimator, booster):
        path = tmp_path / "model.json"
        model.save_model(path)
        assert type(load_booster(path)) is type(model)
        assert_model_matches(convert_file(path), wrap_booster(model), UNSEEN_ROWS)


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        ("binary", {"objective": "binary:logistic"}),
        ("labels", {"objective": "binary:logistic"}),
        ("classes", {"objective": "multi:softmax", "num_class": 3}),
        ("positive", {"objective": "survival:aft"}),
        ("real", {"booster": "gblinear"}),
    ],
    ids=str,
)
def test_bare_booster_and_its_file_match(kind, parameters):
    targets = create_targets(SIGNAL, kind)
    matrix = xgboost.DMatrix(ROWS, targets)
    if kind == "positive":
        matrix.set_info(label_lower_bound=targets, label_upper_bound=targets)
    estimator = wrap_booster(xgboost.train(parameters | {"nthread": 1}, matrix, 2))
    assert_converts(estimator, ROWS[:8], UNSEEN_ROWS)
    assert_model_matches(convert_file(save_content(estimator)), estimator, UNSEEN_ROWS)


def test_to_onnx_sparse_input_treats_zero_as_missing():
    rows = np.random.default_rng(0).integers(-1, 3, ROWS.shape)
    encoder = make_column_transformer(
        (OneHotEncoder(), [0, 1]), remainder="passthrough", sparse_threshold=1
    )
    pipeline = make_pipeline(encoder, xgboost.XGBRegressor(**SMALL))
    assert_converts(pipeline.fit(rows, rows @ [1, -2, 3]), rows[:8], rows)


def test_to_onnx_sparse_input_with_explicit_zeros_is_unsupported():
    rows = scipy.sparse.csr_matrix(np.nan_to_num(ROWS))
    rows.data[0] = 0
    with pytest.raises(veronnx.UnsupportedModel, match="explicit zeros"):
        veronnx.to_onnx(fit_estimator("real", rows), rows)


def test_to_onnx_plain_codes_match_for_fractions_and_invalid_codes():
    codes = np.random.default_rng(0).integers(0, 40, (200, 2)).astype(np.float32)
    signal = np.sin(codes[:, 1] * 2) + (codes[:, 1] == 0) + codes[:, 0] / 40
    estimator = fit_estimator(
        "real", codes, signal, feature_types=["q", "c"], enable_categorical=True
    )
    unseen_codes = np.array([*np.arange(-1.5, 42, 0.5), np.nan, 2**24, 2**32, -1e30], np.float32)
    assert_converts(estimator, codes, np.column_stack([unseen_codes[::-1], unseen_codes]))


def test_to_onnx_frame_with_other_category_order_uses_stored_lists():
    frame = create_frame(0)
    reordered_frame = frame.assign(shop=frame["shop"].cat.reorder_categories(SHOPS[::-1]))
    assert_converts(fit_frame_estimator(frame), reordered_frame[:8], create_frame(1))


def test_non_ascii_categories_convert_only_with_rows():
    frame = create_frame(0)
    frame["shop"] = frame["shop"].cat.rename_categories({"shop 30": "Zürich"})
    estimator = fit_frame_estimator(frame)
    assert_converts(estimator, frame[:8], frame)

    document = json.loads(save_content(estimator, "json")) | {"version": [3, 2, 0]}
    with pytest.raises(veronnx.UnsupportedModel, match=r"enc\[1\].*non-ASCII"):
        convert_file(json.dumps(document).encode())


def test_describe_columns_returns_stored_categories():
    columns = describe_columns(fit_frame_estimator(create_frame(0)))
    assert columns[:2] == [ColumnDescription("size"), ColumnDescription("shop", SHOPS, True)]
    assert columns[4] == ColumnDescription("floor", FLOORS)


def test_file_takes_categories_by_name_and_treats_unknown_as_missing():
    frame = create_frame(0)
    estimator = fit_frame_estimator(frame, "binary")
    unknown_frame = frame.assign(shop=frame["shop"].astype(object).fillna("unknown"))
    for rows in (frame, unknown_frame.iloc[:, ::-1]):
        labels, probabilities = run_file(save_content(estimator), rows)
        np.testing.assert_array_equal(labels, estimator.predict(frame))
        np.testing.assert_allclose(probabilities, estimator.predict_proba(frame), atol=1e-6)


def test_file_with_raw_scores_returns_margins():
    estimator = fit_estimator("binary")
    content = save_content(estimator)
    rows = UNSEEN_ROWS.astype(np.float64)
    _, scores = run_file(content, {"X": rows}, raw_scores=True, input_type="float64")
    margins = estimator.predict(rows, output_margin=True)
    np.testing.assert_allclose(scores, np.column_stack([-margins, margins]), atol=1e-6)


@pytest.mark.parametrize("run_model", [run_on_veronnx, run_on_onnxruntime])
def test_write_tree_ensemble_consecutive_sets_keep_targets_and_nan_directions(run_model):
    content = _native.write_tree_ensemble(
        roots=np.array([0]),
        left_children=np.array([1, -1, 3, -1, -1]),
        right_children=np.array([2, -1, 4, -1, -1]),
        features=np.zeros(5, np.int64),
        thresholds=np.zeros(5),
        nan_goes_left=np.array([False, False, True, False, False]),
        category_sets={0: [1], 2: [2]},
        leaf_values=np.array([[0.0, 0], [1, 0], [0, 0], [0, 1], [0, 0]]),
        base_values=[],
        feature_count=1,
        input_type="float64",
    )
    [scores] = run_model(onnx.load_from_string(content), [np.array([[1], [2], [3], [np.nan]])])
    np.testing.assert_array_equal(scores, [[1, 0], [0, 1], [0, 0], [0, 1]])


def draw_settings(generator):
    choices = {
        "booster": ["gbtree", "dart"],
        "grow_policy": ["depthwise", "lossguide"],
        "max_cat_threshold": [2, 64],
        "max_cat_to_onehot": [1, 5, 100],
        "max_delta_step": [0, 0.2],
        "max_depth": [1, 3, 6],
        "missing": [np.nan, np.nan, 0, 2],
        "num_parallel_tree": [1, 2],
        "reg_alpha": [0, 3],
        "subsample": [0.6, 1],
        "tree_method": ["approx", "hist"],
    }
    settings = {name: values[generator.integers(len(values))] for name, values in choices.items()}
    if settings["booster"] == "dart":
        settings["rate_drop"] = 0.5
    return settings


@pytest.mark.parametrize("seed", range(25 if IS_FULL_RUN else 1))
def test_random_settings_match_on_unseen_rows(seed):
    generator = np.random.default_rng(seed)
    kind, objective = OBJECTIVES[generator.integers(len(OBJECTIVES))]
    frame = create_frame(seed)
    estimator = fit_frame_estimator(frame, kind, **draw_settings(generator) | objective)
    assert_converts(estimator, frame[:8], create_frame(seed + 1000))
    assert convert_file(save_content(estimator, "json")) == convert_file(save_content(estimator))


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_file_truncated_names_offset(raw_format):
    content = save_content(fit_frame_estimator(create_frame(0), n_estimators=1), raw_format)
    for length in range(20, len(content), 37):
        with pytest.raises(veronnx.InvalidModel, match=r"byte offset \d+"):
            convert_file(content[:length])


def test_file_with_overlapping_category_segments_names_tree():
    document = json.loads(save_content(fit_frame_estimator(create_frame(0)), "json"))
    tree = document["learner"]["gradient_booster"]["model"]["trees"][1]
    tree["categories_sizes"][0] = len(tree["categories"]) + 1
    with pytest.raises(veronnx.InvalidModel, match=r"trees\[1\]\.categories: the segment"):
        convert_file(json.dumps(document).encode())


def test_file_dump_or_pickle_is_unsupported(tmp_path):
    booster = fit_estimator("real").get_booster()
    for dump_format in ("json", "text"):
        booster.dump_model(tmp_path / "dump", dump_format=dump_format)
        with pytest.raises(veronnx.UnsupportedModel, match="call save_model"):
            convert_file(tmp_path / "dump")
    with pytest.raises(veronnx.UnsupportedModel, match="pickle"):
        convert_file(pickle.dumps(booster))
