"""From a part of a file to batches of good, typed rows that pass `where`, a split at a time."""

import itertools
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ..columns.coerce import coerce
from ..columns.hashing import checksums
from ..schemas.checks import refusal_reason
from ..schemas.conditions import Condition
from ..schemas.errors import DataError, quoted
from ..schemas.job import ReadSettings, RowSettings
from ..schemas.settings import MAX_SPLITS, TRAIN, is_split_name
from ..schemas.spelling import Spelling
from ..schemas.value_type import ValueType
from ..sources.base import Part, Rows
from ..sources.common.bundles import Bundle, read_bundles
from ..sources.names import folded
from ..sources.registry import formats
from ..sources.tables.partitions import Partition, as_cells
from ..transforms.expressions import ColumnEvaluator
from .batch import Batch, constant_reason
from .checks.conditions import tallied
from .checks.losses import FILE, SPLIT
from .checks.numbers import note_units, rounded_ids
from .checks.rows import doubtful_rows
from .checks.times import check_times
from .checks.totals import find_totals
from .checks.where import where_values
from .images import are_paths, with_images
from .ledger import (
    BAD_KEY,
    FAILED_CHECK,
    WRONG_COLUMN,
    WRONG_TYPE,
    Ledger,
    Reject,
    RowPlace,
    RowWarning,
)
from .splitting import assign, fold_hashes
from .typed_rows import Fault, typed_columns


def read_batches(
    parts: Iterable[Part], settings: RowSettings, ledger: Ledger, only: str | None = None
) -> Iterator[Batch]:
    """Enters every row that it leaves out in the ledger, but for those of splits besides `only`.

    A batch may have the rows of many small parts.
    """
    wanted = (part for part in parts if only is None or part.file.split in (None, only))
    for bundle, good in first_good_rows(wanted, settings, ledger):
        for batch in _batches(bundle, good, settings, ledger, only):
            sums = checksums(batch.columns.values(), batch.bounds)
            for part, checksum in zip(bundle.parts, sums, strict=True):
                if checksum:  # that of no rows is 0
                    ledger.checksums[part.file.name, batch.split] += checksum
            yield batch


def good_batches(rows: Rows, part: Part, settings: RowSettings, ledger: Ledger) -> Iterator[Batch]:
    """For `predict`, which filters out nothing: a row that is no data is rejected."""
    bundle = Bundle.of(part, rows)
    good = _good_rows(bundle, settings, ledger, filters=False)
    return _batches(bundle, good, settings, ledger, None)


def first_good_rows(
    parts: Iterable[Part], settings: RowSettings, ledger: Ledger
) -> Iterator[tuple[Bundle, Batch]]:
    """All of them, unless the settings have `first_rows`."""
    for _, own in itertools.groupby(parts, lambda part: part.file.split):
        room = settings.first_rows or sys.maxsize
        for bundle in read_bundles(own, settings.reading):
            good = _good_rows(bundle, settings, ledger)
            yield bundle, good[:room] if room < len(good) else good
            if (room := room - len(good)) <= 0:
                break


def _batches(
    bundle: Bundle, good: Batch, settings: RowSettings, ledger: Ledger, only: str | None
) -> Iterator[Batch]:
    part = bundle.parts[0]  # with images, it is the only one
    images = {
        name: are_paths(bundle.rows.columns[name]) | formats()[part.file.format].has_text_numbers
        for name, kind in settings.schema.items()
        if kind.base == "image"
    }
    ledger.warn(check_times(good, bundle, settings.reading))
    ledger.warn(rounded_ids(good, bundle, settings.reading))
    ledger.warn(doubtful_rows(good, bundle.rows, settings.schema))
    note_units(good, bundle, ledger.units)
    for batch in _by_split(good, settings, ledger):
        if only in (None, batch.split):
            yield from (
                with_images(batch, images, part.file, settings.reading, ledger)
                if images
                else [batch]
            )


