"""A typed column is read by its logical type, or refused by that type's name."""

import json
import re
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import fastavro
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

import skewless
from skewless import DataError
from skewless.columns.coerce import coerce
from skewless.schemas.spelling import Spelling
from skewless.schemas.value_type import ValueType
from skewless.sources.memory import TableCells
from skewless.sources.names import ColumnNames
from support import Read, scalars

KINDS = ("string", "bytes", "int", "float", "bool", "timestamp", "list of int")
ID = uuid.UUID(bytes=b"1234567890123456")  # its bytes would pass for text, and for a number
DAY = 19_724 * 86_400  # 2024-01-02


def extension(kind, storage):
    return pa.ExtensionArray.from_storage(kind, pa.array(storage, kind.storage_type))


def numbers(text, value):
    return {"string": text, "int": value, "float": value, "bool": value, "timestamp": value}


ARROW = {
    "bool": (pa.array([True]), {"string": "true", "int": 1, "float": 1, "bool": 1}),
    "bool8": (extension(pa.bool8(), [5]), {"string": "true", "int": 1, "float": 1, "bool": 1}),
    "uint8": (pa.array([1], pa.uint8()), numbers("1", 1)),
    "halffloat": (pa.array(np.ones(1, np.float16)), numbers("1", 1)),
    "decimal": (pa.array([Decimal(0)], pa.decimal128(38, 9)), numbers("0.000000000", 0)),
    "decimal256": (pa.array([Decimal(1)], pa.decimal256(50, 2)), numbers("1.00", 1)),
    "date32": (pa.array([date(2024, 1, 2)]), {"string": "2024-01-02", "timestamp": DAY}),
    "timestamp": (
        pa.array([DAY * 1000], pa.timestamp("ms")),
        {"string": "2024-01-02 00:00:00", "timestamp": DAY},
    ),
    "time": (pa.array([61_000], pa.time32("ms")), {"string": "00:01:01"}),
    "duration": (pa.array([90_000], pa.duration("ms")), {"int": 90, "float": 90}),
    "uuid": (pa.array([ID.bytes], pa.uuid()), {"string": str(ID), "bytes": ID.bytes}),
    "point": (extension(pa.opaque(pa.binary(), "point", "pg"), [b"1"]), {"bytes": b"1"}),
    "pandas.period": (pa.array(pd.Series(pd.period_range("2024-01", periods=1, freq="M"))), {}),
    "pandas.interval": (pa.array(pd.Series(pd.interval_range(0, 1))), {}),
    "map": (pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int64())), {}),
    "struct": (pa.array([{"a": 1}]), {}),
    "list of struct": (pa.array([[{"a": 1}]]), {}),
    "list of int": (pa.array([[1, 2]], pa.list_(pa.int8(), 2)), {"list of int": [1, 2]}),
    "list of duration": (pa.array([[timedelta(minutes=1)]]), {"list of int": [60]}),
}
NOT_IN_PARQUET = {
    "month_day_nano_interval": (pa.array([(1, 2, 3)], pa.month_day_nano_interval()), {}),
    "union": (pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])]), {}),
    "int64": (pa.RunEndEncodedArray.from_arrays([1], [1]), numbers("1", 1)),
    "list of int64": (pa.array([[1]], pa.list_view(pa.int64())), {"list of int": [1]}),
    "date64": (pa.array([DAY * 1000], pa.date64()), {"string": "2024-01-02", "timestamp": DAY}),
}


def write_arrow(table, path):
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)


def check(path, name, expected):
    """For every column type: the right value, or no value and the type's name."""
    if "string" in expected:
        expected = {"bytes": expected["string"].encode()} | expected
    for kind in KINDS:
        try:
            result = Read(path, {"x": kind})
            found, reasons = result.columns["x"], [reject.reason for reject in result.rejects]
        except DataError as error:
            found, reasons = [], [str(error)]
        assert found == ([expected[kind]] if kind in expected else []), kind
        assert found or re.sub(r"\d+$", "", name) in reasons[0], kind


@pytest.mark.parametrize("name", ARROW)
def test_each_parquet_type_as_each_column_type(tmp_path, name):
    pq.write_table(pa.table({"x": ARROW[name][0]}), tmp_path / "a.parquet")
    check(tmp_path / "a.parquet", name, ARROW[name][1])


@pytest.mark.parametrize("name", ARROW | NOT_IN_PARQUET)
def test_each_arrow_type_as_each_column_type(tmp_path, name):
    array, expected = (ARROW | NOT_IN_PARQUET)[name]
    write_arrow(pa.table({"x": array}), tmp_path / "a.arrow")
    check(tmp_path / "a.arrow", name, expected)


def logical(stored, name, /, **more):
    return {"type": stored, "logicalType": name, **more}


def fixed(size, name, **more):
    return logical("fixed", name, name="f", size=size, **more)


