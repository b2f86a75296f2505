"""Compares the values of a run with its baseline's, and fails where they differ.

Usage: agreement.py NAME ARGUMENT...
"""

import sys

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
from probes import read_clicks

import skewless

_Z_GAP = 1e-4
"""Polars computes in float32."""


def _require(holds: object, name: str) -> None:
    if not holds:
        sys.exit(f"The two sides differ in {name}.")


def _require_same_order(own: np.ndarray, other: np.ndarray, name: str) -> None:
    """Each side places its boundaries in its own way, so buckets agree only in their order."""
    others_by_own = np.nonzero(np.bincount(own * 16 + other, minlength=256).reshape(16, 16))[1]
    _require((np.diff(others_by_own) >= 0).all() and own.max() >= len(np.unique(other)) - 1, name)


def polars(ours: str, table: str) -> None:
    """Every value of every row. An unseen token may hash to another of the OOV buckets."""
    output = skewless.load(ours)
    shards = [f"{ours}/{path}" for path in output.manifest.shard_paths]
    _require({*pq.read_schema(table).names} == {*output.manifest.features}, "their features")
    for name in output.manifest.features:
        own, other = (pq.read_table(x, columns=[name])[0].to_numpy() for x in (shards, table))
        _require(len(own) == len(other), "their number of rows")
        if name.endswith("_z"):
            _require(np.abs(own - other).max() <= _Z_GAP, name)
        elif name.endswith("_bucket"):
            _require_same_order(own.astype(int), other.astype(int), name)
        else:
            size = output.fitted(name)["vocabulary"]["size"] if name.endswith("_id") else 1
            _require(np.array_equal(np.minimum(own, size), np.minimum(other, size)), name)


def history(ours: str, table: str) -> None:
    """Every value of every row, within one step of float32."""
    got, theirs = skewless.load(ours).to_arrow("train"), pq.read_table(table)
    _require(len(got) == len(theirs), "their number of rows")
    for name in {*got.column_names, *theirs.column_names}:
        own, other = (side[name].to_numpy().astype(np.float64) for side in (got, theirs))
        _require(np.allclose(own, other, 2e-7, 0), name)


def tft(ours: str, source: str, baseline: str) -> None:
    """Our first 10,000 records against the baseline's graph on the same rows."""
    import tensorflow as tf

    table = read_clicks(source).slice(0, 10_000)
    raw = {"label": tf.constant(table["label"].to_numpy())}
    for name in table.column_names[1:]:
        cells = [[] if value in (None, "") else [value] for value in table[name].to_pylist()]
        dtype = tf.string if name[0] == "C" else tf.float32
        raw[name] = tf.ragged.constant(cells, dtype).to_sparse()
    graph = tf.saved_model.load(f"{baseline}/transform_fn")
    expected = graph.transform_fn(raw)
    got = next(iter(skewless.load(ours).dataset("train", len(table), shuffle=False)))[0]
    for name in got:
        own, other = got[name].numpy(), expected[name].numpy()
        if name.endswith("_z"):
            _require(np.abs(own - other).max() <= _Z_GAP, name)
        elif name.endswith("_id"):
            _require(np.array_equal(own, other), name)
        else:
            _require_same_order(own, other, name)


def wide(ours: str, source: str, export: str) -> None:
    """Every record, and the export's answer for every row, against NumPy."""
    table, output = pyarrow.csv.read_csv(source), skewless.load(ours)
    records = output.to_arrow("train")
    for side in (records, skewless.load_export(export).predict(table)):
        for name, column in zip(table.column_names, table.columns, strict=True):
            cells = column.to_numpy()
            if name[0] == "n":
                expected = (cells - cells.mean()) / cells.std()
                _require(np.allclose(side[f"{name}_z"], expected, 0, _Z_GAP), name)
                continue
            tokens, places, counts = np.unique(cells, return_inverse=True, return_counts=True)
            ranks = np.argsort(np.lexsort((tokens, counts * (tokens != "")))[::-1])
            _require(np.array_equal(side[f"{name}_id"], ranks[places]), name)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
