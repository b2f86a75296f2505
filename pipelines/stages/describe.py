"""The manifest and the report, from what was written."""

import json
import platform
import time
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any

from ...reports.html import run_report
from ...reports.statistics import SplitStatistics
from ...reports.warnings import find_warnings, form_warnings
from ...runtime.ledger import Ledger
from ...schemas.manifest import (
    FORMAT_VERSION,
    REPORT,
    STATISTICS,
    Manifest,
    RowCounts,
    Split,
)
from ...schemas.settings import DriftThresholds, OutputSettings
from ...schemas.version import VERSION
from ...transforms.extension import EarlierFit, MovedIds, compare_ids
from .graphs import Graph
from .merge import Fit
from .plan import Ranges
from .shard_plan import Pieces
from .shards import Shards
from .stage import Artifact, Stage

_LIBRARIES = ("tensorflow", "tensorflow-transform", "apache-beam", "pyarrow", "keras")


@dataclass
class CompareIds(Stage[MovedIds]):
    """For --extend. It may refuse the run, so it comes before the records are written."""

    graph: Artifact[Graph]
    earlier: Artifact[EarlierFit]
    made_by_ops: list[str]

    def make(self, scratch: str) -> MovedIds:
        return compare_ids(self.earlier.load(), self.graph.load().features, self.made_by_ops)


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
    moved: Artifact[MovedIds] | None = None
    fitted: Artifact[tuple[Manifest, SplitStatistics]] | None = None
    """For `apply`, the output that was fitted, and the statistics of its train split."""

    def make(self, scratch: str) -> Manifest:
        output, pieces = self.work.output, self.pieces.load()
        manifest = self._manifest(pieces.ledger)
        fitted, reference = self.fitted.load() if self.fitted else (None, None)
        fit = self.fit.load()
        statistics = replace(pieces.usage, columns=fit.profiles, reference=reference)
        found = [
            *pieces.leakage.load().warnings(manifest, self.settings.shuffle),
            *(() if fitted else form_warnings(manifest, output)),
            *find_warnings(manifest, statistics, self.thresholds),
        ]
        manifest = replace(manifest, warnings=(*manifest.warnings, *fit.warnings, *found))
        (output / STATISTICS).write(json.dumps(statistics.to_json()).encode())
        (output / REPORT).write(run_report(manifest, statistics).encode(errors="backslashreplace"))
        shards = set(manifest.shard_paths)
        others = [name for name in self.work.finished_files() if name not in shards]
        files = {name: pieces.rejects.get(name) or (output / name).checksum() for name in others}
        manifest = replace(manifest, files=files)
        if fitted is None:
            return replace(manifest, fitted_at=time.time()).with_fit_id(
                self.graph.load().code_digest
            )
        return replace(
            manifest,
            fit_id=fitted.fit_id,
            fitted_at=fitted.fitted_at,
            earlier_fits=fitted.earlier_fits,
        )

    def _manifest(self, ledger: Ledger) -> Manifest:
        ranges, graph = self.ranges.load(), self.graph.load()
        moved = self.moved.load() if self.moved else MovedIds()
        splits = {
            name: Split(
                sum(shard.rows for shard in shards),
                ledger.rejected[name],
                ledger.filtered[name],
                tuple(shards),
            )
            for name, shards in self.shards.load().items()
        }
        written = sum(split.rows for split in splits.values())
        rows = RowCounts(ledger.read, written, ledger.rejected.total(), ledger.filtered.total())
        if rows.read != rows.written + rows.rejected + rows.filtered:
            raise AssertionError(f"rows are unaccounted for: {rows}")
        return Manifest(
            format_version=FORMAT_VERSION,
            libraries={"skewless": VERSION, "python": platform.python_version()}
            | {name: metadata.version(name) for name in _LIBRARIES},
            job=self.document,
            columns=graph.columns,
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
        )
