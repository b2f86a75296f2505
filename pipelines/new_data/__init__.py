"""New raw data for a fit that exists, and `apply`, which writes it through the fit's graph."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...reports.sharing import shareable_split
from ...reports.statistics import SIZE, Statistics
from ...runtime.checks.verdicts import Verdict
from ...runtime.checks.where import warn_of_absent_columns
from ...runtime.history.named import (
    check_names,
    how_to_read,
    paths_in,
    require_all,
    says_no_events,
    with_tolerance,
)
from ...schemas.checks import rejecting_checks
from ...schemas.errors import JobError, argument, printable, warn
from ...schemas.job import EventTable, Job, RowSettings
from ...schemas.manifest import (
    ASSETS,
    GRAPH,
    PIXELS_GRAPH,
    RAW_METADATA,
    TRANSFORMED_METADATA,
    Manifest,
)
from ...sources.file_search import SourceFiles
from ...storage.location import Location
from ...storage.outputs import OutputFiles
from ...storage.publishing import publishing
from ...storage.workspace import Workspace
from ...transforms.fitted import Fitted
from ...transforms.metadata import describe_sequences
from ...transforms.ops.common.token_files import tokens_of
from ...transforms.ops.registry import last_making
from ..jobs import format_1_label_steps, load_job
from ..launch import Launch, places_of
from ..new_source import NewSource, source_section
from ..stages.check_rows import CheckRows
from ..stages.describe import Describe
from ..stages.graphs import Graph, Roles
from ..stages.history.deal import Deal
from ..stages.history.handing import History
from ..stages.history.windows import ApplyWindows
from ..stages.merge import Merge, add_merge
from ..stages.plan import Plan
from ..stages.publish import add_publishing
from ..stages.scan import Scan
from ..stages.shards import add_shards
from ..stages.sorting.regroup import Regroup
from ..stages.stage import Artifact, Chain
from ..stages.summaries import Summaries
from ..stages.write import Write

_GRAPH_FOLDERS = (GRAPH, PIXELS_GRAPH, RAW_METADATA, TRANSFORMED_METADATA)


def fitted_job(
    manifest: Manifest,
    paths: Sequence[str],
    source: Mapping[str, Any],
    thresholds: Mapping[str, Any] | None = None,
    checks: Sequence[Any] | None = None,
) -> Job:
    """The job that was fitted, for other data. It needs none of the job's own files."""
    fitted = manifest.job
    drift = {**(fitted.get("drift") or {}), **(thresholds or {})}
    names = own if isinstance(own := drift.get("ignore") or [], list | tuple) else [own]
    tables = [name for name in manifest.events if name in names]  # which this job won't declare
    drift |= {"ignore": [name for name in names if name not in tables]} if tables else {}
    changes: dict[str, Any] = {
        "source": source_section(fitted.get("source"), paths, source),
        "schema": {name: column.type for name, column in manifest.row_columns.items()},
        "events": None,
        "splits": None,
        "plugins": None,
        "drift": drift,
    }
    changes |= {} if checks is None else {"checks": checks}
    job = load_job(fitted | changes, only_features=())  # the saved graph makes the features
    rejecting = {str(check) for check in job.rows.checks if check.rejects}
    in_graph = [text for text in manifest.request_checks if text not in rejecting]
    held = rejecting_checks(in_graph, job.schema, job.rows.reading.source.timezone)
    return replace(
        job,
        rows=replace(job.rows, checks=(*job.rows.checks, *held)),
        drift=replace(job.drift, ignore=(*job.drift.ignore, *tables)),
    )


