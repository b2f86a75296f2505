"""Publishes an output whole or not at all."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import glob
import json
import os
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from ..schemas.errors import OutputError
from ..schemas.manifest import MANIFEST, Manifest
from .disk import LocalPath
from .location import Location
from .workspace import Workspace

_WORK = ".skewless-"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@dataclass
class Publisher:
    target: Location
    overwrite: bool
    work: Workspace

    def commit(self, manifest: Manifest) -> None:
        raise NotImplementedError


@contextlib.contextmanager
def publishing(target: Location, overwrite: bool) -> Iterator[Publisher]:
    """Gives a workspace, and removes it afterwards. Until `commit`, the target is untouched."""
    with (
        _on_disk(target, overwrite)
        if isinstance(target, LocalPath)
        else _in_store(target, overwrite) as publisher
    ):
        publisher.work.open()
        yield publisher


def check_target(target: Location, overwrite: bool) -> None:
    if isinstance(target, LocalPath):
        is_taken = os.path.exists(target.path) and (
            not os.path.isdir(target.path) or any(os.scandir(target.path))
        )
    else:
        names = target.files()
        is_taken = any(not name.startswith(_WORK) for name in names)
        if MANIFEST not in names and any(
            name.endswith(f"/{MANIFEST}") and name.startswith(_WORK) for name in names
        ):
            return  # what is there was left by a first run that died while publishing
    if not is_taken:
        return
    if _read_json(target).get("libraries", {}).get("skewless") is None:
        raise OutputError(
            f"{target}: it exists and is not a skewless output, so it is left alone. "
            "Choose another path."
        )
    if not overwrite:
        raise OutputError(
            f"{target}: there is an output here already. Pass --overwrite to replace it."
        )


def _read_json(folder: Location) -> dict:
    try:
        data = json.loads((folder / MANIFEST).read()) if (folder / MANIFEST).size() else {}
    except ValueError:
        return {}
    return data if isinstance(data, dict) and isinstance(data.get("libraries"), dict) else {}


class _DiskPublisher(Publisher):
    def commit(self, manifest: Manifest) -> None:
        check_target(self.target, self.overwrite)
        (self.work.output / MANIFEST).write(manifest.to_json())
        new, target = self.work.output.path, self.target.path
        if not os.path.exists(target):
            os.rename(new, target)
        elif not _exchange(new, target):
            os.rename(target, (self.work.root / "earlier").path)
            os.rename(new, target)


def _exchange(first: str, second: str) -> bool:
    """Swaps two folders in one step, where the system can."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(renameat2) and not renameat2(
        _AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE
    )  # type: ignore[misc]


@contextlib.contextmanager
def _on_disk(target: Location, overwrite: bool) -> Iterator[Publisher]:
    target = LocalPath(os.path.realpath(target.path))
    if os.path.ismount(target.path) or target.holds(LocalPath(os.getcwd())):
        raise OutputError(
            f"{target.path}: a mount point or the current folder can't be swapped for the output. "
            "Name a folder inside it."
        )
    check_target(target, overwrite)
    target.make_parents()
    prefix = f"{os.path.dirname(target.path)}/.{target.name}{_WORK}"
    with _locked(prefix + "lock", target):
        _clean_up(prefix, target)
        check_target(target, overwrite)
        try:
            yield _DiskPublisher(
                target, overwrite, Workspace(LocalPath(prefix + uuid.uuid4().hex[:8]))
            )
        finally:
            _clean_up(prefix, target)


def _clean_up(prefix: str, target: Location) -> None:
    """Removes workspaces: this run's, and those of runs that were killed."""
    for folder in glob.glob(glob.escape(prefix) + "[0-9a-f]" * 8):
        if os.path.isdir(f"{folder}/earlier") and not os.path.exists(target.path):
            os.rename(f"{folder}/earlier", target.path)
        with contextlib.suppress(FileNotFoundError):
            os.remove(f"{folder}/version")  # which stops the tasks that still run
        for _ in range(5):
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

    def commit(self, manifest: Manifest) -> None:
        check_target(self.target, self.overwrite)
        staged = self.work.output
        (staged / MANIFEST).write(manifest.to_json())
        if (self.target / MANIFEST).size() is not None:
            root = staged.path.removeprefix(self.target.path + "/")
            (self.target / MANIFEST).write(replace(manifest, root=root).to_json())
        names = [
            *manifest.files,
            *(shard.path for split in manifest.splits.values() for shard in split.shards),
        ]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda name: (staged / name).copy_to(self.target / name), names))
        stale = self.target.files().keys() - {*names, MANIFEST}
        self.target.remove_files(name for name in stale if not name.startswith(_WORK))
        (self.target / MANIFEST).write(manifest.to_json())
        for folder in {
            name.partition("/")[0] for name in self.target.files() if name.startswith(_WORK)
        }:
            (self.target / folder).remove()


@contextlib.contextmanager
def _in_store(target: Location, overwrite: bool) -> Iterator[Publisher]:
    check_target(target, overwrite)
    work = Workspace(target / (_WORK + uuid.uuid4().hex[:8]))
    try:
        yield _StorePublisher(target, overwrite, work)
    finally:
        with contextlib.suppress(OSError):
            # Once publishing has begun, the workspace may be all that makes the output readable.
            if (work.output / MANIFEST).size() is None:
                work.root.remove()
