"""The benchmark targets: the standard prediction API of each inference library."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import daal4py
import lleaves
import numpy as np
import onnxruntime
import sklearnex
import treelite
import ydf
from sklearn.pipeline import make_pipeline

import veronnx
from peers.models import LLEAVES_CACHE_FILE_NAME, TrainedModel
from peers.timing import BenchmarkTarget
from veronnx.data_sets import build_input_feed
from veronnx.estimators import get_final_step, get_library_name
from veronnx.expected import get_primary_method

#: The class name prefixes of the scikit-learn estimators that YDF imports.
YDF_ESTIMATOR_PREFIXES = ("RandomForest", "ExtraTrees", "GradientBoosting", "Isolation")


def create_targets(
    trained_model: TrainedModel, thread_count: int, quick: bool
) -> Iterator[BenchmarkTarget]:
    """Yield veronnx, onnxruntime and, unless `quick`, every other peer that supports the model."""
    for runtime in (veronnx, onnxruntime):
        options = runtime.SessionOptions()
        options.intra_op_num_threads = thread_count
        options.log_severity_level = 3
        # A spinning thread would slow down the target that is timed next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = runtime.InferenceSession(trained_model.onnx_model.SerializeToString(), options)
        yield BenchmarkTarget(
            runtime.__name__,
            partial(session.run, None),
            partial(build_input_feed, trained_model.onnx_model),
        )
    if quick:
        return
    yield BenchmarkTarget("library", _get_library_predictor(trained_model.estimator, thread_count))
    yield from _create_onedal_target(trained_model, thread_count)
    yield from _create_lleaves_target(trained_model, thread_count)
    yield from _create_ydf_target(trained_model, thread_count)


def _get_library_predictor(estimator: Any, thread_count: int) -> Callable[[Any], Any]:
    """Prefer the native API of a booster, which is faster than its scikit-learn wrapper."""
    match get_library_name(estimator):
        case "xgboost":
            booster = estimator.get_booster()
            booster.set_param("nthread", thread_count)
            return lambda rows: booster.inplace_predict(rows, validate_features=False)
        case "lightgbm":
            return lambda rows: estimator.booster_.predict(rows, num_threads=thread_count)
        case "catboost":
            return lambda rows: estimator.predict_proba(rows, thread_count=thread_count)
    if hasattr(estimator, "estimators_") and hasattr(estimator, "n_jobs"):
        estimator.n_jobs = thread_count
    return get_primary_method(estimator, {})


def _create_onedal_target(
    trained_model: TrainedModel, thread_count: int
) -> Iterator[BenchmarkTarget]:
    daal4py.daalinit(thread_count)
    estimator = trained_model.estimator
    step = get_final_step(estimator)
    if getattr(step, "cat_column", None):
        return  # oneDAL does not support categorical splits.

    class_name = type(step).__name__
    is_sklearn_booster = "GradientBoosting" in class_name and step is estimator
    if is_sklearn_booster or get_library_name(estimator) != "sklearn":
        booster = treelite.sklearn.import_model(step) if is_sklearn_booster else step
        model = daal4py.mb.convert_model(booster)
        predict = model.predict_proba if hasattr(step, "predict_proba") else model.predict
        yield BenchmarkTarget("oneDAL", predict)
        return

    module_name = type(step).__module__.split(".")[1]
    is_patched = f"sklearn.{module_name}.{class_name}" in sklearnex.get_patch_names()
    if is_patched and trained_model.test_rows.ndim == 2:
        onedal_class = getattr(getattr(sklearnex, module_name), class_name)
        onedal_estimator = onedal_class(**step.get_params())
        onedal_estimator.n_jobs = thread_count
        if step is not estimator:
            onedal_estimator = make_pipeline(estimator[:-1], onedal_estimator)
        predict = get_primary_method(onedal_estimator.fit(*trained_model.training_data), {})
        yield BenchmarkTarget("oneDAL", predict, is_same_model=False)


def _create_lleaves_target(
    trained_model: TrainedModel, thread_count: int
) -> Iterator[BenchmarkTarget]:
    if get_library_name(trained_model.estimator) != "lightgbm":
        return
    booster_file = str(trained_model.directory / "lightgbm.txt")
    trained_model.estimator.booster_.save_model(booster_file)
    model = lleaves.Model(booster_file)
    # The object file is cached, since compilation takes about a minute.
    model.compile(cache=str(trained_model.directory / LLEAVES_CACHE_FILE_NAME))
    yield BenchmarkTarget(
        "lleaves",
        lambda rows: model.predict(rows, n_jobs=thread_count),
        lambda rows: rows.astype(float),
    )


def _create_ydf_target(trained_model: TrainedModel, thread_count: int) -> Iterator[BenchmarkTarget]:
    estimator = trained_model.estimator
    class_name = type(estimator).__name__
    if class_name.startswith(YDF_ESTIMATOR_PREFIXES):
        model = ydf.from_sklearn(estimator)
        is_same_model = class_name != "IsolationForest"
    elif get_library_name(estimator) == "xgboost":
        # YDF cannot import a booster's model file. Its `max_depth` includes the leaf level.
        learner = ydf.GradientBoostedTreesLearner(
            label="y",
            early_stopping="NONE",
            num_candidate_attributes=6,
            num_trees=estimator.n_estimators,
            max_depth=estimator.max_depth + 1,
        )
        rows, target = trained_model.training_data
        model = learner.train({"features": rows, "y": target}, verbose=0)
        is_same_model = False
    else:
        return
    yield BenchmarkTarget(
        "YDF",
        lambda columns: model.predict(columns, num_threads=thread_count),
        lambda rows: {"features": np.asarray(rows)},
        is_same_model,
    )
