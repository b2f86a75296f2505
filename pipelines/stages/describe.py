"""The last stages: they describe what was written, put it in its place, and clear up."""

import contextlib
import json
import platform
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any

from ...reports.html import run_report
from ...reports.sharing import shareable
from ...reports.statistics import SplitStatistics
from ...reports.warnings import find_warnings
from ...runtime.ledger import Ledger
from ...schemas.errors import OutputError
from ...schemas.manifest import (
    ASSETS,
    FORMAT_VERSION,
    REPORT,
    STATISTICS,
    Manifest,
    RowCounts,
    Split,
)
from ...schemas.settings import DriftThresholds, OutputSettings
from ...schemas.version import VERSION
from ...storage.location import Location
from ...storage.outputs import OutputFiles
from ...storage.publishing import Publisher, StorePublisher
from ...transforms.extension import EarlierFit, MovedIds, compare_ids
from ..sinks.predictions import Predictions
from .graphs import Graph
from .merge import Fit
from .plan import Ranges
from .shards import Pieces, Shards
from .stage import Artifact, Chain, ParallelStage, Stage, is_completion_marker

_LIBRARIES = ("tensorflow", "tensorflow-transform", "apache-beam", "pyarrow", "keras")
_COPIES_PER_TASK, _REMOVALS_PER_TASK = 8, 1000

_Contents = Artifact[Manifest] | Artifact[Predictions]


@dataclass
class CompareIds(Stage[MovedIds]):
    """For --extend. It may refuse the run, so it comes before the records are written."""

    graph: Artifact[Graph]
    earlier: Artifact[EarlierFit]
    made_by_ops: list[str]

    def make(self, scratch: str) -> MovedIds:
        earlier, graph, assets = self.earlier.load(), self.graph.load(), self.work.output / ASSETS
        return compare_ids(earlier, graph.features, self.made_by_ops, graph.columns, assets)


@dataclass(kw_only=True)
class Describe(Stage[Manifest]):
    ranges: Artifact[Ranges]
    fit: Artifact[Fit]
    graph: Artifact[Graph]
    pieces: Artifact[Pieces]
    shards: Artifact[Shards]
    document: dict[str, Any]
    settings: OutputSettings
    thresholds: DriftThresholds
    hashed: frozenset[str]
    moved: Artifact[MovedIds] | None = None
    fitted: Artifact[tuple[Manifest, SplitStatistics]] | None = None
    """For `apply`, the output that was fitted, and the statistics of its train split."""
    target: Location | None = None
    """For a run, where an output of the same fit may lie."""

    def make(self, scratch: str) -> Manifest:
        output, pieces = self.work.output, self.pieces.load()
        manifest = self._manifest(pieces.ledger, pieces.shuffled)
        fitted, reference = self.fitted.load() if self.fitted else (None, None)
        fit = self.fit.load()
        statistics = replace(pieces.usage, columns=fit.profiles, reference=reference)
        shared = shareable(statistics, manifest)
        found = [
            *pieces.leakage.load().warnings(manifest),
            *find_warnings(manifest, statistics, shared, self.thresholds),
        ]
        manifest = replace(manifest, warnings=(*manifest.warnings, *fit.warnings, *found))
        (output / STATISTICS).write(json.dumps(shared.to_json()).encode())
        (output / REPORT).write(run_report(manifest, shared).encode(errors="backslashreplace"))
        shards = set(manifest.shard_paths)
        others = [name for name in self.work.finished_files() if name not in shards]
        files = {name: pieces.rejects.get(name) or (output / name).checksum() for name in others}
        manifest = replace(manifest, files=files)
        if fitted is None:
            manifest = manifest.with_fit_id(self.graph.load().code_digest)
            return replace(manifest, fitted_at=self._first_fitted_at(manifest.fit_id))
        return replace(
            manifest,
            fit_id=fitted.fit_id,
            fitted_at=fitted.fitted_at,
            earlier_fits=fitted.earlier_fits,
        )

    def _first_fitted_at(self, fit_id: str) -> float:
        """An identical refit keeps its age, as `export` refuses a file that is older than a fit."""
        with contextlib.suppress(OutputError):
            if self.target and (earlier := OutputFiles(self.target).manifest).fit_id == fit_id:
                return earlier.fitted_at or time.time()
        return time.time()

    def _manifest(self, ledger: Ledger, shuffled: set[str]) -> Manifest:
        ranges, graph = self.ranges.load(), self.graph.load()
        moved = self.moved.load() if self.moved else MovedIds()
        splits = {
            name: Split(
                sum(shard.rows for shard in shards),
                ledger.rejected[name],
                ledger.filtered[name],
                tuple(shards),
                shuffled=name in shuffled,
                interleaved=ledger.runs[name] > 1,
            )
            for name, shards in self.shards.load().items()
        }
        written = sum(split.rows for split in splits.values())
        rows = RowCounts(ledger.read, written, ledger.rejected.total(), ledger.filtered.total())
        if rows.read != rows.written + rows.rejected + rows.filtered:
            raise AssertionError(f"rows are unaccounted for: {rows}")
        columns = {
            name: replace(column, not_served=None) if name in self.hashed else column
            for name, column in graph.columns.items()
        }
        return Manifest(
            format_version=FORMAT_VERSION,
            libraries={"skewless": VERSION, "python": platform.python_version()}
            | {name: metadata.version(name) for name in _LIBRARIES},
            job=self.document,
            columns=columns,
            features=graph.features,
            label=graph.roles.labels,
            weight=graph.roles.weight,
            record=self.settings.record,
            compression=self.settings.codec,
            format=self.settings.format,
            rows=rows,
            splits=splits,
            rejects=dict(ledger.reasons.most_common()),
            detected=ranges.detected,
            file_groups=ranges.file_groups,
            warnings=(*ranges.warnings, *ledger.warnings(), *moved.warnings),
            extended=moved.ranges,
            applied=self.fitted is not None,
            keys=graph.roles.keys,
            earlier_fits=moved.earlier_fits,
            skipped_files=ranges.skipped_files,
            hashed=tuple(sorted(self.hashed)),
        )


