"""Publishes an output whole or not at all. The launcher holds the place, and workers commit."""

import contextlib
from collections.abc import Iterator

from ..disk import LocalPath
from ..location import Location
from ..nesting import OUTPUT, FolderKind, check_outside
from .in_store import held_in_store
from .on_disk import held_on_disk
from .publisher import Publisher


@contextlib.contextmanager
def publishing(
    target: Location, overwrite: bool, kind: FolderKind = OUTPUT, resume: bool = False
) -> Iterator[Publisher]:
    """Gives a workspace, and removes it afterwards. Until publishing, the target is untouched.

    With `resume`, it is that of an unfinished run if there is one, and it stays after a failure.
    """
    check_outside(target)
    hold = held_on_disk if isinstance(target, LocalPath) else held_in_store
    with hold(target, overwrite, kind, resume) as publisher:
        yield publisher
