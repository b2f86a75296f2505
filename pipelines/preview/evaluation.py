"""Runs a job's ops eagerly: they are those of the graph, but saving a graph takes seconds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...schemas.errors import quoted
from ...schemas.graph import FOLDS
from ...schemas.job import Job
from ...schemas.manifest import FeatureSpec
from ...transforms.evaluation import Evaluation, Features, function_outputs
from ...transforms.failures import readable_failures
from ...transforms.images.pixels import SIZE_SUFFIX
from ...transforms.lazy import Tensor, tf
from ...transforms.raw import raw_tensors
from ...transforms.saved import ModelInputs
from ...transforms.values import ImagePlan
from ...transforms.writing import GOOD, label_states
from ..in_process import plain_values
from ..rows.batch import Batch, always, surviving
from ..rows.ledger import Ledger
from ..stages.merge import Fit
from ..stages.save_function import FunctionGraph


class Feature(NamedTuple):
    spec: FeatureSpec
    values: Any
    """An array, or a list, with an item for each row."""


class Evaluator:
    def __init__(self, job: Job, fit: Fit, function: FunctionGraph | None, scratch: str) -> None:
        self._job, self._features = job, Features(job.features, fit.steps(scratch))
        self._function = function.loaded(scratch) if function else None
        self._function_specs = function.features if function else {}

    def features(self, batch: Batch, ledger: Ledger) -> tuple[Batch, dict[str, Feature]]:
        """Of the rows that the graph doesn't fail on, and whose labels are good."""
        job = self._job
        image = next((name for name, kind in job.schema.items() if kind.base == "image"), None)
        while len(batch):
            batch, result = surviving(batch, self._evaluated, ledger, image)
            if result is None:
                break
            evaluation, outputs = result
            if (good := self._with_good_labels(batch, evaluation, ledger)) is batch:
                specs = self._features.specs | self._function_specs
                return batch, {n: Feature(s, self._values(n, s, outputs)) for n, s in specs.items()}
            batch = good
        return batch, {}

    @readable_failures()
    def _evaluated(self, batch: Batch) -> tuple[Evaluation, dict[str, Tensor]]:
        """The readers have trimmed the text and applied `missing_values`."""
        raw = raw_tensors(batch.columns, self._job.schema)
        outputs = self._function(raw) if self._function else {}
        inputs = raw | function_outputs(outputs) | {FOLDS: tf.constant(batch.fold_hashes)}
        evaluation = Evaluation(inputs, self._features.fitted)
        return evaluation, self._features.of(evaluation) | outputs

    def _with_good_labels(self, batch: Batch, evaluation: Evaluation, ledger: Ledger) -> Batch:
        for name in (name for name in self._job.labels if name in self._job.features):
            states = label_states(self._job.features[name], evaluation)
            if (is_bad := np.asarray(states) != GOOD).any():
                reason = f"label {quoted(name)} is missing, or not in train's vocabulary"
                return batch.without(is_bad, ledger, "bad label", None, always(reason))
        return batch

    def _values(self, name: str, spec: FeatureSpec, outputs: Mapping[str, Tensor]) -> Any:
        if plan := self._features.images.get(name):
            pixels = outputs[name].numpy()
            sizes = [plan.size] * len(pixels) if plan.size else outputs[name + SIZE_SUFFIX].numpy()
            return [_image(data, size, plan) for data, size in zip(pixels, sizes, strict=True)]
        return plain_values(ModelInputs({name: spec}, None)(outputs, [name])[name])


def _image(data: bytes, size: Any, plan: ImagePlan) -> np.ndarray:
    floats = np.frombuffer(data, np.uint8).reshape(*size, 3).astype(np.float32)
    return np.asarray(plan.scale(tf.constant(floats))) if plan.scale else floats
