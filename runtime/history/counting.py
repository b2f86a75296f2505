"""Accounts for a table's events, as the ledger does for rows."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from ...schemas.errors import DataError, counted, listed, quoted
from ...schemas.history.durations import as_duration
from ...schemas.manifest import EventSpec, RowCounts
from ...schemas.settings import TRAIN, Source
from ..ledger import Ledger
from .named import no_events_fix

ENOUGH = 100
"""Among fewer rows or events, clean data may well have no row with a history."""
FEW_ROWS = 0.01


def checked_counts(table: EventSpec, source: Source, ledger: Ledger, kept: int) -> RowCounts:
    """Raises DataError if too many are rejected, or none is left. The caller names the table."""
    try:
        ledger.check(source, Counter({TRAIN: kept}))
    except DataError as error:
        section = "source" if table.is_own else f"events.{table.name}"
        raise DataError(str(error).replace("source.max_", f"{section}.max_")) from None
    rejected = ledger.rejected.total()
    counts = RowCounts(ledger.read, kept, rejected, ledger.read - kept - rejected)
    if not kept:
        raise DataError(
            f"there are none: {counted(counts.read, 'row')} read, {counts.filtered:,} filtered "
            f"out, {rejected:,} rejected. Check the table and its where."
            + f" {no_events_fix(table)}"
            * (table.starts_at is not None)
        )
    return counts


def table_warnings(table: EventSpec, columns: Collection[str], ledger: Ledger) -> Iterator[str]:
    """Of a table that has these columns. A report may show them, so they hold no cell."""
    start = f"Events {quoted(table.name)}:"
    for first in ledger.first_rejects()[:1]:
        yield (
            f"{start} {ledger.rejected.total():,} of {ledger.read:,} were rejected, and are in no "
            f"window. The first: {replace(first, reason=', or '.join(ledger.reasons))}"
        )
    for name in (name for name in table.only_filtered if name not in columns):
        yield (
            f"{start} the table has no column {quoted(name)}, so its where rules out no event by "
            "that. If the table is not filtered already, add the column."
        )


def check_matches(table: EventSpec, rows: int, with_history: int, events: int) -> None:
    """Raises DataError if new rows find next to no history, though the fit's rows did."""
    expected = rows * (table.history_share or 0)
    if min(events, expected) >= ENOUGH and with_history < FEW_ROWS * expected:
        raise DataError(
            f"Events {quoted(table.name)}: {f'only {with_history:,}' if with_history else 'none'} "
            f"of the {rows:,} rows found any of its {events:,} events, where the fit's rows would "
            f"make about {expected:,.0f}. {no_history_causes(table)} {no_events_fix(table)}"
        )


def no_history_causes(table: EventSpec) -> str:
    return (
        f"Check that the keys ({listed(table.key)}) are spelled as the rows' are "
        f"({listed(table.row_key)}), that the times have the right unit and overlap the rows', and "
        f"that the delay ({as_duration(table.delay)}) and the longest window "
        f"({as_duration(table.reach)}) are right."
    )
