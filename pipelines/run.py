"""A whole run: find the files, scan, fit, write, publish."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..schemas.errors import DataError, JobError, counted
from ..schemas.job import Job
from ..schemas.settings import TRAIN
from ..storage.locate import locate
from ..storage.location import Location
from ..storage.publishing import publishing
from ..storage.workspace import Workspace
from ..transforms.user_code.function import UserFunction, import_tft
from .launch import Launch
from .rows.ledger import Ledger
from .runners.options import RunnerOptions
from .runners.runner import Runner
from .sources import memory
from .sources.file_search import SourceFiles, find_files
from .stages.describe import Outcome, write_output
from .stages.extension import EarlierFit, moved_ids, with_known_values
from .stages.merge import Merge
from .stages.plan import Plan
from .stages.save_graph import save_graph
from .stages.scan import Scan, fitted_so_far
from .stages.stage import Stage

_SLOW_TO_CHECK_BYTES = 64 << 20


@contextlib.contextmanager
def _tensorflow_import(meanwhile: bool) -> Iterator[None]:
    """The import takes seconds on one core, while another can check the files."""
    with ThreadPoolExecutor(1) as pool:
        if meanwhile:
            pool.submit(importlib.import_module, "tensorflow")
        yield


@contextlib.contextmanager
def launched(
    job: Job, launch: Launch, target: Location, has_function: bool = False
) -> Iterator[tuple[Runner, SourceFiles, str]]:
    """A runner whose flags are checked, the job's files, and a local folder for the launcher."""
    with tempfile.TemporaryDirectory(prefix="skewless-") as scratch:
        options = RunnerOptions(launch.beam_args, scratch)
        options.check(source_places(job) if launch.data is None else [], target, has_function)
        found = (
            find_files(job.rows.reading, job.rows.splits, target)
            if launch.data is None
            else SourceFiles()
        )
        for file in found.files:
            if target.holds(file.location):
                raise JobError(
                    f"{target}: the output would replace the data in it. Choose another path."
                )
        yield Runner(options, launch.progress), found, scratch


def source_places(job: Job) -> list[Location]:
    paths = [
        *job.rows.reading.source.path,
        *(p for paths in (job.rows.splits.files or {}).values() for p in paths),
    ]
    return [locate(job.resolve(path)) for path in paths]


def start(job: Job, launch: Launch, found: SourceFiles, work: Workspace) -> Plan:
    """The first stage, with its files."""
    if launch.data is not None:
        split = None if job.rows.splits.divides_rows else TRAIN
        found.files = memory.spill(launch.data, job.rows.reading, work.root / "data", split)
    plan = Plan(work, job.rows.reading)
    plan.give(found.files)
    return plan


def checked_scan(scan: Scan, found: SourceFiles) -> Ledger:
    results = list(scan.results())
    ledger = Ledger.total(result.ledger for result in results)
    ledger.check(scan.job.rows.reading.source.max_rejects)
    if any(result.rows[TRAIN] for result in results):
        return ledger
    names = list(dict.fromkeys(file.name for file in found.files if file.split in (None, TRAIN)))
    place = f"{names[0]} and others" if len(names) > 1 else names[0] if names else memory.NAME
    others = sorted({split for result in results for split in result.rows})
    rest = f", the rest in {', '.join(others)}" if others else ""
    is_new_data = scan.kinds is not None
    problem = "there are no rows to use" if is_new_data else "the train split has no rows"
    raise DataError(
        f"{place}: {problem}: {counted(ledger.read, 'row')} read, {ledger.filtered.total():,} "
        f"filtered out, {ledger.rejected.total():,} rejected{rest}. "
        f"Check the data{' and source.where' if is_new_data else ', source.where and splits'}."
    )


def run_job(
    job: Job,
    target: Location,
    launch: Launch,
    function: UserFunction | None = None,
    extend: Location | None = None,
) -> None:
    if launch.data is not None and job.rows.splits.files is not None:
        raise JobError(
            f"{job.places['splits']}: splits.files can't divide data from Python. "
            "Use splits.column."
        )
    with (
        launched(job, launch, target, function is not None) as (runner, found, scratch),
        publishing(target, launch.overwrite) as publisher,
    ):
        work = publisher.work
        old = None if extend is None else EarlierFit.read(extend)
        steps, known = with_known_values(job, old, work.root / "known")
        job = dataclasses.replace(job, features=steps)
        if function is not None:
            import_tft()
            from .runners.analyze import check_function

            check_function(function, job)
        scans = max([1, *(step.scans for step in job.features.values())])
        stages: list[Stage[Any, Any]] = [start(job, launch, found, work)]
        for number in range(1, scans + 1):
            stages += [Scan(work, job, number), Merge(work, job, number, known)]
        with _tensorflow_import(meanwhile=sum(f.size for f in found.files) > _SLOW_TO_CHECK_BYTES):
            runner.run_stages(stages)
        ledger = checked_scan(Scan(work, job), found)
        launch.progress.update("Saving the graph", 0, None)
        features = save_graph(job, fitted_so_far(stages[0], scans), function, work, runner, scratch)
        launch.progress.update("Saving the graph", 1, 1)
        outcome = Outcome(job, job.document, job.schema, features, found, ledger)
        if old is not None:
            moved = moved_ids(old.features, features)
            outcome.extended = moved.ranges
            found.warnings += moved.warnings
        publisher.commit(write_output(outcome, work, runner))
