"""Expected values are NumPy's on the first rows, or a run's where the two must agree."""

import itertools

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import skewless
from support import trips, trips_job, write_csv, write_job

SCALED = {"schema": {"x": "float"}, "features": {"z": {"from": "x", "ops": ["z_score"]}}}


def z_scores(values):
    values = np.asarray(values, float)
    return (values - values.mean()) / values.std()


def test_features_follow_their_raw_columns_and_nothing_is_written(tmp_path):
    data = {"city": ["Seoul", None, "Busan", "Seoul"], "fare": [8, 2, None, 2], "id": [1, 2, 3, 4]}
    job = {
        "source": {"path": write_csv(tmp_path / "t.csv", data | {"miles": [4, 1, 1, 4]})},
        "schema": {"id": "int", "city": "optional string", "fare": "optional int", "miles": "int"},
        "features": {
            "city": ["vocabulary"],
            "per_mile": {"expr": "fare / miles", "ops": [{"impute": "mean"}]},
        },
        "output": {"path": "out"},
    }
    frame = skewless.preview(write_job(tmp_path, job))
    assert list(frame) == ["city (raw)", "city", "fare", "miles", "per_mile", "id"]
    assert frame["city (raw)"].isna().tolist() == [False, True, False, False]
    assert frame["city"].tolist() == [0, 2, 1, 0]
    assert frame["fare"].tolist() == [8, 2, pd.NA, 2]
    assert frame["per_mile"].tolist() == [2, 2, 1.5, 0.5]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["job.yaml", "t.csv"]


@pytest.mark.without_beam
def test_it_gives_what_a_run_on_those_rows_writes(tmp_path):
    rows = pd.DataFrame(trips(600))
    write_csv(tmp_path / "areas.csv", {"city": ["Seoul", "Lagos"], "size": [605, 1171]})
    job = trips_job(tmp_path / "first.csv", tmp_path / "out")
    job["lookups"] = {
        "areas": {"path": str(tmp_path / "areas.csv"), "key": "city", "schema": {"size": "float"}}
    }
    job["lookups"]["areas"]["schema"]["city"] = "string"
    job["features"] |= {
        "rate": {"from": "city", "ops": [{"target_encode": {"target": "id"}}]},
        "size": {"from": "areas.size", "ops": [{"impute": "mean"}]},
        "hot": {"from": "fare", "ops": ["z_score", {"bucketize": 3}, "one_hot"]},
        "words": {"from": "city", "ops": ["tokenize", "vocabulary"]},
    }
    rows[:200].to_csv(tmp_path / "first.csv", index=False)
    output = skewless.run(job)
    rows.to_csv(tmp_path / "first.csv", index=False)
    frame = skewless.preview(job, rows=200)
    assert frame["id (raw)"].tolist() == list(range(200))
    for split in ("train", "eval"):
        written, shown = output.to_pandas(split), frame[frame["split"] == split]
        assert len(written) > 20
        for name in job["features"]:
            as_lists = [[np.asarray(cell).tolist() for cell in f[name]] for f in (shown, written)]
            assert as_lists[0] == as_lists[1], name


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.jsonl", "a.parquet", "many"])
def test_it_fits_on_the_first_thousand_rows_of_a_source(tmp_path, name):
    table, path = pd.DataFrame({"x": np.arange(90_000) ** 2 % 1009}), tmp_path / name
    if name == "many":
        path.mkdir()
        for n in range(60):
            table[30 * n : 30 * n + 30].to_csv(path / f"{n:02}.csv", index=False)
    elif name == "a.jsonl":
        table.to_json(path, orient="records", lines=True)
    else:
        (table.to_parquet if name == "a.parquet" else table.to_csv)(path, index=False)
    frame = skewless.preview(SCALED | {"source": {"path": str(path)}})
    np.testing.assert_allclose(frame["z"], z_scores(table["x"][:1000]), atol=1e-6)


def test_it_reads_no_further_than_it_needs(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"x\n" + b"1\n2\n" * 500_000 + b'"never closed\xff')
    assert len(skewless.preview(SCALED | {"source": {"path": str(tmp_path / "a.csv")}})) == 1000
    endless = ({"x": n} for n in itertools.count())
    assert skewless.preview(SCALED, endless, rows=5)["x"].tolist() == [0, 1, 2, 3, 4]
    assert next(endless)["x"] < 100


def test_it_reads_on_when_the_first_rows_are_filtered_out(tmp_path):
    source = {"path": write_csv(tmp_path / "a.csv", {"x": range(200_000)}), "where": "x >= 150000"}
    frame = skewless.preview(SCALED | {"source": source}, rows=3)
    assert frame["x"].tolist() == [150_000, 150_001, 150_002]


