"""A run parses its source once, and gives the graph no more than it needs."""

import functools
import gc
import os
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

import skewless
from skewless.pipelines.stages.describe import Describe
from skewless.pipelines.stages.merge import Merge
from skewless.pipelines.stages.scan import Scan
from skewless.sources.delimited.reader import Delimited
from skewless.transforms.raw import flat_values
from skewless.transforms.saved import SavedTransform
from support import Read, numbers_job, rejects, scalars, stored, write_csv

pytestmark = pytest.mark.without_beam


@pytest.fixture
def given(monkeypatch):
    """For each call of a saved graph, how many values it got of each column."""
    calls, call = [], SavedTransform.__call__

    def recorded(self, raw):
        calls.append({name: len(flat_values(tensor)) for name, tensor in raw.items()})
        return call(self, raw)

    monkeypatch.setattr(SavedTransform, "__call__", recorded)
    return calls


@pytest.fixture
def parsed(monkeypatch):
    """How often the part at each position is parsed, once planning is over."""
    starts, read = Counter(), Delimited.read

    def recorded(self, part, settings):
        starts[part.start] += part.spellings is not None
        return read(self, part, settings)

    monkeypatch.setattr(Delimited, "read", recorded)
    return starts


def test_two_scans_and_writing_parse_each_range_once(tmp_path, monkeypatch, parsed):
    job, make, left = numbers_job(tmp_path, 1000), Describe.make, []
    job["features"] = {"n": [{"bucketize": 4}, "z_score"]}

    def listing(self, scratch):
        left.extend(name for name in self.work.root.files() if "-parsed/" in name)
        return make(self, scratch)

    monkeypatch.setattr(Describe, "make", listing)
    output = skewless.run(job)
    assert len(parsed) > 3 and set(parsed.values()) == {1}
    buckets = np.arange(1000) // 250
    assert np.allclose(scalars(output, "n"), (buckets - buckets.mean()) / buckets.std())
    assert not left


def test_only_a_range_with_a_row_that_the_graph_rejects_is_parsed_again(tmp_path, parsed):
    labels = ["a", "b"] * 300
    labels[0], labels[450] = "first", "rare"  # the sample picks the first row
    job = numbers_job(tmp_path, 0) | {"schema": {"n": "int", "y": "string"}, "label": "y"}
    write_csv(job["source"]["path"], {"n": range(600), "y": labels})
    job["features"]["y"] = [{"vocabulary": {"top_k": 2}}]
    output = skewless.run(job)
    assert [(r["line"], r["raw"]) for r in rejects(output)] == [
        (2, '{"n": "0", "y": "first"}'),
        (452, '{"n": "450", "y": "rare"}'),
    ]
    assert sorted(parsed.values()) == [1] * (len(parsed) - 2) + [2, 2] and len(parsed) > 2
    assert scalars(output, "n") == [n for n in range(600) if n not in (0, 450)]
    output.verify()


def test_a_file_that_is_rewritten_in_mid_scan_publishes_nothing(tmp_path, monkeypatch):
    job, run = numbers_job(tmp_path, 1000), Scan.run

    def then_rewritten(self, index, task):
        result = run(self, index, task)
        path = Path(job["source"]["path"])
        path.write_bytes(path.read_bytes().replace(b"1", b"2"))
        return result

    monkeypatch.setattr(Scan, "run", then_rewritten)
    with pytest.raises(skewless.DataError, match=r"n\.csv: the data changed during the run"):
        skewless.run(job)
    assert not (tmp_path / "out").exists()


def test_a_file_that_is_only_touched_is_compared_and_passes(tmp_path, monkeypatch, parsed):
    job, gather = numbers_job(tmp_path, 400), Merge.gather

    def touched(self, results):
        os.utime(job["source"]["path"], (0, 0))
        return gather(self, results)

    monkeypatch.setattr(Merge, "gather", touched)
    assert scalars(skewless.run(job), "n") == list(range(400))
    assert set(parsed.values()) == {2}


