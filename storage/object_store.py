"""A file or folder on gs:// or s3://, through one fsspec client per store and process."""

import contextlib
import fnmatch
import functools
import gzip
import io
import math
import os
import re
import threading
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from ..schemas.errors import first_line_of
from ..schemas.private_apis import ExactNames
from .disk import LocalPath, Scratch
from .location import Location
from .store_listing import Listing, folders_above, list_all, list_around, list_some

_S3_ARGUMENTS = {
    "s3_access_key_id": "aws_access_key_id",
    "s3_secret_access_key": "aws_secret_access_key",
    "s3_session_token": "aws_session_token",
    "s3_endpoint_url": "endpoint_url",
    "s3_region_name": "region_name",
    "s3_api_version": "api_version",
    "s3_verify": "verify",
}
STORE_FLAGS = (*_S3_ARGUMENTS, "s3_disable_ssl", "impersonate_service_account")
_VARIABLES = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR_HOST")
# A cached listing would hide what other workers write.
_UNCACHED = {"use_listings_cache": False, "skip_instance_cache": True}

_lock = threading.Lock()
_this_thread = threading.local()
_latest_flags: frozenset[tuple[str, Any]] = frozenset()
_BLOCK_BYTES = 8 << 20
_S3_COPY_BYTES = 50 << 20
_MOST_PARTS = 10_000
"""Of an object on S3."""
_S3_DELETES_PER_REQUEST = 1000


def use_flags(flags: Mapping[str, Any]) -> None:
    """For this thread, and for those that set none. Paths hold no keys, as they are saved."""
    global _latest_flags
    _latest_flags = _this_thread.flags = frozenset(flags.items())


def use_beam_flags(given: Mapping[str, Any], shares_account: bool = False) -> dict[str, Any]:
    """Uses the stores' among Beam's parsed flags, and gives those that workers need.

    As in Beam, workers act as their own account, unless they run in the launcher.
    """
    use_flags(flags := {flag: given[flag] for flag in STORE_FLAGS if given.get(flag)})
    return {k: v for k, v in flags.items() if shares_account or k != "impersonate_service_account"}


def current_flags() -> dict[str, Any]:
    return dict(getattr(_this_thread, "flags", _latest_flags))


def client_for(scheme: str, as_stored: bool = False) -> Any:
    """With `as_stored`, it leaves an object's Content-Encoding on. S3's client always does."""
    flags = frozenset(current_flags().items())
    # Not `items()`, which raises if another thread removes a variable meanwhile.
    variables = frozenset((key, os.getenv(key)) for key in os.environ if key.startswith(_VARIABLES))
    with _lock:
        return _client(scheme, as_stored and scheme == "gs", flags, (variables, os.getpid()))


@functools.lru_cache(8)
def _client(
    scheme: str, as_stored: bool, flags: frozenset[tuple[str, Any]], environment: object
) -> Any:
    """`environment` is only part of the cache's key: the libraries read it by themselves."""
    return _s3_client(dict(flags)) if scheme == "s3" else _gcs_client(dict(flags), as_stored)


def _s3_client(flags: dict[str, Any]) -> Any:
    from s3fs import S3FileSystem

    arguments = {name: flags[flag] for flag, name in _S3_ARGUMENTS.items() if flag in flags}
    client = S3FileSystem(
        use_ssl=not flags.get("s3_disable_ssl"), client_kwargs=arguments, **_UNCACHED
    )
    client.connect()
    return client


def _gcs_client(flags: dict[str, Any], as_stored: bool) -> Any:
    from gcsfs.core import GCSFileSystem

    class Gcs(ExactNames, GCSFileSystem):
        @property
        def on_google(self) -> bool:
            """Once it is signed in, this decides only whether deletes go in batches."""
            return hasattr(self, "credentials") or super().on_google

    session = {"auto_decompress": not as_stored}
    return Gcs(token=impersonated(flags), session_kwargs=session, **_UNCACHED)


def impersonated(flags: Mapping[str, Any]) -> Any:
    """Google's credentials for Beam's flag. None leaves it to a client to find the default ones."""
    if not (accounts := flags.get("impersonate_service_account")):
        return None
    import google.auth.impersonated_credentials

    *delegates, account = accounts.split(",")
    scopes = ["https://www.googleapis.com/auth/cloud-platform"]
    return google.auth.impersonated_credentials.Credentials(
        google.auth.default(scopes)[0], account, scopes, delegates
    )


