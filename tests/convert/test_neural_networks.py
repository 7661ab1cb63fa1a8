"""Conversion of multi-layer perceptrons and restricted Boltzmann machines."""

import pytest
from numeric_data import assert_fitted_converts, combine_with_dtypes
from sklearn.neural_network import BernoulliRBM, MLPClassifier, MLPRegressor


@pytest.mark.parametrize(
    ("network", "problem", "dtype"),
    combine_with_dtypes(
        [
            (MLPClassifier((5, 3), max_iter=3), "binary"),
            (MLPClassifier(5, "logistic", max_iter=3), "multi_class"),
            (MLPClassifier(5, "tanh", max_iter=3), "multi_label"),
            (MLPRegressor(hidden_layer_sizes=5, activation="identity", max_iter=3), "multi_target"),
            (MLPRegressor("poisson", hidden_layer_sizes=(), max_iter=3), "positive_target"),
            (BernoulliRBM(3, n_iter=2), "none"),
        ]
    ),
)
def test_neural_network_on_unseen_rows_matches(network, problem, dtype):
    assert_fitted_converts(network, problem, dtype)
