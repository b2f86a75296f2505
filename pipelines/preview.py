"""`preview`: a job fitted on its first rows, by a run's own stages but without Beam."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ..columns.arrays import as_text
from ..runtime.batch import Batch
from ..runtime.featurizer import Featurizer, joined
from ..runtime.ledger import Ledger
from ..runtime.reading import read_batches
from ..schemas.errors import DataError, JobError, counted, quoted, warn
from ..schemas.job import Job, RowSettings
from ..schemas.job_file.changes import Change
from ..schemas.lazy import tf
from ..schemas.manifest import FeatureSpec
from ..schemas.settings import TRAIN
from ..schemas.value_type import ValueType
from ..sources import memory
from ..sources.base import SourceFile
from ..sources.file_search import SourceFiles, find_files
from ..sources.planning.files import Planned, plan_files, put_together
from ..storage.disk import LocalPath, Scratch
from ..storage.locate import Path
from ..storage.location import Location, os_errors_explained
from ..storage.workspace import Workspace
from ..transforms.fitted_graph import EagerGraph
from ..transforms.raw import raw_tensors
from ..transforms.user_code.plugins import plugin_errors_explained
from .checked_job import CheckedJob
from .fit_stages import add_fitting, local_analysis, with_known_values
from .launch import side_files
from .logs import quiet_dependencies
from .stages.first_look import Settled, settle
from .stages.history.first_rows import with_window_values
from .stages.plan import Ranges, needed_files
from .stages.stage import Artifact, Chain

_ROWS, _IMAGE_ROWS, _EVENTS = 1000, 32, 100_000
_MOST_VALUES = 100_000_000
_STORED_AS = {"bool": pa.bool_(), "timestamp": pa.timestamp("s", "UTC")}
_WITH_GAPS = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
_SCALES = (1, 4, 16, 64, 256)
"""A try that finds too few rows, or can't tell how dates are written, is followed by a longer."""
_BYTES_PER_ROW = 256
_LEAST_BYTES = 256 << 10
_FILES = 16

_Try = tuple[SourceFiles, list[Planned], bool]
"""The source, the plans of its start, and whether that may be less than all of it."""


def preview_job(
    given: Path | Mapping[str, Any], data: Any, rows: int | None, changes: Sequence[Change]
) -> pd.DataFrame:
    if rows is not None and (not isinstance(rows, int) or rows < 1):
        raise JobError(f"rows is {rows!r}. Give a whole number of 1 or more.")
    checked = CheckedJob.of(given, has_data=data is not None, changes=changes)
    with (
        quiet_dependencies(),
        os_errors_explained(),
        plugin_errors_explained(),
        Scratch() as scratch,
    ):
        chain = Chain(Workspace(LocalPath(scratch) / "work"))
        chain.work.open()
        job, function = checked.traced(warn)
        job, known = with_known_values(job, None, chain)
        job = _for_first_rows(job, rows).with_capped_bills()
        first = read_first_rows(job, data, chain.work.root)
        job = replace(job, rows=first.ranges.settled.applied_to(job.rows))

        ranges, tables = chain.given("ranges", first.ranges), side_files(job, chain.work.output)
        analyze = local_analysis(function, chain.work.output, scratch)
        events = _first_events(job, ranges, tables, chain)
        _, fitted, saved, history, verdicts = add_fitting(
            chain, job, ranges, known, function, analyze, tables, events, for_output=False
        )
        chain.run_in_this_thread(scratch)

        fit, own = fitted.load(), saved.load() if saved else None
        loaded, outputs = (own.loaded(scratch), own.features) if own else (None, {})
        graph, batch = EagerGraph(job, steps := fit.steps(scratch), loaded, outputs), first.batch
        if history:
            batch = with_window_values(batch, job, history.dealt.load(), steps, first.ledger)
        batch, features = _features(graph, batch, first.ledger)
        unmet = [str(each.result) for each in verdicts.load() if each.result.outcome != "passed"]

    ledger = first.ledger
    for warning in (*first.ranges.warnings, *ledger.warnings(), *fit.warnings, *unmet):
        warn(warning)
    if ledger.rejects:
        warn(
            f"The preview leaves out {counted(ledger.rejected.total(), 'bad row')} of the "
            f"{ledger.read:,} that it read. The first: {ledger.first_rejects()[0]}"
        )
    return as_frame(job, first, batch, features, data)


def _first_events(
    job: Job, ranges: Artifact[Ranges], files: Mapping[str, SourceFiles], chain: Chain
) -> dict[str, Artifact[Ranges]]:
    """The source's own events are in the parts that were planned for its first rows."""
    events = dict.fromkeys(job.events, ranges)
    for number, name in enumerate(name for name in job.events if name in files):
        settings, folder = job.events[name].rows, chain.work.root / f"events-{number}"
        found, planned, _ = next(_in_files(settings, folder, files[name]))
        overview, parts = put_together(planned, found, settings.reading)
        own = Ranges.of(overview, chain.given(f"event-parts-{number}", parts), Settled())
        events[name] = chain.given(f"events-{number}", own)
    return events


