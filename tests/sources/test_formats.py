import gzip
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import skewless
from skewless import DataError
from support import Read, stored

SCHEMA = {
    "id": "int",
    "user.city": "optional string",
    "x": "optional float",
    "tags": "list of string",
    "steps": "list of list of int",
}
ROWS = [
    {
        "id": 2**62 + 1,
        "user": {"city": "서울"},
        "x": 0.5,
        "tags": ["a", "b"],
        "steps": [[1, 2], [], [3]],
    },
    {"id": -1, "user": None, "x": None, "tags": [], "steps": []},
    {"id": 3, "user": {"city": "NA"}, "x": 2.0, "tags": ["c"], "steps": [[4]]},
]
EXPECTED = {name: [row.get(name) for row in ROWS] for name in SCHEMA} | {
    "user.city": ["서울", None, "NA"]
}


def write_jsonl(path, rows=ROWS):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_parquet(path):
    pq.write_table(pa.Table.from_pylist(ROWS), path, row_group_size=2)


def write_avro(path):
    def array(items):
        return {"type": "array", "items": items}

    user = {"type": "record", "name": "User", "fields": [{"name": "city", "type": "string"}]}
    types = {
        "id": "long",
        "user": ["null", user],
        "x": ["null", "float"],
        "tags": array("string"),
        "steps": array(array("long")),
    }
    with path.open("wb") as file:
        fastavro.writer(
            file,
            {
                "type": "record",
                "name": "Row",
                "fields": [{"name": n, "type": t} for n, t in types.items()],
            },
            ROWS,
            "deflate",
            1,
        )


def write_records(path, messages=None):
    def sequence_example(row):
        context = {"id": {"int64_list": {"value": [row["id"]]}}}
        if row["user"]:
            context |= {
                "user.city": {"bytes_list": {"value": [row["user"]["city"].encode()]}},
                "x": {"float_list": {"value": [row["x"]]}},
            }
        lists = {
            "tags": {"feature": [{"bytes_list": {"value": [tag.encode()]}} for tag in row["tags"]]},
            "steps": {"feature": [{"int64_list": {"value": step}} for step in row["steps"]]},
        }
        return tf.train.SequenceExample(
            context={"feature": context}, feature_lists={"feature_list": lists}
        ).SerializeToString()

    with tf.io.TFRecordWriter(str(path)) as writer:
        for message in messages or map(sequence_example, ROWS):
            writer.write(message)


