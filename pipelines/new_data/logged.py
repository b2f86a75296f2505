"""For `drift`: the statistics of a server's log, in this process, as a log is bounded."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from ...reports.statistics import ColumnProfile, SplitStatistics, points_for
from ...reports.usage import UnknownKeys, Usage, UsageCounter, statistics_of
from ...runtime.batch import Batch
from ...runtime.checks.conditions import tallied
from ...runtime.checks.tallies import Tally
from ...runtime.checks.verdicts import Verdict
from ...runtime.featurizer import Featurizer
from ...runtime.ledger import Ledger
from ...schemas.errors import DataError, JobError, argument, counted, listed, warn
from ...schemas.manifest import ASSETS, FeatureSpec
from ...schemas.settings import TRAIN
from ...serving.log_reader import LoggedRows, LogReader, events_in_window, graph_columns
from ...sources.base import SourceFile
from ...transforms.fitted_graph import SavedGraph
from ..launch import Launch
from . import NewData

_ROWS_AT_ONCE = 32_768


def measure_log(
    data: NewData, files: Sequence[SourceFile], launch: Launch
) -> tuple[SplitStatistics, int, list[Verdict]]:
    """Also gives how many lines the output refuses, and the results of the checks."""
    if data.events or data.source or launch.beam_args:
        given = argument("--events, --source and Beam's flags", "events, source and beam_args")
        raise JobError(f"A log carries its events, and is read in this process. Leave out {given}.")
    manifest, ledger = data.manifest, Ledger()
    groups, _ = LogReader(files, manifest).read(ledger)
    rows = sum(len(group.batch) for group in groups)
    ledger.check(data.job.rows.reading.source, Counter({TRAIN: rows}))
    features = {
        name: spec
        for name, spec in manifest.inputs.items()
        if all(name in group.features for group in groups)
    }
    if not (rows and features):
        raise DataError(
            f"{files[0].name}: the log has {counted(rows, 'line')}, and no feature of this output "
            "has its columns in all of them. Name the log of this job's server."
        )
    if absent := [name for name in manifest.inputs if name not in features]:
        warn(f"Lines of the log lack columns that {listed(absent)} need, so they are not compared.")
    needed = graph_columns(manifest, features)
    keys = {n for n in manifest.keys if not any(g.batch.columns[n].null_count for g in groups)}
    batches = _batches(groups, needed)
    new = _usage(data, features, batches, ledger) | {"columns": _profiles(data, batches)}
    return new, ledger.rejected.total(), list(_verdicts(data, _batches(groups, needed | keys)))


def _batches(groups: Sequence[LoggedRows], columns: set[str]) -> list[Batch]:
    return [
        replace(batch, columns={name: batch.columns[name] for name in columns})
        for group in groups
        for batch in group.batch.slices(_ROWS_AT_ONCE)
    ]


def _profiles(data: NewData, batches: Sequence[Batch]) -> dict[str, dict]:
    kinds = data.profiles(name for name in data.manifest.row_columns if name in batches[0].columns)
    totals = {name: ColumnProfile(kind) for name, kind in kinds.items()}
    for batch in batches:
        for name, kind in kinds.items():
            values, weights = batch.columns[name], np.ones(len(batch), np.int64)
            if not data.manifest.columns[name].kind.depth:
                values, counts = pc.value_counts(values).flatten()
                weights = counts.to_numpy()
            totals[name].merge(ColumnProfile.of(kind, values, weights, points_for(len(kinds))))
    return {name: profile.to_json() for name, profile in totals.items()}


def _usage(
    data: NewData, features: Mapping[str, FeatureSpec], batches: Sequence[Batch], ledger: Ledger
) -> SplitStatistics:
    manifest, assets, usage = data.manifest, data.root / ASSETS, Usage()
    featurizer = Featurizer(graph := SavedGraph.of(data.files, {}))
    counter = UsageCounter(graph, (), manifest.features.keys() - features.keys())
    rows = sum(map(len, batches))
    for batch in batches:
        for name, table in manifest.events.items():
            if table.input_name(table.time) in batch.columns:
                counts, _ = events_in_window(table, batch.columns)
                usage.events[name, "total"] += len(batch)
                usage.events[name, "without"] += int((counts == 0).sum())
        for good, computed in featurizer.featurized(batch, features, ledger):
            usage.missing_results.update(featurizer.gaps(good, computed).lost)
            fields = {name: computed.fields(name, 0, len(good)) for name in features}
            counter.add(usage, good, fields, rows)
    with data.files.unchanged():
        keys = UnknownKeys(features, assets)
        unknown = keys.to_json(keys.counted(batches))
        return statistics_of([{TRAIN: usage}], features, assets).of(TRAIN) | {
            "unknown_keys": unknown
        }


def _verdicts(data: NewData, batches: Sequence[Batch]) -> Iterator[Verdict]:
    """Without `rows` and `unique`, as a log is a sample and has retries."""
    rows, ledger = replace(data.job.rows, hashed=frozenset(data.manifest.hashed)), Ledger()
    for batch in batches:
        for rejecting in (True, False):
            tallied(batch, rows, ledger, rejecting)
    for number, check in enumerate(rows.checks):
        if check.tree and not check.can_read(batches[0].columns):
            yield Verdict.skipped(check, batches[0].columns)
        elif check.tree:
            tally = ledger.checks.get(number, Tally())
            yield Verdict.of(check, tally, "row", rows.reading.source.reject_share)
