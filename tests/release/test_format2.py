"""Every output of format 2 opens, whole. The expected values follow from the rows beside it.

Each slow step runs on the one output that asks the most of it.
"""

import csv
import json
import shutil
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import apache_beam as beam
import keras
import numpy as np
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.util import assert_that
from release.outputs import by_name, folder_of, opened, rows_of, train_batch

import skewless
from skewless.cli.main import main
from support import example, scalars, serve

EXPORT = folder_of("visits") / "export"


def train_rows(name):
    lines = rows_of(name).read_text().splitlines()
    if rows_of(name).suffix == ".jsonl":
        return [json.loads(line, parse_float=str) for line in lines]  # 1.50 keeps its 0
    return [row for row in csv.DictReader(lines) if row.get("part") != "eval"]


def hour_in_chicago(time):
    return datetime.fromisoformat(time).astimezone(ZoneInfo("America/Chicago")).hour


def smoothed_rate(company, rows):
    tips = [row["tipped"] == "true" for row in rows]
    own = [tip for tip, row in zip(tips, rows, strict=True) if row["company"] == company]
    return (sum(own) + 2 * np.mean(tips)) / (len(own) + 2)


def rates_out_of_fold(rows):
    """A hash chose the folds, and the sample records them."""
    sample = pq.read_table(folder_of("trips") / "output/sample.parquet").to_pylist()
    fold = {row["trip"]: row["$fold"] % 2 for row in sample}
    return [
        smoothed_rate(row["company"], [r for r in rows if fold[r["trip"]] != fold[row["trip"]]])
        for row in rows
    ]


TRIPS = train_rows("trips")
SERVED = {
    "trips": {
        "hour": [hour_in_chicago(row["start"]) for row in TRIPS],
        "borough": [0, 1, 0, 0, 0, 2],
        "income": [5, 2, 5, -1, 5, -1],
        "rate": [smoothed_rate(row["company"], TRIPS) for row in TRIPS],
        "fare": [-1, 1, -1, 1, -1, 1],
        "tipped": [1, 1, 1, 0, 1, 0],
        "tipped$weight": [6 / (2 * rows_of_class) for rows_of_class in (4, 4, 4, 2, 4, 2)],
    },
    "visits": {
        "item": [1, 2, 1],
        "earlier": [[2, 1], [], [3, 1, 2]],
        "price": [0, 0.5, 1],
        "bought": [1, 0, 1],
        "trust": [1, 0.5, 2],
    },
    "own_code": {
        "share": [20, 40, 100],
        "x_scaled": [[0], [0.25], [1]],
        "word_id": [[0], [1], [0]],
    },
    "numbers": {"size": [0, 1, 0, 2, 1, 0, 3]},
}
STORED = SERVED | {"trips": SERVED["trips"] | {"rate": rates_out_of_fold(TRIPS)}}
KEYS = {
    "trips": {"trip": ["t1", "t2", "t3", "t4", "t5", "t6"]},
    "visits": {"user": ["u1", "u2", "u3"]},
}
PADDED = {"visits": {"earlier": [[2, 1, 0], [0, 0, 0], [3, 1, 2]]}}
NAMES = list(SERVED)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """Each output with no job, rows, lookup table, plug-in or module beside it."""
    home = tmp_path_factory.mktemp("alone")
    return {n: skewless.load(shutil.copytree(folder_of(n) / "output", home / n)) for n in NAMES}


def assert_holds(got, expected):
    for feature, rows in expected.items():
        rows = [pytest.approx(row, abs=1e-6) for row in rows]
        assert [np.asarray(row).tolist() for row in got[feature]] == rows, feature


@pytest.mark.parametrize("name", NAMES)
def test_it_opens_verifies_and_is_shown(name, alone, capsys):
    output = alone[name]
    assert output.manifest.format_version == 2
    assert any("match the records" in line for line in output.verify())
    assert main(["inspect", output.path]) == 0
    shown = capsys.readouterr().out
    assert [feature for feature in SERVED[name] if feature not in shown] == []


