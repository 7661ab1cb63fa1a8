"""The estimators that need non-default parameters or problems."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.gaussian_process import kernels
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor


class Variant:
    """The constructor `parameters` of an estimator. Any `problems` replace its default ones."""

    def __init__(self, *problems: str, **parameters: Any) -> None:
        self.problems: Sequence[str] = problems
        self.parameters = parameters


def _create_default(**parameters: Any) -> dict[str, Variant]:
    return {"default": Variant(**parameters)}


def _vary_parameter(parameter: str, values: Sequence[str], **parameters: Any) -> dict[str, Variant]:
    """Return one variant for each of the `values` of `parameter`, named after the value."""
    return {value: Variant(**{parameter: value}, **parameters) for value in values}


def _create_pipeline_variant(problem: str, *steps: Any) -> Variant:
    return Variant(problem, steps=make_pipeline(*steps).steps)


#: The module that defines each estimator outside scikit-learn.
BOOSTER_MODULES = {
    f"{prefix}{task}": library
    for prefix, library in [("XGB", "xgboost"), ("LGBM", "lightgbm"), ("CatBoost", "catboost")]
    for task in ("Classifier", "Regressor")
}

#: The estimators that have a converter but fit none of the problems, with the reason.
UNSUITED_ESTIMATORS = {
    "FrozenEstimator": "FrozenEstimator cannot be fitted",
    "IsotonicRegression": "IsotonicRegression takes a single feature",
}

_CLASSIFICATION_PROBLEMS = ("b-cl", "m-cl", "m-cl-str")
_CATEGORICAL_PROBLEMS = ("int-cat", "str-cat")

#: The problems of the estimators for which scikit-learn's tags select unsuitable ones.
PROBLEM_OVERRIDES: dict[str, Sequence[str]] = {
    **dict.fromkeys(["BernoulliNB", "ComplementNB", "MultinomialNB"], ("m-cl-count",)),
    **dict.fromkeys(["CountVectorizer", "HashingVectorizer", "TfidfVectorizer"], ("text",)),
    **dict.fromkeys(["KNNImputer", "MissingIndicator", "SimpleImputer"], ("num-tr-nan",)),
    **dict.fromkeys(["AdditiveChi2Sampler", "SkewedChi2Sampler"], ("num-tr-pos",)),
    **dict.fromkeys(["CCA", "PLSCanonical", "PLSSVD", "RegressorChain"], ("m-reg",)),
    **dict.fromkeys(["LabelBinarizer", "LabelEncoder"], ("int-col", "str-col")),
    **dict.fromkeys(["OneHotEncoder", "OrdinalEncoder", "TargetEncoder"], _CATEGORICAL_PROBLEMS),
    **dict.fromkeys(
        ["CatBoostClassifier", "LGBMClassifier"], (*_CLASSIFICATION_PROBLEMS, "b-cl-nan")
    ),
    **dict.fromkeys(["CatBoostRegressor", "LGBMRegressor"], ("b-reg", "b-reg-nan")),
    "CategoricalNB": ["m-cl-cat"],
    "ClassifierChain": ["m-label"],
    "DictVectorizer": ["key-int-col", "key-str-col"],
    "FeatureHasher": ["str-cat"],
    "KernelCenterer": ["kernel"],
    "MultiOutputClassifier": ["m-label"],
    "SelfTrainingClassifier": ["b-cl", "m-cl"],
    "TfidfTransformer": ["bow"],
    "XGBClassifier": ["b-cl", "m-cl", "b-cl-nan"],
    "XGBRegressor": ["b-reg", "m-reg", "b-reg-nan"],
}

_LOGISTIC = LogisticRegression(max_iter=1000)
_CLASSIFIERS = [
    ("logistic", _LOGISTIC),
    ("tree", DecisionTreeClassifier(max_depth=3)),
    ("bayes", GaussianNB()),
]
_REGRESSORS = [("linear", LinearRegression()), ("tree", DecisionTreeRegressor(max_depth=3))]
_UNION_TRANSFORMERS = [("components", PCA(1)), ("scaled", MinMaxScaler())]
_COLUMN_TRANSFORMERS = [
    ("numbers", make_pipeline(SimpleImputer(), StandardScaler()), ["length", "width"]),
    ("strings", OneHotEncoder(handle_unknown="ignore"), ["site"]),
    ("integers", OneHotEncoder(), ["grade"]),
]
_SVM_KERNELS = ["linear", "poly", "rbf", "sigmoid"]
_GAUSSIAN_PROCESS_KERNELS = {
    "rbf": kernels.RBF(),
    "rational": kernels.RationalQuadratic(),
    "dotproduct": kernels.DotProduct(),
    "expsine": kernels.ExpSineSquared(periodicity=50),
    "matern": kernels.Matern(),
}
_ENSEMBLE_PREFIXES = ["AdaBoost", "Bagging", "ExtraTrees", "RandomForest"]
_TASK_SUFFIXES = ["Classifier", "Regressor"]

VARIANTS: dict[str, dict[str, Variant]] = {
    **{
        f"{prefix}{task}": _create_default(n_estimators=10)
        for prefix in _ENSEMBLE_PREFIXES
        for task in _TASK_SUFFIXES
    },
    **{f"GradientBoosting{task}": _create_default(n_estimators=30) for task in _TASK_SUFFIXES},
    **{f"HistGradientBoosting{task}": _create_default(max_iter=20) for task in _TASK_SUFFIXES},
    **{f"XGB{task}": _create_default(n_estimators=20, n_jobs=1) for task in _TASK_SUFFIXES},
    **{
        f"LGBM{task}": _create_default(n_estimators=20, n_jobs=1, verbose=-1)
        for task in _TASK_SUFFIXES
    },
    **{
        f"CatBoost{task}": _create_default(iterations=20, verbose=False, allow_writing_files=False)
        for task in _TASK_SUFFIXES
    },
    **{
        f"KNeighbors{task}": _vary_parameter("weights", ["uniform", "distance"], n_neighbors=3)
        for task in _TASK_SUFFIXES
    },
    **{
        f"RadiusNeighbors{task}": _vary_parameter("weights", ["uniform", "distance"], radius=4.0)
        for task in _TASK_SUFFIXES
    },
    **{
        f"MLP{task}": _vary_parameter(
            "activation", ["relu", "tanh", "logistic"], hidden_layer_sizes=(12,)
        )
        for task in _TASK_SUFFIXES
    },
    **{
        name: {
            **_vary_parameter("kernel", _SVM_KERNELS),
            "probability": Variant(probability=True),
        }
        for name in ["NuSVC", "SVC"]
    },
    **{name: _vary_parameter("kernel", _SVM_KERNELS) for name in ["NuSVR", "OneClassSVM", "SVR"]},
    **{
        name: _vary_parameter(
            "covariance_type", ["full", "tied", "diag", "spherical"], n_components=3
        )
        for name in ["BayesianGaussianMixture", "GaussianMixture"]
    },
    **{
        name: _create_default(n_clusters=3)
        for name in ["BisectingKMeans", "KMeans", "MiniBatchKMeans"]
    },
    **{
        name: _create_default(estimator=_LOGISTIC)
        for name in [
            "ClassifierChain",
            "FixedThresholdClassifier",
            "MultiOutputClassifier",
            "OneVsOneClassifier",
            "OneVsRestClassifier",
            "OutputCodeClassifier",
            "RFE",
            "RFECV",
            "SelectFromModel",
            "SelfTrainingClassifier",
            "SequentialFeatureSelector",
            "TunedThresholdClassifierCV",
        ]
    },
    **{
        name: {"default": Variant(), "bigrams": Variant(ngram_range=(1, 2))}
        for name in ["CountVectorizer", "TfidfVectorizer"]
    },
    **{
        name: {"default": Variant(), "whiten": Variant(whiten=True)}
        for name in ["IncrementalPCA", "PCA"]
    },
    "BernoulliNB": _create_default(binarize=1.0),
    "Binarizer": _create_default(threshold=3.0),
    "CalibratedClassifierCV": _vary_parameter(
        "method", ["sigmoid", "isotonic"], estimator=_LOGISTIC, cv=2
    ),
    "ColumnTransformer": {"strings": Variant("table", transformers=_COLUMN_TRANSFORMERS)},
    "FeatureHasher": _create_default(n_features=16, input_type="string"),
    "FeatureUnion": _create_default(transformer_list=_UNION_TRANSFORMERS),
    "GaussianProcessClassifier": {
        "rbf": Variant("b-cl", "m-cl", kernel=kernels.RBF(), optimizer=None)
    },
    "GaussianProcessRegressor": {
        name: Variant(kernel=kernel, alpha=1.0, optimizer=None)
        for name, kernel in _GAUSSIAN_PROCESS_KERNELS.items()
    },
    "GaussianRandomProjection": _create_default(n_components=2),
    "GridSearchCV": {
        "classifier": Variant(
            *_CLASSIFICATION_PROBLEMS, estimator=_LOGISTIC, param_grid={"C": [0.1, 1]}, cv=2
        ),
        "regressor": Variant("b-reg", estimator=Ridge(), param_grid={"alpha": [0.1, 1]}, cv=2),
    },
    "HashingVectorizer": _create_default(n_features=16),
    "IsolationForest": _create_default(n_estimators=10),
    "KBinsDiscretizer": _vary_parameter("encode", ["ordinal", "onehot-dense"]),
    "KernelPCA": _vary_parameter("kernel", ["linear", "rbf", "cosine"], n_components=2),
    "LocalOutlierFactor": _create_default(novelty=True),
    "LogisticRegression": {
        "default": Variant(max_iter=1000),
        "liblinear": Variant("b-cl", solver="liblinear"),
    },
    "LogisticRegressionCV": _create_default(Cs=3, cv=2),
    "MultiOutputRegressor": _create_default(estimator=LinearRegression()),
    "NearestNeighbors": _create_default(n_neighbors=3, radius=None),
    "Normalizer": _vary_parameter("norm", ["l1", "l2", "max"]),
    "OneHotEncoder": {"default": Variant(), "drop": Variant(drop="first")},
    "Pipeline": {
        "scaled": _create_pipeline_variant("m-cl", StandardScaler(), PCA(), _LOGISTIC),
        "union": _create_pipeline_variant("b-reg", FeatureUnion(_UNION_TRANSFORMERS), Ridge()),
        "columns-linear": _create_pipeline_variant(
            "table", ColumnTransformer(_COLUMN_TRANSFORMERS), _LOGISTIC
        ),
        "columns-forest": _create_pipeline_variant(
            "table", ColumnTransformer(_COLUMN_TRANSFORMERS), RandomForestClassifier(10)
        ),
        "text-linear": _create_pipeline_variant("text", TfidfVectorizer(), _LOGISTIC),
        "text-bayes": _create_pipeline_variant(
            "text", CountVectorizer(), TfidfTransformer(), MultinomialNB()
        ),
    },
    "PowerTransformer": {
        "yeo-johnson": Variant(),
        "box-cox": Variant("num-tr-pos", method="box-cox"),
    },
    "QuantileTransformer": _create_default(n_quantiles=20),
    "RandomTreesEmbedding": _create_default(n_estimators=5, sparse_output=False),
    "RandomizedSearchCV": {
        "regressor": Variant(
            "b-reg", estimator=Ridge(), param_distributions={"alpha": [0.1, 1]}, n_iter=2, cv=2
        )
    },
    "RegressorChain": _create_default(estimator=LinearRegression()),
    "SGDClassifier": _vary_parameter("loss", ["hinge", "log_loss", "modified_huber"]),
    "SelectKBest": _create_default(k=2),
    "SelectPercentile": _create_default(percentile=50),
    "SimpleImputer": _vary_parameter("strategy", ["mean", "median"]),
    "SparseRandomProjection": _create_default(n_components=2),
    "StackingClassifier": _create_default(estimators=_CLASSIFIERS, cv=2),
    "StackingRegressor": _create_default(estimators=_REGRESSORS, cv=2),
    "TheilSenRegressor": _create_default(max_subpopulation=200),
    "VotingClassifier": _vary_parameter(
        "voting", ["hard", "soft"], estimators=_CLASSIFIERS, flatten_transform=False
    ),
    "VotingRegressor": _create_default(estimators=_REGRESSORS),
}
