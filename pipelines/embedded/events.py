"""The tables of events that the caller of Apply names, on their way to the workers."""

import os
import pickle
from dataclasses import dataclass
from typing import Any, Self

from ...runtime.history.held import HeldTables
from ...runtime.history.named import paths_in
from ...schemas.errors import JobError, quoted, warn
from ...schemas.manifest import Manifest
from ..held_events import NamedEvents


@dataclass(frozen=True)
class PinnedEvents:
    carried: HeldTables
    """Those that are small enough to travel in the pipeline."""
    paths: dict[str, list[str]]
    """Of the others, which each worker reads as it starts."""
    tolerance: Any

    @classmethod
    def of(cls, manifest: Manifest, events: Any, tolerance: Any, room: int) -> Self:
        """It reads each table, so that a bad one stops the pipeline before it starts."""
        tables, carried, paths = NamedEvents.of(manifest).tables(events, tolerance), {}, {}
        for name, table in tables.by_name.items():
            size = table.moments.nbytes  # the least that it can be
            if not size or (size <= room and (size := len(pickle.dumps(table))) <= room):
                carried[name], room = table, room - size
            elif own := paths_in(events[name]):
                paths[name] = [
                    p if "://" in p else os.path.abspath(os.path.expanduser(p)) for p in own
                ]
            else:
                raise JobError(
                    f"The table for {quoted(name)} is too large to travel in the pipeline. "
                    "Write it to files that workers can see, and name those."
                )
        for warning in tables.warnings:
            warn(warning)
        return cls(HeldTables(carried), paths, tolerance)

    def tables(self, named: NamedEvents) -> HeldTables:
        read = named.tables(self.paths, self.tolerance)
        return HeldTables({**self.carried.by_name, **read.by_name})
