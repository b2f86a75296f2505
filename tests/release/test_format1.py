"""Every output of format 1 opens, whole. The expected values follow from the rows beside it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from release.outputs import opened, rows_of, train_batch

import skewless
from skewless.cli.main import main
from support import scalars, serve, shard_records, small_model

FIXTURES = Path(__file__).parent / "format1"
PIXELS = np.array([[10, 20, 30], [110, 220, 130]])
EXPECTED = {
    "text": {"x": [-1, 0, 1], "words": [[1, 2], [0, 0], [1, 0]], "kind": [0, 1, 0]},
    "keyed": {
        "city": [0, 0, 1, 1],
        "city_again": [0, 0, 1, 1],
        "note": [1, 0, 0, 0],
        "fare": [-1, 1, -1, 1],
        "fare_bucket": [0, 1, 0, 1],
        "kind": [[1, 0], [0, 1], [1, 0], [1, 0]],
    },
    "applied": {"city": [1, 0], "fare": [0, 1], "fare_bucket": [0, 1]},
    "sequences": {
        "n": [0, 0.25, 1],
        "tags": [[1, 2], [0, 0], [1, 0]],
        "all_tags": [[0, 1, 0], [], [0]],
        "visits": [[[0, 2], [], [0]], [], [[1]]],
    },
    "function": {"x_scaled": [[0], [0.25], [1]], "word_id": [[0], [1], [0]], "kind": [0, 1, 0]},
}
DECODED = {
    "text": ("kind", ["cat", "dog", "cat"]),
    "keyed": ("note", ["two\nlines", "plain", "plain", "plain"]),
    "applied": ("city", ["Lagos", "Seoul"]),
    "sequences": ("visits", [[[7, 8], [], [7]], [], [[9]]]),
    "function": ("word", ["a", "b", "a"]),
}
NAMES = [*EXPECTED, "images"]


def messages(output):
    """By protobuf alone. A SequenceExample's context is an Example."""
    shards = [shard for split in output.manifest.splits.values() for shard in split.shards]
    records = [r for shard in shards for r in shard_records(Path(output.path, shard.path))]
    return [tf.train.SequenceExample.FromString(record) for record in records]


@pytest.mark.parametrize("name", NAMES)
def test_it_opens_verifies_and_is_shown(name, capsys):
    output = opened(name)
    assert output.manifest.format_version == 1
    assert "match the records" in output.verify()[-1]
    assert main(["inspect", output.path]) == 0
    assert ", first tokens [" in capsys.readouterr().out


@pytest.mark.parametrize("name", EXPECTED)
def test_it_loads_and_decodes(name):
    output = opened(name)
    batch = train_batch(output)
    for feature, expected in EXPECTED[name].items():
        got = batch[feature]
        assert (got.to_list() if hasattr(got, "to_list") else got.numpy().tolist()) == expected
    feature, tokens = DECODED[name]
    assert list(output.decode(feature, batch[feature])) == tokens


def test_its_images_load_and_its_labels_decode():
    output = opened("images")
    batch = train_batch(output)
    order = np.argsort(output.decode("label", batch["label"]))  # dark, then light
    assert sorted(output.vocabulary("label")) == ["dark", "light"]
    assert batch["image"].shape == (2, 2, 3, 3)
    assert batch["image"].numpy()[order, 0, 0].tolist() == PIXELS.tolist()
    np.testing.assert_allclose(batch["small"].numpy()[order, 0, 0], [[-1] * 3, [1] * 3], atol=1e-6)


def test_its_statistics_per_key_decode():
    output = opened("keyed")
    assert output.decode("fare", [1, -1], keys=["Seoul", "Lagos"]).tolist() == [3, 10]
    assert output.fitted("fare")["z_score"]["per"]["Lagos"]["mean"] == 20
    with pytest.raises(skewless.JobError, match="comes from the preprocessing_fn"):
        opened("function").decode("x_scaled", [0.5])


@pytest.mark.parametrize("name", NAMES)
def test_applied_to_its_own_rows_it_gives_its_own_records(name, tmp_path):
    output = opened(name)
    source = {"max_rejects": 0.2}
    applied = output.apply(rows_of(name), tmp_path / "out", source=source)
    assert messages(applied) == messages(output)
    assert applied.verify()
    assert output.drift(rows_of(name), source=source).drifted == []


