"""Rejects that are under `max_rejects`, but gather in one file, split or class."""

import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import skewless
from support import write_csv


def job_on(tmp_path, files, **more):
    (tmp_path / "data").mkdir()
    for name, columns in files.items():
        write_csv(tmp_path / "data" / name, columns)
    job = {"source": {"path": str(tmp_path / "data")}, "schema": {"x": "float"}}
    return job | {"features": {"x": []}, "output": {"path": str(tmp_path / "out")}} | more


def test_a_whole_file_stops_the_run_unless_the_job_sets_max_rejects(tmp_path):
    job = job_on(tmp_path, {"jan.csv": {"x": range(1000)}, "feb.csv": {"x": ["5 kg"] * 9}})
    message = r'(?s)9 of the 9 rows of file \S*feb.csv .*feb.csv:2: .*"5 kg".*source.max_rejects'
    with pytest.raises(skewless.DataError, match=message):
        skewless.run(job)
    assert not (tmp_path / "out").exists()
    job["source"]["max_rejects"] = 0.01
    assert skewless.run(job).splits == {"train": 1000}


def test_bad_rows_scattered_over_many_small_files_pass(tmp_path):
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 6, 400)
    files = {
        f"{n}.csv": {"x": np.where(rng.random(size) < 0.007, "bad", "1")}
        for n, size in enumerate(sizes)
    }
    bad = [(own["x"] == "bad").mean() for own in files.values()]
    assert max(bad) == 1 and np.count_nonzero(bad) > 5
    assert skewless.run(job_on(tmp_path, files)).manifest.rows.read == sizes.sum()


def test_half_of_a_split_stops_the_run(run):
    data = {"y": ["a", "b"] * 1000 + ["a", "b."] * 15, "part": ["train"] * 2000 + ["eval"] * 30}
    with pytest.raises(skewless.DataError, match='15 of the 30 rows of split "eval"'):
        run(data, {"y": "string"}, {"y": ["vocabulary"]}, label="y", splits={"column": "part"})


@pytest.mark.parametrize("bad", ["soon,1", "1700003000,1,extra"])
def test_rows_with_no_time_count_for_the_split_around_them(tmp_path, bad):
    job = job_on(tmp_path, {}, schema={"t": "timestamp", "x": "float"})
    job["splits"] = {"time": {"column": "t", "from": {"eval": "1700002980"}}}
    lines = [f"{1_700_000_000 + n},1" for n in range(3000)] + [bad] * 20
    (tmp_path / "data/a.csv").write_text("\n".join(["t,x", *lines]))
    with pytest.raises(skewless.DataError, match='20 of the 40 rows of split "eval"'):
        skewless.run(job)


def test_half_of_what_where_keeps_stops_the_run_but_rows_that_it_cannot_judge_do_not(run):
    data = {"n": range(4000), "x": ["bad", 1] * 20 + [1] * 3960}
    job = {"n": "int", "x": "float"}, {"x": []}
    with pytest.raises(skewless.DataError, match='20 of the 40 rows of split "train"'):
        run(data, *job, source={"where": "n < 40"})
    data = {"n": [*range(3980), *["bad"] * 20], "x": [1] * 4000}
    assert run(data, *job, source={"where": "n < 40"}).splits == {"train": 40}


def gives_nan(inputs):
    return {"x": tf.math.log(inputs["x"]), "y": inputs["lost"]}


@pytest.mark.parametrize(
    ("label", "bad", "name"),
    [
        ({"y": {"from": "kind", "ops": ["vocabulary"]}}, "1,200 or more", '"fraud"'),
        ({"y": {"from": "lost"}}, "1,200 or more", "1"),
        ({"y": {"expr": "refund > 0.5 * price"}}, "1,200 or more", "1"),
        (
            {"y": {"from": "refund", "ops": [{"bucketize": {"boundaries": [9]}}]}},
            "1,200 or more",
            "1",
        ),
        (None, -1, "1"),
    ],
)
def test_half_of_a_rare_class_stops_the_run(run, label, bad, name):
    lost = np.arange(2000) >= 1981
    data = {"x": [1] * 1991 + [bad] * 9, "lost": lost, "kind": np.where(lost, "fraud", "fine")}
    data |= {"price": np.arange(2000) + 1.0, "refund": lost * np.arange(2000.0)}
    schema = {"x": "float", "lost": "bool", "kind": "string", "price": "float", "refund": "float"}
    more = {} if label else {"preprocessing_fn": gives_nan}
    with pytest.raises(skewless.DataError, match=f'9 of the 19 rows of "y"\'s class {name} '):
        run(data, schema, label and {"x": [], **label}, label="y", **more)


def test_a_class_of_bad_images_stops_the_run(run):
    Image.new("RGB", (1, 1)).save(png := io.BytesIO(), "PNG")
    data = {"image": [png.getvalue()] * 600 + [b"HEIC"] * 4, "y": [0] * 600 + [1] * 4}
    with pytest.raises(skewless.DataError, match='4 of the 4 rows of "y"\'s class 1 '):
        run(data, {"image": "image", "y": "int"}, {"image": [], "y": []}, label="y")


def test_rare_labels_that_the_vocabulary_leaves_out_are_no_lost_class(run):
    data = {"y": ["a", "b"] * 500 + ["rare"] * 5}
    output = run(data, {"y": "string"}, {"y": [{"vocabulary": 2}]}, label="y")
    assert output.manifest.rejects == {"unseen label": 5}


def test_new_data_is_held_to_the_same_and_predict_marks_what_is_no_row(tmp_path):
    output = skewless.run(job_on(tmp_path, {"jan.csv": {"x": range(1000)}}))
    write_csv(tmp_path / "data/feb.csv", {"x": ["5 kg"] * 9})
    with pytest.raises(skewless.DataError, match=r"9 of the 9 rows of file \S*feb.csv"):
        output.apply(tmp_path / "data", tmp_path / "new")
    output.export(None, tmp_path / "export")
    (tmp_path / "new.csv").write_text("shop,x\na,1\nb,2\nshop,x\nc,3\nTotal,6\n")
    result = skewless.load_export(tmp_path / "export").predict_files(
        tmp_path / "new.csv", tmp_path / "scores"
    )
    assert (result.rows, result.errors) == (5, 2)
