"""Reads parts in their order, and small neighbours that are read alike as one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import pyarrow as pa

from ..columns.arrays import parents_of
from ..schemas.job import ReadSettings
from .base import Part
from .common.bundles import Bundle, read_together
from .registry import formats, read_part
from .tables.partitions import as_cells

_SMALL_BYTES, _MOST_BYTES = 1 << 20, 16 << 20

_Supplier = Callable[[str | None, str], pa.Array]
"""From a supplied value and its column's name to one cell."""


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


def _runs(
    parts: Iterable[Part], settings: ReadSettings, supplied: _Supplier
) -> Iterator[list[Part]]:
    # An image's path counts from its table's folder, and the image costs far more than the table.
    has_images = settings.has_images
    run: list[Part] = []
    run_traits, size = None, 0
    for part in parts:
        traits = None
        if part.size <= _SMALL_BYTES and not (has_images or part.file.members):
            given = [item for item in part.supplied.items() if item[0] in settings.schema]
            types = {name: supplied(value, name).type for name, value in given}
            traits = part.file.format, part.file.split, part.spellings, types
        size += part.size
        if run and (part.starts_range or not traits or traits != run_traits or size > _MOST_BYTES):
            yield run
            run, size = [], part.size
        run.append(part)
        run_traits = traits
    if run:
        yield run
