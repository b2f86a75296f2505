"""Finds the record of each logged request, in two passes that hold few records at a time."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ....columns.arrays import is_binary, is_string, to_bool_array
from ....columns.floats import as_float32
from ....columns.hashing import hash_rows
from ....runtime.batch import Batch
from ....runtime.splitting import in_one_form
from ....schemas.manifest import Manifest
from ....storage.outputs import OutputFiles
from ....training.shards import ShardReader, share_of
from ...log_reader import LoggedRows

NO_RECORD, NO_KEY, AMBIGUOUS = -1, -2, -3
"""In place of a record's number, which counts through all shards of all splits."""


@dataclass(frozen=True)
class Pairs:
    requests: Batch
    records: pa.RecordBatch
    """One for each request."""
    features: list[str]
    split: str


def record_numbers(groups: Sequence[LoggedRows], files: OutputFiles) -> list[np.ndarray]:
    """For each request of each group. It reads only the records' keys."""
    manifest = files.manifest
    hashes = [_hashes(group.batch.columns, manifest) for group in groups]
    if not hashes:
        return []
    wanted = np.unique(np.concatenate(hashes))
    counts, numbers, start = np.zeros(len(wanted), np.int64), np.full(len(wanted), NO_RECORD), 0
    reader = ShardReader(files, {name: manifest.features[name] for name in manifest.keys.values()})
    for records in itertools.chain.from_iterable(map(reader.batches, manifest.splits)):
        own = _hashes({key: records[name] for key, name in manifest.keys.items()}, manifest)
        places = wanted.searchsorted(own).clip(max=len(wanted) - 1)
        rows = np.flatnonzero(wanted[places] == own)
        np.add.at(counts, places[rows], 1)
        numbers[places[rows]] = start + rows
        start += len(records)
    numbers[counts > 1] = AMBIGUOUS
    return [
        np.where(_has_key(group.batch, manifest), numbers[wanted.searchsorted(own)], NO_KEY)
        for group, own in zip(groups, hashes, strict=True)
    ]


def matched(
    groups: Sequence[LoggedRows], numbers: Sequence[np.ndarray], files: OutputFiles
) -> Iterator[Pairs]:
    manifest, orders = files.manifest, [np.argsort(own, kind="stable") for own in numbers]
    numbers = [own[order] for own, order in zip(numbers, orders, strict=True)]
    features = {name: manifest.features[name] for group in groups for name in group.features}
    reader, end = ShardReader(files, features), 0
    for split, info in manifest.splits.items() if features else ():
        for stretch in share_of(info.shards):
            start, end = end, end + stretch.shard.rows
            if not any(np.diff(own.searchsorted([start, end])) for own in numbers):
                continue
            for records in itertools.chain.from_iterable(map(reader.read, reader.blocks(stretch))):
                for group, own, order in zip(groups, numbers, orders, strict=True):
                    some = slice(*own.searchsorted([start, start + len(records)]))
                    if len(own[some]):
                        taken = records.take(own[some] - start)
                        yield Pairs(group.batch[order[some]], taken, group.features, split)
                start += len(records)


def _hashes(columns: Mapping[str, pa.Array], manifest: Manifest) -> np.ndarray:
    """Of 64 bits, so that two keys hardly ever share one."""
    keys = [_as_stored(columns[name]) for name in manifest.keys]
    return hash_rows(keys, len(keys[0]), 0)


def _as_stored(key: pa.Array) -> pa.Array:
    if is_string(key.type):
        return in_one_form(key.cast(pa.large_string()))
    return key.cast(pa.large_binary()) if is_binary(key.type) else as_float32(key)


def _has_key(requests: Batch, manifest: Manifest) -> np.ndarray:
    """Beside another key, an optional one may be missing, as it may be in a record."""
    given = {name: to_bool_array(requests.columns[name].is_valid()) for name in manifest.keys}
    required = (own for name, own in given.items() if not manifest.columns[name].kind.optional)
    return np.logical_and.reduce([np.logical_or.reduce(list(given.values())), *required])
