"""Turns a path or a URL into a Location. Beam is imported only for a URL."""

import os

from ..schemas.location import LocalPath, Location


def locate(path: str | os.PathLike[str]) -> Location:
    path = os.fspath(path)
    if "://" not in path:
        return LocalPath(os.path.abspath(os.path.expanduser(path)))
    from .object_store import ObjectPath

    return ObjectPath.parse(path)
