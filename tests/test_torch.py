"""Real PyTorch, from `make torch`. It runs in its own processes, as it clashes with TensorFlow."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import skewless
from manual import blocks
from support import ROOT, write_csv

TORCH = ROOT / ".tools/torch"
ROWS = 1_503


def with_torch(*arguments):
    assert (TORCH / "pins.txt").exists(), "PyTorch is not installed. Run `make torch`."
    path = os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(TORCH)]))
    line = [sys.executable, "-W", "error:The given NumPy array", *map(str, arguments)]
    done = subprocess.run(
        line, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": path}, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_an_example_learns_and_predicts_on_raw_rows(tmp_path):
    """A tip follows the fare and the company together, so a model needs numbers and ids."""
    rng = np.random.default_rng(0)
    fares, generous = rng.uniform(3, 50, 4000).round(2), rng.random(4000) < 0.5
    is_big = fares > np.where(generous, 12, 38)
    trips = {name: rng.integers(1, 9, 4000) for name in ("trip_miles", "trip_seconds")}
    trips |= {"fare": fares, "company": np.where(generous, "Kind", "Mean"), "tips": 5 * is_big}
    trips |= {"pickup_community_area": [8] * 4000, "payment_type": ["Credit Card"] * 4000}
    (tmp_path / "data/taxi").mkdir(parents=True)
    write_csv(tmp_path / "data/taxi/trips.csv", trips)
    output = skewless.run(shutil.copy(ROOT / "examples/taxi_parquet.yaml", tmp_path))
    assert output.manifest.format == "parquet"
    rows = [{"fare": 25, "company": company} for company in ("Kind", "Mean")]
    rows += json.loads((ROOT / "examples/taxi_rows.json").read_text())
    (tmp_path / "rows.json").write_text(json.dumps(rows))

    printed = with_torch(ROOT / "examples/train_torch.py", output.path, tmp_path / "rows.json")
    by_fare_alone = max(np.mean((fares > edge) == is_big) for edge in range(50))
    assert float(re.search(r"eval accuracy: (.*)", printed)[1]) > 0.95 > 0.8 > by_fare_alone
    kind, mean, dear, cheap = map(float, re.search(r"chances: \[(.*)\]", printed)[1].split())
    assert min(kind, dear) > 0.8 > 0.2 > max(mean, cheap)


TRITON_FIRST = """
import triton
import sys, torch, skewless

output = skewless.load(sys.argv[1])
assert output.transform({"id": [3]}, features=["id"])["id"] == [3]
torch.optim.Adam(torch.nn.Linear(1, 1).parameters())
"""


def test_with_triton_first_the_docs_loader_reads_records_after_tensorflow_has_run(trips_output):
    ((_, snippet),) = blocks("python3", "training.md")
    code = TRITON_FIRST + snippet + "print(sum(len(label) for _, label in loader))"
    assert int(with_torch("-c", code, trips_output.path)) == trips_output.splits["train"]


LOADERS = """
import json, sys
import skewless

if __name__ == "__main__":
    parquet, records, photos = map(skewless.load, sys.argv[1:])
    early = parquet.batches(seed=0, batch_size=100)
    assert "torch" not in sys.modules

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info


class Own(IterableDataset):
    def __init__(self, output):
        self.output = output

    def __iter__(self):
        info = get_worker_info()
        return iter(self.output.batches(batch_size=100, worker=(info.id, info.num_workers)))


def loader(dataset, start="fork", persistent_workers=False):
    options = {"multiprocessing_context": start, "persistent_workers": persistent_workers}
    return DataLoader(dataset, batch_size=None, num_workers=2, timeout=300, **options)


def epochs(dataset, *options, count=2):
    torch.manual_seed(0)
    batches = loader(dataset, *options)
    return [[batch["n"].tolist() for batch in batches] for _ in range(count)]


def batches(output=None, **options):
    options = {"seed": 0, "shuffle_buffer": 500} | options
    return (output or parquet).batches(batch_size=100, **options)


