"""Object storage, through Beam's FileSystems."""

from __future__ import annotations

import contextlib
import fnmatch
import glob
import io
import re
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any, BinaryIO, Self

from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems

from .location import COPY_BYTES, Location

_AS_IT_IS = {"compression_type": CompressionTypes.UNCOMPRESSED}
_DOWNLOAD_BYTES = 8 << 20


class ObjectPath(Location):
    def open(self) -> BinaryIO:
        with self.as_os_errors():
            return io.BufferedReader(_Download(self._reader(), self), COPY_BYTES)

    def read(self, start: int = 0, end: int | None = None) -> bytes:
        with self.as_os_errors(), self._reader() as file:
            file.seek(start)
            return file.read(-1 if end is None else end - start)

    @contextlib.contextmanager
    def create(self) -> Iterator[BinaryIO]:
        # Beam's writers publish whatever they have when closed, even after an error.
        with tempfile.SpooledTemporaryFile(_DOWNLOAD_BYTES) as draft:
            yield draft  # type: ignore[misc]
            draft.seek(0)
            with self.as_os_errors():
                self._upload(draft)  # type: ignore[arg-type]

    def size(self) -> int | None:
        with self.as_os_errors():
            if not FileSystems.exists(self.path):
                return None
            return FileSystems.get_filesystem(self.path).size(self.path)

    def files(self) -> dict[str, int]:
        return self._files_starting("")

    def matches(self, pattern: str) -> dict[str, int]:
        """Beam's own globs differ from those on a disk, for folders and for `**`."""
        listed = self._files_starting(re.split(r"[*?[]", pattern)[0])
        parts = pattern.rstrip("/").split("/")
        return {name: size for name, size in listed.items() if _is_within(name.split("/"), parts)}

    def remove(self) -> None:
        paths = [self.path] if self.size() is not None else [f"{self}/{n}" for n in self.files()]
        if paths:
            with self.as_os_errors():
                self._delete(paths)

    def copy_to(self, target: Location) -> None:
        if type(target) is not type(self):
            return super().copy_to(target)
        with self.as_os_errors():
            return FileSystems.copy([self.path], [target.path])

    def move_to(self, target: Self) -> None:
        self.copy_to(target)
        self.remove()

    def _files_starting(self, start: str) -> dict[str, int]:
        with self.as_os_errors():
            found = sorted(self._list(f"{self.path}/{start}"))
        return {url.removeprefix(f"{self.path}/"): size for url, size in found if url[-1] != "/"}

    def _list(self, prefix: str) -> Iterator[tuple[str, int]]:
        found = FileSystems.match([glob.escape(prefix) + "**"])[0].metadata_list
        return ((file.path, file.size_in_bytes) for file in found)

    def _reader(self) -> BinaryIO:
        return FileSystems.open(self.path, **_AS_IT_IS)

    def _upload(self, draft: BinaryIO) -> None:
        upload = FileSystems.create(self.path, **_AS_IT_IS)
        shutil.copyfileobj(draft, upload, _DOWNLOAD_BYTES)
        upload.close()

    def _delete(self, paths: list[str]) -> None:
        FileSystems.delete(paths)

    @contextlib.contextmanager
    def as_os_errors(self) -> Iterator[None]:
        """Each client library has errors of its own."""
        try:
            yield
        except Exception as error:
            details = getattr(error, "exception_details", None) or {"": error}
            cause = str(next(iter(details.values()))).strip().split("\n")[0]
            raise OSError(
                None, f"{cause} (check the bucket and your credentials)", self.path
            ) from error


def _is_within(names: list[str], patterns: list[str]) -> bool:
    """Whether a path, or a folder above it, matches a glob. Both are split at their slashes."""
    if not names or not patterns:
        return not patterns
    if patterns[0] == "**":
        return any(_is_within(names[skipped:], patterns[1:]) for skipped in range(len(names)))
    return fnmatch.fnmatchcase(names[0], patterns[0]) and _is_within(names[1:], patterns[1:])


class _Download(io.RawIOBase):
    def __init__(self, file: Any, location: ObjectPath) -> None:
        self._file = file
        self._location = location

    def readinto(self, buffer: Any) -> int:
        with self._location.as_os_errors():
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._file.seek(offset, whence)
        return self._file.tell()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()
