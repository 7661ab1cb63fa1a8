"""The benchmark's models, trained once on seeded data and cached under target/."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pandas as pd
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import base, cluster, decomposition, ensemble, mixture, naive_bayes, neighbors, svm
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

from veronnx.data_sets import DataSet, build_input_feed
from veronnx.estimators import get_final_step, get_library_name
from veronnx.library_converters import convert_with_library
from veronnx.scenario import Scenario

SCENARIO_DIRECTORY = Path(__file__).parents[2] / "target/bench-models"
LLEAVES_CACHE_FILE_NAME = "lleaves.o"
FEATURE_COUNT = 28
TRAIN_ROW_COUNT = 30_000
TEST_ROW_COUNT = 50_000
CATEGORY_COUNT = 40

#: Rows and their targets. In generated data, the training rows precede the test rows.
LabeledData = tuple[Any, np.ndarray]


def generate_numeric_data(
    class_count: int = 2,
    missing_fraction: float = 0.0,
    categorical_count: int = 0,
    dtype: str = "float32",
) -> LabeledData:
    """Generate informative features, of which the first `categorical_count` are category codes.

    If `class_count` is 0, the target is continuous.
    """
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(TRAIN_ROW_COUNT + TEST_ROW_COUNT, FEATURE_COUNT)).astype(dtype)
    hidden_layer = np.tanh(rows @ rng.normal(size=(FEATURE_COUNT, 16)) / 3)
    target = hidden_layer @ rng.normal(size=16) + rows[:, 0] * rows[:, 1]
    target += rng.normal(size=len(rows))

    for column in range(categorical_count):
        ranks = np.argsort(np.argsort(rows[:, column]))
        rows[:, column] = rng.permutation(CATEGORY_COUNT)[ranks * CATEGORY_COUNT // len(rows)]
    rows[rng.random(rows.shape) < missing_fraction] = np.nan
    if class_count:
        target = np.digitize(target, np.quantile(target, np.arange(1, class_count) / class_count))
    return rows, target


def generate_data_frame() -> LabeledData:
    """Generate four string columns and eight numeric columns."""
    rows, target = generate_numeric_data(categorical_count=4)
    string_columns = {
        f"kind{index}": [f"value {code:.0f}" for code in rows[:, index]] for index in range(4)
    }
    numeric_columns = {f"size{index}": rows[:, index] for index in range(4, 12)}
    return pd.DataFrame({**string_columns, **numeric_columns}), target


def generate_documents() -> LabeledData:
    """Generate documents of 40 words, from a vocabulary of 10,000 with Zipf frequencies."""
    rng = np.random.default_rng(0)
    letters = list("etaoinshrdlu")
    vocabulary = np.array(["".join(rng.choice(letters, 3 + index % 7)) for index in range(10_000)])
    weights = 1 / np.arange(5, len(vocabulary) + 5)
    document_count = TRAIN_ROW_COUNT + TEST_ROW_COUNT
    word_indices = rng.choice(len(vocabulary), (document_count, 40), p=weights / weights.sum())
    documents = [" ".join(words).capitalize() + "." for words in vocabulary[word_indices]]
    target = (np.sin(word_indices).sum(axis=1) > 0).astype(int)
    return np.array(documents, dtype=object), target


@dataclass(frozen=True)
class ModelSpec:
    """The unfitted estimator, the training data and the export options of a benchmark model."""

    estimator: Any
    generate_data: Callable[[], LabeledData]
    train_row_count: int = TRAIN_ROW_COUNT
    is_tree: bool = False
    zipmap: bool = False


def _create_spec(
    estimator: Any, train_row_count: int = TRAIN_ROW_COUNT, **data_options: Any
) -> ModelSpec:
    return ModelSpec(estimator, partial(generate_numeric_data, **data_options), train_row_count)


def _create_tree_spec(
    estimator: Any, train_row_count: int = TRAIN_ROW_COUNT, **data_options: Any
) -> ModelSpec:
    return replace(_create_spec(estimator, train_row_count, **data_options), is_tree=True)


_BOOSTER_PARAMETERS: dict[str, Any] = {"n_estimators": 500, "learning_rate": 0.05}
_LIGHTGBM_PARAMETERS: dict[str, Any] = {**_BOOSTER_PARAMETERS, "verbose": -1}
_COLUMN_TRANSFORMER = make_column_transformer(
    (OneHotEncoder(handle_unknown="ignore"), [f"kind{index}" for index in range(4)]),
    (StandardScaler(), [f"size{index}" for index in range(4, 12)]),
    sparse_threshold=0,
)

MODEL_SPECS = {
    "xgboost_depth6": _create_tree_spec(XGBClassifier(max_depth=6, **_BOOSTER_PARAMETERS)),
    "xgboost_depth8": _create_tree_spec(XGBClassifier(max_depth=8, **_BOOSTER_PARAMETERS)),
    "xgboost_multiclass": _create_tree_spec(
        XGBClassifier(n_estimators=50, max_depth=10), class_count=5
    ),
    "lightgbm_31_leaves": _create_tree_spec(LGBMClassifier(**_LIGHTGBM_PARAMETERS)),
    "lightgbm_63_leaves_nan": _create_tree_spec(
        LGBMClassifier(num_leaves=63, **_LIGHTGBM_PARAMETERS), missing_fraction=0.1
    ),
    "lightgbm_255_leaves": _create_tree_spec(
        LGBMClassifier(num_leaves=255, n_estimators=200, verbose=-1)
    ),
    "lightgbm_categories": _create_tree_spec(
        LGBMClassifier(cat_column=[0, 1, 2, 3], **_LIGHTGBM_PARAMETERS), categorical_count=4
    ),
    "lightgbm_float64": _create_tree_spec(
        LGBMRegressor(**_LIGHTGBM_PARAMETERS), class_count=0, dtype="float64"
    ),
    "catboost": _create_tree_spec(
        CatBoostClassifier(500, depth=6, verbose=False, allow_writing_files=False)
    ),
    "hist_boosting": _create_tree_spec(
        ensemble.HistGradientBoostingClassifier(max_iter=200, early_stopping=False)
    ),
    "gradient_boosting": _create_tree_spec(
        ensemble.GradientBoostingRegressor(n_estimators=300, max_depth=5, max_features=6),
        train_row_count=10_000,
        class_count=0,
    ),
    "random_forest": _create_tree_spec(ensemble.RandomForestClassifier(100)),
    "extra_trees_multiclass": _create_tree_spec(
        ensemble.ExtraTreesClassifier(100), train_row_count=10_000, class_count=4
    ),
    "isolation_forest": _create_spec(ensemble.IsolationForest()),
    "svc_rbf": _create_spec(svm.SVC(), train_row_count=2000, class_count=3),
    "svr_rbf": _create_spec(svm.SVR(), train_row_count=2000, class_count=0),
    "neighbors": _create_spec(
        neighbors.KNeighborsClassifier(), train_row_count=2000, class_count=3
    ),
    "scaler_logistic": _create_spec(
        make_pipeline(StandardScaler(), LogisticRegression()), class_count=3
    ),
    "mlp": _create_spec(
        MLPClassifier((128, 64), early_stopping=True), train_row_count=5000, class_count=3
    ),
    "gaussian_mixture": _create_spec(mixture.GaussianMixture(5), train_row_count=5000),
    "gaussian_process": _create_spec(
        GaussianProcessRegressor(kernels.RBF(5), alpha=1, optimizer=None),
        train_row_count=1000,
        class_count=0,
    ),
    "k_means": _create_spec(cluster.KMeans(16)),
    "pca": _create_spec(decomposition.PCA(10)),
    "naive_bayes": _create_spec(naive_bayes.GaussianNB(), class_count=3),
    "mixed_columns": ModelSpec(
        make_pipeline(_COLUMN_TRANSFORMER, ensemble.HistGradientBoostingClassifier()),
        generate_data_frame,
    ),
    "tf_idf_linear": ModelSpec(
        make_pipeline(TfidfVectorizer(), LogisticRegression()), generate_documents
    ),
    "zipmap_logistic": ModelSpec(
        LogisticRegression(), partial(generate_numeric_data, class_count=3), zipmap=True
    ),
}


@dataclass(frozen=True)
class TrainedModel:
    """A fitted estimator, its ONNX export, and its data."""

    estimator: Any
    onnx_model: onnx.ModelProto
    test_rows: Any
    training_data: LabeledData
    directory: Path


def load_or_train_model(name: str) -> TrainedModel:
    """Return the model `name`. The first call trains it and saves its scenario for criterion."""
    directory = SCENARIO_DIRECTORY / name
    pickle_file = directory / "trained.pickle"
    if not pickle_file.exists():
        print(f"training {name}", file=sys.stderr)
        estimator, onnx_model, test_rows, training_data = train_model(MODEL_SPECS[name])
        inputs = list(build_input_feed(onnx_model, test_rows).values())
        Scenario({}, onnx_model, [DataSet(inputs, [])]).save(directory, replace=True)
        # lleaves does not detect that its cache belongs to an earlier model.
        (directory / LLEAVES_CACHE_FILE_NAME).unlink(missing_ok=True)
        pickle_file.write_bytes(pickle.dumps((estimator, onnx_model, test_rows, training_data)))

    estimator, onnx_model, test_rows, training_data = pickle.loads(pickle_file.read_bytes())
    return TrainedModel(estimator, onnx_model, test_rows, training_data, directory)


def train_model(spec: ModelSpec) -> tuple[Any, onnx.ModelProto, Any, LabeledData]:
    """Return the fitted estimator, its export, the test rows and the training data."""
    rows, target = spec.generate_data()
    training_data = (rows[: spec.train_row_count], target[: spec.train_row_count])

    estimator = base.clone(spec.estimator)
    seed_parameters = [name for name in estimator.get_params() if name.endswith("random_state")]
    estimator.set_params(**dict.fromkeys(seed_parameters, 0))
    estimator.fit(*training_data)

    onnx_model = _export_model(estimator, rows, spec.zipmap)
    return estimator, onnx_model, rows[TRAIN_ROW_COUNT:], training_data


def _export_model(estimator: Any, rows: Any, zipmap: bool) -> onnx.ModelProto:
    library = get_library_name(get_final_step(estimator))
    has_zipmap_option = base.is_classifier(estimator) and library in ("sklearn", "lightgbm")
    model = convert_with_library(
        estimator, rows, options={"zipmap": zipmap} if has_zipmap_option else None
    )
    if getattr(rows, "dtype", None) == np.float64:
        model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
    for node in model.graph.node:
        if node.op_type == "StringNormalizer":
            # onnxruntime's default locale is not installed on every machine.
            node.attribute.append(onnx.helper.make_attribute("locale", "C.UTF-8"))
    return model