if __name__ == "__main__":
    seen = {
        "made before the import": epochs(early),
        "fork": epochs(batches()),
        "unseeded": epochs(batches(seed=None)),
        "persistent fork": epochs(batches(), "fork", True),
        "spawn": epochs(batches(), "spawn"),
        "own": epochs(Own(parquet)),
        "own, persistent": epochs(Own(parquet), "fork", True),
        "own, spawn": epochs(Own(parquet), "spawn", True),
        "ranks": [epochs(batches(worker=(rank, 2)), count=1)[0] for rank in (0, 1)],
        "in order": epochs(batches(shuffle=False), count=1),
        "whole batches": epochs(batches(drop_remainder=True), count=1),
        "length": len(loader(batches())),
    }
    assert "tensorflow" not in sys.modules

    def pixels(start):
        one = DataLoader(photos.batches(), None, num_workers=1, multiprocessing_context=start)
        return [images["image"].mean().item() for images, _ in one]

    next(iter(records.dataset()))
    seen["records"] = epochs(batches(records))
    try:
        pixels("fork")
    except skewless.JobError as error:
        seen["images after TensorFlow"] = str(error)
    seen["images, spawn"] = pixels("spawn")
    print(json.dumps(seen))
"""


def test_a_data_loader_gives_each_row_once_and_in_a_new_order_each_epoch(run, tmp_path):
    outputs = [
        run({"n": np.arange(ROWS)}, {"n": "int"}, {"n": []}, {"format": name, "shards": 3}, name)
        for name in ("parquet", "tfrecord")
    ]
    (tmp_path / "photos/grey").mkdir(parents=True)
    Image.new("RGB", (2, 2), (7, 7, 7)).save(tmp_path / "photos/grey/a.png")
    job = {
        "source": {"path": str(tmp_path / "photos")},
        "schema": {"image": "image", "label": "string"},
        "features": {"image": [], "label": ["vocabulary"]},
        "label": "label",
        "output": {"path": str(tmp_path / "images"), "format": "parquet"},
    }
    outputs.append(skewless.run(job))
    (tmp_path / "loaders.py").write_text(LOADERS)
    seen = json.loads(with_torch(tmp_path / "loaders.py", *(output.path for output in outputs)))

    def rows(*epochs):
        return [n for epoch in epochs for batch in epoch for n in batch]

    assert seen.pop("images, spawn") == [7]
    assert 'multiprocessing_context="spawn"' in seen.pop("images after TensorFlow")
    assert rows(*seen.pop("in order")) == sorted(rows(*seen.pop("ranks"))) == list(range(ROWS))
    assert len(set(rows(*seen.pop("whole batches")))) == ROWS // 100 * 100
    assert seen.pop("length") == len(seen["fork"][0]) == -(-ROWS // 100)
    assert seen["fork"] == seen["spawn"] != seen["unseeded"]
    for way, (first, second) in seen.items():
        assert sorted(rows(first)) == sorted(rows(second)) == list(range(ROWS)), way
        assert rows(first) != rows(second), way


EXPORTS = """
import tensorflow  # before Triton, which the exporter would load
import json, sys
import numpy as np, pandas as pd, skewless, torch
from torch import nn

output, folder = skewless.load(sys.argv[1]), sys.argv[2]
rows = pd.read_csv(f"{folder}/rows.csv")
torch.manual_seed(0)


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(output.cardinality("note"), 4, padding_idx=0)
        self.attention = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        self.steps = nn.GRU(4, 4, batch_first=True)
        self.head = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 3))

    def forward(self, features):
        ids = features["note"]
        words = self.attention(self.words(ids), src_key_padding_mask=ids == 0)
        read = (self.steps(words)[0] * (ids > 0)[..., None]).sum(1)
        logits = self.head(torch.cat([read, features["fare"][:, None]], 1))
        return {"tip": logits, "first one": logits[:, :1].squeeze()}


class Branching(nn.Module):
    def forward(self, features):
        return features["fare"] if features["fare"].sum() > 0 else -features["fare"]


