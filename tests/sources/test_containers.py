"""What pandas, Spark and TensorFlow write with their usual options, and files of other kinds."""

import gzip
import io
import json
import pickle
import random
import sqlite3
import zipfile
import zlib

import cramjam
import fastavro
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf

from skewless import DataError
from support import Read, example

COLUMNS = {"city": ["서울", 'a "b", [c]', "\\", "x"] * 10, "x": [0.5, None, 2, 3] * 10}
FRAME = pd.DataFrame(COLUMNS)
SCHEMA = {"city": "string", "x": "optional float"}
CSV = FRAME.to_csv(index=False).encode()


def hadoop(compress):
    """Two blocks, of which the second has two pieces."""

    def block(*pieces):
        packed = (bytes(compress(piece)) for piece in pieces)
        return len(b"".join(pieces)).to_bytes(4) + b"".join(len(p).to_bytes(4) + p for p in packed)

    return lambda path: path.write_bytes(block(CSV[:50]) + block(CSV[50:90], CSV[90:]))


def zipped(members):
    def write(path):
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in members.items():
                archive.writestr(name, data)

    return write


def avro(codec):
    def write(path):
        fields = [{"name": "city", "type": "string"}, {"name": "x", "type": ["null", "double"]}]
        with path.open("wb") as file:
            rows = pa.table(COLUMNS).to_pylist()
            fastavro.writer(
                file, {"type": "record", "name": "R", "fields": fields}, rows, codec, 50
            )

    return write


def records(compression):
    def write(path):
        with tf.io.TFRecordWriter(str(path), compression) as writer:
            for city, x in zip(*COLUMNS.values(), strict=True):
                writer.write(example(city=[city.encode()], **({"x": [float(x)]} if x else {})))

    return write


def arrow_stream(path):
    table = pa.table(COLUMNS).cast(pa.schema({"city": pa.string_view(), "x": pa.float64()}))
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 7)


WRITERS = {
    **{
        f"a.csv.{suffix}": lambda path: FRAME.to_csv(path, index=False)
        for suffix in ("zip", "xz", "tar", "tar.gz", "tar.xz")
    },
    **{
        f"{orient}-{indent}.json": lambda path, o=orient, i=indent: FRAME.to_json(
            path, orient=o, indent=i
        )
        for orient in ("records", "columns", "index", "split", "table")
        for indent in (0, 2)
    },
    "array.zip": lambda path: FRAME.to_json(path, orient="records"),
    "wrapped.json": lambda path: path.write_text(
        json.dumps({"count": 40, "items": pa.table(COLUMNS).to_pylist()})
    ),
    "from a mac.zip": zipped({"d/": "", "d/a.parquet": FRAME.to_parquet(), "__MACOSX/d/._a": "?"}),
    "a.csv.deflate": lambda path: path.write_bytes(zlib.compress(CSV, 4)),
    "a.csv.snappy": hadoop(cramjam.snappy.compress_raw),
    "a.csv.lz4": hadoop(lambda data: cramjam.lz4.compress_block(data, store_size=False)),
    "frame.csv.lz4": lambda path: path.write_bytes(pa.compress(CSV, "lz4", asbytes=True)),
    **{f"{codec}.avro": avro(codec) for codec in ("snappy", "zstandard", "bzip2", "xz")},
    "zlib.tfrecord": records("ZLIB"),
    "zlib-00000-of-00001": records("ZLIB"),
    "a.feather": FRAME.to_feather,
    "a.arrows": arrow_stream,
    "a.orc": FRAME.to_orc,
    "000000_0": FRAME.to_orc,
}


@pytest.mark.parametrize("name", WRITERS)
def test_it_reads_as_the_plain_table(tmp_path, name):
    WRITERS[name](tmp_path / name)
    for path in (tmp_path / name, tmp_path):
        result = Read(path, SCHEMA, range_bytes=200)
        assert (result.columns, result.rejects, result.warnings) == (COLUMNS, [], [])


