"""What the launcher does before any stage: checks Beam's flags, and finds the data."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..runtime.history.named import paths_in
from ..schemas.errors import SkewlessError
from ..schemas.job import Job, RowSettings
from ..schemas.lazy import import_lightly
from ..sources import memory
from ..sources.file_search import SourceFiles, find_files
from ..storage.disk import LocalPath, Scratch
from ..storage.locate import locate
from ..storage.location import Location, os_errors_explained
from ..storage.object_store import use_flags
from ..storage.ownership import check_spared
from .logs import quiet_dependencies
from .progress import Progress, default_progress
from .runners.threads import ThreadRunner
from .stages.known_values import check_size
from .stages.stage import Artifact, Chain

if TYPE_CHECKING:
    from .runners.runner import Runner

_EARLY_IMPORT_BYTES = 64 << 20


@dataclass
class Launch:
    """How to run, as opposed to what."""

    beam_args: Sequence[str] = ()
    overwrite: bool = False
    data: Any = None
    """From Python, in place of the job's files."""
    verbose: bool = False
    progress: Progress = field(default_factory=Progress)
    resume: bool = False

    @classmethod
    def for_data(
        cls,
        data: Any,
        beam_args: Sequence[str] | None,
        overwrite: bool,
        verbose: bool,
        progress: Progress | None,
    ) -> tuple[list[str], Launch]:
        """For a path, a list of paths, or data from Python. It also gives the paths."""
        paths = paths_in(data)
        launch = cls(
            beam_args or (),
            overwrite,
            None if paths else data,
            verbose,
            progress or default_progress(),
        )
        return paths, launch

    @contextlib.contextmanager
    def started(
        self, rows: RowSettings, target: Location, has_function: bool = False
    ) -> Iterator[tuple[Runner, SourceFiles]]:
        """A runner whose flags are checked, and the files. Only now is Beam imported."""
        with (
            contextlib.nullcontext() if self.verbose else quiet_dependencies(),
            os_errors_explained(),
            Scratch() as scratch,
            ThreadPoolExecutor(1) as background,
        ):
            if isinstance(target, LocalPath) and not self.beam_args:
                import_lightly("apache_beam")
            from .runners.options import RunnerOptions
            from .runners.runner import Runner

            options = RunnerOptions(self.beam_args, scratch)
            options.check(places_of(rows) if self.data is None else [], target)
            found = self.found(rows, target)
            size = sum(file.size for file in found.files)
            if size > _EARLY_IMPORT_BYTES and options.is_local and not has_function:
                # The import takes seconds on one core, while another can check the files.
                background.submit(import_lightly, "tensorflow")
            yield Runner(options, self.progress), found

    @contextlib.contextmanager
    def started_in_threads(
        self, rows: RowSettings, target: Location
    ) -> Iterator[tuple[ThreadRunner, SourceFiles]]:
        """As `started` with no flags, and with neither Beam nor TensorFlow."""
        with (
            contextlib.nullcontext() if self.verbose else quiet_dependencies(),
            os_errors_explained(),
            Scratch() as scratch,
        ):
            use_flags({})
            yield ThreadRunner(scratch, self.progress), self.found(rows, target)

    def found(self, rows: RowSettings, target: Location) -> SourceFiles:
        if self.data is not None:
            return SourceFiles()
        found = find_files(rows.reading, rows.splits, target)
        check_spared(target, (file.location for file in found.files))
        return found

    def files(
        self, found: SourceFiles, rows: RowSettings, chain: Chain, name: str = "files"
    ) -> Artifact[SourceFiles]:
        """The first artifact. Data from Python is written to the workspace, as files."""
        if self.data is not None:
            split = rows.splits.default_split
            found = SourceFiles(
                memory.spill(self.data, rows.reading, chain.work.root / f"data-{name}", split)
            )
        return chain.given(name, found)


def side_files(
    job: Job,
    target: Location,
    check_places: Callable[[list[Location], Location], None] | None = None,
) -> dict[str, SourceFiles]:
    """Of each lookup and each table of events. `check_places` refuses what workers can't see."""
    found, tables = {}, {name: table.rows for name, table in job.lookups.items()}
    tables |= {name: table.rows for name, table in job.events.items() if not table.spec.is_own}
    for name, rows in tables.items():
        if check_places:
            check_places(places_of(rows), target)
        found[name] = find_files(rows.reading, rows.splits, target)
        check_spared(target, (file.location for file in found[name].files))
    for name, table in job.lookups.items():
        check_size(name, table, sum(file.size for file in found[name].files), "in its files")
    for name, events in job.events.items():
        may_leak = name in found and events.shown_label and not events.states_delay
        if may_leak and _is_of_the_source(events.rows, found[name], job.rows):
            events.require_delay()
    return found


def _is_of_the_source(table: RowSettings, files: SourceFiles, source: RowSettings) -> bool:
    """However its path is written."""
    own, other = table.reading.source, source.reading.source
    if own.table_key or other.table_key:
        return (own.table, own.query) == (other.table, other.query)
    try:
        found = find_files(source.reading, source.splits).files
    except SkewlessError:  # its rows come from Python
        return False
    return not {f.location.resolved() for f in found}.isdisjoint(
        f.location.resolved() for f in files.files
    )


def places_of(rows: RowSettings) -> list[Location]:
    by_split = (path for paths in (rows.splits.files or {}).values() for path in paths)
    return [locate(rows.reading.resolve(path)) for path in (*rows.reading.source.path, *by_split)]