def add_publishing(chain: Chain, manifest: _Contents, publisher: Publisher) -> None:
    if isinstance(publisher, StorePublisher):
        chain.add(CopyIntoPlace(manifest, publisher))
        chain.add(CleanUp(publisher))
    else:
        chain.add(Publish(manifest, publisher))


@dataclass
class Publish(Stage[None]):
    manifest: _Contents
    publisher: Publisher

    def make(self, scratch: str) -> None:
        self.publisher.commit(self.manifest.load())


@dataclass
class CopyIntoPlace(ParallelStage[list[str], None, None]):
    manifest: _Contents
    publisher: StorePublisher
    keeps_results = False  # between two tries, another run may have written there

    def tasks(self) -> list[list[str]]:
        return _in_runs(self.publisher.begin(self.manifest.load()), _COPIES_PER_TASK)

    def run(self, index: int, task: list[str]) -> None:
        self.publisher.copy(task)

    def gather(self, results: Iterator[None]) -> None:
        self.publisher.commit(self.manifest.load())


@dataclass
class CleanUp(ParallelStage[list[str], None, None]):
    """Leaves the few files by which a stage that is tried again sees that it is done."""

    publisher: StorePublisher
    keeps_results = False

    def tasks(self) -> list[list[str]]:
        own = self.work.root.name

        def stays(name: str) -> bool:
            folder, _, inside = name.partition("/")
            return folder == own and ("/" not in inside or is_completion_marker(inside))

        names = [name for name in self.publisher.work_files() if not stays(name)]
        return _in_runs(names, _REMOVALS_PER_TASK)

    def run(self, index: int, task: list[str]) -> None:
        with contextlib.suppress(OSError):  # the output is whole without it
            self.publisher.target.remove_files(task)

    def gather(self, results: Iterator[None]) -> None:
        pass


def _in_runs(names: list[str], length: int) -> list[list[str]]:
    return [names[start : start + length] for start in range(0, len(names), length)]
