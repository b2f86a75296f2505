"""apply, drift, --extend and decode."""

import json
import runpy

import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from without_beam import stages_in_this_thread

import skewless
from skewless.cli.main import main
from skewless.reports.drift import compared
from skewless.reports.drift.subjects import Subject
from skewless.reports.statistics import ColumnProfile
from skewless.schemas.settings import DriftThresholds
from support import ROOT, scalars, serve, small_model, stored, trips, write_csv


@pytest.mark.without_beam
def test_apply_refits_nothing_and_needs_no_label(trips_output, tmp_path):
    new = {"stops": [1, None], "fare": [1000.0, None], "city": ["Atlantis", "Busan"], "id": [7, 8]}
    (tmp_path / "new.jsonl").write_text(
        "".join(
            json.dumps(dict(zip(new, row, strict=True))) + "\n"
            for row in zip(*new.values(), strict=True)
        )
    )
    for number, data in enumerate(
        [write_csv(tmp_path / "new.csv", new), tmp_path / "new.jsonl", new]
    ):
        applied = trips_output.apply(data, tmp_path / str(number))
        assert applied.fitted("fare") == trips_output.fitted("fare")
        assert set(stored(applied)) == {"id", "city", "fare", "stops"}
        assert scalars(applied, "city") == [4, 1]
        assert next(iter(applied.dataset()))["id"].numpy().tolist() == [7, 8]
        assert "2 raw rows" in applied.verify()[-1]
    assert (
        scalars(trips_output.apply(new | {"tipped": ["no", "no"]}, tmp_path / "labelled"), "tipped")
        == [trips_output.vocabulary("tipped").index("no")] * 2
    )
    with pytest.raises(skewless.DataError, match='no column "fare"'):
        trips_output.apply(
            write_csv(tmp_path / "short.csv", {"id": [1], "city": ["a"], "stops": [1]}),
            tmp_path / "none",
        )


def test_drift_is_quiet_on_the_same_distribution_and_names_what_moved(
    trips_output, tmp_path, capsys
):
    same = trips(1000, seed=5) | {"id": list(range(0, 2000, 2))}
    assert main(["drift", trips_output.path, write_csv(tmp_path / "same.csv", same)]) == 0
    assert "No drift, in 1,000 rows." in capsys.readouterr().out
    moved = same | {
        "fare": [fare and fare * 5 for fare in same["fare"]],
        "city": ["Atlantis"] * 300 + same["city"][300:],
        "id": [None] * 250 + same["id"][:750],
    }
    del moved["tipped"]
    arguments = ["drift", trips_output.path, write_csv(tmp_path / "moved.csv", moved), "--json"]
    assert main([*arguments, "--report", str(tmp_path / "drift.html")]) == 1
    result = json.loads(capsys.readouterr().out)
    assert result["drifted"] == ["id", "city", "fare"]
    city, fare = result["columns"]["city"], result["columns"]["fare"]
    assert city["distance"] == pytest.approx(300 / sum(c is not None for c in moved["city"]))
    assert city["oov_rate"] == pytest.approx(
        np.mean([c in ("Atlantis", None) for c in moved["city"]])
    )
    assert result["columns"]["id"]["missing_change"] == 0.25
    top = json.loads((tmp_path.parent / trips_output.path / "statistics.json").read_text())[
        "columns"
    ]["train"]["fare"]["max"]
    assert fare["out_of_range"] == pytest.approx(
        np.mean([f > top for f in moved["fare"] if f]), abs=0.01
    )
    assert "has drifted" in (tmp_path / "drift.html").read_text()
    lenient = dict.fromkeys(["jensen_shannon", "l_infinity", "missing", "oov", "out_of_range"], 1)
    with stages_in_this_thread():
        assert trips_output.drift(moved, thresholds=lenient).drifted == []
        assert trips_output.drift(moved, thresholds={"ignore": ["id", "fare"]}).drifted == ["city"]
    with pytest.raises(skewless.JobError, match='"fair" is no column, feature'):
        trips_output.drift(moved, thresholds={"ignore": "fair"})


def profiled(**columns):
    profiles = {}
    for name, values in columns.items():
        kind = "category" if values.dtype.kind == "i" else "number"
        total = ColumnProfile(kind)
        distinct, counts = np.unique(values, return_counts=True)
        total.merge(ColumnProfile.of(kind, pa.array(distinct, from_pandas=True), counts, 1 << 14))
        profiles[name] = total.to_json()
    return profiles


def drifts(old, new):
    subjects = [Subject("column", name, old[name], new[name]) for name in old]
    return compared(subjects, DriftThresholds())


