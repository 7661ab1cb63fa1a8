"""Compares the speed of veronnx with other inference libraries, through Python."""
