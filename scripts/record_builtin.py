"""Record the scenarios embedded in the `veronnx` binary, by fitting estimators on seeded data."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.cluster import KMeans
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR
from xgboost import XGBClassifier, XGBRegressor

from veronnx.data_sets import build_data_sets
from veronnx.library_converters import convert_with_library
from veronnx.scenario import Scenario, build_metadata

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "crates/veronnx/scenarios"
TRAIN_ROW_COUNT = 400
TEST_ROW_COUNT = 100

#: Rows and their targets. The training rows precede the test rows.
LabeledData = tuple[Any, np.ndarray]


class ScenarioSpec(NamedTuple):
    """The unfitted estimator and the data of one scenario."""

    name: str
    problem: str
    estimator: Any
    data: LabeledData


def generate_numeric_data(class_count: int = 0, missing_fraction: float = 0.0) -> LabeledData:
    """Generate six features and `class_count` balanced classes, or a continuous target if 0."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(TRAIN_ROW_COUNT + TEST_ROW_COUNT, 6)).astype(np.float32)
    target = rows[:, 0] + rows[:, 1] * rows[:, 2] + np.sin(2 * rows[:, 3])
    target = target + 0.3 * rng.normal(size=len(rows))
    rows[rng.random(rows.shape) < missing_fraction] = np.nan
    if class_count:
        target = np.digitize(target, np.quantile(target, np.arange(1, class_count) / class_count))
    return rows, target


def generate_string_label_data() -> LabeledData:
    rows, target = generate_numeric_data(class_count=3)
    return rows, np.array(["low", "medium", "high"])[target]


def generate_categorical_data() -> LabeledData:
    """Replace the first feature with a category code whose effect on the target is not ordinal."""
    rng = np.random.default_rng(1)
    rows, target = generate_numeric_data()
    codes = rng.integers(0, 12, len(rows))
    rows[:, 0] = codes
    return rows, target + 2 * rng.normal(size=12)[codes]


def generate_data_frame() -> LabeledData:
    rows, target = generate_numeric_data(class_count=2, missing_fraction=0.05)
    region_names = np.array(["north", "south", "east", "west"])
    regions = region_names[(np.random.default_rng(2).integers(0, 3, len(rows)) + target) % 4]
    return pd.DataFrame({"age": rows[:, 0], "income": rows[:, 1], "region": regions}), target


def generate_documents() -> LabeledData:
    rng = np.random.default_rng(3)
    words = [
        "rain",
        "wind",
        "cloud",
        "storm",
        "sun",
        "the",
        "and",
        "today",
        "match",
        "goal",
        "team",
        "score",
    ]
    topics = rng.integers(0, 2, TRAIN_ROW_COUNT + TEST_ROW_COUNT)
    documents = []
    for topic in topics:
        topic_words = words[4 * topic : 4 * topic + 8]
        documents.append(" ".join(rng.choice(topic_words, 6)).capitalize())
    return np.array(documents, dtype=object), np.array(["weather", "sport"])[topics]


def list_booster_scenarios() -> list[ScenarioSpec]:
    xgboost_parameters = {"n_estimators": 20, "n_jobs": 1, "random_state": 0}
    lightgbm_parameters = {"num_leaves": 12, "verbose": -1, **xgboost_parameters}
    catboost_parameters = {
        "iterations": 20,
        "depth": 4,
        "verbose": False,
        "allow_writing_files": False,
        "random_state": 0,
    }
    regression_data = generate_numeric_data()
    binary_data = generate_numeric_data(class_count=2)
    nan_data = generate_numeric_data(class_count=2, missing_fraction=0.1)
    multiclass_data = generate_numeric_data(class_count=3)
    return [
        ScenarioSpec(
            "catboost_classifier", "b-cl", CatBoostClassifier(**catboost_parameters), binary_data
        ),
        ScenarioSpec(
            "catboost_regressor", "b-reg", CatBoostRegressor(**catboost_parameters), regression_data
        ),
        ScenarioSpec(
            "lightgbm_categories",
            "b-reg",
            LGBMRegressor(cat_column=[0], **lightgbm_parameters),
            generate_categorical_data(),
        ),
        ScenarioSpec("lightgbm_missing", "b-cl", LGBMClassifier(**lightgbm_parameters), nan_data),
        ScenarioSpec(
            "lightgbm_multiclass", "m-cl", LGBMClassifier(**lightgbm_parameters), multiclass_data
        ),
        ScenarioSpec(
            "xgboost_missing", "b-cl", XGBClassifier(max_depth=4, **xgboost_parameters), nan_data
        ),
        ScenarioSpec(
            "xgboost_multiclass",
            "m-cl",
            XGBClassifier(max_depth=3, **xgboost_parameters),
            multiclass_data,
        ),
        ScenarioSpec(
            "xgboost_regressor",
            "b-reg",
            XGBRegressor(max_depth=4, **xgboost_parameters),
            regression_data,
        ),
    ]


