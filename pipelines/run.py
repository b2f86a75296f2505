"""`run`: fits a job and writes its output, or resumes an earlier try if nothing has changed."""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from ..reports.flow import flow_of
from ..schemas.errors import JobError, argument
from ..schemas.graph import ops_of
from ..schemas.job import Job
from ..schemas.job_file.changes import Change
from ..sources.base import SourceFile
from ..sources.file_search import SourceFiles
from ..storage.locate import Path, locate
from ..storage.location import Location, stamps_of
from ..storage.outputs import OutputFiles
from ..storage.ownership import check_spared
from ..storage.publishing import Publisher, publishing
from ..transforms.analyzers.survey import Survey
from ..transforms.extension import EarlierFit
from ..transforms.ops.registry import is_built_in
from ..transforms.user_code.function import UserFunction
from ..transforms.user_code.modules import imported
from ..transforms.user_code.plugins import Plugin, plugin_errors_explained
from .checked_job import CheckedJob
from .fit_stages import Analysis, add_fitting, plan_events, through_beam, with_known_values
from .launch import Launch, side_files
from .runners import installation
from .stages.describe import CompareIds, Describe
from .stages.graphs import Function, Roles, SaveGraph
from .stages.plan import Plan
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
    job_name: str,
) -> None:
    check_spared(publisher.target, [locate(job.schema_file)] if job.schema_file else [])
    job, known = with_known_values(job, earlier, chain, publisher.target)
    survey = function.survey if function else Survey()
    job = job.with_hashed(survey.hashed, survey.shown)
    rows = job.rows
    ranges = chain.add(Plan(files, rows.reading, rows.where, (rows, job.op_columns)))
    events = plan_events(chain, job, files, ranges, side_tables)
    summaries, fit, saved, history, verdicts = add_fitting(
        chain, job, ranges, known, function, analyze, side_tables, events
    )
    dealt = history.dealt if history else None
    save_graph = SaveGraph(
        ranges=ranges,
        summaries=summaries,
        fit=fit,
        features=job.features,
        roles=Roles(job.labels, job.weight, job.keys),
        lookups={name: table.step for name, table in job.lookups.items()},
        function=saved,
        record=job.output.record,
        width_limit=rows.reading.limits.record_width,
        dealt=dealt,
        rejecting=[check for check in rows.checks if check.rejects],
    )
    graph = chain.add(save_graph)
    moved = None
    if earlier:
        moved = chain.add(CompareIds(graph, chain.given("earlier", earlier), list(job.features)))
    pieces = chain.add(Write(summaries, graph, rows, ranges, job.output, history=history))
    describe = Describe(
        ranges=ranges,
        fit=fit,
        graph=graph,
        pieces=pieces,
        verdicts=verdicts,
        shards=add_shards(chain, pieces, job.output, rows),
        document=job.document,
        settings=job.output,
        thresholds=job.drift,
        hashed=rows.hashed,
        job_name=job_name,
        flow=flow_of(job.features),
        moved=moved,
        target=publisher.target,
        dealt=dealt,
    )
    add_publishing(chain, chain.add(describe), publisher)


def run_job(
    given: Path | Mapping[str, Any],
    output: Path | None,
    extend: Path | OutputFiles | None,
    launch: Launch,
    changes: Sequence[Change],
) -> tuple[str, list[Plugin]]:
    """Returns the output's path, and its ops from plug-ins. The job is checked first of all."""
    checked = CheckedJob.of(given, launch.data is not None, changes)
    job = checked.job
    function = checked.function
    target = checked.target(output, launch.overwrite)
    can_resume = launch.data is None and not _has_objects(checked.given, function)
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
            tables = side_files(job, target, runner.options.check)
            name = checked.name(target)
            add_stages(chain, job, files, publisher, earlier, traced, analyze, tables, name)
        read = [file for own in (found, *tables.values()) for file in own.files]
        if can_resume and _claim(chain, job, read, function, earlier):
            launch.progress.note("Resuming an earlier try: its finished tasks are not done again.")
        runner.run(chain)
    classes = {type(op) for _, op in ops_of(*job.features.values())}
    return target.path, [cls for cls in classes if not is_built_in(cls)]


def _has_objects(given: Path | Mapping[str, Any], function: UserFunction | None) -> bool:
    """Whether it has code that is in no file of its own."""
    plugins = given.get("plugins") or () if isinstance(given, Mapping) else ()
    return bool(function and function.given) or any(isinstance(own, type) for own in plugins)


def _claim(
    chain: Chain,
    job: Job,
    files: list[SourceFile],
    function: UserFunction | None,
    earlier: EarlierFit | None,
) -> bool:
    """Whether the workspace has the work of an earlier try. Any other work there is refused."""
    code = (sorted(function.sources.values()), function.inputs) if function else None
    # An op's own file, such as a vocabulary's, is hashed into the name of what is given.
    shape = (chain.work.root.path, chain.given_names, [stage.name for stage in chain.stages])
    installed = installation.describe()
    now: dict[str, Any] = {
        # Another try may have another runner.
        "installed": {k: v for k, v in installed.items() if k not in ("dask", "distributed")},
        "job": _digest(job.document, code, _plugin_sources(job), earlier and earlier.fits),
        "data": _stamps(files),
        "stages": _digest(shape),
    }
    if (before := chain.work.claim(now)) and (cause := _difference(before, now)):
        raise JobError(
            f"{chain.work.root}: this unfinished run can't be resumed, as {cause}. "
            f"Run without {argument('--resume', 'resume=True')} to start over."
        )
    return before is not None


def _difference(before: dict[str, Any], now: dict[str, Any]) -> str | None:
    for name, version in now["installed"].items():
        if (was := before.get("installed", {}).get(name)) != version:
            return f"it had another version of {name}: {was!s:.12}, not {version:.12}"
    if before["job"] != now["job"]:
        return (
            "it was of another job: the job file, a value set in it, its code or the output to "
            "extend has changed"
        )
    for name in (*now["data"], *before["data"]):
        if (was := before["data"].get(name)) != now["data"].get(name):
            what = "is new" if not was else "has changed" if name in now["data"] else "is gone"
            return f"it read other data: {name} {what}"
    if before["stages"] != now["stages"]:
        return "it was of another job: a file that an op reads has changed, or the output has moved"
    return None


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _plugin_sources(job: Job) -> list[bytes]:
    sources: dict[str, bytes] = {}
    names = job.document.get("plugins") or []
    paths = [job.resolve(name) for name in ([names] if isinstance(names, str) else names)]
    with imported(paths, job.resolve("."), sources):
        pass
    return sorted(sources.values())


def _stamps(files: list[SourceFile]) -> dict[str, str]:
    """By path, or by name for data that is no file."""
    members: dict[Location, list[Location]] = {}
    for file in (file for file in files if file.version is None):
        members.setdefault(file.location, []).extend(
            file.location / m for m in file.members or [""]
        )
    found = stamps_of(member for own in members.values() for member in own)
    return {file.name: file.version for file in files if file.version is not None} | {
        location.path: _digest([(member.path, found.get(member.path)) for member in own])
        for location, own in members.items()
    }
