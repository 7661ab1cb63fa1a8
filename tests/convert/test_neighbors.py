"""Conversion of the estimators that predict from distances."""

import numpy as np
import pytest
import scipy.sparse
from conversion import assert_converts, run_on_onnxruntime, run_on_veronnx
from sklearn.base import clone, is_classifier
from sklearn.cluster import (
    AffinityPropagation,
    Birch,
    BisectingKMeans,
    KMeans,
    MeanShift,
    MiniBatchKMeans,
)
from sklearn.linear_model import Ridge
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import (
    KernelDensity,
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNeighborsTransformer,
    LocalOutlierFactor,
    NearestCentroid,
    NearestNeighbors,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
    RadiusNeighborsTransformer,
)
from sklearn.pipeline import make_pipeline
from sklearn.semi_supervised import LabelPropagation, LabelSpreading
from support import select_cases

import veronnx

ROWS = np.random.default_rng(0).normal(size=(40, 3))
#: The first rows equal training rows.
TEST_ROWS = np.vstack([ROWS[:5], np.random.default_rng(1).normal(0, 1.5, size=(40, 3))])
VALUES = ROWS @ [1.0, -2.0, 0.5]
LABELS = np.digitize(VALUES, [-1, 1]) * 10
DTYPES = select_cases([np.float32], full=[np.float64])


def fit_clone(estimator, rows):
    return clone(estimator).fit(rows, LABELS if is_classifier(estimator) else VALUES)


def assert_fit_converts(estimator, dtype=np.float64, **options):
    rows = ROWS.astype(dtype)
    return assert_converts(fit_clone(estimator, rows), rows, TEST_ROWS.astype(dtype), **options)


@pytest.mark.filterwarnings("ignore:.*(no neighbors|not in training classes)")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "estimator",
    select_cases(
        [
            KNeighborsClassifier(4),
            KNeighborsRegressor(weights="distance", p=1),
            RadiusNeighborsClassifier(weights="distance", outlier_label=-1),
            KNeighborsTransformer(),
            NearestCentroid(shrink_threshold=0.2),
            LabelPropagation(gamma=1),
            BisectingKMeans(6, random_state=0),
            make_pipeline(KMeans(3, random_state=0), Ridge()),
        ],
        full=[
            KNeighborsClassifier(weights="distance"),
            KNeighborsRegressor(39),
            RadiusNeighborsClassifier(outlier_label="most_frequent"),
            RadiusNeighborsClassifier(radius=9, p=1),
            RadiusNeighborsRegressor(weights="distance"),
            NearestNeighbors(n_neighbors=3),
            KNeighborsTransformer(mode="connectivity"),
            RadiusNeighborsTransformer(),
            RadiusNeighborsTransformer(mode="connectivity"),
            NearestCentroid(metric="manhattan", priors="empirical"),
            LabelSpreading(kernel="knn"),
            KMeans(3, random_state=0),
            MiniBatchKMeans(3, random_state=0),
            BisectingKMeans(1),
            Birch(),
            MeanShift(bandwidth=1.5, bin_seeding=True),
            AffinityPropagation(random_state=0),
            make_pipeline(Birch(threshold=1.2), Ridge()),
        ],
    ),
    ids=str,
)
def test_estimator_with_unseen_rows_matches(estimator, dtype):
    model = assert_fit_converts(estimator, dtype)
    for run in (run_on_veronnx, run_on_onnxruntime):
        assert all(len(output) == 0 for output in run(model, [ROWS[:0].astype(dtype)]))


@pytest.mark.full
@pytest.mark.parametrize(
    "settings",
    [
        {"metric": "chebyshev"},
        {"metric": "cosine"},
        {"metric": "sqeuclidean"},
        {"p": 3},
        {"p": 2, "metric_params": {"w": np.array([1.0, 0.2, 3.0])}},
    ],
    ids=str,
)
def test_nearest_neighbors_with_metric_matches(settings):
    assert_fit_converts(KNeighborsRegressor(weights="distance", **settings))


