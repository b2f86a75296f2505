"""The sections of a job file that are plain settings."""

import codecs
import functools
import math
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import resources
from typing import Literal
from zoneinfo import ZoneInfo

from .errors import InvalidSetting, quoted, suggestion
from .history.durations import seconds_in
from .names import check_names
from .options import Options, Size, option
from .spelling import EpochUnit

OutputFormat = Literal["tfrecord", "parquet"]
RecordKind = Literal["example", "sequence_example"]
Compression = Literal["none", "gzip", "snappy", "zstd"]
Duplicates = Literal["together", "spread"]
TRAIN = "train"
MAX_SPLITS = 100
USUAL_REJECTS = 0.01
OF_THE_DATA = (
    *("path", "name", "table", "query", "where"),
    *("billing_project", "temp_dataset", "max_bytes_billed"),
)
"""The settings of `source` that say which rows are read, and not how they are written."""
_TAKEN_FOLDERS = {"transform_fn", "transformed_metadata", "metadata", "pixels_fn", "rejects"}
SPLIT_NAME_RULE = (
    "A split names a folder of the output: use up to 100 letters, digits, _ and -, "
    f"and none of {', '.join(sorted(_TAKEN_FOLDERS))}."
)


def is_split_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w-]{0,99}", name)) and name.lower() not in _TAKEN_FOLDERS


@functools.cache
def zone_names() -> list[str]:
    return sorted((resources.files("tzdata") / "zones").read_text().split())


@functools.cache
def zone_named(name: str) -> ZoneInfo:
    """From the pinned tzdata, as `zoneinfo` alone prefers the machine's own files."""
    if name not in zone_names():
        places = [own for own in zone_names() if "/" in own]  # KST is no misspelling of MST
        fix = suggestion(name, places, "Give an IANA name, such as America/Chicago, or UTC.")
        raise InvalidSetting(f"unknown timezone {quoted(name)}. {fix}", "timezone")
    with (resources.files("tzdata") / "zoneinfo" / name).open("rb") as file:
        return ZoneInfo.from_file(file, name)


