"""Assembles pieces into shards: of equal size, in input order or shuffled, gzipped or not."""

from __future__ import annotations

import contextlib
import io
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from isal import isal_zlib

from ...columns.arrays import binary_array, binary_parts, offsets_of
from ...schemas.errors import DataError
from ...schemas.job import Job
from ...schemas.manifest import SAMPLE, SAMPLE_RECORD, SAMPLE_SHARD, Shard
from ...schemas.settings import MAX_SPLITS
from ..rows import sample
from ..rows.reading import too_many_splits
from .stage import Stage, load
from .write import SHARD_BYTES, Piece, Write

_GZIP_WINDOW = 31


@dataclass(frozen=True)
class _Slice:
    piece: Piece
    start: int
    end: int


@dataclass(frozen=True)
class _ShardPlan:
    split: str
    number: int
    count: int
    blocks_per_shard: int
    """A shuffled shard is made of blocks that each fit in memory."""
    pieces: slice | None = None
    """The whole pieces that it is made of. Otherwise it gets an equal share of the rows."""


@dataclass
class Assembled:
    split: str
    shard: Shard
    sampled: dict[str, int] = field(default_factory=dict)
    """For each id in the sample, its record's position in the shard."""


@dataclass
class Assemble(Stage[_ShardPlan, Assembled]):
    job: Job
    splits: tuple[str, ...]
    """Those that exist even without rows."""
    title = "Writing shards"

    def _pieces(self) -> dict[str, list[Piece]]:
        pieces: dict[str, list[Piece]] = {split: [] for split in self.splits}
        for result in Write(self.work, self.job).results():
            for piece in result.pieces:
                pieces.setdefault(piece.split, []).append(piece)
        return pieces

    def tasks(self) -> list[_ShardPlan]:
        by_split = self._pieces()
        if len(by_split) > MAX_SPLITS:
            raise too_many_splits(self.job.rows)
        if len({split.lower() for split in by_split}) < len(by_split):
            raise DataError(
                f"The splits {', '.join(by_split)} differ only in case. Give each one spelling."
            )
        plans = []
        for split, pieces in by_split.items():
            if self.job.output.shards is None and not self.job.output.shuffle:
                runs = _runs_of_shard_size(pieces)
                plans += [_ShardPlan(split, n, len(runs), 1, run) for n, run in enumerate(runs)]
                continue
            size, rows = sum(piece.bytes for piece in pieces), sum(piece.rows for piece in pieces)
            count = self.job.output.shards or max(1, min(rows, round(size / SHARD_BYTES)))
            blocks = max(1, round(size / count / SHARD_BYTES))
            plans += [_ShardPlan(split, number, count, blocks) for number in range(count)]
        return plans

    def prepare(self, scratch: str) -> None:
        self._by_split = self._pieces()

    def run(self, index: int, task: _ShardPlan) -> Assembled:
        settings, pieces = self.job.output, self._by_split[task.split]
        suffix = ".gz" if settings.compression == "gzip" else ""
        path = f"{task.split}/part-{task.number:05}-of-{task.count:05}.tfrecord{suffix}"
        rng = (
            np.random.default_rng([self.job.rows.splits.seed, index, 1])
            if settings.shuffle
            else None
        )
        own = _consecutive(pieces, task)
        if len(own) == 1 and own[0].end - own[0].start == own[0].piece.rows and not (suffix or rng):
            piece = own[0].piece
            piece.data.link_to(self.work.output / path)
            whole = Shard(path, piece.rows, piece.bytes, f"{piece.crc32c:08x}")
            return Assembled(task.split, whole, {name: row for row, name in piece.sampled.items()})
        rows, sampled = 0, {}
        with (self.work.output / path).create() as file, _Checksummed(file, bool(suffix)) as shard:
            for slices in _dealt(pieces, task) if rng else [own]:
                size = sum(s.end - s.start for s in slices)
                order = rng.permutation(size) if rng else None
                for block in _copied(slices) if order is None else _shuffled(slices, order):
                    shard.write(block)
                places = None if order is None else np.argsort(order)
                for position, name in _sampled(slices):
                    sampled[name] = rows + (position if places is None else int(places[position]))
                rows += size
        return Assembled(task.split, Shard(path, rows, shard.size, f"{shard.crc:08x}"), sampled)


def _runs_of_shard_size(pieces: list[Piece]) -> list[slice]:
    """A piece joins the ones before it if that brings them nearer to a shard's size."""
    starts, size = [0], 0
    for index, piece in enumerate(pieces):
        if size and size + piece.bytes / 2 > SHARD_BYTES:
            starts.append(index)
            size = 0
        size += piece.bytes
    return [slice(start, end) for start, end in itertools.pairwise([*starts, len(pieces)])]


