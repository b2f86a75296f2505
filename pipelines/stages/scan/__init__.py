"""A pass over the data that gathers what fitting needs.

The first also profiles the columns, picks the sample, and keeps the parsed rows for later stages.
"""

import contextlib
import itertools
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ....columns.arrays import plain
from ....reports.statistics import ColumnProfile, points_for
from ....runtime.batch import Batch, run_rejecting_failures
from ....runtime.ledger import Ledger
from ....runtime.reading import read_batches
from ....schemas.graph import Fitting, Step
from ....schemas.job import RowSettings
from ....schemas.settings import TRAIN
from ....summaries.summary import Observed
from ....transforms.analyzers.survey import INPUT_CHECK
from ....transforms.analyzers.tracing import Phase
from ....transforms.fitted import FittedSteps
from ....transforms.user_code.plugins import empty_summary, update_in_place
from ..graphs import Function, FunctionGraph
from ..history.handing import Handed, History, WindowValues
from ..merge import Fit
from ..parsed import ParsedBatch, ParsedRange, ParsedRanges
from ..plan import Ranges
from ..stage import Artifact, ParallelStage
from ..summaries import Key, Sections, SectionWriter, Summaries, joined
from .images import ImageDecoder, Pixels
from .labels import unfitted_checks
from .observer import Observer
from .sample import Sampler

_Summarized = tuple[int, Key, Any]
"""With its position, which picks the task that merges it."""
_Batches = Generator[tuple[ParsedBatch, Pixels], None, None]
_Task = tuple[ParsedRange, int]
"""Its range, and how many there are."""


@dataclass
class _Scanned:
    ledger: Ledger = field(default_factory=Ledger)
    rows: Counter[str] = field(default_factory=Counter)
    """The good ones, by split."""
    token_bytes: Counter[str] = field(default_factory=Counter)
    sections: Sections = field(default_factory=dict)
    sample: Artifact[list[pa.RecordBatch]] | None = None


