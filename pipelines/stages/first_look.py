"""What a job leaves open, and its first rows settle before any row gets a split."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ...columns.arrays import leaves, offsets_of
from ...columns.floats import WHOLE_UP_TO, float32_steps
from ...runtime.copies import is_coarse
from ...runtime.ledger import Ledger
from ...runtime.reading import first_good_rows
from ...runtime.splitting import key_hashes, numbered
from ...schemas.job import RowSettings
from ...schemas.settings import Duplicates
from ...sources.base import Part

_ROWS = 32_768
_LEAST_STEPS = 2000
"""Of float32, across the middle 80% of a column's distinct values."""
_MANY_PARTS = 4
_SPREAD = (
    "The table is so coarse that its duplicate rows are equal by chance, so they are spread over "
    "the splits. If they are copies, set splits.duplicates: together; if not, set it to spread."
)


@dataclass(frozen=True)
class Settled:
    wide: tuple[str, ...] = ()
    """The float columns that float32 would flatten."""
    duplicates: Duplicates | None = None
    parts_repeat: bool = False
    warnings: tuple[str, ...] = ()

    def applied_to(self, rows: RowSettings) -> RowSettings:
        splits = replace(rows.splits, duplicates=rows.splits.duplicates or self.duplicates)
        reading = rows.reading.widened(self.wide)
        return replace(rows, reading=reading, splits=splits, parts_repeat=self.parts_repeat)


def settle(ranges: Sequence[list[Part]], rows: RowSettings, used: Collection[str]) -> Settled:
    """`used` are the columns that ops read. A preprocessing_fn takes only float32."""
    kinds, splits = rows.schema, rows.splits
    floats = [name for name in used if kinds[name].base == "float" and not kinds[name].wide]
    by_hash = len(splits.fractions or ()) > 1
    hashes_rows = (by_hash or rows.has_folds) and not (splits.by or splits.time)
    may_spread = hashes_rows and splits.duplicates != "together" and not rows.reading.has_images
    if not (ranges and (floats or may_spread)):
        return Settled()
    reading = rows.reading.widened(floats)
    settings = replace(rows, reading=reading, first_rows=_ROWS)
    ledger = Ledger()
    batches = [good for _, good in first_good_rows(ranges[0], settings, ledger)]
    if not any(map(len, batches)):
        return Settled()
    columns = {name: pa.concat_arrays([b.columns[name] for b in batches]) for name in kinds}
    settled = Settled(tuple(name for name in floats if _is_flattened(columns[name])))
    if not may_spread:
        return settled
    hashes = key_hashes(splits, columns)
    share = len(hashes) / (ledger.read * len(ranges))
    if not (splits.duplicates or is_coarse(columns, kinds, hashes, share)):
        return settled
    sizes = np.concatenate([np.diff(batch.bounds) for batch in batches])
    distinct = len(np.unique(numbered(hashes, offsets_of(sizes))))
    return replace(
        settled,
        duplicates="spread",
        parts_repeat=distinct * _MANY_PARTS <= len(hashes),
        warnings=(_SPREAD,) if by_hash and not splits.duplicates else (),
    )


def _is_flattened(column: pa.Array) -> bool:
    values = np.unique(leaves(column).drop_null().to_numpy())
    if not len(values):
        return False
    low, high = values[len(values) // 10], values[-1 - len(values) // 10]
    if float32_steps(low, high) >= _LEAST_STEPS:
        return False
    narrow = pa.array(values).cast(pa.float32(), safe=False)
    keeps_digits = np.array_equal(narrow.cast(pa.string()).cast(pa.float64()), values)
    return max(-low, high) > WHOLE_UP_TO or not keeps_digits
