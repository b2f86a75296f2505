"""A whole run inside a user's pipeline: spill the rows, run the stages, remove the workspace.

Every try at a bundle writes files under new names. A runner passes on the output of one try, so
the names that arrive are those of committed bundles. Other files are never read.
"""

from __future__ import annotations

import contextlib
import logging
import pickle
import uuid
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from ...schemas.errors import DataError, JobError
from ...schemas.job import Job, RowSettings
from ...schemas.job_file.changes import Change
from ...sources import memory
from ...sources.file_search import SourceFiles
from ...sources.names import is_row
from ...storage.locate import Path, locate
from ...storage.location import Location, os_errors_explained
from ...storage.object_store import use_flags
from ...storage.outputs import OutputFiles
from ...storage.publishing import publishing
from ...storage.workspace import Workspace
from ...transforms.extension import EarlierFit
from ...transforms.user_code.plugins import plugin_errors_explained
from ..checked_job import CheckedJob
from ..launch import side_files
from ..run import add_stages
from ..runners.chain import RunStages
from ..stages.graphs import Function
from ..stages.stage import Artifact, Chain
from .host import FORMS, check_input, is_table, use_store_flags

_BATCH_ROWS = 256
_FILE_BYTES = 4 << 20
_targets: weakref.WeakKeyDictionary[beam.Pipeline, list[Location]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Spill:
    work: Workspace
    rows: RowSettings
    store_flags: dict[str, Any]

    @property
    def folder(self) -> Location:
        return self.work.root / "data"

    @property
    def files(self) -> Artifact[SourceFiles]:
        return Artifact(self.folder / "files")

    def of(self, rows: beam.PCollection) -> beam.PCollection:
        """One element, which comes when `files` is there."""
        names = (
            rows
            | "Spill" >> beam.ParDo(_Write(self)).with_output_types(tuple[str, int, int])
            | "One window" >> beam.WindowInto(GlobalWindows())
        )
        # As a side input, so that there is a signal even if there are no rows.
        start = rows.pipeline | "Start" >> beam.Create([self])
        listing = beam.Map(Spill._save_list, beam.pvalue.AsIter(names)).with_output_types(int)
        return start | "List files" >> listing

    def check_workspace(self) -> None:
        use_flags(self.store_flags)
        try:
            self.work.check()
        except JobError:
            if self.work.root.files():
                raise
            raise JobError(
                f"{self.work.root.path}: a worker can't see this folder. If this pipeline has run "
                "before, or a later run has taken its output, build it again. Otherwise put the "
                "output on gs:// or s3://, or on a volume that is mounted at the same path "
                "everywhere."
            ) from None

    def _save_list(self, names: Iterable[tuple[str, int, int]]) -> int:
        with os_errors_explained():
            self.check_workspace()
            # A runner may spill all again after a failure. Later stages go on from the first list.
            if not self.files.exists():
                spilled = sorted({memory.Spilled(*name) for name in names})
                split = self.rows.splits.default_split
                self.files.save(SourceFiles(memory.as_files(spilled, self.folder, split)))
        return 0


class _Write(beam.DoFn):
    def __init__(self, spill: Spill) -> None:
        self._spill = spill

    def start_bundle(self) -> None:
        self._rows: list[Any] = []
        self._batches: list[memory.Columns] = []
        self._written: list[memory.Spilled] = []
        self._try, self._bytes = uuid.uuid4().hex, 0
        self._last: Any = None

    def process(self, element: Any, windowed: Any = beam.DoFn.WindowedValueParam) -> None:
        """It doesn't ask for the window, so a row that is in several comes once."""
        self._last = windowed
        if is_row(element):
            self._rows.append(element)
            if len(self._rows) < _BATCH_ROWS:
                return
        with os_errors_explained():
            self._take_rows()
            if is_table(element):
                for batch in memory.batches_of(element, self._spill.rows.reading):
                    self._take(batch)
            elif not is_row(element):
                raise DataError(f"{memory.NAME}: got a {type(element).__name__}. Give {FORMS}.")

    def finish_bundle(self) -> Iterator[Any]:
        with os_errors_explained():
            self._take_rows()
            self._write_file()
        for each in self._written:
            yield self._last.with_value((each.name, each.size, each.rows))

    def _take_rows(self) -> None:
        rows, self._rows = self._rows, []
        for batch in memory.batches_of(rows, self._spill.rows.reading):
            self._take(batch)

    def _take(self, batch: memory.Columns) -> None:
        self._batches.append(batch)
        self._bytes += len(pickle.dumps(batch, pickle.HIGHEST_PROTOCOL))
        if self._bytes >= _FILE_BYTES:
            self._write_file()

    def _write_file(self) -> None:
        if self._batches:
            self._spill.check_workspace()
            file = self._spill.folder / f"{self._try}-{len(self._written):06}"
            self._written.append(memory.spill_file(self._batches, file))
            self._batches, self._bytes = [], 0


def run_on(
    rows: beam.PCollection,
    given: Path | Mapping[str, Any],
    output: Path | None,
    overwrite: bool,
    extend: Path | OutputFiles | None,
    changes: Sequence[Change],
) -> beam.PCollection:
    """Checks the job and opens the workspace now. The rest happens when the pipeline runs."""
    check_input(rows, "Run", "run")
    if not rows.is_bounded:
        raise JobError(
            "skewless.beam.Run got an unbounded PCollection, but a fit needs all of its rows. Give "
            "it a bounded one. For a stream, fit first, and then use skewless.beam.Apply."
        )
    flags = use_store_flags(rows.pipeline)
    checked = CheckedJob.of(given, has_data=True, changes=changes)
    target, others = checked.target(output, overwrite), _targets.setdefault(rows.pipeline, [])
    _check_apart(target, others)
    with os_errors_explained(), plugin_errors_explained():
        job, function = checked.traced(logging.getLogger("skewless").warning)
        _check_analyzers(job, function)
        if not isinstance(extend, OutputFiles | None):
            extend = OutputFiles(locate(extend))
        earlier = EarlierFit.of(extend) if extend else None
        tables = side_files(job, target)
        name = checked.name(target)
        with publishing(target, overwrite) as publisher:
            chain, spill = Chain(publisher.work), Spill(publisher.work, job.rows, flags)
            with extend.unchanged() if extend else contextlib.nullcontext():
                add_stages(
                    chain, job, spill.files, publisher, earlier, function, None, tables, name
                )
            done = (
                spill.of(rows)
                | "Stages" >> RunStages(chain.stages, flags)
                # Apart from the last stage, which needs the workspace if it is tried again.
                | "Published" >> beam.Reshuffle()
                | "Clean up" >> beam.Map(_clean_up, publisher.work, flags, target.path)
            )
            publisher.hand_over()
    others.append(target)
    return done


def _clean_up(_: Any, work: Workspace, store_flags: dict[str, Any], path: str) -> str:
    use_flags(store_flags)
    with contextlib.suppress(OSError):  # the output is whole, and the next run clears the rest
        work.remove()
    return path


def _check_apart(target: Location, others: list[Location]) -> None:
    place = target.resolved()
    for other in (other.resolved() for other in others):
        if place.holds(other) or other.holds(place):
            raise JobError(
                f"{target}: another Run in this pipeline writes to {other}. Give each an output "
                "of its own, with neither inside the other."
            )


def _check_analyzers(job: Job, function: Function | None) -> None:
    if function and function.survey.uses_beam:
        cause = function.survey.beam_note or "The job has `analyzers: beam`."
        raise JobError(
            f"{job.places['preprocessing_fn']}: {cause} That takes a pipeline of its own, which "
            "skewless.beam.Run can't start. Write the rows to files, and use `skewless run`."
        )
