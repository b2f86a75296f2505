"""From the paths in a job to the files to read, and their formats."""

import contextlib
import functools
import glob
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..schemas.errors import DataError, JobError
from ..schemas.job import ReadSettings
from ..schemas.settings import TRAIN, Splits
from ..storage.disk import LocalPath, Scratch
from ..storage.locate import locate
from ..storage.location import Location
from .base import Format, Planner, SourceFile, extension_of, is_archive
from .bigquery.reader import URL_START, BigQuery
from .class_folders import split_folders
from .common.archives import PackedFiles, base_name, stem_of
from .common.compression import Contents
from .common.lines import TextFile
from .delimited.dialect import is_regular
from .delimited.reader import Delimited
from .names import folded
from .other_files import SearchedFolder, is_hidden, is_note, may_be_data
from .registry import formats
from .tables.logs import Delta, by_their_logs
from .tables.partitions import Partition, partition_of
from .text import Text
from .workbook.reader import Workbook

_SNIFFED_BYTES = 1 << 18
_NUMBER = re.compile(r"[a-f]*\d[\da-f]*")


@dataclass
class SourceFiles:
    files: list[SourceFile] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def find_files(
    settings: ReadSettings, splits: Splits, output: Location | None = None
) -> SourceFiles:
    """Never looks inside `output`, which may lie within a source folder."""
    source = settings.source
    if source.table_key:
        streams = formats()[source.format or BigQuery.name].find(settings)
        return SourceFiles([replace(file, split=splits.default_split) for file in streams])
    by_split: dict[str | None, tuple[str, ...]] = {None: source.path}
    if splits.files is not None:
        by_split = dict(splits.files.items())
    elif not source.path and source.name:
        default = formats()[source.format].default_path() if source.format else None
        by_split = {None: (default,) if default else ()}
    if not all(by_split.values()):
        takes_table = source.format and formats()[source.format].takes_table
        keys = "source.table or source.query" if takes_table else "source.path"
        raise JobError(f"{settings.place}: the job names no data. Add {keys}.")
    found, searched = SourceFiles(), list[SearchedFolder]()
    for split, paths in by_split.items():
        files = [f for path in paths for f in _files_at(path, settings, output, searched)]
        if split or splits.divides_rows:
            for folder, own in split_folders(files):
                raise own.error(folder, settings, "and the job's own splits would mix them")
        files = [each for file in files for each in _with_partitions(file)]
        for file in {(file.location, file.members): file for file in files}.values():
            own_split = None if splits.divides_rows else split or file.split or TRAIN
            found.files.append(replace(file, split=own_split))
    read = {(f.location / member).path for f in found.files for member in f.members or [""]}
    found.warnings = [warning for folder in searched for warning in folder.check_skipped(read)]
    return found


def source_of(data: Sequence[str]) -> dict[str, Any]:
    """The `source` that a command's DATA stands for: paths, or the URL of a table."""
    if not any(path.startswith(URL_START) for path in data):
        return {"path": list(data)}
    if len(data) > 1:
        raise JobError(
            f"{URL_START} names one table, with no other data. To read several, give a query."
        )
    table = data[0].removeprefix(URL_START)
    return {"format": BigQuery.name, **({"table": table} if table else {})}


