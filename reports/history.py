"""What tells that a job's history is wrong: its warnings, and what `drift` compares of it."""

from collections.abc import Iterator, Mapping

import numpy as np

from ..runtime.history.counting import ENOUGH, FEW_ROWS, check_matches, no_history_causes
from ..schemas.errors import DataError, counted, listed, quoted
from ..schemas.manifest import EventSpec, FeatureSpec, Manifest
from ..schemas.settings import TRAIN
from ..transforms.ops.registry import restore
from .statistics import SplitStatistics, histogram

_FEW_EVENTS = 0.1
"""Rows with a history must be few beside the events too, as a table of rare events is clean."""
_MOST_EARLY = 0.5
"""With more allowed for, `drift` would miss any change in a window that is longer than train."""


def history_warnings(manifest: Manifest) -> Iterator[str]:
    yield from () if manifest.applied else _random_split(manifest)
    for name, table in manifest.events.items():
        events = table.rows.written if table.rows else 0
        for split_name, split in manifest.splits.items():
            if not split.rows or (split.rows < ENOUGH and split_name != TRAIN):
                continue
            found = split.good - split.without_history[name]
            its_events = events * split.good / sum(own.good for own in manifest.splits.values())
            if found < min(FEW_ROWS * split.good, _FEW_EVENTS * its_events):
                where = "the new data" if manifest.applied else f"split {quoted(split_name)}"
                yield (
                    f"Events {quoted(name)}: {f'only {found:,}' if found else 'none'} of the "
                    f"{counted(split.good, 'row')} in {where} found any history. "
                    + no_history_causes(table)
                )
                break


def _random_split(manifest: Manifest) -> Iterator[str]:
    splits = manifest.job.get("splits") or {}
    if sum(float(share) > 0 for share in (splits.get("fractions") or {}).values()) < 2:
        return
    by = set(manifest.split_by)

    def stays_in_split(table: EventSpec) -> bool:
        shared = {
            own for own, of_row in zip(table.key, table.row_key, strict=True) if own == of_row
        }
        return table.is_own and bool(by) and by <= shared

    if names := [name for name, table in manifest.events.items() if not stays_in_split(table)]:
        yield (
            f"The split is random, so the history of a train row in {listed(names)} can hold "
            "the rows of the other splits, with their labels or what came of them. A score on "
            "those splits will look too good. Use splits.time."
        )


def check_some_history(manifest: Manifest) -> None:
    """Raises DataError if many events match none of many rows, as their keys must differ.

    A source's own rows have the same keys as their events, so a run on those only warns.
    """
    rows = sum(split.good for split in manifest.splits.values())
    for name, table in manifest.events.items():
        events = table.rows.written if table.rows else 0
        found = rows - sum(split.without_history.get(name, 0) for split in manifest.splits.values())
        if manifest.applied:
            check_matches(table, rows, found, events)
        elif found <= 0 and min(events, rows) >= ENOUGH and not table.is_own:
            raise DataError(
                f"Events {quoted(name)}: none of the {rows:,} rows has any of its {events:,} "
                f"events in a window. {no_history_causes(table)}"
            )


def missing_as_oov(
    name: str, spec: FeatureSpec, train: SplitStatistics, side: SplitStatistics
) -> int:
    """About how many of its OOV ids stand for no value: train's share, or rows with no history."""
    fitted, total = train["features"].get(name, {}), side["features"][name]["total"]
    share = fitted.get("oov", 0) / max(fitted.get("total", 0), 1)
    for table in {column.partition(".")[0] for column in spec.columns} & side["events"].keys():
        before, now = (
            s["events"][table]["without"] / s["events"][table]["total"] for s in (train, side)
        )
        share += 0 if spec.is_sequence else max(now - before, 0)
    return round(min(share, 1) * total)


def early_share(
    spec: FeatureSpec, events: Mapping[str, EventSpec], train: SplitStatistics
) -> float:
    """Of train's rows, those whose window starts before its table does, as no later row's will."""
    span = max(window[0] for op in spec.ops if (window := restore(op).event_window()))
    shares = []
    for table in (t for t in events.values() if t.input_name(t.time) in spec.columns):
        times, whole = train["columns"][table.row_time], (table.starts_at or 0) + table.delay + span
        shares.append(histogram(times, np.array([whole]))[0] if "values" in times else 1)
    return min(float(max(shares)), _MOST_EARLY)