def _consecutive(pieces: list[Piece], plan: _ShardPlan) -> list[_Slice]:
    if plan.pieces is not None:
        return [_Slice(piece, 0, piece.rows) for piece in pieces[plan.pieces]]
    starts = offsets_of(np.array([piece.rows for piece in pieces], np.int64)).tolist()
    low, high = (-(-starts[-1] * n // plan.count) for n in (plan.number, plan.number + 1))
    slices = (
        _Slice(p, max(low - s, 0), min(high - s, p.rows))
        for p, s in zip(pieces, starts, strict=False)
    )
    return [s for s in slices if s.start < s.end]


def _dealt(pieces: list[Piece], plan: _ShardPlan) -> Iterator[list[_Slice]]:
    """Each block gets an equal share of every piece, whose rows are in random order already."""
    blocks = plan.count * plan.blocks_per_shard
    starts = offsets_of(np.array([piece.rows for piece in pieces], np.int64)).tolist()

    def dealt_before(rows: int, block: int) -> int:
        """Of `rows` dealt out in turn, how many go to the blocks before this one."""
        return rows // blocks * block + min(rows % blocks, block)

    for block in range(plan.number, blocks, plan.count):
        slices = (
            _Slice(
                piece, *(dealt_before(end, b) - dealt_before(start, b) for b in (block, block + 1))
            )
            for piece, (start, end) in zip(pieces, itertools.pairwise(starts), strict=True)
        )
        yield [s for s in slices if s.start < s.end]


def _sampled(slices: list[_Slice]) -> Iterator[tuple[int, str]]:
    first = 0
    for s in slices:
        yield from (
            (first + row - s.start, name)
            for row, name in s.piece.sampled.items()
            if s.start <= row < s.end
        )
        first += s.end - s.start


def _copied(slices: list[_Slice]) -> Iterator[bytes]:
    for s in slices:
        offsets = s.piece.offsets(s.start, s.end)
        yield from s.piece.data.blocks(int(offsets[0]), int(offsets[-1]))


def _shuffled(slices: list[_Slice], order: np.ndarray) -> Iterator[np.ndarray]:
    arrays = []
    for s in slices:
        offsets = s.piece.offsets(s.start, s.end)
        arrays.append(
            binary_array(offsets - offsets[0], s.piece.data.read(int(offsets[0]), int(offsets[-1])))
        )
    if arrays:
        records = pa.concat_arrays(arrays)
        arrays.clear()
        for rows in np.array_split(order, 32):
            yield binary_parts(records.take(rows))[1]


class _Checksummed(contextlib.AbstractContextManager["_Checksummed"]):
    def __init__(self, file: BinaryIO, gzip: bool) -> None:
        self._file = file
        self._deflate = isal_zlib.compressobj(1, wbits=_GZIP_WINDOW) if gzip else None
        self.size = self.crc = 0

    def write(self, data: bytes | np.ndarray) -> None:
        self._put(self._deflate.compress(data) if self._deflate else data)

    def _put(self, data: bytes | np.ndarray) -> None:
        self._file.write(data)  # type: ignore[arg-type]
        self.size, self.crc = self.size + len(data), google_crc32c.extend(self.crc, data)

    def __exit__(self, *error: object) -> None:
        if self._deflate and not any(error):
            self._put(self._deflate.flush())


@dataclass
class KeepSample(Stage[None, None]):
    """Joins the tasks' samples, and notes where each row's record ended up."""

    job: Job
    title = "Keeping a sample"

    def tasks(self) -> list[None]:
        return [None]

    def run(self, index: int, task: None) -> None:
        write = Write(self.work, self.job)
        names = [name for name in write.file("").files() if name.startswith("sample-")]
        names.sort(key=lambda name: int(name.removeprefix("sample-")))
        if not names:
            return
        table = pa.Table.from_batches([batch for name in names for batch in load(write.file(name))])
        places = {
            name: (result.shard.path, position)
            for result in Assemble(self.work, self.job, ()).results()
            for name, position in result.sampled.items()
        }
        shards, records = zip(*map(places.__getitem__, table[sample.ID].to_pylist()), strict=True)
        table = (
            table.drop_columns(sample.ID)
            .append_column(SAMPLE_SHARD, [shards])
            .append_column(SAMPLE_RECORD, [records])
        )
        buffer = io.BytesIO()
        pq.write_table(table, buffer)
        (self.work.output / SAMPLE).write(buffer.getvalue())
