"""The oracle: tf.Transform's own pipeline, with nothing of skewless."""

import functools
import tempfile

import apache_beam as beam
import numpy as np
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam

_found, _graphs = [], []


def _keep(row):
    """Beam runs it in this process."""
    _found.append(row)


def _traced(function, inputs):
    """A py_func lives only as long as the graph that traced it, and Beam's threads drop theirs."""
    _graphs.append(tf.compat.v1.get_default_graph())
    return function(inputs)


def plain_tft(function, specs, train, folder, others=(), has_labels=False):
    """Fits on the rows of `train`. Gives each output's values for those rows, then `others`."""
    metadata = tft.DatasetMetadata.from_feature_spec(specs)
    function = functools.partial(_traced, function)
    _found.clear()
    _graphs.clear()
    with tempfile.TemporaryDirectory() as temp, tft_beam.Context(temp, desired_batch_size=60):
        # The first can stall on dependent analyzers, and the second fails on mutual information.
        with beam.Pipeline("FnApiRunner" if has_labels else "BundleBasedDirectRunner") as pipeline:
            fitted = (pipeline | beam.Create(train), metadata) | tft_beam.AnalyzeDataset(function)
            fitted | tft_beam.WriteTransformFn(str(folder))
        with beam.Pipeline("FnApiRunner") as pipeline:
            rows = pipeline | beam.Create([*train, *others], reshuffle=False)
            fitted = pipeline | tft_beam.ReadTransformFn(str(folder))
            rows, _ = ((rows, metadata), fitted) | tft_beam.TransformDataset()
            rows | beam.Map(_keep)
    return {name: [np.ravel(row[name]).tolist() for row in _found] for name in _found[0]}
