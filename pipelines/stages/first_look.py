"""What a job leaves open, and its first rows settle before any row gets a split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ...columns.arrays import leaves, offsets_of
from ...columns.floats import WHOLE_UP_TO, float32_steps
from ...runtime.copies import spread_in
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
_MOST_DISTINCT_SHARE, _MOST_CLASSES = 0.98, 100
_NEARLY_ALL = 0.95
_CENTS_UP_TO = 2**17


@dataclass(frozen=True)
class Settled:
    wide: tuple[str, ...] = ()
    """The float columns that float32 would flatten."""
    duplicates: Duplicates | None = None
    copies: int = 1
    parts_repeat: bool = False
    fold_blind: frozenset[str] = frozenset()
    warnings: tuple[str, ...] = ()

    def applied_to(self, rows: RowSettings) -> RowSettings:
        splits = replace(rows.splits, duplicates=rows.splits.duplicates or self.duplicates)
        rows = replace(
            rows, copies=self.copies, parts_repeat=self.parts_repeat, fold_blind=self.fold_blind
        )
        return replace(rows, reading=rows.reading.widened(self.wide), splits=splits)


def settle(ranges: Sequence[list[Part]], rows: RowSettings, used: Mapping[str, bool]) -> Settled:
    """`used` is `Job.op_columns`."""
    kinds, splits = rows.schema, rows.splits
    floats = [name for name in used if kinds[name].base == "float" and not kinds[name].wide]
    by_hash = len(splits.fractions or ()) > 1
    hashes_rows = (by_hash or rows.has_folds) and not (splits.by or splits.time)
    compares_rows = hashes_rows and not rows.reading.has_images
    if not (ranges and (floats or compares_rows)):
        return Settled()
    reading = rows.reading.widened(floats)
    settings = replace(rows, reading=reading, first_rows=_ROWS)
    ledger = Ledger()
    batches = [good for _, good in first_good_rows(ranges[0], settings, ledger)]
    if not any(map(len, batches)):
        return Settled()
    columns = {name: pa.concat_arrays([b.columns[name] for b in batches]) for name in kinds}
    settled = Settled(tuple(name for name in floats if _is_flattened(columns[name], used[name])))
    if not compares_rows:
        return settled
    hashes = key_hashes(splits, columns)
    share = len(hashes) / (ledger.read * len(ranges))
    choice = splits.duplicates
    copies = 1 if choice else spread_in(columns, kinds, hashes, share)
    if choice == "together" or not copies:
        return replace(settled, fold_blind=_fold_blind(columns, hashes, rows.targets))
    sizes = np.concatenate([np.diff(batch.bounds) for batch in batches])
    distinct = len(np.unique(numbered(hashes, offsets_of(sizes), copies)))
    return replace(
        settled,
        duplicates="spread",
        copies=copies,
        parts_repeat=distinct * copies * _MANY_PARTS <= len(hashes),
        warnings=(_spread_note(hashes, copies),) if by_hash and not choice else (),
    )


def _spread_note(hashes: np.ndarray, copies: int) -> str:
    groups = f", in groups of {copies}, as the table is there {copies} times" * (copies > 1)
    return (
        f"{1 - len(np.unique(hashes)) / len(hashes):.0%} of the first rows repeat another. The "
        f"table is so coarse that rows are equal by chance, so they are spread over the splits"
        f"{groups}. If they are copies, set splits.duplicates: together; if not, set it to spread."
    )


def _fold_blind(
    columns: Mapping[str, pa.Array], hashes: np.ndarray, targets: frozenset[str]
) -> frozenset[str]:
    """If equal rows share a fold, a row would see only those like it that have another class."""
    if len(np.unique(hashes)) > _MOST_DISTINCT_SHARE * len(hashes):
        return frozenset()
    return frozenset(n for n in targets if len(leaves(columns[n]).unique()) <= _MOST_CLASSES)


def _is_flattened(column: pa.Array, is_seen_closely: bool) -> bool:
    values = np.unique(leaves(column).drop_null().to_numpy())
    if not len(values):
        return False
    low, high = values[len(values) // 10], values[-1 - len(values) // 10]
    is_large = max(-low, high) > WHOLE_UP_TO
    is_narrow = float32_steps(low, high) < _LEAST_STEPS
    if not (is_narrow or is_seen_closely):
        return False
    narrow = pa.array(values).cast(pa.float32(), safe=False)
    lost = values[narrow.cast(pa.string()).cast(pa.float64()).to_numpy() != values]
    if not is_narrow:
        merges = len(narrow.unique()) < _NEARLY_ALL * len(values)
        return is_large or merges or abs(lost).max(initial=0) >= _CENTS_UP_TO
    return is_large or len(lost) > 0
