"""The contract of a source format: find its files, cut them into parts, read a part."""

from __future__ import annotations

import itertools
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from ...columns.coerce import Cells
from ...schemas.errors import DataError, quoted, suggestion
from ...schemas.job import ReadSettings
from ...schemas.spelling import Spelling
from ...storage.location import Location

PEEK_ROWS = 200_000


@dataclass(frozen=True)
class SourceFile:
    location: Location
    name: str
    """For messages."""
    size: int
    format: str = ""
    split: str | None = None
    members: tuple[str, ...] = ()
    """For a folder that is read as one table, the relative paths of its rows."""


@dataclass(frozen=True)
class Part:
    """What one task reads of a file. It begins and ends between rows."""

    file: SourceFile
    data: Location
    """The file itself, or an unpacked copy in the workspace."""
    start: int
    end: int
    first_line: int = 1
    """For formats without lines, the number of its first row."""
    details: Any = None
    marks: bytes = b""
    """Which of the decimal marks occur in it, where numbers are text."""
    spellings: dict[str, Spelling] | None = None
    """None until they are detected. A reader then leaves text as text."""

    @property
    def size(self) -> int:
        return self.end - self.start

    def read(self) -> bytes:
        return self.data.read(self.start, self.end)


@dataclass(frozen=True)
class Unreadable:
    """A row that could not be divided into cells."""

    line: int
    kind: str
    reason: str
    raw: str


@dataclass
class Rows:
    """Cells as a reader finds them, before they are checked against the schema."""

    columns: dict[str, Cells]
    count: int
    origin: Callable[[int], tuple[int, str]]
    """A row's line and raw text."""
    unreadable: list[Unreadable] = field(default_factory=list)
    wrong: dict[str, np.ndarray] = field(default_factory=dict)
    """Cells that the reader already knows to be of the wrong shape."""
    reread: Callable[[np.ndarray], dict[str, Cells]] | None = None
    """Some rows' cells as the file holds them, if `columns` has them trimmed or parsed."""

    def cells(self, rows: np.ndarray) -> dict[str, Cells]:
        if self.reread:
            return self.reread(rows)
        return {
            name: cells.take(rows) if hasattr(cells, "take") else [cells[row] for row in rows]
            for name, cells in self.columns.items()
        }


@dataclass
class Planner:
    """What a format needs to cut one file, and where it notes what it detects."""

    settings: ReadSettings
    range_bytes: int
    scratch: Location
    detected: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    has_more: bool = False
    """Set by `peek` if the file goes on after the rows that it returns."""


class Format:
    """A subclass needs `name`, `plan` and `read`. The rest has defaults."""

    name: ClassVar[str]
    extensions: ClassVar[tuple[str, ...]] = ()
    magic: ClassVar[bytes | None] = None
    """What its files start with."""
    columns: ClassVar[dict[str, str]] = {}
    """The schema, if the format has columns of its own."""
    image_size: ClassVar[tuple[int, int] | None] = None
    """The height and width of every image, if the format fixes them."""
    takes_name: ClassVar[bool] = False
    """Whether `source.name` picks its data."""
    is_for_files: ClassVar[bool] = True
    is_dataset: ClassVar[bool] = False
    """Whether a folder is one dataset, of which `select` picks the files even among a glob's."""
    has_side_files: ClassVar[bool] = False
    """Whether its folders usually hold files that are not data."""
    has_text_numbers: ClassVar[bool] = False
    has_examples: ClassVar[bool] = False
    """Whether its rows are tf.Examples, in which every value is a list, and text is bytes."""
    has_text_rows: ClassVar[bool] = False
    """Whether a row is a line of text, in which an image is just a short path."""

    def starts(self, head: bytes) -> bool:
        """Whether a file with no known extension, and these first bytes, is in this format."""
        return self.magic is not None and head.startswith(self.magic)

    def owns(self, names: Iterable[str]) -> bool:
        """Whether a folder with these files is in this format, whatever their extensions."""
        return False

    def default_path(self) -> str | None:
        """Where `source.name` is looked for."""
        return None

    def one_file(self, location: Location, size: int) -> SourceFile:
        return SourceFile(location, str(location), size, self.name)

    def select(
        self, folder: Location, files: dict[str, int], settings: ReadSettings
    ) -> list[SourceFile]:
        """Which of a folder's files to read."""
        own = [name for name in files if extension_of(name) in self.extensions] or list(files)
        return [self.one_file(folder / name, files[name]) for name in own]

    def plan(self, file: SourceFile, planner: Planner) -> Iterator[Part]:
        """Cuts a file into parts of about `range_bytes`. Raises DataError if it is damaged."""
        raise NotImplementedError

    def read(self, part: Part, settings: ReadSettings) -> Iterator[Rows]:
        """The schema's columns."""
        raise NotImplementedError

    def first_part(self, file: SourceFile, planner: Planner) -> Part | None:
        parts = list(itertools.islice(self.plan(file, planner), 2))
        planner.has_more = len(parts) > 1
        return parts[0] if parts else None

    def first_rows(self, part: Part) -> Part:
        """A shorter part with the same start, if the format can cut one cheaply."""
        return part

    def peek(self, file: SourceFile, planner: Planner) -> dict[str, Cells]:
        """The first rows of every column, with no schema, for `init` and `apply`."""
        return {name: [] for name in self.columns}

    def new_data_columns(
        self, files: Sequence[SourceFile], planner: Planner, label_columns: Collection[str]
    ) -> tuple[ReadSettings, Collection[str] | None]:
        """For `apply`: the settings that suit these files, and their columns if they tell them."""
        peeking = replace(planner, settings=planner.settings.with_schema({}))
        return planner.settings, self.peek(files[0], peeking)


def extension_of(name: str) -> str:
    """In lower case, without a compression suffix or a shard number."""
    suffixes = name.lower().rpartition("/")[2].split(".")[1:]
    if suffixes and suffixes[-1] in ("gz", "gzip", "bz2", "zst", "zstd"):
        suffixes.pop()
    return suffixes[-1].partition("-")[0] if suffixes else ""


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def find_columns(
    wanted: Sequence[str], found: Sequence[str], place: str, hint: str = ""
) -> dict[str, int]:
    """Each wanted column's position: by its exact name, or else ignoring case and outer spaces."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, name in enumerate(found):
        exact.setdefault(name, []).append(position)
        if name not in wanted:
            loose.setdefault(folded(name), []).append(position)
    positions = {}
    for name in wanted:
        matches = exact.get(name) or loose.get(folded(name))
        if not matches:
            unused = [other for other in found if other not in wanted]
            fix = suggestion(name, unused) if unused else "Add it to the data."
            raise DataError(f"{place}: there is no column {quoted(name)}. {fix}{hint}")
        if len(matches) > 1:
            raise DataError(
                f"{place}: {len(matches)} columns are named {quoted(name)}. Rename all but one."
            )
        positions[name] = matches[0]
    return positions


def check_column_count(count: int, place: str, settings: ReadSettings) -> None:
    if count > settings.limits.columns:
        raise DataError(
            f"{place}: {count:,} columns, and the limit is {settings.limits.columns:,}. "
            "If that is right, raise limits.columns."
        )


def row_too_long(place: str, settings: ReadSettings, hint: str = "") -> DataError:
    return DataError(
        f"{place}: a row is longer than the limit of {settings.limits.row_bytes:,} bytes. "
        f"{hint}If the row is right, raise limits.row_bytes."
    )


def damaged(place: str, cause: object) -> DataError:
    text = str(cause).strip().split("\n")[0].rstrip(".")
    return DataError(f"{place}: the file is damaged: {text}. Copy or export it again.")
