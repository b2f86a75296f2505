"""Reads an output for training: as a tf.data.Dataset, as NumPy batches, or as an Arrow table."""
