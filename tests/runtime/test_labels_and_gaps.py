"""No label is made up, and train holds no value that nobody gave or chose."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import skewless
from support import example, rejects, scalars, stored, write_csv

LENIENT = {"max_rejects": 1}
ROWS = {"x": [1.0, 2.0, 3.0, 4.0, 8.0], "y": [10, None, 30, None, 50], "z": [1, -1, 0, -5, 3]}
SCHEMA = {"x": "float", "y": "optional float", "z": "int"}


def z_scores(values):
    return (np.array(values) - np.mean(values)) / np.std(values)


def test_a_row_whose_label_is_missing_at_any_step_is_rejected_and_fits_nothing(run):
    features = {
        "x": ["z_score"],
        "plain": {"from": "y"},
        "scaled": {"from": "y", "ops": ["z_score"]},
        "buckets": {"from": "y", "ops": [{"bucketize": 2}]},
    }
    output = run(ROWS, SCHEMA, features, label=list(features)[1:], source=LENIENT)
    assert [reject["line"] for reject in rejects(output)] == [2, 4]
    assert output.manifest.rejects == {"missing label": 2}
    assert scalars(output, "plain") == [10, 30, 50]
    np.testing.assert_allclose(scalars(output, "scaled"), z_scores([10, 30, 50]), 1e-6)
    np.testing.assert_allclose(scalars(output, "x"), z_scores([1, 3, 8]), 1e-6)
    assert output.cardinality("buckets") == 2
    with pytest.raises(skewless.DataError, match=r'Row 1: column "y": "\w+" has no value'):
        output.transform({"x": [1, 1], "y": [5, None]})


@pytest.mark.parametrize(
    ("chain", "lines"),
    [
        ({"from": "z", "ops": ["log1p", "z_score"]}, [2, 4]),
        ({"from": "z", "ops": [{"impute": "mean"}, "log1p"]}, [2, 4]),  # only the graph can tell
        ({"from": "y", "ops": [{"fill_missing": 0}]}, [2, 4]),
        ({"expr": "x / z", "ops": ["min_max"]}, [3]),
        ({"expr": "2 * filled"}, [2, 4]),
        ({"expr": "coalesce(y, 0)"}, []),
    ],
)
def test_a_label_and_a_weight_are_never_filled_in(run, chain, lines):
    features = {"x": [], "filled": {"from": "y", "ops": [{"impute": "mean"}]}, "own": chain}
    is_weight = chain.get("from") == "y"
    roles = {"label": "x", "weight": "own"} if is_weight else {"label": "own"}
    output = run(ROWS, SCHEMA, features, source=LENIENT, **roles)
    assert [reject["line"] for reject in rejects(output)] == lines


def test_nor_is_a_label_of_text_or_of_lists(run, tmp_path):
    table = write_csv(tmp_path / "t.csv", {"k": [1, 2], "tags": ['["a"]', "[]"]})
    data = {"k": [1, 2, 3, 1, 1], "s": ["a", "a", "a", " ", "a"], "v": [[1.0]] * 4 + [None]}
    features = {
        "k": [],
        "tags": {"from": "t.tags", "ops": ["vocabulary", "multi_hot"]},
        "s": ["strip", "vocabulary"],
        "v": [{"pad": 2}],
    }
    schema = {"k": "int", "s": "string", "v": "list of float"}
    lookups = {"t": {"path": table, "key": "k", "schema": {"tags": "list of string"}}}
    output = run(data, schema, features, label=["tags", "s", "v"], lookups=lookups, source=LENIENT)
    assert [reject["line"] for reject in rejects(output)] == [3, 4, 5]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_a_missing_list_is_no_label_but_an_empty_one_is(run, tmp_path, suffix):
    tags, path = [["a"], None, [], ["b", "a"]], tmp_path / f"a.{suffix}"
    frame = pd.DataFrame({"tags": tags, "seen": tags, "n": range(4)})
    writers = {"jsonl": lambda p: frame.to_json(p, orient="records", lines=True)}
    writers |= {"parquet": frame.to_parquet, "csv": lambda p: frame.to_csv(p, index=False)}
    writers[suffix](path)
    schema = {"tags": "list of string", "seen": "list of string", "n": "int"}
    features = {"tags": ["vocabulary", "multi_hot"], "seen": ["vocabulary", "multi_hot"]}
    output = run(None, schema, features, label="tags", source=LENIENT | {"path": str(path)})
    assert stored(output)["tags"] == [[1, 0], [0, 0], [1, 1]]
    assert output.apply(str(path), tmp_path / "new").manifest.rows.rejected == 1
    with pytest.raises(skewless.DataError, match='Row 1: column "tags"'):
        output.transform(frame)
    assert list(output.transform(frame[["seen"]])) == ["seen"]


def test_a_record_without_the_labels_list_has_an_empty_one(run, tmp_path):
    with tf.io.TFRecordWriter(path := str(tmp_path / "a.tfrecord")) as writer:
        writer.write(example(n=[1]))
    schema, features = {"n": "int", "tags": "list of int"}, {"n": [], "tags": []}
    assert run(None, schema, features, label="tags", source={"path": path}).splits == {"train": 1}


def test_blank_text_is_no_label_unless_an_expr_says_so(run):
    data, schema = {"s": ["a|b", None, "\u00a0", "a"], "n": [1, 2, 3, 4]}, {"s": "optional string"}
    ops = [{"split": "|"}, "vocabulary", "multi_hot"]
    schema, more = schema | {"n": "int"}, {"label": "y", "source": LENIENT}
    output = run(data, schema, {"n": [], "y": {"from": "s", "ops": ops}}, **more)
    assert [reject["line"] for reject in rejects(output)] == [2, 3]
    features = {"n": [], "y": {"expr": 'coalesce(s, "")', "ops": ops}}
    output = run(data | {"s": ["a|b", None, None, "a"]}, schema, features, name="chosen", **more)
    assert stored(output)["y"] == [[1, 1], [0, 0], [0, 0], [1, 0]]


def test_a_label_outside_the_domain_of_log1p_names_it(run):
    with pytest.raises(skewless.DataError, match="log1p has none for -1 or less"):
        run(ROWS, SCHEMA, {"x": [], "z": ["log1p"]}, label="z")


@pytest.mark.parametrize(
    ("chain", "line", "fix"),
    [
        ({"from": "z", "ops": ["log1p", "z_score"]}, 3, "clip"),
        ({"from": "z", "ops": [{"fill_missing": 0}, "log1p", {"bucketize": 2}]}, 3, "clip"),
        ({"from": ["x", "z"], "ops": ["log1p", "concat"]}, 3, "clip"),
        ({"from": "x", "ops": ["z_score", "log1p"]}, 2, "clip"),
        ({"expr": "x / z", "ops": [{"clip": {"max": 5}}]}, 4, "fill_missing"),
        ({"expr": "1 // z"}, 4, "fill_missing"),
        ({"expr": "log(x - 1)", "ops": ["z_score"]}, 2, "fill_missing"),
        ({"expr": "coalesce(y, 0) + sqrt(z)", "ops": ["min_max"]}, 3, "fill_missing"),
    ],
)
def test_a_gap_in_train_stops_the_run(tmp_path, chain, line, fix):
    job = {"source": {"path": write_csv(tmp_path / "a.csv", ROWS)}, "schema": SCHEMA}
    with pytest.raises(skewless.DataError, match=rf'a.csv:{line}: .* "own" has no value.*{fix}'):
        skewless.run(job | {"features": {"own": chain}}, output=tmp_path / "out")


def test_a_chain_may_clip_or_fill_and_a_gap_outside_train_is_as_in_serving(run, tmp_path):
    features = {
        "clipped": {"from": "z", "ops": [{"clip": {"min": 0}}, "log1p"]},
        "filled": {"from": "z", "ops": ["log1p", {"clip": {"max": 9}}, {"fill_missing": -1}]},
        "scaled": {"expr": "x / z", "ops": ["z_score"]},
        "optional": {"from": "y", "ops": ["log1p", "z_score"]},
        "optional_log": {"expr": "log(y)", "ops": ["z_score"]},
        "own_bucket": {"expr": "log(z)", "ops": [{"bucketize": 2}]},
        "bare": {"expr": "1 / x"},
    }
    output = run(ROWS, SCHEMA, features)
    assert output.manifest.warnings == ()
    np.testing.assert_allclose(scalars(output, "clipped"), np.log([2, 1, 1, 1, 4]), 1e-6)
    np.testing.assert_allclose(scalars(output, "filled"), [np.log(2), -1, 0, -1, np.log(4)], 1e-6)
    new = output.apply({"x": [2, 0, 0], "y": [1, 1, 1], "z": [1, 1, 1]}, tmp_path / "new")
    assert scalars(new, "bare") == [0.5, 0, 0]
    assert ':2: this is one of 2 rows in which feature "bare" has' in new.manifest.warnings[0]


@pytest.mark.parametrize(
    ("weight", "message"),
    [("x - 2.5", r':1: weight "w" is -1.5.*clip'), ("0 * x", '"w" is 0 in every row of train')],
)
def test_a_weight_that_cannot_train_stops_the_run(run, weight, message):
    with pytest.raises(skewless.DataError, match=message):
        run(ROWS, SCHEMA, {"x": [], "z": [], "w": {"expr": weight}}, label="z", weight="w")


@pytest.mark.parametrize("format", ["tfrecord", "parquet"])
def test_a_missing_key_has_no_value(run, format):
    keys = {"id": [0, None, 2**60 + 1], "name": [None, "b", "c"], "amount": [0.5, 0.0, None]}
    schema = {"id": "optional int", "name": "optional string", "amount": "optional float"}
    data, schema = keys | {"x": [1, 2, 3]}, schema | {"x": "int"}
    output = run(data, schema, {"x": []}, {"format": format}, keys=list(keys))
    assert output.to_arrow(features=list(keys)).to_pydict() == keys
    assert output.to_pandas(features=["id"])["id"][2] == np.int64(2**60 + 1)
    assert output.to_pandas(features=["id"])["id"].dtype == "Int64"
    assert output.verify()
    for read in (output.dataset, output.batches):
        batch = next(iter(read("train", 3, features=["id", "name"], shuffle=False)))
        assert np.asarray(batch["id"]).tolist() == [0, 0, 2**60 + 1]
    if format == "tfrecord":  # as protobuf reads them
        assert (scalars(output, "id"), scalars(output, "name")) == ([0, 2**60 + 1], [b"b", b"c"])
