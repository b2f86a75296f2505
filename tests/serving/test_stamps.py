"""A model goes only in front of the fit that it was trained on."""

import json
import os
import shutil
import time
import warnings
import zipfile

import keras
import pytest
import tensorflow as tf

import skewless
from skewless.cli.main import main
from skewless.runtime.description import DESCRIPTION, Description
from skewless.serving.export.saved_model import Blueprint
from skewless.serving.models.stamps import saved_at
from skewless.training import reads
from skewless.transforms.saved import TracedTransform
from support import serve, small_model, trips, trips_job, write_csv


def fit(folder, cities, extend=None, **features):
    job = {
        "schema": {"city": "string", "x": "float"},
        "features": {"city": ["vocabulary"]} | features,
    }
    data = {"city": list(cities), "x": range(len(cities))}
    return skewless.run(job, data=data, output=folder, overwrite=True, extend=extend)


def id_model(output):
    city = output.keras_inputs()["city"]
    return keras.Model({"city": city}, keras.ops.cast(city, "float32"))


def test_a_model_of_another_fit_is_refused_unless_that_is_allowed(tmp_path, capsys):
    first = fit(tmp_path / "out", "aab")
    first.save_model(model := id_model(first), file := tmp_path / "model.keras")
    loaded = keras.saving.load_model(file)
    assert (loaded.input.keys(), loaded.name) == ({"city"}, f"{model.name}_fit_{first.fit_id}")
    second = fit(tmp_path / "out", "abb")
    for given in (file, model, loaded):
        with pytest.raises(skewless.JobError, match=f"another fit, {first.fit_id}"):
            second.export(given, tmp_path / "export")
    arguments = ["export", second.path, "--model", str(file), "--to", str(tmp_path / "export")]
    assert main(arguments) == 2
    assert "--allow-other-fit" in capsys.readouterr().err
    assert not (tmp_path / "export").exists()
    assert main([*arguments, "--allow-other-fit"]) == 0
    assert skewless.load_export(tmp_path / "export").fit_id == second.fit_id

    second.save_model(loaded, file)  # as after training it on
    assert keras.saving.load_model(file).name == f"{model.name}_fit_{second.fit_id}"
    second.export(loaded, tmp_path / "again")


def test_extend_lets_a_model_pass_whose_inputs_kept_their_ids(tmp_path):
    features = {"x": [{"bucketize": 2}]}
    first = fit(tmp_path / "1", "aab", **features)
    first.save_model(id_model(first), tmp_path / "city.keras")
    first.save_model(small_model(first), tmp_path / "both.keras")
    second = fit(tmp_path / "2", "abbbbbc", first, **features)
    third = fit(tmp_path / "3", "ccccccd", second, **features)
    third.export(tmp_path / "city.keras", tmp_path / "export")
    assert serve(tmp_path / "export", city=list("abcd"))["predictions"].tolist() == [0, 1, 2, 3]
    with pytest.raises(skewless.JobError, match='did not keep the ids of feature "x"'):
        third.export(tmp_path / "both.keras", tmp_path / "other")
    assert not (tmp_path / "other").exists()


@pytest.fixture(scope="module")
def fits(tmp_path_factory):
    """`other` swaps the ids of `first`, and `extended` keeps those of the city but not of x."""
    folder, x = tmp_path_factory.mktemp("fits"), [{"bucketize": 2}]
    first = fit(folder / "first", "aab", x=x)
    return first, fit(folder / "other", "abb", x=x), fit(folder / "more", "abbbbbc", first, x=x)


@pytest.fixture
def exported(monkeypatch, tmp_path):
    """Gives the warnings of an export. It skips the tracing, which takes a second or two."""

    def write(blueprint, model):
        about = Description.of(blueprint.manifest, list(model.input), True)
        (blueprint.draft / DESCRIPTION).make_parents()
        (blueprint.draft / DESCRIPTION).write(about.to_json())

    def export(output, model, **options):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", skewless.SkewlessWarning)
            output.export(model, tmp_path / "export", **options)
        shutil.rmtree(tmp_path / "export")
        return [str(w.message) for w in caught if w.category is skewless.SkewlessWarning]

    monkeypatch.setattr(Blueprint, "write", write)
    return export


def own_model():
    city = keras.Input((), dtype="int64", name="city")
    return keras.Model({"city": city}, keras.ops.cast(city, "float32"))


def as_another_process():
    reads.reads.clear()
    reads.other_reads.clear()


@pytest.mark.parametrize(
    "read",
    [
        lambda output: output.dataset(),
        lambda output: output.batches(),
        lambda output: output.to_arrow(),
        lambda output: output.to_pandas(),
        lambda output: output.keras_inputs(),
        lambda output: output.transform({"city": ["a"], "x": [1]}),
    ],
)
def test_an_unstamped_model_is_of_the_fit_that_was_read(fits, exported, tmp_path, read):
    first, other, extended = fits
    read(first)
    (model := own_model()).save(file := tmp_path / "model.keras")
    for given in (model, file):
        with pytest.raises(skewless.JobError, match=f"{first.fit_id}.*allow_other_fit=True"):
            exported(other, given)
        assert exported(other, given, allow_other_fit=True) == []
        assert exported(first, given) == exported(extended, given) == []


def test_only_training_data_of_the_new_fit_lifts_the_refusal(fits, exported):
    first, other, extended = fits
    first.to_arrow()
    with pytest.raises(skewless.JobError, match='did not keep the ids of feature "x"'):
        exported(extended, small_model(first))
    model = id_model(first)
    other.transform({"city": ["a"], "x": [1]})
    with pytest.raises(skewless.JobError, match="another fit"):
        exported(other, model)
    other.to_arrow()
    assert "was built on the inputs of another fit" in exported(other, model)[0]
    assert exported(other, id_model(other)) == []


