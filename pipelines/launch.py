"""How a run starts: the checks that need no heavy import, then those imports, quietly."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..schemas.errors import JobError
from ..storage.disk import LocalPath
from ..storage.locate import locate
from ..storage.location import os_errors_explained
from .logs import quiet_dependencies
from .progress import Progress

Path = str | os.PathLike[str]


@dataclass
class Launch:
    """How to run, as opposed to what."""

    beam_args: Sequence[str] = ()
    overwrite: bool = False
    data: Any = None
    """From Python, in place of the job's files."""
    verbose: bool = False
    progress: Progress = field(default_factory=Progress)

    @contextlib.contextmanager
    def started(self) -> Iterator[None]:
        with (
            contextlib.nullcontext() if self.verbose else quiet_dependencies(),
            os_errors_explained(),
        ):
            importlib.import_module("apache_beam")
            yield


def run_job_file(
    given: Path | Mapping[str, Any], output: Path | None, extend: Path | None, launch: Launch
) -> str:
    """Returns the output's path."""
    from ..storage.publishing import check_target
    from ..transforms.user_code.function import UserFunction, find_module
    from .jobs import load_job

    function = None
    if isinstance(given, Mapping) and callable(own := given.get("preprocessing_fn")):
        function = UserFunction(given=own)
        given = {**given, "preprocessing_fn": f"<{getattr(own, '__name__', 'function')}>"}
    job = load_job(given)
    if job.preprocessing_fn:
        function = function or UserFunction(
            *find_module(job.preprocessing_fn, job.resolve, job.places["preprocessing_fn"])
        )
        function.config = job.document.get("custom_config") or {}
    if output is None and not job.output.path:
        raise JobError(
            f"{job.places['output']}: the job has no output. Add output.path, or pass --output."
        )
    target = locate(job.resolve(job.output.path or "") if output is None else output)
    if isinstance(target, LocalPath):
        with os_errors_explained():
            check_target(target, launch.overwrite)
        if not isinstance(given, Mapping) and os.path.abspath(given).startswith(target.path + "/"):
            raise JobError(
                f"{target}: the output would replace the job file in it. Move the job file."
            )
    with launch.started():
        from .run import run_job

        run_job(job, target, launch, function, None if extend is None else locate(extend))
    return target.path
