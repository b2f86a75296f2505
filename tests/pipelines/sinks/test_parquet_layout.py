"""One job with every layout, written as Parquet and as its twin in TFRecords."""

import io
import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from PIL import Image

import skewless
from skewless.schemas.manifest.migrations import parse_manifest
from skewless.transforms.records import parse_records
from skewless.transforms.tables import table_schema, to_tensors
from support import ROOT, shard_records, stored

pytestmark = pytest.mark.without_beam

ROWS = 14
FUNCTION = """
import tensorflow as tf


def preprocessing_fn(inputs):
    n, steps = inputs["n"], inputs["steps"]
    count = tf.shape(steps.values, tf.int64)[0]
    indices = tf.concat([steps.indices, tf.fill([count, 1], tf.constant(1, tf.int64))], 1)
    lists = tf.RaggedTensor.from_sparse(steps)
    return {
        "matrix": tf.reshape(n * [[1, 2, 3, 4, 5, 6]], [-1, 2, 3]),
        "nothing": tf.cast(n, tf.float32)[:, :0],
        "cut": tf.strings.substr(inputs["city"], 0, 1),
        "pairs": lists.with_flat_values(tf.stack([lists.flat_values, -lists.flat_values], 1)),
        "grid": tf.SparseTensor(indices, steps.values, [steps.dense_shape[0], 3, 2]),
    }
"""


class Same(skewless.Op):
    name = "same"

    def result(self, given):
        return given

    def apply(self, x, fitted):
        return x


TYPES = {
    "n": pa.int64(),
    "x": pa.float32(),
    "flag": pa.int8(),
    "of_128": pa.int8(),
    "of_129": pa.int16(),
    "of_32769": pa.int32(),
    "of_2_to_the_32": pa.int64(),
    "city": pa.string(),
    "blob": pa.binary(),
    "plugged": pa.binary(),
    "one_hot": pa.list_(pa.float32(), 4),
    "words": pa.list_(pa.string()),
    "word_ids": pa.list_(pa.int8()),
    "padded": pa.list_(pa.int8(), 2),
    "nested": pa.list_(pa.list_(pa.int16())),
    "small": pa.large_binary(),
    "photo": pa.struct({"pixels": pa.large_binary(), "size": pa.list_(pa.int64(), 2)}),
    "matrix": pa.list_(pa.list_(pa.int64(), 3), 2),
    "nothing": pa.list_(pa.float32()),
    "cut": pa.list_(pa.binary(), 1),
    "pairs": pa.list_(pa.list_(pa.int64(), 2)),
    "grid": pa.struct({key: pa.list_(pa.int64()) for key in ("values", "indices_0", "indices_1")}),
}


def pixels(n):
    return np.random.default_rng(n).integers(0, 256, (2 + n % 3, 3, 3), np.uint8)


def row(n):
    Image.fromarray(pixels(n)).save(png := io.BytesIO(), "PNG")
    return {
        "n": n,
        "x": n / 4,
        "flag": n % 2 == 0,
        "city": ["서울", "Lagos", "Zürich"][n % 3],
        "blob": bytes([255, n]),
        "text": " ".join(["été", "b", "c"][: n % 4]),
        "steps": list(range(n, n + n % 4)),
        "nested": [[n] * (1 + k) for k in range(n % 3)],
        "photo": png.getvalue(),
    }


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    pq.write_table(pa.Table.from_pylist(list(map(row, range(ROWS)))), folder / "rows.parquet")
    (folder / "own.py").write_text(FUNCTION)
    hashed = {"of_128": 128, "of_129": 129, "of_32769": 32769, "of_2_to_the_32": 2**32}
    job = {
        "source": {"path": str(folder / "rows.parquet")},
        "schema": {
            "n": "int",
            "x": "float",
            "flag": "bool",
            "city": "string",
            "blob": "bytes",
            "text": "optional string",
            "steps": "list of int",
            "nested": "list of list of int",
            "photo": "image",
        },
        "splits": {"fractions": {"train": 1, "empty": 0}},
        "preprocessing_fn": str(folder / "own.py"),
        "plugins": [Same],
        "features": {
            **{name: [] for name in ("n", "x", "flag", "city", "blob", "photo")},
            **{name: {"from": "n", "ops": [{"hash": size}]} for name, size in hashed.items()},
            "plugged": {"from": "city", "ops": ["same"]},
            "one_hot": {"from": "city", "ops": ["vocabulary", "one_hot"]},
            "words": {"from": "text", "ops": ["tokenize"]},
            "word_ids": {"from": "words", "ops": ["vocabulary"]},
            "padded": {"from": "word_ids", "ops": [{"pad": 2}]},
            "nested": [{"hash": 1000}],
            "small": {"from": "photo", "ops": [{"resize": [2, 2]}]},
        },
    }
    settings = {"shards": 3, "shuffle": True}
    return [
        skewless.run(job | {"output": settings | {"format": name}}, output=folder / name)
        for name in ("parquet", "tfrecord")
    ]


@pytest.fixture(scope="module")
def table(twins):
    return pq.read_table(f"{twins[0].path}/train")