def _good_rows(
    bundle: Bundle, settings: RowSettings, ledger: Ledger, filters: bool = True
) -> Batch:
    rows, split = bundle.rows, bundle.parts[0].file.split
    _enter_read(bundle, ledger)

    def origin(row: int) -> tuple[str, int]:
        file = bundle.part_of(row).file
        return f"{file.name}/{file.members[row]}" if file.members else file.name, rows.line(row)

    spellings = bundle.parts[0].spellings or {}
    columns, faults = typed_columns(rows.columns, settings.schema, spellings, rows.wrong)
    wrong: dict[str, np.ndarray] = {}
    for fault in faults:
        if fault.kind == WRONG_COLUMN:
            file = bundle.part_of(int(fault.rows.argmax())).file
            raise DataError(f"{file.name}: column {quoted(fault.column)}: {fault.reason(0)}.")
        if fault.column and fault.kind in (WRONG_TYPE, BAD_KEY):
            wrong[fault.column] = fault.rows | wrong.get(fault.column, False)
    indexes = np.arange(rows.count)
    batch = Batch(columns, indexes, split, origin, rows.cells, bundle.bounds, settings=settings)
    ledger.where_values |= where_values(settings.where, batch)
    exact = {
        name: coerce(rows.columns[name], kind, spellings.get(name, Spelling()))[0]
        for name, kind in _compared_floats(settings.where, settings.schema).items()
    }
    left_out = ~may_pass(settings.where, columns | exact, wrong, rows.count)
    for about, fix, own in _rows_without_data(
        batch, bundle, settings, bool(wrong), left_out, ledger
    ):
        if not filters:
            faults.insert(0, Fault(own, "no data", None, constant_reason(f"this is a row {about}")))
        elif len(new := np.flatnonzero(own & ~left_out)):
            note = f"Such a row counts as filtered out.{fix}"
            ledger.warn([RowWarning(about, len(new), batch.place(new[0]), note)])
            left_out[new] = True
    if left_out.any():
        ledger.filtered.update(_split_names(batch[left_out], settings))
    # A row that `where` can't judge may be none that the job wants.
    wanted = ~left_out
    for name in {name for condition in settings.where for name in condition.columns} & wrong.keys():
        wanted &= ~wrong[name]
    ledger.losses.count_classes(ledger.losses.rows, settings, columns, wanted)
    for fault in faults + _split_faults(batch, settings):
        if len(new := np.flatnonzero(fault.rows & ~left_out)):
            splits = _split_names(batch[new], settings)
            ledger.reject(fault.kind, splits, batch.rejects(new, fault.column, fault.reason))
            left_out[new] = True
    if settings.checks:
        _apply_checks(batch, settings, ledger, wanted, left_out)
    ledger.losses.count_classes(ledger.losses.lost, settings, columns, wanted & left_out)
    if (wanted & left_out).any() or rows.unreadable:
        ledger.losses.lost[SPLIT].update(_splits_of_lost(batch, bundle, settings, wanted, left_out))
    return batch[~left_out]


def _apply_checks(
    batch: Batch, settings: RowSettings, ledger: Ledger, wanted: np.ndarray, left_out: np.ndarray
) -> None:
    """It updates the masks. The checks that reject come first, and the others see what is left."""
    for check, bad in tallied(good := batch[~left_out], settings, ledger, rejecting=True):
        new = good.rows[bad & ~left_out[good.rows]]
        splits = _split_names(batch[new], settings) if len(new) else []
        rejects = batch.rejects(new, None, constant_reason(refusal_reason(check)))
        if check.settings.allow is None:
            ledger.reject(FAILED_CHECK, splits, rejects)
        else:
            ledger.reject_as_allowed(splits, rejects)
            wanted[new] = False
        left_out[new] = True
    tallied(batch[~left_out], settings, ledger, rejecting=False)


def _splits_of_lost(
    batch: Batch, bundle: Bundle, settings: RowSettings, wanted: np.ndarray, left_out: np.ndarray
) -> Iterator[str]:
    """A row that has no split counts for that of the good row before it, as in a table by time."""
    lost, good = np.flatnonzero(wanted & left_out), np.flatnonzero(~left_out)
    splits = _split_names(batch[lost], settings)
    unreadable = 0 if settings.where else len(bundle.rows.unreadable)
    if batch.split:
        splits += [batch.split] * unreadable
    elif len(good) and not settings.splits.fractions:
        unsplit = [row for row, split in zip(lost.tolist(), splits, strict=True) if split is None]
        if unsplit := unsplit + (bundle.unreadable_places() if unreadable else []):
            before = good[np.maximum(np.searchsorted(good, unsplit) - 1, 0)]
            splits += _split_names(batch[before], settings)
    return filter(None, splits)


def _enter_read(bundle: Bundle, ledger: Ledger) -> None:
    """Counts its rows, and rejects those that have no cells."""
    rows, split = bundle.rows, bundle.parts[0].file.split
    ledger.read += rows.count + len(rows.unreadable)
    sizes = ledger.losses.rows[FILE]
    sizes.update(part.file.name for part in bundle.unreadable_in)
    for part, size in zip(bundle.parts, np.diff(bundle.bounds).tolist(), strict=True):
        sizes[part.file.name] += size
    for kind in dict.fromkeys(bad.kind for bad in rows.unreadable):
        pairs = zip(bundle.unreadable_in, rows.unreadable, strict=True)
        own = [pair for pair in pairs if pair[1].kind == kind]
        rejects = (Reject(part.file.name, bad.line, None, bad.reason, None) for part, bad in own)
        ledger.reject(kind, [split] * len(own), rejects)


