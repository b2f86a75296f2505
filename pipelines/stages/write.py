"""Reads a range, runs the saved graph, encodes, and writes pieces of shards: all in one task."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass
from typing import BinaryIO

import google_crc32c
import numpy as np
import pyarrow as pa

from ...columns.arrays import binary_parts, offsets_of
from ...columns.examples import encode_examples
from ...columns.tfrecord import framed
from ...schemas.manifest import REJECTS
from ...storage.location import Location
from ...transforms.records import record_fields
from ..rows.ledger import Ledger
from ..rows.sample import Sampler
from ..sources.base import Part
from .scan import Scan
from .stage import load
from .transform import Transform, Transformed

SHARD_BYTES = 128 << 20
_MOST_PIECE_BYTES = 3 * SHARD_BYTES // 2
_LEAST_TASKS = 6


@dataclass(frozen=True)
class Piece:
    """Framed records of one split, and beside them a file of their offsets, as int64."""

    split: str
    data: Location
    rows: int
    bytes: int
    crc32c: int
    sampled: dict[int, str]
    """The rows that are in the sample, with their ids there."""

    def offsets(self, start: int, end: int) -> np.ndarray:
        return np.frombuffer(offsets_file(self.data).read(8 * start, 8 * end + 8), np.int64)


def offsets_file(data: Location) -> Location:
    return type(data)(f"{data.path}.offsets")


class _PieceWriter:
    """Streams records to a file or, to shuffle them, holds them until it is closed."""

    def __init__(
        self, split: str, data: Location, file: BinaryIO, rng: np.random.Generator | None
    ) -> None:
        self._split, self._data, self._file, self._rng = split, data, file, rng
        self._lengths: list[np.ndarray] = []
        self._held: list[pa.Array] = []
        self._sampled: dict[int, str] = {}
        self._crc = 0
        self.size = 0

    def add(self, records: pa.Array, sampled: dict[int, str]) -> None:
        first = sum(map(len, self._lengths))
        self._sampled |= {first + row: name for row, name in sampled.items()}
        offsets, data = binary_parts(records)
        self._lengths.append(np.diff(offsets))
        self.size += len(data)
        if self._rng is None:
            self._write(data)
        else:
            self._held.append(records)

    def _write(self, data: np.ndarray) -> None:
        self._file.write(data.data)
        self._crc = google_crc32c.extend(self._crc, data)

    def close(self) -> Piece:
        lengths, sampled = np.concatenate(self._lengths), self._sampled
        if self._rng is not None:
            order = self._rng.permutation(len(lengths))
            records = pa.concat_arrays(self._held)
            self._held.clear()
            for rows in np.array_split(order, 32):
                self._write(binary_parts(records.take(rows))[1])
            places = np.argsort(order)
            lengths = lengths[order]
            sampled = {int(places[row]): name for row, name in sampled.items()}
        offsets_file(self._data).write(offsets_of(lengths).tobytes())
        return Piece(self._split, self._data, len(lengths), self.size, self._crc, sampled)


@dataclass
class Write(Transform):
    title = "Writing records"
    rejects_unseen_labels = True

    def tasks(self) -> list[list[Part]]:
        """With enough data, joins ranges so that a piece is a shard, and needs no copying."""
        ranges = super().tasks()
        features = load(self.file("features"))[0]
        row_bytes = sum(
            len(name)
            + 12
            + (4 if spec.dtype == "float32" else 2) * math.prod(n or 1 for n in spec.shape)
            for name, spec in features.items()
        )
        rows = sum(
            max(result.rows.values(), default=0) for result in Scan(self.work, self.job).results()
        )
        count = round(rows * row_bytes / SHARD_BYTES)
        if not _LEAST_TASKS <= count < len(ranges):
            return ranges
        groups = np.array_split(np.arange(len(ranges)), count)
        return [[part for index in group for part in ranges[index]] for group in groups]

    def run(self, index: int, task: list[Part]) -> Transformed:
        result, settings = Transformed(Ledger(keeps_all=True)), self.job.output
        sampler = Sampler(settings.sample_rows, index, self.task_count())
        rng = (
            np.random.default_rng([self.job.rows.splits.seed, index]) if settings.shuffle else None
        )
        writers: dict[str, _PieceWriter] = {}
        with contextlib.ExitStack() as files:

            def close_pieces() -> None:
                result.pieces += [writers.pop(split).close() for split in list(writers)]
                files.close()

            for batch, fields in self.transformed(task, result):
                split, rows = str(batch.split), len(batch)
                if split not in writers:
                    data = self.file(f"{index}-{len(result.pieces) + len(writers)}")
                    writers[split] = _PieceWriter(
                        split, data, files.enter_context(data.create()), rng
                    )
                example = encode_examples(
                    record_fields(fields, self.features, settings.record, rows), rows
                )
                writers[split].add(framed(example, rows), sampler.pick(batch))
                if sum(writer.size for writer in writers.values()) > _MOST_PIECE_BYTES:
                    close_pieces()
            close_pieces()
        sampler.save(self.file(f"sample-{index}"))
        self._save_rejects(index, result.ledger)
        return result

    def _save_rejects(self, index: int, ledger: Ledger) -> None:
        if ledger.rejects:
            rejects = sorted(ledger.rejects, key=lambda reject: (reject.file, reject.line))
            file = self.work.output / REJECTS / f"part-{index:05}.jsonl"
            file.write(b"".join(reject.json_line() for reject in rejects))
            ledger.rejects = ledger.first_rejects()