NEAR_1970 = "1970-01-01 00:00:05"
AVRO = {
    "date": (logical("int", "date"), 19_724, {"string": "2024-01-02", "timestamp": DAY}),
    "time": (logical("long", "time-micros"), 61_000_000, {"string": "00:01:01"}),
    "datetime": (
        logical("long", "timestamp-millis"),
        5000,
        {"string": f"{NEAR_1970}+00:00", "timestamp": 5},
    ),
    "Timestamp": (
        logical("long", "timestamp-nanos"),
        5 * 10**9 + 7,
        {"string": f"{NEAR_1970}.000000007+00:00", "timestamp": 5},
    ),
    "timestamp-micros": (logical("long", "timestamp-micros"), 2**63 - 1, {}),
    "Decimal": (
        logical("bytes", "decimal", precision=38, scale=9),
        Decimal(0),
        numbers("0.000000000", 0),
    ),
    "UUID": (fixed(16, "uuid"), ID.bytes, {"string": str(ID)}),
    "duration": (fixed(12, "duration"), b"123456789012", {}),
    "big-decimal": (logical("bytes", "big-decimal"), b"1", {}),
    "interval day": ({"type": "long", "spark.sql.catalyst.type": "interval day"}, 1, {}),
    "a union of date and long": ([logical("int", "date"), "long"], 1, {}),
    "int": (logical("long", "our-own"), 1, numbers("1", 1)),
}


def write_avro(path, kind, values):
    schema = {"type": "record", "name": "Row", "fields": [{"name": "x", "type": kind}]}
    with path.open("wb") as file:
        fastavro.writer(file, schema, [{"x": value} for value in values])
    return path


@pytest.mark.parametrize("name", AVRO)
def test_each_avro_type_as_each_column_type(tmp_path, monkeypatch, name):
    kind, value, expected = AVRO[name]
    for key in ("fixed-duration", "fixed-uuid"):  # to write the bytes as they are
        monkeypatch.delitem(fastavro.write.LOGICAL_WRITERS, key, raising=False)
    path = write_avro(tmp_path / "a.avro", kind, [value])
    check(path, name, expected)


def test_avro_times_in_unions_lists_and_named_records(tmp_path):
    nanos = logical("long", "local-timestamp-nanos")
    inner = {"type": "record", "name": "In", "fields": [{"name": "at", "type": ["null", nanos]}]}
    fields = {"one": inner, "same": "In", "all": {"type": "array", "items": nanos}}
    fields = [{"name": name, "type": kind} for name, kind in fields.items()]
    row = {"one": {"at": -1}, "same": {"at": DAY * 10**9}, "all": [10**9]}
    path = write_avro(tmp_path / "a.avro", {"type": "record", "name": "X", "fields": fields}, [row])
    schema = {"x.one.at": "timestamp", "x.same.at": "timestamp", "x.all": "list of timestamp"}
    assert list(Read(path, schema).columns.values()) == [[-1], [DAY], [[1]]]
    with pytest.raises(DataError, match=r'no column "x\.one\.to"'):
        Read(path, {"x.one.to": "optional int"})


def test_int96_times_far_from_today(tmp_path):
    days = [datetime(*day, tzinfo=UTC) for day in [(2024, 5, 6), (9999, 12, 31), (1600, 1, 1)]]
    pq.write_table(pa.table({"x": days}), tmp_path / "a.pq", use_deprecated_int96_timestamps=True)
    assert Read(tmp_path / "a.pq", {"x": "timestamp"}).columns["x"] == [d.timestamp() for d in days]


def test_a_time_of_infinity_is_no_text_either(tmp_path):
    pq.write_table(pa.table({"x": pa.array([2**63 - 1], pa.timestamp("us"))}), tmp_path / "a.pq")
    for kind in ("timestamp", "string"):
        assert len(Read(tmp_path / "a.pq", {"x": kind}).rejects) == 1


def test_types_that_only_metadata_names(tmp_path):
    period = pa.field("item", pa.int64(), metadata={"ARROW:extension:name": "our.period"})
    spark = {"fields": [{"name": "gap", "type": {"elementType": "interval day"}}]}
    schema = pa.schema(
        [period.with_name("one"), ("many", pa.list_(period)), ("gap", pa.list_(pa.int64()))],
        {"org.apache.spark.sql.parquet.row.metadata": json.dumps(spark)},
    )
    pq.write_table(pa.table([[1], [[1]], [[1]]], schema), tmp_path / "a.parquet")
    for column, kind, name in [
        ("one", "int", "our.period"),
        ("many", "list of int", "list of our.period"),
        ("gap", "list of int", "interval day"),
    ]:
        with pytest.raises(DataError, match=f'a.parquet: column "{column}": its type is {name},'):
            Read(tmp_path / "a.parquet", {column: kind})


