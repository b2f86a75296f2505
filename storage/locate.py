"""Turns a path or a URL into a Location."""

import importlib.util
import os
import re

from ..schemas.errors import JobError, quoted
from .disk import LocalPath
from .location import Location
from .object_store import ObjectPath

Path = str | os.PathLike[str]


def locate(path: Path) -> Location:
    path = os.fspath(path)
    if "://" not in path:
        return LocalPath(os.path.abspath(os.path.expanduser(path)))
    if not re.match(r"(gs|s3)://[^/]+/[^/]", path):
        raise JobError(
            f"{quoted(path)} is not a place that skewless can use. "
            "Give a local path, gs://BUCKET/PATH or s3://BUCKET/PATH."
        )
    if path.startswith("s3:") and importlib.util.find_spec("s3fs") is None:
        raise JobError(f"{path}: S3 needs s3fs. Install skewless with its s3 extra.")
    return ObjectPath(path.rstrip("/"))
