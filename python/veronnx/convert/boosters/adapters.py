"""Gives the bare `Booster` of a library the interface of a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin


class ColumnDescription(NamedTuple):
    """What a booster stores about one column of its training table."""

    name: str | None
    #: The categories, if the column was a pandas categorical.
    categories: Sequence[Any] | None = None
    is_string: bool = False


class BoosterAdapter(BaseEstimator):  # type: ignore[misc]
    """A trained booster. The subclass of each library calls it, and describes its columns."""

    def __init__(self, booster: Any) -> None:
        self.booster = booster

    def predict_booster(self, rows: Any) -> np.ndarray:
        """Return the library's predictions, which for a classifier are probabilities."""
        raise NotImplementedError

    @property
    def n_features_in_(self) -> int:
        raise NotImplementedError

    @property
    def feature_names(self) -> Sequence[str] | None:
        """The names of the training columns, if they had any."""
        raise NotImplementedError

    @property
    def feature_names_in_(self) -> np.ndarray:
        if self.feature_names is None:
            raise AttributeError("the booster was trained on columns without names")
        return np.array(self.feature_names, object)

    def fit(self, rows: Any, targets: Any = None) -> Self:
        """Do nothing, since the booster is already trained."""
        return self

    def __repr__(self) -> str:
        booster_class = type(self.booster)
        return f"{booster_class.__module__.partition('.')[0]}.{booster_class.__name__}"

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags


class BoosterRegressor(RegressorMixin, BoosterAdapter):  # type: ignore[misc]
    """A regressor or a ranker."""

    def predict(self, rows: Any) -> np.ndarray:
        return self.predict_booster(rows)


class BoosterClassifier(ClassifierMixin, BoosterAdapter):  # type: ignore[misc]
    """A classifier. With two classes, `predict_booster` may return a vector for the second."""

    @property
    def classes_(self) -> np.ndarray:
        raise NotImplementedError

    def predict_proba(self, rows: Any) -> np.ndarray:
        probabilities = self.predict_booster(rows)
        if probabilities.ndim == 1:
            return np.column_stack([1 - probabilities, probabilities])
        return probabilities

    def predict(self, rows: Any) -> np.ndarray:
        labels: np.ndarray = self.classes_[self.predict_proba(rows).argmax(axis=1)]
        return labels
