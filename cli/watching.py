"""For `serve`: puts each new version of a table of events into service, if it is whole."""

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from ..pipelines.held_events import NamedEvents, TableFiles
from ..runtime.description import Description
from ..runtime.history.held import HeldTable
from ..runtime.history.named import NO_EVENTS, paths_in, says_no_events, with_tolerance
from ..runtime.history.recency import as_time
from ..schemas.errors import DataError, counted, quoted
from ..serving.notices import say
from ..serving.rest import ServedTable
from ..sources.base import has_packed_suffix
from ..sources.registry import formats
from .following import seconds_between_looks


@contextlib.contextmanager
def served_tables(
    about: Description, events: Mapping[str, Any], tolerance: Mapping[str, str]
) -> Iterator[dict[str, ServedTable]]:
    """A thread for each table replaces its entry. The first version must be good."""
    served: dict[str, ServedTable] = {}
    named = NamedEvents(with_tolerance(about.events, tolerance), about.limits)
    watchers, done = [], threading.Event()
    for name, empty in named.tables(dict.fromkeys(events, NO_EVENTS)).by_name.items():
        served[name] = ServedTable(empty, time.time())
        if not says_no_events(events[name]):
            watchers.append(_Watcher(named, name, paths_in(events[name]), served))
    for watcher in watchers:
        threading.Thread(target=watcher.watch, args=(done,), daemon=True).start()
    try:
        yield served
    finally:
        done.set()


class _Watcher:
    def __init__(
        self, named: NamedEvents, name: str, paths: Sequence[str], served: dict[str, ServedTable]
    ) -> None:
        self._named, self._name, self._paths, self._served = named, name, paths, served
        files = self._files()
        self._tried: Any = files.stamp
        self._seen: Any = files.stamp
        self._open_ends = _open_ends(files)
        self._seconds = seconds_between_looks(*(file.location for file in files.found.files))
        self._serve(files.read())

    def watch(self, done: threading.Event) -> None:
        while not done.wait(self._seconds):
            try:
                self._look()
            except Exception as error:  # the server lives on, and its operator learns of it
                served, problem = self._served[self._name], str(error) or type(error).__name__
                if not isinstance(error, DataError):  # such as a store that is down for a while
                    self._tried = None
                if problem != served.problem:
                    self._served[self._name] = replace(served, problem=problem)
                    kept = f"The earlier table for {quoted(self._name)} stays in service."
                    say(f"warning: {kept} {problem}")

    def _files(self) -> TableFiles:
        return self._named.files(self._name, self._paths)

    def _look(self) -> None:
        """It reads files only once they have been the same at two looks, and stay so."""
        tried, self._tried = self._tried, None  # files that were gone may come back as they were
        files, self._tried = self._files(), tried
        seen, self._seen = self._seen, files.stamp
        if files.stamp != seen or files.stamp == tried:
            return
        self._tried = files.stamp
        table, open_ends = files.read(), _open_ends(files)
        if self._files().stamp == files.stamp:
            self._check_whole(table, open_ends)
            self._open_ends = open_ends
            self._serve(table)

    def _check_whole(self, new: HeldTable, open_ends: list[str]) -> None:
        """Half of a text file is a table too, so only the version before can tell."""
        old, fix = self._served[self._name].table, "If it is whole, restart the server."
        if open_ends and not self._open_ends:
            raise DataError(
                f"{open_ends[0]}: it ends within a line, so it may be half written. {fix}"
            )
        if len(new) < len(old) and new.last < old.last:
            raise DataError(
                f"The new one has fewer events, and ends earlier, at {as_time(new.last)}, so it "
                f"may be half written. {fix}"
            )

    def _serve(self, table: HeldTable) -> None:
        self._served[self._name] = ServedTable(table, time.time())
        pa.default_memory_pool().release_unused()  # loading took several times the table's size
        for warning in table.warnings:
            say(f"warning: {warning}")
        events = f"{counted(len(table), 'event')} for {quoted(self._name)}"
        say(f"Loaded {events}, up to {as_time(table.last)}.")


def _open_ends(files: TableFiles) -> list[str]:
    """The text files with no line break at their end."""
    text = (f for f in files.found.files if f.size and formats()[f.format].has_text_rows)
    plain = (file for file in text if not has_packed_suffix(file.name))
    return [f.name for f in plain if f.location.read(f.size - 1, f.size) not in b"\r\n\0]"]
