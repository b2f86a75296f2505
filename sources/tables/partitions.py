"""Hive partitions: folders named key=value, which give a column to the files below them."""

from collections.abc import Iterable
from dataclasses import replace
from urllib.parse import unquote

import pyarrow as pa

from ...columns.coerce import coerce
from ...schemas.job import ReadSettings
from ...schemas.spelling import Spelling
from ..names import folded

Partition = tuple[tuple[str, str | None], ...]
"""Keys and their values, as text."""

_MISSING = "__HIVE_DEFAULT_PARTITION__"


def is_partition(folder: str) -> bool:
    return "=" in folder[1:]


def partition_of(path: str) -> Partition:
    """From the folders in a file's path. Of a key that is there twice, the deeper one counts."""
    pairs = (folder.split("=", 1) for folder in path.split("/")[:-1] if is_partition(folder))
    return tuple({unquote(k): None if v == _MISSING else unquote(v) for k, v in pairs}.items())


def numbered_columns(partitions: Iterable[Partition], schema: Iterable[str]) -> tuple[str, ...]:
    """Those whose folders are named by numbers or dates, and so are new in later data."""
    keys = {folded(k) for own in partitions for k, value in own if value and value[0].isdigit()}
    return tuple(name for name in schema if folded(name) in keys)


def as_cells(value: str | None, name: str, settings: ReadSettings, rows: int = 1) -> pa.Array:
    """Numbers and times come typed, since a folder's name is not spelled as its files are."""
    source, kind = settings.source, settings.schema[name]
    cell = pa.array([value], pa.large_string())
    if kind.is_number and not kind.depth:
        unit = source.epoch_unit_of(name)
        spelling = Spelling(
            ".", source.day_first, source.missing_values, epoch_unit=unit, epochs_only=bool(unit)
        )
        spelling = replace(spelling, timezone=source.timezone)
        typed, wrong = coerce(cell, replace(kind, wide=kind.base == "float"), spelling)
        if not wrong[0]:
            times = pa.timestamp("s", source.timezone and "UTC")
            cell = typed.cast(times) if kind.base == "timestamp" else typed
    return pa.repeat(cell[0], rows)
