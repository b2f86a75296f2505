"""skewless as steps of your own Beam pipeline. See docs/runners.md."""

from collections.abc import Mapping
from typing import Any

from .output import Output
from .schemas.job_file.changes import changes_of
from .schemas.lazy import missing_libraries_explained
from .storage.locate import Path, locate

with missing_libraries_explained():
    import apache_beam as beam

    from .pipelines.embedded.apply import apply_to
    from .pipelines.embedded.host import label_for
    from .pipelines.embedded.run import run_on

__all__ = ["Apply", "Run"]


class Apply(beam.PTransform):
    """Runs a fitted output's graph on a PCollection, and gives a dict of features for each row.

    It takes dicts, Rows, NamedTuples, Arrow batches or DataFrames, bounded or not. Each result has
    its row's window, timestamp and pane. The result's `rejects` is a PCollection of the bad rows,
    as dicts of `row`, `column` and `reason`. Every row is in one of the two.

    `events` and `tolerance` are those of `Output.transform`.
    """

    def __init__(
        self,
        output: Path | Output,
        *,
        events: Mapping[str, Any] | None = None,
        tolerance: Mapping[str, str | int] | None = None,
    ) -> None:
        super().__init__(label_for("Apply", output.path if isinstance(output, Output) else output))
        self._output = output._files if isinstance(output, Output) else locate(output)
        self._events, self._tolerance = events, tolerance

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        return apply_to(rows, self._output, self._events, self._tolerance)


class Run(beam.PTransform):
    """Fits a job on a bounded PCollection, in place of its files, and writes the output.

    It takes the elements that Apply takes, and the arguments of `skewless.run`. It gives one
    element, the output's path, once the output is published.
    """

    def __init__(
        self,
        job: Path | Mapping[str, Any],
        *,
        output: Path | None = None,
        overwrite: bool = False,
        extend: Path | Output | None = None,
        set: Mapping[str, Any] | None = None,
    ) -> None:
        self._changes = changes_of(set)
        super().__init__(
            label_for("Run", output or (set or {}).get("output.path") or _name_of(job))
        )
        self._job, self._output, self._overwrite = job, output, overwrite
        self._extend = extend._files if isinstance(extend, Output) else extend

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        return run_on(rows, self._job, self._output, self._overwrite, self._extend, self._changes)


def _name_of(job: Path | Mapping[str, Any]) -> object:
    """A job file's path, or a dict's output. The job is not checked yet."""
    output = job.get("output") if isinstance(job, Mapping) else job
    return output.get("path") if isinstance(output, Mapping) else output