def test_the_data_of_another_task_says_nothing_of_a_model(fits, exported, run):
    run({"n": [1]}, {"n": "int"}, {"n": []}).to_arrow()
    assert exported(fits[0], own_model()) == []


def test_two_jobs_that_differ_only_in_their_label_are_both_noted_as_read(run):
    job = {"x": [1, 2], "y": [3, 4]}, {"x": "float", "y": "float"}, {"x": [], "y": []}
    first, second = (run(*job, name=label, label=label) for label in "xy")
    assert first.fit_id == second.fit_id
    first.to_arrow()
    second.to_arrow()
    assert second.fit_id in reads.fits_read(second.manifest, only_train=True)


def test_save_model_stamps_the_fit_that_was_read(fits, exported, tmp_path):
    first, other, _ = fits
    first.to_arrow()
    with pytest.warns(skewless.SkewlessWarning, match=f"another fit, {first.fit_id}"):
        other.save_model(own_model(), file := tmp_path / "model.keras")
    as_another_process()
    assert exported(first, file) == []
    with pytest.raises(skewless.JobError, match="trained on another fit"):
        exported(other, file)


def test_an_unstamped_file_that_is_older_than_the_fit_is_refused(fits, exported, tmp_path, capsys):
    _, other, extended = fits
    small_model(other).save(both := tmp_path / "both.keras")
    own_model().save(file := tmp_path / "model.keras")
    as_another_process()
    assert exported(other, file) == []
    for each in (file, both):
        os.utime(each, (time.time() - 3600,) * 2)
    other.to_arrow()  # after the model was saved
    assert main(["export", other.path, "--model", str(file), "--to", str(tmp_path / "1")]) == 2
    assert "older than the fit" in capsys.readouterr().err
    assert "a fit that this one extends" in exported(extended, file)[0]
    with pytest.raises(skewless.JobError, match='did not keep the ids of feature "x"'):
        exported(extended, both)


@pytest.mark.parametrize(("seconds", "is_older"), [(5 * 3600, False), (5 * 3600 + 100, True)])
def test_a_copy_is_as_old_as_its_model_in_any_time_zone(tmp_path, seconds, is_older):
    now = time.time()
    noted = time.strftime("%Y-%m-%d@%H:%M:%S", time.localtime(now - seconds))
    with zipfile.ZipFile(file := tmp_path / "model.keras", "w") as archive:
        archive.writestr("metadata.json", json.dumps({"date_saved": noted}))
    assert saved_at(file) == pytest.approx(now - seconds * is_older, abs=3)


def test_a_model_outlives_an_identical_refit(exported, tmp_path):
    first = fit(tmp_path / "out", "aab")
    first.to_arrow()
    (model := id_model(first)).save(file := tmp_path / "model.keras")
    again = fit(tmp_path / "again", "aab")
    assert exported(again, model) == exported(again, file) == []
    as_another_process()
    assert exported(fit(tmp_path / "out", "aab"), file) == []


def test_a_model_whose_label_was_rescaled_is_refused(exported, tmp_path):
    schema, features = {"city": "string", "y": "float"}, {"city": ["vocabulary"], "y": ["z_score"]}
    job = {"schema": schema, "features": features, "label": "y"}
    first = skewless.run(job, data={"city": list("ab"), "y": [1, 3]}, output=tmp_path / "1")
    first.save_model(model := id_model(first), tmp_path / "model.keras")
    data = {"city": list("ab"), "y": [1, 5]}
    second = skewless.run(job, data=data, output=tmp_path / "2", extend=first)
    with pytest.raises(skewless.JobError, match='the scale of label "y"'):
        exported(second, model)


def test_the_fit_id_follows_the_fit_and_not_the_files(trips_output, tmp_path):
    def fit_id(rows, **source):
        job = trips_job(write_csv(tmp_path / "copy.csv", rows), tmp_path / "out")
        job["source"] |= source
        job["output"]["compression"] = "gzip"
        return skewless.run(job, overwrite=True).fit_id

    assert fit_id(trips()) == trips_output.fit_id
    assert fit_id(trips(), trim=False) != trips_output.fit_id
    renamed = trips() | {"city": [city and city.upper() for city in trips()["city"]]}
    assert fit_id(renamed) != trips_output.fit_id
    assert trips_output.apply(trips(5), tmp_path / "applied").fit_id == trips_output.fit_id


def test_the_fit_id_covers_a_preprocessing_fn(tmp_path):
    import tensorflow_transform as tft

    def fit_id(xs, factor=2):
        def function(inputs):
            ids = tft.compute_and_apply_vocabulary(tf.strings.as_string(inputs["x"] > 0))
            return {"y": (inputs["x"] - tft.mean(inputs["x"])) * factor, "ids": ids}

        job = {"schema": {"x": "float"}, "preprocessing_fn": function}
        return skewless.run(job, data={"x": xs}, output=tmp_path / "out", overwrite=True).fit_id

    first = fit_id([1, 3])
    assert fit_id([3, 1]) == first
    assert first not in (fit_id([1, 5]), fit_id([1, 3], factor=3))


def test_a_graphs_digest_follows_its_branches_and_not_their_names():
    """An image's decoder is such a branch, and each trace names it anew."""

    def digest(factor):
        def function(raw):
            return {"y": tf.switch_case(raw["n"], [lambda: raw["n"], lambda: raw["n"] * factor])}

        traced = tf.function(function, autograph=False)
        concrete = traced.get_concrete_function({"n": tf.TensorSpec([], tf.int32)})
        return TracedTransform(concrete).digest()

    assert digest(2) == digest(2) != digest(3)
