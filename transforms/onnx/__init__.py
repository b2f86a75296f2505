"""Converts a TensorFlow graph to ONNX, node by node, and runs the result."""
