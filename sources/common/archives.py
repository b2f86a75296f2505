"""Tells a packed file that was unpacked beside itself from one that has rows of its own."""

import contextlib
import functools
import itertools
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from typing import IO, NamedTuple

from ...schemas.errors import DataError, quoted
from ...storage.location import COPY_BYTES, Location
from ..base import SourceFile, extension_of, has_packed_suffix, is_archive
from ..tables.partitions import partition_of
from .compression import Contents

_COMPARED_MEMBERS = 8
"""So many are compared by their first bytes too. For the rest, a name and a size will do."""
_MOST_PASSED_MEMBERS = 1000
"""An archive that has so many files that aren't data is taken to have no more that are."""
_UNREADABLE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error),
    *(EOFError, RuntimeError, NotImplementedError),
)


class Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None]


def base_name(name: str) -> str:
    return name.rpartition("/")[2]


def stem_of(name: str) -> str:
    """With its folder, but with none of its suffixes."""
    return name.removesuffix(base_name(name)) + base_name(name).partition(".")[0].lower()


def _unpacked_name(name: str) -> str:
    while "." in name and has_packed_suffix(name):
        name = name.rpartition(".")[0]
    return name


def _bare(name: str) -> str:
    """The same for a.csv, a.csv.gz and a.zip."""
    return os.path.splitext(_unpacked_name(name))[0]


def _may_be_copy(name: str, other: str) -> bool:
    return has_packed_suffix(name) and len({extension_of(name), extension_of(other)} - {""}) < 2


class PackedFiles:
    """Those of a folder. `is_data` says which names count, in it and in its archives."""

    def __init__(
        self, folder: Location, sizes: dict[str, int], is_data: Callable[[str], bool]
    ) -> None:
        self._folder, self._sizes, self._is_data = folder, sizes, is_data
        self._loose_by_size: dict[int, list[str]] = {}
        self._namesakes: dict[str, list[str]] = {}
        for name in (name for name, size in sizes.items() if size):
            if not is_archive(name):
                self._loose_by_size.setdefault(sizes[name], []).append(name)
            self._namesakes.setdefault(base_name(_bare(name)), []).append(name)

    def copies(self) -> set[str]:
        """The packed files that add no data to the other files."""
        archives = [name for name, size in self._sizes.items() if size and is_archive(name)]
        if not any(self._is_data(name) for own in self._loose_by_size.values() for name in own):
            # Nothing was unpacked, so only one that isn't named like the others is opened.
            bare = [name for name in archives if not extension_of(name)]
            archives = bare if len(bare) < len(archives) else []
        copies = set(filter(self._adds_nothing, archives))
        for namesakes in self._namesakes.values():
            if any(map(has_packed_suffix, namesakes)):
                own = [name for name in namesakes if name not in copies and self._is_data(name)]
                copies.update(self._copies_among(own))
        return copies

    def _adds_nothing(self, archive: str) -> bool:
        """Whether loose files have all of its data. Not so if it can't be opened."""
        passed = compared = 0
        with (
            contextlib.suppress(*_UNREADABLE),
            contextlib.closing(_members(self._folder / archive)) as members,
        ):
            for member in members:
                if not self._is_data(member.name):
                    if (passed := passed + 1) > _MOST_PASSED_MEMBERS:
                        break
                    continue
                compared += 1
                if not self._is_unpacked(member, archive, compared <= _COMPARED_MEMBERS):
                    return False
            return True
        return False

    def _is_unpacked(self, member: Member, archive: str, compares_bytes: bool) -> bool:
        like = [
            name
            for name in self._loose_by_size.get(member.size, ())
            if compares_bytes or base_name(name) == base_name(member.name)
            if partition_of(name) in (partition_of(archive), partition_of(member.name) or None)
        ]
        if like and compares_bytes and (stream := member.open()):
            head = stream.read(COPY_BYTES)
            return any((self._folder / name).read(0, len(head)) == head for name in like)
        return bool(like)

    def _copies_among(self, namesakes: list[str]) -> Iterator[str]:
        """A name that many folders have is the layout's, so then only neighbours are compared."""
        is_pair = sorted(map(has_packed_suffix, namesakes)) == [False, True]
        by_place: dict[object, list[str]] = {}
        for name in sorted(namesakes, key=has_packed_suffix):
            kept = by_place.setdefault(partition_of(name) if is_pair else _bare(name), [])
            others = [other for other in kept if _may_be_copy(name, other)]
            if any(self._have_same_contents(name, other) for other in others):
                yield name
                continue
            for other in (o for o in others if _unpacked_name(o) == _unpacked_name(name)):
                raise DataError(
                    f"{self._folder / name}: it is named like {quoted(base_name(other))} beside "
                    "it, but their contents differ, so they may share some rows. Remove one, or "
                    "list the files to read in source.path."
                )
            kept.append(name)

    def _have_same_contents(self, *names: str) -> bool:
        files = [SourceFile(self._folder / n, str(self._folder / n), self._sizes[n]) for n in names]
        with (
            contextlib.suppress(DataError),
            Contents(files[0], None) as one,
            Contents(files[1], None) as other,
        ):
            chunks = itertools.zip_longest(one.chunks(COPY_BYTES), other.chunks(COPY_BYTES))
            return all(own == theirs for own, theirs in chunks)
        return False


def _members(archive: Location) -> Generator[Member]:
    with archive.open() as stream:
        if archive.name.lower().endswith(".zip"):
            with zipfile.ZipFile(stream) as zipped:
                for info in (info for info in zipped.infolist() if not info.is_dir()):
                    yield Member(
                        info.filename, info.file_size, functools.partial(zipped.open, info)
                    )
        else:
            with tarfile.open(fileobj=stream, mode="r|*") as tar:
                for entry in (entry for entry in tar if entry.isfile()):
                    yield Member(entry.name, entry.size, functools.partial(tar.extractfile, entry))
