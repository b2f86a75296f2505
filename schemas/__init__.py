"""Job files, column types, the manifest and errors. Imports no TensorFlow or Beam."""