def epoch_seconds(text: str, timezone: str | None = None) -> int:
    """A moment in a job file: seconds, or an ISO date or time, which is in `timezone` or UTC."""
    if re.fullmatch(r"-?\d{1,12}", text):
        return int(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidSetting(f"{quoted(text)} is not a date. Write it as 2025-03-31.") from None
    zone = moment.tzinfo or (zone_named(timezone) if timezone else UTC)
    return math.floor(moment.replace(tzinfo=zone).timestamp())


@dataclass(frozen=True)
class Source(Options):
    """Where the raw data is, and how it is written. What is left out is detected."""

    path: tuple[str, ...] = option((), "A file, glob, folder or list; relative to the job file.")
    format: str | None = option(None, "By default, from the file's extension.")
    sheet: str | None = option(None, "A workbook's sheet; by default, the one with the columns.")
    delimiter: str | None = option(None, "The character between cells.")
    quote: str | None = option(
        None, 'The character around quoted cells: " by default, or "" for none.'
    )
    escape: str | None = option(None, "The character that makes a quote or a delimiter text.")
    encoding: str | None = option(None, "A Python codec name, such as utf-8 or cp949.")
    header: bool = option(True, "Whether a row of column names comes first.")
    column_names: tuple[str, ...] = option((), "Every column in order, with header: false.")
    skip_rows: int | None = option(None, "Lines to pass over at the top of each file.", minimum=0)
    trim: bool | None = option(None, "Whether text loses its outer spaces. By default, in CSV.")
    missing_values: tuple[str, ...] = option((), "Cells that mean a missing value in any column.")
    decimal: Literal[".", ","] | None = option(None, "The decimal mark.")
    day_first: bool | None = option(None, "Whether 03/04/2025 is the 3rd of April.")
    latest_year: int | None = option(
        None,
        "The latest that a year of two digits can be. By default 2068.",
        minimum=100,
        maximum=9999,
    )
    epoch_unit: dict[str, EpochUnit] | EpochUnit | None = option(
        None, "The unit of epoch times: for every timestamp column, or by column."
    )
    timezone: str | None = option(None, "The IANA zone of times that carry none; by default UTC.")
    max_rejects: float | None = option(
        None,
        "The share of rows that may be bad. By default 0.01, if scattered.",
        minimum=0,
        maximum=1,
    )
    keep_totals: bool = option(False, "Whether a row that adds up the others is read as data.")
    where: tuple[str, ...] = option((), "Conditions that a row must pass, such as fare > 0.")
    image_shape: tuple[Size, ...] = option((), "[H, W, C] of images kept as raw pixels.")
    name: str | None = option(None, "A TensorFlow Datasets name, such as mnist:3.0.1.")
    table: str | None = option(None, "A database's table or view, as PROJECT.DATASET.TABLE.")
    query: str | None = option(None, "A SELECT statement, in place of table.")
    billing_project: str | None = option(None, "The project that pays for the table or query.")
    temp_dataset: str | None = option(None, "A dataset to hold a large query's result for a day.")
    max_bytes_billed: int | None = option(
        None, "The most that a query may bill. By default 10 GiB for init and preview.", minimum=1
    )
    range_bytes: int | None = option(None, "How much of a file one task reads.", minimum=1)

    def __post_init__(self) -> None:
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and not _is_one_mark(self.delimiter):
            raise InvalidSetting('delimiter must be one ASCII character, such as ";".', "delimiter")
        if (quote := self.quote_mark) and (not _is_one_mark(quote) or quote == self.delimiter):
            raise InvalidSetting("quote must be one ASCII character, not the delimiter.", "quote")
        if self.escape == quote:  # a doubled quote is always read
            object.__setattr__(self, "escape", "")
        if self.escape and (not _is_one_mark(self.escape) or self.escape == self.delimiter):
            raise InvalidSetting(r"escape must be one ASCII character, such as '\'.", "escape")
        if self.header == bool(self.column_names):
            key = "column_names" if self.header else "header"
            raise InvalidSetting("header: false and column_names go together. Give both.", key)
        if len(set(self.column_names)) < len(self.column_names):
            raise InvalidSetting("column_names has a name twice. Rename one.", "column_names")
        if self.image_shape and self.image_shape[2:] not in ((1,), (3,), (4,)):
            raise InvalidSetting("image_shape is [H, W, C], with C 1, 3 or 4.", "image_shape")
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)
            except (LookupError, ValueError):
                message = f"unknown encoding {quoted(self.encoding)}. Try utf-8, cp1252 or cp949."
                raise InvalidSetting(message, "encoding") from None
        if self.timezone is not None:
            zone_named(self.timezone)
        self._check_table()

    def _check_table(self) -> None:
        given = [key for key in ("path", "name", "table", "query") if getattr(self, key)]
        if self.table_key and len(given) > 1:
            problem = f"{given[0]} and {given[1]} exclude each other"
            raise InvalidSetting(f"{problem}. Keep one.", given[1])
        if self.query is not None and not self.query.strip():
            raise InvalidSetting("the query is empty. Give a SELECT statement.", "query")
        check_names(self.table, self.billing_project, self.temp_dataset)

    @property
    def quote_mark(self) -> str:
        return '"' if self.quote is None else self.quote

    @property
    def reject_share(self) -> float:
        return USUAL_REJECTS if self.max_rejects is None else self.max_rejects

    @property
    def table_key(self) -> str | None:
        """`table` or `query`, if one of them names the data."""
        return "table" if self.table else "query" if self.query else None

    def epoch_unit_of(self, column: str) -> EpochUnit | None:
        return self.epoch_unit.get(column) if isinstance(self.epoch_unit, dict) else self.epoch_unit


@dataclass(frozen=True, kw_only=True)
class Lookup(Source):
    """A side table that travels in the graph. It is read as a source is."""

    key: str | None = option(None, "The table's column of keys; by default, the name in `from`.")
    from_: str | None = option(None, "What has each row's key; by default, the name in `key`.")
    schema: dict[str, str] = option(doc="The table's other columns to read, and their types.")
    max_rejects: float = option(0.0, "The share of rows that may be bad.", minimum=0, maximum=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.path or self.table_key):
            raise InvalidSetting("it names no table. Add path, table or query.")
        if not (self.key or self.from_):
            raise InvalidSetting("it needs the table's column of keys. Add key, and from.")


