"""For `init`: the time zone in which a column's times were written."""

import itertools
import re
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..columns.coerce import Cells, as_written, take_cells
from ..columns.logical_types import decoded
from ..schemas.settings import zone_named, zone_names
from ..schemas.value_type import ValueType

_SAMPLED_ROWS = 300
_OFFSET = re.compile(r":\d\d(?:[.,]\d+)? ?(?:utc|gmt)?([-+])(\d\d):?(\d\d)?$", re.IGNORECASE)
_LARGEST = (
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles"),
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "Australia/Sydney", "Asia/Kolkata"),
)
"""Each stands for the many zones that have its offsets."""


class Zone(NamedTuple):
    name: str | None = None
    doubt: str = ""


def zone_of(cells: Cells, seconds: pa.Array) -> Zone:
    """A typed column may name it. Text has only offsets, which several zones share."""
    stored = decoded(cells[:0]).type if isinstance(cells, pa.Array | pa.ChunkedArray) else None
    if (named := getattr(stored, "tz", None)) in zone_names():
        return Zone(None if named == "UTC" else named)
    rows = np.unique(np.linspace(0, len(cells) - 1, _SAMPLED_ROWS).astype(int))
    if named:
        texts = [f":00{named}"] * len(rows)
    else:
        texts = as_written(take_cells(cells, rows), ValueType("string")).tolist()
    offsets = {
        second: int(f"{found[1]}1") * (int(found[2]) * 3600 + int(found[3] or 0) * 60)
        for second, text in zip(seconds.take(rows).tolist(), texts, strict=True)
        if second is not None and (found := _OFFSET.search((text or "").strip()))
    }
    if not any(offsets.values()):
        return Zone()
    fixed = (name for name in zone_names() if name.startswith("Etc/GMT"))
    for name in itertools.chain(fixed, _LARGEST, zone_names()):
        zone = zone_named(name)
        found_offsets = (datetime.fromtimestamp(second, zone).utcoffset() for second in offsets)
        if all(
            own is not None and own.total_seconds() == offset
            for own, offset in zip(found_offsets, offsets.values(), strict=True)
        ):
            return Zone(name, f"its offsets are those of {name}. If its zone is another, name that")
    return Zone(None, "its offsets are of several zones, so its hours and days are those of UTC")