def test_a_where_that_is_refused_can_be_replaced(tmp_path):
    folder = shutil.copytree(FIXTURES / "keyed" / "output", tmp_path / "old")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["job"]["source"]["where"] = "city != Lyon && fare > 1"
    (folder / "manifest.json").write_text(json.dumps(manifest))
    output, rows, source = skewless.load(folder), rows_of("keyed"), {"where": "city != Lyon"}
    assert "match the records" in output.verify()[-1]
    with pytest.raises(skewless.SkewlessError, match="Write `and` for &&"):
        output.apply(rows, tmp_path / "out")
    assert messages(output.apply(rows, tmp_path / "out", source=source)) == messages(output)
    assert output.drift(rows, source=source).drifted == []


def test_apply_rejects_a_label_that_it_never_saw(tmp_path):
    data = {"city": ["Seoul"] * 2, "note": ["plain"] * 2, "fare": [1, 2], "kind": ["DOG", "emu"]}
    applied = opened("keyed").apply(data, tmp_path / "out", source={"max_rejects": 0.5})
    assert (applied.splits, applied.manifest.rejects) == ({"train": 1}, {"unseen label": 1})


@pytest.mark.parametrize(
    ("name", "feature", "data", "tokens"),
    [
        ("text", "words", {"x": [1], "words": ["z z b"], "kind": ["dog"]}, ["a", "c", "b", "z"]),
        (
            "keyed",
            "note",
            {"city": ["Quito"], "note": ["new"], "fare": [1], "kind": ["cat"], "part": ["train"]},
            ["plain", "two\nlines", "new"],
        ),
        ("sequences", "visits", {"n": [1], "tags": [[]], "visits": [[[5, 8]]]}, [7, 9, 8, 5]),
        ("function", "word", {"x": [1], "word": ["c"], "kind": ["dog"]}, ["a", "b", "c"]),
    ],
)
def test_it_is_extended(name, feature, data, tokens, tmp_path):
    job = FIXTURES / name / "job.yaml"
    extended = skewless.run(job, data=data, output=tmp_path / "out", extend=opened(name))
    assert extended.vocabulary(feature) == tokens
    assert extended.manifest.extended[feature]["new_ids"][1] == extended.cardinality(feature) - 1


def test_its_image_classes_are_extended(tmp_path):
    home = shutil.copytree(FIXTURES / "images", tmp_path / "images")
    shutil.move(home / "rows/light", home / "rows/grey")
    extended = skewless.run(home / "job.yaml", overwrite=True, extend=home / "output")
    assert extended.vocabulary("label") == ["light", "dark", "grey"]
    assert sorted(scalars(extended, "label")) == [1, 2]


def test_an_applied_output_is_not_extended(tmp_path):
    with pytest.raises(skewless.JobError, match="Extend the output that was applied"):
        skewless.run(FIXTURES / "keyed/job.yaml", output=tmp_path / "o", extend=opened("applied"))


@pytest.mark.parametrize("name", NAMES)
def test_it_is_exported(name, tmp_path):
    output = opened(name)
    output.export(small_model(output), tmp_path / "export")
    assert len(output.verify(tmp_path / "export")) == 6


def test_its_export_verifies_and_serves():
    """The model is 10 x the city's id, plus the fare's z-score in that city."""
    export = FIXTURES / "keyed/export"
    assert len(opened("keyed").verify(export)) == 5
    got = serve(export, city=["Seoul", "Lagos"], fare=[3, 40])
    assert got["predictions"].ravel().tolist() == [1, 12]


def test_its_export_loads_and_predicts(tmp_path):
    export = skewless.load_export(FIXTURES / "keyed/export")
    rows = [{"city": "Seoul", "fare": 3}, {"city": "Lagos", "fare": "40"}]
    assert (export.fit_id, export.predict(rows)["predictions"].ravel().tolist()) == (None, [1, 12])
    export.predict_files(rows, tmp_path / "out")
    assert pq.read_table(tmp_path / "out")["predictions"].to_pylist() == [1, 12]


def test_each_has_a_fit_id_of_its_own_which_apply_keeps(tmp_path):
    assert len({opened(name).fit_id for name in NAMES}) == len(NAMES)
    output = opened("text")
    assert output.apply(rows_of("text"), tmp_path / "out").fit_id == output.fit_id
