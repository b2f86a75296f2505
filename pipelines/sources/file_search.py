"""From the paths in a job to the files to read, and their formats."""

from __future__ import annotations

import glob
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ...columns.tfrecord import HEADER, is_header
from ...schemas.errors import DataError, JobError, counted, quoted
from ...schemas.job import Job
from ...storage.locate import locate
from ...storage.location import Location
from . import tfds
from .base import SourceFile, extension_of
from .common.compression import chunks, compression_of
from .registry import formats


@dataclass
class SourceFiles:
    files: list[SourceFile] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def find_files(job: Job, output: Location | None = None) -> SourceFiles:
    """Never looks inside `output`, which may lie within a source folder."""
    by_split: dict[str | None, tuple[str, ...]] = {None: job.source.path}
    if job.splits.files is not None:
        by_split = dict(job.splits.files.items())
    elif not job.source.path and job.source.name:
        by_split = {None: (tfds.default_folder(),)}
    if not all(by_split.values()):
        raise JobError(f"{job.place('source')}: the job names no data. Add source.path.")
    found = SourceFiles()
    for split, paths in by_split.items():
        files = [file for path in paths for file in _files_at(path, job, output, found)]
        for file in {(file.location, file.members): file for file in files}.values():
            found.files.append(
                replace(
                    file, split=None if job.splits.divides_rows else split or file.split or "train"
                )
            )
    return found


def _files_at(
    path: str, job: Job, output: Location | None, found: SourceFiles
) -> Iterator[SourceFile]:
    location = locate(job.resolve(path))
    if (size := location.size()) is not None:
        yield _one_file(location, size, job)
        return
    folder, sizes = location, location.files()
    is_glob = not sizes and glob.has_magic(path)
    if is_glob:
        folder, sizes = _globbed(location, path, job)
    if output and output.holds(folder):
        output = None  # it holds the source, which the caller refuses in so many words
    sizes = {
        name: size
        for name, size in sizes.items()
        if not any(part.startswith((".", "_")) for part in name.split("/"))
        and not (output and (folder / name).path.startswith(output.path + "/"))
    }
    name = job.source.format or _usual_format(folder, sizes, job)
    if is_glob and name not in ("images", "tfds", "cifar10"):
        selected = [_one_file(folder / n, size, job) for n, size in sizes.items()]
    else:
        selected = (
            [replace(f, format=name) for f in formats()[name].select(folder, sizes, job)]
            if sizes
            else []
        )
    if not selected:
        what = "nothing matches" if is_glob else "no such file, and no folder with data in it"
        start = "" if job.folder == os.getcwd() else "; it is relative to the job file"
        raise DataError(f"{location}: {what}. Check the path{start}.")
    read = {(f.location / member).path for f in selected for member in f.members or [""]}
    if name not in ("tfds", "cifar10") and (
        passed := [n for n in sizes if (folder / n).path not in read]
    ):
        found.warnings.append(
            f"{folder}: passed over {counted(len(passed), 'file')} not named as {name}, such as "
            f"{quoted(passed[0])}. To read one, name it in source.path or splits.files."
        )
    yield from selected


def _globbed(location: Location, path: str, job: Job) -> tuple[Location, dict[str, int]]:
    """The folder that a glob starts from, and the files in and among its matches."""
    parts = path.split("/")
    fixed = "/".join(parts[: next(i for i, part in enumerate(parts) if glob.has_magic(part))])
    folder = replace(location, path=job.resolve(fixed or ("/" if path.startswith("/") else ".")))
    return folder, folder.matches(path[len(fixed) :].lstrip("/"))


def _one_file(location: Location, size: int, job: Job) -> SourceFile:
    file = SourceFile(location, str(location), size)
    name = job.source.format or _format_of(file, job)
    if name == "images":
        folder = location.parent
        return SourceFile(folder, str(folder), size, name, members=(location.name,))
    return replace(file, format=name)


def _format_of(file: SourceFile, job: Job) -> str:
    """By the extension, or else by the first bytes."""
    name = _by_extension().get(extension_of(file.name))
    if name == "text" and (set(job.schema) - {"line"} or job.source.delimiter):
        return "csv"
    if name:
        return name
    head = next(chunks(file, compression_of(file), HEADER), b"")
    if is_header(head):
        return "tfrecord"
    if head.startswith(b"PK\x03\x04"):
        raise DataError(
            f"{file.name}: a zip archive or a spreadsheet. Unpack it, or save it as CSV."
        )
    starts = {b"PAR1": "parquet", b"Obj\x01": "avro", b"{": "jsonl"}
    return next((name for start, name in starts.items() if head.startswith(start)), "csv")


def _usual_format(folder: Location, sizes: dict[str, int], job: Job) -> str:
    """The format of most of the bytes."""
    if any(name.endswith(tfds.INFO_FILE) for name in sizes):
        return "tfds"
    weights: Counter[str] = Counter()
    for name, size in sizes.items():
        weights[extension_of(name)] += size
    known = [extension for extension, _ in weights.most_common() if extension in _by_extension()]
    # A README is not the data, however small the data is.
    known.sort(key=lambda extension: _by_extension()[extension] == "text")
    example = next((n for n in sizes if not known or extension_of(n) == known[0]), None)
    return (
        _format_of(SourceFile(folder / example, example, sizes[example]), job) if example else "csv"
    )


def _by_extension() -> dict[str, str]:
    return {extension: f.name for f in formats().values() for extension in f.extensions}
