"""What is checked of a job before any data is read, whoever starts its pipeline."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any, Self

from ..schemas.errors import JobError, argument, first_line_of, printable
from ..schemas.graph import least_widths
from ..schemas.job import Job
from ..schemas.job_file.changes import Change
from ..schemas.job_file.events import with_labels
from ..schemas.lazy import import_tft
from ..storage.disk import LocalPath
from ..storage.locate import Path, locate
from ..storage.location import Location, os_errors_explained
from ..storage.nesting import check_outside
from ..storage.publishing import check_target
from ..transforms.evaluation import refuse_if_too_wide
from ..transforms.user_code.first_trace import check_names, first_trace, unusual_inputs
from ..transforms.user_code.function import UserFunction, find_module
from .jobs import load_job
from .stages.graphs import Function
from .stages.stage import pickled


@dataclass(frozen=True)
class CheckedJob:
    """A job with its function, checked as far as is possible without TensorFlow."""

    given: Path | Mapping[str, Any]
    job: Job
    function: UserFunction | None
    changes: Sequence[Change]

    @classmethod
    def of(cls, given: Path | Mapping[str, Any], has_data: bool, changes: Sequence[Change]) -> Self:
        """With `has_data`, rows from Python take the place of the job's files."""
        given, function = _with_function_named(given)
        job = load_job(given, changes=changes)
        is_replaced = any(change.path == ("preprocessing_fn",) for change in changes)
        function = _function_of(job, None if is_replaced else function)
        if job.document.get("plugins"):
            _check_ops_can_be_sent(job)
        if has_data and job.rows.splits.files is not None:
            raise JobError(
                f"{job.rows.place}: splits.files can't divide data from Python. Use splits.column."
            )
        return cls(given, job, function, changes)

    def changed(self, more: Sequence[Change]) -> Self:
        changes = [*self.changes, *more]
        return replace(self, job=load_job(self.given, changes=changes), changes=changes)

    def target(self, output: Path | None, overwrite: bool) -> Location:
        """Where the output goes, if it may go there."""
        job = self.job
        if output is None and not job.output.path:
            raise JobError(
                f"{job.places['output']}: the job has no output. Add output.path, or pass "
                f"{argument('--output', 'output=PATH')}."
            )
        target = locate(job.resolve(job.output.path or "") if output is None else output)
        if isinstance(target, LocalPath):  # a store needs Beam's flags first
            with os_errors_explained():
                check_outside(target)
                check_target(target, overwrite)
        return target

    def name(self, target: Location) -> str:
        """The job file's stem. A job given as a dict is named after its output."""
        name = target.name if isinstance(self.given, Mapping) else PurePath(self.given).stem
        return printable(name)

    def traced(self, note: Callable[[str], None]) -> tuple[Job, Function | None]:
        """Traces the function, if there is one. The job then has the features that use it."""
        job, function = self.job, self.function
        if function is None:
            return job, None
        import_tft()
        outputs, survey = first_trace(function, job)
        job = load_job(self.given, None, outputs, self.changes) if job.awaits_function else job
        check_names(function, outputs, job)
        labels = {name: outputs[name].columns for name in job.labels if name in outputs}
        events = {name: with_labels(table, labels) for name, table in job.events.items()}
        job = replace(job, rows=job.rows.with_classes_by_column(labels), events=events)
        widths = least_widths(job.features) | {n: o.least_width for n, o in outputs.items()}
        refuse_if_too_wide(widths, job.rows.reading.limits.record_width)
        if text := unusual_inputs(function, job):
            note(text)
        return job, Function(function, survey)


def _with_function_named(
    given: Path | Mapping[str, Any],
) -> tuple[Path | Mapping[str, Any], UserFunction | None]:
    """A dict job may hold the function itself."""
    if isinstance(given, Mapping) and callable(own := given.get("preprocessing_fn")):
        name = f"<{getattr(own, '__name__', 'function')}>"
        return {**given, "preprocessing_fn": name}, UserFunction(given=own)
    return given, None


def _check_ops_can_be_sent(job: Job) -> None:
    try:
        pickled(job.features)
    except (pickle.PicklingError, TypeError) as error:
        raise JobError(
            f"{job.places['features']}: a plug-in's op can't be sent to the workers: "
            f"{first_line_of(error)}. Make that object inside the op's method, or move it to an "
            "installed package."
        ) from None


def _function_of(job: Job, function: UserFunction | None) -> UserFunction | None:
    if job.preprocessing_fn:
        function = function or UserFunction(
            *find_module(job.preprocessing_fn, job.resolve, job.places["preprocessing_fn"]),
            job_folder=job.resolve("."),
        )
        function.config = job.document.get("custom_config") or {}
    return function