def test_the_graph_gets_the_distinct_values_of_a_column_that_is_read_alone(tmp_path, given):
    rng = np.random.default_rng(0)
    texts = rng.choice(["a b a", "c", "b a", ""], 40_000).tolist()
    zeros, a, b = rng.choice([0.0, -0.0, 1.5], len(texts)), *rng.integers(0, 3, (2, len(texts)))
    job = {
        "source": {"path": write_csv(tmp_path / "a.csv", {"t": texts, "z": zeros, "a": a, "b": b})},
        "schema": {"t": "optional string", "z": "float", "a": "int", "b": "int"},
        "features": {
            "words": {"from": "t", "ops": [{"split": " "}]},
            "two": {"from": "t", "ops": [{"split": " "}, {"pad": 2}]},
            "z": [],
            "inverse": {"expr": "1 / (z + 1)"},
            "sum": {"expr": "a + b"},
        },
        "output": {"path": str(tmp_path / "out")},
    }
    output = skewless.run(job)
    assert given == [{"t": 4, "z": 3, "a": len(texts), "b": len(texts)}]
    found, words = stored(output), [text.encode().split() for text in texts]
    assert found["words"] == words
    assert found["two"] == [[*own, b"", b""][:2] for own in words]
    assert np.array(found["z"]).tobytes() == zeros.tobytes()  # with the sign of each zero
    assert np.array_equal(np.ravel(found["sum"]), a + b)
    assert np.allclose(np.ravel(found["inverse"]), 1 / (zeros + 1))


def test_a_function_gets_whole_rows_also_in_apply(tmp_path, given):
    def preprocessing_fn(inputs):
        return {"next": inputs["n"] + 1}

    job = numbers_job(tmp_path, 0) | {"preprocessing_fn": preprocessing_fn}
    write_csv(job["source"]["path"], {"n": [7] * 10})
    applied = skewless.run(job).apply({"n": [1] * 6}, tmp_path / "applied")
    assert given == [{"n": 10}, {"n": 6}]
    assert scalars(applied, "next") == [2] * 6


@pytest.mark.parametrize(
    ("sides", "is_decoded_again"), [([4], False), ([257], True), ([4, 2], True)]
)
def test_an_image_that_resize_makes_small_is_decoded_once(tmp_path, given, sides, is_decoded_again):
    (tmp_path / "images/a").mkdir(parents=True)
    for grey in range(8):
        Image.new("RGB", (9, 7), (grey,) * 3).save(tmp_path / f"images/a/{grey}.png")
    job = {
        "source": {"path": str(tmp_path / "images"), "format": "images"},
        "splits": {"fractions": {"train": 0.5, "eval": 0.5}},
        "features": {f"p{n}": {"from": "image", "ops": [{"resize": [n, n]}]} for n in sides},
        "output": {"path": str(tmp_path / "out")},
    }
    output = skewless.run(job)
    assert any("image" in call for call in given) == is_decoded_again
    pixels = [own for split in output.splits for own in scalars(output, f"p{sides[0]}", split)]
    assert sorted(pixels) == [bytes([grey]) * 3 * sides[0] ** 2 for grey in range(8)]
    assert all(output.splits.values())


def test_words_that_are_counted_between_spaces_are_those_of_the_whole_texts(tmp_path):
    parts = ["ΟΔΟΣ", "Σ", "ΣΑΣ.", "a,b", "A\tb", "İ", "x_1", "-", "", "서울\u3000Ü"]
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(parts, rng.integers(0, 4))) for _ in range(500)]
    job = {
        "source": {"path": write_csv(tmp_path / "a.csv", {"n": range(500), "t": texts})},
        "schema": {"t": "optional string"},
        "features": {"t": ["lower", "tokenize", "vocabulary"]},
        "output": {"path": str(tmp_path / "out")},
    }
    counts = Counter(word for text in texts for word in re.findall(r"[\w\u0307]+", text.lower()))
    expected = sorted(counts, key=lambda word: (counts[word], word.encode()), reverse=True)
    assert skewless.run(job).vocabulary("t") == expected


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_range_is_freed_without_the_garbage_collector(tmp_path, suffix):
    """The command collects seldom, so a reference cycle would hold gigabytes."""
    frame, path = pd.DataFrame({"n": range(50_000)}), tmp_path / f"a.{suffix}"
    frame["word"] = "a word"
    writers = {"csv": frame.to_csv, "parquet": frame.to_parquet}
    writers.get(suffix, functools.partial(frame.to_json, orient="records", lines=True))(path)
    gc.collect()
    gc.disable()
    try:
        before = pa.total_allocated_bytes()
        read = Read(path, {"n": "int", "word": "string"}, where="n > 1 or n < 1")
        assert len(read.splits) == 49_999
        assert pa.total_allocated_bytes() - before < 50_000
    finally:
        gc.enable()
