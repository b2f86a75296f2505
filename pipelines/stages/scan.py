"""A pass over the data that gathers what fitting needs and, the first time, column profiles."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...reports.profile import ColumnProfile
from ...schemas.graph import Step, ops_of
from ...schemas.job import RowSettings
from ...schemas.settings import TRAIN
from ...storage.disk import LocalPath
from ...summaries.summary import Observed, Summary
from ...transforms.evaluation import Evaluation
from ...transforms.fitted import FittedSteps
from ...transforms.images import pixel_bytes
from ...transforms.lazy import tf
from ...transforms.raw import from_tensor, raw_tensors
from ...transforms.user_code.contract import empty_summary, update_in_place
from ..rows.batch import Batch, surviving
from ..rows.ledger import Ledger
from ..rows.reading import read_batches
from ..sources.base import Part
from .merge import GROUPS, Fit, Key, Summaries
from .observe import Observer
from .plan import Ranges
from .stage import Artifact, ParallelStage, pickled

_Scanned = tuple[Ledger, Counter[str]]
"""What became of a range's rows, and how many good ones each split has."""


@dataclass
class Scan(ParallelStage[list[Part], _Scanned, Summaries]):
    ranges: Artifact[Ranges]
    rows: RowSettings
    features: dict[str, Step] = field(default_factory=dict)
    profiles: dict[str, str] = field(default_factory=dict)
    """How to profile each column."""
    number: int = 1
    """A later pass fits the steps that follow a fitted one, with `fit` from the passes before."""
    fit: Artifact[Fit] | None = None
    first: Artifact[Summaries] | None = None
    """The first pass, which must have read the same rows."""

    @property
    def title(self) -> str:  # type: ignore[override]
        return "Scanning" if self.number == 1 else f"Scanning, pass {self.number}"

    def _steps(self) -> list[Step]:
        steps = (step for step, _ in ops_of(*self.features.values()))
        return [step for step in steps if step.is_fitted and step.scans == self.number]

    def tasks(self) -> list[list[Part]]:
        return self.ranges.load().ranges

    def prepare(self, scratch: str) -> None:
        self._to_fit = self._steps()
        self._fitted = (
            self.fit.load().steps(scratch) if self.fit else FittedSteps({}, LocalPath(""))
        )
        self._images = [step for step in self.features.values() if step.type.base == "image"]
        if self._images:
            specs = {step.columns[0]: tf.TensorSpec([None], tf.string) for step in self._images}
            self._decode = tf.function(self._pixels, autograph=False).get_concrete_function(specs)

    def run(self, index: int, task: list[Part]) -> _Scanned:
        ledger, rows = Ledger(), Counter[str]()
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(self.file(f"{index}-{g}").create()) for g in range(GROUPS)]
            for batch in read_batches(task, self.rows, ledger, TRAIN if self.fit else None):
                pixels = None
                if self._images and batch.split == TRAIN:  # so that a corrupt one fits nothing
                    column = self._images[0].columns[0]
                    batch, pixels = surviving(batch, self._decoded, ledger, column)
                if len(batch):
                    rows[str(batch.split)] += len(batch)
                    for position, key, summary in self._summaries(batch, pixels or {}):
                        files[position % GROUPS].write(pickled((key, summary)))
        return ledger, rows

    def gather(self, results: Iterator[_Scanned]) -> Summaries:
        scanned = list(results)
        ledger = Ledger.total(ledger for ledger, _ in scanned)
        if self.first:
            ledger.check_same_values(self.first.load().ledger, TRAIN)
        keys = [step.key for step in self._steps()]
        return Summaries(self.file(""), keys, list(self.profiles), ledger, [r for _, r in scanned])

    def _pixels(self, raw: dict[str, Any]) -> dict[str, Any]:
        """An op that scales an image changes no byte, so these are also its input."""
        evaluation = Evaluation(raw, self._fitted)
        values = {step.key: evaluation.values(step) for step in self._images}
        return {key: pixel_bytes(v.flat, v.image)[0] for key, v in values.items() if v.image}

    def _decoded(self, batch: Batch) -> dict[str, Any]:
        columns = {step.columns[0]: batch.columns[step.columns[0]] for step in self._images}
        return self._decode(raw_tensors(columns, self.rows.schema))

    def _summaries(
        self, batch: Batch, pixels: dict[str, Any]
    ) -> Iterator[tuple[int, Key, Summary]]:
        observer = Observer(batch, self.rows.schema, self._fitted)
        for position, (name, kind) in enumerate(self.profiles.items()):
            profile = ColumnProfile.of(kind, *observer.counted(name))
            yield position, (str(batch.split), name), profile
        if batch.split != TRAIN:
            return
        positions = {step.key: position for position, step in enumerate(self._to_fit)}
        of_images = (
            (step, Observed(from_tensor(pixels[step.key]), np.ones(len(batch), np.int64)))
            for step in self._to_fit
            if step.key in pixels
        )
        others = observer.inputs_of(step for step in self._to_fit if step.key not in pixels)
        for step, observed in itertools.chain(of_images, others):
            assert step.op is not None
            summary = empty_summary(step.op)
            update_in_place(step.op, summary, "observe", observed)
            yield positions[step.key], step.key, summary