class NewData:
    def __init__(
        self,
        files: OutputFiles,
        paths: Sequence[str],
        source: Mapping[str, Any],
        events: Mapping[str, Any],
        tolerance: Mapping[str, Any] | None,
        thresholds: Mapping[str, Any] | None = None,
        checks: Sequence[Any] | None = None,
    ) -> None:
        """`source`, `thresholds` and `checks` override those of the job that was fitted."""
        self.files, self.root, self.manifest = files, files.root, files.manifest
        check_names(files.manifest.events, events)
        self.events, self.source = events, source
        self.job_name = files.manifest.job_name or printable(files.root.name)
        self.tables = with_tolerance(files.manifest.events, tolerance)
        job = fitted_job(files.manifest, paths, source, thresholds, checks)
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
        needed = manifest.columns_of(manifest.inputs) | manifest.checked_columns | keys
        source = NewSource(
            rows.reading, manifest.row_columns, manifest.formats, needed, manifest.label_columns
        )
        reading, hashed = source.reading(launch, found, work), frozenset(manifest.hashed)
        labels = {name: manifest.features[name].columns for name in manifest.label}
        settings = RowSettings(reading, rows.where, hashed=hashed, checks=rows.checks)
        return settings.with_classes_by_column(labels)

    def add_history(
        self,
        chain: Chain,
        summaries: Artifact[Summaries],
        rows: RowSettings,
        graph: Artifact[Graph],
        target: Location,
        check_places: Callable[[list[Location], Location], None],
    ) -> History | None:
        """From the tables that the caller names. `check_places` refuses what workers can't see."""
        tables, ranges = {}, {}
        for number, (name, spec) in enumerate(self.tables.items()):
            paths = paths_in(data := self.events[name])
            own = how_to_read(spec, paths, rows.reading.limits)
            if not says_no_events(data):
                check_places(places_of(own), target)
                launch = Launch(data=None if paths else data)
                found = launch.found(own, target)
                source = NewSource(own.reading, spec.columns, (), spec.needed, ())
                own = replace(own, reading=source.reading(launch, found, chain.work))
                files = launch.files(found, own, chain, f"events-{number}")
                ranges[name] = chain.add(Plan(files, own.reading, own.where))
            tables[name] = EventTable(
                spec, replace(own, hashed=spec.hashed_among(self.manifest.hashed))
            )
        if not tables:
            return None
        dealt = chain.add(
            Regroup(chain.add(Deal(summaries, rows, tables, ranges, is_new_data=True)))
        )
        return History(dealt).then(chain.add(Regroup(chain.add(ApplyWindows(dealt, graph)))))

    def warn_of_absent_columns(self, rows: RowSettings) -> None:
        """Last of all, as a filter may turn it into an error."""
        expected = {*rows.schema, *self.manifest.label_columns}
        warn_of_absent_columns(rows.where, expected)
        for check in (check for check in rows.checks if not check.can_read(expected)):
            warn(str(Verdict.skipped(check, rows.schema).result))

    def profiles(self, columns: Iterable[str]) -> dict[str, str]:
        """Each column is profiled as it was in train."""
        profiles = self.reference["columns"]
        return {name: profiles[name]["kind"] if name in profiles else SIZE for name in columns}

    def graph(self, rows: RowSettings, chain: Chain) -> Artifact[Graph]:
        """Copies it into the workspace, since workers may not see the fitted output."""
        manifest = self.manifest
        with self.files.unchanged():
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
            columns=manifest.columns,
            features=features,
            roles=roles,
            label_steps=steps,
            has_function=manifest.has_function,
            events=manifest.events,
            request_checks=manifest.request_checks,
        )
        return chain.given("graph", graph)


def apply_output(data: NewData, target: Location, launch: Launch) -> None:
    """Writes the data through the fitted graph."""
    require_all(data.manifest.events, data.events)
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
        scan = Scan(
            ranges, rows, profiles=data.profiles(rows.schema), sample_rows=output.sample_rows
        )
        summaries = chain.add(scan)
        gate = CheckRows(ranges, summaries, rows, True, data.manifest.label_columns)
        verdicts = gate.added_to(chain)
        fit = add_merge(chain, Merge(summaries))
        history = data.add_history(chain, summaries, rows, graph, target, runner.options.check)
        write = Write(summaries, graph, rows, ranges, output, is_new_data=True, history=history)
        pieces = chain.add(write)
        describe = Describe(
            ranges=ranges,
            fit=fit,
            graph=graph,
            pieces=pieces,
            verdicts=verdicts,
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
