"""The files of a folder that aren't named as its data. One that may hold rows stops the run."""

import contextlib
import functools
import os
import re
from collections.abc import Collection
from dataclasses import dataclass

from ..schemas.errors import DataError, counted, quoted
from ..schemas.job import ReadSettings
from ..schemas.manifest import GRAPH
from ..storage.disk import LocalPath, Scratch
from ..storage.location import Location
from ..storage.nesting import SAVED_MODEL
from .base import Format, Planner, SourceFile, extension_of, is_archive
from .common.archives import stem_of
from .common.compression import Contents
from .common.signatures import HEAD_BYTES
from .delimited.reader import Delimited
from .image_folder import ImageFolder
from .names import folded
from .registry import formats
from .tables.partitions import is_partition, partition_of
from .text import Text
from .workbook.reader import Workbook

_NOTE = re.compile(
    r"(?i)(^|/)((readme|licen[sc]e|copying)(\.(txt|md|rst))?"
    r"|(dataset-metadata|datapackage)\.json"
    r"|(md5|sha\d*|check)sums?(\.txt)?|thumbs\.db)$|\.(md5|sha\d*|crc)$"
)
_NO_TABLE = re.compile(
    r"(?i)(~|\.(bak|orig|old|swp|pdf|html?|docx?|pptx?|md|rst|py|ipynb|r|sh|ya?ml|toml))$"
)
_ABOUT_THE_DATA = re.compile(
    r"(dictionary|codebook|schema|metadata|descriptions?|stats|statistics|summary|model)$"
)
"""How the stem of a file ends that may name the columns, but has no rows."""
_OPAQUE = {
    *("7z", "rar", "lzo", "br", "z", "sz", "lzma", "gpg", "pgp"),
    *("xlsx", "xlsm", "xlsb", "xls", "ods", "numbers", "sqlite", "sqlite3", "db", "duckdb"),
    *("mdb", "accdb", "dta", "sav", "sas7bdat", "rds", "rdata"),
}
"""Extensions of files that often hold a table, and that we don't look into."""
_OF_PYTHON = ("pkl", "pickle", "h5", "hdf5")
"""These more often hold a model, unless pandas wrote them."""
_AMBIGUOUS = ("json", "txt", "text", "bin", "data")
"""Extensions of our formats that other files have too."""
_IMAGE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF....WEBP", re.DOTALL)
_GRAPH = f"{GRAPH}/{SAVED_MODEL}"
_PEEKED_FILES, _PEEKED_BYTES = 8, 1 << 16
"""Only the largest files of each extension are opened, as each image may have a file beside it."""


def is_hidden(path: str) -> bool:
    names = (name for name in path.split("/") if name != ".")
    return any(
        n.startswith((".", "~$")) or (n.startswith("_") and not is_partition(n)) for n in names
    )


def is_note(name: str) -> bool:
    """A README, a licence, a checksum or the like."""
    return bool(_NOTE.search(name))


def may_be_data(kind: Format, name: str) -> bool:
    """By its name, for a source in this format."""
    if is_hidden(name) or is_note(name):
        return False
    is_image = extension_of(name) in ImageFolder.extensions
    return is_image if isinstance(kind, ImageFolder) else not (is_image or _NO_TABLE.search(name))


