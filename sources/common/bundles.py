"""Reads parts in their order, and small neighbours as one table, so that a part costs little."""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ...columns.arrays import combine_chunks, offsets_of, parents_of
from ...schemas.job import ReadSettings
from ..base import Format, Part, Rows
from ..registry import formats, read_part
from ..tables.partitions import as_cells
from .records import RowRule, count_lines

_SMALL_TABLE_BYTES, _MOST_TABLE_BYTES = 2 << 20, 32 << 20
_SMALL_BYTES, _MOST_BYTES = 1 << 20, 16 << 20
_SMALL_BYTES_PER_COLUMN = 8 << 10

_Supplier = Callable[[str | None, str], pa.Array]
"""From a supplied value and its column's name to one cell."""


@dataclass(frozen=True)
class Bundle:
    rows: Rows
    """A row's line is that in its own file."""
    parts: Sequence[Part]
    bounds: np.ndarray
    """The first row of each part, and then the number of rows."""
    unreadable_in: Sequence[Part]
    """For each of the unreadable rows."""

    @classmethod
    def of(cls, part: Part, rows: Rows) -> Self:
        return cls(rows, [part], np.array([0, rows.count]), [part] * len(rows.unreadable))

    def unreadable_places(self) -> list[int]:
        """For each unreadable row, how many of the others come before it."""
        pairs = itertools.pairwise(self.bounds.tolist())
        spans = {id(part): span for part, span in zip(self.parts, pairs, strict=True)}
        return [
            bisect.bisect(range(self.rows.count), bad.line, *spans[id(part)], key=self.rows.line)
            for part, bad in zip(self.unreadable_in, self.rows.unreadable, strict=True)
        ]

    def part_of(self, row: int) -> Part:
        if len(self.parts) == 1:
            return self.parts[0]
        return self.parts[int(self.bounds.searchsorted(row, "right")) - 1]


@dataclass(frozen=True)
class LoadedPart(Part):
    """One whose text is at hand."""

    text: bytes = b""

    @classmethod
    def of(cls, part: Part, text: bytes) -> Self:
        return cls(**vars(part), text=text)

    def read(self) -> bytes:
        return self.text


class LineFormat(Format):
    """A format in which the texts of several parts, end to end, are one text."""

    def row_rule(self, part: Part) -> RowRule:
        """The one that cut the part."""
        return part.details or RowRule()

    def joining_key(self, part: Part, text: bytes) -> Any:
        """Equal for parts that can be joined. None for one that can't."""
        raise NotImplementedError

    def read_joined(
        self, joined: Part, pieces: Sequence[tuple[Part, bytes]], settings: ReadSettings
    ) -> Rows | None:
        """With `lines`. None if the pieces must be read one by one."""
        raise NotImplementedError


def with_last_break(text: bytes) -> bytes:
    """As it stands in a joined text. After a lone CR, the LF makes no further line."""
    return text if text.endswith(b"\n") or not text else text + b"\n"


def read_together(kind: Format, parts: Sequence[Part], settings: ReadSettings) -> Iterator[Bundle]:
    """In the order of the parts, which must be small."""
    if not isinstance(kind, LineFormat):
        yield from _tables((part, rows) for part in parts for rows in kind.read(part, settings))
        return
    texts = ((part, part.read()) for part in parts)
    for key, alike in itertools.groupby(texts, lambda piece: kind.joining_key(*piece)):
        pieces = list(alike)
        if key is not None and (bundle := _read_as_one_text(kind, pieces, settings)):
            yield bundle
        else:
            yield from _tables(
                (part, rows)
                for part, text in pieces
                for rows in kind.read(LoadedPart.of(part, text), settings)
            )


def _read_as_one_text(
    kind: LineFormat, pieces: Sequence[tuple[Part, bytes]], settings: ReadSettings
) -> Bundle | None:
    parts = [part for part, _ in pieces]
    texts = [with_last_break(text) for _, text in pieces]
    joined = LoadedPart.of(replace(parts[0], first_line=0), b"".join(texts))
    if (rows := kind.read_joined(joined, pieces, settings)) is None:
        return None
    assert rows.lines is not None
    starts = [0, *itertools.accumulate(map(count_lines, texts))]

    def located(line: int) -> tuple[Part, int]:
        index = bisect.bisect(starts, line) - 1
        return parts[index], parts[index].first_line + line - starts[index]

    unreadable_in = []
    for bad in rows.unreadable:
        part, bad.line = located(bad.line)
        unreadable_in.append(part)
    bounds = np.searchsorted(rows.lines(), starts)
    own = replace(rows, line=lambda row: located(rows.line(row))[1], lines=None)
    return Bundle(own, parts, bounds, unreadable_in)


