"""Reads a range, runs the saved graph, encodes, and writes pieces of shards: all in one task."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from ..columns.arrays import binary_parts, offsets_of
from ..columns.examples import encode_examples
from ..columns.tfrecord import framed
from ..schemas.location import Location
from ..schemas.manifest import REJECTS
from ..transforms.records import record_fields
from .ledger import Ledger
from .sample import Sampler
from .sources.base import Part
from .transform import Transform, Transformed

_SHUFFLE_BYTES = 128 << 20


@dataclass(frozen=True)
class Piece:
    """Framed records of one split, and beside them a file of their offsets, as int64."""

    split: str
    data: Location
    rows: int
    bytes: int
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
        self.held_bytes = 0

    def add(self, records: pa.Array, sampled: dict[int, str]) -> None:
        first = sum(map(len, self._lengths))
        self._sampled |= {first + row: name for row, name in sampled.items()}
        offsets, data = binary_parts(records)
        self._lengths.append(np.diff(offsets))
        if self._rng is None:
            self._file.write(data.data)
        else:
            self._held.append(records)
            self.held_bytes += len(data)

    def close(self) -> Piece:
        lengths, sampled = np.concatenate(self._lengths), self._sampled
        if self._rng is not None:
            order = self._rng.permutation(len(lengths))
            self._file.write(binary_parts(pa.concat_arrays(self._held).take(order))[1].data)
            places = np.argsort(order)
            lengths, sampled = (
                lengths[order],
                {int(places[row]): name for row, name in sampled.items()},
            )
        offsets_file(self._data).write(offsets_of(lengths).tobytes())
        return Piece(self._split, self._data, len(lengths), int(lengths.sum()), sampled)


@dataclass
class Write(Transform):
    title = "Writing records"
    rejects_unseen_labels = True

    def run(self, index: int, task: list[Part]) -> Transformed:
        result, settings = Transformed(Ledger(keeps_all=True)), self.job.output
        sampler = Sampler(settings.sample_rows, index, self.task_count())
        rng = np.random.default_rng([self.job.splits.seed, index]) if settings.shuffle else None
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
                if sum(writer.held_bytes for writer in writers.values()) > _SHUFFLE_BYTES:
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
