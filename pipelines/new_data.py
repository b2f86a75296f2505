"""`apply` and `drift`: new raw data for a fit that exists."""

import contextlib
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..reports.drift import Drift, measure_drift
from ..reports.html import drift_report, is_drift_report
from ..reports.sharing import shareable_split
from ..reports.statistics import SIZE, Statistics
from ..runtime.checks.where import warn_of_absent_columns
from ..runtime.history.named import require_all, with_tolerance
from ..schemas.errors import JobError, argument, printable, warn
from ..schemas.job import Job, RowSettings
from ..schemas.manifest import (
    ASSETS,
    GRAPH,
    PIXELS_GRAPH,
    RAW_METADATA,
    TRANSFORMED_METADATA,
    Manifest,
)
from ..schemas.settings import TRAIN
from ..sources.file_search import SourceFiles
from ..storage.locate import locate
from ..storage.location import Location
from ..storage.nesting import check_outside
from ..storage.outputs import OutputFiles
from ..storage.ownership import check_replaceable
from ..storage.publishing import publishing
from ..storage.workspace import Workspace
from ..transforms.fitted import Fitted
from ..transforms.metadata import describe_sequences
from ..transforms.ops.common.token_files import tokens_of
from ..transforms.ops.registry import last_making
from .jobs import format_1_label_steps, load_job
from .launch import Launch
from .new_events import NewEvents
from .new_source import NewSource, source_section
from .stages.describe import Describe
from .stages.graphs import Graph, Roles
from .stages.merge import Merge, add_merge
from .stages.plan import Plan
from .stages.publish import add_publishing
from .stages.scan import CheckRows, Scan
from .stages.shards import add_shards
from .stages.stage import Artifact, Chain
from .stages.write import CountIds, Write

_GRAPH_FOLDERS = (GRAPH, PIXELS_GRAPH, RAW_METADATA, TRANSFORMED_METADATA)


def fitted_job(
    manifest: Manifest,
    paths: Sequence[str],
    source: Mapping[str, Any],
    thresholds: Mapping[str, Any] | None = None,
) -> Job:
    """The job that was fitted, for other data. It needs none of the job's own files."""
    fitted = manifest.job
    drift = {**(fitted.get("drift") or {}), **(thresholds or {})}
    names = own if isinstance(own := drift.get("ignore") or [], list | tuple) else [own]
    of_history = [
        n for n in (*manifest.events, *manifest.features) if manifest.events and n in names
    ]
    drift |= {"ignore": [name for name in names if name not in of_history]} if of_history else {}
    changes = {
        "source": source_section(fitted.get("source"), paths, source),
        "schema": {name: column.type for name, column in manifest.row_columns.items()},
        "events": None,
        "splits": None,
        "plugins": None,
        "drift": drift,
    }
    job = load_job(fitted | changes, only_features=())  # the saved graph makes the features
    return replace(job, drift=job.drift.ignoring(of_history))


class NewData:
    def __init__(
        self,
        files: OutputFiles,
        paths: Sequence[str],
        source: Mapping[str, Any],
        events: Mapping[str, Any],
        tolerance: Mapping[str, Any] | None,
        thresholds: Mapping[str, Any] | None = None,
    ) -> None:
        """`source` and `thresholds` override the settings of the job that was fitted."""
        self._files, self.root, self.manifest = files, files.root, files.manifest
        require_all(files.manifest.events, events)
        self.events = events
        self.job_name = files.manifest.job_name or printable(files.root.name)
        self.tables = with_tolerance(files.manifest.events, tolerance)
        job = fitted_job(files.manifest, paths, source, thresholds)
        with files.unchanged():
            fitted_on = Statistics.read(files.root).fitted_on()
            self.reference = shareable_split(fitted_on, files.manifest)
            reading = replace(job.rows.reading, classes=frozenset(self._folder_classes()))
        self.job = replace(job, rows=replace(job.rows, reading=reading))

    def _folder_classes(self) -> Iterator[str]:
        """New data may have only one of them, whose folder would look like a wrapper."""
        for spec in self.manifest.features.values() if self.manifest.has_images else ():
            if spec.columns == ("label",) and (op := last_making(spec, "tokens")):
                yield from map(str, tokens_of(Fitted(op.fitted, self.root / ASSETS)))

    def rows(self, launch: Launch, found: SourceFiles, work: Workspace) -> RowSettings:
        """Without the columns that the data lacks and that no input of a model needs."""
        manifest, rows = self.manifest, self.job.rows
        keys = {name for table in manifest.events.values() for name in table.row_key}
        needed = manifest.columns_of(manifest.inputs) | keys
        source = NewSource(
            rows.reading, manifest.row_columns, manifest.formats, needed, manifest.label_columns
        )
        reading, hashed = source.reading(launch, found, work), frozenset(manifest.hashed)
        labels = {name: manifest.features[name].columns for name in manifest.label}
        return RowSettings(reading, rows.where, hashed=hashed).with_classes_by_column(labels)

    def warn_of_absent_columns(self, rows: RowSettings) -> None:
        """Last of all, as a filter may turn it into an error."""
        warn_of_absent_columns(rows.where, [*rows.schema, *self.manifest.label_columns])

    def profiles(self, rows: RowSettings) -> dict[str, str]:
        """Each column is profiled as it was in train."""
        profiles = self.reference["columns"]
        return {name: profiles[name]["kind"] if name in profiles else SIZE for name in rows.schema}

    def graph(self, rows: RowSettings, chain: Chain) -> Artifact[Graph]:
        """Copies it into the workspace, since workers may not see the fitted output."""
        manifest = self.manifest
        with self._files.unchanged():
            for name in manifest.files:
                if name.partition("/")[0] in _GRAPH_FOLDERS:
                    (self.root / name).copy_to(chain.work.output / name)
        schemas = chain.work.output / TRANSFORMED_METADATA
        describe_sequences(manifest.features, manifest.record, schemas)  # format 1 didn't
        features = manifest.features_from(
            {*rows.schema, *manifest.columns.keys() - manifest.row_columns.keys()}
        )
        labels = tuple(name for name in manifest.label if name in features)
        weight = manifest.weight if manifest.weight in features else None
        steps = {
            name: step for name, step in format_1_label_steps(manifest).items() if name in labels
        }
        keys = {column: name for column, name in manifest.keys.items() if name in features}
        roles = Roles(labels, weight, keys)
        graph = Graph(
            manifest.columns, features, roles, None, steps, manifest.has_function, manifest.events
        )
        return chain.given("graph", graph)


