"""Opens a workbook within its limit, and finds the sheet and the header to read."""

import contextlib
import functools
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ...schemas.errors import DataError, argument, listed, quoted, suggestion
from ...schemas.job import ReadSettings
from ...storage.location import COPY_BYTES
from ..base import Planner, SourceFile, damaged
from ..common.compression import unpacked
from ..common.headers import SEARCHED_LINES, TableRow, header_with, likely_header
from ..common.signatures import check_zip
from ..names import folded
from .cells import text_of

_MOST_ROWS = 1 << 20
_ALIKE = 0.7
"""A sheet with more than this share of another's columns may hold more of its rows."""
_FORMULA = re.compile(rb"[<:]f[ >]")
_TO_BE_COMPUTED = re.compile(rb'fullCalcOnLoad="(1|true)"')

Cell = Any
"""One of openpyxl's."""


@dataclass(frozen=True)
class Table:
    sheet: str
    header: TableRow
    filled_cells: int
    """Among its first rows."""
    detected: dict[str, Any]


class Book:
    def __init__(self, file: SourceFile, planner: Planner, format: str) -> None:
        self._name = file.name
        self._planner = planner
        data = unpacked(file, planner, format)
        check_size(data.size() or 0, file.name, planner.settings)
        self._data = data.read()
        with self._errors_explained():
            self._archive = zipfile.ZipFile(io.BytesIO(self._data))
            check_size(
                sum(m.file_size for m in self._archive.infolist()), file.name, planner.settings
            )
            check_zip(self._archive.namelist(), file.name)
            self._values = self._loaded(values=True)

    def _loaded(self, values: bool) -> Any:
        import openpyxl

        # They tell of what it would drop in saving the file again.
        warnings.filterwarnings("ignore", module="openpyxl")
        data = io.BytesIO(self._data)
        return openpyxl.load_workbook(data, read_only=True, data_only=values, keep_links=False)

    @contextlib.contextmanager
    def _errors_explained(self) -> Iterator[None]:
        """openpyxl passes on whatever a damaged part happens to raise."""
        try:
            yield
        except (DataError, ImportError, MemoryError):
            raise
        except Exception as error:
            raise damaged(self._name, error) from None

    def table(self) -> Table:
        """In the sheet that the job names, or else in the one that has its columns."""
        settings, sheets = self._planner.settings, self._values.worksheets
        if (wanted := settings.source.sheet) is not None:
            sheets = [sheet for sheet in sheets if folded(sheet.title) == folded(wanted)]
            if not sheets:
                fix = suggestion(wanted, [sheet.title for sheet in self._values.worksheets])
                raise DataError(f"{self._name}: there is no sheet {quoted(wanted)}. {fix}")
        if not sheets:
            raise DataError(
                f"{self._name}: no sheet of cells can be read in it. If it was saved as Strict "
                "Open XML, save it as a plain .xlsx workbook."
            )
        shown = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
        tables = [self._table_in(sheet.title) for sheet in shown]
        names = set(map(folded, (*settings.schema, *settings.unread)))

        def named(table: Table) -> int:
            return len(names.intersection(map(folded, table.header.cells))) * bool(
                table.filled_cells
            )

        best = max(tables, key=lambda table: (named(table), table.filled_cells))
        if len(alike := [t.sheet for t in tables if named(t) > _ALIKE * named(best)]) > 1:
            raise DataError(
                f"{self._name}: the sheets {listed(alike)} all have columns of the schema. Name "
                "one with `sheet`, beside `path`. To read them all, save each as a file."
            )
        if not names and (others := [t.sheet for t in tables if t.filled_cells and t is not best]):
            self._planner.warnings.append(
                f"the sheet {quoted(best.sheet)} is read, and not {listed(others)}. To "
                f"choose another, {argument('pass --source sheet=NAME', 'set source.sheet')}"
            )
        return best

    def _table_in(self, sheet: str) -> Table:
        settings, source = self._planner.settings, self._planner.settings.source
        skipped, planner = source.skip_rows or 0, replace(self._planner, detected={})
        lines = itertools.islice(self._rows(self._values, sheet, skipped), SEARCHED_LINES)
        texts = [[text_of(cell).strip() for cell in cells] for cells in lines]
        width = max((n for row in texts for n, text in enumerate(row, 1) if text), default=0)
        rows = [
            TableRow((*row, *[""] * width)[:width], line, line + 1)
            for line, row in enumerate(texts)
        ]
        if source.column_names or not width:
            header = TableRow(source.column_names, 0, 0)
        elif names := (*settings.schema, *settings.unread):
            header = header_with(names, [rows], source.skip_rows is not None)
        else:
            header = likely_header([rows], planner)
        filled = sum(bool(text) for row in texts[header.end_line :] for text in row)
        if header.line:
            planner.detected["header_line"] = skipped + header.line + 1
        named = max((n for n, name in enumerate(header.cells, 1) if name), default=0)
        header = TableRow(header.cells[:named], skipped + header.line, skipped + header.end_line)
        return Table(sheet, header, filled, {"sheet": sheet} | planner.detected)

    def _rows(
        self, book: Any, sheet: str, skipped: int, width: int | None = None
    ) -> Iterator[tuple[Cell, ...]]:
        with self._errors_explained():
            book[sheet].reset_dimensions()  # some writers state them wrongly
            rows = book[sheet].iter_rows(min_row=skipped + 1, max_col=width)
            yield from itertools.islice(rows, _MOST_ROWS)
            if next(rows, None) is not None:
                raise ValueError(f"a sheet has over {_MOST_ROWS:,} rows")

    def rows(self, table: Table, read: list[int]) -> Iterator[tuple[int, tuple[Cell, ...]]]:
        """Each with its number. A formula in the columns that are `read` must have its result."""
        where = table.sheet, table.header.end_line, len(table.header.cells)
        rows = enumerate(self._rows(self._values, *where), table.header.end_line + 1)
        if not self._has_formulas:
            yield from rows
            return
        # A program that asks for them to be computed puts 0 or nothing in their results' place.
        stand_ins = (0, None) if self._mentions("xl/workbook", _TO_BE_COMPUTED) else ()
        formulas = self._rows(self._loaded(values=False), *where)
        for (number, cells), written in zip(rows, formulas, strict=True):
            for cell in (cells[at] for at in read if written[at].data_type == "f"):
                if cell.value in stand_ins or (cell.value is None and cell.data_type == "n"):
                    raise DataError(
                        f"{self._name}:{number}: the formula in {cell.coordinate} was never "
                        "computed, as a program wrote it. Open the workbook in a spreadsheet, and "
                        "save it."
                    )
            yield number, cells

    @functools.cached_property
    def _has_formulas(self) -> bool:
        return self._mentions("xl/worksheets/", _FORMULA)

    def _mentions(self, start: str, pattern: re.Pattern[bytes]) -> bool:
        """In the parts of the file whose names start so."""
        with self._errors_explained():
            for name in (name for name in self._archive.namelist() if name.startswith(start)):
                part, text = self._archive.open(name), b""
                while chunk := part.read(COPY_BYTES):
                    if pattern.search(text := text[-32:] + chunk):
                        return True
        return False


def check_size(size: int, name: str, settings: ReadSettings) -> None:
    if size > (limit := settings.limits.workbook_bytes):
        raise DataError(
            f"{name}: unpacked, this workbook takes over {limit:,} bytes. Save its sheet as CSV, "
            "which is also read far quicker, or raise limits.workbook_bytes."
        )
