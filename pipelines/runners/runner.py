"""Runs a chain of stages on Beam, tells of its progress, and explains its failures."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
import traceback
from collections.abc import Iterator

import apache_beam as beam

from ...schemas.errors import Crash, SkewlessError, argument
from ...schemas.private_apis import without_interactive_beam
from ...storage.disk import LocalPath, Scratch
from ...storage.locate import locate
from ...storage.location import Location
from ...storage.object_store import current_flags, use_flags
from ...storage.workspace import Workspace
from ..progress import Progress
from ..stages.stage import Chain
from .chain import RunStages, arrived_error
from .options import RunnerOptions


class PipelineFailed(SkewlessError):
    """For a cause that is not one of ours. As after a crash, the data and the job may be sound."""

    kind = "runner"
    exit_status = Crash.exit_status

    def _render_traceback_(self) -> list[str]:
        """Here the frames of the cause are what a reader needs."""
        return traceback.format_exception(self)


class Runner:
    def __init__(self, options: RunnerOptions, progress: Progress) -> None:
        self.options = options
        self._progress = progress

    def run(self, chain: Chain) -> None:
        """As one pipeline, unless a stage starts one of its own."""
        if self.options.dask:
            self.options.dask.check_sees([chain.work.root])
        with self._watching(chain):
            for on_launcher, group in itertools.groupby(chain.stages, lambda s: s.on_launcher):
                if not on_launcher:
                    self.run_pipeline(RunStages(list(group), self.options.store_flags))
                    continue
                for stage in (stage for stage in group if not stage.output.exists()):
                    stage.output.save(stage.make(self.options.scratch))

    @contextlib.contextmanager
    def _watching(self, chain: Chain) -> Iterator[None]:
        stopped, flags = threading.Event(), current_flags()
        pending = [stage for stage in chain.stages if stage.title]

        def report() -> None:
            with contextlib.suppress(OSError):
                while pending:
                    done, total = pending[0].progress()
                    if total != 0:
                        self._progress.update(str(pending[0].title), done, total)
                    if done != total:
                        break
                    pending.pop(0)

        def watch() -> None:
            use_flags(flags)
            while not stopped.wait(0.25 if isinstance(chain.work.root, LocalPath) else 5):
                report()

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            stopped.set()
            watcher.join()
        report()

    @contextlib.contextmanager
    def shared_temp(self, work: Workspace) -> Iterator[Location]:
        """A folder that TensorFlow can use, on every worker. It can't use S3."""
        if not work.root.path.startswith("s3:"):
            yield work.root / "tft"
            return
        with Scratch() as local:
            folder = (
                locate(local if self.options.is_local else str(self.options.temp_location))
                / work.root.name
            )
            try:
                yield folder
            finally:
                folder.remove()

    def run_pipeline(self, transform: beam.PTransform, runner: str | None = None) -> None:
        result = None
        try:
            with self.options.engine() as engine:
                pipeline = beam.Pipeline(runner or engine, self.options.for_next_pipeline())
                with without_interactive_beam():
                    _ = pipeline | "skewless" >> transform
                result = pipeline.run()
                if link := self.options.console_link(result):
                    self._progress.note(link)
                state = result.wait_until_finish()
        except KeyboardInterrupt:
            if result is not None and not self.options.is_local:
                result.cancel()
                time.sleep(1)
            raise
        except Exception as error:
            if isinstance(error, SkewlessError) and not self.options.is_local:
                raise
            last_line = (str(error).strip() or repr(error)).splitlines()[-1]
            cause = last_line.partition(" [while running")[0].strip()[:500].rstrip(".")
            raise arrived_error(str(error)) or PipelineFailed(
                f"The pipeline failed: {cause}. "
                f"Run with {argument('--verbose', 'verbose=True')} for the whole log."
            ) from error
        if state not in (None, "DONE"):
            raise PipelineFailed(
                f"The pipeline ended as {state}. See the runner's log, and run it again."
            )
