"""Turns a path or a URL into a Location. Beam is imported only for a URL."""

import importlib.util
import os
import re

from ..schemas.errors import JobError, quoted
from .location import LocalPath, Location


def locate(path: str | os.PathLike[str]) -> Location:
    path = os.fspath(path)
    if "://" not in path:
        return LocalPath(os.path.abspath(os.path.expanduser(path)))
    if not re.match(r"(gs|s3)://[^/]+/[^/]", path):
        raise JobError(
            f"{quoted(path)} is not a place that skewless can use. "
            "Give a local path, gs://BUCKET/PATH or s3://BUCKET/PATH."
        )
    if path.startswith("gs:"):
        from .object_store import ObjectPath

        return ObjectPath(path.rstrip("/"))
    if importlib.util.find_spec("boto3") is None:
        raise JobError(f"{path}: S3 needs boto3. Install skewless with its s3 extra.")
    from .s3 import S3Path

    return S3Path(path.rstrip("/"))
