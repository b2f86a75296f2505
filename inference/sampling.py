"""For `init`: the first rows of several files, as one table."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns.arrays import combine_chunks, is_list
from ..columns.coerce import Cells, as_written
from ..columns.logical_types import bases_of, type_name
from ..runtime.checks.totals import is_named_total
from ..schemas.errors import DataError, counted, listed, quoted
from ..schemas.job import ReadSettings
from ..schemas.value_type import ValueType
from ..sources.base import Planner, SourceFile
from ..sources.names import folded
from ..sources.registry import formats
from ..storage.disk import LocalPath, Scratch

_SAMPLE_BYTES = 16 << 20
_MOST_FILES = 32


@dataclass
class Sample:
    file: SourceFile
    """The first with rows."""
    detected: dict[str, Any]
    """Of that file."""
    rows: int
    is_partial: bool
    """Whether there are rows that it lacks."""
    description: str
    columns: dict[str, Cells] = field(default_factory=dict)
    partitions: dict[str, Cells] = field(default_factory=dict)
    """Their values in every file, sampled or not."""
    notes: dict[str, list[str]] = field(default_factory=dict)
    """By column."""
    left_out: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    """The place and the fault of each row that is not among its `rows`."""


def sample_files(files: list[SourceFile], settings: ReadSettings) -> Sample:
    """From files spread between the first and the last, as a table's columns change over time."""
    filled = [file for file in files if file.size]
    picked = np.unique(np.linspace(0, len(filled) - 1, min(len(filled), _MOST_FILES)).astype(int))
    peeked = [_peek(filled[index], settings, _SAMPLE_BYTES // len(picked)) for index in picked]
    if not (peeked := [each for each in peeked if _length(each[2])]):
        raise DataError(
            f"{files[0].name}: there are no rows to guess from. Give a file with data in it."
        )
    tables, planners = [each[2] for each in peeked], [each[1] for each in peeked]
    rows = sum(map(_length, tables))
    is_partial = len(picked) < len(filled) or any(planner.has_more for planner in planners)
    some = f"{len(picked)} of " * (len(picked) < len(filled))
    of_files = f" of {some}{counted(len(filled), 'file')}" * (len(filled) > 1)
    description = f"{'the first ' * is_partial}{counted(rows, 'row')}{of_files}"
    sample = Sample(peeked[0][0], planners[0].detected, rows, is_partial, description)
    sample.left_out = list(dict.fromkeys(why for each in planners for why in each.left_out))
    sample.warnings = next((planner.warnings for planner in planners if planner.warnings), [])
    sample.unreadable = [
        f"{file.name}:{row.line}: {row.reason}"
        for file, planner, _ in peeked
        for row in planner.unreadable
    ]
    _add_columns(sample, tables)
    _add_partitions(sample, filled, settings)
    return sample


def _peek(
    file: SourceFile, settings: ReadSettings, size: int
) -> tuple[SourceFile, Planner, dict[str, Cells]]:
    with Scratch() as scratch:
        planner = Planner(settings, size, LocalPath(scratch) / "copy")
        columns = formats()[file.format].peek(file, planner)
    if formats()[file.format].has_text_numbers and not planner.has_more and _length(columns) > 2:
        lines = (as_written(cells[-2:], ValueType("string")).tolist() for cells in columns.values())
        before, last = ("\t".join(filter(None, row)) for row in zip(*lines, strict=True))
        if is_named_total(last) and not is_named_total(before):  # a run tells if it is one
            columns = {name: cells[:-1] for name, cells in columns.items()}
    for name in list(columns):
        if why := _why_unusable(name):
            planner.left_out.append(f"{quoted(name)} is left out, as {why}")
            del columns[name]
    return file, planner, columns


def _why_unusable(name: str) -> str | None:
    if not name:
        return "it has no name"
    if name.startswith("__index_level_"):
        return "it is pandas's index"
    if re.search("[\ud800-\udfff]", name):  # JSON can escape half of a surrogate pair
        return "its name is not valid Unicode"
    return None


def _length(table: dict[str, Cells]) -> int:
    return len(next(iter(table.values()), ()))


def _add_columns(sample: Sample, tables: list[dict[str, Cells]]) -> None:
    """A name that files spell in different cases is one column, as it is for a run."""
    pieces: dict[str, dict[int, Cells]] = {}
    spelled: dict[str, str] = {}
    for index, table in enumerate(tables):
        for name, cells in table.items():
            earlier = spelled.setdefault(folded(name), name)
            pieces.setdefault(name if earlier in table else earlier, {})[index] = cells
    for name, own in pieces.items():
        notes = sample.notes[name] = []
        if len(own) < len(tables):
            notes.append(f"absent from {len(tables) - len(own)} of {len(tables)} files")
        whole = [own.get(index, pa.nulls(_length(table))) for index, table in enumerate(tables)]
        types = dict.fromkeys(type_name(c.type) for c in whole if _is_typed(c))
        if len(types) > 1:
            notes.append(f"its type differs between files: {listed(list(types))}")
        sample.columns[name] = _joined(whole)


def _is_typed(cells: Any) -> bool:
    return isinstance(cells, pa.Array | pa.ChunkedArray) and cells.null_count < len(cells)


def _joined(pieces: list[Any]) -> Cells:
    if len(pieces) == 1:
        return pieces[0]
    if any(isinstance(piece, list) for piece in pieces):
        return [cell for p in pieces for cell in (p if isinstance(p, list) else p.to_pylist())]
    arrays = [combine_chunks(p) if _is_typed(p) else pa.nulls(len(p)) for p in pieces]
    try:
        schemas = [pa.schema({"": array.type}) for array in arrays]
        kind = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        return pa.concat_arrays([array.cast(kind, safe=False) for array in arrays])
    except pa.ArrowException:
        pass
    for array in arrays:
        if not is_list(array.type) and "string" not in bases_of(array.type):
            return array  # which no type fits, or only one that the others may lack
    text = ValueType("bytes", depth=int(any(is_list(array.type) for array in arrays)))
    return pa.concat_arrays([as_written(array, text) for array in arrays])


def _add_partitions(sample: Sample, files: list[SourceFile], settings: ReadSettings) -> None:
    """Not one that the path itself names, which is the same in every row."""
    own = set(map(folded, sample.columns))
    values = [dict(file.table_columns) for file in files]
    for key in dict.fromkeys(key for each in values for key in each):
        cells = [each.get(key) for each in values]
        is_named = len(set(cells)) == 1 and any(f"{key}=" in path for path in settings.source.path)
        if folded(key) not in own and not is_named:
            # Twice, so that a value for each file doesn't pass for an id of each row.
            sample.partitions[key] = pa.array(cells * 2, pa.large_binary())
            sample.notes[key] = ["from the folders' names"] * any(cells)
