"""The end of a run: writes the records, then the manifest and the report from what was written."""

from __future__ import annotations

import json
import platform
from dataclasses import dataclass, field, replace
from importlib import metadata
from typing import Any

from ...reports.html import run_report
from ...reports.statistics import Statistics
from ...reports.usage import IdCounter
from ...reports.warnings import find_warnings
from ...schemas.errors import DataError
from ...schemas.job import Job
from ...schemas.manifest import (
    FORMAT_VERSION,
    REPORT,
    STATISTICS,
    ColumnSpec,
    FeatureSpec,
    Manifest,
    RowCounts,
    Split,
)
from ...schemas.names import safe_names
from ...schemas.settings import TRAIN
from ...schemas.value_type import ValueType
from ...schemas.version import VERSION
from ...storage.workspace import Workspace
from ..rows.ledger import Ledger
from ..runners.runner import Runner
from ..sources.file_search import SourceFiles
from .assemble import Assemble, KeepSample
from .merge import Merge
from .plan import Plan
from .stage import load
from .transform import Transform
from .write import Write

_LIBRARIES = ("tensorflow", "tensorflow-transform", "apache-beam", "pyarrow", "keras")


@dataclass
class Outcome:
    """What is known once the graph is saved."""

    job: Job
    document: dict[str, Any]
    graph_schema: dict[str, ValueType]
    features: dict[str, FeatureSpec]
    found: SourceFiles
    scanned: Ledger
    extended: dict[str, dict[str, Any]] = field(default_factory=dict)
    reference: Statistics | None = None
    """For `apply`, the statistics of the output that was fitted."""


def gathered_statistics(stage: Transform) -> Statistics:
    """The scan's column profiles, and the use of ids that `stage` counted."""
    statistics = Statistics()
    for result in Merge(stage.work, stage.job).results():
        for key, profile in result.items():
            if isinstance(key, tuple):
                statistics.columns.setdefault(key[0], {})[key[1]] = profile
    for split, profiles in statistics.columns.items():
        statistics.columns[split] = {name: profiles[name] for name in stage.job.schema}
    parts: dict[str, list[dict[str, Any]]] = {}
    for transformed in stage.results():
        for split, usage in transformed.usage.items():
            parts.setdefault(split, []).append(usage)
    counter = IdCounter(load(stage.file("features"))[0])
    statistics.features = {split: counter.to_json(usages) for split, usages in parts.items()}
    return statistics


def write_output(outcome: Outcome, work: Workspace, runner: Runner) -> Manifest:
    job = outcome.job
    of_files = [file.split for file in outcome.found.files if file.split]
    write = Write(work, job)
    assemble = Assemble(
        work, job, tuple(dict.fromkeys([TRAIN, *job.rows.splits.declared, *of_files]))
    )
    write.give(outcome.features, outcome.graph_schema)
    runner.run_stages([write, assemble, KeepSample(work, job)])
    ledger = Ledger.total(result.ledger for result in write.results())
    if ledger.read != outcome.scanned.read:
        raise DataError(
            f"{outcome.found.files[0].name}: the data changed during the run: "
            f"{outcome.scanned.read:,} rows were scanned, and then {ledger.read:,} read. "
            "Run the job again."
        )
    ledger.check(job.rows.reading.source.max_rejects)
    ranges = Plan(work, job.rows.reading).ranges()
    manifest = _manifest(outcome, ledger, assemble, ranges.detected)
    statistics = gathered_statistics(write)
    statistics.reference = outcome.reference.fitted_on() if outcome.reference else None
    notes = outcome.found.warnings + ranges.warnings
    manifest = replace(manifest, warnings=(*notes, *find_warnings(manifest, statistics, job)))
    (work.output / STATISTICS).write(json.dumps(statistics.to_json()).encode())
    (work.output / REPORT).write(run_report(manifest, statistics).encode(errors="backslashreplace"))
    for name in work.output.files():
        if name.rpartition("/")[2].startswith(".draft-"):  # of a worker that was killed
            (work.output / name).remove()
    shards = {shard.path for split in manifest.splits.values() for shard in split.shards}
    others = [name for name in work.output.files() if name not in shards]
    return replace(manifest, files={name: (work.output / name).checksum() for name in others})


def _manifest(
    outcome: Outcome, ledger: Ledger, assemble: Assemble, detected: dict[str, Any]
) -> Manifest:
    job, assembled = outcome.job, list(assemble.results())
    splits = {}
    for name in dict.fromkeys(result.split for result in assembled):
        shards = tuple(result.shard for result in assembled if result.split == name)
        splits[name] = Split(
            sum(s.rows for s in shards), ledger.rejected[name], ledger.filtered[name], shards
        )
    rows = RowCounts(
        ledger.read,
        sum(s.rows for s in splits.values()),
        ledger.rejected.total(),
        ledger.filtered.total(),
    )
    if rows.read != rows.written + rows.rejected + rows.filtered:
        raise AssertionError(f"rows are unaccounted for: {rows}")
    serving_names = safe_names(outcome.graph_schema)
    return Manifest(
        format_version=FORMAT_VERSION,
        libraries={"skewless": VERSION, "python": platform.python_version()}
        | {name: metadata.version(name) for name in _LIBRARIES},
        job=outcome.document,
        columns={
            n: ColumnSpec(str(kind), serving_names[n]) for n, kind in outcome.graph_schema.items()
        },
        features=outcome.features,
        label=tuple(name for name in job.labels if name in outcome.features),
        record=job.output.record,
        compression=job.output.compression,
        rows=rows,
        splits=splits,
        rejects=dict(ledger.reasons.most_common()),
        detected=detected,
        extended=outcome.extended,
        applied=outcome.reference is not None,
    )
