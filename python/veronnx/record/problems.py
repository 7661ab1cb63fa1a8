"""Small seeded data sets, one per kind of task, derived from Fisher's iris data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_iris

SPECIES = np.array(["setosa", "versicolor", "virginica"])
WORDS = [
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve",
]
IRIS_FEATURE_COUNT = 4
TRAIN_ROW_COUNT = 112


@dataclass(frozen=True)
class Sample:
    """Shuffled iris measurements with noise, and their classes.

    The `generate_*` methods draw from `rng`, so their results depend on the order of calls.
    """

    rows: np.ndarray
    classes: np.ndarray
    rng: np.random.Generator

    @classmethod
    def from_seed(cls, seed: int, feature_count: int, dtype: str) -> Sample:
        """Features after the fourth repeat the iris features, with independent noise."""
        rng = np.random.default_rng(seed)
        measurements, classes = load_iris(return_X_y=True)
        rows = measurements[:, np.arange(feature_count) % IRIS_FEATURE_COUNT]
        rows = rows + rng.normal(size=rows.shape) / 3
        permutation = rng.permutation(len(rows))
        return cls(rows[permutation].astype(dtype), classes[permutation], rng)

    @property
    def binary_labels(self) -> np.ndarray:
        """1 for virginica, which is not linearly separable from the other classes, or else 0."""
        return np.asarray(self.classes == 2, np.int64)

    def generate_regression_target(self) -> np.ndarray:
        """Return a positive, continuous target."""
        return np.asarray(1 + self.classes + self.rng.random(len(self.rows)), self.rows.dtype)

    def generate_two_regression_targets(self) -> np.ndarray:
        first_target = self.generate_regression_target()
        second_target = 5 - self.generate_regression_target()
        return np.column_stack([first_target, second_target])

    def build_multilabel_target(self) -> np.ndarray:
        """Return one indicator column per class. Every fifth row also has the next class."""
        indicators: np.ndarray = np.eye(3, dtype=np.int64)[self.classes]
        indicators[::5] |= np.roll(indicators[::5], 1, axis=1)
        return indicators

    def generate_rows_with_nan(self) -> np.ndarray:
        return np.where(self.rng.random(self.rows.shape) < 0.1, np.nan, self.rows)

    def compute_category_codes(self) -> np.ndarray:
        """Bin each feature into three categories of equal frequency."""
        ranks: np.ndarray = self.rows.argsort(axis=0).argsort(axis=0)
        return np.asarray(3 * ranks // len(ranks), np.int64)

    def generate_counts(self) -> np.ndarray:
        return np.asarray(self.rng.poisson(np.abs(self.rows) / 2), self.rows.dtype)

    def compute_gram_matrix(self) -> np.ndarray:
        """Return the dot product of each row with each training row."""
        return np.asarray(self.rows @ self.rows[:TRAIN_ROW_COUNT].T)

    def generate_documents(self) -> np.ndarray:
        documents = []
        for label in self.classes:
            class_vocabulary = WORDS[3 * label : 3 * label + 6]
            documents.append(" ".join(self.rng.choice(class_vocabulary, 5)).capitalize())
        return np.array(documents, dtype=object)

    def build_dicts(self, keys: list[Any]) -> list[dict[Any, Any]]:
        """Return one dict of three features per row. The class selects the keys."""
        rows = self.rows.astype(np.float32)
        return [
            {keys[(label + index) % 6]: row[index] for index in range(3)}
            for label, row in zip(self.classes, rows, strict=True)
        ]

    def generate_data_frame(self) -> pd.DataFrame:
        """Return two float columns with missing values, an integer column and a string column."""
        rows = self.generate_rows_with_nan()
        codes = self.compute_category_codes()
        columns = {
            "length": rows[:, 0],
            "width": rows[:, 1],
            "grade": codes[:, 2],
            "site": np.array(WORDS, dtype=object)[codes[:, 3]],
        }
        return pd.DataFrame(columns)


@dataclass(frozen=True)
class Problem:
    """Derives the rows and the target of a task from a `Sample`, in that order."""

    build_rows: Callable[[Sample], Any]
    #: None for an unsupervised task.
    build_target: Callable[[Sample], Any] | None = None
    #: Whether the sweep varies the number of features.
    varies_feature_count: bool = True
    #: Whether the sweep varies the floating-point type.
    varies_dtype: bool = True


def _get_rows(sample: Sample) -> np.ndarray:
    return sample.rows


def _get_classes(sample: Sample) -> np.ndarray:
    return sample.classes


def _get_class_names(sample: Sample) -> np.ndarray:
    return np.asarray(SPECIES[sample.classes])


def _get_binary_labels(sample: Sample) -> np.ndarray:
    return sample.binary_labels


def _create_fixed_problem(
    build_rows: Callable[[Sample], Any], build_target: Callable[[Sample], Any] | None = None
) -> Problem:
    return Problem(build_rows, build_target, varies_feature_count=False, varies_dtype=False)


PROBLEMS = {
    "b-cl": Problem(_get_rows, _get_binary_labels),
    "m-cl": Problem(_get_rows, _get_classes),
    "m-cl-str": Problem(_get_rows, _get_class_names),
    "m-label": Problem(_get_rows, Sample.build_multilabel_target),
    "b-cl-nan": Problem(Sample.generate_rows_with_nan, _get_binary_labels),
    "m-cl-count": Problem(Sample.generate_counts, _get_classes),
    "m-cl-cat": Problem(Sample.compute_category_codes, _get_classes, varies_dtype=False),
    "b-reg": Problem(_get_rows, Sample.generate_regression_target),
    "m-reg": Problem(_get_rows, Sample.generate_two_regression_targets),
    "b-reg-nan": Problem(Sample.generate_rows_with_nan, Sample.generate_regression_target),
    "cluster": Problem(_get_rows),
    "outlier": Problem(_get_rows),
    "mix": Problem(_get_rows),
    "num-tr": Problem(_get_rows),
    "num-tr-pos": Problem(lambda sample: np.abs(sample.rows)),
    "num-tr-nan": Problem(Sample.generate_rows_with_nan),
    "num+y-tr-cl": Problem(_get_rows, _get_classes),
    "kernel": Problem(Sample.compute_gram_matrix, varies_feature_count=False),
    "bow": Problem(Sample.generate_counts),
    "int-cat": Problem(Sample.compute_category_codes, _get_binary_labels, varies_dtype=False),
    "str-cat": Problem(
        lambda sample: SPECIES.astype(object)[sample.compute_category_codes()],
        _get_binary_labels,
        varies_dtype=False,
    ),
    "int-col": _create_fixed_problem(_get_classes),
    "str-col": _create_fixed_problem(_get_class_names),
    "key-int-col": _create_fixed_problem(lambda sample: sample.build_dicts(list(range(6)))),
    "key-str-col": _create_fixed_problem(lambda sample: sample.build_dicts(WORDS)),
    "text": _create_fixed_problem(Sample.generate_documents, _get_classes),
    "table": Problem(Sample.generate_data_frame, _get_binary_labels, varies_feature_count=False),
}


def generate_train_test_split(
    problem_name: str, feature_count: int | None, dtype: str | None, seed: int
) -> tuple[Any, Any, Any]:
    """Return the training rows, the training target or None, and the test rows."""
    problem = PROBLEMS[problem_name]
    sample = Sample.from_seed(seed, feature_count or IRIS_FEATURE_COUNT, dtype or "float32")
    rows = problem.build_rows(sample)
    train_target = None
    if problem.build_target is not None:
        train_target = problem.build_target(sample)[:TRAIN_ROW_COUNT]
    return rows[:TRAIN_ROW_COUNT], train_target, rows[TRAIN_ROW_COUNT:]
