"""Checks a conversion with both checkers, and on unseen rows on both runtimes."""

import copy

import numpy as np
import onnx
import onnxruntime

import veronnx
from veronnx.data_sets import build_data_sets, get_required_inputs


def run_on_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [value_info.name for value_info in get_required_inputs(model)]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def run_on_veronnx(model, inputs):
    session = veronnx.InferenceSession(model.SerializeToString(), threads=1)
    names = [value_info.name for value_info in get_required_inputs(model)]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def assert_model_matches(model, estimator, rows, *, options=None, tolerance=1e-4, portable=True):
    """`portable=False` leaves onnxruntime out, for a model with an operator of our own domain."""
    onnx.checker.check_model(model, full_check=True)
    report = veronnx.check(model.SerializeToString())
    assert report, report

    runners = [run_on_veronnx, run_on_onnxruntime] if portable else [run_on_veronnx]
    for data_set in build_data_sets(estimator, model, copy.deepcopy(rows), options or {}):
        for run in runners:
            outputs = zip(run(model, data_set.inputs), data_set.expected_outputs, strict=True)
            for actual, expected in outputs:
                if isinstance(expected, list) and isinstance(expected[0], np.ndarray):
                    actual, expected = tuple(actual), tuple(expected)
                elif isinstance(expected, np.ndarray) and expected.dtype == object:
                    expected = np.array(expected.tolist())
                comparison = veronnx.compare(expected, actual, tolerance=tolerance)
                assert comparison, (run.__name__, comparison.cause)


def assert_converts(estimator, rows, unseen_rows, *, tolerance=1e-4, portable=True, **options):
    """Convert the fitted `estimator` for `rows`, compare it on `unseen_rows`, and return it."""
    model = veronnx.to_onnx(estimator, rows, portable=portable, **options)
    assert_model_matches(
        model, estimator, unseen_rows, options=options, tolerance=tolerance, portable=portable
    )
    return model
