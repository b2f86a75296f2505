"""tf.Transform's analyzers, run on columns in our own scan and merge."""
