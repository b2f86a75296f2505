"""A whole run inside a user's pipeline: spill the rows, run the stages, remove the workspace."""

from __future__ import annotations

import contextlib
import logging
import weakref
from collections.abc import Mapping
from typing import Any

import apache_beam as beam

from ...schemas.errors import JobError
from ...schemas.job import Job
from ...storage.clients import use_flags
from ...storage.locate import Path, locate
from ...storage.location import Location, os_errors_explained
from ...storage.outputs import OutputFiles
from ...storage.publishing import publishing
from ...storage.workspace import Workspace
from ...transforms.user_code.plugins import plugin_errors_explained
from ..checked_job import CheckedJob
from ..launch import lookup_files
from ..run import add_stages
from ..runners.chain import RunStages
from ..stages.extension import EarlierFit
from ..stages.save_function import Function
from ..stages.stage import Chain
from .host import check_input, use_store_flags
from .spill import Spill

_targets: weakref.WeakKeyDictionary[beam.Pipeline, list[Location]] = weakref.WeakKeyDictionary()


def run_on(
    rows: beam.PCollection,
    given: Path | Mapping[str, Any],
    output: Path | None,
    overwrite: bool,
    extend: Path | OutputFiles | None,
) -> beam.PCollection:
    """Checks the job and opens the workspace now. The rest happens when the pipeline runs."""
    check_input(rows, "Run", "run")
    if not rows.is_bounded:
        raise JobError(
            "skewless.beam.Run got an unbounded PCollection, but a fit needs all of its rows. Give "
            "it a bounded one. For a stream, fit first, and then use skewless.beam.Apply."
        )
    flags = use_store_flags(rows.pipeline)
    checked = CheckedJob.of(given, has_data=True)
    target, others = checked.target(output, overwrite), _targets.setdefault(rows.pipeline, [])
    _check_apart(target, others)
    with os_errors_explained(), plugin_errors_explained():
        job, function = checked.traced(logging.getLogger("skewless").warning)
        _check_analyzers(job, function)
        if not isinstance(extend, OutputFiles | None):
            extend = OutputFiles(locate(extend))
        earlier = EarlierFit.of(extend) if extend else None
        lookups = lookup_files(job, target)
        with publishing(target, overwrite) as publisher:
            chain, spill = Chain(publisher.work), Spill(publisher.work, job.rows, flags)
            with extend.unchanged() if extend else contextlib.nullcontext():
                add_stages(chain, job, spill.files, publisher, earlier, function, None, lookups)
            done = (
                spill.of(rows)
                | "Stages" >> RunStages(chain.stages, flags)
                # Apart from the last stage, which needs the workspace if it is tried again.
                | "Published" >> beam.Reshuffle()
                | "Clean up" >> beam.Map(_clean_up, publisher.work, flags, target.path)
            )
            publisher.hand_over()
    others.append(target)
    return done


def _clean_up(_: Any, work: Workspace, store_flags: dict[str, Any], path: str) -> str:
    use_flags(store_flags)
    with contextlib.suppress(OSError):  # the output is whole, and the next run clears the rest
        work.remove()
    return path


def _check_apart(target: Location, others: list[Location]) -> None:
    place = target.resolved()
    for other in (other.resolved() for other in others):
        if place.holds(other) or other.holds(place):
            raise JobError(
                f"{target}: another Run in this pipeline writes to {other}. Give each an output "
                "of its own, with neither inside the other."
            )


def _check_analyzers(job: Job, function: Function | None) -> None:
    if function and function.survey.uses_beam:
        cause = function.survey.beam_note or "The job has `analyzers: beam`."
        raise JobError(
            f"{job.places['preprocessing_fn']}: {cause} That takes a pipeline of its own, which "
            "skewless.beam.Run can't start. Write the rows to files, and use `skewless run`."
        )
