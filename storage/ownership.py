"""Tells the files that skewless wrote from the user's, as a write may replace only the former."""

import errno
import os
import re
import shutil
import stat
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Self

from ..schemas.errors import JobError, OutputError, quoted
from .disk import LocalPath
from .location import COPY_BYTES, Location
from .nesting import (
    EXPORT,
    NEW,
    ONNX_EXPORT,
    ONNX_MODEL,
    OUTPUT,
    PREDICTIONS,
    SAVED_MODEL,
    WORK,
    describes_onnx_export,
    is_own_onnx,
    listed_paths,
    read_marker,
)

_FILENAME_TAG = 0x12
"""Of an AssetFileDef. Parsing the graph would take TensorFlow, and its import seconds."""
_EXPORT_FILES = re.compile(
    r"(saved_model|fingerprint)\.pb|variables/variables\.(index|data-\d+-of-\d+)"
    r"|assets\.extra/(skewless\.json|tf_serving_warmup_requests)"
)


@dataclass(frozen=True)
class Occupants:
    """The files in a folder that is to be replaced, by their relative paths."""

    folder: Location
    ours: set[str]
    """An overwrite deletes them. An export inside an output goes too."""
    others: set[str]
    """An overwrite keeps them."""

    @classmethod
    def of(cls, folder: Location) -> Self:
        found = list(folder.own_names())
        names = {name for name in found if not _is_work(name)}
        ours: set[str] = set()
        for marker in (OUTPUT.marker, PREDICTIONS.marker):
            # In a store, a run that died while publishing has left those of both outputs.
            left = (name for name in found if _is_work(name) and name.endswith(f"/{marker}"))
            for name in (marker, *left) if marker in names else left:
                if contents := read_marker(folder / name):
                    ours |= {marker, *listed_paths(contents)}
        for kind, files_of in ((EXPORT, _files_of_export), (ONNX_EXPORT, _files_of_onnx_export)):
            markers = (name for name in names if f"/{name}".endswith(f"/{kind.marker}"))
            for start in (marker.removesuffix(kind.marker) for marker in markers):
                is_in_a_copy = any(
                    f"{above}/{OUTPUT.marker}" in names for above in _folders_of([start])
                )
                if not start or (OUTPUT.marker in ours and not is_in_a_copy):
                    ours |= files_of(folder, start, names)
        ours |= _folders_of(ours)  # a part of an output may be a link to a folder
        return cls(folder, names & ours, names - ours)

    def check_room_for(self, paths: Collection[str], owns_folders: bool) -> None:
        """With `owns_folders`, other files can't lie among these, where a glob would read them."""
        folders = _folders_of(paths)
        files = set(paths)
        for name in sorted(self.others):
            above, is_hidden = _folders_of([name]), "/." in name
            is_among = owns_folders and not is_hidden and not above.isdisjoint(folders)
            if name in folders or is_among or not files.isdisjoint({name, *above}):
                raise OutputError(
                    f"{self.folder / name}: skewless didn't write this, and needs its place. "
                    "Move it, or choose another path."
                )

    def keep_others_in(self, new: str) -> None:
        """On a disk, links them into the new folder. So at no moment of a swap are they absent."""
        emptied = _folders_of(self.ours) | ({"assets"} if EXPORT.marker in self.ours else set())
        gone = self.ours | (emptied - self.others - _folders_of(self.others))
        pending = [""] if os.path.isdir(self.folder.path) else []
        for below in pending:
            for entry in os.scandir(f"{self.folder.path}/{below}"):
                name, copy = below + entry.name, f"{new}/{below}{entry.name}"
                if name in gone or _is_work(name):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    os.makedirs(copy, entry.stat().st_mode | stat.S_IRWXU, exist_ok=True)
                    pending.append(f"{name}/")
                elif not os.path.lexists(copy):
                    _link(entry.path, copy)


def _link(source: str, copy: str) -> None:
    try:
        os.link(source, copy, follow_symlinks=False)
    except OSError as error:
        if error.errno == errno.EXDEV:  # removing the old folder would empty that volume
            raise OutputError(
                f"{source}: it is on a volume that is mounted inside the folder to replace. "
                "Mount it elsewhere, or choose another path."
            ) from None
        shutil.copy2(source, copy, follow_symlinks=False)


def _is_work(name: str) -> bool:
    return name.startswith((WORK, NEW))


def _files_of_onnx_export(folder: Location, start: str, _: Iterable[str]) -> set[str]:
    """A user may have put a model of their own in the place of ours."""
    description, model = start + ONNX_EXPORT.marker, start + ONNX_MODEL
    if not describes_onnx_export(folder / description):
        return set()
    is_own = not (folder / model).size() or is_own_onnx(folder / model)
    return {description, model} if is_own else {description}


def _files_of_export(folder: Location, start: str, names: Iterable[str]) -> set[str]:
    """A graph names its assets. Without one, the export was killed while it was being copied."""
    graph = (folder / f"{start}{SAVED_MODEL}").read_if_there()

    def is_own(name: str) -> bool:
        if name.startswith("assets/"):
            asset = os.fsencode(name.removeprefix("assets/"))
            size = [len(asset)] if len(asset) < 128 else [len(asset) % 128 + 128, len(asset) // 128]
            return graph is None or bytes([_FILENAME_TAG, *size]) + asset in graph
        return bool(_EXPORT_FILES.fullmatch(name))

    return {name for name in names if name.startswith(start) and is_own(name[len(start) :])}


def _folders_of(names: Iterable[str]) -> set[str]:
    """At every level."""
    parents = {name.rpartition("/")[0] for name in names} - {""}
    return parents | _folders_of(parents) if parents else parents


def check_spared(target: Location, inputs: Iterable[Location]) -> None:
    """Refuses to replace a file that the command reads, whatever links lead to it."""
    folder = target.resolved()
    inside = [file for file in inputs if folder.holds(file.resolved())]
    ours = Occupants.of(folder).ours if inside else ()
    for file in inside:
        if file.resolved().path.removeprefix(f"{folder.path}/") in ours:
            raise JobError(
                f"{target}: the output would replace {quoted(file)}, which it is made from. "
                "Copy that file elsewhere, or choose another path."
            )


def check_replaceable(file: Location, noun: str, is_one: Callable[[bytes], bool]) -> None:
    """A file may replace only an empty one, or one of its own kind, going by its first bytes."""
    is_special = isinstance(file, LocalPath) and os.path.exists(file.path) and file.size() is None
    if is_special or (file.size() and not is_one(file.read(0, COPY_BYTES))):
        raise OutputError(
            f"{file}: it exists and is not {noun}, so it is left alone. Choose another path."
        )