@dataclass(frozen=True, kw_only=True)
class Events(Source):
    """A table of past events. With no path, table or query, they are the source's own rows."""

    key: tuple[str, ...] = option(doc="The table's columns that say whose event it is.")
    time: str = option(doc="The table's column of times.")
    from_: tuple[str, ...] = option((), "The row's key columns; by default, the names in `key`.")
    at: str | None = option(None, "The row's column of times; by default, the name in `time`.")
    delay: str | None = option(None, "How long an event takes to be known, such as 7d.")
    tolerance: str | None = option(
        None, "How far past a named table's last event a window may reach. By default, fitted."
    )
    schema: dict[str, str] = field(
        default_factory=dict, metadata={"description": "The table's columns, and their types."}
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.key:
            raise InvalidSetting("it needs a key. Name the column of, say, the customer.", "key")
        if self.from_ and len(self.from_) != len(self.key):
            raise InvalidSetting("`from` names a column for each of `key`. Give as many.", "from")
        for key in ("delay", "tolerance"):
            if (text := getattr(self, key)) is not None:
                seconds_in(text, key)

    @property
    def is_own(self) -> bool:
        return not (self.path or self.table_key or self.name)


def _is_one_mark(text: str) -> bool:
    return len(text) == 1 and text.isascii() and text not in "\r\n\0"


@dataclass(frozen=True)
class TimeSplit(Options):
    """Rows before the earliest date are train."""

    column: str = option(doc="A timestamp column.")
    from_: dict[str, str] = option(doc="For each later split, the moment at which it starts.")

    def __post_init__(self) -> None:
        starts = self.starts()
        if not starts or TRAIN in starts or len(set(starts.values())) < len(starts):
            message = "`from` gives each split after train its own start, as in {eval: 2025-03-01}."
            raise InvalidSetting(message, "from")

    def starts(self, timezone: str | None = None) -> dict[str, int]:
        """Epoch seconds by split, earliest first."""
        starts = {name: epoch_seconds(text, timezone) for name, text in self.from_.items()}
        return dict(sorted(starts.items(), key=lambda item: item[1]))


@dataclass(frozen=True)
class Splits(Options):
    """How rows are divided. Without it, every row is in train."""

    fractions: dict[str, float] | None = option(None, "Each split's share of the rows.")
    by: tuple[str, ...] = option((), "Rows that agree in these columns stay together.")
    seed: int = option(0, "Seeds the fractions and output.shuffle.", minimum=0)
    files: dict[str, tuple[str, ...]] | None = option(None, "Each split's own paths.")
    column: str | None = option(None, "A column that holds each row's split.")
    time: TimeSplit | None = None
    duplicates: Duplicates | None = option(
        None, "Whether equal rows share a split and a fold. By default, unless they are chance."
    )

    def __post_init__(self) -> None:
        ways = [k for k in ("fractions", "files", "column", "time") if getattr(self, k) is not None]
        if len(ways) > 1:
            raise InvalidSetting(f"{ways[0]} and {ways[1]} exclude each other. Keep one.", ways[1])
        if self.by and self.fractions is None:
            raise InvalidSetting("`by` goes with fractions. Add them, or remove it.", "by")
        if self.by and self.duplicates == "spread":
            raise InvalidSetting("`by` keeps duplicates together. Remove one.", "duplicates")
        for name in self.declared:
            if not is_split_name(name):
                raise InvalidSetting(f"{quoted(name)} won't do. {SPLIT_NAME_RULE}", ways[0])
        if TRAIN not in self.declared:
            raise InvalidSetting('one split must be named "train", to fit on.', ways[0])
        shares = (self.fractions or {TRAIN: 1}).values()
        if min(shares) < 0 or not math.isclose(sum(shares), 1, abs_tol=1e-6):
            message = f"fractions add up to {sum(shares):g}. Make them add up to 1, none negative."
            raise InvalidSetting(message, "fractions")

    @property
    def divides_rows(self) -> bool:
        """Whether a row's split depends on its values, rather than on its file."""
        return bool(self.fractions or self.column or self.time)

    @property
    def default_split(self) -> str | None:
        """For data that is in no split's own files. None if each row's values decide."""
        return None if self.divides_rows else TRAIN

    @property
    def declared(self) -> tuple[str, ...]:
        """The splits that exist even if they get no rows."""
        if self.time:
            return (TRAIN, *self.time.starts())
        given = self.fractions if self.files is None else self.files
        return (TRAIN,) if given is None else tuple(given)


@dataclass(frozen=True)
class Downsample(Options):
    """Writes a share of some of train's rows, and raises their weights to make up for the rest."""

    expr: str = option(doc="A condition, written as a feature's expr is.")
    keep: float = option(doc="The share of the matching rows to write.", minimum=0, maximum=1)

    def __post_init__(self) -> None:
        if self.keep <= 0:
            fix = "To drop all such rows, use source.where."
            raise InvalidSetting(f"keep is a share above 0, such as 0.1. {fix}", "keep")


@dataclass(frozen=True)
class OutputSettings(Options):
    """Where and how the records are written."""

    path: str | None = option(None, "A folder, relative to the job file, or a gs:// or s3:// URL.")
    shards: int | None = option(
        None, "Files per split; by default about 128 MB each.", minimum=1, maximum=99_999
    )
    compression: Compression | None = option(
        None, "By default none for TFRecords, and snappy for Parquet."
    )
    shuffle: bool | None = option(
        None, "A seeded shuffle of each split. By default only of train, if its labels are uneven."
    )
    record: RecordKind = "example"
    sample_rows: int = option(1000, "Raw rows kept for `verify`; 0 keeps none.", minimum=0)
    format: OutputFormat = option("tfrecord", "The format of the shards.")

    def __post_init__(self) -> None:
        if self.format == "parquet" and self.record != "example":
            problem = f"record: {self.record} is for TFRecords; Parquet keeps lists in list columns"
            raise InvalidSetting(f"{problem}. Remove record, or use format: tfrecord.", "record")
        if self.format == "tfrecord" and self.codec not in ("none", "gzip"):
            problem = f"TFRecords can't be compressed with {self.codec}"
            fix = "Give gzip or none, or add format: parquet."
            raise InvalidSetting(f"{problem}. {fix}", "compression")

    @property
    def codec(self) -> Compression:
        return self.compression or ("snappy" if self.format == "parquet" else "none")


@dataclass(frozen=True)
class Limits(Options):
    """Bounds that turn a runaway input into a quick error."""

    row_bytes: int = option(32 << 20, "The longest row or record.", minimum=1)
    columns: int = option(20_000, "The most columns in a file.", minimum=1)
    json_depth: int = option(64, "The deepest nesting in a JSON row.", minimum=1, maximum=500)
    image_pixels: int = option(64_000_000, "The largest image, as height x width.", minimum=1)
    lookup_bytes: int = option(256 << 20, "The largest lookup, in files or in memory.", minimum=1)
    workbook_bytes: int = option(512 << 20, "The largest workbook, unpacked.", minimum=1)
    events_bytes: int = option(
        1 << 30, "The largest table of events to serve from, in files or in memory.", minimum=1
    )
    record_width: int = option(
        10_000_000,
        "The most values in a record's features of fixed width.",
        minimum=1,
        maximum=500_000_000,  # of 4 bytes, and a protobuf message ends at 2 GiB
    )


@dataclass(frozen=True)
class DriftThresholds(Options):
    """`skewless drift` exits 1 when a column is above one of these."""

    jensen_shannon: float = option(0.03, "For numbers.", minimum=0, maximum=1)
    l_infinity: float = option(0.1, "For categories.", minimum=0, maximum=1)
    missing: float = option(0.05, "The change in missing share.", minimum=0, maximum=1)
    oov: float = option(0.05, "The rise in unknown tokens or keys.", minimum=0, maximum=1)
    out_of_range: float = option(0.05, "The share outside train's range.", minimum=0, maximum=1)
    spike: float | None = option(
        None, "The share of one new value. By default 0.02.", minimum=0, maximum=1
    )
    ignore: tuple[str, ...] = option((), "Columns, features and tables that raise no alarm.")

    def spike_in(self, is_category: bool) -> float:
        """A job that accepts more than is usual of new values accepts such a spike too."""
        key = "l_infinity" if is_category else "out_of_range"
        is_raised = getattr(self, key) > getattr(DriftThresholds, key)
        return self.spike if self.spike is not None else getattr(self, key) if is_raised else 0.02