def _tables(read: Iterable[tuple[Part, Rows]]) -> Iterator[Bundle]:
    """Joins neighbours whose columns have the same Arrow types."""
    waiting: list[tuple[Part, Rows]] = []
    waiting_types, waiting_bytes = None, 0
    for part, rows in read:
        types, size = _types_and_size(rows)
        waiting_bytes += size
        if waiting and (not types or types != waiting_types or waiting_bytes > _MOST_TABLE_BYTES):
            yield _concatenated(waiting)
            waiting, waiting_bytes = [], size
        waiting.append((part, rows))
        waiting_types = types
    if waiting:
        yield _concatenated(waiting)


def _types_and_size(rows: Rows) -> tuple[list[tuple[str, pa.DataType]], int]:
    """No types for rows that stay by themselves."""
    columns: dict[str, Any] = rows.columns
    if rows.reread or not all(isinstance(c, pa.Array | pa.ChunkedArray) for c in columns.values()):
        return [], 0
    size = sum(cells.get_total_buffer_size() for cells in columns.values())
    return [(name, c.type) for name, c in columns.items() if size <= _SMALL_TABLE_BYTES], size


def _concatenated(read: Sequence[tuple[Part, Rows]]) -> Bundle:
    if len(read) == 1:
        return Bundle.of(*read[0])
    tables = [rows for _, rows in read]
    bounds = offsets_of(np.array([rows.count for rows in tables]))
    starts = bounds.tolist()

    def line(row: int) -> int:
        index = bisect.bisect(starts, row) - 1
        return tables[index].line(row - starts[index])

    whole = Rows(
        {
            name: pa.concat_arrays([combine_chunks(rows.columns[name]) for rows in tables])
            for name in tables[0].columns
        },
        starts[-1],
        line,
        [bad for rows in tables for bad in rows.unreadable],
        {
            name: np.concatenate([r.wrong.get(name, np.zeros(r.count, bool)) for r in tables])
            for name in {name for rows in tables for name in rows.wrong}
        },
    )
    unreadable_in = [part for part, rows in read for _ in rows.unreadable]
    return Bundle(whole, [part for part, _ in read], bounds, unreadable_in)


def read_bundles(
    parts: Iterable[Part], settings: ReadSettings, first_rows_only: bool = False
) -> Iterator[Bundle]:
    """With `first_rows_only`, it may leave out all but the first rows of a part."""
    supplied: _Supplier = functools.cache(functools.partial(as_cells, settings=settings))
    for run in _runs(parts, settings, supplied):
        if len(run) == 1:
            read = itertools.islice(read_part(run[0], settings), 1 if first_rows_only else None)
            yield from (Bundle.of(run[0], rows) for rows in read)
            continue
        own = {name: kind for name, kind in settings.schema.items() if name not in run[0].supplied}
        for bundle in read_together(formats()[run[0].file.format], run, settings.with_schema(own)):
            columns = dict(bundle.rows.columns)
            for name in (name for name in settings.schema if name not in own):
                values = [supplied(part.supplied[name], name) for part in bundle.parts]
                columns[name] = pa.concat_arrays(values).take(parents_of(bundle.bounds))
            yield replace(bundle, rows=replace(bundle.rows, columns=columns))


def small_bytes(settings: ReadSettings) -> int:
    """Parts of up to this size are read together. A batch costs a little for each column."""
    return min(max(_SMALL_BYTES, _SMALL_BYTES_PER_COLUMN * len(settings.schema)), _MOST_BYTES)


def _runs(
    parts: Iterable[Part], settings: ReadSettings, supplied: _Supplier
) -> Iterator[list[Part]]:
    # An image's path counts from its table's folder, and the image costs far more than the table.
    has_images = settings.has_images
    run: list[Part] = []
    run_traits, size = None, 0
    for part in parts:
        traits = None
        if part.size <= small_bytes(settings) and not (has_images or part.file.members):
            given = [item for item in part.supplied.items() if item[0] in settings.schema]
            types = {name: supplied(value, name).type for name, value in given}
            traits = part.file.format, part.file.split, part.spellings, types
        size += part.size
        if run and (not traits or traits != run_traits or size > _MOST_BYTES):
            yield run
            run, size = [], part.size
        run.append(part)
        run_traits = traits
    if run:
        yield run
