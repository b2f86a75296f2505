"""A model goes only in front of the fit that it was trained on."""

import os
import time
import warnings

import keras
import pytest
import tensorflow as tf

import skewless
from skewless.cli.main import main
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


def test_an_unstamped_file_gives_a_warning_only_if_it_is_older_than_the_fit(tmp_path):
    output = fit(tmp_path / "out", "aab")
    id_model(output).save(file := tmp_path / "model.keras")
    with warnings.catch_warnings(action="error", category=skewless.SkewlessWarning):
        output.export(file, tmp_path / "1")
    os.utime(file, (time.time() - 3600,) * 2)
    with pytest.warns(skewless.SkewlessWarning, match="is older than the fit"):
        output.export(file, tmp_path / "2")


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
