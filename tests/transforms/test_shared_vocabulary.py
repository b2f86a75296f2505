"""One vocabulary for several features: fitted on all, with one id per token, and extended."""

import os

import pytest

import skewless
from support import rejects, scalars, stored

SHARED = {"vocabulary": {"shared": "films"}}
JOB = {
    "schema": {"film": "int", "seen": "list of int", "queue": "optional string", "next": "int"},
    "source": {"max_rejects": 0.5},
    "splits": {"column": "part"},
    "features": {
        "film": [{"vocabulary": {"shared": "films", "oov_buckets": 2}}],
        "seen": [SHARED],
        "recent": {"from": "seen_ids", "ops": [{"pad": {"length": 2, "keep": "last"}}]},
        "seen_ids": {"expr": "feature('seen')"},
        # It can be fitted only in a second pass, so the others must wait for that.
        "queue": [{"impute": "most_frequent"}, {"split": "|"}, SHARED, "multi_hot"],
        "next": [SHARED],
    },
    "label": "next",
}
ROWS = {
    "film": [7, 7, 5, 5],
    "seen": [[5, 5, 6], [], [5], [5]],
    "queue": ["5|8", None, "6", "6"],
    "next": [6, 7, 5, 404],
    "part": ["train", "train", "eval", "eval"],
}
TOKENS = ["5", "7", "8", "6"]  # 4, 3, 2 and 2 times in train


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return skewless.run(JOB, data=ROWS, output=tmp_path_factory.mktemp("shared") / "out")


def test_a_token_has_one_id_and_0_is_padding_in_all(output):
    records = stored(output)
    assert (records["film"], records["next"]) == ([[2], [2]], [[4], [2]])
    assert (records["seen"], records["recent"]) == ([[1, 1, 4], []], [[1, 4], [0, 0]])
    assert records["queue"] == [[0, 1, 0, 1, 0, 0, 0]] * 2
    for name in JOB["features"]:
        assert (output.vocabulary(name), output.cardinality(name)) == (TOKENS, 7)
    assert os.listdir(f"{output.path}/transform_fn/assets") == ["film"]
    for name in ("film", "recent", "next"):
        assert output.decode(name, [0, 1, 4, 5]).tolist() == [None, "5", "6", None]
    assert output.transform({"film": [404]}, ["film"])["film"][0] in (5, 6)
    batch, _ = next(iter(output.dataset("train", shuffle=False, lists="padded")))
    assert batch["seen"].numpy().tolist() == [[1, 1, 4], [0, 0, 0]]


def test_an_unseen_label_is_rejected_and_no_known_id_counts_as_oov(output):
    assert [(row["line"], row["column"]) for row in rejects(output)] == [(4, "next")]
    assert [text for text in output.manifest.warnings if "OOV" in text] == []


def test_extend_grows_it_also_for_a_new_feature(output, tmp_path):
    job = JOB | {"features": {"also": {"from": "film", "ops": [SHARED]}} | JOB["features"]}
    rows = {"film": [9], "seen": [[6, 9]], "queue": ["1"], "next": [5], "part": ["train"]}
    newer = skewless.run(job, data=rows, output=tmp_path / "out", extend=output)
    assert newer.vocabulary("seen") == [*TOKENS, "9", "1"]
    assert (scalars(newer, "also"), stored(newer)["recent"]) == ([5], [[4, 5]])
    assert (
        newer.manifest.extended["film"]
        == newer.manifest.extended["recent"]
        == {
            "kept_ids": [0, 5],
            "new_ids": [5, 7],
            "old_oov_ids": [5, 7],
            "oov_ids": [7, 9],
        }
    )


def test_extend_cannot_join_two_vocabularies(trips_output, tmp_path):
    features = {"city": [SHARED], "tipped": [SHARED]}
    job = {"schema": {"city": "string", "tipped": "string"}, "features": features}
    with pytest.raises(skewless.JobError, match="their ids can't all be kept"):
        skewless.run(
            job, data={"city": ["a"], "tipped": ["b"]}, output=tmp_path / "o", extend=trips_output
        )
