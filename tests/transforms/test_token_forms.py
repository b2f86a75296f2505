"""Texts that differ only in Unicode form or in no-break spaces are one token, in every table."""

import functools
import unicodedata
from pathlib import Path

import numpy as np
import pytest

import skewless
from skewless.summaries import tokens
from skewless.transforms.ops import vocabulary
from support import scalars, serve, write_csv

nfd = functools.partial(unicodedata.normalize, "NFD")
ZURICH, SEOUL, HUE, LIGATURE = "Z\xfcrich", "\uc11c\uc6b8", "Hu\u1ebf", "\ufb01n"
MIXED_HUE = "Hu\xea\u0301"
# By how often train has each. It has Seoul only in NFD, and San Jose only in NFC.
TRAIN = {
    "Bern": ["Bern\xa0", "\ufeffBern", "Bern", "Bern \u202f", "Bern", "Bern"],
    ZURICH: [nfd(ZURICH), ZURICH, nfd(ZURICH), nfd(ZURICH), ZURICH],
    HUE: [MIXED_HUE, HUE, nfd(HUE), HUE],
    nfd(SEOUL): [nfd(SEOUL)] * 3,
    "San Jos\xe9": ["San Jos\xe9"] * 2,
    "fin": ["fin"],
}
REQUESTS = {
    "Bern": 0,
    "\u2007Bern": 0,
    nfd(ZURICH): 1,
    MIXED_HUE: 2,
    f"{MIXED_HUE}\xa0": 2,
    SEOUL: 3,
    nfd("San\xa0Jos\xe9"): 4,
    LIGATURE: 6,
    "Bern ": 6,
}
IDS = [n for n, forms in enumerate(TRAIN.values()) for _ in forms]
CITIES = [form for forms in TRAIN.values() for form in forms]


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")
    (folder / "words.txt").write_text("\n".join(["\ufeffBern", nfd(ZURICH), HUE, ZURICH]))
    table = write_csv(folder / "t.csv", {"city": list(TRAIN), "n": range(len(TRAIN))})
    chains = {
        "id": ["vocabulary"],
        "common": [{"vocabulary": {"min_count": 4, "oov_buckets": 1000}}],
        "listed": [{"vocabulary": {"file": str(folder / "words.txt")}}],
        "count": ["count"],
        "mean": [{"target_encode": {"target": "count", "smooth": 0}}],
        "words": ["lower", {"split": " "}, {"ngrams": [1, 2]}, {"vocabulary": {"shared": "w"}}],
        "label": ["vocabulary"],
    }
    job = {
        "schema": {"city": "string", "x": "float"},
        "lookups": {"t": {"path": table, "key": "city", "schema": {"n": "int"}}},
        "features": {name: {"from": "city", "ops": ops} for name, ops in chains.items()}
        | {"n": {"from": "t.n", "ops": [{"fill_missing": 6}]}, "x": [{"z_score": {"per": "city"}}]},
        "label": "label",
        "weight": "balanced",
    }
    data = {"city": CITIES, "x": np.arange(len(CITIES), dtype=float)}
    return skewless.run(job, data=data, output=folder / "out")


def test_the_forms_in_train_add_up_to_one_token(output):
    assert output.vocabulary("id") == output.vocabulary("label") == list(TRAIN)
    assert Path(output.path, "transform_fn/assets/id").read_text().splitlines() == list(TRAIN)
    assert output.vocabulary("common") == list(TRAIN)[:3]
    assert scalars(output, "id") == scalars(output, "label") == scalars(output, "n") == IDS
    assert scalars(output, "count") == [6 - n for n in IDS]
    weights = [len(IDS) / 6 / (6 - n) for n in IDS]
    np.testing.assert_allclose(scalars(output, "label$weight"), weights, 1e-6)


