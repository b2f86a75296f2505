"""Publishes an output whole or not at all. The launcher holds the place, and workers commit.

On a disk, the new folder is swapped in, under a lock. An object store has no rename, so there
the manifest commits.
"""

import contextlib
import ctypes
import fcntl
import glob
import os
import uuid
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, TypeVar

from ..schemas.errors import OutputError, argument
from .disk import LocalPath
from .location import Location
from .nesting import (
    NEW,
    OUTPUT,
    WORK,
    FolderKind,
    check_outside,
    kind_of,
    listed_paths,
    read_marker,
)
from .ownership import Occupants
from .workspace import Workspace

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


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


def _latest_unfinished(earlier: Iterable[P]) -> P | None:
    unfinished = [publisher for publisher in earlier if publisher.can_resume]
    return max(unfinished, key=lambda publisher: publisher.work.started_at() or 0, default=None)


def _new_name(prefix: str) -> str:
    return prefix + uuid.uuid4().hex[:8]


def check_target(
    target: Location,
    overwrite: bool,
    kind: FolderKind = OUTPUT,
    paths: Collection[str] = (),
) -> Occupants:
    """`paths` are the new files, once they are known. Until then, the old ones stand for them."""
    found = Occupants.of(target)
    is_published = kind.marker in found.ours
    # A copy of a manifest makes no output of a user's folder.
    is_ours = kind_of(target) == kind if found.others or is_published else not kind_of(target)
    if not is_ours or (isinstance(target, LocalPath) and target.size() is not None):
        raise OutputError(
            f"{target}: it exists and is not a skewless {kind.noun}, so it is left alone. "
            "Choose another path."
        )
    if is_published and not overwrite:
        raise OutputError(
            f"{target}: there is an output here already. "
            f"Pass {argument('--overwrite', 'overwrite=True')} to replace it."
        )
    if found.others:
        paths = paths or listed_paths(read_marker(target / kind.marker))
        found.check_room_for(paths, owns_folders=kind == OUTPUT)
    return found


@contextlib.contextmanager
def publishing(
    target: Location, overwrite: bool, kind: FolderKind = OUTPUT, resume: bool = False
) -> Iterator[Publisher]:
    """Gives a workspace, and removes it afterwards. Until publishing, the target is untouched.

    With `resume`, it is that of an unfinished run if there is one, and it stays after a failure.
    """
    check_outside(target)
    hold = _held_on_disk if isinstance(target, LocalPath) else _held_in_store
    with hold(target, overwrite, kind, resume) as publisher:
        yield publisher


class _DiskPublisher(Publisher):
    @property
    def mark(self) -> str:
        """A file in the new output. It keeps a second try from swapping the old one back."""
        return NEW + self.work.root.name[-8:]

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
        found = check_target(self.target, self.overwrite, self.kind, manifest.paths)
        (self.work.output / self.kind.marker).write(manifest.to_json())
        swap_in(self.work.output.path, found, (self.work.root / "earlier").path)


def swap_in(new: str, found: Occupants, aside: str) -> None:
    """Puts the folder `new` in place. What was there ends up at `new`, or else at `aside`."""
    found.keep_others_in(new)
    target = found.folder.path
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
def _held_on_disk(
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
        earlier = _latest_unfinished(map(publisher_in, _workspaces(prefix))) if resume else None
        _clean_up(prefix, target, earlier)
        check_target(target, overwrite, kind)
        publisher = earlier or publisher_in(_new_name(prefix))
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
                os.rename(folder, renamed := _new_name(prefix))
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


class StorePublisher(Publisher):
    """One worker calls `begin`, any number `copy`, and then one `commit`."""

    @property
    def has_begun(self) -> bool:
        return (self.work.output / self.kind.marker).size() is not None

    @property
    def has_ended(self) -> bool:
        return (self.work.root / "published").size() is not None

    def begin(self, manifest: Contents) -> list[str]:
        """Gives the files to copy. Meanwhile, an earlier output's readers get the workspace's."""
        if not self.has_begun:
            check_target(self.target, self.overwrite, self.kind, manifest.paths)
            if earlier := (self.target / self.kind.marker).read_if_there():
                # Nothing else tells the earlier output's files from the user's.
                (self.work.root / "earlier" / self.kind.marker).write(earlier)
            (self.work.output / self.kind.marker).write(manifest.to_json())
        # The launcher closes the workspace, then looks if this has begun: so one sees the other.
        self.work.check()
        if self.has_ended:
            return []
        if (self.target / self.kind.marker).size() is not None:
            root = self.work.output.path.removeprefix(self.target.path + "/")
            (self.target / self.kind.marker).write(replace(manifest, root=root).to_json())
        return manifest.paths

    def copy(self, names: Iterable[str]) -> None:
        for name in names:
            (self.work.output / name).copy_to(self.target / name)

    def commit(self, manifest: Contents) -> None:
        if self.has_ended:
            return
        stale = Occupants.of(self.target).ours - {*manifest.paths, self.kind.marker}
        self.target.remove_files(stale)
        (self.target / self.kind.marker).write(manifest.to_json())
        (self.work.root / "published").write(b"")

    def work_files(self) -> list[str]:
        """Below the target, the files of this run's workspace, and of those that others left."""
        return [name for name in self.target.files() if name.startswith(WORK)]


@contextlib.contextmanager
def _held_in_store(
    target: Location, overwrite: bool, kind: FolderKind, resume: bool
) -> Iterator[Publisher]:
    def publisher_in(name: str) -> StorePublisher:
        return StorePublisher(target, overwrite, Workspace(target / name), kind)

    check_target(target, overwrite, kind)
    publisher = publisher_in(_new_name(WORK))
    if resume:
        names = {name.partition("/")[0] for name in publisher.work_files()}
        publisher = _latest_unfinished(map(publisher_in, names)) or publisher
    try:
        publisher.work.open()
        yield publisher
    finally:
        if not publisher.is_handed_over:
            _leave(publisher, resume)


def _leave(publisher: StorePublisher, resume: bool) -> None:
    with contextlib.suppress(OSError):
        publisher.work.close()
        # In the middle of publishing, the workspace may be all that makes the output readable.
        is_needed = publisher.has_begun and not publisher.has_ended
        if not (is_needed or (resume and publisher.can_resume)):
            publisher.work.remove()