@pytest.mark.full
@pytest.mark.parametrize(
    ("estimator", "targets"),
    [
        (KNeighborsClassifier(), ROWS > 0),
        (KNeighborsClassifier(weights="distance"), np.column_stack([LABELS, VALUES > 0])),
        (RadiusNeighborsClassifier(outlier_label=0), np.column_stack([LABELS, VALUES > 0])),
        (KNeighborsRegressor(), ROWS[:, :2]),
        (NearestCentroid(priors=[0.3, 0.7]), np.where(VALUES > 0, "yes", "no")),
    ],
)
def test_estimator_with_other_targets_matches(estimator, targets):
    assert_converts(clone(estimator).fit(ROWS, targets), ROWS, TEST_ROWS)


@pytest.mark.parametrize("training_dtype", DTYPES)
def test_nearest_neighbors_far_from_origin_matches(training_dtype):
    estimator = fit_clone(
        KNeighborsRegressor(weights="distance"), (ROWS + 1e5).astype(training_dtype)
    )
    rows = (TEST_ROWS + 1e5).astype(np.float32)
    assert_converts(estimator, rows[:10], rows)


def test_nearest_neighbors_with_tie_only_in_float32_selects_nearer_row():
    training_rows = np.array([[1, 1e-4], [1, 0]], np.float32)
    estimator = KNeighborsRegressor(1).fit(training_rows, [1.0, 2.0])
    assert_converts(estimator, training_rows, np.zeros((1, 2), np.float32))


def test_radius_neighbors_with_distance_that_rounds_to_radius_excludes_row():
    training_rows = np.array([[1, 1.5e-8], [0.5, 0], [5, 5]])
    estimator = RadiusNeighborsRegressor(radius=1).fit(training_rows, [1.0, 2.0, 3.0])
    assert_converts(estimator, training_rows, np.zeros((1, 2)))


@pytest.mark.full
@pytest.mark.parametrize("estimator", [KNeighborsClassifier(), KMeans(3, random_state=0)], ids=str)
def test_estimator_with_sparse_rows_matches(estimator):
    rows = scipy.sparse.csr_matrix(np.where(ROWS > -1, ROWS, 0))
    assert_converts(fit_clone(estimator, rows), rows * 0.9, rows * 1.3)


@pytest.mark.full
def test_nearest_neighbors_with_precomputed_distances_matches():
    distances = pairwise_distances(ROWS)
    estimator = fit_clone(KNeighborsClassifier(metric="precomputed"), distances)
    assert_converts(estimator, distances, pairwise_distances(TEST_ROWS, ROWS))


@pytest.mark.parametrize("dtype", DTYPES)
def test_local_outlier_factor_with_novelty_matches(dtype):
    assert_fit_converts(LocalOutlierFactor(5, novelty=True), dtype, score_samples=True)


@pytest.mark.parametrize(
    "kernel",
    select_cases(["gaussian"], full=["exponential", "tophat", "epanechnikov", "linear", "cosine"]),
)
def test_kernel_density_with_weights_matches(kernel):
    estimator = KernelDensity(kernel=kernel, bandwidth=4).fit(ROWS, sample_weight=np.abs(VALUES))
    assert_converts(estimator, ROWS, TEST_ROWS)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_affinity_propagation_without_clusters_predicts_noise():
    assert_fit_converts(AffinityPropagation(max_iter=1, preference=-1000, random_state=0))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (KNeighborsClassifier(metric="canberra"), "metric='canberra' is not supported"),
        (KNeighborsRegressor(weights=np.exp), "callable as weights"),
        (KNeighborsRegressor(41), "exceed the 40 training rows"),
        (RadiusNeighborsClassifier(outlier_label=10, p=1, algorithm="brute"), "brute-force"),
        (LocalOutlierFactor(), "novelty=False does not predict"),
        (KernelDensity(rtol=0.1), "approximation"),
        (
            make_pipeline(KNeighborsTransformer(), KNeighborsRegressor(metric="precomputed")),
            "sparse rows",
        ),
    ],
    ids=str,
)
def test_estimator_with_unsupported_setting_is_refused(estimator, message):
    with pytest.raises(veronnx.UnsupportedModel, match=message):
        veronnx.to_onnx(fit_clone(estimator, ROWS), ROWS)
