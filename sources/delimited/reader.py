"""CSV and TSV."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ...columns import wire
from ...columns.arrays import binary_parts
from ...columns.coerce import Cells, take_cells
from ...schemas.errors import DataError, counted
from ...schemas.job import ReadSettings
from ...schemas.spelling import MISSING_WORDS
from ...schemas.value_type import ValueType
from ..base import Part, Planner, Rows, SourceFile, Unreadable
from ..common.bundles import LineFormat, with_last_break
from ..common.headers import named_once
from ..common.lines import TextFile
from ..common.records import Records
from ..names import folded
from .dialect import Dialect, detect
from .misreads import abridged_rows, check_late_escapes, check_swallowed_rows, repeated_headers
from .quoting import Quotes, Syntax

_FIRST_BYTES = 1 << 18
_STRAY = (
    "stray quote",
    'text follows a closing quote; inside quotes, write a quote as "", or if quotes are text, '
    'set source.quote: ""',
)


class Delimited(LineFormat):
    name = "csv"
    extensions = ("csv", "tsv", "tab", "psv", "data")
    has_text_numbers = has_text_rows = True

    def plan(self, file: SourceFile, planner: Planner) -> Iterator[Part]:
        text = TextFile(file, planner, self.name)
        if dialect := detect(text, file, planner):
            yield from text.parts(dialect.syntax, dialect)

    def read(self, part: Part, settings: ReadSettings) -> Iterator[Rows]:
        data = part.read()
        quotes = Quotes(data, syntax := part.details.syntax)
        if syntax.escape and quotes.masked.endswith(syntax.escape.encode()):  # it escapes nothing
            quotes = Quotes(data := data + syntax.escape.encode() * syntax.escapes_unquoted, syntax)
        check_swallowed_rows(quotes, part, settings)
        yield _read(data, quotes, part, settings)

    def row_rule(self, part: Part) -> Syntax:
        return part.details.syntax

    def joining_key(self, part: Part, text: bytes) -> Dialect | None:
        """An escape character at the end would make one row of two files' rows."""
        escape = part.details.syntax.escape.encode()
        return None if escape and escape in text[-2:] else part.details

    def read_joined(
        self, joined: Part, pieces: Sequence[tuple[Part, bytes]], settings: ReadSettings
    ) -> Rows | None:
        quotes = Quotes(data := joined.read(), syntax := joined.details.syntax)
        if quotes.any and len(breaks := quotes.breaks_inside()):  # each file is judged by itself
            ends = np.cumsum([len(with_last_break(text)) for _, text in pieces])
            for index in np.unique(np.searchsorted(ends, breaks, "right")).tolist():
                part, text = pieces[index]
                check_swallowed_rows(Quotes(text, syntax), part, settings)
        with contextlib.suppress(DataError):  # it comes again, with the name of its own file
            rows = _read(data, quotes, joined, settings)
            return rows if rows.abridged is None else None
        return None

    def first_rows(self, part: Part) -> Part:
        if part.size <= (most := _FIRST_BYTES * 5 // 4):
            return part
        head = part.data.read(part.start, part.start + most)
        end = part.details.syntax.first_end(head, _FIRST_BYTES, False, str)
        return replace(part, end=part.start + end) if end else part

    def peek(self, file: SourceFile, planner: Planner) -> dict[str, Cells]:
        part = self.first_part(file, planner)
        if part is None:
            return {}
        positions = named_once(part.details.names, planner)
        part = replace(part, details=replace(part.details, positions=positions))
        # With a required column, a row of bare delimiters is none.
        schema = {name: ValueType("string", optional=n > 0) for n, name in enumerate(positions)}
        settings = planner.settings.with_schema(schema)
        rows = _read_carefully(Quotes(part.read(), part.details.syntax), part, settings)
        planner.unreadable += rows.unreadable
        kept = np.delete(np.arange(rows.count), repeated_headers(rows, part, settings))
        return {name: take_cells(cells, kept) for name, cells in rows.columns.items()}

    def new_data_columns(
        self, files: Sequence[SourceFile], planner: Planner, label_columns: Collection[str]
    ) -> tuple[ReadSettings, Collection[str] | None]:
        """A file without a header is taken to lack the label if it is short by just that."""
        settings, source = planner.settings, planner.settings.source
        with_header = settings.with_source(header=True, column_names=())
        planner = replace(planner, settings=with_header.with_schema({}))
        if (part := next(self.plan(files[0], planner), None)) is None:
            return settings, None
        names = part.details.names
        names_a_column = set(map(folded, names)) & set(map(folded, settings.schema))
        if source.header or (names_a_column and "column_names" not in planner.detected):
            return with_header, names
        kept = tuple(name for name in source.column_names if name not in label_columns)
        if len(names) != len(kept):
            return settings, None
        return settings.with_source(column_names=kept), kept


def _read(data: bytes, quotes: Quotes, part: Part, settings: ReadSettings) -> Rows:
    rows = _read_clean(data, quotes, part, settings) or _read_carefully(quotes, part, settings)
    rows.headers = repeated_headers(rows, part, settings)
    return rows


def _read_clean(data: bytes, quotes: Quotes, part: Part, settings: ReadSettings) -> Rows | None:
    """Straight through Arrow's parser. None if any row needs a closer look."""
    dialect: Dialect = part.details
    if len(quotes.strays) or len(dialect.names) == 1 or not settings.schema:
        return None
    types = {name: _arrow_type(name, data, part, settings) for name in settings.schema}
    try:
        has_breaks = quotes.any or bool(dialect.syntax.escape)
        columns = _parse(quotes.for_arrow(), dialect, types, has_breaks, block_size=1 << 20)
    except pa.ArrowInvalid:
        return None
    required = next((name for name, kind in settings.schema.items() if kind.is_required), None)
    if required is not None and _has_empty_cell(columns[required]):
        return None  # it may be in a row of bare delimiters

    @functools.cache
    def records() -> Records:
        found = quotes.records()
        found.keep(~_is_blank(found, dialect.syntax.padding))
        return found

    count = len(next(iter(columns.values())))
    return Rows(
        dict(columns),
        count,
        lambda row: records().line(row, part.first_line),
        reread=lambda rows: _as_text(records().some(rows), 0 * rows, dialect, settings, True),
        lines=lambda: records().lines,
        text=lambda row: records().text(row),
    )


def _has_empty_cell(column: pa.ChunkedArray) -> bool:
    return bool(column.null_count) or (
        column.type == pa.large_string()
        and not all(np.diff(binary_parts(chunk)[0]).all() for chunk in column.chunks)
    )


def _arrow_type(name: str, data: bytes, part: Part, settings: ReadSettings) -> pa.DataType:
    """A number type where Arrow's parser gives just what `coerce` would; otherwise text."""
    spelling = (part.spellings or {}).get(name)
    if settings.schema[name].depth:
        return pa.large_string()
    if spelling and not any(c.isdigit() for word in spelling.missing_values for c in word):
        if settings.schema[name].base == "float" and spelling.decimal == ".":
            return pa.float64()
        if settings.schema[name].base == "int" and b"x" not in data and b"X" not in data:
            return pa.int64()  # Arrow would read 0x10 as 16
    return pa.large_string()


def _read_carefully(quotes: Quotes, part: Part, settings: ReadSettings) -> Rows:
    dialect: Dialect = part.details
    syntax, width = dialect.syntax, len(dialect.names)
    records, padding = quotes.records(), syntax.padding
    # Where every column is optional, an empty row can be a row of missing values.
    if any(kind.is_required for kind in settings.schema.values()):
        records.keep(~_is_blank(records, padding + (syntax.delimiter + syntax.quote).encode()))
    elif width > 1:
        records.keep(~_is_blank(records, padding))
    counts = records.occurrences(quotes.delimiters()) + 1
    has_stray = records.occurrences(quotes.strays) > 0
    is_bad = has_stray | (counts != width)
    check_late_escapes(records.some(is_bad), part, settings)
    abridged = None
    if (counts < width).any():
        abridged = abridged_rows(records, counts, part, settings) & ~has_stray
        is_bad &= ~abridged
    miscounts = {
        count: f"the row has {counted(count, 'cell')}, and should have {width}"
        for count in np.unique(counts[is_bad]).tolist()
    }
    unreadable = []
    for row in np.flatnonzero(is_bad).tolist():
        why = _STRAY if has_stray[row] else ("wrong cell count", miscounts[counts.item(row)])
        unreadable.append(Unreadable(records.line(row, part.first_line), *why))
    records.keep(~is_bad)
    lacking = width - counts[~is_bad]
    return Rows(
        _as_text(records, lacking, dialect, settings),
        len(records),
        lambda row: records.line(row, part.first_line),
        unreadable,
        reread=lambda rows: _as_text(records.some(rows), lacking[rows], dialect, settings, True),
        lines=lambda: records.lines,
        text=records.text,
        abridged=None if abridged is None else abridged[~is_bad],
    )


def _as_text(
    records: Records,
    lacking: np.ndarray,
    dialect: Dialect,
    settings: ReadSettings,
    keeps_spaces: bool = False,
) -> dict[str, Cells]:
    """`lacking` has how many cells each row has left out."""
    if not settings.schema:
        return {}
    # A last, empty cell keeps Arrow from passing over a row that is otherwise empty.
    ends = pc.binary_repeat(pa.scalar(dialect.syntax.delimiter, pa.large_binary()), lacking + 1)
    lines = wire.joined([records.array(), ends, b"\n"], len(records))
    text = Quotes(binary_parts(lines)[1].tobytes(), dialect.syntax).for_arrow(keeps_spaces)
    widened = replace(dialect, names=(*dialect.names, ""))
    types = dict.fromkeys(settings.schema, pa.large_binary())
    return dict(_parse(text, widened, types, True, len(text) + 2))


def _is_blank(records: Records, filler: bytes) -> np.ndarray:
    """The rows that hold nothing but these bytes."""
    chars = np.frombuffer(records.data, np.uint8)
    blank = records.starts == records.ends
    if filler:
        ends = np.isin(chars[np.stack([records.starts, records.ends - 1])], list(filler)).all(0)
        if (maybe := np.flatnonzero(ends & ~blank)).size:
            content = np.flatnonzero(~np.isin(chars, list(filler)))
            blank[maybe] = records.occurrences(content)[maybe] == 0
    return blank


def _parse(
    text: bytes,
    dialect: Dialect,
    types: Mapping[str, pa.DataType],
    has_breaks: bool,
    block_size: int,
) -> dict[str, pa.ChunkedArray]:
    """The columns come in the order of the file."""
    keys = {
        name: str(dialect.positions[name])
        for name in sorted(types, key=dialect.positions.__getitem__)
    }
    table = pyarrow.csv.read_csv(
        # The line break also keeps Arrow from taking a first U+FEFF for a byte order mark.
        pa.BufferReader(b"\n" + text if text[:3] in (b"", "\ufeff".encode()) else text),
        pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=min(block_size, 2**31 - 1),
            column_names=[str(position) for position in range(len(dialect.names))],
        ),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.syntax.delimiter,
            quote_char=dialect.syntax.quote or False,
            escape_char=dialect.syntax.escape or False,
            newlines_in_values=has_breaks,
        ),
        pyarrow.csv.ConvertOptions(
            column_types={keys[name]: kind for name, kind in types.items()},
            include_columns=list(dict.fromkeys(keys.values())),
            null_values=list(MISSING_WORDS),
            check_utf8=not text.isascii(),  # which is quicker than a check of each cell
        ),
    )
    return {name: table[key] for name, key in keys.items()}
