"""New raw data through a fitted output, with no refit: `apply` and `drift`."""

from __future__ import annotations

import contextlib
import functools
import itertools
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..reports.drift import Drift, measure_drift
from ..reports.html import drift_report
from ..reports.profile import SIZE
from ..reports.statistics import Statistics
from ..schemas.errors import DataError, JobError, quoted
from ..schemas.job import Job, ReadSettings, RowSettings
from ..schemas.manifest import GRAPH, PIXELS_GRAPH, FeatureSpec, Manifest
from ..schemas.settings import TRAIN
from ..storage.disk import LocalPath
from ..storage.locate import locate
from ..storage.location import Location
from ..storage.publishing import publishing
from ..storage.workspace import Workspace
from .jobs import load_job
from .launch import Launch
from .rows.ledger import Ledger
from .run import checked_scan, launched, start
from .runners.runner import Runner
from .sources import memory
from .sources.base import Planner, folded
from .sources.file_search import SourceFiles
from .sources.registry import formats
from .stages.describe import Outcome, gathered_statistics, write_output
from .stages.merge import Merge
from .stages.save_graph import RAW_METADATA, TRANSFORMED_METADATA
from .stages.scan import Scan
from .stages.transform import Transform

_GRAPH_FOLDERS = (GRAPH, PIXELS_GRAPH, RAW_METADATA, TRANSFORMED_METADATA)


@dataclass
class _Reuse:
    """A fitted output, and the job that reads new data for it."""

    root: Location
    manifest: Manifest
    job: Job
    features: dict[str, FeatureSpec]

    @classmethod
    def of(
        cls, root: Location, manifest: Manifest, paths: Sequence[str], settings: Mapping[str, Any]
    ) -> _Reuse:
        source = {
            k: v
            for k, v in (manifest.job.get("source") or {}).items()
            if k not in ("format", "name")
        }
        document = manifest.job | {
            "source": source | {"path": list(paths), **settings},
            "splits": None,
        }
        job = load_job(document)
        return cls(root, manifest, job, dict(manifest.features))

    @functools.cached_property
    def input_columns(self) -> set[str]:
        return {column for spec in self.manifest.inputs.values() for column in spec.columns}

    @functools.cached_property
    def label_columns(self) -> set[str]:
        """Those that only a label needs."""
        specs = (self.manifest.features[name] for name in self.manifest.label)
        return {column for spec in specs for column in spec.columns} - self.input_columns

    def narrow(self, launch: Launch, found: SourceFiles, work: Workspace) -> None:
        """Leaves out the columns that the data lacks and that only a label or nothing needs."""
        reading, present = self._columns_in(launch, found, work)
        present = None if present is None else set(map(folded, present))
        schema = {
            n: kind
            for n, kind in reading.schema.items()
            if n in self.input_columns or present is None or folded(n) in present
        }
        self.features = {
            n: spec for n, spec in self.features.items() if set(spec.columns) <= set(schema)
        }
        features = {name: step for name, step in self.job.features.items() if name in self.features}
        where = tuple(condition for condition in self.job.rows.where if condition.column in schema)
        rows = RowSettings(reading.with_schema(schema), where)
        self.job = replace(self.job, rows=rows, features=features)

    def _columns_in(
        self, launch: Launch, found: SourceFiles, work: Workspace
    ) -> tuple[ReadSettings, Collection[str] | None]:
        reading = self.job.rows.reading
        if launch.data is not None:
            names = memory.column_names(launch.data)
            if names is None:
                rows = iter(launch.data() if callable(launch.data) else launch.data)
                first = list(itertools.islice(rows, 1))
                launch.data = itertools.chain(first, rows)
                names = memory.column_names(first[0]) if first else None
            if names is None:
                return reading, None
            nested = [name for name in self.job.schema if name.partition(".")[0] in names]
            return reading, [*names, *nested]
        file = found.files[0]
        original = {detected["format"] for detected in self.manifest.detected.values()}
        kind = formats()[file.format]
        if file.format not in original and not kind.has_text_numbers:
            reading = reading.with_source(skip_rows=None, encoding=None)  # they were for another
        planner = Planner(reading, 1 << 20, work.root / "peek")
        return kind.new_data_columns(found.files, planner, self.label_columns)

    def scan(
        self, job: Job, launch: Launch, found: SourceFiles, work: Workspace, statistics: Statistics
    ) -> list[Any]:
        """Copies the graph, and returns the stages that profile the data and fit nothing."""
        for name in self.manifest.files:
            if name.partition("/")[0] in _GRAPH_FOLDERS:
                (self.root / name).copy_to(work.output / name)
        found.files = [replace(file, split=TRAIN) for file in found.files]
        profiles = statistics.fitted_on()["columns"]
        kinds = {name: profiles[name]["kind"] if name in profiles else SIZE for name in job.schema}
        job = replace(job, features={})
        return [start(job, launch, found, work), Scan(work, job, kinds=kinds), Merge(work, job)]


