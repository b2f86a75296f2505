"""A pass over the data that gathers what fitting needs and, the first time, column profiles.

Ops act on each value alone, so the ops before a fitted one run on a batch's distinct values
only, with their counts as weights. They are the same TensorFlow ops that the graph has.
"""

from __future__ import annotations

import contextlib
import functools
import pickle
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...columns.arrays import parents_of, to_bool_array
from ...reports.profile import ColumnProfile, profile_kinds
from ...schemas.job import Job
from ...schemas.manifest import ASSETS
from ...schemas.op import Step
from ...schemas.settings import TRAIN
from ...summaries.summary import Observed, Summary
from ...transforms.fitted import FittedSteps
from ...transforms.graph import Evaluation
from ...transforms.images import pixel_bytes
from ...transforms.lazy import tf
from ...transforms.raw import from_tensor, raw_tensors, rows_per_call
from ...transforms.values import Values
from ..rows.batch import Batch, surviving
from ..rows.ledger import Ledger
from ..rows.reading import read_batches
from ..sources.base import Part
from .plan import Plan
from .stage import Stage, load

GROUPS = 8
"""Summaries are merged by this many tasks."""

Key = str | tuple[str, str]
"""A step's key, or a profile's split and column."""

_Computed = tuple[pa.Array, np.ndarray, np.ndarray | None]
"""A step's values, which of them are present, and for lists the row of each."""


@dataclass
class Scanned:
    ledger: Ledger
    rows: Counter[str] = field(default_factory=Counter)


