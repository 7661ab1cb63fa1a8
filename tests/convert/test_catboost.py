"""CatBoost's estimators and model files, compared with the library on unseen rows."""

import json

import numpy as np
import onnx
import pandas as pd
import pytest
from catboost import (
    CatBoost,
    CatBoostClassifier,
    CatBoostRanker,
    CatBoostRegressor,
    Pool,
    sum_models,
)
from conversion import assert_converts, assert_model_matches, run_on_veronnx
from support import IS_FULL_RUN

import veronnx
from veronnx import _native
from veronnx.errors import InvalidModel, UnsupportedModel

CATEGORICAL_COLUMNS = ["town", "size", "shop", "flag"]
BASE_SETTINGS = {
    "iterations": 6,
    "depth": 3,
    "learning_rate": 0.5,
    "thread_count": 1,
    "allow_writing_files": False,
    "logging_level": "Silent",
}
#: CatBoost combines features only from 200 iterations on, unless `max_ctr_complexity` is set.
COMBINATION_SETTINGS = {"iterations": 12, "depth": 4, "max_ctr_complexity": 4, "model_size_reg": 0}
CTR_TYPES = ["Borders", "Buckets", "BinarizedTargetMeanValue", "Counter"]


def generate_table(seed, row_count=120, category_count=6):
    """Return a table whose categories are a superset of those of a smaller `category_count`."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(category_count, size=(3, row_count))
    return pd.DataFrame(
        {
            "price": np.where(rng.random(row_count) < 0.2, np.nan, rng.normal(size=row_count)),
            "town": ["Zürich " * 3 * code for code in codes[0]],
            "count": rng.integers(5, size=row_count),
            "size": pd.Categorical([f"size {code}" for code in codes[1]]),
            "time": 1_700_000_000 + rng.integers(2000, size=row_count),
            "shop": codes[2] * 1_000_003 - 7,
            "flag": rng.random(row_count) < 0.5,
        }
    )


TABLE = generate_table(0)
UNSEEN_TABLE = generate_table(1, category_count=8)
NUMBER_COLUMNS = TABLE.columns.drop(CATEGORICAL_COLUMNS)
#: Depends on interactions between categories, numbers and the flag.
TARGET = (
    (TABLE["town"].str.len() % 2) * (TABLE["price"].fillna(2) + TABLE["flag"])
    + (TABLE["size"].cat.codes + TABLE["shop"]) % 3
    + (TABLE["time"] > 1_700_001_000)
).to_numpy(float)
CLASSES = np.digitize(TARGET, [1, 2.5])
POSITIVE_TARGET = np.exp(TARGET / 4)
TWO_TARGETS = np.column_stack([TARGET, TABLE["shop"] % 4])


def fit_model(model_class, targets, table=TABLE, **settings):
    categorical_columns = [name for name in CATEGORICAL_COLUMNS if name in table]
    group_ids = np.arange(len(table)) // 10 if model_class is CatBoostRanker else None
    settings = BASE_SETTINGS | settings
    model = CatBoost(settings) if model_class is CatBoost else model_class(**settings)
    return model.fit(Pool(table, targets, cat_features=categorical_columns, group_id=group_ids))


def convert_file(path, **options):
    return onnx.load_from_string(_native.convert_booster(path, json.dumps(options)))


def save_model(model, directory, file_format="cbm", **options):
    path = directory / f"model.{file_format}"
    model.save_model(path, format=file_format, **options)
    return path


def list_domains(model):
    return {node.domain for node in model.graph.node}


def assert_file_matches(estimator, directory, file_format="cbm", rows=UNSEEN_TABLE):
    model = convert_file(save_model(estimator, directory, file_format))
    assert_model_matches(model, estimator, rows, portable=False)


def assert_conversions_match(estimator, directory, *, file_formats=("cbm", "json")):
    """Check the file formats and `to_onnx`. A default run checks only the first format."""
    for file_format in file_formats if IS_FULL_RUN else file_formats[:1]:
        assert_file_matches(estimator, directory, file_format)
    if IS_FULL_RUN:
        assert_converts(estimator, TABLE, UNSEEN_TABLE)


@pytest.mark.parametrize(
    ("model_class", "loss", "targets"),
    [
        (CatBoostRegressor, "RMSE", TARGET),
        (CatBoostRegressor, "Poisson", POSITIVE_TARGET),
        (CatBoostRegressor, "Tweedie:variance_power=1.5", POSITIVE_TARGET),
        (CatBoostRegressor, "RMSEWithUncertainty", TARGET),
        (CatBoostRegressor, "MultiRMSE", TWO_TARGETS),
        (CatBoostRegressor, "MultiQuantile:alpha=0.1,0.5,0.9", TARGET),
        (CatBoostRegressor, "Cox", POSITIVE_TARGET),
        (CatBoostRegressor, "SurvivalAft", np.column_stack([POSITIVE_TARGET, POSITIVE_TARGET + 1])),
        (CatBoostRanker, "YetiRank", CLASSES),
        (CatBoostClassifier, "Logloss", CLASSES > 0),
        (CatBoostClassifier, "Logloss", np.where(CLASSES > 0, 1.0, 4.0)),
        (CatBoostClassifier, "CrossEntropy", CLASSES / 2),
        (CatBoostClassifier, "MultiClass", np.array(["low", "mid", "high"])[CLASSES]),
        (CatBoostClassifier, "MultiClassOneVsAll", CLASSES * 3 - 1),
        (CatBoostClassifier, "MultiLogloss", pd.DataFrame(TWO_TARGETS > 1.5, columns=["a", "b"])),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_loss_matches_default_prediction(model_class, loss, targets, tmp_path):
    estimator = fit_model(model_class, targets, loss_function=loss)
    file_formats = ("cbm", "json") if targets.ndim == 1 else ("cbm",)
    assert_conversions_match(estimator, tmp_path, file_formats=file_formats)


@pytest.mark.parametrize(
    ("targets", "settings", "setting_text"),
    [
        (TWO_TARGETS, {"loss_function": "MultiRMSE"}, "loss_function='MultiRMSE'"),
        (TARGET, {"simple_ctr": ["Borders", "Borders:TargetBorderCount=3"]}, "type Borders"),
    ],
)
def test_json_file_with_ambiguous_ctr_tables_is_refused(targets, settings, setting_text, tmp_path):
    estimator = fit_model(CatBoostRegressor, targets, **settings)
    assert_file_matches(estimator, tmp_path)
    with pytest.raises(UnsupportedModel, match=f"{setting_text}.*format='cbm'"):
        convert_file(save_model(estimator, tmp_path, "json"))


@pytest.mark.parametrize("loss", ["Poisson", pytest.param("MultiClass", marks=pytest.mark.full)])
def test_base_class_predicts_raw_scores(loss):
    assert_converts(fit_model(CatBoost, CLASSES, loss_function=loss), TABLE, UNSEEN_TABLE)


@pytest.mark.parametrize(
    ("targets", "settings"),
    [
        (CLASSES * 2, {"classes_count": 6}),
        (np.array(["x", "y", "z"])[CLASSES], {"class_names": ["z", "absent", "x", "y"]}),
    ],
)
def test_declared_class_without_rows_has_probability_zero(targets, settings, tmp_path):
    estimator = fit_model(CatBoostClassifier, targets, loss_function="MultiClass", **settings)
    assert_file_matches(estimator, tmp_path)


@pytest.mark.parametrize(
    ("loss", "targets"), [("Logloss", CLASSES > 0), ("MultiLogloss", TWO_TARGETS > 1.5)]
)
def test_stored_threshold_and_scale_change_labels(loss, targets, tmp_path):
    estimator = fit_model(CatBoostClassifier, targets, loss_function=loss)
    estimator.set_probability_threshold(0.8)
    estimator.set_scale_and_bias(1.5, [0.25] * targets.ndim)
    assert_conversions_match(estimator, tmp_path, file_formats=["cbm"])


@pytest.mark.parametrize("ctr_type", CTR_TYPES)
def test_ctr_type_with_combinations_matches(ctr_type, tmp_path):
    border_count = "" if ctr_type == "Counter" else ":TargetBorderCount=3"
    description = f"{ctr_type}{border_count}:Prior=0.3/1:Prior=-1/1:CtrBorderCount=40"
    estimator = fit_model(
        CatBoostRegressor,
        TARGET,
        simple_ctr=description,
        combinations_ctr=description,
        nan_mode="Max",
        **COMBINATION_SETTINGS,
    )
    assert_conversions_match(estimator, tmp_path)


@pytest.mark.parametrize(
    ("cpu_type", "gpu_type"),
    [("BinarizedTargetMeanValue", "FloatTargetMeanValue"), ("Counter", "FeatureFreq")],
)
def test_ctr_type_of_gpu_training_matches(cpu_type, gpu_type, tmp_path):
    estimator = fit_model(CatBoostRegressor, TARGET, simple_ctr=cpu_type, model_size_reg=0, depth=6)
    path = save_model(estimator, tmp_path, "json")
    text = json.dumps(json.loads(path.read_text()) | {"model_info": {}})
    assert cpu_type in text
    path.write_text(text.replace(cpu_type, gpu_type))
    assert_conversions_match(CatBoost().load_model(path, "json"), tmp_path)


def test_combination_with_float_and_one_hot_splits_matches(tmp_path):
    settings = COMBINATION_SETTINGS | {"iterations": 30, "nan_mode": "Max"}
    estimator = fit_model(CatBoostRegressor, TARGET, **settings)
    ctrs = json.loads(save_model(estimator, tmp_path, "json").read_text())["features_info"]["ctrs"]
    kinds = {element["combination_element"] for ctr in ctrs for element in ctr["elements"]}
    assert kinds == {"cat_feature_value", "float_feature", "cat_feature_exact_value"}
    assert_converts(estimator, TABLE, UNSEEN_TABLE)
    assert_file_matches(estimator, tmp_path, "json")


def draw_settings(rng):
    def choose(*choices):
        return choices[rng.integers(len(choices))]

    return {
        "iterations": choose(1, 8, 20),
        "depth": choose(1, 4, 6),
        "grow_policy": choose("SymmetricTree", "SymmetricTree", "Depthwise", "Lossguide"),
        "nan_mode": choose("Min", "Max"),
        "one_hot_max_size": choose(0, 2, 10),
        "max_ctr_complexity": choose(1, 2, 4),
        "model_size_reg": choose(0, 0.5),
        "border_count": choose(3, 254, 1000),
        "simple_ctr": choose(None, ["Buckets", "Counter"], ["Borders:Prior=2/1"]),
        "ctr_leaf_count_limit": choose(None, None, 4),
        "ignored_features": choose(None, ["count", "size"]),
        "random_seed": int(rng.integers(1000)),
    }


@pytest.mark.filterwarnings("ignore:the model needs ai.veronnx")
@pytest.mark.parametrize("seed", range(45 if IS_FULL_RUN else 3))
def test_random_settings_match_on_unseen_rows(seed, tmp_path):
    rng = np.random.default_rng(seed)
    tasks = [
        (CatBoostRegressor, TARGET),
        (CatBoostClassifier, CLASSES > 0),
        (CatBoostClassifier, CLASSES),
    ]
    settings = {name: value for name, value in draw_settings(rng).items() if value is not None}
    estimator = fit_model(*tasks[seed % len(tasks)], **settings)
    # Truncated CTR tables may not show that the rows have all categories.
    is_portable = "ctr_leaf_count_limit" not in settings
    assert_converts(
        estimator, TABLE, generate_table(seed + 1, category_count=9), portable=is_portable
    )

    # Two scores of a single tree can be equal in float32, and still decide a label in float64.
    path = save_model(estimator, tmp_path, "json" if seed % 2 else "cbm")
    model = convert_file(path, input_type="float64")
    assert_model_matches(model, estimator, UNSEEN_TABLE, portable=False)


@pytest.mark.parametrize(
    ("grow_policy", "dtype"),
    [("SymmetricTree", np.float64), ("Depthwise", np.float32), ("Lossguide", np.float64)],
)
def test_matrix_next_to_borders_takes_same_path(grow_policy, dtype):
    rows = TABLE[NUMBER_COLUMNS].to_numpy(dtype)
    estimator = CatBoostRegressor(**BASE_SETTINGS, grow_policy=grow_policy).fit(rows, TARGET)
    # A float32 has a spacing of 128 here, so these times include every rounding tie.
    unseen_rows = rows[np.arange(2000) % len(rows)]
    unseen_rows[:, -1] = 1_700_000_000 + np.arange(2000)
    model = assert_converts(estimator, rows, unseen_rows, tolerance=1e-6)
    assert [node.op_type for node in model.graph.node] == ["TreeEnsemble"]
    assert run_on_veronnx(model, [rows])[0].dtype == dtype


def test_rows_without_every_category_need_own_operator():
    estimator = fit_model(CatBoostRegressor, TARGET, **COMBINATION_SETTINGS)
    rows = TABLE.head(2)
    with pytest.warns(UserWarning, match="ai.veronnx.CatBoostHash"):
        assert_converts(estimator, rows, UNSEEN_TABLE, portable=False)
    with pytest.raises(UnsupportedModel, match="portable=True"):
        veronnx.to_onnx(estimator, rows, portable=True)


def test_json_file_with_category_texts_is_portable(tmp_path):
    estimator = fit_model(CatBoostRegressor, TARGET, **COMBINATION_SETTINGS)
    pool = Pool(TABLE, cat_features=CATEGORICAL_COLUMNS)
    model = convert_file(save_model(estimator, tmp_path, "json", pool=pool))
    assert "ai.veronnx" not in list_domains(model)
    assert_model_matches(model, estimator, UNSEEN_TABLE)


@pytest.mark.filterwarnings("ignore:the model needs ai.veronnx")
@pytest.mark.parametrize(
    ("model_class", "loss", "file_format"),
    [
        (CatBoostClassifier, "MultiClass", "json"),
        pytest.param(CatBoostRegressor, "Poisson", "json", marks=pytest.mark.full),
        pytest.param(CatBoostRanker, "YetiRank", "cbm", marks=pytest.mark.full),
    ],
)
def test_path_without_rows_converts(model_class, loss, file_format, tmp_path):
    estimator = fit_model(model_class, CLASSES, loss_function=loss)
    model = veronnx.to_onnx(save_model(estimator, tmp_path, file_format))
    assert_model_matches(model, estimator, UNSEEN_TABLE, portable=False)


@pytest.mark.parametrize("depth", [0, 3])
def test_model_with_only_categories_matches(depth):
    table = TABLE[["town", "shop"]].astype({"shop": "category"})
    estimator = fit_model(CatBoostRegressor, TARGET, table, depth=depth)
    assert_converts(estimator, table, UNSEEN_TABLE[["town", "shop"]].astype({"shop": "category"}))


def test_model_with_dropped_features_matches(tmp_path):
    columns = ["count", "town", "price"]
    estimator = fit_model(CatBoostRegressor, TARGET, TABLE[columns], ignored_features=["count"])
    estimator.drop_unused_features()
    assert_converts(estimator, TABLE[columns], UNSEEN_TABLE[columns])
    assert_file_matches(estimator, tmp_path, rows=UNSEEN_TABLE[columns])


@pytest.mark.full
def test_sum_of_models_matches():
    models = [fit_model(CatBoostRegressor, targets) for targets in TWO_TARGETS.T]
    estimator = sum_models(models, weights=[0.3, -2])
    assert_converts(estimator, TABLE, UNSEEN_TABLE)


def test_iteration_count_keeps_first_trees(tmp_path):
    rows = TABLE[NUMBER_COLUMNS].to_numpy(np.float32)
    estimator = CatBoostRegressor(**BASE_SETTINGS).fit(rows, TARGET)
    model = convert_file(save_model(estimator, tmp_path), iteration_count=2)
    expected = estimator.predict(rows, ntree_end=2)
    assert veronnx.compare(expected, run_on_veronnx(model, [rows])[0].ravel())


def test_embedding_feature_is_refused_by_name():
    table = pd.DataFrame({"vector": list(TWO_TARGETS), "count": TABLE["count"]})
    estimator = CatBoostClassifier(**BASE_SETTINGS, embedding_features=["vector"])
    with pytest.raises(UnsupportedModel, match=r"embedding_features .*column 'vector'"):
        convert_file(estimator.fit(table, CLASSES)._serialize_model())


def test_text_feature_is_refused_by_name():
    table = TABLE[["town", "count"]].assign(town=TABLE["size"].astype(str))
    estimator = CatBoostClassifier(**BASE_SETTINGS, text_features=["town"]).fit(table, CLASSES)
    with pytest.raises(UnsupportedModel, match=r"text_features .*column 'town'"):
        veronnx.to_onnx(estimator, table)


@pytest.mark.parametrize(("file_format", "location"), [("cbm", r"byte \d+"), ("json", r"line \d+")])
def test_truncated_file_error_has_location(file_format, location, tmp_path):
    content = save_model(fit_model(CatBoostRegressor, TARGET), tmp_path, file_format).read_bytes()
    for length in np.linspace(30, len(content) - 3, 20, dtype=int):
        with pytest.raises(InvalidModel, match=location):
            convert_file(content[:length])


@pytest.mark.parametrize("grow_policy", ["SymmetricTree", "Lossguide"])
def test_corrupt_binary_file_converts_or_raises_model_error(grow_policy):
    estimator = fit_model(CatBoostClassifier, CLASSES, iterations=2, grow_policy=grow_policy)
    del estimator.get_metadata()["params"]
    words = np.frombuffer(estimator._serialize_model(), np.uint32)
    rng = np.random.default_rng(0)
    error_count = 0
    for index in rng.integers(1, len(words), 3000 if IS_FULL_RUN else 100):
        corrupt_words = words.copy()
        corrupt_words[index] = rng.choice([0, 1, 64, 0x10001, 2**31 - 1, 2**32 - 1])
        try:
            convert_file(corrupt_words.tobytes())
        except (InvalidModel, UnsupportedModel):
            error_count += 1
    assert error_count > 0
