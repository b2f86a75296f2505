"""`drift`: compares new raw data with the train split of a fit, and holds it to the checks."""

import contextlib
import uuid
from collections.abc import Iterator
from dataclasses import replace

from ...reports.drift import Drift, measure_drift
from ...reports.html import drift_report, is_drift_report
from ...reports.sharing import shareable_split
from ...reports.statistics import SplitStatistics
from ...runtime.checks.verdicts import Verdict, failure_of
from ...runtime.history.named import require_all
from ...runtime.reading import is_ruled_out
from ...schemas.conditions import Condition
from ...schemas.errors import warn
from ...schemas.job import RowSettings
from ...schemas.manifest import Manifest
from ...schemas.settings import TRAIN
from ...serving.request_log import LOG_NAME
from ...sources.file_search import SourceFiles
from ...sources.names import folded
from ...sources.tables.partitions import numbered_columns
from ...storage.locate import locate
from ...storage.location import Location
from ...storage.nesting import check_outside
from ...storage.ownership import check_replaceable
from ...storage.workspace import Workspace
from ..launch import Launch
from ..stages.check_rows import CheckRows
from ..stages.merge import Merge, add_merge
from ..stages.plan import Plan
from ..stages.scan import Scan
from ..stages.stage import Chain
from ..stages.write.featurizing import CountUsage
from . import NewData
from .logged import measure_log


def drift_from(data: NewData, report: Location | None, launch: Launch) -> Drift:
    """A failed check raises CheckFailed, once the report is written."""
    name = f".skewless-drift-{uuid.uuid4().hex[:8]}"
    beside = replace(data.root, path=data.root.path + name)
    with launch.started(data.job.rows, beside) as (runner, found):
        if report is not None:
            check_outside(report, may_adjoin=True)
            check_replaceable(report, "a drift report", is_drift_report)
        if any(LOG_NAME.match(file.location.name) for file in found.files):
            new, rejected, of_log = measure_log(data, found.files, launch)
            return _judged(data, data.manifest, new, rejected, of_log, report)
        require_all(data.manifest.events, data.events)
        temp = runner.options.scratch if runner.options.is_local else runner.options.temp_location
        with _temporary_workspace(locate(temp) / name if temp else beside) as work:
            chain, rows = Chain(work), _with_optional_columns(data.rows(launch, found, work))
            partitions = numbered_columns({file.partition for file in found.files}, data.job.schema)
            manifest = replace(data.manifest, partitions=(*data.manifest.partitions, *partitions))
            if "where" not in data.source:
                rows = replace(rows, where=_for_later_data(rows, manifest, found))
            graph = data.graph(rows, chain)

            ranges = chain.add(Plan(launch.files(found, rows, chain), rows.reading, rows.where))
            summaries = chain.add(Scan(ranges, rows, profiles=data.profiles(rows.schema)))
            gate = CheckRows(ranges, summaries, rows, is_new_data=True, only_reports=True)
            verdicts = gate.added_to(chain)
            fit = add_merge(chain, Merge(summaries))
            history = data.add_history(chain, summaries, rows, graph, beside, runner.options.check)
            usage = chain.add(CountUsage(summaries, graph, rows, history=history))
            runner.run(chain)

            new = usage.load() | {"columns": fit.load().profiles[TRAIN]}
            rejected = summaries.load().ledger.load().rejected.total()
            warnings = history.dealt.load().warnings if history else []
            drift = _judged(data, manifest, new, rejected, verdicts.load(), report)
    for warning in warnings:
        warn(warning)
    data.warn_of_absent_columns(rows)
    return drift


def _judged(
    data: NewData,
    manifest: Manifest,
    new: SplitStatistics,
    rejected: int,
    verdicts: list[Verdict],
    report: Location | None,
) -> Drift:
    checks = tuple(verdict.result for verdict in verdicts)
    manifest = replace(manifest, job_name=data.job_name, checks=checks)
    drift = measure_drift(manifest, data.reference, shareable_split(new, manifest), data.job.drift)
    drift = replace(drift, rejected=rejected, checks=checks)
    if report is not None:
        report.make_parents()
        report.resolved().write(drift_report(manifest, drift).encode(errors="backslashreplace"))
    if failure := failure_of(verdicts, drift.causes):
        failure.details |= {"drifted": drift.drifted, "causes": drift.causes}
        raise failure
    return drift


def _for_later_data(
    rows: RowSettings, manifest: Manifest, found: SourceFiles
) -> tuple[Condition, ...]:
    """The job's `where`, without the window of days that it was fitted on.

    A test of a named partition, such as country == KR, stays if any of the files pass it.
    """
    time = ((manifest.job.get("splits") or {}).get("time") or {}).get("column")
    partitions, free = {file.partition for file in found.files}, set(manifest.partitions)

    def is_dropped(column: str, operator: str) -> bool:
        return column in free or (column == time and operator in ("<", "<=", "==", "in"))

    where = tuple(filter(None, (condition.without(is_dropped) for condition in rows.where)))
    if partitions and all(is_ruled_out(own, where, rows.reading) for own in partitions):
        keys = {folded(key) for own in partitions for key, _ in own}
        free |= {name for name in rows.schema if folded(name) in keys}
    return tuple(filter(None, (condition.without(is_dropped) for condition in where)))


def _with_optional_columns(rows: RowSettings) -> RowSettings:
    """A value that has gone missing is drift to measure, not a row to reject.

    But the graph would take it for 0, which may fail a check that the graph holds.
    """
    checked = {name for check in rows.checks if check.rejects for name in check.columns}
    optional = {
        name: replace(kind, optional=True)
        for name, kind in rows.schema.items()
        if kind.base != "image" and not kind.depth and name not in checked
    }
    return replace(rows, reading=rows.reading.with_schema(rows.schema | optional))


@contextlib.contextmanager
def _temporary_workspace(folder: Location) -> Iterator[Workspace]:
    work = Workspace(folder)
    try:
        work.open()
        yield work
    finally:
        folder.remove()