def test_a_frame_keeps_its_index_and_a_bad_row_is_left_out_with_a_warning():
    data = pd.DataFrame({"x": ["1", "far", "3", "8"]}, index=list("abcd"))
    with pytest.warns(skewless.SkewlessWarning, match='1 bad row .* "far" is not a float') as found:
        frame = skewless.preview(SCALED, data)
    assert found[0].filename == __file__
    assert frame["z"].to_dict() == pytest.approx(dict(zip("acd", z_scores([1, 3, 8]), strict=True)))


def test_each_split_of_files_has_its_first_rows_and_only_train_is_fitted(tmp_path):
    files = {"train": {"x": [1, 3, 100]}, "eval": {"x": [5, 6, 7]}}
    splits = {"files": {name: write_csv(tmp_path / f"{name}.csv", x) for name, x in files.items()}}
    frame = skewless.preview(SCALED | {"splits": splits}, rows=2)
    assert frame.groupby("split")["z"].agg(list).to_dict() == {"train": [-1, 1], "eval": [3, 4]}


def test_an_image_is_given_as_its_scaled_pixels(tmp_path):
    for label, level in (("dark", 0), ("light", 200)):
        (tmp_path / label).mkdir()
        Image.new("RGB", (6, 4), (level,) * 3).save(tmp_path / label / "a.png")
    job = {
        "source": {"path": str(tmp_path)},
        "schema": {"image": "image", "label": "string"},
        "features": {"image": [{"resize": [2, 3]}, "normalize"], "label": ["vocabulary"]},
    }
    pixels = np.stack(skewless.preview(job).sort_values("label (raw)")["image"])
    np.testing.assert_allclose(pixels, [np.full((2, 3, 3), -1), np.full((2, 3, 3), 1)], atol=1e-5)


@pytest.mark.parametrize("analyzers", ["auto", "beam"])
def test_a_functions_features_are_shown(analyzers):
    def preprocessing_fn(inputs):
        import tensorflow_transform as tft

        return {"z": tft.scale_to_z_score(inputs["x"])}

    job = {"schema": {"x": "float"}, "preprocessing_fn": preprocessing_fn, "analyzers": analyzers}
    frame = skewless.preview(job, {"x": [1, 3, 8, 1000]}, rows=3)
    assert list(frame) == ["x", "z"]
    np.testing.assert_allclose(frame["z"].tolist(), z_scores([1, 3, 8]), atol=1e-6)


def test_rows_that_a_run_would_reject_for_their_results_are_left_out():
    job = {
        "schema": {"x": "float", "y": "string"},
        "preprocessing_fn": lambda inputs: {"inverse": 1 / inputs["x"]},
        "features": {"y": [{"vocabulary": {"top_k": 1}}]},
        "label": "y",
    }
    with pytest.warns(skewless.SkewlessWarning, match="2 bad rows.*NaN or infinity"):
        frame = skewless.preview(job, {"x": [2, 0, 4, 5], "y": list("aaab")})
    assert frame["inverse"].to_dict() == {0: 0.5, 2: 0.25}


@pytest.mark.parametrize(
    ("more", "data", "rows", "error", "message"),
    [
        ({}, {"x": [1]}, 0, skewless.JobError, "rows is 0. Give a whole number"),
        (
            {"schema": {"x": "int"}, "features": {"x": [{"hash": 1_000_000}, "one_hot"]}},
            {"x": range(1000)},
            None,
            skewless.JobError,
            'has 1,000,00[01] values, most of them in feature "x"',
        ),
        ({}, None, None, skewless.JobError, "source"),
        ({}, {"x": ["a", "b"]}, None, skewless.DataError, '2 rejected.*\n.*"a" is not a float'),
        (
            {"splits": {"column": "part"}},
            {"x": [1, 2], "part": ["eval", "train"]},
            1,
            skewless.DataError,
            "no row of train to fit on among the first 1 row. Raise `rows`",
        ),
    ],
)
def test_a_preview_that_cannot_be_made_says_why(more, data, rows, error, message):
    with pytest.raises(error, match=message):
        skewless.preview(SCALED | more, data, rows=rows)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([pd.DataFrame({"x": [1]}), SCALED], "`job` is of type DataFrame. .* Rows go in `data`"),
        (["schema:\n  x: float\n"], "`job` is the text of a job"),
        ([SCALED, pd.Series([1.5])], "it has an item of type float. Give a table"),
        ([SCALED, "a.csv"], "name it in the job's source.path"),
        ([SCALED, {"other": [1]}], "columns that the job doesn't read: other"),
    ],
)
def test_arguments_of_the_wrong_kind_are_named(arguments, message):
    with pytest.raises(skewless.SkewlessError, match=message):
        skewless.preview(*arguments)
