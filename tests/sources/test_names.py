"""One rule matches a row's keys, and a table's header, with the job's columns."""

import json

import pytest

import skewless
from skewless.sources.names import ColumnNames
from support import Read

SCHEMA = {"fare": "optional float", "n": "optional int"}


def read(tmp_path, lines, schema=SCHEMA):
    text = "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
    (tmp_path / "rows.jsonl").write_text(text)
    return Read(tmp_path / "rows.jsonl", schema)


@pytest.mark.parametrize(
    "line",
    [
        '{"Fare": 20, "n": 2}',
        '{"FARE" : 20, "n": 2}',
        '{" fare ": "20", "N": 2}',
        '{"F\\u0061re": 20, "n": 2}',
        '{"Fare": 9, "fare": 20, "n": 2}',
        '{"Fare": 20, "n": 2, "more": {"Fare": 9}, "text": "\\"Fare\\": 8"}',
    ],
)
def test_json_lines_match_keys_in_any_case_row_by_row(line, tmp_path):
    found = read(tmp_path, [{"fare": 10, "n": 1}, line, {"n": 3}])
    assert (found.columns, found.rejects) == ({"fare": [10, 20, None], "n": [1, 2, 3]}, [])


def test_nested_keys_match_in_any_case_too(tmp_path):
    rows = [{"trip": {"fare": 1}}, {"Trip": {"fare": 2}}, {"trip": {"FARE": 3}}, {"Trip.Fare": 4}]
    for row, fare in zip([*rows, {"trip": None}], [1, 2, 3, 4, None], strict=True):
        found = read(tmp_path, [rows[0], row], {"trip.fare": "optional int"})
        assert found.columns == {"trip.fare": [1, fare]}


@pytest.mark.parametrize(
    ("row", "column", "reason"),
    [
        ({"fares": 9, "n": 2}, "fare", '"fares" is nearly its name'),
        ({"Fare": 9, "FARE": 8, "n": 2}, "fare", '2 columns are named "fare"'),
        ({"price": 9}, None, "none of its keys is a column of the job"),
        ({"more": {"fare": 9}}, None, "none of its keys is a column of the job"),
    ],
)
def test_a_row_whose_keys_leave_doubt_is_rejected_alone(row, column, reason, tmp_path):
    clean = [{"fare": 1, "fares": 5}, {"fare": None, "fares": 5}, {"n": None, "other": 5}, {}]
    found = read(tmp_path, [*clean, row])
    assert found.columns["fare"] == [1, None, None, None]
    ((line, own_column, own_reason),) = [(r.line, r.column, r.reason) for r in found.rejects]
    assert (line, own_column) == (5, column) and reason in own_reason


def test_a_file_that_lacks_a_column_and_has_nearly_its_name_stops(tmp_path):
    (tmp_path / "a.csv").write_text("trip_fare,n\n1,1\n")
    (tmp_path / "b.csv").write_text("Trip Fare,n\n2,2\n")
    message = 'b.csv.*there is no column "trip_fare". Did you mean "Trip Fare"?'
    with pytest.raises(skewless.DataError, match=message):
        Read(tmp_path, {"trip_fare": "optional float", "n": "int"})


@pytest.mark.parametrize(
    ("name", "near", "far"),
    [
        ("trip_fare", "tripFare trip_far trip-fare trip_frae trip_fere rip_fare", "trip fare"),
        ("lag_12", "lag12 lags_12", "lag_1 lag_21 lag_13"),
        ("pos_x", "posX", "pos_y pos posY"),
        ("date", "dates daet", "rate data"),
        ("id", "_id", "uid ip"),
        ("요금_합계", "요금합계", "요금_합산"),
    ],
)
def test_a_slip_is_near_and_another_column_of_a_family_is_not(name, near, far):
    names = ColumnNames([name], {})
    assert [key for key in f"{near} {far}".split() if names.nearly_named_by(key)] == near.split()


def test_another_column_of_the_job_is_never_a_slip(tmp_path):
    found = read(tmp_path, [{"tips": 1}], {"tip": "optional int", "tips": "int"})
    assert (found.columns, found.rejects) == ({"tip": [None], "tips": [1]}, [])
