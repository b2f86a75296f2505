"""A file or folder on a disk, and temporary folders that don't pile up when a process is killed."""

import contextlib
import fcntl
import glob
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Collection, Iterator
from typing import BinaryIO, Self

from .location import NO_ROOM, Location

DRAFT = ".draft-"
"""How the name of a file starts while it is being written."""
_PREFIX = ".skewless-scratch-"


class LocalPath(Location):
    def resolved(self) -> Self:
        return type(self)(os.path.realpath(self.path))

    def own_names(self) -> Iterator[str]:
        for folder, children, names in os.walk(self.path, onerror=_unless_absent):
            links = [name for name in children if os.path.islink(f"{folder}/{name}")]
            yield from (f"{folder}/{name}"[len(self.path) + 1 :] for name in names + links)

    def open(self) -> BinaryIO:
        return open(self.path, "rb")

    @contextlib.contextmanager
    def create(self) -> Iterator[BinaryIO]:
        folder = os.path.dirname(self.path)
        # Only the last folder is made, so a late task can't bring back a removed workspace.
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder)
        draft = os.path.join(folder, DRAFT + uuid.uuid4().hex)
        try:
            with open(draft, "wb") as file:
                yield file
            os.replace(draft, self.path)
        except OSError as error:
            if error.errno in NO_ROOM:  # a failed write names no file
                error.filename = str(self)
            raise
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.remove(draft)

    def size(self) -> int | None:
        return os.path.getsize(self.path) if os.path.isfile(self.path) else None

    def files(self) -> dict[str, int]:
        sizes, seen = {}, set()
        for folder, children, names in os.walk(self.path, onerror=_unless_absent, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:
                children.clear()
                continue
            seen.add(real)
            children.sort()
            for name in names:
                path = os.path.join(folder, name)
                with contextlib.suppress(FileNotFoundError):
                    sizes[path[len(self.path) :].lstrip("/")] = os.path.getsize(path)
        return dict(sorted(sizes.items()))

    def stamps(self, names: Collection[str]) -> dict[str, str]:
        stamps = {}
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                status = os.stat(f"{self.path}/{name}")
                stamps[name] = f"{status.st_size} {status.st_mtime_ns}"
        return stamps

    def matches(self, pattern: str) -> dict[str, int]:
        sizes: dict[str, int] = {}
        for name in map(os.path.normpath, glob.glob(pattern, root_dir=self.path, recursive=True)):
            if (size := (self / name).size()) is not None:
                sizes[name] = size
            else:
                sizes |= {f"{name}/{n}": size for n, size in (self / name).files().items()}
        return dict(sorted(sizes.items()))

    def remove(self) -> None:
        if os.path.isdir(self.path) and not os.path.islink(self.path):
            shutil.rmtree(self.path, ignore_errors=True)
        else:
            with contextlib.suppress(FileNotFoundError):
                os.remove(self.path)

    def link_to(self, target: Location) -> None:
        try:
            with contextlib.suppress(FileExistsError):
                os.mkdir(os.path.dirname(target.path))
            os.link(self.path, target.path)
        except OSError:  # no hard links here, or a second attempt
            self.copy_to(target)

    def make_parents(self) -> None:
        os.makedirs(os.path.dirname(self.path), exist_ok=True)

    def suggest_child(self, marker: str) -> str | None:
        found = sorted(glob.glob(f"*/{marker}", root_dir=self.path))
        return f"Did you mean {self / found[-1].partition('/')[0]}?" if found else None

    def on_disk(self, scratch: str) -> str:
        return self.path

    def __str__(self) -> str:
        """As short as the current folder allows."""
        return self.path.removeprefix(os.getcwd() + "/")


def _unless_absent(error: OSError) -> None:
    """A folder that can't be listed must not pass for an empty one."""
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


class Scratch:
    """A folder that lasts as long as this object, or its `with` block.

    Its owner holds a lock, which the system drops with the process. So making a folder can remove
    those beside it whose owners have died.
    """

    def __init__(self, parent: str | None = None) -> None:
        prefix = os.path.join(parent or tempfile.gettempdir(), _PREFIX)
        for folder in glob.glob(glob.escape(prefix) + "[0-9a-f]" * 32):
            with contextlib.suppress(OSError):
                _remove(folder, _lock(folder), os.getpid())
        while True:
            self.path = prefix + uuid.uuid4().hex
            os.mkdir(self.path, 0o700)
            # Until it is locked, another process may take it for abandoned.
            with contextlib.suppress(BlockingIOError, FileNotFoundError):
                self.close = weakref.finalize(
                    self, _remove, self.path, _lock(self.path), os.getpid()
                )
                if os.path.isdir(self.path):
                    return

    def __enter__(self) -> str:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.close()


def _lock(folder: str) -> int:
    """On a file in it, as NFS can't lock a folder."""
    descriptor = os.open(f"{folder}/.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _remove(folder: str, lock: int, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child
        shutil.rmtree(folder, ignore_errors=True)
    os.close(lock)
