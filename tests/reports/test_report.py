import html
import json
from pathlib import Path

import numpy as np


def test_warnings_name_what_is_wrong_and_come_first(run):
    rng, rows = np.random.default_rng(0), 2000
    is_eval = np.arange(rows) % 2
    data = {
        "part": np.where(is_eval, "eval", "train"),
        "steady": rng.normal(size=rows),
        "moved": rng.normal(size=rows) + is_eval,
        "user": [f"u{n}" for n in range(rows)],
        "change": rng.integers(0, 5, rows) - 9 * (np.arange(rows) == 1),
        "y": rng.normal(size=rows),
    }
    schema = dict.fromkeys(["steady", "moved", "change", "y"], "float") | {"user": "string"}
    features = {name: [] for name in schema} | {
        "user": ["vocabulary"],
        "change": ["log1p"],
        "leak": {"from": "y", "ops": [{"bucketize": 4}]},
    }
    output = run(data, schema, features, splits={"column": "part"}, label="y")
    starts = [
        '<data>:2: this is a row in which feature "change" has no value',
        'Feature "leak" is made from column "y"',
        'Feature "user" has a high OOV rate in split "eval": 100%',
        'Column "moved" differs from train in split "eval"',
    ]
    assert [
        warning[: len(start)]
        for warning, start in zip(output.manifest.warnings, starts, strict=True)
    ] == starts
    page = html.unescape(Path(output.path, "report.html").read_text())
    assert all(page.index(start) < page.index("<h2>Rows") for start in starts)
    assert "train: 250, 250, 250, 250, 0" in page
    assert "http" not in page.replace("http-equiv", "")


def test_missing_values_are_no_cause_for_an_oov_warning(run):
    data = {"part": ["train", "eval"] * 200, "city": ["Seoul", "Seoul", "Busan", "Busan"] * 25}
    data["city"] += [None] * 300
    features = {"city": ["vocabulary"]}
    output = run(data, {"city": "optional string"}, features, splits={"column": "part"})
    assert output.manifest.warnings == ()


def test_an_int_that_keys_a_statistic_is_shown_as_a_category(run):
    data = {"area": [7, 7, 32, 8] * 5, "fare": [1, 2, 3, 4] * 5}
    output = run(data, dict.fromkeys(data, "int"), {"fare": [{"z_score": {"per": "area"}}]})
    profiles = json.loads(Path(output.path, "statistics.json").read_text())["columns"]["train"]
    assert (profiles["area"]["top"], profiles["fare"]["mean"]) == ({"7": 10, "8": 5, "32": 5}, 2.5)