def _rows_without_data(
    batch: Batch,
    bundle: Bundle,
    settings: RowSettings,
    has_wrong: bool,
    left_out: np.ndarray,
    ledger: Ledger,
) -> Iterator[tuple[str, str, np.ndarray]]:
    """For each kind: what they are, how to keep them, and a mask."""
    rows = bundle.rows
    if rows.headers is not None and len(rows.headers):
        yield "with the header's names again", "", np.isin(batch.rows, rows.headers)
    if rows.text and not settings.reading.source.keep_totals:
        has_bad = has_wrong or bool(rows.unreadable)
        totals, doubtful = find_totals(batch.columns, settings.schema, bundle, has_bad)
        if len(totals):
            fix = " If it is data, set source.keep_totals: true."
            yield "with the sums of other rows", fix, np.isin(batch.rows, totals)
        if len(doubtful := doubtful[~left_out[doubtful]]):
            fix = "It is read as data. If it is none, drop it with source.where."
            place = batch.place(doubtful[0])
            ledger.warn([RowWarning("with the look of a total", len(doubtful), place, fix)])


def _compared_floats(
    conditions: Iterable[Condition], schema: Mapping[str, ValueType]
) -> dict[str, ValueType]:
    """The float32 ones as float64, since `where` compares the numbers that were written."""
    names = {name for condition in conditions for name in condition.columns} & schema.keys()
    narrow = (name for name in names if schema[name].base == "float" and not schema[name].wide)
    return {name: replace(schema[name], wide=True) for name in narrow}


def _split_faults(batch: Batch, settings: RowSettings) -> list[Fault]:
    name = settings.splits.time.column if settings.splits.time else settings.splits.column
    if name is None:
        return []
    column = batch.columns[name]
    names, codes = assign(settings, batch.columns, batch.bounds)
    is_usable = np.array([split is not None and is_split_name(split) for split in names])

    def reason(row: int) -> str:
        value = column[row].as_py()
        return (
            "the value that picks the split is missing"
            if value is None
            else f"{quoted(value)} can't name a split's folder"
        )

    return [Fault(~is_usable[codes], "no split", name, reason)]


def _split_names(batch: Batch, settings: RowSettings) -> list[str | None]:
    if batch.split is not None:
        return [batch.split] * len(batch)
    names, codes = assign(settings, batch.columns, batch.bounds)
    return np.array(names, object)[codes].tolist()


def _by_split(batch: Batch, settings: RowSettings, ledger: Ledger) -> Iterator[Batch]:
    if not len(batch):
        return
    splits, hashes = settings.splits, None
    if settings.has_folds and batch.split in (None, TRAIN):
        hashes = fold_hashes(
            splits, batch.columns, settings.fold_blind, batch.bounds, settings.copies
        )
    if batch.split is not None:
        yield replace(batch, fold_hashes=hashes)
        return
    names, codes = assign(settings, batch.columns, batch.bounds)
    if len(names) > MAX_SPLITS + 1:
        raise too_many_splits(settings)
    times = batch.columns[splits.time.column].to_numpy() if splits.time else np.zeros_like(codes)
    starts_run = (np.diff(codes, prepend=-1) != 0) | (np.diff(times, prepend=times[0]) < 0)
    runs = np.bincount(codes[starts_run])
    ends = tuple(RowPlace(names[codes[row]], int(times[row])) for row in (0, -1))
    ledger.add_runs(Counter(dict(zip(names, runs.tolist(), strict=False))), ends)
    for code in np.flatnonzero(runs).tolist():
        own = hashes if names[code] == TRAIN else None
        yield replace(batch, split=names[code], fold_hashes=own)[codes == code]


def too_many_splits(settings: RowSettings) -> DataError:
    return DataError(
        f"{settings.place}: column {quoted(settings.splits.column)} names over {MAX_SPLITS} "
        "splits. To keep a key's rows together, use fractions with `by`."
    )


def may_pass(
    conditions: Iterable[Condition],
    columns: Mapping[str, pa.Array],
    wrong: Mapping[str, np.ndarray],
    rows: int,
) -> np.ndarray:
    """A cell that can't be read, or a column that is not there, rules no row out."""
    passes = np.ones(rows, bool)
    for condition in conditions:
        names = condition.columns
        inputs = [columns[name] if name in columns else pa.nulls(rows) for name in names]
        unknown = [wrong.get(name) if name in columns else np.ones(rows, bool) for name in names]
        passes &= ColumnEvaluator(inputs, unknown).result(condition.tree)[0]
    return passes


def is_ruled_out(
    partition: Partition, conditions: Collection[Condition], settings: ReadSettings
) -> bool:
    """Whether no row with these values can pass. A value with outer spaces may get trimmed."""
    values = {
        folded(key): value for key, value in partition if value is None or value == value.strip()
    }
    columns, wrong = {}, {}
    schema = settings.schema | _compared_floats(conditions, settings.schema)
    spelling = Spelling(missing_values=settings.source.missing_values)
    for name in {name for condition in conditions for name in condition.columns}:
        if name in settings.schema and folded(name) in values:
            cells = as_cells(values[folded(name)], name, settings)
            columns[name], wrong[name] = coerce(cells, schema[name], spelling)
    return not may_pass(conditions, columns, wrong, 1)[0]
