"""A job's checks that have an `expr`: the rows that fail each, counted or rejected."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from ...columns.arrays import plain
from ...schemas.checks import Check, refusal_reason
from ...schemas.errors import shortened
from ...schemas.job import RowSettings
from ...schemas.spelling import Spelling
from ...schemas.value_type import ValueType
from ...sources.common.objects import as_json
from ...transforms.faults.checks import holds
from ...transforms.raw import raw_tensors
from ..batch import Batch, Rows, constant_reason
from ..ledger import FAILED_CHECK, Ledger
from ..requests import spelled
from ..typed_rows import Fault, reject_faults
from .tallies import SHOWN_PLACES, Example, Tally


def failing_rows(
    check: Check, columns: Mapping[str, pa.Array], schema: Mapping[str, ValueType]
) -> np.ndarray:
    raw = raw_tensors({name: plain(columns[name]) for name in check.columns}, schema)
    return ~holds(check, raw, schema).numpy()


def passing_rows(
    batch: Rows, checks: Sequence[Check], schema: Mapping[str, ValueType], ledger: Ledger
) -> Rows:
    """For rows from Python or a request. It passes over a check of a label that they lack."""
    readable = (check for check in checks if len(batch) and check.can_read(batch.columns))
    failing = {str(check): failing_rows(check, batch.columns, schema) for check in readable}
    return without_failing(batch, failing, ledger)


def without_failing(batch: Rows, failing: Mapping[str, np.ndarray], ledger: Ledger) -> Rows:
    """`failing` has a mask for each check. A row is rejected for the first that it fails."""
    faults = (
        Fault(bad, FAILED_CHECK, None, constant_reason(refusal_reason(text)))
        for text, bad in failing.items()
    )
    return batch[reject_faults(batch, faults, ledger)]


def tallied(
    batch: Batch, settings: RowSettings, ledger: Ledger, rejecting: bool
) -> list[tuple[Check, np.ndarray]]:
    """Those of the job's checks that reject, or the others, each with the rows that fail it."""
    found = []
    for number, check in enumerate(settings.checks if len(batch) else ()):
        if check.tree and check.rejects == rejecting and check.can_read(batch.columns):
            found.append((check, bad := failing_rows(check, batch.columns, settings.schema)))
            examples = [
                Example(batch.place(row), cells_checked(batch.columns, row, check, settings))
                for row in np.flatnonzero(bad)[:SHOWN_PLACES].tolist()
            ]
            ledger.checks.setdefault(number, Tally()).add(
                Tally(int(bad.sum()), len(batch), examples)
            )
    return found


def cells_checked(
    columns: Mapping[str, pa.Array], row: int, check: Check, settings: RowSettings
) -> str:
    """The row's values in the check's columns, but for those that are only hashed."""
    names = (name for name in check.columns if name not in settings.hashed)
    return cells_shown(columns, row, {name: settings.schema[name] for name in names})


def cells_shown(columns: Mapping[str, pa.Array], row: int, schema: Mapping[str, ValueType]) -> str:
    shown = []
    for name, kind in ((n, kind) for n, kind in schema.items() if kind.base != "image"):
        cell = plain(columns[name][row : row + 1])
        value = cell[0].as_py()
        if value is None or kind.depth or kind.is_text:
            text = "missing" if value is None else shortened(as_json(value), 80)
        else:
            text = spelled(cell, kind, Spelling())[0].as_py()
        shown.append(f"{name} is {text}")
    return ", ".join(shown)
