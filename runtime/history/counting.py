"""Accounts for a table's events, as the ledger does for rows."""

from collections import Counter
from dataclasses import replace

from ...schemas.errors import DataError, counted, quoted
from ...schemas.manifest import EventSpec, RowCounts
from ...schemas.settings import TRAIN, Source
from ..ledger import Ledger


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
        )
    return counts


def reject_warnings(table: EventSpec, ledger: Ledger) -> list[str]:
    """A report may show them, and a reject's own reason has its cell."""
    reasons = ", or ".join(ledger.reasons)
    return [
        f"Events {quoted(table.name)}: {ledger.rejected.total():,} of {ledger.read:,} were "
        f"rejected, and are in no window. The first: {replace(first, reason=reasons)}"
        for first in ledger.first_rejects()[:1]
    ]
