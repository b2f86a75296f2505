"""Side tables: read from any format, carried in the graph, and checked."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import skewless
from support import serve, stored, write_csv

pytestmark = pytest.mark.without_beam

FILMS = {
    "film id": [30, 10, 20],
    "studio": ["Toho", "MGM", None],
    "budget": [3.0, 1.0, None],
    "is_new": [True, False, None],
    "views": [2**60 + 1, 0, None],
    "tags": [["a", "b"], [], ["b"]],
}
ROWS = {
    "film": [10, 20, 30, 99, None, 99, 10],
    "seen": [[30, 99, 10], [], [20], [], [10], [], []],
    "part": ["train"] * 5 + ["eval"] * 2,
}
FEATURES = {
    "studio": {"from": "film.studio", "ops": ["vocabulary"]},
    "budget": {"from": "film.budget", "ops": ["z_score"]},
    "is_new": {"from": "film.is_new", "ops": ["one_hot"]},
    "views": {"expr": "coalesce(film.views, -1)"},
    "tags": {"from": "film.tags"},
    "country": {"from": "studio.country", "ops": [{"fill_missing": "?"}]},
    "seen_budgets": {"from": "past.budget", "ops": [{"fill_missing": -1}]},
    "seen_tags": {"from": "past.tags"},
}


def job_in(folder, films=FILMS):
    pq.write_table(pa.table(films), folder / "films.parquet")
    (folder / "studios.csv").write_text(
        "name;country;old\n Toho ;Japan;no\nToho;?;yes\nMGM;USA;no\n"
    )
    schema = {"studio": "optional string", "budget": "optional float", "is_new": "optional bool"}
    schema |= {"views": "optional int", "tags": "list of string"}
    table = {"path": str(folder / "films.parquet"), "key": "film id", "schema": schema}
    studios = {"path": str(folder / "studios.csv"), "key": "name", "from": "film.studio"}
    return {
        "schema": {"film": "optional int", "seen": "list of int"},
        "lookups": {
            "studio": studios
            | {"schema": {"country": "string", "old": "bool"}, "where": "old == false"},
            "film": table | {"from": "film"},
            "past": table | {"from": "seen"},
        },
        "splits": {"column": "part"},
        "features": FEATURES,
    }


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    """Its tables are deleted."""
    tables = tmp_path_factory.mktemp("tables")
    output = skewless.run(job_in(tables), data=ROWS, output=tmp_path_factory.mktemp("a") / "out")
    shutil.rmtree(tables)
    return output


def test_a_known_key_gives_its_row_and_any_other_gives_missing_values(output):
    records = stored(output)
    assert records["studio"] == [[1], [2], [0], [2], [2]]
    assert records["budget"] == [[-1], [0], [1], [0], [0]]
    assert records["is_new"] == [[1, 0], [0, 0], [0, 1], [0, 0], [0, 0]]
    assert records["views"] == [[0], [-1], [2**60 + 1], [-1], [-1]]
    assert records["tags"] == [[], [b"b"], [b"a", b"b"], [], []]
    assert records["country"] == [[b"USA"], [b"?"], [b"Japan"], [b"?"], [b"?"]]
    assert records["seen_budgets"] == [[3, -1, 1], [], [-1], [], [1]]
    assert output.transform(ROWS)["seen_tags"][:3] == [[[b"a", b"b"], [], []], [], [[b"b"]]]
    assert output.decode("studio", [0, 1]).tolist() == ["Toho", "MGM"]
    assert output.decode("budget", [1.0]).tolist() == [3]


def test_an_expr_joins_two_columns_into_a_key(run, tmp_path):
    path = write_csv(tmp_path / "t.csv", {"place": ["a/x", "b/x"], "v": [1, 2]})
    lookups = {"t": {"path": path, "key": "place", "from": "at", "schema": {"v": "int"}}}
    features = {"at": {"expr": "city + '/' + street"}, "v": {"expr": "coalesce(t.v, -1)"}}
    rows = {"city": ["b", "a", "a"], "street": ["x", "x", "y"]}
    made = run(rows, dict.fromkeys(rows, "string"), features, lookups=lookups)
    assert stored(made)["v"] == [[2], [1], [-1]]


def test_a_key_matches_whichever_side_lost_its_leading_zeros(run, tmp_path):
    tables = {
        "ints": [0, 1, 1001],
        "floats": [0.0, 1.0, 1001.0],
        "bare": ["0", "1", "1001", "A"],
        "padded": ["000", "001", "01001", "0A"],
        "pandas": ["0.0", "1.0", "1001.0"],
        "codes": ["1", "1.5", "1001"],
        "both": ["00", "1", "01", "01001", "001001"],
    }
    texts = ["0", "00", "1", "01", "001", "1001", "01001", "A", "0A", "10", "-01", "1001.0"]
    numbers = [0, 1, 1001, 10]

    def row_of(key, table):
        def digits(text):
            return text if "1.5" in table else text.removesuffix(".0")

        keys = [each if isinstance(each, str) else str(int(each)) for each in table]
        numbers = [int(digits(k)) if digits(k).isdigit() else k for k in (*keys, key)]
        same = [row for row, number in enumerate(numbers[:-1]) if number == numbers[-1]]
        return keys.index(key) if key in keys else same[0] if len(same) == 1 else -1

    lookups, expected = {}, {}
    for name, keys in tables.items():
        pq.write_table(pa.table({"k": keys, "v": range(len(keys))}), tmp_path / f"{name}.parquet")
        table = {"path": str(tmp_path / f"{name}.parquet"), "key": "k"}
        for column, given in [("texts", texts), ("numbers", numbers)][
            : 1 + (name in ("padded", "both"))
        ]:
            schema = {"k": "int" if name == "ints" else "string", "v": "int"}
            lookups[f"{name}_{column}"] = table | {"from": column, "schema": schema}
            expected[f"{name}_{column}"] = [[row_of(str(key), keys) for key in given]]
    features = {name: {"from": f"{name}.v", "ops": [{"fill_missing": -1}]} for name in lookups}
    rows = {"texts": [texts], "numbers": [numbers]}
    schema = {"texts": "list of string", "numbers": "list of int"}
    output = run(rows, schema, features, lookups=lookups)
    assert stored(output) == expected
    counts = json.loads(Path(output.path, "statistics.json").read_text())["lookups"]["train"]
    assert all(counts[name]["unknown"] == found.count(-1) for name, (found,) in expected.items())
    output.export(None, tmp_path / "export")
    served = serve(tmp_path / "export", **rows)
    assert {name: served[name].tolist() for name in expected} == expected


def test_each_part_of_a_joined_key_may_have_lost_its_zeros(run, tmp_path):
    keys = ["06_037", "36_101", "10_00", "6_370"]
    table = write_csv(tmp_path / "t.csv", {"k": keys, "v": range(4)})
    lookups = {"t": {"path": table, "key": "k", "from": "both", "schema": {"v": "int"}}}
    features = {
        "both": {"expr": 'a + "_" + b'},
        "v": {"from": "t.v", "ops": [{"fill_missing": -1}]},
    }
    data = {"a": ["6", "036", "10", "06", "1", "63"], "b": ["37", "101", "0", "370", "0", "7"]}
    output = run(data, {"a": "string", "b": "string"}, features, lookups=lookups)
    assert stored(output)["v"] == [[0], [1], [2], [3], [-1], [-1]]


def test_a_request_sends_only_the_key(output, tmp_path):
    output.export(None, tmp_path / "export")
    served = serve(tmp_path / "export", film=[30, np.nan], seen=[[10], [np.nan]])
    assert (served["country"].tolist(), served["budget"].tolist()) == ([b"Japan", b"?"], [1, 0])
    assert "serve_examples, in a Session: features match" in output.verify(tmp_path / "export")[-1]


def test_it_is_exported_under_a_strategy_that_mirrors_its_variables(run, tmp_path):
    table = write_csv(tmp_path / "side.csv", {"n": [1, 2], "v": [3, 4]})
    lookups = {"side": {"path": table, "key": "n", "schema": {"v": "int"}}}
    features = {"v": {"from": "side.v", "ops": [{"fill_missing": 0}]}}
    output = run({"n": [1]}, {"n": "int"}, features, lookups=lookups)
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        output.export(None, tmp_path / "export")
    assert serve(tmp_path / "export", n=[2, 5])["v"].tolist() == [4, 0]


def test_transform_asks_only_for_the_columns_of_the_features_that_it_is_given(output):
    made = output.transform({"film": [30]}, features=["country", "budget"])
    assert {name: x.tolist() for name, x in made.items()} == {"country": [b"Japan"], "budget": [1]}
    with pytest.raises(skewless.DataError, match='"seen"'):
        output.transform({"film": [30]}, features=["seen_tags"])
    with pytest.raises(skewless.JobError, match='Did you mean "budget"'):
        output.transform({"film": [30]}, features=["budgte"])


def test_unknown_keys_are_counted_reported_and_warned_of_also_in_new_data(output, tmp_path):
    counts = json.loads(Path(output.path, "statistics.json").read_text())["lookups"]
    assert counts["train"] == {
        "studio": {"total": 2, "unknown": 0},
        "film": {"total": 4, "unknown": 1},
        "past": {"total": 5, "unknown": 1},
    }
    row = '<bdi>film</bdi><td>25.0% <span class="fine">of 4</span><td>50.0% '
    assert row in Path(output.path, "report.html").read_text()
    applied = output.apply({"film": [1, 2, 3, 10], "seen": [[]] * 4}, tmp_path / "new")
    warned = [text for text in applied.manifest.warnings if text.startswith("Lookup")]
    assert [text.partition(",")[0] for text in warned] == [
        'Lookup "film" lacks 75% of the keys in the new data'
    ]


def test_a_newer_table_is_another_fit_that_keeps_the_ids(output, tmp_path):
    films = FILMS | {"studio": ["Toho", "MGM", "Ufa"]}
    newer = skewless.run(job_in(tmp_path, films), data=ROWS, output=tmp_path / "out", extend=output)
    assert newer.vocabulary("studio") == ["Toho", "MGM", "Ufa"]
    assert newer.fit_id != output.fit_id
    assert newer.manifest.earlier_fits == {output.fit_id: ()}


@pytest.mark.parametrize(
    ("keys", "limits", "words"),
    [
        (
            [7, 8, "007"],
            {},
            r't\.csv:4: lookup "t" has the key "7" twice; it is also at .*t\.csv:2.*zeros',
        ),
        ([7, "x"], {}, r't\.csv:3: column "k": "x" is not an int.*lookup "t" has 1 bad row of 2'),
        ([], {}, 'lookup "t" has no rows'),
        (range(9), {"lookup_bytes": 20}, "over 20 bytes in its files.*raise limits.lookup_bytes"),
        (range(9), {"lookup_bytes": 100}, "over 100 bytes in memory"),
    ],
)
def test_a_bad_table_stops_the_run(run, tmp_path, keys, limits, words):
    path = write_csv(tmp_path / "t.csv", {"k": keys, "v": [1] * len(keys)})
    lookups = {"t": {"path": path, "key": "k", "schema": {"v": "int"}}}
    with pytest.raises(skewless.DataError, match=words):
        run({"k": [7]}, {"k": "int"}, {"t.v": ["z_score"]}, lookups=lookups, limits=limits)
    assert not (tmp_path / "out").exists()