@pytest.mark.parametrize(
    "name",
    [
        *(f"a.csv.{suffix}" for suffix in ("zip", "xz", "tar.gz", "snappy", "lz4", "deflate")),
        *("records-2.json", "snappy.avro", "zlib.tfrecord", "a.feather", "a.arrows", "a.orc"),
    ],
)
def test_one_that_is_cut_short_is_damaged(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(DataError, match=f"{name}.* damaged"):
        Read(path, SCHEMA)


def test_an_archive_beside_what_was_unpacked_from_it_is_not_read_again(tmp_path):
    FRAME.to_csv(tmp_path / "a.csv.zip", index=False)
    (tmp_path / "a.csv").write_bytes(CSV)
    result = Read(tmp_path, SCHEMA)
    assert (result.columns, "a.csv.zip" in result.warnings[0]) == (COLUMNS, True)


@pytest.mark.parametrize("seed", range(10))
def test_a_json_array_is_cut_only_between_its_items(tmp_path, seed):
    rng = random.Random(seed)
    pieces = [*'[]{},:"\\ \n', "é", '\\"']
    texts = ["".join(rng.choices(pieces, k=rng.randint(1, 9))) for _ in range(40)]
    rows = [{"more": [{"s": text}, []], "s": text} for text in texts]
    (tmp_path / "a.json").write_text(json.dumps(rows, indent=rng.choice([None, 1])))
    result = Read(tmp_path / "a.json", {"s": "string"}, range_bytes=rng.randint(10, 400))
    assert (result.columns["s"], len(result.parts) > 1) == (texts, True)


def test_an_arrays_bad_items_are_rejects_with_their_lines(tmp_path):
    (tmp_path / "a.json").write_text('[\n{"n": 1},\nnull,\n{"n":\n"x"}, {"n": 2,}, {"n": 3}\n]\n')
    result = Read(tmp_path / "a.json", {"n": "int"})
    assert result.columns == {"n": [1, 3]}
    bad = [(3, None), (4, '{"n": "x"}'), (5, None)]
    assert sorted((reject.line, reject.raw) for reject in result.rejects) == bad
    (tmp_path / "a.json").write_text('[{"n": 1}]\n[{"n": 2}]')
    with pytest.raises(DataError, match=r"a.json:1: more text follows the array"):
        Read(tmp_path / "a.json", {"n": "int"})


def test_one_row_of_objects_is_not_taken_for_a_table(tmp_path):
    (tmp_path / "a.json").write_text('{"a": {"0": 1}, "b": {"0": 2}}\n')
    assert Read(tmp_path / "a.json", {"a.0": "int"}).columns == {"a.0": [1]}


def test_json_that_mixes_text_and_numbers_in_a_column(tmp_path):
    lines = [
        '{"n": 1, "s": 1.50, "ok": true, "note": "\\"n\\": 5,"}',
        '{"n": "2", "s": "x", "ok": "no"}',
        "cut sho",
        '{"n": 3.0, "s": true, "ok": 1}',
        '{"n": "many", "s": 7, "ok": false}',
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    schema = {"n": "int", "s": "string", "ok": "bool", "note": "optional string"}
    result = Read(tmp_path / "a.jsonl", schema)
    expected = [[1, 2, 3], ["1.5", "x", "true"], [1, 0, 1], ['"n": 5,', None, None]]
    assert list(result.columns.values()) == expected
    assert [(reject.line, reject.raw) for reject in result.rejects] == [
        (3, None),
        (5, '{"n": "many", "s": "7", "ok": false, "note": null}'),
    ]


def database(path):
    with sqlite3.connect(path) as connection:
        FRAME.to_sql("trips", connection)


def numpy_file(path):
    np.save(file := io.BytesIO(), np.arange(9))
    path.write_bytes(file.getvalue())


OTHERS = {
    "a SQLite database": database,
    "a Python pickle": lambda path: path.write_bytes(gzip.compress(pickle.dumps(FRAME))),
    "a NumPy array": numpy_file,
    "a Stata file": lambda path: FRAME[["x"]].to_stata(path, compression=None),
    "an HTML page": FRAME.to_html,
    "an OpenDocument spreadsheet": zipped({"mimetype": "", "content.xml": ""}),
    "an .xls workbook": lambda path: path.write_bytes(b"\xd0\xcf\x11\xe0" + bytes(600)),
    'a zip archive of "train.csv", "test.csv"': zipped({"train.csv": CSV, "test.csv": CSV}),
    "a Git LFS pointer": lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"),
}


@pytest.mark.parametrize("what", OTHERS)
@pytest.mark.parametrize("name", ["a.db", "a.csv", "a.jsonl", "a.parquet", "a.avro", "a.tfrecord"])
def test_a_file_that_we_dont_read_is_named_for_what_it_is(tmp_path, what, name):
    OTHERS[what](tmp_path / name)
    with pytest.raises(DataError, match=f"{name}: this is {what}") as caught:
        Read(tmp_path / name, SCHEMA)
    assert "damaged" not in str(caught.value).removeprefix(str(tmp_path))


def test_a_file_under_another_formats_name(tmp_path):
    FRAME.to_parquet(tmp_path / "a.csv")
    with pytest.raises(DataError, match=r"this is a Parquet file, .*source.format: parquet"):
        Read(tmp_path / "a.csv", SCHEMA)
    (tmp_path / "a.parquet").write_bytes(CSV)
    with pytest.raises(DataError, match="this is no parquet file: it holds text"):
        Read(tmp_path / "a.parquet", SCHEMA)


@pytest.mark.parametrize("name", ["ORC", "PAR1", "x^2", "xÚ", "SQLite format 3"])
def test_a_header_that_starts_as_another_format_does(tmp_path, name):
    (tmp_path / "data").write_bytes(f"{name},y\n1,2\n".encode("cp1252"))
    assert Read(tmp_path / "data", {name: "int"}, encoding="cp1252").columns == {name: [1]}
