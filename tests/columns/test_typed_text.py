"""A typed value is read in one way, whatever it comes from. In a string column it has one text."""

import datetime
import decimal
import json

import deltalake
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from skewless.columns.coerce import coerce
from skewless.columns.python_values import JSON_DECODER
from skewless.schemas.spelling import Spelling
from skewless.schemas.value_type import ValueType
from support import Read

MOMENT = datetime.datetime(2024, 1, 2, 3, 4, 5)
SEOUL = datetime.timezone(datetime.timedelta(hours=9))
CASES = [
    (5.0, "5"),
    (-0.0, "0"),
    (1e15, "1000000000000000"),
    (0.1, "0.1"),
    (-12.25, "-12.25"),
    (2**62, "4611686018427387904"),
    (True, "true"),
    (decimal.Decimal("1.50"), "1.50"),
    (decimal.Decimal("0E-9"), "0.000000000"),
    (decimal.Decimal("-0.0"), "0.0"),
    (MOMENT.date(), "2024-01-02"),
    (MOMENT, "2024-01-02 03:04:05"),
    (MOMENT.replace(microsecond=500_000), "2024-01-02 03:04:05.500000"),
    (MOMENT.replace(tzinfo=SEOUL), "2024-01-01 18:04:05+00:00"),
]


def text_of(cells):
    values, wrong = coerce(cells, ValueType("string"), Spelling())
    assert not wrong.any()
    return values.tolist()


@pytest.mark.parametrize(("value", "text"), CASES, ids=repr)
def test_python_parquet_and_a_delta_partition_agree(value, text, tmp_path):
    assert text_of([value]) == [text]
    assert text_of(["a", value, 2.5, None]) == ["a", text, "2.5", None]
    table = pa.table({"x": [value], "n": [1]})
    pq.write_table(table, tmp_path / "x.parquet")
    deltalake.write_deltalake(tmp_path / "delta", table, partition_by="x")
    for path in ("x.parquet", "delta"):
        assert Read(tmp_path / path, {"x": "string"}).columns["x"] == [text], path


def test_numpy_and_pandas_agree_whatever_the_unit():
    times = [np.datetime64(MOMENT, unit) for unit in ("s", "ms", "ns")] + [pd.Timestamp(MOMENT)]
    arrays = [pa.array([MOMENT], pa.timestamp(unit)) for unit in ("s", "ms", "ns")]
    assert {text for cells in (times, *arrays) for text in text_of(cells)} == {str(MOMENT)}
    assert text_of([np.float32(0.1), np.float64(5), np.int8(5), np.nan]) == ["0.1", "5", "5", None]


@pytest.mark.parametrize(
    ("number", "text"),
    [
        *[("5", "5"), ("5.0", "5"), ("5.00", "5"), ("5e0", "5"), ("-0", "0"), ("-0.0", "0")],
        *[("12.5", "12.5"), ("12.50", "12.5"), ("0.0001", "0.0001"), ("true", "true")],
        *[('"5.0"', "5.0"), ("9" * 30, "9" * 30)],
    ],
)
def test_a_number_in_json_agrees_beside_text_and_in_a_list(number, text, tmp_path):
    for line, kind, other, expected in [
        (number, "string", "a", text),
        (f"[{number}]", "list of string", ["a"], [text]),
    ]:
        (tmp_path / "x.jsonl").write_text(f'{{"x": {line}}}\n{json.dumps({"x": other})}')
        assert Read(tmp_path / "x.jsonl", {"x": kind}).columns["x"] == [expected, other]


DAY = datetime.datetime(2025, 1, 31, tzinfo=datetime.UTC).timestamp()
LISTED = Spelling(decimal=",", missing_values=("-999", "-999,5"))


@pytest.mark.parametrize(
    ("number", "kind", "expected"),
    [
        *[(number, "timestamp", DAY) for number in (20250131, 20250131.0)],
        (1_700_000_000.5, "timestamp", 1_700_000_000),
        *[
            (number, kind, None)
            for number in (-999.0, -999.5, decimal.Decimal("-999.00"), decimal.Decimal("-999.50"))
            for kind in ("int", "float", "bool", "timestamp")
        ],
    ],
    ids=repr,
)
def test_a_number_of_another_type_than_its_column_is_one_value(number, kind, expected):
    for cells in ([number], [JSON_DECODER.decode(str(number))], pa.array([number])):
        values, wrong = coerce(cells, ValueType(kind), LISTED)
        assert (values.tolist(), wrong.tolist()) == ([expected], [False]), cells


def test_a_bool_is_never_a_listed_missing_value():
    spelling = Spelling(missing_values=("0", "1", "false", "True"))
    for cells in ([False, True], pa.array([False, True])):
        assert coerce(cells, ValueType("bool"), spelling)[0].tolist() == [0, 1]


@pytest.mark.parametrize("zero", [-0.0, decimal.Decimal("-0.0")])
def test_a_negative_zero_is_false(zero):
    for cells in ([zero], pa.array([zero])):
        assert coerce(cells, ValueType("bool"), Spelling())[0].tolist() == [0]


def test_a_date_that_a_gap_has_made_a_float_is_still_that_date(tmp_path):
    frame = pd.DataFrame({"x": [20250131, None], "n": [1, 2]})
    frame.to_json(tmp_path / "x.jsonl", orient="records", lines=True)
    frame.to_csv(tmp_path / "x.csv", index=False)
    for name in ("x.jsonl", "x.csv"):
        assert "20250131.0" in (tmp_path / name).read_text()
        assert Read(tmp_path / name, {"x": "optional timestamp"}).columns["x"] == [DAY, None]