@dataclass
class Scan(Stage[list[Part], Scanned]):
    job: Job
    number: int = 1
    kinds: dict[str, str] | None = None
    """How to profile each column, if not as this job would."""

    @property
    def name(self) -> str:
        return f"scan{self.number}"

    @property
    def title(self) -> str:  # type: ignore[override]
        return "Scanning" if self.number == 1 else f"Scanning, pass {self.number}"

    @functools.cached_property
    def steps(self) -> list[Step]:
        return [step for step in self.job.steps() if step.is_fitted and step.scans == self.number]

    def tasks(self) -> list[list[Part]]:
        return Plan(self.work, self.job.rows.reading).ranges().tasks

    def prepare(self, scratch: str) -> None:
        assets = (self.work.output / ASSETS).on_disk(scratch) if self.number > 1 else ""
        self._fitted = FittedSteps(fitted_so_far(self, self.number - 1), assets)
        self._kinds = (self.kinds or profile_kinds(self.job)) if self.number == 1 else {}
        self._images = [step for step in self.job.features.values() if step.type.base == "image"]
        self._decode = tf.function(self._pixels, autograph=False) if self._images else None
        if self._decode:
            specs = {step.columns[0]: tf.TensorSpec([None], tf.string) for step in self._images}
            self._decode = self._decode.get_concrete_function(specs)

    def run(self, index: int, task: list[Part]) -> Scanned:
        scanned = Scanned(Ledger())
        only = None if self.number == 1 else TRAIN
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(self.file(f"{index}-{g}").create()) for g in range(GROUPS)]
            for batch in read_batches(task, self.job.rows, scanned.ledger, only):
                pixels = None
                if self._images and batch.split == TRAIN:  # so that a corrupt one fits nothing
                    batch, pixels = surviving(
                        batch, self._decoded, scanned.ledger, self._images[0].columns[0]
                    )
                if len(batch):
                    scanned.rows[str(batch.split)] += len(batch)
                    for group, key, summary in self._summaries(batch, pixels or {}):
                        pickle.dump((key, summary), files[group % GROUPS], pickle.HIGHEST_PROTOCOL)
        return scanned

    def _pixels(self, raw: dict[str, Any]) -> dict[str, Any]:
        """`normalize` changes no byte, so these are also its input."""
        evaluation = Evaluation(raw, self._fitted)
        values = {step.key: evaluation.values(step) for step in self._images}
        return {key: pixel_bytes(v.flat, v.image)[0] for key, v in values.items() if v.image}

    def _decoded(self, batch: Batch) -> dict[str, Any]:
        columns = {step.columns[0]: batch.columns[step.columns[0]] for step in self._images}
        return self._decode(raw_tensors(columns, self.job.schema))  # type: ignore[misc]

    def _summaries(
        self, batch: Batch, pixels: dict[str, Any]
    ) -> Iterator[tuple[int, Key, Summary]]:
        @functools.cache
        def counted(name: str) -> tuple[pa.Array, np.ndarray]:
            kind = self.job.schema[name]
            if kind.depth or kind.base == "image":
                return batch.columns[name], np.ones(len(batch), np.int64)
            counts = pc.value_counts(batch.columns[name])
            return counts.field(0), counts.field(1).to_numpy()

        for position, (name, kind) in enumerate(self._kinds.items()):
            yield position, (str(batch.split), name), ColumnProfile.of(kind, *counted(name))
        for position, step in enumerate(self.steps if batch.split == TRAIN else []):
            if step.key in pixels:
                observed = Observed(from_tensor(pixels[step.key]), np.ones(len(batch), np.int64))
            elif len(step.columns) == 1:
                values, weights = counted(step.columns[0])
                observed = self._observe(step, {step.columns[0]: values}, weights)
            else:
                columns = {name: batch.columns[name] for name in step.columns}
                observed = self._observe(step, columns, np.ones(len(batch), np.int64))
            summary = step.op.summary() if step.op else None
            assert summary is not None
            summary.observe(observed)
            yield position, step.key, summary

    def _observe(self, step: Step, columns: dict[str, pa.Array], weights: np.ndarray) -> Observed:
        """The step's input for these rows."""
        given, *others = step.inputs
        rows, keys = int(weights.sum()), columns[others[0].key] if others else None
        owners = None
        if given.op is None and not given.type.depth:  # nothing to compute, so no TensorFlow
            values = columns[given.key]
            wider = {pa.float32(): pa.float64(), pa.large_string(): pa.large_binary()}
            values = values.cast(wider.get(values.type, values.type))
            present = to_bool_array(values.is_valid())
        else:
            values, present, owners = self._computed(given, columns)
        if owners is not None:
            weights, keys = weights[owners], keys.take(owners) if keys else None
        if not present.all():
            values, weights = values.filter(present), weights[present]
            keys = keys and keys.filter(present)
            owners = None if owners is None else owners[present]
        return Observed(values, weights, rows, owners, keys)

    def _computed(self, step: Step, columns: dict[str, pa.Array]) -> _Computed:
        rows = rows_per_call(columns, self.job.schema)
        values, present, owners = [], [], []
        for start in range(0, len(columns[step.columns[0]]), rows):
            raw = raw_tensors(
                {n: a.slice(start, rows) for n, a in columns.items()}, self.job.schema
            )
            some = _in_arrow(Evaluation(raw, self._fitted).values(step))
            values.append(some[0])
            present.append(some[1])
            owners += [] if some[2] is None else [some[2] + start]
        all_owners = np.concatenate(owners) if owners else None
        return pa.concat_arrays(values), np.concatenate(present), all_owners


def _in_arrow(x: Values) -> _Computed:
    flat = from_tensor(x.flat)
    values = pa.array(flat) if isinstance(flat, np.ndarray) else flat
    present = np.ones(len(values), bool) if x.missing is None else ~x.missing.numpy()
    owners = None
    for splits in x.splits:
        parents = parents_of(splits.numpy())
        owners = parents if owners is None else owners[parents]
    return values, present, owners


def fitted_so_far(stage: Stage[Any, Any], scans: int) -> dict[str, dict[str, Any]]:
    """The fitted values of the first `scans` passes, by step key."""
    folders = [stage.work.root / f"merge{number}" for number in range(1, scans + 1)]
    merged = [load(folder / f"{group}.done") for folder in folders for group in range(GROUPS)]
    return {
        key: values for result in merged for key, values in result.items() if isinstance(key, str)
    }
