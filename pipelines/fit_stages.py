"""The stages from a job's ranges to its fitted values, which `run` and `preview` share."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from ..reports.statistics import profile_kinds
from ..runtime.checks.verdicts import Verdict
from ..schemas.errors import JobError, quoted
from ..schemas.graph import Fitting, Step, fittings, passes_before, salted, walk
from ..schemas.history.windows import from_values, table_of, window_values, with_windows
from ..schemas.job import Job
from ..sources.file_search import SourceFiles
from ..storage.locate import locate
from ..storage.location import Location
from ..storage.ownership import check_spared
from ..transforms.analyzers.survey import Survey
from ..transforms.extension import EarlierFit
from ..transforms.fitted import Fitted
from .progress import Progress
from .stages.check_rows import CheckRows
from .stages.graphs import Function, FunctionGraph, SaveFunction
from .stages.history.deal import Deal
from .stages.history.handing import Handed, History
from .stages.history.windows import ComputeWindows
from .stages.known_values import FitKnown
from .stages.merge import Fit, Merge, add_merge
from .stages.plan import Plan, Ranges
from .stages.scan import Scan
from .stages.sorting.regroup import Regroup
from .stages.stage import Artifact, Chain, Stage, pickled
from .stages.summaries import Summaries

if TYPE_CHECKING:
    from .runners.runner import Runner

Analysis = Callable[..., Stage[FunctionGraph]]
"""Makes the stage for a function whose analyzers need tf.Transform's pipeline."""


def with_known_values(
    job: Job, earlier: EarlierFit | None, chain: Chain, target: Location | None = None
) -> tuple[Job, dict[str, Artifact[Any]]]:
    """The job with new steps, and their known values by fit_key.

    Steps that are written alike get other keys if they start from other values.
    """
    plan, known = fittings(job.features.values()), dict[Step, Any]()

    @functools.cache
    def fits_of(feature: str) -> dict[str, Fitted]:
        return (
            earlier.fits_of(feature, walk([job.features[feature]])) if earlier and feature else {}
        )

    def input_file(path: str) -> Location:
        file = locate(job.resolve(path))
        if target:
            check_spared(target, [file])
        return file

    def salt_of(step: Step) -> str:
        fitting, fitted = plan[step.fit_key], fits_of(step.feature).get(step.key)
        try:
            if earlier and fitting.op.shared_fit() is not None and step.is_fitted:
                own = [fits_of(sharer.feature).get(sharer.key) for sharer in fitting.steps]
                fitted = earlier.shared_fit_of(fitting, own)
            known[step] = fitting.op.known_values(fitted, input_file)
        except JobError as error:
            place = f"{job.places['features']}: feature {quoted(step.feature)}"
            raise JobError(f"{place}: {error}") from None
        return "" if known[step] is None else hashlib.sha256(pickled(known[step])).hexdigest()

    features, new = salted(job.features, salt_of)
    by_key = {new[step].fit_key: values for step, values in known.items() if values is not None}
    lookups = {name: replace(table, step=new[table.step]) for name, table in job.lookups.items()}
    artifacts = {key: chain.given(key, values) for key, values in by_key.items()}
    events = {  # whose values are named by their steps' keys
        name: replace(table, spec=with_windows(table.spec, features.values()))
        for name, table in job.events.items()
    }
    return replace(job, features=features, lookups=lookups, events=events), artifacts


class FitStages(NamedTuple):
    summaries: Artifact[Summaries]
    """Of the first scan."""
    fit: Artifact[Fit]
    function: Artifact[FunctionGraph] | None
    history: History | None
    verdicts: Artifact[list[Verdict]]


