"""`run` and `preview`. Each imports only what it needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .notices import warn_of_run
from .output import Output, load
from .pipelines.progress import Progress, default_progress
from .schemas.job_file.changes import changes_of
from .schemas.lazy import entrance
from .storage.locate import Path

if TYPE_CHECKING:
    import pandas as pd


@entrance
def run(
    job: Path | Mapping[str, Any],
    beam_args: Sequence[str] | None = None,
    *,
    output: Path | None = None,
    overwrite: bool = False,
    data: Any = None,
    extend: Path | Output | None = None,
    verbose: bool = False,
    progress: Progress | None = None,
    resume: bool = False,
    set: Mapping[str, Any] | None = None,
) -> Output:
    """Fits a job on its train split, writes every split's records, and opens the output.

    Once that is published, each warning and the count of rejected rows is a `SkewlessWarning`.

    Args:
        job: A [job file](job-file.md), or a dict of the same form.
        beam_args: Flags for Beam, such as `["--runner=DaskRunner"]`. See [Runners](runners.md).
        output: A folder or a URL, in place of the job's `output.path`.
        overwrite: Whether to replace an earlier output there.
        data: Rows to use in place of the job's files: a DataFrame, an Arrow table, a dict of
            arrays, or an iterable of dicts.
        extend: An earlier output, whose tokens keep their ids.
        verbose: Whether to show the logs of Beam and TensorFlow.
        progress: Receives the run's progress. By default, a notebook shows bars.
        resume: Whether to keep finished tasks after a failure, and reuse those of an earlier try.
        set: Values that [replace the job's](job-file.md#setting-values), by dotted path, such as
            `{"splits.time.from.eval": "2026-12-24"}`. None removes one.

    Raises:
        JobError: The job or an argument is wrong.
        DataError: The data can't be read, or too many of its rows are bad.
        OutputError: The output exists already, or can't be written.
    """
    from .pipelines.launch import Launch
    from .pipelines.run import run_job

    progress = progress or default_progress()
    launch = Launch(beam_args or (), overwrite, data, verbose, progress, resume)
    earlier = extend._files if isinstance(extend, Output) else extend
    path, plugins = run_job(job, output, earlier, launch, changes_of(set))
    result = load(path, plugins=plugins)
    warn_of_run(result.manifest, result.path)
    return result


@entrance
def preview(
    job: Path | Mapping[str, Any],
    data: Any = None,
    *,
    rows: int | None = None,
    set: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Fits a job on its first rows, and returns their features. It writes no output.

    Args:
        job: A job file, or a dict of the same form. It needs no `output`.
        data: Rows to use in place of the job's files, in any form that `run` takes.
        rows: How many good rows to take. By default 1,000, or 32 if they have images.
        set: Values that replace the job's, as in `run`.

    Returns:
        A row for each of them. Each feature follows the raw columns that it is made from, and a
            raw column with a feature's name is called `NAME (raw)`.
    """
    from .pipelines.preview import preview_job

    return preview_job(job, data, rows, changes_of(set))
