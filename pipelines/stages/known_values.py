"""Fits the ops that need no row of train: lookups, and those whose values are known already."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...columns.arrays import as_tokens, to_bool_array
from ...columns.text_forms import grouped_forms
from ...runtime.ledger import Ledger
from ...runtime.reading import read_batches
from ...schemas.errors import DataError, counted, quoted
from ...schemas.graph import Fitting
from ...schemas.job import LookupTable
from ...sources.base import Part
from .merge import Fit, with_assets_saved
from .plan import Ranges
from .stage import Artifact, Stage


def check_size(name: str, table: LookupTable, size: int, where: str) -> None:
    reading = table.rows.reading
    if size > reading.limits.lookup_bytes:
        raise DataError(
            f"{reading.place}: lookup {quoted(name)} takes over {reading.limits.lookup_bytes:,} "
            f"bytes {where}, and every worker and server would hold it. Give it fewer rows or "
            "columns, or raise limits.lookup_bytes."
        )


def read_lookup(
    name: str, table: LookupTable, parts: Sequence[Part], warn: Callable[[str], None]
) -> tuple[pa.Array, pa.Table]:
    """Its keys, and their rows. A row with no key, if its schema allows one, is passed over."""
    ledger, batches, size, reading = Ledger(), [], 0, table.rows.reading
    for batch in read_batches(parts, table.rows, ledger):
        batches.append(pa.record_batch(batch.columns))
        check_size(name, table, size := size + batches[-1].nbytes, "in memory")
    title = f"lookup {quoted(name)}"
    ledger.units.check()
    if rejected := ledger.rejected.total():
        text = f"{title} has {counted(rejected, 'bad row')} of {ledger.read:,}"
        if rejected > reading.source.reject_share * ledger.read:
            raise DataError(
                f"{ledger.first_rejects()[0]} In all, {text}. Fix the table or its schema, or "
                "set the lookup's max_rejects."
            )
        # The report shows this, and a reject's own reason has its cell.
        example = replace(ledger.first_rejects()[0], reason=", or ".join(ledger.reasons))
        warn(f"The {text}, whose keys are unknown. The first: {example}")
    for warning in ledger.warnings():
        warn(warning)
    rows = pa.Table.from_batches(batches).combine_chunks() if batches else None
    if rows is None or rows[table.key].null_count == len(rows):
        raise DataError(
            f"{reading.place}: {title} has no rows: {ledger.read:,} read, and "
            f"{ledger.filtered.total():,} filtered out. Check its path and its where."
        )
    rows = rows.filter(rows[table.key].is_valid())
    keys = rows[table.key].combine_chunks()
    if len(twice := _repeated_key(keys)):
        first, second = _places_of(twice, table, parts)[:2]
        forms = ", in another Unicode form or with a no-break space" * (len(twice) > 1)
        zeros = " If leading zeros tell them apart, list the key as a string in its schema."
        raise DataError(
            f"{second}: {title} has the key {quoted(twice[0].as_py())} twice; it is also at "
            f"{first}{forms}. Keep one row for each key, or pick one with the lookup's where."
            + zeros
            * pa.types.is_integer(keys.type)
        )
    return keys, rows


def _repeated_key(keys: pa.Array) -> pa.Array:
    """The forms of the first key that is there twice. Empty if none is."""
    if len((counts := pc.value_counts(keys)).field(0)) < len(keys):
        return counts.field(0).filter(pc.greater(counts.field(1), 1))[:1]
    if pa.types.is_large_string(keys.type) and (grouped := grouped_forms(as_tokens(keys))):
        return keys.filter(grouped[1] == np.argmax(np.bincount(grouped[1]) > 1))
    return keys[:0]


def _places_of(forms: pa.Array, table: LookupTable, parts: Sequence[Part]) -> list[str]:
    places: list[str] = []
    for batch in read_batches(parts, table.rows, Ledger()):
        found = np.flatnonzero(to_bool_array(pc.is_in(batch.columns[table.key], forms)))[:2]
        places += map(batch.place, found)
    return places


@dataclass
class FitKnown(Stage[Fit]):
    fittings: dict[str, Fitting]
    known: dict[str, Artifact[Any]]
    lookups: dict[str, tuple[LookupTable, Artifact[Ranges]]]

    def make(self, scratch: str) -> Fit:
        fit = Fit.empty(self.work)

        def add(key: str, known: Any) -> None:
            op = self.fittings[key].op
            fit.values[key] = with_assets_saved(op, op.fit_with(None, known), key, fit.assets)

        for key, known in self.known.items():
            add(key, known.load())
        for name, (table, planned) in self.lookups.items():
            ranges = planned.load()
            fit.warnings.extend(ranges.warnings)
            parts = [part for task in ranges.parts.load() for part in task]
            keys, rows = read_lookup(name, table, parts, fit.warnings.append)
            steps = self.fittings[table.step.fit_key].steps
            used = {table.key, *(step.op.to_json()["column"] for step in steps if step.op)}
            add(
                table.step.fit_key, (keys, rows.select([n for n in rows.column_names if n in used]))
            )
        return fit
