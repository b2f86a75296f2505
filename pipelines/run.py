"""`run`: fits a job, and writes its output."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from ..schemas.errors import JobError
from ..schemas.graph import ops_of
from ..schemas.job import Job
from ..sources.file_search import SourceFiles
from ..storage.locate import Path, locate
from ..storage.outputs import OutputFiles
from ..storage.publishing import Publisher, publishing
from ..transforms.extension import EarlierFit
from ..transforms.ops.registry import is_built_in
from ..transforms.user_code.function import UserFunction
from ..transforms.user_code.plugins import Plugin, plugin_errors_explained
from .checked_job import CheckedJob
from .fit_stages import Analysis, add_fitting, through_beam, with_known_values
from .launch import Launch, lookup_files
from .resume import claim
from .runners import installation
from .stages.describe import CompareIds, Describe
from .stages.graphs import Function, Roles, SaveGraph
from .stages.plan import add_plan
from .stages.publish import add_publishing
from .stages.shards import add_shards
from .stages.stage import Artifact, Chain
from .stages.write import Write


def add_stages(
    chain: Chain,
    job: Job,
    files: Artifact[SourceFiles],
    publisher: Publisher,
    earlier: EarlierFit | None,
    function: Function | None,
    analyze: Analysis | None,
    side_tables: Mapping[str, SourceFiles],
) -> None:
    job, known = with_known_values(job, earlier, chain)
    rows = job.rows
    ranges = add_plan(chain, files, rows.reading, rows.where)
    summaries, fit, saved = add_fitting(chain, job, ranges, known, function, analyze, side_tables)
    save_graph = SaveGraph(
        ranges=ranges,
        fit=fit,
        schema=job.schema,
        features=job.features,
        roles=Roles(job.labels, job.weight, job.keys),
        lookups={name: table.step for name, table in job.lookups.items()},
        function=saved,
        record=job.output.record,
        width_limit=rows.reading.limits.record_width,
    )
    graph = chain.add(save_graph)
    moved = None
    if earlier:
        moved = chain.add(CompareIds(graph, chain.given("earlier", earlier), list(job.features)))
    pieces = chain.add(Write(ranges, summaries, graph, rows, job.output))
    describe = Describe(
        ranges=ranges,
        fit=fit,
        graph=graph,
        pieces=pieces,
        shards=add_shards(chain, pieces, job.output, rows.splits.seed),
        document=job.document,
        settings=job.output,
        thresholds=job.drift,
        moved=moved,
    )
    add_publishing(chain, chain.add(describe), publisher)


def run_job(
    given: Path | Mapping[str, Any],
    output: Path | None,
    extend: Path | OutputFiles | None,
    launch: Launch,
) -> tuple[str, list[Plugin]]:
    """Returns the output's path, and its ops from plug-ins. The job is checked first of all."""
    checked = CheckedJob.of(given, launch.data is not None)
    given = checked.given
    job = checked.job
    function = checked.function
    target = checked.target(output, launch.overwrite)
    can_resume = launch.data is None and not _has_objects(given, function)
    if launch.resume and not can_resume:
        raise JobError(
            "resume can't tell whether data, a function or an op that is given from Python has "
            "changed. Put it in a file, or run without resume."
        )
    with (
        launch.started(job.rows, target, function is not None) as (runner, found),
        publishing(target, launch.overwrite, resume=launch.resume) as publisher,
        plugin_errors_explained(),
    ):
        if not isinstance(extend, OutputFiles | None):
            extend = OutputFiles(locate(extend))
        earlier = EarlierFit.of(extend) if extend else None
        analyze = None
        job, traced = checked.traced(launch.progress.note)
        if traced and traced.survey.uses_beam:
            analyze = through_beam(traced, runner, target, launch.progress)
        chain = Chain(publisher.work)
        files = launch.files(found, job.rows, chain)
        with extend.unchanged() if extend else contextlib.nullcontext():
            lookups = lookup_files(job, target, runner.options.check)
            add_stages(chain, job, files, publisher, earlier, traced, analyze, lookups)
        read = [file for own in (found, *lookups.values()) for file in own.files]
        if can_resume and claim(chain, job, read, function, earlier, installation.describe()):
            launch.progress.note("Resuming an earlier try: its finished tasks are not done again.")
        runner.run(chain)
    classes = {type(op) for _, op in ops_of(*job.features.values())}
    return target.path, [cls for cls in classes if not is_built_in(cls)]


def _has_objects(given: Path | Mapping[str, Any], function: UserFunction | None) -> bool:
    """Whether it has code that is in no file of its own."""
    plugins = given.get("plugins") or () if isinstance(given, Mapping) else ()
    return bool(function and function.given) or any(isinstance(own, type) for own in plugins)