@pytest.mark.parametrize(
    ("train_rows", "new_rows"), [(10, 10), (20, 5000), (5000, 1), (5000, 8), (5000, 60), (300, 300)]
)
def test_two_samples_of_one_distribution_raise_no_alarm(train_rows, new_rows):
    rng = np.random.default_rng(train_rows + new_rows)

    def sample(rows):
        gappy = np.where(rng.random(rows) < 0.3, np.nan, rng.normal(size=rows))
        return profiled(
            x=rng.lognormal(size=rows),
            gappy=gappy,
            few=rng.poisson(1, rows) * 1.0,
            kind=rng.integers(0, 3, rows),
            tail=rng.zipf(1.3, rows),
        )

    assert not any(
        column.alarms for _ in range(40) for column in drifts(sample(train_rows), sample(new_rows))
    )


def test_jensen_shannon_by_arithmetic():
    old, new = (
        profiled(x=np.repeat([0.0, 1.0], [500, 500])),
        profiled(x=np.repeat([0.0, 1.0], [900, 100])),
    )

    def entropy(p):
        return -p * np.log2(p) - (1 - p) * np.log2(1 - p)

    [column] = drifts(old, new)
    assert column.distance == pytest.approx(entropy(0.7) - (entropy(0.5) + entropy(0.9)) / 2)
    assert column.alarms == ("jensen_shannon",)


@pytest.mark.without_beam
def test_extend_keeps_every_old_id_in_the_records_and_at_serving(tmp_path):
    job = {"schema": {"w": "string"}, "features": {"w": [{"vocabulary": {"oov_buckets": 2}}]}}
    old = skewless.run(job, data={"w": list("aaabbc")}, output=tmp_path / "old")
    new = skewless.run(job, data={"w": list("zzzzccyb")}, output=tmp_path / "new", extend=old)
    assert new.vocabulary("w") == list("abczy")
    assert scalars(new, "w") == [3, 3, 3, 3, 2, 2, 4, 1]
    assert new.manifest.extended == {
        "w": {"kept_ids": [0, 3], "new_ids": [3, 5], "old_oov_ids": [3, 5], "oov_ids": [5, 7]}
    }
    model = small_model(new)
    model.set_weights([np.ones((1, 1)), np.zeros(1)])
    new.export(model, tmp_path / "export")
    assert serve(tmp_path / "export", w=list("abc"))["predictions"].ravel().tolist() == [0, 1, 2]
    carried = runpy.run_path(str(ROOT / "examples/carry_embedding.py"))["carried"]
    table = carried(np.array([[10.0], [11], [12], [20], [30]]), np.zeros((7, 1)), new, "w")
    assert table.ravel().tolist() == [10, 11, 12, 25, 25, 20, 30]
    again = skewless.run(
        job, data={"w": ["q"]}, output=tmp_path / "new", extend=new, overwrite=True
    )
    assert again.vocabulary("w") == list("abczyq")


def test_decode_gives_tokens_and_units(trips_output):
    assert trips_output.decode("city", [1, 0, 4]).tolist() == ["Busan", "Seoul", None]
    scaled = trips_output.transform(
        {"id": [0, 0], "city": ["", ""], "fare": [3.5, 80], "stops": [0, 0]}
    )["fare"]
    np.testing.assert_allclose(trips_output.decode("fare", scaled), [3.5, 80], rtol=1e-5)
    with pytest.raises(skewless.JobError, match="bucketize can't be undone"):
        trips_output.decode("stops", [0])


@pytest.mark.without_beam
def test_new_data_for_a_job_that_init_wrote_for_a_file_with_no_header(tmp_path):
    rows = [f"{n % 7},x{n % 3},{'ab'[n % 2]}" for n in range(30)]
    (tmp_path / "a.data").write_text("\n".join(rows))
    job = tmp_path / "job.yaml"
    assert main(["init", str(tmp_path / "a.data"), "--label", "column_3", "-o", str(job)]) == 0
    output = skewless.run(job)
    forms = {
        "same": rows,
        "unlabelled": [row[:-2] for row in rows],
        "headed": ["column_1,column_2,column_3", *rows],
    }
    for name, lines in forms.items():
        (path := tmp_path / f"{name}.data").write_text("\n".join(lines))
        applied = output.apply(path, tmp_path / name)
        assert applied.decode("column_2", scalars(applied, "column_2")).tolist() == [
            f"x{n % 3}" for n in range(30)
        ]
        assert output.drift(path).rows == 30


