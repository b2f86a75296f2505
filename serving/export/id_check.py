"""Finds an embedding that is too small, which would otherwise fail on some later request."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import tensorflow as tf

from ...schemas.errors import JobError, quoted
from ...schemas.manifest import FeatureSpec


def check_every_id_fits(predict: Callable[[Any], Any], features: Mapping[str, FeatureSpec]) -> None:
    """Calls the model on each feature's largest id, so it works for a model of any build."""
    largest = {
        name: spec.cardinality - 1
        for name, spec in features.items()
        if spec.cardinality and spec.dtype == "int64"
    }

    def overruns(names: Collection[str]) -> bool:
        row = [_row(spec, largest[n] if n in names else 0) for n, spec in features.items()]
        try:
            predict(row)
        except tf.errors.OpError as error:  # a made-up row may fail for other reasons too
            return "is not in [0," in error.message
        return False

    if largest and overruns(largest) and not overruns(()):
        for name in filter(lambda name: overruns([name]), largest):
            raise JobError(
                f"The model has no embedding for id {largest[name]} of feature {quoted(name)}. "
                "Build it with this output's cardinality, or export it with the output that it "
                "was trained on."
            )


def _row(spec: FeatureSpec, value: int) -> Any:
    shape = [1, *(1 if size is None else size for size in spec.shape)]
    dense = tf.constant("" if spec.dtype == "string" else value, spec.dtype, shape)
    if spec.is_variable_list:
        return tf.RaggedTensor.from_tensor(dense, ragged_rank=max(1, spec.shape.count(None)))
    return tf.sparse.from_dense(dense) if spec.layout == "sparse" else dense
