"""A folder as a table: partitions, columns that change, and logs."""

import json
import sys
from datetime import UTC, datetime

import deltalake
import fastavro
import pandas as pd
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from PIL import Image

import skewless
from skewless import DataError
from support import Read, example, scalars


def write(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(columns)
    match path.suffix:
        case ".parquet":
            pq.write_table(table, path)
        case ".orc":
            pyarrow.orc.write_table(table, path)
        case ".feather":
            table.to_pandas().to_feather(path)
        case ".csv":
            table.to_pandas().to_csv(path, index=False)
        case ".jsonl":
            table.to_pandas().to_json(path, orient="records", lines=True)
        case ".avro":
            fields = [{"name": name, "type": ["long", "double", "string"]} for name in columns]
            with path.open("wb") as file:
                schema = {"type": "record", "name": "R", "fields": fields}
                fastavro.writer(file, schema, table.to_pylist())
        case ".tfrecord":
            with tf.io.TFRecordWriter(str(path)) as writer:
                for row in table.to_pylist():
                    writer.write(example(**{name: [value] for name, value in row.items()}))


WITH_HEADERS = ["parquet", "orc", "feather", "csv", "avro"]
FOLDERS = ["day=2024-01-02/Region=__HIVE_DEFAULT_PARTITION__", "day=2024-01-03/Region=n%2Fs é"]
DAYS = [datetime(2024, 1, day, tzinfo=UTC).timestamp() for day in (2, 2, 3, 3)]
KEYS = {"day": "timestamp", "region": "optional string"}


@pytest.mark.parametrize("suffix", [*WITH_HEADERS, "jsonl", "tfrecord"])
def test_partitions_are_columns(tmp_path, suffix):
    for number, folder in enumerate(FOLDERS):
        write(tmp_path / folder / f"part-0.{suffix}", {"x": [2 * number, 2 * number + 1]})
    expected = {"day": DAYS, "region": [None, None, "n/s é", "n/s é"]}
    for path in (tmp_path, tmp_path / f"*/*/*.{suffix}"):
        result = Read(path, KEYS | {"x": "int"})
        assert (result.columns, result.warnings) == (expected | {"x": [0, 1, 2, 3]}, [])
    assert Read(tmp_path, KEYS).columns == expected
    assert Read(tmp_path / "day=2024-01-03", {"day": "timestamp"}).columns == {"day": DAYS[2:]}


def test_partitions_of_text_and_of_images(tmp_path):
    for year in (1, 2):
        (folder := tmp_path / f"images/year={year}/{'ab'[year - 1]}").mkdir(parents=True)
        Image.new("RGB", (1, 1)).save(folder / "p.png")
        (folder := tmp_path / f"text/year={year}").mkdir(parents=True)
        (folder / "part.txt").write_text("one, two\n")
    found = Read(tmp_path / "text", {"line": "string", "year": "int"}).columns
    assert found == {"line": ["one, two"] * 2, "year": [1, 2]}
    schema = {"image": "image", "label": "string", "year": "int"}
    found = Read(tmp_path / "images", schema, where="year > 1", format="images")
    assert (found.columns["label"], found.columns["year"], found.warnings) == (["b"], [2], [])
    with pytest.raises(DataError, match=r'no column "lable". Did you mean "label"'):
        Read(tmp_path / "images", {"lable": "string"}, format="images")


def test_a_partition_is_not_spelled_as_its_files_are(tmp_path):
    (tmp_path / "rate=1.250").mkdir()
    (tmp_path / "rate=1.250/a.csv").write_text("x;y\n2,5;a\n")
    assert Read(tmp_path, {"x": "float", "rate": "float"}).columns == {"x": [2.5], "rate": [1.25]}


@pytest.mark.parametrize(
    ("where", "xs", "skipped"),
    [
        ("year >= 2024", [3, 4], 2),
        ("(year == 2024 and x > 3) or (year == 2023 and x < 2)", [1, 4], 1),
        ("not (year < 2023 or x == 1)", [2, 3, 4], 1),
        ("year > 2030", [], 3),
    ],
)
def test_where_skips_files_without_opening_them(tmp_path, where, xs, skipped):
    write(tmp_path / "year=2023/a.parquet", {"x": [1, 2]})
    write(tmp_path / "year=2024/a.parquet", {"x": [3, 4]})
    (tmp_path / "year=999").mkdir()
    (tmp_path / "year=999/a.parquet").write_text("damaged")
    result = Read(tmp_path, {"x": "int", "year": "int"}, where=where)
    assert (result.columns["x"], result.skipped_files) == (xs, skipped)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl", "tfrecord"])
def test_a_files_own_column_comes_before_its_partition(tmp_path, suffix):
    write(tmp_path / f"at=10/a.{suffix}", {"at": [11, 19]})
    write(tmp_path / f"at=20/a.{suffix}", {"at": [21]})
    assert Read(tmp_path, {"at": "int"}, where="at > 15").columns == {"at": [19, 21]}


@pytest.mark.parametrize("suffix", WITH_HEADERS)
def test_columns_that_change_between_files(tmp_path, suffix):
    write(tmp_path / f"a.{suffix}", {"x": [1, 2]})
    write(tmp_path / f"b.{suffix}", {"promo": ["p", "q"], "x": [3.5, 4.5]})
    result = Read(tmp_path, {"x": "float", "promo": "optional string"})
    assert result.columns == {"x": [1, 2, 3.5, 4.5], "promo": [None, None, "p", "q"]}
    [warning] = result.warnings
    assert f'"promo" is absent from 1 of 2 files, such as {tmp_path}/a.{suffix}' in warning
    assert Read(tmp_path, {"promo": "optional string"}).columns["promo"] == [None, None, "p", "q"]
    with pytest.raises(DataError, match=f'a.{suffix}.*there is no column "promo"'):
        Read(tmp_path, {"x": "float", "promo": "string"})
    with pytest.raises(DataError, match='there is no column "prom"'):
        Read(tmp_path, {"x": "float", "prom": "optional string"})


def test_a_partitioned_table_is_run_verified_applied_and_predicted(tmp_path):
    frame = pd.DataFrame({"x": [1.0, 2.0, 3.0], "year": [2022, 2023, 2024], "y": list("aab")})
    frame.to_parquet(data := tmp_path / "data", partition_cols=["year", "y"])
    job = {
        "source": {"path": str(data), "where": "year > 2022"},
        "schema": {"x": "float", "year": "int", "y": "string"},
        "features": {"x": [], "year": [], "y": ["vocabulary"]},
        "label": "y",
    }
    output = skewless.run(job, output=tmp_path / "out")
    assert (scalars(output, "year"), output.manifest.skipped_files) == ([2023, 2024], 1)
    output.verify()
    assert scalars(output.apply(data, tmp_path / "new"), "y") == scalars(output, "y")


@pytest.fixture
def delta(tmp_path):
    path = tmp_path / "lake/my table"
    deltalake.write_deltalake(path, pa.table({"x": [1, 2], "k": ["a", "b"]}), partition_by="k")
    later = pa.table({"x": [10, 20, 30], "k": ["a b/%", None, "c"]})
    deltalake.write_deltalake(path, later, mode="overwrite")
    deltalake.DeltaTable(path).create_checkpoint()
    deltalake.DeltaTable(path).delete("x = 30")
    newest = pa.table({"x": [40], "k": ["a"], "new": [0.5]})
    deltalake.write_deltalake(path, newest, mode="append", schema_mode="merge")
    return path


def test_a_delta_table_has_the_rows_of_its_newest_version(delta):
    schema = {"x": "int", "k": "optional string", "new": "optional float"}
    expected = {(10, "a b/%", None), (20, None, None), (40, "a", 0.5)}
    for path, source in [
        (delta, {}),
        (delta, {"format": "delta"}),
        (delta, {"format": "parquet"}),
        (delta.parent, {}),
        (delta.parent / "*/*/*.parquet", {}),
    ]:
        result = Read(path, schema, **source)
        assert set(zip(*result.columns.values(), strict=True)) == expected
        assert (len(result.columns["x"]), result.warnings) == (3, [])
    assert Read(delta / "k=a", schema).columns["x"] == [40]
    assert Read(delta, schema, where="k == a").skipped_files == 2


def commit(table, *actions):
    log = table / "_delta_log"
    version = max(int(path.stem) for path in log.glob("*.json")) + 1
    (log / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def protocol(feature):
    features = {"readerFeatures": [feature], "writerFeatures": [feature]}
    return {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}


def test_a_delta_table_that_we_cant_honour(delta, monkeypatch):
    commit(delta, protocol("deletionVectors"))
    assert len(Read(delta, {"x": "int"}).columns["x"]) == 3
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1, "sizeInBytes": 9}
    file = {"path": "k=z/a.parquet", "partitionValues": {"k": "z"}, "size": 9, "dataChange": True}
    vector["cardinality"] = file["modificationTime"] = 1
    commit(delta, {"add": file | {"deletionVector": vector}})
    with pytest.raises(DataError, match='my table: this Delta table uses "deletion vectors"'):
        Read(delta, {"x": "int"})
    commit(delta, protocol("timeMachine"))
    with pytest.raises(DataError, match=r"my table: .*Delta table.*timeMachine"):
        Read(delta, {"x": "int"})
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(skewless.JobError, match="with its delta extra"):
        Read(delta, {"x": "int"})


@pytest.mark.parametrize("schema_in", ["first commit", "checkpoint", "later commit"])
def test_a_delta_table_with_a_vector_of_sparks(tmp_path, schema_in):
    """Spark's log gives the column a type of its own, and its files hold a plain struct."""
    vector = {"size": 2, "values": [0.5, 1.5]}
    deltalake.write_deltalake(tmp_path, pa.table({"x": [1], "v": [vector], "vs": [[vector]]}))
    log = tmp_path / "_delta_log"
    first = log / f"{0:020}.json"

    def as_spark(action):
        if about := action.get("metaData"):
            schema = json.loads(about["schemaString"])
            _, one, many = schema["fields"]
            own = {"type": "udt", "class": "org.apache.spark.ml.linalg.VectorUDT"}
            one["type"] = many["type"]["elementType"] = own | {"sqlType": one["type"]}
            about["schemaString"] = json.dumps(schema)
        return action

    actions = [as_spark(json.loads(line)) for line in first.read_text().splitlines()]
    if schema_in == "checkpoint":
        deltalake.DeltaTable(tmp_path).create_checkpoint()
        table = pq.read_table(saved := next(log.glob("*.parquet")))
        rows = list(map(as_spark, table.to_pylist()))
        pq.write_table(pa.Table.from_pylist(rows, table.schema), saved)
        first.unlink()
    else:
        first.write_text("\n".join(map(json.dumps, actions)))
    if schema_in == "later commit":
        commit(tmp_path, *(action for action in actions if "metaData" in action))
    before = {file: file.read_bytes() for file in log.iterdir()}
    assert Read(tmp_path, {"x": "int"}).columns == {"x": [1]}
    assert Read(tmp_path, {"v.values": "list of float"}).columns == {"v.values": [[0.5, 1.5]]}
    assert {file: file.read_bytes() for file in log.iterdir()} == before


def test_a_delta_table_with_renamed_columns_is_refused(tmp_path):
    mapped = {"delta.columnMapping.mode": "name"}
    deltalake.DeltaTable.create(tmp_path, pa.schema({"x": pa.int64()}), configuration=mapped)
    with pytest.raises(DataError, match='uses "column mapping"'):
        Read(tmp_path, {"x": "optional int"})


@pytest.mark.parametrize(
    ("name", "log", "data"),
    [
        ("an Iceberg table", "metadata/00001-1f2e.metadata.json", "data"),
        ("an Iceberg table", "metadata/v2.metadata.json", "data/k=1"),
        ("a Hudi table", ".hoodie/hoodie.properties", "k=1"),
        ("a Hudi table", ".hoodie/hoodie.properties", "2024/01/31"),
    ],
)
def test_a_table_with_another_log_is_refused_by_name(tmp_path, name, log, data):
    write(tmp_path / "t" / data / "a.parquet", {"x": [1]})
    (tmp_path / "t" / log).parent.mkdir()
    (tmp_path / "t" / log).write_text("{}")
    if data.startswith("2024"):
        (tmp_path / "t" / data / ".hoodie_partition_metadata").write_text("partitionDepth=3")
    for path in ("", "t", f"t/{data}", "t/**/*.parquet"):
        with pytest.raises(DataError, match=f"/t.*: this is {name}, whose log"):
            Read(tmp_path / path, {"x": "int"})


def test_a_stream_of_sparks_has_only_the_files_that_it_committed(tmp_path):
    for name, x in [("a b", 1), ("failed", 2), ("c", 3)]:
        write(tmp_path / f"{name}.parquet", {"x": [x]})
    (tmp_path / "_spark_metadata").mkdir()
    for batch, name in [("9.compact", "a%20b"), ("10", "c")]:
        entry = json.dumps({"path": f"hdfs://host/elsewhere/{name}.parquet", "action": "add"})
        (tmp_path / "_spark_metadata" / batch).write_text(f"v1\n{entry}")
    assert Read(tmp_path, {"x": "int"}).columns == {"x": [1, 3]}


def test_a_file_that_another_path_names_is_not_passed_over(tmp_path):
    pd.DataFrame({"x": [1, 2]}).to_parquet(tmp_path / "a.parquet")
    (tmp_path / "b.csv").write_text("x\n3\n")
    with pytest.raises(DataError, match=r"b\.csv: .*source\.path"):
        Read(tmp_path, {"x": "int"})
    both = Read([tmp_path, tmp_path / "b.csv"], {"x": "int"})
    assert (both.columns["x"], both.warnings) == ([1, 2, 3], [])


@pytest.mark.parametrize("suffix", WITH_HEADERS)
def test_a_name_matches_in_any_case(tmp_path, suffix):
    write(tmp_path / f"a.{suffix}", {"fare": [1]})
    write(tmp_path / f"b.{suffix}", {"FARE": [2]})
    assert Read(tmp_path, {"fare": "int"}).columns == {"fare": [1, 2]}
