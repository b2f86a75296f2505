"""A PCollection of rows to one of features, in batches that never outlast a bundle."""

from __future__ import annotations

import functools
import hashlib
import logging
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.utils.windowed_value import WindowedValue

from ...runtime.output import LoadedOutput
from ...schemas.errors import OutputError, quoted
from ...schemas.manifest import GRAPH, MANIFEST, PIXELS_GRAPH, Manifest
from ...sources.common.objects import cell_getter
from ...sources.names import is_row
from ...storage.disk import LocalPath, Scratch
from ...storage.location import Location, os_errors_explained
from ...storage.object_store import use_flags
from ...storage.outputs import OutputFiles
from ..held_events import NamedEvents
from ..jobs import format_1_label_steps
from .events import PinnedEvents
from .host import FORMS, check_input, is_table, use_store_flags

MOST_CARRIED_BYTES = 4 << 20
"""Runners limit a pipeline's size: Dataflow's request, to 10 MB."""
_REJECTS = "rejects"
_BATCH_ROWS, _IMAGE_BATCH_ROWS = 4096, 32
_loading = threading.Lock()


@dataclass(frozen=True)
class PinnedFit:
    folder: Location
    fit: tuple[str, ...]
    """Its id, and its features' names, as the id leaves out the keys and the weight."""
    digest: str
    """Of its manifest."""
    carried: dict[str, bytes] | None = field(compare=False, repr=False)
    """Its files, if they are small enough to travel in the pipeline."""

    @classmethod
    def of(cls, files: OutputFiles) -> PinnedFit:
        with files.unchanged():
            places = _graph_files(files)
            size = len(files.manifest_bytes) + sum(place.size() or 0 for place in places.values())
            carried = None
            if size <= MOST_CARRIED_BYTES:
                carried = {name: place.read() for name, place in places.items()}
                carried[MANIFEST] = files.manifest_bytes
        digest = hashlib.sha256(files.manifest_bytes).hexdigest()
        return cls(files.folder, _fit_of(files.manifest), digest, carried)

    def copy_to(self, folder: LocalPath) -> OutputFiles:
        """A worker's own copy, which no later run can change under it."""
        if self.carried is None:
            files = self._opened()
            with files.unchanged():
                for name, place in _graph_files(files).items():
                    place.copy_to(folder / name)
            (folder / MANIFEST).write(files.manifest_bytes)
        for name, data in (self.carried or {}).items():
            (folder / name).make_parents()
            (folder / name).write(data)
        return OutputFiles(folder)

    def _opened(self) -> OutputFiles:
        if (self.folder / MANIFEST).size() is None:
            raise OutputError(
                f"{self.folder.path}: a worker can't see this output, and its graph is too large "
                "to travel in the pipeline. Keep it on gs:// or s3://, or on a volume that is "
                "mounted at the same path everywhere."
            )
        files = OutputFiles(self.folder)
        if _fit_of(files.manifest) != self.fit:
            raise OutputError(
                f"{self.folder.path}: another fit has replaced the one that the pipeline was built "
                "with, and features of two fits must not mix. Start the pipeline again, and write "
                "each new fit to a path of its own."
            )
        return files


def _fit_of(manifest: Manifest) -> tuple[str, ...]:
    return (manifest.fit_id, *manifest.features)


def _graph_files(files: OutputFiles) -> dict[str, Location]:
    """By their paths from the manifest's folder."""
    start = f"{files.manifest.root}/".lstrip("/")
    names = (name for name in files.manifest.files if name.split("/")[0] in (GRAPH, PIXELS_GRAPH))
    return {start + name: files.root / name for name in names}


def apply_to(
    rows: beam.PCollection, output: Location | OutputFiles, events: Any, tolerance: Any
) -> beam.PCollection:
    """The features, with the PCollection of bad rows as their attribute `rejects`."""
    check_input(rows, "Apply", "apply")
    flags = use_store_flags(rows.pipeline)
    with os_errors_explained():
        files = output if isinstance(output, OutputFiles) else OutputFiles(output)
        fit = PinnedFit.of(files)
    has_images = any(kind.base == "image" for kind in files.manifest.schema.values())
    named = PinnedEvents.of(files.manifest, events, tolerance, MOST_CARRIED_BYTES)
    step = _Featurize(fit, named, flags, _IMAGE_BATCH_ROWS if has_images else _BATCH_ROWS)
    results = rows | "Transform" >> beam.ParDo(step).with_outputs(_REJECTS, main="features")
    features = results.features
    features.rejects = results[_REJECTS]
    return features


