"""Padding changes no prediction, and a long row makes only a few others be padded."""

import base64
import io
import json

import keras
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import skewless
from skewless.runtime import requests
from skewless.serving.verify import export_check, sample
from skewless.serving.verify.findings import difference_in_row
from support import example, post, served_here

BOUND = 200


def test_a_model_that_does_not_mask_gives_each_row_what_it_gets_alone(run, tmp_path):
    rows = [
        {"x": [1.0] * (n % 4 + 1) + [n], "deep": [[n] * (n % 2 + 1)] * (n % 3 + 1)}
        for n in range(14)
    ]
    schema = {"x": "list of float", "deep": "list of list of float"}
    output = run(rows, schema, {"x": ["pad"], "deep": []})
    inputs = {"x": keras.Input([None], name="x"), "deep": keras.Input([None, None], name="deep")}
    mean = keras.ops.mean(inputs["x"], 1) + keras.ops.mean(inputs["deep"], (1, 2))
    with pytest.warns(skewless.SkewlessWarning, match="list"):
        output.export(keras.Model(inputs, {"mean": mean, "steps": inputs["x"] + 1}), tmp_path / "1")
    export = skewless.load_export(tmp_path / "1")
    means = pytest.approx([np.mean(row["x"]) + n for n, row in enumerate(rows)])
    steps = [[value + 1 for value in row["x"]] for row in rows]

    answer = export.predict(rows)
    assert answer["mean"].tolist() == means
    assert answer["steps"].tolist() == [[*own, 0, 0, 0][:5] for own in steps]
    export.predict_files(rows, tmp_path / "p")
    answers = [pq.read_table(tmp_path / "p").to_pydict()]
    records = [
        example(
            x=list(map(float, row["x"])),
            **{"deep$ragged_values": np.ravel(row["deep"]).astype(float).tolist()},
            **{"deep$row_lengths_1": list(map(len, row["deep"]))},
        )
        for row in rows
    ]
    encoded = [{"b64": base64.b64encode(record).decode()} for record in records]
    with served_here(export._loaded) as url:
        for body in ({"inputs": rows}, {"inputs": encoded, "signature_name": "serve_examples"}):
            answers.append(post(url, body)[1]["outputs"])
    for answer in answers:
        assert (answer["mean"], answer["steps"]) == (means, steps)


def test_an_image_of_any_size_gets_what_it_gets_alone(run, tmp_path):
    images = []
    for side in (2, 4):
        Image.new("RGB", (side, side), (8, 8, 8)).save(file := io.BytesIO(), "PNG")
        images.append(file.getvalue())
    output = run({"image": images}, {"image": "image"}, {"image": []})
    inputs = output.keras_inputs()
    output.export(keras.Model(inputs, keras.ops.mean(inputs["image"], (1, 2, 3))), tmp_path / "1")
    answer = skewless.load_export(tmp_path / "1").predict({"image": images})
    assert answer["predictions"].tolist() == [8, 8]


def test_requests_and_predictions_stay_small(run, tmp_path, monkeypatch):
    rows = [{"x": [[n]]} for n in range(6)]
    rows[0], rows[1] = {"x": [[3] * 100]}, {"x": [[4] * 15] * 15}
    output = run(rows, {"x": "list of list of int"}, {"x": []})
    with pytest.warns(skewless.SkewlessWarning, match="is a list"):
        output.export(None, tmp_path / "export")
    sizes, as_request = [], export_check.as_request

    def measured(*arguments):
        request = as_request(*arguments)
        sizes.extend(array.size for array in request.values())
        return request

    monkeypatch.setattr(export_check, "as_request", measured)
    for module in (requests, sample):
        monkeypatch.setattr(module, "MOST_PADDED", BOUND)
    with pytest.warns(skewless.SkewlessWarning, match='"x": 1 sampled row would have over 200'):
        output.verify(tmp_path / "export")
    assert 100 <= max(sizes) <= BOUND

    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    skewless.load_export(tmp_path / "export").predict_files(tmp_path / "in.jsonl", tmp_path / "p")
    predicted = pq.read_table(tmp_path / "p")["x"].to_pylist()
    assert predicted[3:] == [row["x"] for row in rows[3:]]


def test_a_long_token_in_a_long_list_is_compared_as_it_is():
    """At a fixed width, the list would take a terabyte."""
    tokens = [b"x" * 4_000_000] + [b"a"] * 250_000
    assert difference_in_row(0, tokens, list(tokens), 0) is None
    assert difference_in_row(0, [b"a\0"], [b"a"], 0)
