import contextlib
import itertools
import random
import sqlite3
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

import skewless
from skewless.columns.arrays import arrow_type
from skewless.runtime.reading import may_pass
from skewless.schemas.conditions import parse_condition
from skewless.schemas.errors import InvalidSetting
from skewless.schemas.value_type import ValueType
from support import Read, scalars, write_csv

NAMES = {"city": "string", "fare": "float", "n": "int", "not paid": "int", "(a) or b": "int"}
SCHEMA = {name: ValueType(base) for name, base in NAMES.items()}


def passing(text, wrong=None, **columns):
    """The positions of the rows that pass."""
    types = {name: arrow_type(kind) for name, kind in SCHEMA.items()}
    arrays = {name: pa.array(cells, types[name]) for name, cells in columns.items()}
    rows = len(next(iter(columns.values())))
    mask = may_pass([parse_condition(text, SCHEMA)], arrays, wrong or {}, rows)
    return np.flatnonzero(mask).tolist()


def random_condition(rng, depth):
    if not depth or rng.random() < 0.2:
        column, value = rng.choice([("city", "'b'"), ("n", "1"), ("fare", "1.5")])
        tests = [f"{operator} {value}" for operator in ("==", "!=", "<", "<=", ">", ">=")]
        tests += [f"in ({value}, {value})", f"not in ({value})", "is missing", "is not missing"]
        return f"{column} {rng.choice(tests)}"
    form = rng.choice(["{} and {}", "{} or {}", "({} OR {})", "not {}", "NOT({} AND {})", "({})"])
    return form.format(random_condition(rng, depth - 1), random_condition(rng, depth - 1))


def test_random_conditions_pass_the_rows_that_sql_does():
    rows = list(itertools.product([None, *"abc"], [None, 0, 1, 2], [None, 1.0, 1.5, 2.0]))
    cells = map(pa.array, zip(*rows, strict=True))
    columns, rng = dict(zip(("city", "n", "fare"), cells, strict=True)), random.Random(0)
    database = sqlite3.connect(":memory:")
    database.execute("create table t (city, n, fare)")
    database.executemany("insert into t values (?, ?, ?)", rows)
    for text in (random_condition(rng, 4) for _ in range(300)):
        expected = database.execute(f"select {text.replace('missing', 'null')} from t")
        found = may_pass([parse_condition(text, SCHEMA)], columns, {}, len(rows))
        assert found.tolist() == [bool(passes) for (passes,) in expected], text


@pytest.mark.parametrize(
    "value",
    [
        *("New York", "O'Brien", "'Tis", ">50K", "<=50K", "Washington (DC)", ":)", ":(", "OR"),
        *("Portland OR", "Rock And Roll", "R & D", "a|b", "Home & Garden > Tools", "a?b=c"),
        *("not sure", "Andorra", "[deleted]", '5" nail', "n", "(-inf, 5]", "[1.5, 2]", "[]"),
        *("Seoul, KR", "Q&amp;", ";)"),
    ],
)
def test_text_needs_no_quotes(value):
    assert passing(f"city == {value}", city=["other", value]) == [1]
    both = passing(f"n>1 and city = {value}", city=["other", value, value], n=[2, 1, 2])
    assert both == [2]


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("not paid > 0", '"not paid" > 0'),
        ("(a) or b > 0 or n > 0", '"(a) or b" > 0 or n > 0'),
        ("(city == Washington (DC))or(n > 0)", "city == 'Washington (DC)' or n > 0"),
        ("(city in (a, b) or n in [1])", "city in [a, b] or n in [1]"),
        ("city == OR and n > 0", "city == 'OR' and n > 0"),
        ("not not city == 'a && b or c'", 'city == "a && b or c"'),
    ],
)
def test_brackets_and_words_in_names_and_values(text, same):
    def outline(node):
        return node.operation, node.value, [outline(part) for part in node.arguments]

    first, second = parse_condition(text, SCHEMA), parse_condition(same, SCHEMA)
    assert (first.columns, outline(first.tree)) == (second.columns, outline(second.tree))


def test_numbers_are_compared_as_their_column_holds_them():
    large = [2**53, 2**53 + 1, 2**63 - 1]
    assert passing(f"n == {2**53 + 1}", n=large) == [1]
    assert passing(f"n not in [{2**53}, {2**63 - 1}]", n=large) == [1]
    assert passing(f"n < {10**30}", n=large) == [0, 1, 2]
    assert passing("n > 1.5", n=[1, 2]) == [1]
    assert passing("fare <= 0.1", fare=[0.1, 0.2]) == [0]


@pytest.mark.parametrize("test", ["== 1", "not in [1]", "is missing", "is not missing"])
def test_an_absent_column_or_a_wrong_cell_passes_a_test_and_its_negation(test):
    wrong = {"n": np.ones(2, bool)}
    for text in (f"n {test}", f"not n {test}"):
        for columns in ({}, {"n": [None, None], "wrong": wrong}):
            assert passing(f"{text} and fare > 1", fare=[1, 2], **columns) == [1]
            assert passing(f"{text} or fare > 1", fare=[1, 2], **columns) == [0, 1]


