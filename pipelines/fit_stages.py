"""The stages from a job's ranges to its fitted values, which `run` and `preview` share."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..reports.statistics import profile_kinds
from ..schemas.errors import JobError, quoted
from ..schemas.graph import Fitting, Step, fittings, salted, walk
from ..schemas.job import Job
from ..sources.file_search import SourceFiles
from ..storage.locate import locate
from ..storage.location import Location
from ..storage.ownership import check_spared
from ..transforms.analyzers.survey import Survey
from ..transforms.extension import EarlierFit
from ..transforms.fitted import Fitted
from .progress import Progress
from .stages.graphs import Function, FunctionGraph, SaveFunction
from .stages.known_values import FitKnown
from .stages.merge import Fit, Merge, add_merge
from .stages.plan import Plan, Ranges
from .stages.scan import CheckRows, Scan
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
    return replace(job, features=features, lookups=lookups), artifacts


def add_fitting(
    chain: Chain,
    job: Job,
    ranges: Artifact[Ranges],
    known: dict[str, Artifact[Any]],
    function: Function | None,
    analyze: Analysis | None,
    side_tables: Mapping[str, SourceFiles],
    *,
    for_output: bool = True,
) -> tuple[Artifact[Summaries], Artifact[Fit], Artifact[FunctionGraph] | None]:
    """The first scan's summaries, the fit, and the fitted function.

    Only `for_output` does it profile the columns and pick a sample.
    """
    survey = function.survey if function else Survey()
    rows, features = job.rows, job.features
    plan = fittings(features.values(), survey.phases)
    passes = max([survey.phases, *(each.scan or 0 for each in plan.values())])
    given = chain.given("function", function) if function else None
    surveyed = chain.given("survey", survey) if function else None

    fit = _fit_known(chain, job, plan, known, side_tables)
    summaries, saved = None, None
    for number in range(1, passes + 1):
        describes = for_output and number == 1
        profiles = profile_kinds(job.schema, features, survey.column_uses()) if describes else {}
        scan = Scan(
            ranges=ranges,
            rows=rows,
            features=features,
            fittings=plan,
            profiles=profiles,
            number=number,
            fit=fit,
            first=summaries,
            function=saved,
            to_analyze=given if survey.in_phase(number) else None,
            has_function=function is not None,
            sample_rows=job.output.sample_rows if describes else 0,
            labels=job.label_steps,
        )
        scanned = chain.add(scan)
        if summaries is None:
            summaries = scanned
            chain.add(CheckRows(ranges, summaries, rows))
        fit = add_merge(chain, Merge(scanned, plan, surveyed, features, known, earlier=fit))
        if given and number == survey.phases:
            saved = chain.add(
                analyze(ranges, rows) if analyze else SaveFunction(ranges, fit, given)
            )
    assert summaries and fit
    return summaries, fit, saved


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
