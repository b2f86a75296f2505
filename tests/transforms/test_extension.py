"""What --extend says has moved, and what it says a model can still use."""

import numpy as np
import pytest

import skewless

OLD = {"w": list("aaabbc"), "same": list("ppqqqq"), "x": [1, 2, 3, 4, 5, 9], "y": list("nnnnyy")}
NEW = {"w": list("ddabbc"), "same": list("pppppq"), "x": [4, 6, 8, 9, 20, 30], "y": list("yyyymn")}
SCHEMA = {"w": "string", "same": "string", "x": "float", "y": "string", "none": "optional float"}
SEOUL = "Asia/Seoul"
KEPT = {
    "ids": {"from": "w", "ops": ["vocabulary"]},
    "same_hot": {"from": "same", "ops": ["vocabulary", "one_hot"]},
    "z": {"from": "x", "ops": ["z_score"]},
    "unit": {"from": "x", "ops": ["min_max"]},
    "robust": {"from": "x", "ops": ["robust_scale"]},
    "rank": {"from": "x", "ops": ["quantile_scale"]},
    "clipped": {"from": "x", "ops": [{"clip": {"quantiles": [0.1, 0.9]}}]},
    "was_empty": {"from": "none", "ops": ["min_max"]},
    "fixed": {"from": "x", "ops": [{"bucketize": {"boundaries": [3]}}]},
    "harmless": {"from": ["z", "same_hot", "fixed"], "ops": ["concat"]},
    "twice": {"expr": "2 * z"},
    "counted": {"from": "w", "ops": [{"vocabulary": 5}, "count"]},
    "with_count": {"from": ["z", "counted"], "ops": ["concat"]},
    "by_bucket": {"from": "x", "ops": [{"z_score": {"per": "bucket"}}]},
    "y": ["vocabulary", "one_hot"],
}
MOVED = {
    "bucket": {"from": "x", "ops": [{"bucketize": 2}]},
    "hot": {"from": "ids", "ops": ["one_hot"]},
    "ids_joined": {"from": ["z", "ids"], "ops": ["concat"]},
    "bucket_joined": {"from": ["z", "bucket"], "ops": ["concat"]},
    "bucket_expr": {"expr": "bucket * 0.5"},
    "ids_expr": {"expr": "ids + 1"},
    "crossed": {"from": ["ids", "same"], "ops": [{"cross": 10}]},
    "positive": {"expr": "z > 0"},
    "cut": {"from": ["z", "x"], "ops": [{"bucketize": {"boundaries": [0]}}, "concat"]},
    "hash_joined": {"from": ["z", "hashed"], "ops": ["concat"]},
}


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    def job(buckets):
        features = KEPT | MOVED | {"hashed": {"from": "w", "ops": [{"hash": buckets}]}}
        return {"schema": SCHEMA, "features": features, "label": "y"}

    folder = tmp_path_factory.mktemp("extension")
    old = skewless.run(job(7), data=OLD | {"none": [None] * 6}, output=folder / "old")
    return skewless.run(job(8), data=NEW | {"none": NEW["x"]}, output=folder / "new", extend=old)


def said(output, name):
    return " ".join(w for w in output.manifest.warnings if w.startswith(f'Feature "{name}" '))


def test_ids_that_moved_count_behind_any_op(extended):
    (not_kept,) = extended.manifest.earlier_fits.values()
    assert set(not_kept) == {*MOVED, "hashed"}
    assert all("must be trained again" in said(extended, name) for name in not_kept)
    assert [said(extended, name) for name in ("ids", "same_hot", "fixed", "y")] == [""] * 4


@pytest.mark.parametrize(
    ("name", "origin", "unit"),
    [("z", np.mean, np.std), ("harmless", np.mean, np.std), ("unit", np.min, np.ptp)],
)
def test_a_scale_says_how_far_it_moved(extended, name, origin, unit):
    old, new = OLD["x"], NEW["x"]
    zero, one = (origin(old) + np.array([0, 1]) * unit(old) - origin(new)) / unit(new)
    distance = max(abs(zero), abs(one - 1))
    expected = f"moved by {distance:.3g}: 0 is now {zero:.3g} and 1 is now {one:.3g}."
    assert said(extended, name).endswith(expected)


def test_every_refitted_number_is_told_of(extended):
    names = ("robust", "rank", "clipped", "twice", "counted", "by_bucket", "was_empty")
    assert [name for name in names if " moved " not in said(extended, name)] == []


def test_a_scale_by_key_says_how_far_a_key_moved(run):
    """The keys swap their values, so the scale of both together stays."""
    job = {"k": "string", "x": "float"}, {"x": [{"z_score": {"per": "k"}}]}
    old = run({"k": list("aabb"), "x": [1, 3, 10, 14]}, *job)
    new = run({"k": list("bbaa"), "x": [1, 3, 10, 14]}, *job, name="new", extend=old)
    assert said(new, "x").endswith("moved by 11 for one of its keys: 0 is now 10 and 1 is now 12.")


def test_a_scale_of_a_constant_gave_only_0(run):
    job = {"x": "float"}, {"x": ["z_score"]}
    new = run({"x": [1, 3]}, *job, name="new", extend=run({"x": [5, 5]}, *job))
    assert said(new, "x").endswith("moved by 3: 0 is now 3.")


def test_hours_that_another_zone_has_moved_are_not_kept(run):
    features = {"hour": {"from": "t", "ops": [{"date_part": {"part": "hour", "timezone": SEOUL}}]}}
    job = {"t": ["2025-01-01 08:00", "2025-01-01 09:00"]}, {"t": "timestamp"}, features
    old = run(*job, source={"timezone": "UTC"})
    for name, zone, not_kept in [("same", "UTC", ()), ("moved", SEOUL, ("hour",))]:
        new = run(*job, name=name, source={"timezone": zone}, extend=old)
        assert new.manifest.earlier_fits == {old.fit_id: not_kept}


def test_a_function_keeps_only_the_ids_that_can_be_compared(tmp_path):
    import tensorflow_transform as tft

    def function(inputs):
        ids = {name: tft.compute_and_apply_vocabulary(inputs[name]) for name in ("w", "y")}
        return ids | {"z": tft.scale_to_z_score(inputs["x"])}

    job = {
        "schema": {"w": "string", "x": "float", "y": "string"},
        "preprocessing_fn": function,
        "label": "y",
    }
    old = skewless.run(job, data=OLD, output=tmp_path / "old")
    new = skewless.run(job, data=NEW | {"y": OLD["y"]}, output=tmp_path / "new", extend=old)
    assert new.manifest.earlier_fits == {old.fit_id: ("w",)}
    assert any('gives "z". Those that use an analyzer' in w for w in new.manifest.warnings)