def _files_at(
    path: str, settings: ReadSettings, output: Location | None, searched: list[SearchedFolder]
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
    if output:
        sizes = {n: size for n, size in sizes.items() if not output.holds(folder / n)}
    of_tables, names = by_their_logs(folder, sizes, is_glob)
    if settings.source.format == Delta.name and not of_tables:
        raise DataError(f"{location}: there is no Delta table's log here. Check the path.")
    sizes = {name: sizes[name] for name in names if not is_hidden(name)}
    data = {name: size for name, size in sizes.items() if not is_note(name)}
    if of_tables and not data:
        return of_tables
    kind = _usual_format(folder, data := data or sizes, settings)
    packed = PackedFiles(folder, data, functools.partial(may_be_data, kind))
    copies = set() if kind.has_side_files else packed.copies()
    data = {name: size for name, size in data.items() if name not in copies}
    if is_glob and not kind.is_dataset:
        selected = _each_by_its_format(folder, data, settings)
    else:
        selected = _of_folder(kind, folder, data, settings) if data else []
    if not selected:
        what = "nothing matches" if is_glob else "no such file, and no folder with data in it"
        start = "" if settings.folder == os.getcwd() else "; it is relative to the job file"
        raise DataError(f"{location}: {what}. Check the path{start}.")
    if not kind.has_side_files:
        example = next((file for file in selected if file.size), selected[0])
        searched.append(SearchedFolder(folder, sizes, copies, example, settings))
    return of_tables + selected


def _of_folder(
    kind: Format, folder: Location, sizes: dict[str, int], settings: ReadSettings
) -> list[SourceFile]:
    """Those that the format picks, and the archives that hold one more such file."""
    files = kind.select(folder, sizes, settings)
    chosen = {file.location.path for file in files}
    for name in () if kind.is_dataset else filter(is_archive, sizes):
        if (file := kind.one_file(folder / name, sizes[name])).location.path not in chosen:
            files += [file] * _is_one_more_file(kind, file, chosen)
    if len(files) > len(chosen) and not kind.is_dataset:
        files.sort(key=lambda file: file.location.path)
    return [replace(file, format=kind.name) for file in files]


def _is_one_more_file(kind: Format, archive: SourceFile, others: set[str]) -> bool:
    """Not if its file has another name, or lies beside it, as that may be a copy that was edited.

    A tar archive shows that it has a second file only when it is read, and is refused then.
    """
    with contextlib.suppress(DataError), Contents(archive, None) as contents:
        name, place = base_name(contents.name), archive.location
        is_new = stem_of(name) == stem_of(place.name) and (place.parent / name).path not in others
        return is_new and extension_of(name) in kind.extensions
    return False


def _with_partitions(file: SourceFile) -> list[SourceFile]:
    """A folder's members become a file for each partition that they lie in."""
    if not file.members:
        return [
            file if file.declared else replace(file, partition=partition_of(file.location.path))
        ]
    groups: dict[Partition, list[str]] = {}
    for member in file.members:
        groups.setdefault(partition_of((file.location / member).path), []).append(member)
    return [replace(file, members=tuple(own), partition=key) for key, own in groups.items()]


def _globbed(
    location: Location, path: str, settings: ReadSettings
) -> tuple[Location, dict[str, int]]:
    """The folder that a glob starts from, and the files in and among its matches."""
    parts = path.split("/")
    fixed = "/".join(parts[: next(i for i, part in enumerate(parts) if glob.has_magic(part))])
    start = settings.resolve(fixed or ("/" if path.startswith("/") else "."))
    folder = type(location)(start)
    return folder, folder.matches(path[len(fixed) :].lstrip("/"))


def as_tables(
    files: list[SourceFile], settings: ReadSettings, label: str | None
) -> list[SourceFile]:
    """For `init`, which has no schema to tell it that a .txt file is a table."""
    first = next((file for file in files if file.size), files[0])
    if settings.source.format or first.format != Text.name:
        return files
    with Scratch() as scratch:
        planner = Planner(settings, _SNIFFED_BYTES, LocalPath(scratch) / "copy")
        head = TextFile(first, planner, Text.name).head()
    if label in (None, *Text.columns, *dict(first.partition)) and not is_regular(head):
        return files
    return [replace(file, format=Delimited.name) for file in files]


def by_extension(extension: str) -> Format | None:
    return next((kind for kind in formats().values() if extension in kind.extensions), None)


def _format_of(location: Location, size: int, settings: ReadSettings) -> Format:
    """As the job says, or else by the extension, or else by the first bytes."""
    if settings.source.format:
        return formats()[settings.source.format]
    name, head = location.name, b""
    if not by_extension(extension_of(name)):
        with Contents(SourceFile(location, str(location), size), None) as contents:
            name, head = contents.name, contents.head
    kind = by_extension(extension_of(name))
    if isinstance(kind, Text):
        given = {*kind.columns, *(folded(key) for key, _ in partition_of(location.path))}
        if set(map(folded, settings.schema)) - given or settings.source.delimiter:
            return Delimited()
    return kind or next((kind for kind in formats().values() if kind.starts(head)), Delimited())


def _each_by_its_format(
    folder: Location, sizes: dict[str, int], settings: ReadSettings
) -> list[SourceFile]:
    """Telling a format by the first bytes takes requests, so one file stands for those whose names
    differ only in a number, such as Hive's 000000_0 in each partition.
    """
    kinds: dict[str, Format] = {}
    files = []
    for name, size in sizes.items():
        file = folder / name
        is_named = by_extension(extension_of(name)) or not size
        if (like := name if is_named else _NUMBER.sub("0", file.name)) not in kinds:
            kinds[like] = _format_of(file, size, settings)
        files.append(kinds[like].one_file(file, size))
    return files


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
    # A README is not the data, however small that is. Nor is the workbook that it was saved from.
    known.sort(key=lambda own: (own in Text.extensions, own in Workbook.extensions))
    example = next((n for n in sizes if not known or extension_of(n) == known[0]), None)
    return _format_of(folder / example, sizes[example], settings) if example else Delimited()
