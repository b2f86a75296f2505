"""`drift`: compares new raw data with the train split of a fitted output."""

import contextlib
import uuid
from collections.abc import Iterator
from dataclasses import replace

from ..reports.drift import Drift, measure_drift
from ..reports.html import drift_report
from ..schemas.job import RowSettings
from ..schemas.settings import TRAIN
from ..storage.locate import locate
from ..storage.location import Location
from ..storage.nesting import check_outside
from ..storage.workspace import Workspace
from .launch import Launch
from .new_data import NewData
from .stages.merge import Merge, add_merge
from .stages.plan import add_plan
from .stages.scan import CheckRows, Scan
from .stages.stage import Chain
from .stages.write import CountIds


def drift_from(data: NewData, report: Location | None, launch: Launch) -> Drift:
    name = f".skewless-drift-{uuid.uuid4().hex[:8]}"
    beside = replace(data.root, path=data.root.path + name)
    with launch.started(data.job.rows, beside) as (runner, found):
        if report is not None:
            check_outside(report, may_adjoin=True)
        temp = runner.options.scratch if runner.options.is_local else runner.options.temp_location
        with _temporary_workspace(locate(temp) / name if temp else beside) as work:
            chain, rows = Chain(work), _with_optional_columns(data.rows(launch, found, work))
            graph = data.graph(rows, chain)

            ranges = add_plan(chain, launch.files(found, rows, chain), rows.reading, rows.where)
            summaries = chain.add(Scan(ranges, rows, profiles=data.profiles(rows)))
            chain.add(CheckRows(ranges, summaries, rows, is_new_data=True))
            fit = add_merge(chain, Merge(summaries))
            usage = chain.add(CountIds(summaries, graph, rows))
            runner.run(chain)

            new = replace(usage.load(), columns=fit.load().profiles).of(TRAIN)
            thresholds = data.job.drift.ignoring(data.manifest.key_columns)
            drift = measure_drift(data.reference, new, graph.load().features, thresholds)
            rejected = summaries.load().ledger.load().rejected.total()
            types = {name: column.type for name, column in data.manifest.columns.items()}
            drift = replace(drift, rejected=rejected, types=types)
        if report is not None:
            report.make_parents()
            report.write(drift_report(data.manifest, drift).encode(errors="backslashreplace"))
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
