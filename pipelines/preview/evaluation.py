"""Runs a job's ops eagerly: they are those of the graph, but saving a graph takes seconds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...columns.arrays import is_finite
from ...runtime.batch import Batch, constant_reason, run_rejecting_failures
from ...runtime.ledger import Ledger
from ...runtime.python_rows import plain_values
from ...schemas.errors import JobError, quoted
from ...schemas.graph import FOLDS
from ...schemas.job import Job
from ...schemas.lazy import Tensor, tf
from ...schemas.manifest import FeatureSpec
from ...transforms.evaluation import Evaluation, Features, function_outputs
from ...transforms.failures import readable_failures
from ...transforms.images import SIZE_SUFFIX
from ...transforms.raw import raw_tensors
from ...transforms.saved import ModelInputs
from ...transforms.values import ImagePlan
from ...transforms.writing import GOOD, label_states
from ..stages.graphs import FunctionGraph
from ..stages.merge import Fit
from ..stages.transform import not_finite_reasons, unseen_label_reason

_MOST_VALUES = 100_000_000


class Feature(NamedTuple):
    spec: FeatureSpec
    values: Any
    """An array, or a list, with an item for each row."""


class Evaluator:
    def __init__(self, job: Job, fit: Fit, function: FunctionGraph | None, scratch: str) -> None:
        self._job, self._features = job, Features(job.features, fit.steps(scratch))
        self._function = function.loaded(scratch) if function else None
        self._function_specs = function.features if function else {}

    @property
    def _specs(self) -> dict[str, FeatureSpec]:
        """Those of the ops are known once a row has been evaluated."""
        return self._features.specs | self._function_specs

    def features(self, batch: Batch, ledger: Ledger) -> tuple[Batch, dict[str, Feature]]:
        """Of the rows that a run would not reject."""
        image = self._job.rows.reading.image_column
        run_rejecting_failures(batch[:1], self._evaluated, Ledger(), image)
        self._check_size(len(batch))
        while len(batch):
            batch, result = run_rejecting_failures(batch, self._evaluated, ledger, image)
            if result is None:
                break
            evaluation, outputs = result
            found = {n: Feature(s, self._values(n, s, outputs)) for n, s in self._specs.items()}
            if (fault := next(self._faults(evaluation, found), None)) is None:
                return batch, found
            batch = batch.without(fault[0], ledger, "bad result", None, constant_reason(fault[1]))
        return batch, {}

    def _check_size(self, rows: int) -> None:
        widths = {name: spec.dense_width for name, spec in self._specs.items()}
        if rows > 1 and rows * (width := sum(widths.values())) > _MOST_VALUES:
            raise JobError(
                f"A row has {width:,} values, most of them in feature "
                f"{quoted(max(widths, key=widths.__getitem__))}, and a preview holds up to "
                f"{_MOST_VALUES:,}. Ask for fewer than these {rows:,} rows, with `rows`."
            )

    @readable_failures()
    def _evaluated(self, batch: Batch) -> tuple[Evaluation, dict[str, Tensor]]:
        """The readers have trimmed the text and applied `missing_values`."""
        raw = raw_tensors(batch.columns, self._job.schema)
        outputs = self._function(raw) if self._function else {}
        inputs = raw | function_outputs(outputs) | {FOLDS: tf.constant(batch.fold_hashes)}
        evaluation = Evaluation(inputs, self._features.fitted)
        return evaluation, self._features.of(evaluation) | outputs

    def _faults(
        self, evaluation: Evaluation, found: Mapping[str, Feature]
    ) -> Iterator[tuple[np.ndarray, str]]:
        """For each check that some rows fail: which, and the reason."""
        for name in (name for name in self._job.labels if name in self._job.features):
            bad = np.asarray(label_states(self._job.features[name], evaluation)) != GOOD
            if bad.any():
                yield bad, unseen_label_reason(name)
        for name, reason in not_finite_reasons(self._specs).items():
            if (bad := ~np.fromiter(map(is_finite, found[name].values), bool)).any():
                yield bad, reason

    def _values(self, name: str, spec: FeatureSpec, outputs: Mapping[str, Tensor]) -> Any:
        if plan := self._features.images.get(name):
            pixels = outputs[name].numpy()
            sizes = [plan.size] * len(pixels) if plan.size else outputs[name + SIZE_SUFFIX].numpy()
            return [_image(data, size, plan) for data, size in zip(pixels, sizes, strict=True)]
        return plain_values(ModelInputs({name: spec}, None)(outputs, [name])[name])


def _image(data: bytes, size: Any, plan: ImagePlan) -> np.ndarray:
    floats = np.frombuffer(data, np.uint8).reshape(*size, 3).astype(np.float32)
    return np.asarray(plan.scale(tf.constant(floats))) if plan.scale else floats
