"""Writes an ONNX export: the features, a model and `decode`, joined into one file."""