@pytest.mark.parametrize("name", NAMES)
def test_every_loader_reads_its_records(name, alone):
    output = alone[name]
    for batch in train_batch(output), by_name(output, next(iter(output.batches(shuffle=False)))):
        assert batch.keys() == STORED[name].keys()
        assert_holds(batch, STORED[name] | PADDED.get(name, {}))
    table, expected = output.to_arrow().to_pydict(), STORED[name] | KEYS.get(name, {})
    assert table.keys() == expected.keys()
    assert_holds(table, expected)


def test_its_other_split_has_rates_from_all_folds(alone):
    assert alone["trips"].splits == {"train": 6, "eval": 1}
    expected = {"trip": ["t7"], "hour": [7], "fare": [2], "rate": [smoothed_rate("Red", TRIPS)]}
    assert_holds(alone["trips"].to_pandas("eval"), expected)


@pytest.mark.parametrize("name", NAMES)
def test_it_transforms_its_own_rows(name, alone):
    assert_holds(alone[name].transform(train_rows(name)), SERVED[name])


def test_it_transforms_what_train_never_had(alone):
    """Area 4 is only in the lookup's table."""
    row = {"start": "2031-07-01T12:00:00Z", "area": 4, "company": "Green", "fare": 14}
    expected = {"hour": [7], "borough": [2], "income": [7], "rate": [4 / 6], "fare": [0]}
    assert_holds(alone["trips"].transform([row]), expected)


def test_it_decodes(alone):
    trips, visits = alone["trips"], alone["visits"]
    assert trips.decode("borough", [1, 0, 2]).tolist() == ["South", "North", None]
    assert trips.decode("fare", [1, -1], keys=["Blue", "Red"]).tolist() == [30, 1]
    assert visits.decode("item", [0, 1, 3, 4]).tolist() == [None, "tea", "oil", None]
    assert visits.decode("price", [0.5]).tolist() == [6]
    assert alone["own_code"].decode("word_id", [1, 0]).tolist() == ["b", "a"]


def test_it_gives_its_fitted_values(alone):
    trips, visits = alone["trips"], alone["visits"]
    assert trips.fitted("fare")["z_score"]["mean"] == 14
    assert trips.fitted("fare")["z_score"]["per"]["Blue"]["mean"] == 20
    by_fold = trips.fitted("rate")["target_encode"]["per"]["Blue"]["by_fold"]
    assert np.reshape(by_fold, (2, 2)).sum(axis=0).tolist() == [4, 3]  # rows, and tips
    assert visits.vocabulary("item") == visits.vocabulary("earlier") == ["tea", "jam", "oil"]
    assert visits.cardinality("item") == visits.cardinality("earlier") == 5
    assert alone["own_code"].fitted("share") == {"share_of_largest": {"largest": 5}}


def test_only_decode_needs_its_plugin(alone):
    with pytest.raises(skewless.JobError, match="plugins"):
        alone["own_code"].decode("share", [40])
    plugins = [folder_of("own_code") / "plugin.py"]
    output = skewless.load(alone["own_code"].path, plugins=plugins)
    assert output.decode("share", [40]).tolist() == [2]


def test_json_numbers_keep_their_ids_in_a_string_column(alone, tmp_path):
    output = alone["numbers"]
    assert output.vocabulary("size") == ["5.0", "1.50", "5", "1.5"]
    assert output.transform({"size": [5.0]})["size"].tolist() == [0]
    assert output.transform([{"size": 5.0}, {"size": 5}])["size"].tolist() == [0, 2]
    # With no int among them, a reader may take the column for floats.
    (tmp_path / "floats.jsonl").write_text('{"size": 1.50}\n{"size": 5.0}\n')
    (tmp_path / "own.jsonl").write_bytes(rows_of("numbers").read_bytes())
    applied = output.apply([tmp_path / "floats.jsonl", tmp_path / "own.jsonl"], tmp_path / "out")
    assert scalars(applied, "size") == [1, 0, *STORED["numbers"]["size"]]


