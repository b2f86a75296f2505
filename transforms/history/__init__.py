"""Windows of past events in TensorFlow: ordering the events, and reducing lists."""
