"""Reads a source's first good rows, and no more of it than that takes."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ...runtime.batch import Batch
from ...runtime.ledger import Ledger
from ...runtime.reading import read_batches
from ...schemas.errors import DataError, counted
from ...schemas.job import RowSettings
from ...schemas.settings import TRAIN
from ...sources import memory
from ...sources.base import SourceFile
from ...sources.file_search import SourceFiles, find_files
from ...sources.planning.files import Planned, plan_files, put_together
from ...storage.location import Location
from ..stages.plan import Ranges, needed_files
from ..stages.stage import Artifact

_SCALES = (1, 4, 16, 64, 256)
"""A try that finds too few rows, or can't tell how dates are written, is followed by a longer."""
_BYTES_PER_ROW = 256
_LEAST_BYTES = 256 << 10
_FILES = 16

_Try = tuple[SourceFiles, list[Planned], bool]
"""The source, the plans of its start, and whether that may be less than all of it."""


@dataclass(frozen=True)
class FirstRows:
    ranges: Ranges
    """A single one, in which the scan finds the same rows."""
    ledger: Ledger
    batch: Batch
    """The rows of all splits, in the order of the input, and numbered from 0."""
    splits: np.ndarray
    positions: np.ndarray
    """In data from Python, each row's."""


def read_first_rows(settings: RowSettings, data: Any, folder: Location) -> FirstRows:
    assert settings.first_rows
    tries = _in_files(settings, folder) if data is None else _in_memory(data, settings, folder)
    for scale, (found, planned, has_more) in zip(_SCALES, tries, strict=True):
        is_last = not has_more or scale == _SCALES[-1]
        try:
            overview, by_range = put_together(planned, found, settings.reading)
        except DataError:
            if is_last:
                raise
            continue
        parts = [part for own in by_range for part in own]
        batches = list(read_batches(parts, settings, ledger := Ledger()))
        wanted = settings.first_rows * len({file.file.split for file in planned})
        if is_last or sum(map(len, batches)) >= wanted:
            break
    ranges = Ranges(**vars(overview), parts=Artifact(folder / "parts"))
    ranges.parts.save([parts])
    _check_train(batches, ledger, (ranges.train_files or [memory.NAME])[0])
    return FirstRows(ranges, ledger, *_in_order(batches))


def _in_files(settings: RowSettings, folder: Location) -> Iterator[_Try]:
    found = find_files(settings.reading, settings.splits)
    by_split: dict[str | None, list[SourceFile]] = {}
    for file in needed_files(found.files, settings.where, settings.reading, folder / "partition"):
        by_split.setdefault(file.split, []).append(file)
    for scale in _SCALES:
        size = max(_LEAST_BYTES, _BYTES_PER_ROW * (settings.first_rows or 0)) * scale
        planned, has_more = [], False
        for number, files in enumerate(by_split.values()):
            before = np.cumsum([0, *(file.size for file in files[: _FILES * scale - 1])])
            some = files[: int(np.searchsorted(before, size))]
            copies = folder / f"copy-{scale}-{number}"
            own = plan_files(some, settings.reading, copies, part_bytes=size // 2, most_bytes=size)
            has_more |= len(some) < len(files)
            has_more |= any(sum(part.size for part in file.parts) >= size for file in own)
            planned += own
        yield found, planned, has_more


def _in_memory(data: Any, settings: RowSettings, folder: Location) -> Iterator[_Try]:
    """It takes from an iterator only what a try needs."""
    rows, split = settings.first_rows or 0, settings.splits.default_split
    if hasattr(data, "iloc"):  # or all of its objects would be converted
        data = data.iloc[: rows * _SCALES[-1]]
    batches, spilled = memory.batches_of(data, settings.reading, rows), list[memory.Spilled]()
    for scale in _SCALES:
        while (taken := sum(each.rows for each in spilled)) < rows * scale:
            if (batch := next(batches, None)) is None:
                break
            spilled.append(memory.spill_file([batch], folder / "data" / str(len(spilled))))
        files = memory.as_files(spilled, folder / "data", split)
        planned = plan_files(files, settings.reading, folder / "copy")
        yield SourceFiles(files), planned, taken >= rows * scale


def _check_train(batches: Sequence[Batch], ledger: Ledger, place: str) -> None:
    if any(batch.split == TRAIN for batch in batches):
        return
    problem = f"{place}: there is no row of train to fit on among the first"
    if batches:
        rows = counted(sum(map(len, batches)), "row")
        raise DataError(f"{problem} {rows}. Raise `rows`, or check the job's splits.")
    shown = "".join(f"\n  {reject}" for reject in ledger.first_rejects())
    raise DataError(
        f"{problem} {counted(ledger.read, 'row')}: {ledger.filtered.total():,} are filtered out, "
        f"and {ledger.rejected.total():,} rejected. Check the data, schema and source.where.{shown}"
    )


def _in_order(batches: Sequence[Batch]) -> tuple[Batch, np.ndarray, np.ndarray]:
    """As one batch, with each row's split and position. Reading gives a batch per split."""
    read_together = itertools.groupby(batches, lambda batch: batch.origin)
    turns = [turn for turn, (_, own) in enumerate(read_together) for _ in own]
    sizes, rows = list(map(len, batches)), np.concatenate([batch.rows for batch in batches])
    order = np.lexsort([rows, np.repeat(turns, sizes)])
    owners, rows = np.repeat(np.arange(len(batches)), sizes)[order], rows[order]

    folds = [np.full(len(b), -1) if b.fold_hashes is None else b.fold_hashes for b in batches]
    whole = Batch(
        {
            n: pa.concat_arrays([b.columns[n] for b in batches]).take(order)
            for n in batches[0].columns
        },
        np.arange(len(order)),
        None,
        lambda row: batches[owners[row]].origin(int(rows[row])),
        lambda _: {},
        np.array([0, len(order)]),
        np.concatenate(folds)[order],
    )
    starts = [batch.origin(int(batch.rows[0]))[1] - 1 - batch.rows[0] for batch in batches]
    return whole, np.array([b.split for b in batches])[owners], np.array(starts)[owners] + rows
