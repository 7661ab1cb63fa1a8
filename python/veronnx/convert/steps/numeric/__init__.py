"""The converters of estimators that compute with matrix products and kernel functions."""