def flat(value):
    if isinstance(value, list):
        return [item for inner in value for item in flat(inner)]
    return [value.encode() if isinstance(value, str) else value]


def test_every_shard_has_the_documented_types_even_with_no_rows(twins):
    for split in ("train", "empty"):
        files = sorted(Path(twins[0].path, split).iterdir())
        assert [file.name for file in files] == [f"part-0000{n}-of-00003.parquet" for n in range(3)]
        for file in files:
            assert {field.name: field.type for field in pq.read_schema(file)} == TYPES


def test_it_has_the_twins_values_in_the_twins_order(twins, table):
    records, columns = stored(twins[1]), table.to_pydict()
    assert columns["n"] != sorted(columns["n"]) == list(range(ROWS))
    photos, grids = columns.pop("photo"), columns.pop("grid")
    columns |= {
        "photo": [photo["pixels"] for photo in photos],
        "photo$size": [photo["size"] for photo in photos],
        **{f"grid$sparse_{key}": [grid[key] for grid in grids] for key in grids[0]},
        "nested$row_lengths_1": [list(map(len, lists)) for lists in columns["nested"]],
        "nested$ragged_values": columns.pop("nested"),
        "pairs$ragged_values": columns.pop("pairs"),
    }
    assert {name: list(map(flat, values)) for name, values in columns.items()} == records


def test_values_keep_their_nesting(table):
    for got in table.to_pylist():
        n, given = got["n"], row(got["n"])
        assert got["matrix"] == [[n, 2 * n, 3 * n], [4 * n, 5 * n, 6 * n]]
        assert got["pairs"] == [[step, -step] for step in given["steps"]]
        assert (got["city"], got["words"]) == (given["city"], given["text"].split())
        assert got["photo"] == {"pixels": pixels(n).tobytes(), "size": [2 + n % 3, 3]}


@pytest.mark.parametrize("rows", [slice(0, ROWS), slice(7, 12), slice(0, 0)])
def test_rows_become_the_tensors_that_records_are_parsed_to(twins, table, rows):
    def parts(tensor):
        own = tf.nest.flatten(tensor, expand_composites=True)
        return type(tensor), [(part.dtype, part.shape, part.numpy().tolist()) for part in own]

    features = twins[0].manifest.features
    shards = sorted(Path(twins[1].path, "train").iterdir())
    records = [record for shard in shards for record in shard_records(shard)][rows]
    wanted = parse_records(tf.constant(records, tf.string), features, "example")
    got = to_tensors(table.combine_chunks().to_batches()[0][rows], features)
    assert {n: parts(t) for n, t in got.items()} == {n: parts(t) for n, t in wanted.items()}


@pytest.mark.parametrize("split", ["train", "empty"])
def test_pandas_polars_and_duckdb_open_a_splits_folder(twins, table, split):
    folder = f"{twins[0].path}/{split}"
    wanted = table.to_pylist() if split == "train" else []
    frame = pd.read_parquet(folder)
    assert (frame["of_129"].dtype, frame["x"].dtype) == (np.int16, np.float32)
    assert pa.Table.from_pandas(frame, table.schema).to_pylist() == wanted
    frame = pl.read_parquet(folder)
    assert (frame.columns, frame.to_dicts()) == (table.column_names, wanted)
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        relation = connection.read_parquet(folder)
        assert relation.columns == table.column_names
        assert [dict(zip(relation.columns, r, strict=True)) for r in relation.fetchall()] == wanted


@pytest.mark.parametrize(("kind", "wanted"), [("string", pa.string()), ("bytes", pa.binary())])
def test_text_in_a_manifest_of_format_1_is_told_by_its_column(kind, wanted):
    old = json.loads((ROOT / "tests/release/format1/keyed/output/manifest.json").read_bytes())
    old["columns"]["note"]["type"] = kind
    old["features"]["note"] |= {"dtype": "string", "cardinality": None, "ops": []}
    manifest = parse_manifest(json.dumps(old).encode(), "manifest.json")
    assert manifest.format == "tfrecord"
    assert table_schema(manifest.features).field("note").type == wanted


def test_verify_replays_every_layout(twins):
    assert f"{len(TYPES)} features match the records" in twins[0].verify()[-1]


def test_no_column_has_a_mark_that_bigquery_refuses(run):
    data = {"id": [7, 8], "a.b": [1, 2], "A_b": [3, 4]}
    features = {"id": ["vocabulary"], "a.b": [], "A_b": []}
    output = run(data, dict.fromkeys(data, "int"), features, {"format": "parquet"}, keys="id")
    shard = pq.read_table(f"{output.path}/train").drop_columns("id")
    assert shard.to_pydict() == {"a_b_": [1, 2], "A_b": [3, 4], "id_key": [7, 8]}
    ours = output.to_arrow().drop_columns("id")
    assert ours.to_pydict() == {"a.b": [1, 2], "A_b": [3, 4], "id$key": [7, 8]}
    assert next(iter(output.batches(features=["a.b"], shuffle=False)))["a.b"].tolist() == [1, 2]
    assert "4 features match the records" in output.verify()[-1]