def test_new_data_with_no_rows_is_not_called_train(trips_output, tmp_path):
    with pytest.raises(skewless.DataError, match=r"empty\.csv: there are no rows to use"):
        trips_output.drift(write_csv(tmp_path / "empty.csv", trips(0)))


@pytest.mark.without_beam
def test_decode_takes_keys_as_pandas_holds_them(run):
    data = {"area": [8, 8, 9, 9], "name": list("aabb"), "x": [1, 3, 100, 300]}
    features = {key: {"from": "x", "ops": [{"z_score": {"per": key}}]} for key in ("area", "name")}
    output = run(data, {"area": "optional int", "name": "string", "x": "float"}, features)
    for dtype in ("float64", "Int64", "object"):
        keys = pd.Series([8, 9, None], dtype=dtype)
        assert output.decode("area", [1.0, -1.0, 0.0], keys=keys).tolist() == [3, 100, 101]
    with pytest.raises(skewless.JobError, match='Give raw values of column "name"'):
        output.decode("name", [1.0], keys=[0])


@pytest.mark.without_beam
def test_decode_refuses_a_feature_of_a_function(run):
    def function(inputs):
        return {"x": inputs["x"] * 2}

    features = {"kept": {"from": "x", "ops": []}}
    output = run({"x": [1, 2]}, {"x": "float"}, features, preprocessing_fn=function)
    assert output.decode("kept", [2.0]).tolist() == [2]
    with pytest.raises(skewless.JobError, match="comes from the preprocessing_fn"):
        output.decode("x", [2.0])


@pytest.mark.without_beam
def test_extend_tells_when_a_raw_value_may_get_another_id(tmp_path):
    job = {"schema": {"w": "string"}, "features": {"w": ["vocabulary"]}}
    old = skewless.run(job, data={"w": list("AAB")}, output=tmp_path / "old")
    job["features"]["w"] = ["lower", "vocabulary"]
    new = skewless.run(job, data={"w": list("AAB")}, output=tmp_path / "new", extend=old)
    assert [w[:43] for w in new.manifest.warnings] == [
        'Feature "w" makes its tokens in another way'
    ]
    applied = old.apply({"w": ["A"]}, tmp_path / "applied")
    with pytest.raises(skewless.JobError, match="Extend the output that was applied"):
        skewless.run(job, data={"w": ["A"]}, output=tmp_path / "third", extend=applied)


@pytest.mark.without_beam
def test_last_weeks_model_and_export_are_refused_by_feature(tmp_path):
    features = {"w": ["vocabulary"], "hot": {"from": "w", "ops": ["vocabulary", "one_hot"]}}
    job = {"schema": {"w": "string"}, "features": features}
    old = skewless.run(job, data={"w": list("ab")}, output=tmp_path / "old")
    new = skewless.run(job, data={"w": list("bc")}, output=tmp_path / "new", extend=old)
    ids = old.keras_inputs()["w"]
    model = keras.Model({"w": ids}, keras.layers.Embedding(old.cardinality("w"), 2)(ids))
    with pytest.raises(skewless.JobError, match='no embedding for id 3 of feature "w"'):
        new.export(model, tmp_path / "refused")
    old.export(small_model(old), tmp_path / "export")
    with pytest.raises(skewless.VerificationError, match='Feature "hot"'):
        new.verify(tmp_path / "export")


def test_apply_speaks_of_the_new_data(trips_output, tmp_path):
    new = {"id": [1, 2], "city": ["Seoul", "Busan"], "fare": [None, None], "stops": [1, 2]}
    warnings = trips_output.apply(new, tmp_path / "a").manifest.warnings
    assert warnings[0].startswith('Column "fare" has no value at all in the new data')
    with pytest.raises(skewless.DataError, match='leave out the column "tipped"'):
        trips_output.apply(new | {"tipped": [None, None]}, tmp_path / "b")


@pytest.mark.without_beam
def test_none_takes_a_source_setting_away(run, tmp_path):
    output = run({"x": [1, -1]}, {"x": "int"}, {"x": []}, source={"where": "x > 0"})
    new = {"x": [-2, 2]}
    assert scalars(output.apply(new, tmp_path / "kept"), "x") == [2]
    assert scalars(output.apply(new, tmp_path / "all", source={"where": None}), "x") == [-2, 2]
    file = write_csv(tmp_path / "new.csv", new)
    flags = ["--output", str(tmp_path / "by-flag"), "--source", "where=null"]
    assert main(["apply", output.path, file, *flags]) == 0
    assert scalars(tmp_path / "by-flag", "x") == [-2, 2]