@dataclass(frozen=True)
class SearchedFolder:
    folder: Location
    sizes: dict[str, int]
    copies: Collection[str]
    """The packed files that add nothing to the others."""
    example: SourceFile
    """One that is read."""
    settings: ReadSettings

    def check_skipped(self, read: Collection[str]) -> list[str]:
        """`read` has the paths of all that the job reads. Returns the warnings."""
        skipped = [name for name in self.sizes if (self.folder / name).path not in read]
        for name in self._suspects(skipped):
            if why := self._why_it_may_hold_rows(name):
                raise DataError(f"{self.folder / name}: {why}. {self._fix(name)}")
        if not skipped:
            return []
        return [
            f"{self.folder}: skipped {counted(len(skipped), 'file')} with no sign of further "
            f"rows of the source, such as {quoted(skipped[0])}. To read one, name it in "
            "source.path or splits.files."
        ]

    def _fix(self, name: str) -> str:
        last = (self.example.members or [self.example.location.name])[-1]
        suffix = os.path.splitext(last)[1]
        narrower = f'a glob such as "**/*{suffix}" in that folder' if suffix else "a glob"
        is_closed = is_archive(name) or extension_of(name) in {*_OPAQUE, *_OF_PYTHON} - {
            *Workbook.extensions
        }
        read = "unpack or convert it" if is_closed else "add it to source.path"
        if self.example.members and not is_closed:
            read = "give it its extension"
        return f"To read it, {read}. To leave it out, move it, or set source.path to {narrower}."

    def _suspects(self, skipped: list[str]) -> list[str]:
        outputs = tuple(name.removesuffix(_GRAPH) for name in skipped if name.endswith(_GRAPH))
        by_extension: dict[str, list[str]] = {}
        for name in sorted(skipped, key=self.sizes.__getitem__, reverse=True):
            if self.sizes[name] and name not in self.copies and not name.startswith(outputs):
                suffix = "archive" if is_archive(name) else re.sub(r"\d+", "0", extension_of(name))
                by_extension.setdefault(suffix, []).extend([name] * (not is_note(name)))
        return [name for names in by_extension.values() for name in names[:_PEEKED_FILES]]

    def _why_it_may_hold_rows(self, name: str) -> str | None:
        kind, extension = formats()[self.example.format], extension_of(name)
        if is_archive(name):
            return "this archive may hold more rows of the source, or a copy of some"
        if isinstance(kind, ImageFolder):
            is_image = _IMAGE.match((self.folder / name).read(0, HEAD_BYTES))
            if is_image and not _NO_TABLE.search(name):
                return "this image is not named as one"
            return "this archive may hold images" if extension in ("7z", "rar") else None
        if not may_be_data(kind, name):
            return None
        is_described = _ABOUT_THE_DATA.search(stem_of(name))
        if extension in _OF_PYTHON and b"pandas" not in (self.folder / name).read(0, _PEEKED_BYTES):
            return None
        if extension in (*_OPAQUE, *_OF_PYTHON):
            # Converting such a file leaves it beside the data.
            if is_described or stem_of(name) in self._stems_of_data:
                return None
            return "it may hold rows of the source, in another format"
        if extension.isdecimal() and extension_of(name.rpartition(".")[0]) in kind.extensions:
            return f"it is named like a numbered piece or copy of a {kind.name} file"
        if isinstance(kind, Text):
            is_text = extension in ("", "log") or extension.isdecimal()
            return "it may hold lines of the source, but is not named as text" if is_text else None
        if is_described and extension in _AMBIGUOUS:
            return None
        return self._why_by_its_columns(name)

    def _why_by_its_columns(self, name: str) -> str | None:
        file, size, extension = self.folder / name, self.sizes[name], extension_of(name)
        try:
            own = _format_of(SourceFile(file, str(file), size))
            if self.settings.source.format and own.name != self.example.format:
                return None  # the job has chosen between them
            columns, rows = self._peek(own.one_file(file, size))
        except DataError as error:
            is_table = any(extension in kind.extensions for kind in formats().values())
            if not is_table or extension in _AMBIGUOUS:
                return None
            cause = str(error).removeprefix(f"{file}: ").partition(". ")[0]
            return f"it may hold rows of the source, but can't be read ({cause})"
        # One object with the columns as its keys more likely describes them.
        if rows > (extension == "json") and 2 * len(columns & self._columns) > len(self._columns):
            return f"it has the source's columns, but isn't named as a {self.example.format} file"
        if rows > 1 and own.name == self.example.format and len(columns) == self._width > 2:
            return "it has as many columns as the source, and may be a part with no header"
        return None

    @functools.cached_property
    def _stems_of_data(self) -> set[str]:
        extensions = formats()[self.example.format].extensions
        return {stem_of(name) for name in self.sizes if extension_of(name) in extensions}

    @functools.cached_property
    def _width(self) -> int:
        with contextlib.suppress(DataError):
            return len(self._peek(self.example)[0])
        return 0

    @functools.cached_property
    def _columns(self) -> set[str]:
        """Those that the source's files have. `init` has no schema to tell them."""
        if not self.settings.schema:
            with contextlib.suppress(DataError):
                return self._peek(self.example)[0]
        keys = {folded(key) for key, _ in partition_of(self.example.location.path)}
        return set(map(folded, self.settings.schema)) - keys

    def _peek(self, file: SourceFile) -> tuple[set[str], int]:
        """Its columns, and by how many its first rows outnumber its lines that are no rows."""
        with Scratch() as scratch:
            settings = self.settings.with_schema({})
            planner = Planner(settings, _PEEKED_BYTES, LocalPath(scratch) / "copy")
            columns = formats()[file.format].peek(file, planner)
        rows = len(next(iter(columns.values()), ()))
        return set(map(folded, columns)), rows - len(planner.unreadable)


def _format_of(file: SourceFile) -> Format:
    """By its extension or else its first bytes, where a .txt file may be any table."""
    tables = [kind for kind in formats().values() if not kind.columns]
    if named := [kind for kind in tables if extension_of(file.name) in kind.extensions]:
        return named[0]
    with Contents(file, None) as contents:
        return next((kind for kind in tables if kind.starts(contents.head)), Delimited())