@dataclass(frozen=True)
class ObjectPath(Location):
    """Of an object with Content-Encoding: gzip on gs://, sizes and ranges are those of the stored
    gzip file, which a source then unpacks as any other. Only the whole object comes decoded.
    """

    named: str = field(default="", compare=False, repr=False)
    """The path that this one was reached from. It bounds what is listed for its stamp."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "named", self.named or self.path)

    def found_in(self) -> Location:
        named = ObjectPath(self.named)
        return named if named.holds(self) else self

    def open(self) -> BinaryIO:
        with self._client() as client:
            return _Download(self, client.size(self.path))  # type: ignore[return-value]

    def read(self, start: int = 0, end: int | None = None) -> bytes:
        if not start and end is None:
            with self._client() as client:
                return self._whole(client)
        if end is not None and end <= start:
            return b""
        try:
            with self._client(as_stored=True) as client:
                data = client.cat_file(self.path, start=start, end=end)
        except OSError:
            if (size := self.size()) is None or start < size:
                raise
            return b""  # a store refuses a range that starts past the end
        if end is not None and len(data) > end - start:
            cause = "The store sends all of this object when it is asked for a range"
            raise OSError(None, f"{cause}. Upload it without Content-Encoding: gzip", self.path)
        return data

    def read_if_there(self) -> bytes | None:
        with self._client() as client, contextlib.suppress(FileNotFoundError):
            return self._whole(client)
        return None

    def _whole(self, client: Any) -> bytes:
        # Otherwise s3fs would first ask for its size, to fetch it in parts.
        options = {"max_concurrency": 1} if self._is_on_s3 else {}
        return client.cat_file(self.path, **options)

    def blocks(self, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        if end is None:
            with self._client() as client:
                info = client.info(self.path)
            if not start and info.get("contentEncoding") == "gzip":
                decoded = gzip.GzipFile(fileobj=_Download(self, info["size"]))
                yield from iter(lambda: decoded.read(_BLOCK_BYTES), b"")
                return
            end = info["size"]
        for first in range(start, end, _BLOCK_BYTES):
            yield self.read(first, min(first + _BLOCK_BYTES, end))

    def write(self, data: bytes) -> None:
        with self._client() as client:
            client.pipe_file(self.path, data)

    @contextlib.contextmanager
    def create(self) -> Iterator[BinaryIO]:
        with Scratch() as scratch:
            with open(draft := f"{scratch}/draft", "wb") as file:
                yield file
            part_bytes = _part_bytes(os.path.getsize(draft), _BLOCK_BYTES)
            with self._client() as client:
                client.put_file(draft, self.path, chunksize=part_bytes)

    def size(self) -> int | None:
        with self._client() as client, contextlib.suppress(FileNotFoundError):
            info = client.info(self.path)
            return info["size"] if info["type"] == "file" else None
        return None

    def files(self) -> dict[str, int]:
        with self._client() as client:
            return _sizes(list_all(client, self.path))

    def files_in(self, folders: Collection[str]) -> list[str]:
        starts = {f"{folder}/" for folder in folders}
        with self._client() as client:
            listed = list_around(client, self.path, starts) if starts else {}
        return [name for name in listed if not starts.isdisjoint(folders_above(name))]

    def stamps(self, names: Collection[str]) -> dict[str, str]:
        with self._client() as client:
            listed = list_around(client, self.path, names)
        found = {name: listed[name] for name in names if name in listed}
        return {name: info.get("ETag") or str(info["generation"]) for name, info in found.items()}

    def matches(self, pattern: str) -> dict[str, int]:
        """fsspec's globs don't take in the files of a folder that they match."""
        parts = pattern.rstrip("/").split("/")

        def may_match(folder: str) -> bool:
            return all(map(fnmatch.fnmatchcase, folder.split("/")[:-1], parts))

        with self._client() as client:
            start = re.split(r"[*?[]", pattern)[0]
            listed = _sizes(list_some(client, self.path, start, may_match))
        return {name: size for name, size in listed.items() if _is_within(name.split("/"), parts)}

    def remove(self) -> None:
        if self.size() is None:
            self.remove_files(self.files())
        else:
            self.parent.remove_files([self.name])

    def remove_files(self, names: Iterable[str]) -> None:
        paths = [(self / name).path.partition("://")[2] for name in names]
        with self._client() as client:
            if self._is_on_s3:
                _delete_from_s3(client, paths)
            elif paths:
                with contextlib.suppress(FileNotFoundError):
                    client.rm(paths)

    def copy_to(self, target: Location) -> None:
        if target.path[:3] != self.path[:3]:
            return super().copy_to(target)
        size = (self._is_on_s3 and self.size()) or 0
        # s3fs takes this option only for an object that it copies in parts.
        is_huge = (block := _part_bytes(size, _S3_COPY_BYTES)) > _S3_COPY_BYTES
        with self._client() as client:
            return client.cp_file(self.path, target.path, **({"block": block} if is_huge else {}))

    def on_disk(self, scratch: str) -> str:
        copy = LocalPath(scratch) / uuid.uuid4().hex
        if self.size() is None:
            self.copy_tree_to(copy)
        else:
            copy /= self.name
            self.copy_to(copy)
        return copy.path

    @property
    def _is_on_s3(self) -> bool:
        return self.path.startswith("s3:")

    @contextlib.contextmanager
    def _client(self, as_stored: bool = False) -> Iterator[Any]:
        """Turns each library's own errors into an OSError that names this path."""
        try:
            yield client_for(self.path.partition("://")[0], as_stored)
        except ModuleNotFoundError:  # the entrance says what to install
            raise
        except Exception as error:
            cause = first_line_of(error) or type(error).__name__
            if isinstance(error, FileNotFoundError):
                cause = "There is no such object or bucket"
            raise OSError(
                None, f"{cause} (check the bucket and your credentials)", self.path
            ) from error