def exported(model, name, rows):
    output.export(model, f"{folder}/{name}", decode=True)
    export = skewless.load_export(f"{folder}/{name}")
    assert len(export.predict(rows[:1])["label"]) == 1
    return export.predict(rows)


def refusal(model):
    try:
        output.export(model, f"{folder}/refused")
    except skewless.JobError as error:
        return str(error)


features, _ = next(iter(output.batches("train", len(rows), shuffle=False)))
features = {name: torch.tensor(values) for name, values in features.items()}
reader = Reader()
reader.words.eval()
got = exported(reader, "reader", rows[["note", "fare"]])
assert reader.training and reader.head[1].training and not reader.words.training
assert reader.head[1].num_batches_tracked == 0
with torch.no_grad():
    expected = reader.eval()(features)
np.testing.assert_allclose(got["tip"], expected["tip"], 0, 1e-5)
np.testing.assert_allclose(got["first_one"], expected["first one"], 0, 1e-5)
assert list(got["label"]) == [output.vocabulary("tip")[n] for n in got["tip"].argmax(1)]

table = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 3), nn.Softmax(1))
matrix, _ = output.to_matrix("train", features=["fare", "zone"])
expected = table(torch.tensor(matrix.to_numpy(np.float32))).detach()
output.save_model(table, f"{folder}/table.onnx")
got = exported(f"{folder}/table.onnx", "table", rows[["fare", "zone"]])
np.testing.assert_allclose(got["predictions"], expected, 0, 1e-5)
print(json.dumps([refusal(Branching()), refusal(nn.Linear(7, 1))]))
"""


@pytest.mark.without_beam
def test_a_module_of_features_or_of_the_matrix_exports_with_its_own_predictions(run, tmp_path):
    rng, count = np.random.default_rng(0), 20_000
    notes = [" ".join(rng.choice(list("abcdefg"), 1 + n % 9)) for n in range(200)]
    rows = {"fare": rng.normal(size=count).round(2), "zone": rng.integers(0, 9, count)}
    rows |= {"note": rng.choice(notes, count), "tip": rng.choice(["none", "small", "big"], count)}
    write_csv(tmp_path / "rows.csv", rows)
    schema = {"fare": "float", "zone": "int", "note": "string", "tip": "string"}
    features = {"fare": ["z_score"], "zone": ["vocabulary"], "tip": ["vocabulary"]}
    features["note"] = ["tokenize", "vocabulary", "pad"]
    output = run(rows, schema, features, {"shuffle": False}, label="tip")

    branching, too_wide = json.loads(with_torch("-c", EXPORTS, output.path, tmp_path))
    assert re.match("PyTorch can't export the model: .*data-dependent", branching)
    assert re.search(r"on the matrix of 2 columns \(RuntimeError: .*mat1 and mat2", too_wide)
    assert str(ROOT).encode() not in (tmp_path / "reader/model.onnx").read_bytes()


KERAS_ON_TORCH = """
import triton
import os, sys
os.environ["KERAS_BACKEND"] = "torch"
import keras, numpy as np, skewless

output, folder = skewless.load(sys.argv[1]), sys.argv[2]
inputs = {name: output.keras_inputs()[name] for name in ("city", "fare")}
cities = keras.layers.Embedding(output.cardinality("city"), 2)(inputs["city"])
joined = keras.layers.Concatenate()([cities, inputs["fare"][:, None]])
model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(joined))
output.export(model, folder, format="onnx", decode=True)

rows = {"city": ["Seoul", "Lagos"], "fare": [3.5, None]}
expected = model.predict_on_batch(output.transform(rows, features=list(inputs)))
got = skewless.load_export(folder).predict(rows)
np.testing.assert_allclose(got["predictions"], expected, 0, 1e-5)
print(got["label"].tolist() == [output.vocabulary("tipped")[int(p > 0.5)] for p in expected[:, 0]])
"""


def test_a_keras_model_of_the_torch_backend_exports_to_onnx(trips_output, tmp_path):
    assert with_torch("-c", KERAS_ON_TORCH, trips_output.path, tmp_path / "1").split() == ["True"]
