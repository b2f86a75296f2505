"""`preview`: a job fitted on its first rows, by a run's own stages but without Beam."""

from __future__ import annotations

import contextlib
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ...columns.arrays import as_text
from ...runtime.batch import Batch
from ...runtime.featurizer import Featurizer, joined
from ...runtime.ledger import Ledger
from ...schemas.errors import JobError, counted, quoted, warn
from ...schemas.job import Job
from ...schemas.lazy import tf
from ...schemas.manifest import FeatureSpec
from ...schemas.value_type import ValueType
from ...storage.disk import LocalPath, Scratch
from ...storage.locate import Path
from ...storage.location import Location, os_errors_explained
from ...storage.workspace import Workspace
from ...transforms.fitted_graph import EagerGraph
from ...transforms.raw import raw_tensors
from ...transforms.user_code.plugins import plugin_errors_explained
from ..checked_job import CheckedJob
from ..fit_stages import Analysis, add_fitting, through_beam, with_known_values
from ..launch import lookup_files
from ..logs import quiet_dependencies
from ..progress import Progress
from ..stages.graphs import Function
from ..stages.stage import Chain
from .first_rows import FirstRows, read_first_rows

if TYPE_CHECKING:
    import pandas as pd

_ROWS, _IMAGE_ROWS = 1000, 32
_MOST_VALUES = 100_000_000
_STORED_AS = {"bool": pa.bool_(), "timestamp": pa.timestamp("s", "UTC")}
_WITH_GAPS = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}


def preview_job(given: Path | Mapping[str, Any], data: Any, rows: int | None) -> pd.DataFrame:
    if rows is not None and (not isinstance(rows, int) or rows < 1):
        raise JobError(f"rows is {rows!r}. Give a whole number of 1 or more.")
    checked = CheckedJob.of(given, has_data=data is not None)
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
        job = _for_first_rows(job, rows)
        first = read_first_rows(job.rows, data, chain.work.root)

        ranges, tables = chain.given("ranges", first.ranges), lookup_files(job, chain.work.output)
        analyze = _analysis(function, chain.work.output, scratch)
        _, fitted, saved = add_fitting(
            chain, job, ranges, known, function, analyze, tables, for_output=False
        )
        chain.run_in_this_thread(scratch)

        fit, own = fitted.load(), saved.load() if saved else None
        loaded, outputs = (own.loaded(scratch), own.features) if own else (None, {})
        graph = EagerGraph(job, fit.steps(scratch), loaded, outputs)
        batch, features = _features(graph, first.batch, first.ledger)

    ledger = first.ledger
    for warning in (*first.ranges.warnings, *ledger.warnings(), *fit.warnings):
        warn(warning)
    if ledger.rejects:
        warn(
            f"The preview leaves out {counted(ledger.rejected.total(), 'bad row')} of the "
            f"{ledger.read:,} that it read. The first: {ledger.first_rejects()[0]}"
        )
    return as_frame(job, first, batch, features, data)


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
    if not (calls := list(Featurizer(graph).featurized(batch, graph.features, ledger))):
        return batch[:0], {}
    features = {
        name: Feature(spec, joined([computed.by_row(name) for _, computed in calls]))
        for name, spec in graph.features.items()
    }
    return batch[np.concatenate([good.rows for good, _ in calls])], features


def _for_first_rows(job: Job, rows: int | None) -> Job:
    """Among so few rows, the share of rejects says little, so they only get a warning."""
    reading = job.rows.reading.with_source(max_rejects=1)
    rows = rows or (_IMAGE_ROWS if reading.has_images else _ROWS)
    return replace(job, rows=replace(job.rows, reading=reading, first_rows=rows))


def _analysis(function: Function | None, target: Location, scratch: str) -> Analysis | None:
    if not (function and function.survey.uses_beam):
        return None
    from ..runners.options import RunnerOptions
    from ..runners.runner import Runner

    silent = Progress()
    return through_beam(function, Runner(RunnerOptions((), scratch), silent), target, silent)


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
    return as_text(value) if isinstance(value, bytes) else list(map(_as_text, value))
