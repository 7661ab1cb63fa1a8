"""Converters of the estimators that wrap or combine other estimators."""
