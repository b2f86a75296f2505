"""The contract of a source format: find its files, cut them into parts, read a part."""

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from ..columns.coerce import Cells, take_cells
from ..schemas.errors import DataError, first_line_of
from ..schemas.job import ReadSettings
from ..schemas.spelling import Spelling
from ..storage.location import Location
from .common.signatures import format_of
from .names import ColumnNames, folded, no_column
from .tables.partitions import Partition

PEEK_ROWS = 200_000
FEW_SHORT_ROWS, RARE_SHARE = 3, 0.05
"""So few rows that are short of cells may be damaged, and not a writer's habit."""
_ARCHIVE = re.compile(r"(?i)\.(zip|tgz|tar(\.\w+)?)$")
_PACKED = (
    *("gz", "gzip", "bz2", "zst", "zstd", "xz", "lz4", "snappy", "deflate", "zlib", "zz"),
    *("zip", "tar", "tgz"),
)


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
    partition: Partition = ()
    declared: tuple[str, ...] = ()
    """The columns that its table's log says there are, whether or not this file has them."""
    version: str | None = None
    """For data that is no file: what changes whenever the data does."""
    details: Any = None
    """What its format needs to read it, such as a BigQuery stream. It may differ between runs."""

    @property
    def table_columns(self) -> Partition:
        """What its rows have in the columns that its folder or its table's log adds."""
        return (*((name, None) for name in self.declared), *self.partition)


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
    supplied: dict[str, str | None] = field(default_factory=dict)
    """The columns that the file lacks, and the value that all of its rows have."""
    is_first: bool = False
    is_last: bool = False
    """Of its file's parts."""

    @property
    def size(self) -> int:
        return self.end - self.start

    def read(self) -> bytes:
        return self.data.read(self.start, self.end)


@dataclass(slots=True)
class Unreadable:
    """A row that could not be divided into cells."""

    line: int
    kind: str
    reason: str


@dataclass
class Rows:
    """Cells as a reader finds them, before they are checked against the schema."""

    columns: dict[str, Cells]
    count: int
    line: Callable[[int], int]
    """A row's line in its file or, in a format without lines, its number."""
    unreadable: list[Unreadable] = field(default_factory=list)
    wrong: dict[str, np.ndarray] = field(default_factory=dict)
    """Cells that the reader already knows to be of the wrong shape."""
    reread: Callable[[np.ndarray], dict[str, Cells]] | None = None
    """Some rows' cells as the file holds them, if `columns` has them trimmed or parsed."""
    lines: Callable[[], np.ndarray] | None = None
    """In a format with lines, every row's, counted from 0 in its part."""
    text: Callable[[int], str] | None = None
    """In a table that people also read, and which may so have totals: a row's whole line."""
    headers: np.ndarray | None = None
    """The rows that repeat the header."""
    abridged: np.ndarray | None = None
    """If any row is short of cells: a mask of those that were read as ending in empty ones."""

    def cells(self, rows: np.ndarray) -> dict[str, Cells]:
        reread = self.reread(rows) if self.reread else {}
        return reread | {
            name: take_cells(cells, rows)
            for name, cells in self.columns.items()
            if name not in reread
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
    partition: Partition = ()
    supplied: dict[str, str | None] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)
    """The optional columns that the file lacks, each with the error for if all files do."""
    left_out: list[str] = field(default_factory=list)
    """From `peek`: the columns that it doesn't return, and why."""
    unreadable: list[Unreadable] = field(default_factory=list)
    """From `peek`: the rows that it doesn't return."""

    def take_partition(self, found: Collection[str]) -> None:
        """A partition gives only the columns that the file doesn't have itself."""
        if not self.partition:
            return
        values = {folded(key): value for key, value in self.partition}
        own = set(map(folded, found))
        for name in self.settings.schema:
            if folded(name) in values and folded(name) not in own:
                self.supplied[name] = values[folded(name)]

    def find_columns(self, found: Sequence[str], place: str, hint: str = "") -> dict[str, int]:
        """The positions of the schema's columns, but for those that a file may lack and does."""
        self.take_partition(found)
        wanted = [name for name in self.settings.schema if name not in self.supplied]
        positions = ColumnNames.of(self.settings).positions(wanted, found, place)
        for name in (name for name in wanted if name not in positions):
            error = no_column(name, wanted, found, place, hint)
            if self.settings.schema[name].is_required:
                raise error
            self.supplied[name] = None
            self.absent[name] = str(error)
        return positions


class Format:
    """A subclass needs `name`, `plan` and `read`. The rest has defaults."""

    name: ClassVar[str]
    extensions: ClassVar[tuple[str, ...]] = ()
    columns: ClassVar[dict[str, str]] = {}
    """The schema, if the format has columns of its own."""
    image_size: ClassVar[tuple[int, int] | None] = None
    """The height and width of every image, if the format fixes them."""
    takes_name: ClassVar[bool] = False
    """Whether `source.name` picks its data."""
    takes_table: ClassVar[bool] = False
    """Whether `source.table` or `source.query` picks its data, which `find` then gives."""
    is_for_files: ClassVar[bool] = True
    is_dataset: ClassVar[bool] = False
    """Whether a folder is one dataset, of which `select` picks the files even among a glob's."""
    has_side_files: ClassVar[bool] = False
    """Whether its folders usually hold files that are not data."""
    has_text_numbers: ClassVar[bool] = False
    delimiter: ClassVar[str | None] = None
    """If it has none to detect, but its cells are to be read as those between such delimiters."""
    has_examples: ClassVar[bool] = False
    """Whether its rows are tf.Examples, in which every value is a list, and text is bytes."""
    has_text_rows: ClassVar[bool] = False
    """Whether a row is a line of text, in which an image is just a short path."""

    def starts(self, head: bytes) -> bool:
        """Whether a file with no known extension, and these first bytes, is in this format."""
        return format_of(head) == self.name

    def owns(self, names: Iterable[str]) -> bool:
        """Whether a folder with these files is in this format, whatever their extensions."""
        return False

    def default_path(self) -> str | None:
        """Where `source.name` is looked for."""
        return None

    def find(self, settings: ReadSettings) -> list[SourceFile]:
        """With `takes_table`: the pieces of the data, which workers read as they would files."""
        raise NotImplementedError

    def one_file(self, location: Location, size: int) -> SourceFile:
        return SourceFile(location, str(location), size, self.name)

    def select(
        self, folder: Location, files: dict[str, int], settings: ReadSettings
    ) -> list[SourceFile]:
        """Which of a folder's files to read."""
        own = [name for name in files if extension_of(name) in self.extensions] or list(files)
        # An archive beside plain files is mostly where they came from.
        own = [name for name in own if not is_archive(name)] or own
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


def is_archive(name: str) -> bool:
    return bool(_ARCHIVE.search(name))


def has_packed_suffix(name: str) -> bool:
    return name.lower().rpartition(".")[2] in _PACKED


def extension_of(name: str) -> str:
    """In lower case, without a compression suffix or a shard number."""
    suffixes = name.lower().rpartition("/")[2].split(".")[1:]
    while suffixes and suffixes[-1] in _PACKED:
        suffixes.pop()
    return suffixes[-1].partition("-")[0] if suffixes else ""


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
    text = first_line_of(cause)
    return DataError(f"{place}: the file is damaged: {text}. Copy or export it again.")
