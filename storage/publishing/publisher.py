"""What publishing has in common on a disk and in a store."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeVar

from ...schemas.errors import OutputError, argument
from ..disk import LocalPath
from ..location import Location
from ..nesting import OUTPUT, WORK, FolderKind, check_holds_none, read_marker
from ..workspace import Workspace


class Contents(Protocol):
    """What the marker holds: a dataclass with the field `root`, as a Manifest is."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def paths(self) -> list[str]: ...
    def to_json(self) -> bytes: ...


@dataclass
class Publisher:
    target: Location
    overwrite: bool
    work: Workspace
    kind: FolderKind
    is_handed_over: bool = False

    def hand_over(self) -> None:
        """Leaves the workspace open, for a pipeline that runs later and removes it at its end.

        Nothing holds the place meanwhile. So a later run may clear it, and that pipeline fails.
        """
        self.is_handed_over = True

    @property
    def has_ended(self) -> bool:
        """Whether the workspace's output has been published."""
        raise NotImplementedError

    def commit(self, manifest: Contents) -> None:
        """It runs on a worker, so it may be tried again, and the launcher may give up meanwhile."""
        raise NotImplementedError

    @property
    def can_resume(self) -> bool:
        return self.work.started_at() is not None and not self.has_ended


P = TypeVar("P", bound=Publisher)


def latest_unfinished(earlier: Iterable[P]) -> P | None:
    unfinished = [publisher for publisher in earlier if publisher.can_resume]
    return max(unfinished, key=lambda publisher: publisher.work.started_at() or 0, default=None)


def new_name(prefix: str) -> str:
    return prefix + uuid.uuid4().hex[:8]


def check_target(target: Location, overwrite: bool, kind: FolderKind = OUTPUT) -> None:
    if isinstance(target, LocalPath):
        is_taken = os.path.exists(target.path) and (
            not os.path.isdir(target.path) or any(os.scandir(target.path))
        )
    else:
        names = target.files()
        is_taken = any(not name.startswith(WORK) for name in names)
        if kind.marker not in names and any(
            name.endswith(f"/{kind.marker}") and name.startswith(WORK) for name in names
        ):
            check_holds_none(target)
            return  # what is there was left by a first run that died while publishing
    if not is_taken:
        return
    if not read_marker(target / kind.marker):
        raise OutputError(
            f"{target}: it exists and is not a skewless {kind.noun}, so it is left alone. "
            "Choose another path."
        )
    if not overwrite:
        raise OutputError(
            f"{target}: there is an output here already. "
            f"Pass {argument('--overwrite', 'overwrite=True')} to replace it."
        )
    check_holds_none(target)