def _sizes(listing: Listing) -> dict[str, int]:
    return {name: info["size"] for name, info in listing.items()}


def _part_bytes(size: int, least: int) -> int:
    """A multiple of `least`, as gs:// too needs parts of a round size."""
    return least * max(1, math.ceil(size / (least * _MOST_PARTS)))


def _delete_from_s3(client: Any, paths: list[str]) -> None:
    """s3fs's `rm` takes names as globs, and passes over the objects that it fails to delete."""
    for start in range(0, len(paths), _S3_DELETES_PER_REQUEST):
        keys = [
            {"Key": p.partition("/")[2]} for p in paths[start : start + _S3_DELETES_PER_REQUEST]
        ]
        answer = client.call_s3(
            "delete_objects",
            Bucket=paths[0].partition("/")[0],
            Delete={"Objects": keys, "Quiet": True},
        )
        for failure in answer.get("Errors", []):
            raise OSError(f"{failure['Key']} can't be deleted: {failure.get('Message')}")


def _is_within(names: list[str], patterns: list[str]) -> bool:
    """Whether a path, or a folder above it, matches a glob. Both are split at their slashes."""
    if not names or not patterns:
        return not patterns
    if patterns[0] == "**":
        return any(_is_within(names[skipped:], patterns[1:]) for skipped in range(len(names)))
    return fnmatch.fnmatchcase(names[0], patterns[0]) and _is_within(names[1:], patterns[1:])


class _Download(io.BufferedIOBase):
    """Fetches what is asked for. Once reads follow one another, it fetches as much again ahead."""

    def __init__(self, location: Location, size: int) -> None:
        self._location, self._size = location, size
        self._position = self._read_from = 0
        self._ahead = io.BytesIO()

    def read(self, size: int | None = -1) -> bytes:
        wanted = self._size if size is None or size < 0 else size
        data = self._ahead.read(wanted)
        start = self._position + len(data)
        if len(data) < wanted and start < self._size:
            ahead = min(self._position - self._read_from, _BLOCK_BYTES)
            end = min(max(self._position + wanted, start + ahead), self._size)
            self._ahead = io.BytesIO(self._location.read(start, end))
            data += self._ahead.read(wanted - len(data))
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position != self._position:
            self._position = self._read_from = position
            self._ahead = io.BytesIO()
        return position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
