"""Lines of text."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from ..columns.coerce import Cells
from ..schemas.job import ReadSettings
from .base import Part, Planner, Rows, SourceFile
from .common.bundles import LineFormat
from .common.lines import TextFile
from .common.records import Records, RowRule


class Text(LineFormat):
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
            lambda row: records.line(row, part.first_line),
            lines=lambda: records.lines,
        )

    def joining_key(self, part: Part, text: bytes) -> str:
        return self.name

    def read_joined(
        self, joined: Part, pieces: Sequence[tuple[Part, bytes]], settings: ReadSettings
    ) -> Rows:
        return next(self.read(joined, settings))

    def peek(self, file: SourceFile, planner: Planner) -> dict[str, Cells]:
        part = self.first_part(file, planner)
        return {"line": [line for line in part.read().splitlines() if line] if part else []}
