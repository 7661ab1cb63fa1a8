"""Converters of `sklearn.feature_extraction`."""
