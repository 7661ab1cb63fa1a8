"""Write the seed corpus of each booster's fuzz target: tiny models that its library trains."""

import argparse
import re
from pathlib import Path
from typing import Any

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost

ROW_COUNT = 80

#: The targets and the settings of each model, which together cover the sections of each format.
Recipe = tuple[str, dict[str, Any]]

LIGHTGBM_RECIPES: list[Recipe] = [
    ("number", {"objective": "regression", "reg_sqrt": True, "zero_as_missing": True}),
    ("number", {"objective": "tweedie", "linear_tree": True}),
    ("binary", {"objective": "cross_entropy_lambda"}),
    ("binary", {"objective": "binary", "boosting": "rf", "feature_fraction": 0.7}),
    ("class", {"objective": "multiclass", "num_class": 3}),
    ("class", {"objective": "multiclassova", "num_class": 3, "linear_tree": True}),
]
XGBOOST_RECIPES: list[Recipe] = [
    ("number", {"objective": "count:poisson", "num_parallel_tree": 2}),
    ("number", {"booster": "gblinear"}),
    ("binary", {"objective": "binary:logistic", "booster": "dart", "max_cat_to_onehot": 1}),
    ("class", {"objective": "multi:softprob", "num_class": 3}),
    ("vector", {"multi_strategy": "multi_output_tree"}),
]
CATBOOST_RECIPES: list[Recipe] = [
    ("number", {"loss_function": "Poisson", "grow_policy": "Lossguide"}),
    ("number", {"loss_function": "RMSEWithUncertainty", "nan_mode": "Max"}),
    ("binary", {"loss_function": "Logloss", "one_hot_max_size": 2}),
    ("class", {"loss_function": "MultiClass", "one_hot_max_size": 8}),
    ("vector", {"loss_function": "MultiRMSE", "one_hot_max_size": 8}),
]


def generate_training_data() -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return a table of numbers and categoricals, and targets of each kind."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "income": np.where(rng.random(ROW_COUNT) < 0.2, np.nan, rng.normal(size=ROW_COUNT)),
            "visits": rng.integers(-2, 3, ROW_COUNT),
            "city": pd.Categorical(rng.choice(list("abcde"), ROW_COUNT)),
            "size": pd.Categorical(rng.choice([10, 20], ROW_COUNT), ordered=True),
        }
    )
    numbers = table["income"].fillna(1).abs() + 2 * table["city"].isin(["a", "d"])
    numbers += table["size"].cat.codes
    classes = pd.qcut(numbers, 3, labels=False)
    vectors = np.column_stack([numbers, classes])
    return table, {"number": numbers, "binary": classes // 2, "class": classes, "vector": vectors}


def write_lightgbm_seed(stem: Path, rows: Any, targets: Any, settings: dict[str, Any]) -> None:
    parameters = {"num_leaves": 4, "min_data": 3, "min_data_per_group": 3, "verbose": -1}
    booster = lightgbm.train(parameters | settings, lightgbm.Dataset(rows, targets), 2)
    # The reader skips the other parameters, so mutations of them would be wasted.
    text = re.sub(r"(?m)^\[(?!categorical_feature).*\n", "", booster.model_to_string())
    stem.with_suffix(".txt").write_text(text)


def write_xgboost_seeds(stem: Path, rows: Any, targets: Any, settings: dict[str, Any]) -> None:
    # XGBoost trains neither a linear booster nor vector leaves on categoricals.
    if settings.get("booster") == "gblinear" or "multi_strategy" in settings:
        rows = rows.select_dtypes("number")
    matrix = xgboost.DMatrix(rows, targets, enable_categorical=True)
    booster = xgboost.train({"max_depth": 2, "verbosity": 0} | settings, matrix, 2)
    for suffix in (".json", ".ubj"):
        booster.save_model(stem.with_suffix(suffix))


def write_catboost_seeds(stem: Path, rows: Any, targets: Any, settings: dict[str, Any]) -> None:
    pool = catboost.Pool(rows, targets, cat_features=list(rows.select_dtypes("category")))
    parameters = {"iterations": 2, "depth": 2, "verbose": False, "allow_writing_files": False}
    model = catboost.CatBoost(parameters | settings).fit(pool)
    for file_format in ("cbm", "json"):
        model.save_model(str(stem.with_suffix(f".{file_format}")), file_format, pool=pool)


LIBRARIES = {
    "catboost": (write_catboost_seeds, CATBOOST_RECIPES),
    "lightgbm": (write_lightgbm_seed, LIGHTGBM_RECIPES),
    "xgboost": (write_xgboost_seeds, XGBOOST_RECIPES),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=LIBRARIES)
    parser.add_argument("output_directory", type=Path)
    arguments = parser.parse_args()

    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    write_seeds, recipes = LIBRARIES[arguments.library]
    table, targets = generate_training_data()
    for index, (target_kind, settings) in enumerate(recipes):
        for table_kind, rows in [("mixed", table), ("numeric", table.select_dtypes("number"))]:
            stem = arguments.output_directory / f"{table_kind}-{index}"
            write_seeds(stem, rows, targets[target_kind], settings)


if __name__ == "__main__":
    main()