WRITERS = {
    "jsonl": write_jsonl,
    "parquet": write_parquet,
    "avro": write_avro,
    "tfrecord": write_records,
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("form", ["plain", "gzip", "no extension"])
def test_each_format_gives_the_same_columns(tmp_path, name, form):
    path = (
        tmp_path
        / {"plain": f"a.{name}", "gzip": f"a.{name}.gz", "no extension": "part-00000"}[form]
    )
    WRITERS[name](path)
    if form == "gzip":
        path.write_bytes(gzip.compress(path.read_bytes()))
    result = Read(path, SCHEMA, range_bytes=20)
    assert (result.columns, result.rejects) == (EXPECTED, [])
    assert len(result.parts) > 1


@pytest.mark.parametrize("name", ["parquet", "avro", "tfrecord"])
def test_a_truncated_file_is_an_error_that_names_it(tmp_path, name):
    WRITERS[name](path := tmp_path / f"a.{name}")
    path.write_bytes(path.read_bytes()[:-7])
    with pytest.raises(DataError, match=f"a.{name}.* damaged"):
        Read(path, SCHEMA)


def test_a_bad_tfrecord_checksum_names_the_record(tmp_path):
    write_records(path := tmp_path / "a.tfrecord")
    path.write_bytes(path.read_bytes().replace(b"NA", b"NB"))
    with pytest.raises(DataError, match=r"a.tfrecord: record 3: .*bad checksum"):
        Read(path, SCHEMA)


def test_examples_of_the_wrong_type_or_length_are_rejected(tmp_path):
    features = [
        {"int64_list": {"value": [1]}},
        {"int64_list": {"value": [1, 2]}},
        {"bytes_list": {"value": [b"x"]}},
    ]
    messages = [
        tf.train.Example(features={"feature": {"n": f}}).SerializeToString() for f in features
    ]
    for given, lines in [(messages[:2], [2]), ([*messages, b"\x0a\xff"], [2, 3, 4])]:
        write_records(tmp_path / "a.tfrecord", given)
        result = Read(tmp_path / "a.tfrecord", {"n": "int"})
        assert (result.columns, [reject.line for reject in result.rejects]) == ({"n": [1]}, lines)


def test_json_rows_that_are_odd_or_broken(tmp_path):
    lines = [
        '{"n": "12", "a.b": 12345678901234567890123, "v": [1.5]}',
        "",
        '{"n": 1, "a": {"b": "x"}, "v": null}',
        '{"n": 2',
        "null",
        '{"n": 2.5}',
        '{"n": 3, "v": [1, null]}',
        '{"n": 4, "a": {"b": {"c": 1}}}',
        '{"n": 5, "z": ' + "[" * 100_000 + "]" * 100_000 + "}",
        '{"n": 6, "z": "' + "[" * 200 + '"}',
        '{"n": 7}{"n": 8}',
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    result = Read(
        tmp_path / "a.jsonl", {"n": "int", "a.b": "optional string", "v": "list of float"}
    )
    assert result.columns == {
        "n": [12, 1, 6],
        "a.b": ["12345678901234567890123", "x", None],
        "v": [[1.5], [], []],
    }
    assert [(r.line, r.column) for r in result.rejects] == [
        (4, None),
        (5, None),
        (6, "n"),
        (7, "v"),
        (8, "a.b"),
        (9, None),
        (11, None),
    ]
    assert all((reject.raw is None) == (reject.column is None) for reject in result.rejects)
    assert "limits.json_depth" in result.rejects[5].reason


def test_parquet_types_convert_without_loss(tmp_path):
    table = {
        "when": pa.array(
            [
                datetime(2025, 1, 2, 3, tzinfo=UTC),
                datetime(1969, 12, 31, 23, 59, 59, 5, tzinfo=UTC),
                None,
            ]
        ),
        "day": [date(1970, 1, 2)] * 3,
        "price": [Decimal("1.250")] * 3,
        "code": pa.array([7, 8, 9]),
        "kind": pa.array(["a", "", "a"]).dictionary_encode(),
        "n": [1.0, 2.0, 2.5],
    }
    pq.write_table(pa.table(table), tmp_path / "a.parquet")
    schema = {
        "when": "optional timestamp",
        "day": "timestamp",
        "price": "float",
        "code": "string",
        "kind": "optional string",
        "n": "int",
    }
    result = Read(tmp_path / "a.parquet", schema)
    assert list(result.columns.values()) == [
        [1735786800, -1],
        [86400] * 2,
        [1.25] * 2,
        ["7", "8"],
        ["a", None],
        [1, 2],
    ]
    assert [(r.line, r.column, json.loads(r.raw)["n"]) for r in result.rejects] == [(3, "n", 2.5)]


def test_lines_of_text(tmp_path):
    (tmp_path / "a.txt").write_bytes('one, "two\r\n\r\n 셋\n'.encode())
    assert Read(tmp_path / "a.txt", None, format="text").columns == {"line": ['one, "two', " 셋"]}


@pytest.mark.parametrize("path", ["none.csv", "*.csv", "."])
def test_no_matching_file_is_an_error(tmp_path, path):
    with pytest.raises(DataError, match=f"{tmp_path.name}.*Check the path"):
        Read(tmp_path / path, {"a": "int"})


DATA = {"n": [1, None, 3], "s": ["a", None, "b"]}


@pytest.mark.parametrize(
    "data",
    [
        lambda: pd.DataFrame(DATA),
        lambda: pa.table(DATA),
        lambda: {"n": np.array([1, np.nan, 3]), "s": np.array(["a", "", "b"])},
        lambda: (row for row in [{"n": 1, "s": "a"}, {}, {"n": 3, "s": "b"}]),
    ],
    ids=["pandas", "arrow", "arrays", "generator"],
)
def test_data_from_python(run, data):
    output = run(
        data(),
        {"n": "optional int", "s": "optional string"},
        {"n": [{"fill_missing": 0}], "s": [{"fill_missing": "?"}]},
    )
    assert stored(output) == {"n": [[1], [0], [3]], "s": [[b"a"], [b"?"], [b"b"]]}


def test_a_file_named_like_that_of_tfds_does_not_make_a_folder_tfds(tmp_path):
    pq.write_table(pa.table({"id": [1, 2]}), tmp_path / "data.parquet")
    (tmp_path / "my_dataset_info.json").write_text("{}")
    assert Read(tmp_path, {"id": "int"}).columns == {"id": [1, 2]}


def test_a_folder_that_hugging_face_saved_is_read_as_arrow(tmp_path):
    table, shard = pa.table({"id": [1, 2]}), "data-00000-of-00001.arrow"
    with pa.ipc.new_stream(tmp_path / shard, table.schema) as writer:
        writer.write_table(table)
    info = {"features": {"id": {"dtype": "int64", "_type": "Value"}}}
    (tmp_path / "dataset_info.json").write_text(json.dumps(info))
    (tmp_path / "state.json").write_text(json.dumps({"_data_files": [{"filename": shard}]}))
    assert Read(tmp_path, {"id": "int"}).columns == {"id": [1, 2]}


def test_a_prepared_tfds_dataset_keeps_its_splits(tmp_path):
    import tensorflow_datasets as tfds

    class Tiny(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "image": tfds.features.Image(shape=(2, 2, 3)),
                "label": tfds.features.ClassLabel(num_classes=9),
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, _):
            return {
                "train": self._generate_examples(range(6)),
                "test": self._generate_examples(range(6, 9)),
            }

        def _generate_examples(self, labels):
            return (
                (n, {"image": np.full((2, 2, 3), 10 * n, np.uint8), "label": n}) for n in labels
            )

    Tiny(data_dir=tmp_path / "tfds").download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    sources = [
        {"path": str(tmp_path / "tfds"), "format": "tfds", "name": "tiny"},
        {"path": str(tmp_path / "tfds/tiny/1.0.0")},
    ]
    for source in sources:
        job = {
            "source": source,
            "schema": {"image": "image", "label": "int"},
            "features": {"image": [], "label": []},
        }
        output = skewless.run(job, output=tmp_path / "out", overwrite=True)
        assert output.splits == {"train": 6, "test": 3}
        batch = next(iter(output.dataset("test")))
        assert sorted(batch["label"].numpy()) == [6, 7, 8]
        assert (batch["image"].numpy() == 10 * batch["label"].numpy()[:, None, None, None]).all()
