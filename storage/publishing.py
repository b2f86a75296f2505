"""Publishes an output whole or not at all. The launcher holds the place, and a worker commits."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import glob
import os
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

from ..schemas.errors import OutputError
from .clients import current_flags, use_flags
from .disk import LocalPath
from .location import Location
from .nesting import OUTPUT, WORK, FolderKind, check_holds_none, check_outside, read_marker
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
    kind: FolderKind = OUTPUT

    def commit(self, manifest: Contents) -> None:
        """It runs on a worker, so it may be tried again, and the launcher may give up meanwhile."""
        raise NotImplementedError


@contextlib.contextmanager
def publishing(target: Location, overwrite: bool, kind: FolderKind = OUTPUT) -> Iterator[Publisher]:
    """Gives a workspace, and removes it afterwards. Until `commit`, the target is untouched."""
    check_outside(target)
    with (
        _on_disk(target, overwrite, kind)
        if isinstance(target, LocalPath)
        else _in_store(target, overwrite, kind) as publisher
    ):
        yield publisher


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
            f"{target}: there is an output here already. Pass --overwrite to replace it."
        )
    check_holds_none(target)


class _DiskPublisher(Publisher):
    @property
    def mark(self) -> str:
        """A file in the new output. It keeps a second try from swapping the old one back."""
        return f".new{WORK}{self.work.root.name[-8:]}"

    def commit(self, manifest: Contents) -> None:
        with open((self.work.root / "publishing").path, "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if (self.work.output / self.mark).size() is not None:
                self._swap(manifest)
            (self.target / self.mark).remove()

    def _swap(self, manifest: Contents) -> None:
        check_target(self.target, self.overwrite, self.kind)
        (self.work.output / self.kind.marker).write(manifest.to_json())
        new, target = self.work.output.path, self.target.path
        if not os.path.exists(target):
            os.rename(new, target)
        elif not exchange(new, target):
            os.rename(target, (self.work.root / "earlier").path)
            os.rename(new, target)


def exchange(first: str, second: str) -> bool:
    """Swaps two folders in one step, where the system can."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(renameat2) and not renameat2(
        _AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE
    )  # type: ignore[misc]


@contextlib.contextmanager
def _on_disk(target: Location, overwrite: bool, kind: FolderKind) -> Iterator[Publisher]:
    target = target.resolved()
    if os.path.ismount(target.path) or target.holds(LocalPath(os.getcwd())):
        raise OutputError(
            f"{target.path}: a mount point or the current folder can't be swapped for the output. "
            "Name a folder inside it."
        )
    check_target(target, overwrite, kind)
    target.make_parents()
    prefix = f"{os.path.dirname(target.path)}/.{target.name}{WORK}"
    with _locked(prefix + "lock", target):
        _clean_up(prefix, target)
        check_target(target, overwrite, kind)
        publisher = _DiskPublisher(target, overwrite, Workspace(LocalPath(_new_name(prefix))), kind)
        try:
            publisher.work.open()
            (publisher.work.output / publisher.mark).write(b"")
            yield publisher
        finally:
            _clean_up(prefix, target)


def _new_name(prefix: str) -> str:
    return prefix + uuid.uuid4().hex[:8]


def _clean_up(prefix: str, target: Location) -> None:
    """Removes workspaces: this run's, and those of runs that were killed."""
    for folder in glob.glob(glob.escape(prefix) + "[0-9a-f]" * 8):
        with contextlib.suppress(OSError):
            # Under another name, no task that still runs can publish what is half removed.
            os.rename(folder, renamed := _new_name(prefix))
            folder = renamed
        if os.path.isdir(f"{folder}/earlier") and not os.path.exists(target.path):
            os.rename(f"{folder}/earlier", target.path)
        LocalPath(folder).remove()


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


class _StorePublisher(Publisher):
    """With no rename, the manifest commits: first to the workspace, then to the final copy."""

    @property
    def has_begun(self) -> bool:
        return (self.work.output / self.kind.marker).size() is not None

    @property
    def has_ended(self) -> bool:
        return (self.work.root / "published").size() is not None

    def commit(self, manifest: Contents) -> None:
        if not self.has_begun:
            check_target(self.target, self.overwrite, self.kind)
            (self.work.output / self.kind.marker).write(manifest.to_json())
        # The launcher closes the workspace, then looks if this has begun: so one sees the other.
        self.work.check()
        if not self.has_ended:
            self._copy_into_place(manifest)
            (self.work.root / "published").write(b"")
        own = self.work.root.name + "/"
        self.target.remove_files(
            name
            for name in self.target.files()
            if name.startswith(WORK) and not name.startswith(own)
        )

    def _copy_into_place(self, manifest: Contents) -> None:
        staged, names = self.work.output, manifest.paths
        if (self.target / self.kind.marker).size() is not None:
            root = staged.path.removeprefix(self.target.path + "/")
            (self.target / self.kind.marker).write(replace(manifest, root=root).to_json())
        with ThreadPoolExecutor(8, initializer=use_flags, initargs=(current_flags(),)) as pool:
            list(pool.map(lambda name: (staged / name).copy_to(self.target / name), names))
        stale = self.target.files().keys() - {*names, self.kind.marker}
        self.target.remove_files(name for name in stale if not name.startswith(WORK))
        (self.target / self.kind.marker).write(manifest.to_json())


@contextlib.contextmanager
def _in_store(target: Location, overwrite: bool, kind: FolderKind) -> Iterator[Publisher]:
    check_target(target, overwrite, kind)
    publisher = _StorePublisher(target, overwrite, Workspace(target / _new_name(WORK)), kind)
    try:
        publisher.work.open()
        yield publisher
    finally:
        with contextlib.suppress(OSError):
            publisher.work.close()
            # In the middle of publishing, the workspace may be all that makes the output readable.
            if publisher.has_ended or not publisher.has_begun:
                publisher.work.root.remove()
