"""The corpora that several test files share. Each is recorded once and validated once per run."""

import fcntl
import json
import shutil

import onnx
import pytest

pytest.register_assert_rewrite("conversion", "nodes", "support")

from support import (  # noqa: E402
    FAST_RECORD_OPTIONS,
    IS_FULL_RUN,
    KNOWN_FAILURES,
    SAMPLE_STRIDE,
    run_recorder,
    validate_corpus,
)

#: A default run records these estimators, about one per model family. `--full` records all.
SAMPLE_ESTIMATORS = [
    *["LogisticRegression", "Ridge", "SVR", "KNeighborsRegressor", "MLPRegressor", "GaussianNB"],
    *["GradientBoostingRegressor", "XGBClassifier", "LGBMRegressor", "CatBoostRegressor"],
    *["PCA", "KMeans", "GaussianMixture", "OneHotEncoder", "SimpleImputer", "TfidfVectorizer"],
    "Pipeline",
]


@pytest.fixture(scope="session")
def create_once(tmp_path_factory, worker_id):
    """A function that calls `create(path)` in only one of pytest's workers, and returns `path`."""
    worker_directory = tmp_path_factory.getbasetemp()
    shared_directory = worker_directory if worker_id == "master" else worker_directory.parent

    def create_shared_path(name, create):
        path = shared_directory / name
        completion_marker = shared_directory / f"{name}.complete"
        with (shared_directory / f"{name}.lock").open("w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            if not completion_marker.exists():
                create(path)
                completion_marker.touch()
        return path

    return create_shared_path


@pytest.fixture(scope="session")
def validate_once(create_once):
    """A function that returns the results of `validate_corpus`, which runs once for each `name`."""

    def get_shared_results(name, *args, exit_status):
        def write_results(file):
            file.write_text(json.dumps(validate_corpus(*args, exit_status=exit_status)))

        return json.loads(create_once(f"{name}.json", write_results).read_text())

    return get_shared_results


@pytest.fixture(scope="session")
def small_sweep(create_once):
    """Timed scenarios at two opsets: some pass, some differ, and one has no converter."""
    models = ["--models", "Ridge,BayesianRidge,KernelRidge"]
    axes = ["--problems", "b-reg", "--dtypes", "float32", "--opsets", "18,22"]
    return create_once("small-sweep", lambda path: run_recorder("sklearn", path, *models, *axes))


def record_onnx_suite(directory):
    run_recorder("onnx", directory / "operators")
    shutil.move(directory / "operators/light", directory / "networks/light")
    # These cases expect one random draw, which an unseeded run would match once in 160 runs.
    for file in directory.glob("operators/node/test_bernoulli*/model.onnx"):
        model = onnx.load(file)
        for node in model.graph.node:
            is_seeded = any(attribute.name == "seed" for attribute in node.attribute)
            if node.op_type in ("Bernoulli", "RandomUniformLike") and not is_seeded:
                node.attribute.append(onnx.helper.make_attribute("seed", 0.0))
        onnx.save(model, file)


@pytest.fixture(scope="session")
def onnx_suite(create_once):
    """ONNX's backend tests, except the image classifiers."""
    return create_once("onnx", record_onnx_suite) / "operators"


@pytest.fixture(scope="session")
def onnx_networks(create_once):
    """The image classifiers of ONNX's backend tests, which only `--full` runs."""
    return create_once("onnx", record_onnx_suite) / "networks"


@pytest.fixture(scope="session")
def sweep(create_once):
    selection = [] if IS_FULL_RUN else ["--models", ",".join(SAMPLE_ESTIMATORS)]
    options = [*FAST_RECORD_OPTIONS, *selection]
    return create_once("sweep", lambda path: run_recorder("sklearn", path, *options))


@pytest.fixture(scope="session")
def onnx_suite_results(validate_once, onnx_suite):
    """The results of all cases on `cpu`, and of a sample on `cpu-plain` and `gpu`."""
    arguments = [onnx_suite, "--known-failures", KNOWN_FAILURES / "onnx.txt"]
    sample = ["--backend", "cpu-plain,gpu", "--shard", f"1/{SAMPLE_STRIDE}"]
    return [
        *validate_once("onnx-cpu", *arguments, "--backend", "cpu", exit_status=1),
        *validate_once("onnx-sample", *arguments, *sample, exit_status=(0, 1)),
    ]


@pytest.fixture(scope="session")
def onnx_networks_results(validate_once, onnx_networks):
    return validate_once("networks", onnx_networks, "--backend", "cpu,cpu-plain", exit_status=0)


@pytest.fixture(scope="session")
def sweep_results(validate_once, sweep):
    options = ["--backend", "cpu,gpu", "--known-failures", KNOWN_FAILURES / "sklearn.txt"]
    return validate_once("sweep", sweep, *options, exit_status=0)