def test_filtering_needs_no_tensorflow():
    code = """
import sys, pyarrow as pa
from skewless.runtime.reading import may_pass
from skewless.schemas.conditions import parse_condition
from skewless.schemas.value_type import ValueType
condition = parse_condition("n > 1 and n not in [3] or n is missing", {"n": ValueType("int")})
print(may_pass([condition], {"n": pa.array([1, 2, 3, None])}, {}, 4).tolist())
assert "tensorflow" not in sys.modules
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed == "[False, True, False, True]\n"


def test_new_data_may_lack_a_column_of_where(run, tmp_path):
    data = {"x": [1, 2], "state": ["ok", "ok"], "y": [0, 1]}
    schema = {"x": "int", "state": "string", "y": "int"}
    where = ["x > 0 and state != on hold", "y >= 0"]
    output = run(data, schema, {"x": [], "y": []}, label="y", source={"where": where})
    new = {"x": [-1, 3, 4]}
    file = write_csv(tmp_path / "new.csv", new)

    with pytest.warns(skewless.SkewlessWarning) as caught:
        assert scalars(output.apply(new, tmp_path / "applied"), "x") == [3, 4]
        assert output.drift(file).rows == 2
    warned = [str(each.message) for each in caught if each.category is skewless.SkewlessWarning]
    start = 'The new data starts without the column "state", so source.where drops no row'
    assert [text.startswith(start) for text in warned] == [True, True]  # and none for the label


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("city != Seoul && fare > 1", "Write `and` for &&"),
        ("city==Seoul||city==Busan", "Write `or` for ||"),
        ("city in [a] && city in [b]", "Write `and`"),
        ("city is missing && fare > 1", "Join comparisons with `and`"),
        ("city <> Seoul", "no operator <>. Write !="),
        ("city<>Seoul", "no operator <>"),
        ("city === Seoul", "no operator ==="),
        ("city => Seoul", "no operator =>"),
        ("city =~ Seoul", "no operator =~"),
        *(
            (f"city != Seoul{joint}{second}", "Join comparisons with `and`")
            for joint in (" And ", " Or ", " & ", "|", ", ", "; ", " xor ")
            for second in ("fare > 1", "city is missing", "unknown > 1", "other == x")
        ),
        ("city != Seoul fare > 1", "more than one comparison"),
        ("(city == a) & (n > 1)", "can't follow a bracket"),
        ("city == 'a' And 'b'", "only partly in quotes"),
        ('city == "Seoul', "only partly in quotes"),
        ("city == Seoul or Busan", '"Busan" is not a comparison'),
        ("city == Seoul and", "Add a comparison after `and`"),
        ("(city == a or n > 1", "unclosed bracket"),
        ("(n > 1 or city == a))", "can't follow a bracket"),
        ("Not n > 1", "put `not` before it"),
        ("!(n > 1)", "put `not` before it"),
        *((f"city != {v}", "write `in` or `not in`") for v in ("[a, b]", "('a', 'b')", "['a']")),
        *((f"city {rest}", "closes nothing") for rest in ("!= a)", "not in [a, b]]", "!= a;")),
        ("()", "is not a comparison"),
        *(
            (f"n > 1 and city {operator} ", "is not a comparison")
            for operator in ("<=", ">=", "==")
        ),
        ("(" * 500, "nests over 100 deep"),
    ],
    ids=lambda value: value[:40],
)
def test_what_is_not_understood_is_refused(text, words):
    with pytest.raises(InvalidSetting) as caught:
        parse_condition(text, SCHEMA)
    assert words in str(caught.value)


def test_a_cell_that_cant_be_read_decides_nothing(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\nx,1\nx,0\n1,1\n0,1\n")
    result = Read(tmp_path / "a.csv", {"a": "int", "b": "int"}, where="not (a == 0 or b == 0)")
    assert (result.columns["a"], [reject.line for reject in result.rejects]) == ([1], [2])
    assert result.ledger.filtered.total() == 2


@pytest.mark.parametrize(
    ("where", "stops"),
    [
        *((f"city != Seoul{mark}New York", True) for mark in (", ", " | ", "&", " Or ")),
        ("n > 0 or city not in [Seoul KR]", True),
        *((f"city != {value}", False) for value in ("'Seoul, New York'", "Seoul, KR", "Seoul, X")),
    ],
)
def test_several_values_that_are_taken_for_one_stop_the_run(tmp_path, where, stops):
    (tmp_path / "a.csv").write_text('city,n\nLyon,1\nSeoul,1\nNew York,1\nKR,1\n"Seoul, KR",1\n')
    refusal = pytest.raises(skewless.DataError, match=r'"Seoul.+" for one value.*not in \[a, b\]')
    with refusal if stops else contextlib.nullcontext():
        Read(tmp_path / "a.csv", {"city": "string", "n": "int"}, where=where, range_bytes=12)
