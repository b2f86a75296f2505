"""`run`: fits a job, and writes its output."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ..reports.profile import profile_kinds
from ..schemas.errors import JobError
from ..schemas.fitting import Fitting, fittings
from ..schemas.graph import ops_of
from ..schemas.job import Job
from ..storage.locate import Path, locate
from ..storage.location import Location
from ..storage.outputs import OutputFiles
from ..storage.publishing import publishing
from ..storage.publishing.publisher import Publisher
from ..transforms.analyzers.survey import Survey
from ..transforms.ops.registry import is_built_in
from ..transforms.user_code.function import UserFunction
from ..transforms.user_code.plugins import Plugin, plugin_errors_explained
from .checked_job import CheckedJob
from .launch import Launch, lookup_files
from .runners import installation
from .sources.file_search import SourceFiles
from .stages.check_rows import CheckRows
from .stages.describe import Describe
from .stages.extension import CompareIds, EarlierFit, with_known_values
from .stages.known_values import FitKnown
from .stages.merge import Fit, Merge, add_merge
from .stages.plan import add_plan
from .stages.publish import add_publishing
from .stages.resume import claim
from .stages.save_function import Function, FunctionGraph, SaveFunction
from .stages.save_graph import Roles, SaveGraph
from .stages.scan import Scan
from .stages.shards.assemble import add_shards
from .stages.stage import Artifact, Chain, Stage
from .stages.write import Write

if TYPE_CHECKING:
    from .runners.runner import Runner


def add_stages(
    chain: Chain,
    job: Job,
    files: Artifact[SourceFiles],
    publisher: Publisher,
    earlier: EarlierFit | None = None,
    function: Function | None = None,
    analyze: Callable[..., Stage[FunctionGraph]] | None = None,
    side_tables: Mapping[str, SourceFiles] | None = None,
) -> None:
    """`analyze` makes the stage for a function whose analyzers need tf.Transform's pipeline."""
    job, known = with_known_values(job, earlier, chain)
    survey = function.survey if function else Survey()
    rows, features = job.rows, job.features
    plan = fittings(features.values(), survey.phases)
    passes = max([survey.phases, *(each.scan or 0 for each in plan.values())])
    given = chain.given("function", function) if function else None
    surveyed = chain.given("survey", survey) if function else None

    fit = _fit_known(chain, job, plan, known, side_tables or {})
    ranges = add_plan(chain, files, rows.reading, rows.where)
    summaries, saved = None, None
    for number in range(1, passes + 1):
        profiles = {} if summaries else profile_kinds(job.schema, features, survey.column_uses())
        to_analyze = given if survey.in_phase(number) else None
        sample_rows = 0 if summaries else job.output.sample_rows
        earlier_passes = (fit, summaries, saved, to_analyze)
        scanned = chain.add(
            Scan(
                *(ranges, rows, features, plan, profiles, number, *earlier_passes),
                has_function=function is not None,
                sample_rows=sample_rows,
            )
        )
        if summaries is None:
            summaries = scanned
            chain.add(CheckRows(ranges, summaries, rows))
        fit = add_merge(chain, Merge(scanned, plan, surveyed, features, known, fit))
        if given and number == survey.phases:
            saved = chain.add(
                analyze(ranges, rows) if analyze else SaveFunction(ranges, fit, given)
            )
    assert summaries and fit
    roles = Roles(job.labels, job.weight, job.keys)
    lookups = {name: table.step for name, table in job.lookups.items()}
    record = job.output.record, rows.reading.limits.record_width
    graph = chain.add(SaveGraph(ranges, fit, job.schema, features, roles, lookups, saved, *record))
    moved = None
    if earlier:
        moved = chain.add(CompareIds(graph, chain.given("earlier", earlier), list(features)))
    pieces = chain.add(Write(ranges, summaries, graph, rows, job.output))
    shards = add_shards(chain, pieces, job.output, rows.splits.seed)
    manifest = chain.add(
        Describe(ranges, fit, graph, pieces, shards, job.document, job.output, job.drift, moved)
    )
    add_publishing(chain, manifest, publisher)


def _fit_known(
    chain: Chain,
    job: Job,
    plan: dict[str, Fitting],
    known: Mapping[str, Artifact[Any]],
    files: Mapping[str, SourceFiles],
) -> Artifact[Fit] | None:
    without_rows = {key: values for key, values in known.items() if plan[key].scan is None}
    tables = {}
    for number, (name, table) in enumerate(job.lookups.items()):
        found = chain.given(f"lookup-{number}", files[name])
        tables[name] = table, add_plan(chain, found, table.rows.reading, table.rows.where)
    return chain.add(FitKnown(plan, without_rows, tables)) if without_rows or tables else None


def run_job(
    given: Path | Mapping[str, Any],
    output: Path | None,
    extend: Path | OutputFiles | None,
    launch: Launch,
) -> tuple[str, list[Plugin]]:
    """Returns the output's path, and its ops from plug-ins. The job is checked first of all."""
    checked = CheckedJob.of(given, output, launch.overwrite, launch.data is not None)
    given, job, function, target = checked.given, checked.job, checked.function, checked.target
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
        earlier, analyze = EarlierFit.of(extend) if extend else None, None
        job, traced = checked.traced(launch.progress.note)
        if traced and traced.survey.uses_beam:
            analyze = _through_beam(traced, runner, target, launch)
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


def _through_beam(
    function: Function, runner: Runner, target: Location, launch: Launch
) -> Callable[..., Stage[FunctionGraph]]:
    from .runners.analyze import Analyze

    runner.options.check_shared_temp(target)
    if function.survey.beam_note:
        launch.progress.note(function.survey.beam_note)
    return functools.partial(Analyze, function=function, runner=runner)


def _has_objects(given: Path | Mapping[str, Any], function: UserFunction | None) -> bool:
    """Whether it has code that is in no file of its own."""
    plugins = given.get("plugins") or () if isinstance(given, Mapping) else ()
    return bool(function and function.given) or any(isinstance(own, type) for own in plugins)
