"""gs:// and s3://, through Beam's FileSystems."""

from __future__ import annotations

import contextlib
import glob
import importlib.util
import io
import re
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any, BinaryIO, Self

from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems

from ..schemas.errors import JobError, quoted
from ..schemas.location import COPY_BYTES, Location
from ..schemas.private_apis import add_empty_part

_AS_IT_IS = {"compression_type": CompressionTypes.UNCOMPRESSED}
_DOWNLOAD_BYTES = 8 << 20


class ObjectPath(Location):
    @classmethod
    def parse(cls, url: str) -> ObjectPath:
        if not re.match(r"(gs|s3)://[^/]+/[^/]", url):
            raise JobError(
                f"{quoted(url)} is not a place that skewless can use. "
                "Give a local path, gs://BUCKET/PATH or s3://BUCKET/PATH."
            )
        if url.startswith("s3:") and importlib.util.find_spec("boto3") is None:
            raise JobError(f"{url}: S3 needs boto3. Install skewless with its s3 extra.")
        return cls(url.rstrip("/"))

    def open(self) -> BinaryIO:
        with self._as_os_errors():
            file = FileSystems.open(self.path, **_AS_IT_IS)
        return io.BufferedReader(_Download(file, self), COPY_BYTES)

    def read(self, start: int = 0, end: int | None = None) -> bytes:
        with self._as_os_errors(), FileSystems.open(self.path, **_AS_IT_IS) as file:
            if end is None or not hasattr(file, "raw"):
                file.seek(start)
                return file.read(-1 if end is None else end - start)
            file.raw.seek(start)  # past the buffer, which would fetch 16 MB for any read
            return file.raw.read(end - start) if end > start else b""

    @contextlib.contextmanager
    def create(self) -> Iterator[BinaryIO]:
        # Beam's writers publish whatever they have when closed, even after an error.
        with tempfile.SpooledTemporaryFile(_DOWNLOAD_BYTES) as draft:
            yield draft  # type: ignore[misc]
            draft.seek(0)
            with self._as_os_errors():
                upload = FileSystems.create(self.path, **_AS_IT_IS)
                shutil.copyfileobj(draft, upload, _DOWNLOAD_BYTES)
                if not draft.tell() and self.path.startswith("s3:"):
                    add_empty_part(upload)
                upload.close()

    def size(self) -> int | None:
        with self._as_os_errors():
            if not FileSystems.exists(self.path):
                return None
            return FileSystems.get_filesystem(self.path).size(self.path)

    def files(self) -> dict[str, int]:
        prefix = self.path + "/"
        found = self._match(glob.escape(prefix) + "**")
        return {path.removeprefix(prefix): size for path, size in found.items()}

    def matches(self, pattern: str) -> list[Self]:
        return [type(self)(path) for path in self._match(pattern)]

    def _match(self, pattern: str) -> dict[str, int]:
        with self._as_os_errors():
            found = FileSystems.match([pattern])[0].metadata_list
        return dict(sorted((f.path, f.size_in_bytes) for f in found if not f.path.endswith("/")))

    def remove(self) -> None:
        paths = [self.path] if self.size() is not None else [f"{self}/{n}" for n in self.files()]
        if paths:
            with self._as_os_errors():
                FileSystems.delete(paths)

    def copy_to(self, target: Location) -> None:
        if target.path[:5] != self.path[:5]:
            return super().copy_to(target)
        with self._as_os_errors():
            return FileSystems.copy([self.path], [target.path])

    def move_to(self, target: Self) -> None:
        self.copy_to(target)
        self.remove()

    @contextlib.contextmanager
    def _as_os_errors(self) -> Iterator[None]:
        """Each client library has errors of its own."""
        try:
            yield
        except Exception as error:
            details = getattr(error, "exception_details", None) or {"": error}
            cause = str(next(iter(details.values()))).strip().split("\n")[0]
            raise OSError(
                None, f"{cause} (check the bucket and your credentials)", self.path
            ) from error


class _Download(io.RawIOBase):
    def __init__(self, file: Any, location: ObjectPath) -> None:
        self._file = file
        self._location = location

    def readinto(self, buffer: Any) -> int:
        with self._location._as_os_errors():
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
