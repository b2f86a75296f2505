"""`ordinal` beyond the contract of every op, and the parts of a date against the calendar."""

from datetime import UTC, datetime

import numpy as np
import pytest

import skewless
from support import rejects, scalars

GRADE = {"ordinal": ["poor", "fair", "good"]}
SCHEMA = {"grade": "string"}


def test_levels_have_their_given_order_and_decode(run):
    features = {"grade": [GRADE], "hot": {"from": "grade", "ops": [GRADE, "one_hot"]}}
    output = run({"grade": ["good", "poor", "good", "fair"]}, SCHEMA, features)
    assert scalars(output, "grade") == [2, 0, 2, 1]
    assert output.cardinality("grade") == 3
    assert output.decode("grade", [1, -1]).tolist() == ["fair", None]
    assert list(output.to_matrix()[0]) == ["grade", "hot=poor", "hot=fair", "hot=good"]
    served = output.transform({"grade": ["great"]})
    assert (served["grade"].tolist(), served["hot"].tolist()) == ([-1], [[0, 0, 0]])


def test_an_unlisted_value_in_train_needs_an_op_that_fills_it(run):
    data = {"grade": ["good", "Good", "poor"]}
    with pytest.raises(skewless.DataError, match=r"2: .* not among the levels of ordinal"):
        run(data, SCHEMA, {"grade": [GRADE]})
    assert scalars(run(data, SCHEMA, {"grade": [GRADE, "z_score"]}), "grade") == [1, 0, -1]


@pytest.mark.parametrize(("values", "levels"), [(["Ex", "Gd"], ["EX", "Gd"]), ([7, 8], [1, 8])])
def test_a_fill_of_unlisted_values_gets_a_warning(run, values, levels):
    schema = {"grade": "int" if values[0] == 7 else "string"}
    output = run({"grade": values * 5}, schema, {"grade": [{"ordinal": levels}, "z_score"]})
    assert (
        f'list 50.0% of the values in train, such as "{values[0]}"' in output.manifest.warnings[0]
    )


def test_an_unlisted_label_rejects_its_row(run):
    data, schema = {"grade": ["good", "?", "poor"], "x": [1, 2, 3]}, SCHEMA | {"x": "int"}
    features = {"grade": [GRADE], "x": []}
    output = run(data, schema, features, label="grade", source={"max_rejects": 1})
    assert scalars(output, "grade") == [2, 0]
    assert [reject["line"] for reject in rejects(output)] == [2]


def test_extend_takes_new_levels_only_at_the_end(run):
    data = {"grade": ["good", "poor"]}
    first = run(data, SCHEMA, {"grade": [GRADE]})
    longer = {"ordinal": [*GRADE["ordinal"], "great"]}
    assert scalars(run(data, SCHEMA, {"grade": [longer]}, name="b", extend=first), "grade") == [
        2,
        0,
    ]
    with pytest.raises(skewless.JobError, match="Only add levels at its end"):
        run(data, SCHEMA, {"grade": [{"ordinal": ["poor", "good"]}]}, name="c", extend=first)


@pytest.mark.parametrize(
    ("kind", "levels", "words"),
    [
        ("string", ["a", "b", "a"], 'the level "a" is there twice'),
        ("string", [], "list the levels in order"),
        ("int", ["01", "2"], '"01" can\'t be a level of an int'),
        ("float", [1, 2], "needs a string or an int"),
    ],
)
def test_levels_that_cannot_work_are_refused(run, kind, levels, words):
    with pytest.raises(skewless.JobError, match=words):
        run({"x": [1]}, {"x": kind}, {"x": [{"ordinal": levels}]})


def test_minutes_and_days_of_the_year_follow_the_calendar(run):
    times = np.random.default_rng(0).integers(-3 * 10**9, 15 * 10**9, 20_000).tolist()
    parts = {
        part: {"from": "t", "ops": [{"date_part": part}]} for part in ("minute", "day_of_year")
    }
    output = run({"t": times}, {"t": "timestamp"}, parts, source={"epoch_unit": "s"})
    moments = [datetime.fromtimestamp(time, UTC).timetuple() for time in times]
    assert scalars(output, "minute") == [moment.tm_min for moment in moments]
    assert scalars(output, "day_of_year") == [moment.tm_yday for moment in moments]
