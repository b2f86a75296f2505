"""Text in ONNX, which can match, split and join strings, but not look inside one."""
