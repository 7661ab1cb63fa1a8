"""Seeded data sets for the estimators of numeric matrices, and a check of their conversion."""

import warnings

import numpy as np
import pytest
import scipy.sparse
from conversion import assert_model_matches, run_on_onnxruntime, run_on_veronnx
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel
from support import IS_FULL_RUN

from veronnx.convert.export import export_estimator
from veronnx.convert.model_outputs import OutputOptions

DTYPES = [np.float32, np.float64]

#: Computes each kind of target from three noisy linear functions of the rows.
TARGET_BUILDERS = {
    "none": lambda scores: None,
    "binary": lambda scores: np.where(scores[:, 0] > 0, "yes", "no"),
    "multi_class": lambda scores: scores.argmax(axis=1) * 2 + 1,
    "ten_classes": lambda scores: scores[:, 0].argsort().argsort() // 4,
    "multi_label": lambda scores: (scores > 0).astype(np.int64),
    "single_target": lambda scores: scores[:, 0],
    "positive_target": lambda scores: np.exp(scores[:, 0] / 3),
    "multi_target": lambda scores: scores[:, :2] * [1, 10] + [0, 5],
}


def combine_with_dtypes(cases):
    """Append each of `DTYPES` to each case. A default run alternates between them."""
    parameters = []
    for index, case in enumerate(cases):
        arguments = case if isinstance(case, tuple) else (case,)
        default_dtype = DTYPES[index % len(DTYPES)]
        for dtype in DTYPES:
            marks = () if dtype is default_dtype else pytest.mark.full
            case_id = f"{index}-{type(arguments[0]).__name__}-{dtype.__name__}"
            parameters.append(pytest.param(*arguments, dtype, marks=marks, id=case_id))
    return parameters


def generate_rows(seed, dtype=np.float64, width=4):
    return np.random.default_rng(seed).normal(size=(40, width)).astype(dtype)


def generate_counts(seed, dtype=np.float64, width=4):
    return np.random.default_rng(seed).integers(0, 4, size=(40, width)).astype(dtype)


def generate_sparse_rows(seed, dtype=np.float64):
    return scipy.sparse.csr_matrix(generate_rows(seed, dtype).clip(0))


def generate_kernel_rows(seed, dtype=np.float64):
    """Return the kernel values between the rows of `seed` and those of seed 0."""
    return rbf_kernel(generate_rows(seed), generate_rows(0)).astype(dtype)


def generate_targets(rows, problem):
    rng = np.random.default_rng(0)
    scores = rows @ rng.normal(size=(rows.shape[1], 3))
    scores = (scores - scores.mean(axis=0)) / scores.std(axis=0)
    return TARGET_BUILDERS[problem](2 * scores + rng.normal(size=scores.shape))


def fit_estimator(estimator, rows, problem):
    """Return a seeded clone of `estimator`, which need not converge on so few rows."""
    estimator = clone(estimator)
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=0)
    with warnings.catch_warnings(action="ignore"):
        return estimator.fit(rows, generate_targets(rows, problem))


def assert_fitted_converts(
    estimator, problem, dtype, generate=generate_rows, tolerance=1e-4, **options
):
    """Fit and convert `estimator`, and compare the model on unseen rows.

    A full run adds the converter's own check on probing rows, and an empty batch.
    """
    rows = generate(0, dtype)
    estimator = fit_estimator(estimator, rows, problem)
    model = export_estimator(estimator, rows, OutputOptions(**options), is_checked=IS_FULL_RUN)
    assert_model_matches(model, estimator, generate(1, dtype), options=options, tolerance=tolerance)
    if not IS_FULL_RUN:
        return

    for run_model in (run_on_veronnx, run_on_onnxruntime):
        outputs = run_model(model, [np.empty((0, rows.shape[1]), dtype)])
        assert [len(output) for output in outputs] == [0] * len(outputs)


def list_operators(model):
    return [node.op_type for node in model.graph.node]
