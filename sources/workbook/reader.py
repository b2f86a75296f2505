"""A sheet as a source. Planning copies its wanted columns as text, cut into parts."""

import itertools
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...columns.arrays import to_bool_array
from ...columns.coerce import Cells
from ...columns.units import PERCENT
from ...schemas.errors import DataError, quoted
from ...schemas.job import ReadSettings
from ...schemas.spelling import Spelling
from ..base import Format, Part, Planner, Rows, SourceFile, check_column_count
from ..common.headers import named_once
from ..common.records import MARKS
from .book import Book, Table, check_size
from .cells import is_number, text_of

_CELL_BYTES = 8
"""What a cell takes beside its text."""


class Workbook(Format):
    name = "xlsx"
    extensions = ("xlsx", "xlsm")
    has_text_numbers = True
    delimiter = "\t"

    def plan(self, file: SourceFile, planner: Planner) -> Iterator[Part]:
        def find_columns(table: Table, place: str) -> dict[str, int]:
            return planner.find_columns(
                table.header.cells, place, f" The sheet is {quoted(table.sheet)}."
            )

        for index, rows in enumerate(self._batches(file, planner, find_columns)):
            copy = planner.scratch / str(index)
            with copy.create() as sink, pa.ipc.new_stream(sink, rows.schema) as writer:
                writer.write_batch(rows)
            yield Part(file, copy, 0, rows.nbytes, marks=MARKS)

    def read(self, part: Part, settings: ReadSettings) -> Iterator[Rows]:
        rows = pa.ipc.open_stream(part.data.read()).read_next_batch()
        columns: dict[str, Cells] = {}
        for name, kind in settings.schema.items():
            text, are_numbers = rows[f"text:{name}"], rows[f"is number:{name}"]
            if part.spellings is None:  # only what people typed tells the decimal mark
                text = text if kind.base == "timestamp" else pc.if_else(are_numbers, None, text)
            else:
                text = pc.if_else(are_numbers, _as_spelled(text, part.spellings[name]), text)
            if kind.is_number and (row := _bare_among_percents(text, are_numbers)) is not None:
                raise DataError(
                    f"{part.file.name}:{rows['line'][row]}: column {quoted(name)}: other cells are "
                    "formatted as percents, and this number is not, so it may be 100 times too "
                    "small. Give the column one format."
                )
            columns[name] = text
        yield Rows(
            columns,
            len(rows),
            rows["line"].to_numpy().item,
            reread=lambda some: {name: rows[f"text:{name}"].take(some) for name in columns},
            text=lambda row: rows["words"][row].as_py(),
            headers=np.flatnonzero(to_bool_array(rows["is header"])),
        )

    def peek(self, file: SourceFile, planner: Planner) -> dict[str, Cells]:
        batches = self._batches(file, planner, lambda t, _: named_once(t.header.cells, planner))
        first = list(itertools.islice(batches, 2))
        planner.has_more = len(first) > 1
        # As bytes, since a column of strings is one that its format has typed as text.
        return {
            name.removeprefix("text:"): rows[name]
            .filter(pc.invert(rows["is header"]))
            .cast(pa.large_binary())
            for rows in first[:1]
            for name in rows.column_names
            if name.startswith("text:")
        }

    def _batches(
        self, file: SourceFile, planner: Planner, choose: Callable[[Table, str], dict[str, int]]
    ) -> Iterator[pa.RecordBatch]:
        """Of the rows that are not empty. `choose` gives the positions of the columns to copy."""
        table = (book := Book(file, planner, self.name)).table()
        planner.detected |= table.detected
        if not (names := table.header.cells):
            return
        check_column_count(
            len(names), place := f"{file.name}:{table.header.line + 1}", planner.settings
        )
        positions, rows, size, total = choose(table, place), [], 0, 0
        for line, cells in book.rows(table, list(positions.values())):
            texts = [text_of(cell) for cell in cells]
            if not (words := "\t".join(texts)).strip():
                continue
            is_header = all(text.strip() == name for text, name in zip(texts, names, strict=True))
            own = [
                value for at in positions.values() for value in (texts[at], is_number(cells[at]))
            ]
            rows.append((line, words, is_header, *own))
            # A text that many cells share is in the file only once.
            check_size(total := total + len(words), file.name, planner.settings)
            if (size := size + len(words) + _CELL_BYTES * len(positions)) >= planner.range_bytes:
                yield _as_batch(rows, positions)
                rows, size = [], 0
        if rows:
            yield _as_batch(rows, positions)


def _bare_among_percents(text: pa.Array, are_numbers: pa.Array) -> int | None:
    is_number, is_percent = to_bool_array(are_numbers), to_bool_array(pc.ends_with(text, PERCENT))
    is_bare = is_number & ~is_percent & to_bool_array(pc.not_equal(text, "0"))
    return int(is_bare.argmax()) if is_bare.any() and (is_number & is_percent).any() else None


def _as_spelled(numbers: pa.Array, spelling: Spelling) -> pa.Array:
    """In a column that has no unit, a currency's format is only for show."""
    if not spelling.unit:
        numbers = pc.replace_substring_regex(numbers, r"[^\d%]+$", "")
    return pc.replace_substring(numbers, ".", spelling.decimal)


def _as_batch(rows: list[tuple], positions: Mapping[str, int]) -> pa.RecordBatch:
    types = {"line": pa.int64(), "words": pa.large_string(), "is header": pa.bool_()}
    for name in positions:
        types |= {f"text:{name}": pa.large_string(), f"is number:{name}": pa.bool_()}
    columns = zip(types.items(), zip(*rows, strict=True), strict=True)
    return pa.record_batch({name: pa.array(values, kind) for (name, kind), values in columns})
