"""All scikit-learn estimators, with onnxruntime as the reference for what a runtime can pass."""

import numpy as np
import pytest
from sklearn.utils import all_estimators
from support import (
    FAST_RECORD_OPTIONS,
    IS_FULL_RUN,
    read_stored_inputs,
    run_recorder,
    select_results,
    validate_corpus,
)

import veronnx

#: The exports that `to_onnx` rejects. docs/sweep.md gives the causes.
EXPECTED_REFUSALS = {
    "GaussianProcessRegressor/b-reg_dotproduct_4f_float32_return_std=true_veronnx",
    "GaussianProcessRegressor/m-reg_dotproduct_4f_float32_return_std=true_veronnx",
    "Nystroem/num-tr_default_4f_float32_veronnx",
}


def find_failures_that_onnxruntime_passes(results):
    reference_results = select_results(results, backend="onnxruntime", status="pass")
    passable = {result["scenario"] for result in reference_results}
    return [
        (result["scenario"], result["backend"], result["cause"])
        for result in results
        if result["scenario"] in passable
        and result["backend"] != "onnxruntime"
        and result["status"] != "pass"
    ]


def get_estimator_names(results):
    return {result["description"]["estimator"] for result in results}


@pytest.mark.full
def test_sweep_covers_all_estimators(sweep_results):
    assert get_estimator_names(sweep_results) >= {name for name, _ in all_estimators()}
    recorded = [result for result in sweep_results if result["status"] != "not recorded"]
    assert len(get_estimator_names(recorded)) == 145
    assert {result["status"] for result in recorded} == {"pass", "differs", "invalid"}


def test_sweep_passes_wherever_onnxruntime_does(sweep, sweep_results):
    options = ["--backend", "onnxruntime", "--optimize", "yes"]
    reference_results = validate_corpus(sweep, *options, exit_status=1)
    assert find_failures_that_onnxruntime_passes(sweep_results + reference_results) == []


@pytest.mark.full
def test_exports_of_to_onnx_pass_on_all_backends(tmp_path):
    run_recorder("sklearn", tmp_path, *FAST_RECORD_OPTIONS, "--converters", "veronnx")
    results = validate_corpus(tmp_path, "--backend", "cpu,gpu,onnxruntime")
    pass_count = len(select_results(results, backend="cpu", optimized=True, status="pass"))
    assert pass_count == 1430

    refusals = {
        result["scenario"]
        for result in select_results(results, status="not recorded")
        if result["description"]["failed"]["stage"] != "find a converter"
    }
    assert refusals == EXPECTED_REFUSALS


@pytest.mark.full
def test_sweep_float32_models_run_on_gpu_without_fallback(sweep_results):
    passing = select_results(sweep_results, backend="gpu", optimized=True, status="pass")
    float32 = [result for result in passing if result["description"].get("dtype") == "float32"]
    assert len(float32) > 500
    assert sum(not result["nodes"]["fallbacks"] for result in float32) >= 0.9 * len(float32)


def test_sweep_fusions_match_reference_on_small_and_large_batches(sweep, sweep_results):
    model_count = 0
    for result in select_results(sweep_results, backend="cpu", optimized=True, status="pass"):
        directory = sweep / result["scenario"]
        session = veronnx.InferenceSession(directory / "model.onnx")
        reference = veronnx.InferenceSession(directory / "model.onnx", "cpu-plain")
        if not all(value_info.shape[:1] == [None] for value_info in session.get_inputs()):
            continue
        names = [value_info.name for value_info in session.get_inputs()]
        inputs = read_stored_inputs(directory, len(names))
        for row_count in (1, 600):
            indices = np.arange(row_count) % len(inputs[0])
            feed = {name: array[indices] for name, array in zip(names, inputs, strict=True)}
            outputs = zip(session.run(None, feed), reference.run(None, feed), strict=True)
            for actual, expected in outputs:
                comparison = veronnx.compare(expected, actual)
                assert comparison, (directory, row_count, comparison.cause)
        model_count += 1
    assert model_count > (900 if IS_FULL_RUN else 100)


@pytest.mark.full
def test_sweep_passes_at_other_opsets_widths_and_seeds(tmp_path):
    axes = ["--features", "2,20", "--opsets", "9,11,13,17", "--seed", "1"]
    run_recorder("sklearn", tmp_path, *FAST_RECORD_OPTIONS, *axes)
    results = validate_corpus(tmp_path, "--backend", "cpu,onnxruntime", exit_status=1)
    assert find_failures_that_onnxruntime_passes(results) == []
    statuses = {result["status"] for result in select_results(results, backend="cpu")}
    assert not statuses & {"unsupported", "crashed"}
