"""Fits estimators, converts them to ONNX and saves them as scenarios."""
