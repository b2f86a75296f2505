"""A file or folder, on a disk or in object storage."""

from __future__ import annotations

import contextlib
import errno
import glob
import os
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO, Self

import google_crc32c

from ..schemas.errors import OutputError

COPY_BYTES = 1 << 20
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class Location(ABC):
    path: str

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path.rstrip('/')}/{name}") if name else self

    def __str__(self) -> str:
        return self.path

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]

    def holds(self, other: Location) -> bool:
        """Whether `other` is this place, or lies below it."""
        return f"{other.path}/".startswith(f"{self.path}/")

    @abstractmethod
    def open(self) -> BinaryIO:
        """A seekable file. Raises OSError, as do the other methods."""

    @abstractmethod
    def create(self) -> contextlib.AbstractContextManager[BinaryIO]:
        """A file that appears, whole, when the block ends without an error."""

    @abstractmethod
    def size(self) -> int | None:
        """A file's size; None if there is no such file."""

    @abstractmethod
    def files(self) -> dict[str, int]:
        """The size of every file below this folder, by relative path, sorted."""

    @abstractmethod
    def matches(self, pattern: str) -> dict[str, int]:
        """As `files`, but only those that a glob matches or that lie in a folder it matches."""

    @abstractmethod
    def remove(self) -> None:
        """Removes a file or a whole folder, if it is there."""

    @abstractmethod
    def move_to(self, target: Self) -> None: ...

    def read(self, start: int = 0, end: int | None = None) -> bytes:
        with self.open() as file:
            file.seek(start)
            return file.read() if end is None else file.read(end - start)

    def write(self, data: bytes) -> None:
        with self.create() as file:
            file.write(data)

    def blocks(self, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        with self.open() as file:
            file.seek(start)
            while block := file.read(COPY_BYTES if end is None else min(COPY_BYTES, end - start)):
                start += len(block)
                yield block

    def checksum(self) -> str:
        crc = 0
        for block in self.blocks():
            crc = google_crc32c.extend(crc, block)
        return f"{crc:08x}"

    def copy_to(self, target: Location) -> None:
        """Copies a file."""
        target.make_parents()
        with target.create() as file:
            for block in self.blocks():
                file.write(block)

    def link_to(self, target: Location) -> None:
        """The same as `copy_to`, for a file that never changes: on a disk it costs nothing."""
        self.copy_to(target)

    def copy_tree_to(self, target: Location) -> None:
        for name in self.files():
            (self / name).copy_to(target / name)

    def make_parents(self) -> None:  # noqa: B027 - object storage has no folders to make
        pass

    def suggest_child(self, marker: str) -> str | None:
        """The fix for naming the folder above the one that holds the file `marker`."""
        return None

    def on_disk(self, scratch: str) -> str:
        """A local path to this file or folder: a copy inside `scratch`, if it is remote."""
        copy = LocalPath(scratch) / uuid.uuid4().hex
        if self.size() is None:
            self.copy_tree_to(copy)
        else:
            self.copy_to(copy)
        return copy.path


class LocalPath(Location):
    def open(self) -> BinaryIO:
        return open(self.path, "rb")

    @contextlib.contextmanager
    def create(self) -> Iterator[BinaryIO]:
        folder = os.path.dirname(self.path)
        # Only the last folder is made, so a late task can't bring back a removed workspace.
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder)
        draft = os.path.join(folder, f".draft-{uuid.uuid4().hex}")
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

    def move_to(self, target: Self) -> None:
        target.make_parents()
        os.replace(self.path, target.path)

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
        return self.path.removeprefix(os.getcwd().rstrip("/") + "/")


def _unless_absent(error: OSError) -> None:
    """A folder that can't be listed must not pass for an empty one."""
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


@contextlib.contextmanager
def os_errors_explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        is_full = error.errno in NO_ROOM
        fix = "Free some room, or choose another output." if is_full else "Fix that and run again."
        cause = str(error.strerror or error).rstrip(".")
        raise OutputError(f"{place}{cause}. {fix}") from error
