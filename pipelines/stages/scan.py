"""A pass over the data that gathers what fitting needs and, the first time, column profiles."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...reports.profile import ColumnProfile
from ...schemas.fitting import Fitting
from ...schemas.graph import Step
from ...schemas.job import RowSettings
from ...schemas.settings import TRAIN
from ...storage.disk import LocalPath
from ...summaries.summary import Observed
from ...summaries.tokens import TokenCounts
from ...transforms.analyzers.fitting import Phase
from ...transforms.analyzers.survey import WATCH
from ...transforms.evaluation import Evaluation
from ...transforms.fitted import FittedSteps
from ...transforms.images.pixels import pixel_bytes
from ...transforms.lazy import tf
from ...transforms.raw import from_tensor, raw_tensors
from ...transforms.user_code.contract import empty_summary, update_in_place
from ..rows.batch import Batch, surviving
from ..rows.ledger import Ledger
from ..rows.observe import Observer
from ..rows.reading import read_batches
from ..sources.base import Part
from .merge import GROUPS, Fit, Key, Sections, SectionWriter, Slot, Summaries, joined
from .plan import Ranges
from .save_function import Function, FunctionGraph
from .stage import Artifact, ParallelStage

_Summarized = tuple[int, Key, Any]
"""With its position, which picks the task that merges it."""


@dataclass
class _Scanned:
    ledger: Ledger = field(default_factory=Ledger)
    rows: Counter[str] = field(default_factory=Counter)
    """The good ones, by split."""
    token_bytes: Counter[str] = field(default_factory=Counter)
    sections: Sections = field(default_factory=dict)


@dataclass
class Scan(ParallelStage[list[Part], _Scanned, Summaries]):
    ranges: Artifact[Ranges]
    rows: RowSettings
    features: dict[str, Step] = field(default_factory=dict)
    fittings: dict[str, Fitting] = field(default_factory=dict)
    profiles: dict[str, str] = field(default_factory=dict)
    """How to profile each column."""
    number: int = 1
    """A later pass fits the steps that follow a fitted one, with `fit` from the passes before."""
    fit: Artifact[Fit] | None = None
    first: Artifact[Summaries] | None = None
    """The first pass, which must have read the same rows."""
    function: Artifact[FunctionGraph] | None = None
    """The preprocessing_fn, once it is fitted."""
    to_analyze: Artifact[Function] | None = None
    """Until then, if it has analyzers in this pass."""

    @property
    def title(self) -> str:  # type: ignore[override]
        return "Scanning" if self.number == 1 else f"Scanning, pass {self.number}"

    def _keys(self) -> list[str]:
        keys = [key for key, fitting in self.fittings.items() if fitting.scan == self.number]
        if self.to_analyze:  # a watch is light, so they come last, and the others spread evenly
            analyzers = self.to_analyze.load().survey.in_phase(self.number)
            keys += sorted(analyzers, key=lambda key: key.endswith(WATCH))
        return keys

    def tasks(self) -> list[list[Part]]:
        return self.ranges.load().parts.load()

    def prepare(self, scratch: str) -> None:
        self._positions = {key: position for position, key in enumerate(self._keys())}
        # Steps that share a fit count an input once, however many of them have it.
        self._to_fit = [
            step
            for key in self._positions
            if key in self.fittings
            for step in {s.inputs[0].key: s for s in self.fittings[key].steps}.values()
        ]
        self._function = None
        if self.function and any(
            s.needs_function for step in self._to_fit for s in step.fit_inputs
        ):
            self._function = self.function.load().loaded(scratch)
        fit, self._phase = self.fit.load() if self.fit else None, None
        self._fitted = fit.steps(scratch) if fit else FittedSteps({}, LocalPath(""))
        if self.to_analyze:
            fitting = self.to_analyze.load().fitting(self.ranges.load(), fit, scratch)
            self._phase = Phase(fitting, self.number, scratch)
        self._images = [step for step in self.features.values() if step.type.base == "image"]
        if self._images:
            specs = {step.columns[0]: tf.TensorSpec([None], tf.string) for step in self._images}
            self._decode = tf.function(self._pixels, autograph=False).get_concrete_function(specs)

    def run(self, index: int, task: list[Part]) -> _Scanned:
        result = _Scanned()
        ledger, rows = result.ledger, result.rows
        with SectionWriter() as writer:
            for batch in read_batches(task, self.rows, ledger, TRAIN if self.first else None):
                pixels = None
                if self._images and batch.split == TRAIN:  # so that a corrupt one fits nothing
                    column = self._images[0].columns[0]
                    batch, pixels = surviving(batch, self._decoded, ledger, column)
                if not len(batch):
                    continue
                rows[str(batch.split)] += len(batch)
                summaries: Iterable[_Summarized] = self._summaries(batch, pixels or {})
                if self._function:  # a row that it fails on fits nothing, and is rejected later
                    summaries = surviving(batch, self._listed, ledger, None)[1] or []
                for position, key, summary in itertools.chain(
                    summaries, self._analyzed(batch, ledger)
                ):
                    writer.add(Slot(position % GROUPS), key, summary)
                    if isinstance(summary, TokenCounts):
                        result.token_bytes[str(key)] += summary.nbytes
            result.sections = writer.write(self.file(str(index)))
        return result

    def gather(self, results: Iterator[_Scanned]) -> Summaries:
        scanned = list(results)
        ledger = Ledger.total(each.ledger for each in scanned)
        if self.first:
            ledger.check_same_values(self.first.load().ledger.load(), TRAIN)
        return Summaries(
            self.saved("sections", joined(each.sections for each in scanned)),
            [self.file("")],
            self._keys(),
            list(self.profiles),
            sum((each.token_bytes for each in scanned), Counter()),
            self.saved("ledger", ledger),
            sum((each.rows for each in scanned), Counter()),
            sum(max(each.rows.values(), default=0) for each in scanned),
        )

    def _pixels(self, raw: dict[str, Any]) -> dict[str, Any]:
        """An op that scales an image changes no byte, so these are also its input."""
        evaluation = Evaluation(raw, self._fitted)
        values = {step.key: evaluation.values(step) for step in self._images}
        return {key: pixel_bytes(v.flat, v.image)[0] for key, v in values.items() if v.image}

    def _decoded(self, batch: Batch) -> dict[str, Any]:
        columns = {step.columns[0]: batch.columns[step.columns[0]] for step in self._images}
        return self._decode(raw_tensors(columns, self.rows.schema))

    def _analyzed(self, batch: Batch, ledger: Ledger) -> Iterator[_Summarized]:
        """A row that the function fails on is left out, and is rejected when it is written."""
        if (phase := self._phase) and batch.split == TRAIN:
            for rows in batch.slices(phase.rows_per_call(batch.columns)):
                _, found = surviving(rows, lambda good: phase.summaries(good.columns), ledger, None)
                yield from ((self._positions[key], key, s) for key, s in (found or {}).items())

    def _listed(self, batch: Batch) -> list[_Summarized]:
        return list(self._summaries(batch, {}))

    def _summaries(self, batch: Batch, pixels: dict[str, Any]) -> Iterator[_Summarized]:
        observer = Observer(batch, self.rows.schema, self._fitted, self._function)
        for position, (name, kind) in enumerate(self.profiles.items()):
            profile = ColumnProfile.of(kind, *observer.counted(name))
            yield position, (str(batch.split), name), profile
        if batch.split != TRAIN:
            return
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
            yield self._positions[step.fit_key], step.fit_key, summary