def test_the_bare_graph_knows_forms_that_train_lacks(output, tmp_path):
    output.export(None, tmp_path / "export")
    ids = list(REQUESTS.values())
    means = [np.flatnonzero(np.equal(IDS, n) | (n == 6)).mean() for n in ids]
    served = serve(tmp_path / "export", city=list(REQUESTS), x=means)
    assert served["id"].tolist() == served["n"].tolist() == ids
    assert served["count"].tolist() == [6 - n for n in ids]
    np.testing.assert_allclose(served["mean"][:-2], served["count"][:-2])
    assert served["listed"].tolist() == [n if n < 3 else 4 for n in ids]
    np.testing.assert_allclose(served["x"], 0, atol=1e-6)
    np.testing.assert_allclose(output.decode("x", served["x"], keys=list(REQUESTS)), means)


def test_words_and_oov_buckets_ignore_the_kind_of_space(output):
    cities = ["San Jos\xe9", nfd("SAN\xa0JOS\xc9"), "a b", "a\xa0b"]
    made = output.transform({"city": cities}, features=["words", "common"])
    words = output.vocabulary("words")
    expected = [words.index(word) for word in ("san", "jos\xe9", "san jos\xe9")]
    assert made["words"][:2] == [expected] * 2
    assert made["common"][2] == made["common"][3]


def test_ascii_gets_no_list_of_forms_but_takes_no_break_spaces(run):
    output = run(
        {"s": ["a b", "a b", "a b", "c ", "c ", "c"]}, {"s": "string"}, {"s": ["vocabulary"]}
    )
    assert [file.name for file in Path(output.path, "transform_fn/assets").iterdir()] == ["s"]
    made = output.transform({"s": ["a\xa0b", "c\xa0", "c", "\xa0c", "\xa0"]})
    assert made["s"].tolist() == [0, 1, 2, 2, 3]


def test_bytes_stay_as_they_are(run):
    cells = [text.encode() for text in (ZURICH, nfd(ZURICH), "a b", "a\xa0b", HUE, "c")]
    features = {"b": ["vocabulary"], "count": {"from": "b", "ops": ["count"]}}
    output = run({"b": cells}, {"b": "bytes"}, features)
    assert (len(set(scalars(output, "b"))), scalars(output, "count")) == (6, [1] * 6)
    made = output.transform({"b": [nfd(HUE).encode(), "c\xa0".encode()]})
    assert (made["b"].tolist(), made["count"].tolist()) == ([6, 6], [0, 0])


def test_extending_keeps_the_id_of_each_form(tmp_path, monkeypatch):
    def run(name, texts, extend=None):
        job = {"schema": {"s": "string"}, "features": {"s": ["vocabulary"]}}
        return skewless.run(job, data={"s": texts}, output=tmp_path / name, extend=extend)

    with monkeypatch.context() as earlier:  # as release 0.2.0 fitted it
        earlier.setattr(tokens, "grouped_forms", lambda texts: None)
        earlier.setattr(vocabulary, "form_assets", lambda *_: {})
        old = run("old", [ZURICH] * 3 + [nfd(ZURICH)] * 2 + [HUE])
    new = run("new", [nfd(ZURICH), MIXED_HUE, nfd(SEOUL)], old)
    assert new.vocabulary("s") == [ZURICH, nfd(ZURICH), HUE, nfd(SEOUL)]
    made = new.transform({"s": [ZURICH, nfd(ZURICH), MIXED_HUE, nfd(HUE), SEOUL]})
    assert made["s"].tolist() == [0, 1, 2, 2, 3]


@pytest.mark.parametrize("other", [nfd(ZURICH), f"{ZURICH}\xa0"])
def test_a_lookup_with_one_key_in_two_forms_stops_the_run(run, tmp_path, other):
    path = write_csv(tmp_path / "t.csv", {"k": ["a", ZURICH, other], "v": [1, 2, 3]})
    lookups = {"t": {"path": path, "key": "k", "schema": {"v": "int"}}}
    with pytest.raises(skewless.DataError, match=r"t\.csv:4: .* twice.*t\.csv:3, in another"):
        run({"k": ["a"]}, {"k": "string"}, {"t.v": ["z_score"]}, lookups=lookups)
