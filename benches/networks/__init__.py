"""Compares veronnx with onnxruntime and tract, on pretrained networks and on single operators."""