def apply_output(data: NewData, target: Location, launch: Launch) -> None:
    """Writes the data through the fitted graph."""
    if target.resolved().holds(data.root.resolved()):
        raise JobError(
            f"{target}: that is the fitted output itself. "
            f"Give {argument('--output', '`output`')} another path."
        )
    job, output = data.job, replace(data.job.output, shuffle=False)
    with (
        launch.started(job.rows, target) as (runner, found),
        publishing(target, launch.overwrite) as publisher,
    ):
        chain, rows = Chain(publisher.work), data.rows(launch, found, publisher.work)
        graph = data.graph(rows, chain)

        ranges = chain.add(Plan(launch.files(found, rows, chain), rows.reading, rows.where))
        scan = Scan(ranges, rows, profiles=data.profiles(rows), sample_rows=output.sample_rows)
        summaries = chain.add(scan)
        chain.add(CheckRows(ranges, summaries, rows, True, data.manifest.label_columns))
        fit = add_merge(chain, Merge(summaries))
        events = NewEvents(data.manifest, data.tables, data.events, target, runner.options.check)
        history = events.add_stages(chain, summaries, rows, graph)
        write = Write(summaries, graph, rows, ranges, output, is_new_data=True, history=history)
        pieces = chain.add(write)
        describe = Describe(
            ranges=ranges,
            fit=fit,
            graph=graph,
            pieces=pieces,
            shards=add_shards(chain, pieces, output, rows),
            document=data.manifest.job,
            settings=output,
            thresholds=job.drift,
            hashed=rows.hashed,
            job_name=data.job_name,
            flow=data.manifest.flow,
            fitted=chain.given("fitted", (data.manifest, data.reference)),
            dealt=history.dealt if history else None,
        )
        add_publishing(chain, chain.add(describe), publisher)
        runner.run(chain)
    data.warn_of_absent_columns(rows)


def drift_from(data: NewData, report: Location | None, launch: Launch) -> Drift:
    """Compares the data with the train split of the fit."""
    name = f".skewless-drift-{uuid.uuid4().hex[:8]}"
    beside = replace(data.root, path=data.root.path + name)
    with launch.started(data.job.rows, beside) as (runner, found):
        if report is not None:
            check_outside(report, may_adjoin=True)
            check_replaceable(report, "a drift report", is_drift_report)
        temp = runner.options.scratch if runner.options.is_local else runner.options.temp_location
        with _temporary_workspace(locate(temp) / name if temp else beside) as work:
            chain, rows = Chain(work), _with_optional_columns(data.rows(launch, found, work))
            graph = data.graph(rows, chain)

            ranges = chain.add(Plan(launch.files(found, rows, chain), rows.reading, rows.where))
            summaries = chain.add(Scan(ranges, rows, profiles=data.profiles(rows)))
            chain.add(CheckRows(ranges, summaries, rows, is_new_data=True))
            fit = add_merge(chain, Merge(summaries))
            events = NewEvents(
                data.manifest, data.tables, data.events, beside, runner.options.check
            )
            history = events.add_stages(chain, summaries, rows, graph)
            usage = chain.add(CountIds(summaries, graph, rows, history=history))
            runner.run(chain)

            new = replace(usage.load(), columns=fit.load().profiles).of(TRAIN)
            new = shareable_split(new, data.manifest)
            thresholds = data.job.drift.ignoring(data.manifest.key_columns)
            features = graph.load().features
            drift = measure_drift(data.reference, new, features, thresholds, data.manifest.events)
            rejected = summaries.load().ledger.load().rejected.total()
            warnings = history.dealt.load().warnings if history else []
            types = {name: column.type for name, column in data.manifest.columns.items()}
            drift = replace(drift, rejected=rejected, types=types)
        if report is not None:
            report.make_parents()
            page = drift_report(replace(data.manifest, job_name=data.job_name), drift)
            report.resolved().write(page.encode(errors="backslashreplace"))
    for warning in warnings:
        warn(warning)
    data.warn_of_absent_columns(rows)
    return drift


def _with_optional_columns(rows: RowSettings) -> RowSettings:
    """A value that has gone missing is drift to measure, not a row to reject."""
    schema = {
        name: replace(kind, optional=kind.base != "image" and not kind.depth)
        for name, kind in rows.schema.items()
    }
    return replace(rows, reading=rows.reading.with_schema(schema))


@contextlib.contextmanager
def _temporary_workspace(folder: Location) -> Iterator[Workspace]:
    work = Workspace(folder)
    try:
        work.open()
        yield work
    finally:
        folder.remove()
