"""Proves an ONNX file equal to the saved graph and to the native model."""
