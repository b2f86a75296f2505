"""A pass over the data that gathers what fitting needs and, the first time, column profiles.

Ops act on each value alone, so the ops before a fitted one run on a batch's distinct values
only, with their counts as weights. They are the same TensorFlow ops that the graph has.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import pickle
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...reports.profile import ColumnProfile, profile_kinds
from ...schemas.graph import Step, walk
from ...schemas.job import Job
from ...schemas.manifest import ASSETS
from ...schemas.settings import TRAIN
from ...storage.disk import LocalPath
from ...summaries.summary import Observed, Summary
from ...transforms.evaluation import Evaluation
from ...transforms.fitted import FittedSteps
from ...transforms.images import pixel_bytes
from ...transforms.lazy import tf
from ...transforms.raw import from_tensor, raw_tensors
from ..rows.batch import Batch, surviving
from ..rows.ledger import Ledger
from ..rows.reading import read_batches
from ..sources.base import Part
from .observe import Observer
from .plan import Plan
from .stage import Stage, load

GROUPS = 8
"""Summaries are merged by this many tasks."""

Key = str | tuple[str, str]
"""A step's key, or a profile's split and column."""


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
        return [
            step
            for step in walk(self.job.features.values())
            if step.is_fitted and step.scans == self.number
        ]

    def tasks(self) -> list[list[Part]]:
        return Plan(self.work, self.job.rows.reading).ranges().tasks

    def prepare(self, scratch: str) -> None:
        assets = (self.work.output / ASSETS).on_disk(scratch) if self.number > 1 else ""
        self._fitted = FittedSteps(fitted_so_far(self, self.number - 1), LocalPath(assets))
        self._kinds = (
            (self.kinds or profile_kinds(self.job.schema, self.job.features))
            if self.number == 1
            else {}
        )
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
        observer = Observer(batch, self.job.schema, self._fitted)
        for position, (name, kind) in enumerate(self._kinds.items()):
            profile = ColumnProfile.of(kind, *observer.counted(name))
            yield position, (str(batch.split), name), profile
        if batch.split != TRAIN:
            return
        positions = {step.key: position for position, step in enumerate(self.steps)}
        of_images = (
            (step, Observed(from_tensor(pixels[step.key]), np.ones(len(batch), np.int64)))
            for step in self.steps
            if step.key in pixels
        )
        others = observer.inputs_of(step for step in self.steps if step.key not in pixels)
        for step, observed in itertools.chain(of_images, others):
            summary = step.op.summary() if step.op else None
            assert summary is not None
            summary.observe(observed)
            yield positions[step.key], step.key, summary


def fitted_so_far(stage: Stage[Any, Any], scans: int) -> dict[str, dict[str, Any]]:
    """The fitted values of the first `scans` passes, by step key."""
    folders = [stage.work.root / f"merge{number}" for number in range(1, scans + 1)]
    merged = [load(folder / f"{group}.done") for folder in folders for group in range(GROUPS)]
    return {
        key: values for result in merged for key, values in result.items() if isinstance(key, str)
    }
