"""From the paths in a job to the files to read, and their formats."""

from __future__ import annotations

import glob
import os
from collections import Counter
from dataclasses import dataclass, field, replace

from ...columns.tfrecord import HEADER
from ...schemas.errors import DataError, JobError, counted, quoted
from ...schemas.job import ReadSettings
from ...schemas.settings import TRAIN, Splits
from ...storage.locate import locate
from ...storage.location import Location
from .base import Format, SourceFile, extension_of
from .common.compression import chunks, compression_of
from .delimited.reader import Delimited
from .registry import formats
from .text import Text


@dataclass
class SourceFiles:
    files: list[SourceFile] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def find_files(
    settings: ReadSettings, splits: Splits, output: Location | None = None
) -> SourceFiles:
    """Never looks inside `output`, which may lie within a source folder."""
    source = settings.source
    by_split: dict[str | None, tuple[str, ...]] = {None: source.path}
    if splits.files is not None:
        by_split = dict(splits.files.items())
    elif not source.path and source.name:
        default = formats()[source.format].default_path() if source.format else None
        by_split = {None: (default,) if default else ()}
    if not all(by_split.values()):
        raise JobError(f"{settings.place}: the job names no data. Add source.path.")
    found = SourceFiles()
    for split, paths in by_split.items():
        files = [f for path in paths for f in _files_at(path, settings, output, found.warnings)]
        for file in {(file.location, file.members): file for file in files}.values():
            own_split = None if splits.divides_rows else split or file.split or TRAIN
            found.files.append(replace(file, split=own_split))
    return found


def _files_at(
    path: str, settings: ReadSettings, output: Location | None, warnings: list[str]
) -> list[SourceFile]:
    location = locate(settings.resolve(path))
    if (size := location.size()) is not None:
        return [_format_of(location, size, settings).one_file(location, size)]
    folder, sizes = location, location.files()
    is_glob = not sizes and glob.has_magic(path)
    if is_glob:
        folder, sizes = _globbed(location, path, settings)
    if output and output.holds(folder):
        output = None  # it holds the source, which the caller refuses in so many words
    sizes = {
        name: size
        for name, size in sizes.items()
        if not any(part.startswith((".", "_")) for part in name.split("/"))
        and not (output and (folder / name).path.startswith(output.path + "/"))
    }
    kind = _usual_format(folder, sizes, settings)
    if is_glob and not kind.is_dataset:
        located = [(folder / name, size) for name, size in sizes.items()]
        selected = [_format_of(*file, settings).one_file(*file) for file in located]
    else:
        chosen = kind.select(folder, sizes, settings) if sizes else []
        selected = [replace(file, format=kind.name) for file in chosen]
    if not selected:
        what = "nothing matches" if is_glob else "no such file, and no folder with data in it"
        start = "" if settings.folder == os.getcwd() else "; it is relative to the job file"
        raise DataError(f"{location}: {what}. Check the path{start}.")
    read = {(f.location / member).path for f in selected for member in f.members or [""]}
    if not kind.has_side_files and (passed := [n for n in sizes if (folder / n).path not in read]):
        warnings.append(
            f"{folder}: passed over {counted(len(passed), 'file')} not named as {kind.name}, such "
            f"as {quoted(passed[0])}. To read one, name it in source.path or splits.files."
        )
    return selected


def _globbed(
    location: Location, path: str, settings: ReadSettings
) -> tuple[Location, dict[str, int]]:
    """The folder that a glob starts from, and the files in and among its matches."""
    parts = path.split("/")
    fixed = "/".join(parts[: next(i for i, part in enumerate(parts) if glob.has_magic(part))])
    start = settings.resolve(fixed or ("/" if path.startswith("/") else "."))
    folder = replace(location, path=start)
    return folder, folder.matches(path[len(fixed) :].lstrip("/"))


def by_extension(extension: str) -> Format | None:
    return next((kind for kind in formats().values() if extension in kind.extensions), None)


def _format_of(location: Location, size: int, settings: ReadSettings) -> Format:
    """As the job says, or else by the extension, or else by the first bytes."""
    if settings.source.format:
        return formats()[settings.source.format]
    kind = by_extension(extension_of(location.name))
    if isinstance(kind, Text) and (set(settings.schema) - {"line"} or settings.source.delimiter):
        return Delimited()
    if kind:
        return kind
    file = SourceFile(location, str(location), size)
    head = next(chunks(file, compression_of(file), HEADER), b"")
    # A TFRecord starts with a length, which may look like any other start: so that goes first.
    for kind in sorted(formats().values(), key=lambda kind: kind.magic is not None):
        if kind.starts(head):
            return kind
    if head.startswith(b"PK\x03\x04"):
        raise DataError(
            f"{file.name}: a zip archive or a spreadsheet. Unpack it, or save it as CSV."
        )
    return Delimited()


def _usual_format(folder: Location, sizes: dict[str, int], settings: ReadSettings) -> Format:
    """As the job says, or else the format of most of the bytes."""
    if settings.source.format:
        return formats()[settings.source.format]
    if owner := next((kind for kind in formats().values() if kind.owns(sizes)), None):
        return owner
    weights: Counter[str] = Counter()
    for name, size in sizes.items():
        weights[extension_of(name)] += size
    known = [extension for extension, _ in weights.most_common() if by_extension(extension)]
    # A README is not the data, however small the data is.
    known.sort(key=lambda extension: extension in Text.extensions)
    example = next((n for n in sizes if not known or extension_of(n) == known[0]), None)
    return _format_of(folder / example, sizes[example], settings) if example else Delimited()
