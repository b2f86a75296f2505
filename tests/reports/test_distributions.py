"""What the report says of columns and features, against NumPy on the raw data."""

import html
import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import skewless
from skewless.reports.statistics import ColumnProfile
from support import ROOT

ROWS = 900
_RNG = np.random.default_rng(0)
PART = np.where(np.arange(ROWS) % 3, "train", "eval")
FARE = np.where(_RNG.random(ROWS) < 0.2, 0, _RNG.lognormal(2, 1, ROWS)).astype(np.float32)
KIND = _RNG.choice(["cash", "card", "a\tb\x1b[31m\u202e"], ROWS, p=[0.6, 0.3, 0.1])


def preprocessing_fn(inputs):
    return {"doubled": inputs["fare"] * 2}


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    job = {
        "schema": {"fare": "float", "kind": "string", "unused\x07": "int"},
        "splits": {"column": "part"},
        "preprocessing_fn": preprocessing_fn,
        "features": {"scaled": {"from": "fare", "ops": ["z_score"]}, "kind": ["vocabulary"]},
        "label": "kind",
    }
    data = {"part": PART, "fare": FARE, "kind": KIND, "unused\x07": np.arange(ROWS)}
    return skewless.run(job, data=data, output=tmp_path_factory.mktemp("shown") / "out")


def section(output, start):
    """The words of one part of the page."""
    page = Path(output.path, "report.html").read_text()
    found = re.search(f"{start}.*?</(section|details)>", page, re.S)[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", found)).split())


@pytest.mark.parametrize("split", ["train", "eval"])
def test_columns_and_features_have_numpys_figures(output, split):
    statistics = json.loads(Path(output.path, "statistics.json").read_text())
    train, fare = (FARE[name == PART].astype(float) for name in ("train", split))
    for profile, values in [
        (statistics["columns"][split]["fare"], fare),
        (statistics["distributions"][split]["doubled"], 2 * fare),
        (statistics["distributions"][split]["scaled"], (fare - train.mean()) / train.std()),
    ]:
        expected = {f.__name__: f(values) for f in (np.min, np.median, np.mean, np.max, np.std)}
        expected |= {"zeros": np.sum(values == 0), "count": len(values), "is_exact": True}
        assert {key: profile[key] for key in expected} == pytest.approx(expected, abs=1e-5)


def test_the_page_shows_them_by_split(output):
    train, other = (FARE[name == PART].astype(float) for name in ("train", "eval"))
    card = section(output, '<details data-name="fare"')
    assert f"median {np.median(train):.5g} {np.median(other):.5g}" in card
    assert f"std {train.std():.5g} {other.std():.5g}" in card
    assert f"zeros {np.mean(train == 0):.1%} {np.mean(other == 0):.1%}" in card
    doubled = section(output, '<details data-name="doubled fare"')
    assert f"mean {np.mean(2 * train):.5g} {np.mean(2 * other):.5g}" in doubled


def test_the_labels_balance_is_shown_by_split(output):
    for name in ("cash", "card"):
        own = [KIND[split == PART] == name for split in ("train", "eval")]
        row = " ".join([name, *(f"{is_it.sum()} {is_it.mean():.1%}" for is_it in own)])
        assert row in section(output, '<section class="label"')


def test_control_characters_are_escaped_in_the_report_and_in_a_notebook(output):
    for page in (Path(output.path, "report.html").read_text(), output._repr_html_()):
        assert r"a\tb\x1b[31m\u202e" in page
        assert not re.search("[\t\x1b\x07\u202e]", page)


def test_the_diagram_names_the_columns_that_feed_nothing(output):
    assert r"No feature is made from unused\x07" in section(output, '<section id="flow"')


def test_the_median_of_many_batches_is_close_and_marked_as_an_estimate():
    batches = np.random.default_rng(1).lognormal(size=(300, 4000))
    total = ColumnProfile("number")
    for batch in batches:
        total.merge(ColumnProfile.of("number", pa.array(batch), np.ones(4000, np.int64), 32))
    found = total.to_json()
    assert np.mean(batches < found["median"]) == pytest.approx(0.5, abs=0.005)
    assert (found["is_exact"], found["std"]) == (False, pytest.approx(batches.std()))


@pytest.mark.parametrize("name", ["keyed", "applied", "images", "function"])
def test_a_notebook_shows_an_output_of_format_1(name):
    output = skewless.load(ROOT / "tests/release/format1" / name / "output")
    assert all(f"<bdi>{feature}</bdi>" in output._repr_html_() for feature in output.features)
