"""s3://, with Beam's S3 client and flags.

FileSystems builds a new client for every call, which takes over 0.1 s, and it can't write an
empty object. So one client is kept, and called directly.
"""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

from apache_beam.io.aws.s3io import S3IO
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions, S3Options
from botocore.exceptions import ClientError

from ..schemas.private_apis import options_of
from .location import Location
from .object_store import ObjectPath

_NOT_FOUND, _PAST_THE_END = 404, 416


@functools.lru_cache(1)
def _client(flags: frozenset[tuple[str, Any]], environment: frozenset[tuple[str, str]]) -> Any:
    """`environment` is only part of the cache's key: boto3 reads it by itself."""
    return S3IO(options=dict(flags)).client


def _beam_io() -> S3IO:
    options = options_of(FileSystems.get_filesystem("s3://")) or {}
    if isinstance(options, PipelineOptions):
        options = options.view_as(S3Options).get_all_options(current_only=True)
    flags = frozenset(item for item in options.items() if item[0].startswith("s3_"))
    environment = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    # A copy shares the connections, but not the one download that Beam's client keeps open.
    return S3IO(client=copy.copy(_client(flags, environment)))


def _boto() -> Any:
    return _beam_io().client.client


def _status(error: ClientError) -> int:
    return error.response["ResponseMetadata"]["HTTPStatusCode"]


class S3Path(ObjectPath):
    @property
    def _address(self) -> dict[str, str]:
        bucket, _, key = self.path.removeprefix("s3://").partition("/")
        return {"Bucket": bucket, "Key": key}

    def read(self, start: int = 0, end: int | None = None) -> bytes:
        if end is not None and end <= start:
            return b""
        span = {"Range": f"bytes={start}-{end - 1 if end else ''}"} if start or end else {}
        with self.as_os_errors():
            try:
                return _boto().get_object(**self._address, **span)["Body"].read()
            except ClientError as error:
                if _status(error) != _PAST_THE_END:
                    raise
        return b""

    def size(self) -> int | None:
        with self.as_os_errors():
            try:
                return _boto().head_object(**self._address)["ContentLength"]
            except ClientError as error:
                if _status(error) != _NOT_FOUND:
                    raise
        return None

    def copy_to(self, target: Location) -> None:
        if not isinstance(target, S3Path):
            return super().copy_to(target)
        with self.as_os_errors():
            return _boto().copy(self._address, **target._address)

    def _list(self, prefix: str) -> Iterator[tuple[str, int]]:
        return _beam_io().list_files(prefix)

    def _reader(self) -> BinaryIO:
        return _beam_io().open(self.path)

    def _upload(self, draft: BinaryIO) -> None:
        _boto().upload_fileobj(draft, **self._address)

    def _delete(self, paths: list[str]) -> None:
        for _, error in _beam_io().delete_files(paths):
            if error is not None:
                raise error
