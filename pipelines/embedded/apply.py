"""A PCollection of rows to one of features, in batches that never outlast a bundle."""

from __future__ import annotations

import functools
import hashlib
import logging
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.utils.windowed_value import WindowedValue

from ...schemas.errors import DataError, OutputError, quoted
from ...schemas.manifest import GRAPH, MANIFEST, PIXELS_GRAPH, Manifest
from ...storage.disk import LocalPath, Scratch
from ...storage.location import Location, os_errors_explained
from ...storage.object_store import use_flags
from ...storage.outputs import OutputFiles
from .elements import FORMS, Elements, RowElements, TableElement, is_row, is_table
from .featurizer import Featurizer, Outcome, Rejected
from .host import check_input, use_store_flags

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


def apply_to(rows: beam.PCollection, output: Location | OutputFiles) -> beam.PCollection:
    """The features, with the PCollection of bad rows as their attribute `rejects`."""
    check_input(rows, "Apply", "apply")
    flags = use_store_flags(rows.pipeline)
    with os_errors_explained():
        files = output if isinstance(output, OutputFiles) else OutputFiles(output)
        fit = PinnedFit.of(files)
    has_images = any(kind.base == "image" for kind in files.manifest.schema.values())
    step = _Featurize(fit, flags, _IMAGE_BATCH_ROWS if has_images else _BATCH_ROWS)
    results = rows | "Transform" >> beam.ParDo(step).with_outputs(_REJECTS, main="features")
    features = results.features
    features.rejects = results[_REJECTS]
    return features


class _Loaded:
    """A fit in this process."""

    def __init__(self, fit: PinnedFit) -> None:
        self._scratch, self._place, self._has_warned = Scratch(), fit.folder, False
        with os_errors_explained():
            self.featurizer = Featurizer(fit.copy_to(LocalPath(self._scratch.path)))

    def warn_once(self, rejected: Rejected) -> None:
        """The pipeline may have no step that reads the rejects."""
        if not self._has_warned:
            self._has_warned = True
            column = f"column {quoted(rejected.column)}: " if rejected.column else ""
            logging.getLogger("skewless").warning(
                f"Apply({self._place}) rejected a row: {column}{rejected.reason}. "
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
    def __init__(self, fit: PinnedFit, store_flags: dict[str, Any], batch_rows: int) -> None:
        self._fit, self._store_flags, self._batch_rows = fit, store_flags, batch_rows
        self._rejected = Metrics.counter("skewless", "rejected")

    def setup(self) -> None:
        use_flags(self._store_flags)
        with _loading:
            self._loaded = _loaded(self._fit)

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
        featurizer, rows = self._loaded.featurizer, []
        for each in waiting:
            if is_row(each.element):
                rows.append(each)
            elif is_table(each.element):
                yield from self._of_table(each)
            else:
                reason = f"its type is {type(each.element).__name__}; give {FORMS}"
                yield from self._reject(each.element, Rejected(None, reason), each)
        if rows:
            elements = RowElements([each.element for each in rows], featurizer.columns)
            for index, outcome in featurizer.outcomes(elements):
                yield from self._emit(elements, index, outcome, rows[index])

    def _of_table(self, source: _Waiting) -> Iterator[Any]:
        featurizer = self._loaded.featurizer
        outcomes: Iterator[Outcome]
        try:
            table = TableElement(source.element, list(featurizer.columns))
            outcomes = featurizer.outcomes(table)
        except DataError as error:
            table, rejected = TableElement(source.element, []), Rejected(None, str(error)[:-1])
            outcomes = ((index, rejected) for index in range(len(table)))
        for index, outcome in outcomes:
            yield from self._emit(table, index, outcome, source)

    def _emit(
        self, elements: Elements, index: int, outcome: dict[str, Any] | Rejected, source: _Waiting
    ) -> Iterator[Any]:
        if isinstance(outcome, Rejected):
            return self._reject(elements.row(index), outcome, source)
        return (WindowedValue(outcome, *place) for place in source.places)

    def _reject(self, row: Any, rejected: Rejected, source: _Waiting) -> Iterator[Any]:
        self._loaded.warn_once(rejected)
        self._rejected.inc(len(source.places))
        value = {"row": row, "column": rejected.column, "reason": rejected.reason}
        for place in source.places:
            yield beam.pvalue.TaggedOutput(_REJECTS, WindowedValue(value, *place))
