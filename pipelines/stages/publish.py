"""The last stages: the manifest and the report, from what was written; then publishing."""

from __future__ import annotations

import json
import platform
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any

from ...reports.html import run_report
from ...reports.statistics import SplitStatistics, Statistics
from ...reports.warnings import find_warnings
from ...schemas.manifest import (
    FORMAT_VERSION,
    REPORT,
    STATISTICS,
    ColumnSpec,
    Manifest,
    RowCounts,
    Split,
)
from ...schemas.names import safe_names
from ...schemas.settings import DriftThresholds, OutputSettings
from ...schemas.version import VERSION
from ...storage.publishing import Publisher
from ..rows.ledger import Ledger
from .assemble import Shards
from .extension import MovedIds
from .merge import Fit
from .plan import Ranges
from .save_graph import Graph
from .stage import Artifact, Stage
from .write import Pieces

_LIBRARIES = ("tensorflow", "tensorflow-transform", "apache-beam", "pyarrow", "keras")


@dataclass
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
    reference: Artifact[SplitStatistics] | None = None
    """For `apply`, the statistics of the train split that was fitted on."""

    def make(self, scratch: str) -> Manifest:
        output, pieces = self.work.output, self.pieces.load()
        manifest = self._manifest(pieces.ledger)
        reference = self.reference.load() if self.reference else None
        statistics = Statistics(self.fit.load().profiles, pieces.usage, reference)
        warnings = (*manifest.warnings, *find_warnings(manifest, statistics, self.thresholds))
        manifest = replace(manifest, warnings=warnings)
        (output / STATISTICS).write(json.dumps(statistics.to_json()).encode())
        (output / REPORT).write(run_report(manifest, statistics).encode(errors="backslashreplace"))
        shards = set(manifest.shard_paths)
        others = [name for name in self.work.finished_files() if name not in shards]
        return replace(manifest, files={name: (output / name).checksum() for name in others})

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
        serving_names = safe_names(graph.schema)
        return Manifest(
            format_version=FORMAT_VERSION,
            libraries={"skewless": VERSION, "python": platform.python_version()}
            | {name: metadata.version(name) for name in _LIBRARIES},
            job=self.document,
            columns={n: ColumnSpec(str(k), serving_names[n]) for n, k in graph.schema.items()},
            features=graph.features,
            label=graph.labels,
            record=self.settings.record,
            compression=self.settings.compression,
            rows=rows,
            splits=splits,
            rejects=dict(ledger.reasons.most_common()),
            detected=ranges.detected,
            warnings=(*ranges.warnings, *moved.warnings),
            extended=moved.ranges,
            applied=self.reference is not None,
        )


@dataclass
class Publish(Stage[None]):
    manifest: Artifact[Manifest]
    publisher: Publisher

    def make(self, scratch: str) -> None:
        self.publisher.commit(self.manifest.load())
