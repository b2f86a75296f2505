"""A file or folder, on a disk or in object storage."""

from __future__ import annotations

import contextlib
import errno
import functools
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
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

    @property
    def parent(self) -> Self:
        return replace(self, path=self.path.rpartition("/")[0])

    def holds(self, other: Location) -> bool:
        """Whether `other` is this place, or lies below it."""
        return f"{other.path}/".startswith(f"{self.path}/")

    def resolved(self) -> Self:
        """With every symbolic link followed."""
        return self

    def found_in(self) -> Location:
        """The folder that may be listed to find this file, or the file itself if there is none."""
        return self.parent

    def own_names(self) -> Iterable[str]:
        """Of the files that would go with this folder: none that lies behind a link."""
        return self.files()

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
    def stamps(self, names: Collection[str]) -> dict[str, str]:
        """For those of these files below this folder that exist, what changes when they do."""

    @abstractmethod
    def matches(self, pattern: str) -> dict[str, int]:
        """As `files`, but only those that a glob matches or that lie in a folder it matches."""

    @abstractmethod
    def remove(self) -> None:
        """Removes a file or a whole folder, if it is there."""

    def files_in(self, folders: Collection[str]) -> list[str]:
        """The relative paths of the files below some of this folder's folders, at any depth."""
        return [f"{folder}/{name}" for folder in folders for name in (self / folder).files()]

    def remove_files(self, names: Iterable[str]) -> None:
        """Removes files below this folder, by their exact relative paths."""
        for name in names:
            (self / name).remove()

    def read(self, start: int = 0, end: int | None = None) -> bytes:
        with self.open() as file:
            file.seek(start)
            return file.read() if end is None else file.read(end - start)

    def read_if_there(self) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return self.read()
        return None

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
        return checksum_of(self.blocks())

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

    @abstractmethod
    def on_disk(self, scratch: str) -> str:
        """A local path: if it is remote, to a copy inside `scratch`. A file keeps its name."""


def stamps_of(files: Iterable[Location]) -> dict[str, str]:
    """By path. Files that were found through one path of a job are looked up together."""
    groups: dict[tuple[Location, Location], list[str]] = {}
    for file in files:
        named = file.found_in()
        groups.setdefault((named, file.parent if named == file else named), []).append(file.path)
    return {
        f"{folder.path}/{name}": stamp
        for (_, folder), paths in groups.items()
        for name, stamp in folder.stamps([path[len(folder.path) + 1 :] for path in paths]).items()
    }


def checksum_of(blocks: Iterable[bytes]) -> str:
    return f"{functools.reduce(google_crc32c.extend, blocks, 0):08x}"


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
