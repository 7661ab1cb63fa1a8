"""Estimators that predict from the distances to training rows or to cluster centers."""