def list_sklearn_scenarios() -> list[ScenarioSpec]:
    mlp_parameters = {"max_iter": 2000, "random_state": 0}
    column_transformer = ColumnTransformer(
        [
            ("numbers", make_pipeline(SimpleImputer(), StandardScaler()), ["age", "income"]),
            ("region", OneHotEncoder(handle_unknown="ignore"), ["region"]),
        ]
    )
    regression_data = generate_numeric_data()
    multiclass_data = generate_numeric_data(class_count=3)
    return [
        ScenarioSpec(
            "sklearn_extra_trees", "b-reg", ExtraTreesRegressor(3, random_state=0), regression_data
        ),
        ScenarioSpec(
            "sklearn_random_forest",
            "m-cl",
            RandomForestClassifier(8, random_state=0),
            generate_string_label_data(),
        ),
        ScenarioSpec(
            "sklearn_boosting",
            "b-cl",
            GradientBoostingClassifier(n_estimators=30, random_state=0),
            generate_numeric_data(class_count=2),
        ),
        ScenarioSpec(
            "sklearn_logistic",
            "m-cl",
            make_pipeline(StandardScaler(), LogisticRegression()),
            multiclass_data,
        ),
        ScenarioSpec("sklearn_ridge", "b-reg", Ridge(), regression_data),
        ScenarioSpec(
            "sklearn_svc",
            "m-cl",
            SVC(decision_function_shape="ovo"),
            generate_numeric_data(class_count=4),
        ),
        ScenarioSpec("sklearn_svr", "b-reg", SVR(), regression_data),
        ScenarioSpec(
            "sklearn_mlp_classifier",
            "m-cl",
            make_pipeline(StandardScaler(), MLPClassifier((16, 8), **mlp_parameters)),
            multiclass_data,
        ),
        ScenarioSpec(
            "sklearn_mlp_regressor",
            "b-reg",
            MLPRegressor(hidden_layer_sizes=(16,), activation="tanh", **mlp_parameters),
            regression_data,
        ),
        ScenarioSpec("sklearn_naive_bayes", "m-cl", GaussianNB(), multiclass_data),
        ScenarioSpec("sklearn_neighbors", "b-reg", KNeighborsRegressor(3), regression_data),
        ScenarioSpec(
            "sklearn_pca_kmeans",
            "cluster",
            make_pipeline(PCA(3), KMeans(4, random_state=0)),
            regression_data,
        ),
        ScenarioSpec(
            "sklearn_mixed_columns",
            "b-cl",
            make_pipeline(column_transformer, LogisticRegression()),
            generate_data_frame(),
        ),
        ScenarioSpec(
            "sklearn_text",
            "b-cl",
            make_pipeline(TfidfVectorizer(), LogisticRegression()),
            generate_documents(),
        ),
    ]


def record_scenario(spec: ScenarioSpec) -> None:
    rows, target = spec.data
    test_rows = rows[TRAIN_ROW_COUNT:]
    spec.estimator.fit(rows[:TRAIN_ROW_COUNT], target[:TRAIN_ROW_COUNT])

    # An SVC returns one score per pair of classes, which ZipMap cannot represent.
    options = {"zipmap": False} if isinstance(spec.estimator, SVC) else {}
    model = convert_with_library(spec.estimator, test_rows, options=options)
    metadata = build_metadata(spec.estimator, model, options) | {"problem": spec.problem}
    data_sets = build_data_sets(spec.estimator, model, test_rows, options)
    Scenario(metadata, model, data_sets).save(OUTPUT_DIRECTORY / spec.name, replace=True)


def main() -> None:
    for spec in list_booster_scenarios() + list_sklearn_scenarios():
        record_scenario(spec)


if __name__ == "__main__":
    main()