def test_it_is_applied(alone, tmp_path):
    applied = alone["trips"].apply(TRIPS, tmp_path / "out")
    table = pq.read_table(Path(applied.path, "train")).to_pydict()
    expected = SERVED["trips"] | KEYS["trips"]
    assert_holds(table, {name.replace("$", "_"): rows for name, rows in expected.items()})
    assert applied.fit_id == alone["trips"].fit_id


def test_it_measures_drift(alone):
    """Train's x ends at 5, and its words are a and b."""
    drift = alone["own_code"].drift({"x": [1, 2, 5, 9], "word": ["a", "b", "y", "z"]})
    assert drift.rows == 4
    assert (drift.columns["x"].out_of_range, drift.columns["word"].oov_rate) == (0.25, 0.5)


def test_it_is_extended(tmp_path):
    row = {"user": "u", "item": "oil", "earlier": ["egg"], "price": 1, "bought": True, "trust": 1}
    job, earlier = folder_of("visits") / "job.yaml", opened("visits")
    extended = skewless.run(job, data=[row], output=tmp_path / "out", extend=earlier)
    assert extended.vocabulary("item") == ["tea", "jam", "oil", "egg"]
    assert (scalars(extended, "item"), scalars(extended, "earlier")) == ([3], [4])
    assert list(extended.manifest.extended["item"]["new_ids"]) == [4, 5]
    assert earlier.fit_id in extended.manifest.earlier_fits


def test_it_is_exported(alone, tmp_path):
    output = alone["trips"]
    inputs = output.keras_inputs()
    total = sum(keras.ops.cast(x, "float32") for x in inputs.values())
    output.export(keras.Model(inputs, total[:, None]), tmp_path / "export")
    assert any("serve_text" in line for line in output.verify(tmp_path / "export"))
    got = skewless.load_export(tmp_path / "export").predict(TRIPS)["predictions"]
    features = [SERVED["trips"][name] for name in ("hour", "borough", "income", "rate", "fare")]
    np.testing.assert_allclose(got.ravel(), np.sum(features, axis=0), rtol=1e-6)


def test_it_is_applied_in_a_beam_pipeline(alone):
    def check(rows):
        rows = sorted(rows, key=lambda row: row["trip"])
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        assert_holds(columns, SERVED["trips"] | KEYS["trips"])

    with beam.Pipeline("FnApiRunner") as pipeline:
        assert_that(pipeline | beam.Create(TRIPS) | skewless.beam.Apply(alone["trips"]), check)


def test_its_export_verifies_and_serves(alone):
    """The model is 100 x the item's id, plus the earlier items' ids, plus the scaled price."""
    assert any("serve_text" in line for line in alone["visits"].verify(EXPORT))
    text = {"item": ["jam"], "earlier": [["oil", "tea", ""]]}
    message = example(item=[b"jam"], earlier=[b"oil", b"tea"], price=[4.0])
    for got in (
        serve(EXPORT, price=[4], **text),
        serve(EXPORT, "serve_text", price=["4"], **text),
        serve(EXPORT, "serve_examples", examples=[message]),
    ):
        assert got["predictions"].tolist() == [[200 + 3 + 1 + 0.25]]


def test_its_export_loads_and_predicts(alone, tmp_path):
    export, expected = skewless.load_export(EXPORT), [103, 200.5, 107]
    assert export.fit_id == alone["visits"].fit_id
    assert export.columns == {"item": "string", "earlier": "list of string", "price": "float"}
    assert export.predict(train_rows("visits"))["predictions"].ravel().tolist() == expected
    written = export.predict_files(rows_of("visits"), tmp_path / "out")
    assert (written.rows, written.errors, len(written.paths)) == (3, 0, 1)
    table = pq.read_table(tmp_path / "out").to_pydict()
    assert table == KEYS["visits"] | {"predictions": expected, "error": [None] * 3}
