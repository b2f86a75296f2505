"""Lists part of a folder in an object store, with few requests and without the folders beside it.

A store lists by prefix, 1,000 names to a request. So listing each of many folders is slow, and
listing all that starts as they do may take in a whole bucket.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any

Listing = dict[str, dict[str, Any]]
"""What the store says of each file, by its path relative to a folder."""


def list_all(client: Any, folder: str, start: str = "") -> Listing:
    """Every file whose relative path starts with `start`."""
    bucket, prefix = _bucket_and_prefix(folder)
    # Given an absent folder itself, s3fs asks twice more, and gcsfs lists `out-2/` for `out/`.
    found = client.find(bucket, prefix=prefix + start, detail=True)
    return _files(_relative(found.values(), folder))


def list_some(client: Any, folder: str, start: str, is_wanted: Callable[[str], bool]) -> Listing:
    """As `list_all`, but of the folders that `start` leads to, only those that are wanted.

    `is_wanted` gets a folder's relative path, with a slash at its end.
    """
    bucket, prefix = _bucket_and_prefix(folder)
    if folder.startswith("s3:"):
        found = client.find(bucket, prefix=prefix + start, maxdepth=1, withdirs=True, detail=True)
        level = _relative(found.values(), folder)
    else:
        level = _relative(client.ls(bucket, prefix=prefix + start, detail=True), folder)
    folders = {name.rstrip("/") + "/" for name, info in level.items() if info["type"] != "file"}
    wanted = {name for name in folders if len(name) > len(start) and is_wanted(name)}
    files = _files(level)
    for own_start in _starts_of(wanted, folders - wanted - {start}, len(start)):
        files |= list_all(client, folder, own_start)
    return dict(sorted(files.items()))


def list_around(client: Any, folder: str, names: Collection[str]) -> Listing:
    """These files, and those in the names that end in a slash. It may give their neighbours too."""
    above = {folder for name in names for folder in folders_above(name)}
    start = os.path.commonprefix([name.rstrip("/") for name in names])  # noqa: RUF071 - of keys
    return list_some(client, folder, start, above.__contains__)


def folders_above(name: str) -> list[str]:
    """Each with a slash at its end."""
    return [name[: slash.end()] for slash in re.finditer("/", name)]


def _starts_of(wanted: set[str], others: set[str], least: int) -> set[str]:
    """The fewest prefixes that cover the wanted names and none of the others."""
    taken = {name[:end] for name in others for end in range(least, len(name) + 1)}
    return {
        next(name[:end] for end in range(least, len(name) + 1) if name[:end] not in taken)
        for name in wanted
    }


def _bucket_and_prefix(folder: str) -> tuple[str, str]:
    bucket, _, prefix = f"{folder.partition('://')[2]}/".partition("/")
    return bucket, prefix


def _relative(found: Iterable[dict[str, Any]], folder: str) -> Listing:
    start = folder.partition("://")[2] + "/"
    inside = (info for info in found if info["name"].startswith(start) and info["name"] != start)
    return {info["name"].removeprefix(start): info for info in inside}


def _files(listing: Listing) -> Listing:
    """Without the empty objects by which some tools mark a folder."""
    return {
        name: info
        for name, info in sorted(listing.items())
        if info["type"] == "file" and not name.endswith("/")
    }
