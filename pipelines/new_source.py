"""How new raw data is read for a fit that exists."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..schemas.job import ReadSettings
from ..schemas.manifest import ColumnSpec
from ..schemas.settings import TRAIN
from ..sources import memory
from ..sources.base import Planner
from ..sources.file_search import SourceFiles, source_of
from ..sources.names import ColumnNames
from ..sources.registry import formats
from ..storage.workspace import Workspace
from .launch import Launch

_OF_THE_FITTED_DATA = ("path", "format", "name", "table", "query", "epoch_unit")


def source_section(
    fitted: Mapping[str, Any] | None, paths: Sequence[str], changes: Mapping[str, Any]
) -> dict[str, Any]:
    """The job's `source` for these paths. A change to None takes a setting away."""
    kept = {k: v for k, v in (fitted or {}).items() if k not in _OF_THE_FITTED_DATA}
    return {k: v for k, v in {**kept, **source_of(paths), **changes}.items() if v is not None}


@dataclass(frozen=True)
class NewSource:
    settings: ReadSettings
    columns: Mapping[str, ColumnSpec]
    formats: Collection[str]
    """Those of the data that was fitted on."""
    needed: Collection[str]
    label_columns: Collection[str]

    def reading(self, launch: Launch, found: SourceFiles, work: Workspace) -> ReadSettings:
        """Without the columns that the data lacks and that are not needed."""
        found.files = [replace(file, split=TRAIN) for file in found.files]
        fitted = {name: column.spelling for name, column in self.columns.items()}
        serving_names = {name: column.serving_name for name, column in self.columns.items()}
        reading = replace(self.settings, fitted=fitted, serving_names=serving_names)
        names = None
        if launch.data is None:
            reading, names = self._columns_in_files(reading, found, work)
        elif (names := _columns_in_memory(launch)) is not None:
            names = [*names, *(n for n in reading.schema if n.partition(".")[0] in names)]
        if names is None:
            return reading
        match = ColumnNames.of(reading).match(tuple(names))
        # The reader reports a name that nearly matches.
        unclear = (name for name, bad in match.bad.items() if not bad.is_of_whole_row)
        kept = {*self.needed, *match.positions, *unclear}
        return reading.with_schema({n: kind for n, kind in reading.schema.items() if n in kept})

    def _columns_in_files(
        self, reading: ReadSettings, found: SourceFiles, work: Workspace
    ) -> tuple[ReadSettings, Collection[str] | None]:
        kind = formats()[found.files[0].format]
        if kind.name not in self.formats and not kind.has_text_numbers:
            reading = reading.with_source(skip_rows=None, encoding=None)  # they were for another
        planner = Planner(reading, 1 << 20, work.root / "peek")
        reading, names = kind.new_data_columns(found.files, planner, self.label_columns)
        of_table = {key for file in found.files for key, _ in file.table_columns}
        return reading, None if names is None else [*names, *of_table]


def _columns_in_memory(launch: Launch) -> Collection[str] | None:
    """For an iterable, those of its first item, which is put back."""
    if (names := memory.column_names(launch.data)) is not None:
        return names
    items = iter(launch.data() if callable(launch.data) else launch.data)
    first = list(itertools.islice(items, 1))
    launch.data = itertools.chain(first, items)
    return memory.column_names(first[0]) if first else None
