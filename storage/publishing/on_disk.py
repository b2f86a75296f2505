"""Publishing on a disk: the new folder is swapped in, under a lock."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import glob
import os
from collections.abc import Iterator

from ...schemas.errors import OutputError
from ..disk import LocalPath
from ..location import Location
from ..nesting import WORK, FolderKind
from ..workspace import Workspace
from .publisher import Contents, Publisher, check_target, latest_unfinished, new_name

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


class _DiskPublisher(Publisher):
    @property
    def mark(self) -> str:
        """A file in the new output. It keeps a second try from swapping the old one back."""
        return f".new{WORK}{self.work.root.name[-8:]}"

    @property
    def has_ended(self) -> bool:
        return (self.work.output / self.mark).size() is None

    def commit(self, manifest: Contents) -> None:
        with open((self.work.root / "publishing").path, "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not self.has_ended:
                self._swap(manifest)
            (self.target / self.mark).remove()

    def _swap(self, manifest: Contents) -> None:
        check_target(self.target, self.overwrite, self.kind)
        (self.work.output / self.kind.marker).write(manifest.to_json())
        swap_in(self.work.output.path, self.target.path, (self.work.root / "earlier").path)


def swap_in(new: str, target: str, aside: str) -> None:
    """Puts the folder `new` at `target`. What was there ends up at `new`, or else at `aside`."""
    if not os.path.exists(target):
        os.rename(new, target)
    elif not exchange(new, target):
        os.rename(target, aside)
        os.rename(new, target)


def exchange(first: str, second: str) -> bool:
    """Swaps two folders in one step, where the system can."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(renameat2) and not renameat2(
        _AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE
    )  # type: ignore[misc]


@contextlib.contextmanager
def held_on_disk(
    target: Location, overwrite: bool, kind: FolderKind, resume: bool
) -> Iterator[Publisher]:
    target = target.resolved()
    if os.path.ismount(target.path) or target.holds(LocalPath(os.getcwd())):
        raise OutputError(
            f"{target.path}: a mount point or the current folder can't be swapped for the output. "
            "Name a folder inside it."
        )
    check_target(target, overwrite, kind)
    target.make_parents()
    prefix = f"{os.path.dirname(target.path)}/.{target.name}{WORK}"

    def publisher_in(folder: str) -> _DiskPublisher:
        return _DiskPublisher(target, overwrite, Workspace(LocalPath(folder)), kind)

    with _locked(prefix + "lock", target):
        earlier = latest_unfinished(map(publisher_in, _workspaces(prefix))) if resume else None
        _clean_up(prefix, target, earlier)
        check_target(target, overwrite, kind)
        publisher = earlier or publisher_in(new_name(prefix))
        try:
            publisher.work.open()
            (publisher.work.output / publisher.mark).write(b"")
            yield publisher
        finally:
            if not publisher.is_handed_over:
                if kept := publisher if resume and publisher.can_resume else None:
                    kept.work.close()
                _clean_up(prefix, target, kept)


def _workspaces(prefix: str) -> list[str]:
    return glob.glob(glob.escape(prefix) + "[0-9a-f]" * 8)


def _clean_up(prefix: str, target: Location, kept: Publisher | None) -> None:
    """Removes workspaces: this run's, and those of runs that were killed."""
    for folder in _workspaces(prefix):
        if not (is_kept := kept and kept.work.root.path == folder):
            with contextlib.suppress(OSError):
                # Under another name, no task that still runs can publish what is half removed.
                os.rename(folder, renamed := new_name(prefix))
                folder = renamed
        if os.path.isdir(f"{folder}/earlier") and not os.path.exists(target.path):
            os.rename(f"{folder}/earlier", target.path)
        if not is_kept:
            Workspace(LocalPath(folder)).remove()


@contextlib.contextmanager
def _locked(path: str, target: Location) -> Iterator[None]:
    """The system drops the lock when its process dies, so a killed run blocks nobody."""
    while True:
        with open(path, "a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise OutputError(
                    f"{target}: another run is writing this output. "
                    "Wait for it, or choose another path."
                ) from None
            if not os.path.exists(path) or not os.path.samestat(
                os.stat(path), os.fstat(file.fileno())
            ):
                continue  # its last holder removed it meanwhile
            try:
                yield
            finally:
                os.remove(path)
            return
