"""Vocabulary files in tf.Transform's two formats: a token per line, or gzipped TFRecords."""

import gzip
import io

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..columns import tfrecord, wire
from ..columns.arrays import binary_parts
from ..storage.location import Location

_RECORDS_SUFFIX = ".tfrecord.gz"


def is_text_file(name: str) -> bool:
    return not name.endswith(_RECORDS_SUFFIX)


def write_tokens(tokens: pa.Array, folder: Location, stem: str) -> str:
    """Returns the file's name. It is text unless text would lose a token."""
    offsets, data = binary_parts(tokens)
    low = data[data <= ord("\r")]
    if np.diff(offsets).all() and not np.isin(low, list(b"\r\n\0")).any():
        lines = wire.joined([tokens, b"\n"], len(tokens))
        (folder / stem).write(binary_parts(lines)[1].tobytes())
        return stem
    records = binary_parts(tfrecord.framed([tokens], len(tokens)))[1]
    (folder / (stem + _RECORDS_SUFFIX)).write(gzip.compress(records.tobytes(), mtime=0))
    return stem + _RECORDS_SUFFIX


def read_tokens(file: Location) -> pa.Array:
    data = file.read()
    if not is_text_file(file.name):
        records = tfrecord.read_records(io.BytesIO(gzip.decompress(data)))
        return pa.array(list(records), pa.large_binary())
    text = pa.array([data.replace(b"\r\n", b"\n").removesuffix(b"\n")], pa.large_binary())
    return pc.split_pattern(text, "\n").flatten() if data else text[:0]
