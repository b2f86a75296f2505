"""Vocabulary files in tf.Transform's two formats: a token per line, or gzipped TFRecords."""

import gzip
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....columns import tfrecord, wire
from ....columns.arrays import as_text, binary_parts
from ....columns.tensors import to_tensor
from ....schemas.lazy import tf
from ....storage.location import Location
from ...fitted import Asset, Fitted, numbered

RECORDS_SUFFIX = ".tfrecord.gz"


def token_asset(tokens: pa.Array) -> Asset:
    """It is text unless text would lose a token."""
    return lines_asset(tokens) if fits_lines(tokens) else records_asset(tokens)


def fits_lines(tokens: pa.Array) -> bool:
    offsets, data = binary_parts(tokens)
    low = data[data <= ord("\r")]
    return bool(np.diff(offsets).all()) and not np.isin(low, list(b"\r\n\0")).any()


def lines_asset(tokens: pa.Array) -> Asset:
    return Asset(binary_parts(wire.joined([tokens, b"\n"], len(tokens)))[1].tobytes())


def records_asset(tokens: pa.Array) -> Asset:
    records = binary_parts(tfrecord.framed([tokens], len(tokens)))[1]
    return Asset(gzip.compress(records.tobytes(), mtime=0), RECORDS_SUFFIX)


def read_tokens(file: Location) -> pa.Array:
    data = file.read()
    if file.name.endswith(RECORDS_SUFFIX):
        records = tfrecord.read_records(io.BytesIO(gzip.decompress(data)))
        return pa.array(list(records), pa.large_binary())
    text = pa.array([data.replace(b"\r\n", b"\n").removesuffix(b"\n")], pa.large_binary())
    return pc.split_pattern(text, "\n").flatten() if data else text[:0]


def tokens_of(fitted: Fitted, ids: Sequence[int] | None = None) -> list[Any]:
    """The tokens in the order of their ids, or those of `ids`, as ints or text."""
    tokens = read_tokens(file := fitted.asset("file"))
    tokens = tokens if ids is None else tokens.take(pa.array(ids, pa.int64()))
    texts = [as_text(token) for token in tokens.tolist()]
    if fitted.get("has_counts"):
        texts = [text.partition(" ")[2] for text in texts]
        if not file.name.endswith(RECORDS_SUFFIX):  # tf.Transform's stand-in for the delimiter
            texts = [text.replace("__SPACE__", " ") for text in texts]
    return [int(t) if fitted["ints"] and t.removeprefix("-").isdecimal() else t for t in texts]


def token_table(fitted: Fitted, key: str, size: int) -> Any:
    """From each token of the asset under this key to its position, or -1."""
    file, index = fitted.asset(key), tf.lookup.TextFileIndex
    if file.name.endswith(RECORDS_SUFFIX):
        return fitted.table(key, lambda: numbered(to_tensor(read_tokens(file))))
    columns = (tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER)
    return fitted.table(key, lambda: tf.lookup.TextFileInitializer(file.path, *columns, size))
