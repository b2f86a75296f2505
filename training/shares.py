"""Which rows of which shards a worker reads. The manifest alone decides it."""

from collections.abc import Sequence
from typing import NamedTuple

from ..schemas.manifest import Shard


class Stretch(NamedTuple):
    shard: Shard
    rows: range

    def between(self, start: int, stop: int) -> slice:
        """Where its rows lie in the part of the shard from row `start` to row `stop`."""
        rows = self.rows
        first = max(rows.start - start, (rows.start - start) % rows.step)
        return slice(first, max(first, min(rows.stop, stop) - start), rows.step)


def is_by_file(shards: Sequence[Shard], workers: int) -> bool:
    """Whether each worker gets whole shards. Otherwise they take the rows in turn."""
    return len(shards) % workers == 0


def share_of(shards: Sequence[Shard], index: int = 0, workers: int = 1) -> list[Stretch]:
    if is_by_file(shards, workers):
        return [Stretch(shard, range(shard.rows)) for shard in shards[index::workers]]
    stretches, before = [], 0
    for shard in shards:
        stretches.append(Stretch(shard, range((index - before) % workers, shard.rows, workers)))
        before += shard.rows
    return stretches


def part_of(stretches: Sequence[Stretch], start: int, stop: int) -> list[Stretch]:
    """Those of their rows that lie between these positions, counted through all of them."""
    parts, before = [], 0
    for shard, rows in stretches:
        parts.append(Stretch(shard, rows[max(0, start - before) : max(0, stop - before)]))
        before += len(rows)
    return parts


def rows_in(stretches: Sequence[Stretch]) -> int:
    return sum(len(stretch.rows) for stretch in stretches)
