"""Time the exports of `veronnx.to_onnx` on one thread, and the conversion itself.

A ratio above 1 means that veronnx's own export or converter is faster.
"""

from __future__ import annotations

import argparse
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import partial
from typing import Any

import onnx
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.base import clone
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

import veronnx
from peers.formatting import format_batch_size, format_duration, format_table_row
from peers.models import (
    MODEL_SPECS,
    TRAIN_ROW_COUNT,
    generate_data_frame,
    generate_numeric_data,
    train_model,
)
from peers.timing import BATCH_SIZES, ROUND_COUNT, BenchmarkTarget, measure_medians
from veronnx.data_sets import build_input_feed
from veronnx.library_converters import convert_with_library

EXPORTED_MODEL_NAMES = (
    "xgboost_depth6",
    "xgboost_multiclass",
    "lightgbm_31_leaves",
    "lightgbm_categories",
    "catboost",
    "hist_boosting",
    "random_forest",
    "extra_trees_multiclass",
    "scaler_logistic",
    "svc_rbf",
    "neighbors",
    "mlp",
    "mixed_columns",
    "tf_idf_linear",
)
CATEGORICAL_TREE_COUNT = 300
CONVERTED_TREE_COUNT = 1000
#: The number of rows that `to_onnx` receives, and checks its result on.
EXAMPLE_ROW_COUNT = 100


@dataclass(frozen=True)
class Workload:
    """The models to time, and the limits on their size."""

    name_patterns: list[str]
    train_row_count: int
    max_tree_count: int

    def includes_model(self, name: str) -> bool:
        return any(fnmatch(name, pattern) for pattern in self.name_patterns)

    def limit_trees(self, estimator: Any) -> Any:
        """Return an unfitted copy of `estimator` with at most `max_tree_count` iterations."""
        parameters = estimator.get_params()
        names = [name for name in ("n_estimators", "iterations") if parameters.get(name)]
        limits = {name: min(parameters[name], self.max_tree_count) for name in names}
        return clone(estimator).set_params(**limits)


def compare_exports(workload: Workload) -> Iterator[str]:
    """Yield a table of our export over the usual converter's, both run by veronnx."""
    yield from _format_batch_header("Over the usual converter's export")
    for name in filter(workload.includes_model, EXPORTED_MODEL_NAMES):
        spec = MODEL_SPECS[name]
        estimator, usual_model, test_rows, _ = train_model(
            replace(
                spec,
                estimator=workload.limit_trees(spec.estimator),
                train_row_count=min(spec.train_row_count, workload.train_row_count),
            )
        )
        own_model = veronnx.to_onnx(estimator, test_rows[:EXAMPLE_ROW_COUNT])
        own_target, usual_target = (
            BenchmarkTarget(label, _load_predictor(model), partial(build_input_feed, model))
            for label, model in (("own", own_model), ("usual", usual_model))
        )
        yield _compare_targets(name, own_target, usual_target, test_rows)


def compare_categorical_boosters(workload: Workload) -> Iterator[str]:
    """Yield a table of our export over the training library. Both receive a DataFrame."""
    frame, target = generate_data_frame()
    category_columns = [name for name in frame.columns if name.startswith("kind")]
    frame = frame.astype(dict.fromkeys(category_columns, "category"))
    test_rows = frame[TRAIN_ROW_COUNT:]
    estimators = {
        "lightgbm_frame": LGBMClassifier(n_estimators=CATEGORICAL_TREE_COUNT, verbose=-1, n_jobs=1),
        "xgboost_frame": XGBClassifier(
            n_estimators=CATEGORICAL_TREE_COUNT, enable_categorical=True, n_jobs=1
        ),
        "catboost_frame": CatBoostClassifier(
            CATEGORICAL_TREE_COUNT, verbose=False, allow_writing_files=False
        ),
    }

    yield from _format_batch_header("Categorical, over the library")
    for name in filter(workload.includes_model, estimators):
        estimator = workload.limit_trees(estimators[name])
        is_catboost = isinstance(estimator, CatBoostClassifier)
        fit_options = {"cat_features": category_columns} if is_catboost else {}
        predict_options = {"thread_count": 1} if is_catboost else {}
        row_count = workload.train_row_count
        estimator.fit(frame[:row_count], target[:row_count], **fit_options)

        model = veronnx.to_onnx(estimator, test_rows[:EXAMPLE_ROW_COUNT])
        own_target = BenchmarkTarget("own", _load_predictor(model))
        predict = partial(estimator.predict_proba, **predict_options)
        yield _compare_targets(name, own_target, BenchmarkTarget("library", predict), test_rows)


def compare_converters(workload: Workload) -> Iterator[str]:
    """Yield a table of the time of `to_onnx`, with and without its check, and of onnxmltools."""
    rows, target = generate_numeric_data()
    example_rows = rows[:EXAMPLE_ROW_COUNT]
    estimators = {
        "xgboost_conversion": XGBClassifier(n_estimators=CONVERTED_TREE_COUNT, learning_rate=0.02),
        "lightgbm_conversion": LGBMClassifier(n_estimators=CONVERTED_TREE_COUNT, verbose=-1),
    }

    yield format_table_row(["Conversion, over onnxmltools", "Without rows", "With rows"])
    yield "|---|---|---|"
    for name in filter(workload.includes_model, estimators):
        estimator = workload.limit_trees(estimators[name])
        estimator.fit(rows[: workload.train_row_count], target[: workload.train_row_count])
        estimator.set_params(n_jobs=1)
        converters: list[Callable[[], object]] = [
            partial(convert_with_library, estimator, example_rows),
            partial(veronnx.to_onnx, estimator),
            partial(veronnx.to_onnx, estimator, example_rows),
        ]
        rounds = [list(map(_measure_call, converters)) for _ in range(ROUND_COUNT)]
        usual_seconds, *own_seconds = map(statistics.median, zip(*rounds, strict=True))
        cells = [_format_cell(seconds, usual_seconds) for seconds in own_seconds]
        yield format_table_row([name, *cells])


def _load_predictor(model: onnx.ModelProto) -> Callable[[Any], Any]:
    options = veronnx.SessionOptions()
    options.intra_op_num_threads = 1
    return partial(veronnx.InferenceSession(model.SerializeToString(), options).run, None)


def _measure_call(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def _compare_targets(
    name: str, own_target: BenchmarkTarget, peer_target: BenchmarkTarget, rows: Any
) -> str:
    """Return the table row of the model `name`, with one cell per batch size."""
    medians = measure_medians([own_target, peer_target], rows)
    own_seconds = medians[own_target.name]
    peer_seconds = medians[peer_target.name]
    cells = [_format_cell(own_seconds[size], peer_seconds[size]) for size in BATCH_SIZES]
    return format_table_row([name, *cells])


def _format_cell(own_seconds: float, peer_seconds: float) -> str:
    return f"{format_duration(own_seconds)}: {peer_seconds / own_seconds:.2f}x"


def _format_batch_header(title: str) -> list[str]:
    titles = [title, *map(format_batch_size, BATCH_SIZES)]
    return [format_table_row(titles), "|---" * len(titles) + "|"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["*"], help="model names or glob patterns")
    parser.add_argument("--train-rows", type=int, default=5000, help="the maximum per model")
    parser.add_argument("--trees", type=int, default=CONVERTED_TREE_COUNT, help="the maximum")
    arguments = parser.parse_args()
    workload = Workload(arguments.models, arguments.train_rows, arguments.trees)

    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        for compare in (compare_exports, compare_categorical_boosters, compare_converters):
            for line in compare(workload):
                print(line, flush=True)
            print()


if __name__ == "__main__":
    main()
