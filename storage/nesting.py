"""Keeps the folders that skewless writes out of each other."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..schemas.errors import OutputError
from ..schemas.manifest import GRAPH, MANIFEST
from .location import Location

WORK = ".skewless-"
"""In the name of every workspace."""
NEW = f".new{WORK}"
"""How the name of a file starts that marks an output until it is in its place."""


@dataclass(frozen=True)
class FolderKind:
    marker: str
    """The file that describes such a folder. A folder without it is never replaced."""
    noun: str


OUTPUT = FolderKind(MANIFEST, "output")
PREDICTIONS = FolderKind("_skewless.json", "folder of predictions")  # Parquet's readers skip _
EXPORT = FolderKind("assets.extra/skewless.json", "export")
ONNX_EXPORT = FolderKind("skewless.json", "export")
SAVED_MODEL, ONNX_MODEL = "saved_model.pb", "model.onnx"
ONNX_PRODUCER = "skewless"
_PRODUCER_FIELD = bytes([0x12, len(ONNX_PRODUCER)]) + ONNX_PRODUCER.encode()
"""In a ModelProto, it follows the two bytes of the IR version."""
_SAVED_MODEL_PARTS = {SAVED_MODEL, "fingerprint.pb", "variables", "assets", "assets.extra"}


def read_marker(file: Location) -> dict[str, Any]:
    """Empty unless skewless wrote it, for an output or for predictions."""
    try:
        data = json.loads(file.read()) if file.size() else {}
        return data if data["libraries"]["skewless"] is not None else {}
    except (ValueError, LookupError, TypeError, RecursionError):
        return {}


def listed_paths(marker: dict[str, Any]) -> list[str]:
    """The files that an output's or predictions' marker names, in any format."""
    with contextlib.suppress(LookupError, TypeError, AttributeError):
        splits = marker.get("splits", {}).values()
        shards = [shard["path"] for split in splits for shard in split["shards"]]
        return [*marker.get("files", ()), *marker.get("paths", ()), *shards]
    return []


def is_own_onnx(file: Location) -> bool:
    return bool(file.size()) and file.read(2, 2 + len(_PRODUCER_FIELD)) == _PRODUCER_FIELD


def describes_onnx_export(file: Location) -> bool:
    """A user's own file may have this name. If it is damaged, the model beside it tells."""
    if file.size() is None:
        return False
    try:
        return json.loads(file.read())["format"] == "onnx"
    except ValueError:
        return is_own_onnx(file.parent / ONNX_MODEL)
    except (LookupError, TypeError, RecursionError):
        return False


def check_outside(target: Location, may_adjoin: bool = False) -> None:
    """With `may_adjoin`, it may lie in an output or an export, beside what that is made of."""
    paths = {target.resolved(): may_adjoin}
    paths.setdefault(target, True)  # as it is written too, for a part of an output may be a link
    for path, is_lenient in paths.items():
        for folder, child in _folders_above(path):
            kind = kind_of(folder)
            if kind and (not is_lenient or _is_part(child, folder, kind)):
                raise OutputError(
                    f"{target}: it is inside the skewless {kind.noun} {folder}. "
                    "Choose a path outside that."
                )


def _folders_above(path: Location) -> Iterator[tuple[Location, str]]:
    """Each with the name in it that leads to `path`. No root or bucket is an output."""
    while "/" in path.parent.path.rpartition("://")[2]:
        yield path.parent, path.name
        path = path.parent


def kind_of(folder: Location) -> FolderKind | None:
    with contextlib.suppress(OSError):  # a user may have no rights above the target
        # A copy of a manifest alone makes no output.
        if read_marker(folder / MANIFEST) and (folder / GRAPH / SAVED_MODEL).size():
            return OUTPUT
        if read_marker(folder / PREDICTIONS.marker):
            return PREDICTIONS
        if (folder / EXPORT.marker).size():
            return EXPORT
        if describes_onnx_export(folder / ONNX_EXPORT.marker):
            return ONNX_EXPORT
    return None


def _is_part(name: str, folder: Location, kind: FolderKind) -> bool:
    if kind is OUTPUT:
        manifest = read_marker(folder / MANIFEST)
        paths = [MANIFEST, *manifest.get("files", ()), *manifest.get("splits", ())]
        return name in {path.partition("/")[0] for path in paths}
    if kind is ONNX_EXPORT:
        return name in (ONNX_MODEL, kind.marker)
    return kind is PREDICTIONS or name in _SAVED_MODEL_PARTS  # Parquet's readers take every file
