"""The kinds of model that an export takes: their files, their stamps and their ONNX graphs."""