class _Loaded:
    """A fit in this process."""

    def __init__(self, fit: PinnedFit) -> None:
        self._scratch, self._place, self._has_warned = Scratch(), fit.folder, False
        with os_errors_explained():
            files = fit.copy_to(LocalPath(self._scratch.path))
            self.output = LoadedOutput(files, format_1_label_steps(files.manifest))
        self.named = NamedEvents.of(files.manifest)

    def warn_once(self, column: str | None, reason: str) -> None:
        """The pipeline may have no step that reads the rejects."""
        if not self._has_warned:
            self._has_warned = True
            place = f"column {quoted(column)}: " if column else ""
            logging.getLogger("skewless").warning(
                f"Apply({self._place}) rejected a row: {place}{reason}. "
                "The result's `rejects` has every such row."
            )


# Not Beam's Shared, which keeps only one object alive between bundles, so that two Apply steps
# would load their graphs in turns.
_loaded = functools.lru_cache(16)(_Loaded)


@dataclass(slots=True)
class _Waiting:
    element: Any
    places: list[tuple[Any, Any, Any]]
    """A timestamp, a window and a pane, for each time that the element came."""


class _Featurize(beam.DoFn):
    def __init__(
        self, fit: PinnedFit, events: PinnedEvents, store_flags: dict[str, Any], batch_rows: int
    ) -> None:
        self._fit, self._store_flags, self._batch_rows = fit, store_flags, batch_rows
        self._events = events
        self._rejected = Metrics.counter("skewless", "rejected")

    def setup(self) -> None:
        use_flags(self._store_flags)
        with _loading:
            self._loaded = _loaded(self._fit)
        self._tables = self._events.tables(self._loaded.named)

    def start_bundle(self) -> None:
        self._waiting: list[_Waiting] = []
        self._rows = 0

    def process(
        self,
        element: Any,
        timestamp: Any = beam.DoFn.TimestampParam,
        window: Any = beam.DoFn.WindowParam,
        pane: Any = beam.DoFn.PaneInfoParam,
    ) -> Iterator[Any]:
        # Asking for the window has Beam call this once for each. Otherwise it would repeat the
        # windows of all that this yields, as often as the current element has windows.
        if not self._waiting or element is not self._waiting[-1].element:
            if self._rows >= self._batch_rows:
                yield from self._flushed()
            self._waiting.append(_Waiting(element, []))
            self._rows += 1 if is_row(element) or not is_table(element) else len(element)
        self._waiting[-1].places.append((timestamp, (window,), pane))

    def finish_bundle(self) -> Iterator[Any]:
        yield from self._flushed()

    def _flushed(self) -> Iterator[Any]:
        use_flags(self._store_flags)  # another step in this thread may have set its own
        waiting, self._waiting, self._rows = self._waiting, [], 0
        rows = [each for each in waiting if is_row(each.element)]
        for each in (each for each in waiting if not is_row(each.element)):
            if is_table(each.element):
                row_at = _row_getter(each.element)
                yield from self._results(each.element, row_at, [each] * len(each.element))
            else:
                reason = f"its type is {type(each.element).__name__}; give {FORMS}"
                yield from self._reject(each.element, None, reason, each)
        if elements := [each.element for each in rows]:
            yield from self._results(elements, elements.__getitem__, rows)

    def _results(
        self, data: Any, row_at: Callable[[int], Any], sources: list[_Waiting]
    ) -> Iterator[Any]:
        for index, outcome in self._loaded.output.outcomes(data, self._tables):
            if isinstance(outcome, dict):
                yield from (WindowedValue(outcome, *place) for place in sources[index].places)
            else:
                yield from self._reject(
                    row_at(index), outcome.column, outcome.reason, sources[index]
                )

    def _reject(self, row: Any, column: str | None, reason: str, source: _Waiting) -> Iterator[Any]:
        self._loaded.warn_once(column, reason)
        self._rejected.inc(len(source.places))
        value = {"row": row, "column": column, "reason": reason}
        for place in source.places:
            yield beam.pvalue.TaggedOutput(_REJECTS, WindowedValue(value, *place))


def _row_getter(table: Any) -> Callable[[int], dict[str, Any]]:
    """Only a reject needs its row, so the table is converted at the first one."""

    @functools.cache
    def getters() -> dict[str, Callable[[int], Any]]:
        if hasattr(type(table), "iloc"):
            return {name: cell_getter(list(column)) for name, column in table.items()}
        return dict(zip(table.column_names, map(cell_getter, table.columns), strict=True))

    return lambda index: {name: cell(index) for name, cell in getters().items()}
