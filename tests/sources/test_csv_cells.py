"""Escapes and lists in the cells of a CSV file."""

import csv
import json
import random

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from support import Read, stored, write_csv

ESCAPED = {"escape": "\\", "trim": False}


def texts(rng, pieces, count):
    return ["".join(rng.choices(pieces, k=rng.randint(1, 6))) for _ in range(count)]


@pytest.mark.parametrize("seed", range(24))
def test_what_pythons_writer_escapes_comes_back(tmp_path, seed):
    rng = random.Random(seed)
    columns = {name: texts(rng, [*'ab\\\\"",\n\r ', "N"], 30) for name in ("s", "t")}
    quoting = [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONE][seed % 3]
    options = {"escapechar": "\\", "doublequote": seed % 2 == 0, "quoting": quoting}
    with open(path := tmp_path / "a.csv", "w", newline="") as file:
        csv.writer(file, **options).writerows([columns, *zip(*columns.values(), strict=True)])
    schema = dict.fromkeys(columns, "optional string")
    result = Read(path, schema, range_bytes=rng.choice([30, 9999]), **ESCAPED)
    assert (result.columns, result.rejects) == (columns, [])


FROM_SPARK = {
    r'"27\" monitor"': '27" monitor',
    r"C:\temp": r"C:\temp",
    r"\\server\share": r"\\server\share",
    "dir\\": "dir\\",
    r'"a,b\\"': "a,b\\",
    r'"q\"\\\"x"': r'q"\"x',
    '"two\nlines"': "two\nlines",
}


@pytest.mark.parametrize("last_line", ["", "\nx,bad"])
def test_spark_escapes_only_inside_quotes(tmp_path, last_line):
    lines = [f"{cell},{n},{cell}" for n, cell in enumerate(FROM_SPARK)]
    (path := tmp_path / "a.csv").write_text("s,n,t\n" + "\n".join(lines) + last_line)
    result = Read(path, {"s": "string", "n": "int", "t": "string"}, escape="\\")
    assert result.columns["s"] == result.columns["t"] == list(FROM_SPARK.values())
    assert [reject.line for reject in result.rejects] == [11] * bool(last_line)


def test_a_missing_value_and_a_last_backslash_escape_nothing(tmp_path):
    (path := tmp_path / "a.tsv").write_text("n\ts\n\\N\ta\\\tb\n1\tc\\")
    result = Read(path, {"n": "optional int", "s": "string"}, quote="", escape="\\")
    assert result.columns == {"n": [None, 1], "s": ["a\tb", "c\\"]}


@pytest.mark.parametrize(
    "spelled",
    [
        repr,
        json.dumps,
        lambda items: json.dumps(items, ensure_ascii=False, separators=(",", ":")),
        lambda items: repr(tuple(items)),
        lambda items: str(np.array(items, object)),
        lambda items: repr(list(np.array(items))),
    ],
    ids=["python", "json", "compact json", "tuple", "numpy", "numpy's scalars"],
)
def test_list_cells(tmp_path, spelled):
    rng = random.Random(0)
    lengths = [rng.choice([0, 1, 2, 3, 30]) for _ in range(200)]
    pieces = [*"aaab'\",[]\\\n é😀", "', '", "NA", "..."]
    columns = {
        "s": [texts(rng, rng.choice([pieces, "ab, "]), n) for n in lengths],
        "n": [[rng.randrange(-(2**62), 2**62) for _ in range(n)] for n in lengths],
        "x": [[rng.randrange(-9999, 9999) / 8 for _ in range(n)] for n in lengths],
        "ok": [[rng.random() < 0.5 for _ in range(n)] for n in lengths],
    }
    path = write_csv(tmp_path / "a.csv", {k: map(spelled, v) for k, v in columns.items()})
    kinds = {"s": "string", "n": "int", "x": "float", "ok": "bool"}
    result = Read(path, {name: f"list of {kind}" for name, kind in kinds.items()}, trim=False)
    assert (result.columns, result.rejects) == (columns, [])


def test_lists_of_lists_that_pandas_read_from_parquet(tmp_path):
    steps = [[[1, 2], [], [3]], [], None, [[4]]]
    pd.DataFrame({"steps": steps, "x": 1.5}).to_parquet(tmp_path / "a.parquet")
    frame = pd.read_parquet(tmp_path / "a.parquet").assign(v=[np.array([1.0, 2.5])] * 4)
    frame.to_csv(tmp_path / "a.csv", sep=";", decimal=",")
    schema = {"steps": "list of list of int", "x": "float", "v": "list of float"}
    expected = {"steps": [step or [] for step in steps], "x": [1.5] * 4, "v": [[1, 2.5]] * 4}
    assert Read(tmp_path / "a.csv", schema).columns == expected


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        (str(np.arange(2000)), "NumPy cut it short"),
        ("1|2", 'use the op split: "|"'),
        ("[1, None]", "has a missing item"),
        *((cell, "is not a list of int") for cell in ("[1,,2]", "[1", "[1] [2]", "[[1]]", "[1-2]")),
        ("[" * 9999 + "]" * 9999, "is not a list of int"),
        ("[__import__('os')]", "is not a list of int"),
    ],
    ids=lambda value: value[:12],
)
def test_a_cell_that_is_no_such_list_is_rejected(tmp_path, cell, words):
    result = Read(write_csv(tmp_path / "a.csv", {"v": [cell, "[7]", "NA"]}), {"v": "list of int"})
    assert (result.columns, words in result.rejects[0].reason) == ({"v": [[7], []]}, True)


def test_a_list_cell_gives_the_same_feature_from_python(run, tmp_path):
    path = write_csv(tmp_path / "a.csv", {"v": ["[1, 2]", "[3]"]})
    output = run(None, {"v": "list of int"}, {"v": []}, source={"path": path})
    assert stored(output)["v"] == output.transform(pd.read_csv(path))["v"] == [[1, 2], [3]]
    assert pq.read_table(tmp_path / "out/sample.parquet")["v"].to_pylist() == [["1", "2"], ["3"]]
