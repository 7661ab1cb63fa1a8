"""Builds the ONNX model of a fitted estimator. `veronnx.to_onnx` is the entry point."""
