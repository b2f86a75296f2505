"""How a run tells of its progress. The command line draws it, and so does a notebook."""

import html
import sys
import time
from typing import Any

from ..schemas.errors import printable

_CELL = "text-align:left;padding:0.1em 0.6em"


class Progress:
    """Gets a run's progress, from another thread. This one ignores it; subclass it to show it."""

    def update(self, phase: str, done: int, total: int | None) -> None:
        """`done` of the phase's `total` tasks have ended. `total` is None while it is unknown."""

    def note(self, text: str) -> None:
        """A line for the user, such as the link to a Dataflow job."""


def default_progress() -> Progress:
    """Bars in a notebook, and silence elsewhere."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return _NotebookBars() if getattr(shell, "kernel", None) else Progress()


class _NotebookBars(Progress):
    """Plain HTML that is updated in place, so it needs no widgets."""

    def __init__(self) -> None:
        from IPython.display import display

        self._rows: dict[str, str] = {}
        self._notes: list[str] = []
        self._phase = ""
        self._started = self._last = time.monotonic()
        # Made in the cell's own thread, so that it appears under that cell.
        self._display: Any = display({"text/plain": ""}, raw=True, display_id=True)

    def update(self, phase: str, done: int, total: int | None) -> None:
        if phase != self._phase:
            self._phase, self._started = phase, self._last
        self._last = time.monotonic()
        bar, count = "<progress></progress>", ""
        if total:
            bar, count = (
                f'<progress value="{done}" max="{total}"></progress>',
                f"{done:,}/{total:,}",
            )
        cells = (html.escape(phase), bar, count, f"{self._last - self._started:.0f} s")
        row = "<tr>" + "".join(f'<td style="{_CELL}">{cell}</td>' for cell in cells)
        if self._rows.get(phase) != row:
            self._rows[phase] = row
            self._show()

    def note(self, text: str) -> None:
        self._notes.append(f"<p>{html.escape(printable(text))}</p>")
        self._show()

    def _show(self) -> None:
        page = f"{''.join(self._notes)}<table>{''.join(self._rows.values())}</table>"
        self._display.update({"text/html": page, "text/plain": self._phase}, raw=True)