def add_fitting(
    chain: Chain,
    job: Job,
    ranges: Artifact[Ranges],
    known: dict[str, Artifact[Any]],
    function: Function | None,
    analyze: Analysis | None,
    side_tables: Mapping[str, SourceFiles],
    events: dict[str, Artifact[Ranges]],
    *,
    for_output: bool = True,
) -> FitStages:
    """Only `for_output` does it profile the columns, pick a sample and compute the last windows."""
    survey = function.survey if function else Survey()
    rows, features = job.rows, job.features
    plan = fittings(features.values(), survey.phases)
    passes = max([survey.phases, *(each.scan or 0 for each in plan.values())])
    given = chain.given("function", function) if function else None
    surveyed = chain.given("survey", survey) if function else None

    fit = _fit_known(chain, job, plan, known, side_tables)
    summaries, saved = None, None
    history: History | None = None
    for number in range(1, passes + 1):
        handed = _add_windows(chain, job, plan, number, fit, history) if history else None
        history = history.then(handed) if history and handed else history
        describes = for_output and number == 1
        profiles = profile_kinds(job.schema, features, survey.column_uses()) if describes else {}
        scan = Scan(
            ranges=ranges,
            rows=rows,
            features=features,
            fittings=_on_rows(plan),
            profiles=profiles,
            number=number,
            fit=fit,
            first=summaries,
            function=saved,
            to_analyze=given if survey.in_phase(number) else None,
            has_function=function is not None,
            sample_rows=job.output.sample_rows if describes else 0,
            labels=job.label_steps,
            history=history,
            of_windows=handed,
        )
        scanned = chain.add(scan)
        if summaries is None:
            summaries = scanned
            verdicts = CheckRows(ranges, summaries, rows, only_reports=not for_output).added_to(
                chain
            )
            if job.events:
                dealt = chain.add(Deal(summaries, rows, job.events, events))
                history = History(chain.add(Regroup(dealt)))
        fit = add_merge(chain, Merge(scanned, plan, surveyed, features, known, earlier=fit))
        if given and number == survey.phases:
            saved = chain.add(
                analyze(ranges, rows) if analyze else SaveFunction(ranges, fit, given)
            )
    assert summaries and fit
    if (
        history
        and for_output
        and (last := _add_windows(chain, job, plan, passes + 1, fit, history))
    ):
        history = history.then(last)
    return FitStages(summaries, fit, saved, history, verdicts)


def _on_rows(plan: Mapping[str, Fitting]) -> dict[str, Fitting]:
    """With the steps that a scan observes: those after any window, on its values."""
    steps = {step.key: step for each in plan.values() for step in each.steps if each.scan}
    new = from_values({key: step for key, step in steps.items() if not step.is_windowed})
    return {
        key: replace(each, steps=tuple(new[step.key] for step in each.steps if step.key in new))
        for key, each in plan.items()
    }


def _add_windows(
    chain: Chain,
    job: Job,
    plan: Mapping[str, Fitting],
    number: int,
    fit: Artifact[Fit] | None,
    history: History,
) -> Artifact[Handed] | None:
    """Before this pass: the window values that the fit so far allows, and what the pass fits."""
    values = window_values(job.features.values())
    rounds = {value: passes_before(value, plan) + 1 for value in values}
    last_rounds = {
        table_of(value).name: rounds[value] for value in sorted(values, key=rounds.__getitem__)
    }
    fitted_now = (each for each in plan.values() if each.scan == number)
    stage = ComputeWindows(
        dealt=history.dealt,
        fit=fit,
        values=[value for value in values if rounds[value] == number],
        to_fit=[
            (position, step)
            for position, each in enumerate(fitted_now)
            for step in {s.inputs[0].key: s for s in each.steps if s.is_windowed}.values()
        ],
        marked=[name for name, last in last_rounds.items() if last == number],
        features=job.features,
    )
    return chain.add(Regroup(chain.add(stage))) if stage.values or stage.to_fit else None


def plan_events(
    chain: Chain,
    job: Job,
    files: Artifact[SourceFiles],
    ranges: Artifact[Ranges],
    side_tables: Mapping[str, SourceFiles],
) -> dict[str, Artifact[Ranges]]:
    """The source's own rows are events even in the files that its `where` rules out."""
    planned = {}
    if job.rows.where and any(table.spec.is_own for table in job.events.values()):
        ranges = chain.add(Plan(files, job.rows.reading))
    for number, (name, table) in enumerate(job.events.items()):
        planned[name] = ranges
        if not table.spec.is_own:
            found = chain.given(f"events-{number}", side_tables[name])
            planned[name] = chain.add(Plan(found, table.rows.reading, table.rows.where))
    return planned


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
        tables[name] = table, chain.add(Plan(found, table.rows.reading, table.rows.where))
    return chain.add(FitKnown(plan, without_rows, tables)) if without_rows or tables else None


def through_beam(
    function: Function, runner: Runner, target: Location, progress: Progress
) -> Analysis:
    from .runners.analyze import Analyze

    runner.options.check_shared_temp(target)
    if function.survey.beam_note:
        progress.note(function.survey.beam_note)
    return functools.partial(Analyze, function=function, runner=runner)


def local_analysis(function: Function | None, target: Location, scratch: str) -> Analysis | None:
    if not (function and function.survey.uses_beam):
        return None
    from .runners.options import RunnerOptions
    from .runners.runner import Runner

    silent = Progress()
    return through_beam(function, Runner(RunnerOptions((), scratch), silent), target, silent)
