"""Turns a made-up row's lists into events: of one length, and around the edges of its windows."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ....columns.times.epochs import EARLIEST, LATEST
from ....schemas.manifest import EventSpec

_MOST_ADDED, _MISSING_SHARE = 12, 0.15


def make_events(
    cells: Mapping[str, list[Any]],
    table: EventSpec,
    usual: Mapping[str, Sequence[Any]],
    random: np.random.Generator,
) -> None:
    """In place. An odd value stays, as it is there to be tried. A row with no time gets none."""
    time, schema = table.input_name(table.time), table.input_schema
    usual_times = set(usual[time])
    edges = [span + step for span in table.spans for step in (-1, 0, 1)]
    ages = [-1, 0, 1, 1, 1, 2, 2, *edges, *(span // 2 for span in table.spans)]

    def item(name: str) -> Any:
        if schema[name].optional and random.random() < _MISSING_SHARE:
            return "" if schema[name].is_text else math.nan
        return usual[name][int(random.integers(len(usual[name])))]

    for row, now in enumerate(cells[table.row_time]):
        count = max(len(cells[name][row]) for name in schema) + int(random.integers(_MOST_ADDED))
        count = count if cells[time][row] else 0
        for name in schema:
            own = cells[name][row][:count]
            cells[name][row] = own + [item(name) for _ in range(count - len(own))]
        if EARLIEST <= now <= LATEST:
            times = (math.floor(now) - table.delay - random.choice(ages, count)).clip(
                EARLIEST, LATEST
            )
            pairs = zip(cells[time][row], times.tolist(), strict=True)
            cells[time][row] = [new if old in usual_times else old for old, new in pairs]