@dataclass
class Scan(ParallelStage[_Task, _Scanned, Summaries]):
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
    """The first pass, whose parsed rows it reads."""
    function: Artifact[FunctionGraph] | None = None
    """The preprocessing_fn, once it is fitted."""
    to_analyze: Artifact[Function] | None = None
    """Until then, if it has analyzers in this pass."""
    has_function: bool = False
    sample_rows: int = 0
    labels: dict[str, Step] = field(default_factory=dict)
    """With the weight."""
    history: History | None = None
    """With it, the `fittings` are of steps that take window values as columns."""
    of_windows: Artifact[Handed] | None = None
    """It has the summaries of the steps on windows' items that this pass fits."""

    @property
    def title(self) -> str:  # type: ignore[override]
        return "Scanning" if self.number == 1 else f"Scanning, pass {self.number}"

    def _keys(self) -> list[str]:
        keys = [key for key, fitting in self.fittings.items() if fitting.scan == self.number]
        if self.to_analyze:  # the light input checks come last, so that the others spread evenly
            analyzers = self.to_analyze.load().survey.in_phase(self.number)
            keys += sorted(analyzers, key=lambda key: key.endswith(INPUT_CHECK))
        return keys

    def _parsed(self) -> ParsedRanges:
        if self.first:
            return self.first.load().parsed
        stamps: Artifact[dict[str, str]] = Artifact(self.folder / "stamps")
        return ParsedRanges(self.ranges.load().parts, self.file("", "parsed"), stamps)

    def tasks(self) -> list[_Task]:
        (parsed := self._parsed()).note_stamps()
        has_steps = any(each.steps for each in self.fittings.values() if each.scan == self.number)
        ranges = parsed.listed() if not self.first or has_steps or self.to_analyze else []
        return [(each, len(ranges)) for each in ranges]

    def prepare(self, scratch: str) -> None:
        self.rows = self.ranges.load().settled.applied_to(self.rows)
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
        self._fitted = fit.steps(scratch) if fit else FittedSteps.empty()
        if self.to_analyze:
            tracer = self.to_analyze.load().tracer(self.ranges.load(), fit, scratch)
            self._phase = Phase(tracer, self.number, scratch)
        self._windows = WindowValues(self.history)
        self._label_checks = list(unfitted_checks(self.labels, self.rows.schema, self._fitted))
        self._images = ImageDecoder(
            {} if self.first else self.features, self.rows.schema, self._fitted, self.has_function
        )

    def run(self, index: int, task: _Task) -> _Scanned:
        result, (own, ranges) = _Scanned(), task
        ledger, sampler = result.ledger, Sampler(self.rows, self.sample_rows, index, ranges)
        batches: _Batches = (
            ((b, {}) for b, _ in self._windows.added_to(own.batches(self.rows, ledger, TRAIN)))
            if self.first
            else self._read_and_kept(own, sampler, ledger)
        )
        with SectionWriter() as writer, contextlib.closing(batches):
            for batch, pixels in batches:
                result.rows[str(batch.split)] += len(batch)
                summaries: Iterable[_Summarized] = self._summaries(batch, pixels)
                if self._function:  # a row that it fails on fits nothing, and is rejected later
                    summaries = run_rejecting_failures(batch, self._listed, ledger, None)[1] or []
                for summarized in itertools.chain(summaries, self._analyzed(batch, ledger)):
                    writer.deal(*summarized)
            result.sections = writer.write(self.file(str(index)))
            result.token_bytes = writer.token_bytes
        if sampler.picked:
            result.sample = self.saved(f"sample-{index}", sampler.picked)
        return result

    def _read_and_kept(self, own: ParsedRange, sampler: Sampler, ledger: Ledger) -> _Batches:
        with own.writer() as writer:
            reading = writer.index.ledger
            for number, read in enumerate(read_batches(own.parts, self.rows, reading)):
                labelled = read
                for check in self._label_checks:
                    labelled = check.good_rows(labelled, reading)
                if not len(labelled):
                    continue
                good, pixels = self._images.decoded(labelled, reading)
                if len(good):
                    batch = ParsedBatch.of(good, self.rows.schema, sampler.pick(good))
                    writer.add(number, self._images.with_small_pixels(batch, pixels))
                    yield batch, pixels
        ledger.add(reading)

    def gather(self, results: Iterator[_Scanned]) -> Summaries:
        scanned = list(results)
        ledger = Ledger.total(each.ledger for each in scanned)
        windows = [self.of_windows.load()] if self.of_windows else []
        sections = [*(each.sections for each in scanned), *(w.sections.load() for w in windows)]
        token_bytes = [each.token_bytes for each in scanned] + [w.token_bytes for w in windows]
        return Summaries(
            self.saved("sections", joined(sections)),
            [self.file(""), *(each.sections_folder for each in windows)],
            self._keys(),
            list(self.profiles),
            sum(token_bytes, Counter()),
            self.saved("ledger", ledger),
            sum((each.rows for each in scanned), Counter()),
            sum(max(each.rows.values(), default=0) for each in scanned),
            self._parsed(),
            [each.sample for each in scanned if each.sample],
        )

    def _analyzed(self, batch: Batch, ledger: Ledger) -> Iterator[_Summarized]:
        """A row that the function fails on is left out, and is rejected when it is written."""
        if (phase := self._phase) and batch.split == TRAIN:
            batch = replace(
                batch, columns={name: plain(batch.columns[name]) for name in self.rows.schema}
            )
            for rows in batch.slices(phase.rows_per_call(batch.columns)):
                _, found = run_rejecting_failures(
                    rows, lambda good: phase.summaries(good.columns), ledger, None
                )
                yield from ((self._positions[key], key, s) for key, s in (found or {}).items())

    def _listed(self, batch: ParsedBatch) -> list[_Summarized]:
        return list(self._summaries(batch, {}))

    def _summaries(self, batch: ParsedBatch, pixels: Pixels) -> Iterator[_Summarized]:
        observer = Observer(
            batch, self.rows.schema | self._windows.schema, self._fitted, self._function
        )
        for position, (name, kind) in enumerate(self.profiles.items()):
            profile = ColumnProfile.of(
                kind, *observer.counted(name), points_for(len(self.profiles))
            )
            yield position, (str(batch.split), name), profile
        if batch.split != TRAIN:
            return
        of_images = (
            (step, Observed(pixels[step.key], np.ones(len(batch), np.int64)))
            for step in self._to_fit
            if step.key in pixels
        )
        others = observer.inputs_of(step for step in self._to_fit if step.key not in pixels)
        for step, observed in itertools.chain(of_images, others):
            assert step.op is not None
            summary = empty_summary(step.op)
            update_in_place(step.op, summary, "observe", observed)
            yield self._positions[step.fit_key], step.fit_key, summary
