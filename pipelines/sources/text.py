"""Lines of text."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from ...columns.coerce import Cells
from ...schemas.job import ReadSettings
from .base import Format, Part, Planner, Rows, SourceFile
from .common.lines import Records, RowRule, TextFile


class Text(Format):
    name = "text"
    extensions = ("txt", "text")
    columns: ClassVar = {"line": "string"}

    def plan(self, file: SourceFile, planner: Planner) -> Iterator[Part]:
        text = TextFile(file, planner, self.name)
        text.skip_lines(planner.settings.source.skip_rows or 0)
        return text.parts(RowRule())

    def read(self, part: Part, settings: ReadSettings) -> Iterator[Rows]:
        records = Records(part.read())
        if "line" not in settings.schema or settings.schema["line"].is_required:
            records.keep(np.flatnonzero(records.ends > records.starts))
        yield Rows(
            {"line": records.array()},
            len(records),
            lambda row: records.origin(row, part.first_line),
        )

    def peek(self, file: SourceFile, planner: Planner) -> dict[str, Cells]:
        part = self.first_part(file, planner)
        return {"line": [line for line in part.read().splitlines() if line] if part else []}
