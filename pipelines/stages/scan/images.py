"""Decodes images in the first scan, with the ops that the graph is traced from."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from ....columns.tensors import from_tensor
from ....runtime.batch import Batch, run_rejecting_failures
from ....runtime.ledger import Ledger
from ....schemas.graph import Step
from ....schemas.lazy import tf
from ....schemas.settings import TRAIN
from ....schemas.value_type import ValueType
from ....transforms.evaluation import Evaluation
from ....transforms.fitted import FittedSteps
from ....transforms.images import pixel_bytes
from ....transforms.raw import raw_tensors
from ..parsed import ParsedBatch

_MOST_KEPT_PIXELS = 256 * 256

Pixels = dict[str, pa.Array]
"""By the key of an image feature's step. An op that scales an image changes no byte, so these
are also its input."""


class ImageDecoder:
    def __init__(
        self,
        features: Mapping[str, Step],
        schema: Mapping[str, ValueType],
        fitted: FittedSteps,
        has_function: bool,
    ) -> None:
        self._schema = schema
        self._steps = {name: step for name, step in features.items() if step.type.base == "image"}
        self._columns = [step.columns[0] for step in self._steps.values()]
        self._kept: dict[str, str] = {}
        """The features whose pixels take the place of their column, which nothing else reads."""
        readers = Counter(column for step in features.values() for column in step.columns)

        def pixels(raw: dict[str, Any]) -> dict[str, Any]:
            evaluation, results = Evaluation(raw, fitted), {}
            for name, step in self._steps.items():
                if plan := (values := evaluation.values(step)).image:
                    results[step.key] = pixel_bytes(values.flat, plan)[0]
                    is_small = plan.size and math.prod(plan.size) <= _MOST_KEPT_PIXELS
                    if is_small and readers[step.columns[0]] == 1 and not has_function:
                        self._kept[name] = step.columns[0]
            return results

        if self._steps:
            specs = dict.fromkeys(self._columns, tf.TensorSpec([None], tf.string))
            self._decode = tf.function(pixels, autograph=False).get_concrete_function(specs)

    def decoded(self, batch: Batch, ledger: Ledger) -> tuple[Batch, Pixels]:
        """Rejects the rows with a corrupt image, so that those of train fit nothing."""
        if not (self._kept or (self._steps and batch.split == TRAIN)):
            return batch, {}
        batch, pixels = run_rejecting_failures(batch, self._pixels, ledger, self._columns[0])
        return batch, pixels or {}

    def with_small_pixels(self, batch: ParsedBatch, pixels: Pixels) -> ParsedBatch:
        kept = {column: pixels[self._steps[name].key] for name, column in self._kept.items()}
        return replace(batch, columns=batch.columns | kept, pixels=self._kept)

    def _pixels(self, batch: Batch) -> Pixels:
        raw = raw_tensors({name: batch.columns[name] for name in self._columns}, self._schema)
        return {key: from_tensor(tensor) for key, tensor in self._decode(raw).items()}