def apply_output(
    root: Location,
    manifest: Manifest,
    paths: Sequence[str],
    settings: Mapping[str, Any],
    target: Location,
    launch: Launch,
) -> None:
    if target.holds(root):
        raise JobError(f"{target}: that is the fitted output itself. Give --output another path.")
    reuse, statistics = _Reuse.of(root, manifest, paths, settings), Statistics.read(root)
    with (
        launched(reuse.job, launch, target) as (runner, found, _),
        publishing(target, launch.overwrite) as publisher,
    ):
        work = publisher.work
        reuse.narrow(launch, found, work)
        job = replace(reuse.job, output=replace(reuse.job.output, shuffle=False))
        stages = reuse.scan(job, launch, found, work, statistics)
        runner.run_stages(stages)
        try:
            ledger = checked_scan(stages[1], found)
        except DataError as error:
            rejects = Ledger.total(result.ledger for result in stages[1].results()).rejects
            if labels := [r.column for r in rejects if r.column in reuse.label_columns]:
                fix = f"If the new data has no labels, leave out the column {quoted(labels[0])}."
                raise DataError(f"{error} {fix}") from None
            raise
        outcome = Outcome(
            job, manifest.job, manifest.schema, reuse.features, found, ledger, reference=statistics
        )
        publisher.commit(write_output(outcome, work, runner))


def drift_from(
    root: Location,
    manifest: Manifest,
    paths: Sequence[str],
    settings: Mapping[str, Any],
    thresholds: Mapping[str, Any],
    report: Location | None,
    launch: Launch,
) -> Drift:
    limits = {"drift": {**(manifest.job.get("drift") or {}), **thresholds}}
    manifest = replace(manifest, job=manifest.job | limits)
    reuse, statistics = _Reuse.of(root, manifest, paths, settings), Statistics.read(root)
    with _temporary_run(reuse.job, launch, root) as (runner, found, work):
        reuse.narrow(launch, found, work)
        # A value that has gone missing is drift to measure, not a row to reject.
        schema = {
            n: replace(k, optional=k.base != "image" and not k.depth)
            for n, k in reuse.job.schema.items()
        }
        job = replace(
            reuse.job,
            rows=replace(reuse.job.rows, reading=reuse.job.rows.reading.with_schema(schema)),
        )
        stages = reuse.scan(job, launch, found, work, statistics)
        transform = Transform(work, job)
        transform.give(reuse.features, manifest.schema)
        runner.run_stages([*stages, transform])
        ledger = checked_scan(stages[1], found)
        new = gathered_statistics(transform).of(TRAIN)
    drift = measure_drift(statistics.fitted_on(), new, reuse.features, job.drift)
    drift = replace(drift, rejected=ledger.rejected.total())
    if report is not None:
        report.make_parents()
        report.write(drift_report(manifest, drift).encode(errors="backslashreplace"))
    return drift


@contextlib.contextmanager
def _temporary_run(
    job: Job, launch: Launch, root: Location
) -> Iterator[tuple[Runner, SourceFiles, Workspace]]:
    """A remote run has its workspace in --temp_location or beside the output."""
    name = f".skewless-drift-{uuid.uuid4().hex[:8]}"
    beside = replace(root, path=f"{root.path}{name}")
    with launched(job, launch, beside) as (runner, found, scratch):
        options = runner.options
        folder = locate(options.temp_location) / name if options.temp_location else beside
        folder = LocalPath(scratch) / name if options.is_local else folder
        work = Workspace(folder)
        try:
            work.open()
            yield runner, found, work
        finally:
            folder.remove()
