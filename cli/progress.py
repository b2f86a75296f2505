"""Progress on standard error: bars on a terminal, and a line per phase in a log."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator

from rich import progress as bars
from rich.console import Console

from ..pipelines.progress import Progress


class _Bars(Progress):
    def __init__(self, display: bars.Progress) -> None:
        self._display = display
        self._current: tuple[str, bars.TaskID] | None = None

    def update(self, phase: str, done: int, total: int | None) -> None:
        if self._current is None or self._current[0] != phase:
            self._display.start()
            self._current = (phase, self._display.add_task(phase, total=None))
        self._display.update(self._current[1], completed=done, total=total)

    def note(self, text: str) -> None:
        self._display.console.print(text, markup=False, soft_wrap=True)


class _Lines(Progress):
    def __init__(self) -> None:
        self._start = time.monotonic()
        self._shown: tuple[str, int] | None = None

    def update(self, phase: str, done: int, total: int | None) -> None:
        """A line when a phase ends, and at each quarter of a long one."""
        state = (phase, 4 * done // total if total else 0)
        if state != self._shown and (state[1] == 4 or (state[1] and (total or 0) >= 40)):
            self.note(f"{phase}: {done}/{total} ({time.monotonic() - self._start:.1f} s)")
        self._shown = state

    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def shown_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    columns = (
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
    )
    display = bars.Progress(
        *columns, console=Console(file=sys.stderr), refresh_per_second=4, redirect_stdout=False
    )
    try:
        yield _Bars(display)
    finally:
        if display.live.is_started:
            display.stop()