def test_orc_as_spark_marks_it_and_a_time_that_arrow_cant_hold(tmp_path):
    marks = {"at": "timestamp_ntz", "gap": "interval year"}
    fields = [
        pa.field(n, pa.int64(), metadata={"spark.sql.catalyst.type": marks[n]}) for n in marks
    ]
    far = pa.array([datetime(9999, 1, 1)], pa.timestamp("s"))
    table = pa.table([[5_000_000], [1], far], pa.schema([*fields, ("far", far.type)]))
    pyarrow.orc.write_table(table, path := tmp_path / "a.orc")
    assert Read(path, {"at": "timestamp"}).columns == {"at": [5]}
    with pytest.raises(DataError, match="its type is interval year"):
        Read(path, {"gap": "int"})
    with pytest.raises(DataError, match=r"Arrow can't read this file: .*out of range"):
        Read(path, {"far": "timestamp"})


def test_a_tensor_has_its_axes_in_the_logical_order(tmp_path):
    tensors = np.arange(12).reshape(2, 3, 2).transpose(0, 2, 1)
    table = pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors)})
    write_arrow(table, tmp_path / "a.arrow")
    assert Read(tmp_path / "a.arrow", {"x": "list of list of int"}).columns["x"] == tensors.tolist()


def test_a_number_as_text_has_its_own_digits(tmp_path):
    table = {"small": pa.array([0.1], pa.float32()), "id": [1234567890123456.0]}
    pq.write_table(pa.table(table), tmp_path / "a.parquet")
    found = Read(tmp_path / "a.parquet", dict.fromkeys(table, "string")).columns
    assert found == {"small": ["0.1"], "id": ["1234567890123456"]}
    path = write_avro(tmp_path / "a.avro", "float", [0.1])
    assert Read(path, {"x": "string"}).columns == {"x": ["0.1"]}


def test_a_column_with_no_value_may_have_any_type(tmp_path):
    pq.write_table(pa.table({"x": [np.nan], "y": [np.nan]}), tmp_path / "a.parquet")
    found = Read(tmp_path / "a.parquet", {"x": "list of string", "y": "optional timestamp"})
    assert found.columns == {"x": [[]], "y": [None]}


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        (pd.Series(pd.to_timedelta(["1.5s", None])), "float", [1.5, None]),
        ([timedelta(seconds=1.5), pd.NaT], "float", [1.5, None]),
        ([np.timedelta64(2 * 10**9, "ns"), np.timedelta64(1, "D")], "int", [2, 86_400]),
        ([np.timedelta64(1, "M"), 1j, {1}], "int", ["wrong"] * 3),
        ([np.datetime64(5, "ns"), True, time(1)], "timestamp", [0, "wrong", "wrong"]),
        ([np.datetime64("2024", "Y")], "int", ["wrong"]),
        ([Decimal("0E-9"), np.float32(0.1), ID], "string", ["0.000000000", "0.1", str(ID)]),
        ([pd.Period("2024"), pd.Interval(0, 1)], "string", ["wrong"] * 2),
        (pd.Series(pd.period_range("2024", periods=1, freq="Y")), "int", ["wrong"]),
        (pd.cut(pd.Series([1, 2]), 2), "string", ["wrong"] * 2),
        (pd.Series([3, 5], dtype="category"), "int", [3, 5]),
        (pd.Series(pd.arrays.SparseArray([0, 5])), "int", [0, 5]),
        (pd.Series([2**62 + 1, None], dtype="Int64"), "int", [2**62 + 1, None]),
        (pd.Series(["2024-01-02 09:00+09:00"], dtype="datetime64[s, UTC]"), "timestamp", [DAY]),
        (pa.array(["a"], pa.string_view()).dictionary_encode(), "string", ["a"]),
    ],
)
def test_pandas_and_python_values(values, kind, expected):
    cells = TableCells({"x": values}, ColumnNames(["x"], {})).cells("x")
    column, wrong = coerce(cells, ValueType.parse(kind), Spelling())
    assert [
        "wrong" if bad else x for x, bad in zip(column.tolist(), wrong, strict=True)
    ] == expected


def test_a_duration_is_served_as_the_seconds_that_were_stored(run, tmp_path):
    frame = pd.DataFrame({"x": pd.to_timedelta(["90s", "1ms"]), "month": pd.Period("2024-01")})
    output = run(frame, {"x": "float"}, {"x": []})
    assert scalars(output, "x") == pytest.approx([90, 0.001])
    assert pq.read_table(tmp_path / "out/sample.parquet")["x"].to_pylist() == ["90", "0.001"]
    with pytest.raises(skewless.DataError, match=r"Column .x.: its type is pandas.period"):
        output.transform({"x": frame["month"]})


def test_an_extension_type_on_a_struct_has_its_fields(tmp_path):
    spans = pa.array(pd.Series(pd.interval_range(3, 5)))
    table = pa.table({"span": spans, "trip": pa.StructArray.from_arrays([spans], ["span"])})
    pq.write_table(table, tmp_path / "a.parquet")
    pyarrow.feather.write_feather(table, tmp_path / "a.feather")
    for name in ("a.parquet", "a.feather"):
        read = Read(tmp_path / name, {"span.left": "int", "trip.span.right": "int"})
        assert read.columns == {"span.left": [3, 4], "trip.span.right": [4, 5]}
