"""The stages that describe what was written."""

import contextlib
import json
import platform
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any

from ...reports.flow import Flow
from ...reports.history import check_some_history
from ...reports.html import run_report
from ...reports.relations.bins import Relations
from ...reports.sharing import shareable
from ...reports.statistics import SplitStatistics
from ...reports.warnings import find_warnings
from ...runtime.checks.verdicts import Verdict
from ...schemas.errors import OutputError
from ...schemas.manifest import (
    ASSETS,
    FORMAT_VERSION,
    REPORT,
    STATISTICS,
    EventSpec,
    Manifest,
    RowCounts,
    Split,
)
from ...schemas.settings import TRAIN, DriftThresholds, OutputSettings
from ...schemas.version import VERSION
from ...storage.location import Location
from ...storage.outputs import OutputFiles
from ...transforms.extension import EarlierFit, MovedIds, compare_ids
from .graphs import Graph
from .history.deal import Dealt
from .merge import Fit
from .plan import Ranges
from .shards import Pieces, Shards
from .stage import Artifact, Stage

_LIBRARIES = ("tensorflow", "tensorflow-transform", "apache-beam", "pyarrow", "keras")


@dataclass
class CompareIds(Stage[MovedIds]):
    """For --extend. It may refuse the run, so it comes before the records are written."""

    graph: Artifact[Graph]
    earlier: Artifact[EarlierFit]
    made_by_ops: list[str]

    def make(self, scratch: str) -> MovedIds:
        earlier, graph, assets = self.earlier.load(), self.graph.load(), self.work.output / ASSETS
        return compare_ids(
            earlier, graph.features, self.made_by_ops, graph.columns, graph.events, assets
        )


@dataclass(kw_only=True)
class Describe(Stage[Manifest]):
    ranges: Artifact[Ranges]
    fit: Artifact[Fit]
    graph: Artifact[Graph]
    pieces: Artifact[Pieces]
    verdicts: Artifact[list[Verdict]]
    shards: Artifact[Shards]
    document: dict[str, Any]
    settings: OutputSettings
    thresholds: DriftThresholds
    hashed: frozenset[str]
    job_name: str
    flow: Flow
    moved: Artifact[MovedIds] | None = None
    fitted: Artifact[tuple[Manifest, SplitStatistics]] | None = None
    """For `apply`, the output that was fitted, and the statistics of its train split."""
    target: Location | None = None
    """For a run, where an output of the same fit may lie."""
    dealt: Artifact[Dealt] | None = None

    def make(self, scratch: str) -> Manifest:
        output, pieces = self.work.output, self.pieces.load()
        manifest = self._manifest(pieces)
        fitted, reference = self.fitted.load() if self.fitted else (None, None)
        fit = self.fit.load()
        statistics = replace(pieces.usage, columns=fit.profiles, reference=reference)
        check_some_history(manifest)
        shared = shareable(statistics, manifest)
        found = [
            *pieces.leakage.load().warnings(manifest),
            *find_warnings(manifest, statistics, shared, self.thresholds),
        ]
        manifest = replace(manifest, warnings=(*manifest.warnings, *fit.warnings, *found))
        if pieces.feature_sample:
            relations = Relations(manifest, shared.of(TRAIN), output / ASSETS)
            shared.relations = {TRAIN: relations.of(pieces.feature_sample.load())}
        (output / STATISTICS).write(json.dumps(shared.to_json()).encode())
        skipped = {*manifest.shard_paths, REPORT}
        others = [name for name in self.work.finished_files() if name not in skipped]
        rejects = pieces.rejects | (self.dealt.load().rejects if self.dealt else {})
        files = {name: rejects.get(name) or (output / name).checksum() for name in others}
        # The report shows the fit_id, which needs the checksums of the graph's files.
        manifest = self._with_fit(replace(manifest, files=files), fitted)
        (output / REPORT).write(run_report(manifest, shared).encode(errors="backslashreplace"))
        return replace(manifest, files=files | {REPORT: (output / REPORT).checksum()})

    def _with_fit(self, manifest: Manifest, fitted: Manifest | None) -> Manifest:
        if fitted is None:
            manifest = manifest.with_fit_id(self.graph.load().code_digest)
            return replace(manifest, fitted_at=self._first_fitted_at(manifest.fit_id))
        return replace(
            manifest,
            fit_id=fitted.fit_id,
            fitted_at=fitted.fitted_at,
            earlier_fits=fitted.earlier_fits,
            events={  # a tolerance that the caller gave was for this data only
                name: replace(table, tolerance=fitted.events[name].tolerance)
                for name, table in manifest.events.items()
            },
        )

    def _first_fitted_at(self, fit_id: str) -> float:
        """An identical refit keeps its age, as `export` refuses a file that is older than a fit."""
        with contextlib.suppress(OutputError):
            if self.target and (earlier := OutputFiles(self.target).manifest).fit_id == fit_id:
                return earlier.fitted_at or time.time()
        return time.time()

    def _described(self, table: EventSpec, splits: Collection[Split]) -> EventSpec:
        if self.fitted is None:
            without = sum(split.without_history.get(table.name, 0) for split in splits)
            table = replace(table, history_share=1 - without / sum(s.good for s in splits))
        hidden = {
            n: replace(table.columns[n], not_served=None) for n in table.hashed_among(self.hashed)
        }
        return replace(table, columns=table.columns | hidden)

    def _manifest(self, pieces: Pieces) -> Manifest:
        ledger, usage = pieces.ledger, pieces.usage
        ranges, graph = self.ranges.load(), self.graph.load()
        moved = self.moved.load() if self.moved else MovedIds()
        dealt = self.dealt.load() if self.dealt else None
        splits = {
            name: Split(
                sum(shard.rows for shard in shards),
                ledger.rejected[name],
                ledger.filtered[name],
                tuple(shards),
                shuffled=name in pieces.shuffled,
                interleaved=ledger.runs[name] > 1,
                downsampled=ledger.downsampled * (name == TRAIN),
                without_history={t: n["without"] for t, n in usage.events.get(name, {}).items()},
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
            warnings=(
                *ranges.warnings,
                *ledger.warnings(),
                *moved.warnings,
                *(dealt.warnings if dealt else ()),
            ),
            extended=moved.ranges,
            applied=self.fitted is not None,
            keys=graph.roles.keys,
            earlier_fits=moved.earlier_fits,
            skipped_files=ranges.skipped_files,
            hashed=tuple(sorted(self.hashed)),
            events={n: self._described(t, splits.values()) for n, t in dealt.specs.items()}
            if dealt
            else {},
            unsampled=pieces.unsampled,
            job_name=self.job_name,
            flow=self.flow,
            partitions=self.fitted.load()[0].partitions if self.fitted else ranges.partitions,
            checks=tuple(verdict.result for verdict in self.verdicts.load()),
            request_checks=graph.request_checks,
        )