def _features(graph: EagerGraph, batch: Batch, ledger: Ledger) -> tuple[Batch, dict[str, Feature]]:
    """Of the rows that a run would not reject."""
    for row in range(len(batch)):  # the first that passes tells the features' sizes
        with contextlib.suppress(tf.errors.InvalidArgumentError):
            graph(raw_tensors(batch[row : row + 1].columns, graph.schema))
            break
    widths = {name: spec.dense_width for name, spec in graph.features.items()}
    if len(batch) > 1 and len(batch) * (width := sum(widths.values())) > _MOST_VALUES:
        raise JobError(
            f"A row has {width:,} values, most of them in feature "
            f"{quoted(max(widths, key=widths.__getitem__))}, and a preview holds up to "
            f"{_MOST_VALUES:,}. Ask for fewer than these {len(batch):,} rows, with `rows`."
        )
    featurizer = Featurizer(graph)
    if not (calls := list(featurizer.featurized(batch, graph.features, ledger))):
        return batch[:0], {}
    ledger.warn(gap for call in calls for gap in featurizer.gaps(*call).unfilled)
    features = {
        name: Feature(spec, joined([computed.by_row(name) for _, computed in calls]))
        for name, spec in graph.features.items()
    }
    return batch[np.concatenate([good.rows for good, _ in calls])], features


def _for_first_rows(job: Job, rows: int | None) -> Job:
    """Among so few rows, a count or a share says little, so what fails only gets a warning."""
    checks = tuple(check for check in job.rows.checks if not check.settings.rows)
    reading = job.rows.reading.with_source(max_rejects=1)
    rows = rows or (_IMAGE_ROWS if reading.has_images else _ROWS)
    events = {
        name: replace(
            own,
            rows=replace(
                own.rows,
                reading=own.rows.reading.with_source(max_rejects=1),
                first_rows=max(rows, _EVENTS),
            ),
        )
        for name, own in job.events.items()
    }
    first = replace(job.rows, reading=reading, first_rows=rows, checks=checks)
    return replace(job, rows=first, events=events)


class Feature(NamedTuple):
    spec: FeatureSpec
    values: Any
    """An array, or a list, with an item for each row."""


def as_frame(
    job: Job, first: FirstRows, batch: Batch, features: Mapping[str, Feature], data: Any
) -> pd.DataFrame:
    """`batch` has those of the first rows that got features."""
    columns: dict[str, Any] = {}
    names, unplaced = {*features, *job.schema}, dict(job.schema)
    if set(first.splits) != {"train"} or job.rows.splits.divides_rows:
        columns[_free("split", " (assigned)", names)] = first.splits[batch.rows]

    def place(name: str) -> None:
        if kind := unplaced.pop(name, None):
            shown = _free(name, " (raw)", {*names, *columns}) if name in features else name
            columns[shown] = _raw(batch.columns[name], kind)

    for name, feature in features.items():
        for column in feature.spec.columns:
            place(column)
        columns[name] = _cells(feature)
    for column in list(unplaced):
        place(column)

    frame = pd.DataFrame(columns)
    if data is not None:
        positions = first.positions[batch.rows]
        frame.index = data.index[positions] if isinstance(data, pd.DataFrame) else positions
    return frame


def _free(name: str, suffix: str, taken: Container[str]) -> str:
    while name in taken:
        name += suffix
    return name


def _raw(values: pa.Array, kind: ValueType) -> pd.Series:
    if not kind.depth:
        values = values.cast(_STORED_AS.get(kind.base, values.type))
    return values.to_pandas(types_mapper=_WITH_GAPS.get if kind.optional else None)


def _cells(feature: Feature) -> Any:
    """A function's [batch, 1] is a single value too."""
    spec, values = feature
    if spec.layout == "dense" and spec.shape == (1,) and not spec.ops:
        values = values[:, 0]
    if spec.dtype == "string":
        values = list(map(_as_text, values))
    if isinstance(values, np.ndarray) and values.ndim == 1:
        return values
    return np.fromiter(values, object, len(values))


def _as_text(value: Any) -> Any:
    if value is None or isinstance(value, bytes):
        return value if value is None else as_text(value)
    return list(map(_as_text, value))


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


def read_first_rows(job: Job, data: Any, folder: Location) -> FirstRows:
    settings = job.rows
    assert settings.first_rows
    tries = (
        _in_memory(data, settings, folder)
        if data is not None
        else _in_files(settings, folder, find_files(settings.reading, settings.splits))
    )
    for scale, (found, planned, has_more) in zip(_SCALES, tries, strict=True):
        is_last = not has_more or scale == _SCALES[-1]
        try:
            overview, by_range = put_together(planned, found, settings.reading)
        except DataError:
            if is_last:
                raise
            continue
        parts = [part for own in by_range for part in own]
        settled = settle(by_range, settings, job.op_columns)
        batches = list(read_batches(parts, settled.applied_to(settings), ledger := Ledger()))
        wanted = settings.first_rows * len({file.file.split for file in planned})
        if is_last or sum(map(len, batches)) >= wanted:
            break
    ranges = Ranges.of(overview, Artifact(folder / "parts"), settled)
    ranges.parts.save([parts])
    _check_train(batches, ledger, (ranges.train_files or [memory.NAME])[0])
    return FirstRows(ranges, ledger, *_in_order(batches))


def _in_files(settings: RowSettings, folder: Location, found: SourceFiles) -> Iterator[_Try]:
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
