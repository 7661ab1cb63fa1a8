"""Seeded random pipelines on tables with strings, categories, NaN, integers and timestamps."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from conversion import assert_converts
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import calibration, compose, ensemble, linear_model, model_selection, preprocessing
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from support import IS_FULL_RUN
from xgboost import XGBClassifier, XGBRegressor

NUMBER_COLUMNS = ["amount", "ratio", "visit_count", "timestamp"]
CATEGORY_COLUMNS = ["city", "plan", "store_id"]


def draw_choice(rng, *choices):
    return choices[rng.integers(len(choices))]


def draw_table(rng, row_count, city_count):
    """Return a table, and a continuous target that depends on every column."""
    city_indices = rng.zipf(1.4, row_count) % city_count
    plan_codes = rng.integers(-1, 3, row_count)
    table = pd.DataFrame(
        {
            "amount": np.where(rng.random(row_count) < 0.1, np.nan, rng.lognormal(size=row_count)),
            "city": pd.Series([f"city {index}" for index in city_indices], dtype="str"),
            "ratio": (rng.random(row_count) * rng.integers(0, 2, row_count)).astype(np.float32),
            "plan": pd.Categorical.from_codes(plan_codes, ["pro", "básico", "None"]),
            "visit_count": rng.poisson(2, row_count),
            "store_id": 10 * rng.integers(1, 6, row_count),
            # Adjacent values are equal in float32.
            "timestamp": 1_700_000_000 + rng.integers(0, 500, row_count),
        }
    )
    table.loc[rng.random(row_count) < 0.1, "city"] = np.nan
    target = (
        np.sin(3 * city_indices)
        + np.sin(table.store_id)
        + 0.5 * plan_codes
        + table.amount.fillna(3).clip(upper=3)
        + table.ratio * table.visit_count
        + table.timestamp % 500 / 250
    )
    return table, target.to_numpy()


def draw_booster(rng, is_classifier, *, has_categories=False):
    library = draw_choice(rng, "xgboost", "lightgbm", "catboost", "sklearn")
    depth = int(rng.integers(1, 5))
    if library == "xgboost":
        return (XGBClassifier if is_classifier else XGBRegressor)(
            n_estimators=4,
            max_depth=depth,
            booster=draw_choice(rng, "gbtree", "dart"),
            num_parallel_tree=draw_choice(rng, 1, 2),
            max_cat_to_onehot=draw_choice(rng, 1, 4),
            enable_categorical=has_categories,
            n_jobs=1,
        )
    if library == "lightgbm":
        return (LGBMClassifier if is_classifier else LGBMRegressor)(
            n_estimators=4,
            max_depth=depth,
            boosting_type=draw_choice(rng, "gbdt", "dart"),
            zero_as_missing=draw_choice(rng, False, True),
            min_child_samples=3,
            min_data_per_group=3,
            cat_smooth=1,
            n_jobs=1,
            verbose=-1,
        )
    # CatBoost rejects missing categories.
    if library == "catboost" and not has_categories:
        return (CatBoostClassifier if is_classifier else CatBoostRegressor)(
            iterations=4,
            depth=depth,
            grow_policy=draw_choice(rng, "SymmetricTree", "Lossguide"),
            nan_mode=draw_choice(rng, "Min", "Max"),
            thread_count=1,
            verbose=False,
            allow_writing_files=False,
        )
    task = "Classifier" if is_classifier else "Regressor"
    booster_class = getattr(ensemble, f"HistGradientBoosting{task}")
    return booster_class(max_iter=4, max_depth=depth, min_samples_leaf=3)


def draw_preprocessor(rng, *, allows_sparse):
    number_steps = [
        SimpleImputer(
            strategy=draw_choice(rng, "mean", "median"),
            add_indicator=draw_choice(rng, False, True),
        ),
        draw_choice(
            rng,
            preprocessing.StandardScaler(),
            preprocessing.MinMaxScaler(clip=True),
            preprocessing.RobustScaler(),
            preprocessing.MaxAbsScaler(),
        ),
    ]
    encoder = draw_choice(
        rng,
        preprocessing.OneHotEncoder(handle_unknown="ignore"),
        preprocessing.OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=6),
        preprocessing.OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2
        ),
    )
    category_imputer = draw_choice(rng, "passthrough", SimpleImputer(strategy="most_frequent"))
    return compose.make_column_transformer(
        (make_pipeline(*number_steps), NUMBER_COLUMNS),
        (make_pipeline(category_imputer, encoder), CATEGORY_COLUMNS),
        sparse_threshold=draw_choice(rng, 0, 1) if allows_sparse else 0,
    )


def draw_predictor(rng, is_classifier):
    if rng.random() < 0.6:
        return draw_booster(rng, is_classifier)
    if is_classifier:
        forest = ensemble.RandomForestClassifier(4, min_samples_leaf=2, random_state=0)
        return draw_choice(rng, forest, linear_model.LogisticRegression())
    forest = ensemble.ExtraTreesRegressor(4, random_state=0)
    return draw_choice(rng, forest, linear_model.Ridge())


def draw_pipeline(rng, is_classifier):
    predictor = draw_predictor(rng, is_classifier)
    allows_sparse = not type(predictor).__name__.startswith("HistGradientBoosting")
    return make_pipeline(draw_preprocessor(rng, allows_sparse=allows_sparse), predictor)


def draw_meta_estimator(rng, is_classifier):
    members = [(name, draw_pipeline(rng, is_classifier)) for name in ("first", "second")]
    pipeline = members[0][1]
    search = model_selection.GridSearchCV(pipeline, {"verbose": [False]}, cv=2)
    if is_classifier:
        method = draw_choice(rng, "sigmoid", "isotonic")
        return draw_choice(
            rng,
            search,
            ensemble.VotingClassifier(members, voting="soft", weights=[1, 2]),
            ensemble.StackingClassifier(members, cv=2),
            calibration.CalibratedClassifierCV(pipeline, method=method, cv=2),
        )
    return draw_choice(
        rng,
        search,
        ensemble.VotingRegressor(members, weights=[1, 2]),
        ensemble.StackingRegressor(members, cv=2),
        compose.TransformedTargetRegressor(pipeline, func=np.arcsinh, inverse_func=np.sinh),
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(150 if IS_FULL_RUN else 6))
def test_random_pipeline_matches_library_on_unseen_rows(seed):
    rng = np.random.default_rng(seed)
    rows, target = draw_table(rng, 160, city_count=12)
    unseen_rows, _ = draw_table(rng, 100, city_count=16)

    class_count = draw_choice(rng, 0, 2, 3)
    is_classifier = class_count > 0
    if is_classifier:
        target = pd.qcut(target, class_count, labels=False)

    shape = ("booster", "pipeline", "meta-estimator")[seed % 3]
    if shape == "booster":
        estimator = draw_booster(rng, is_classifier, has_categories=True)
        category_dtypes = dict.fromkeys(CATEGORY_COLUMNS, "category")
        rows = rows.astype(category_dtypes)
        unseen_rows = unseen_rows.astype(category_dtypes)
        if isinstance(estimator, XGBClassifier | XGBRegressor):
            # XGBoost rejects a category that it was not fitted on.
            unseen_rows["city"] = unseen_rows.city.cat.set_categories(rows.city.cat.categories)
    elif shape == "pipeline":
        estimator = draw_pipeline(rng, is_classifier)
    else:
        estimator = draw_meta_estimator(rng, is_classifier)
    assert_converts(estimator.fit(rows, target), rows, unseen_rows)
