"""One contract for every registered op. All cases share one run."""

import html
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import skewless
from op_cases import CASES, EVAL, INTERQUARTILE, NAN, SCHEMA, TRAIN, X, ratios
from skewless.transforms.ops.registry import built_in_ops
from support import write_csv


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    data = {name: TRAIN[name] + EVAL[name] for name in SCHEMA} | {
        "split": ["train"] * 10 + ["eval"] * 5
    }
    folder = tmp_path_factory.mktemp("ops")
    names = write_csv(folder / "names.csv", {"n": [9, 11], "name": ["nine", "11"]})
    job = {
        "schema": SCHEMA,
        "lookups": {"names": {"path": names, "key": "n", "schema": {"name": "string"}}},
        "splits": {"column": "split"},
        "features": {
            name: {"expr" if name == "expr" else "from": column, "ops": ops}
            for name, (column, ops, _) in CASES.items()
        },
    }
    return skewless.run(job, data=data, output=folder / "out")


@pytest.fixture(scope="module")
def results(output):
    loaded = [next(iter(output.dataset(split, shuffle=False))) for split in ("train", "eval")]
    # Train's records have it out of fold, which test_target_encode.py checks.
    loaded[0] |= output.transform(TRAIN, features=["target_encode"])
    return [(TRAIN, loaded[0]), (EVAL, loaded[1]), (EVAL, output.transform(EVAL))]


def test_every_registered_op_has_a_case():
    """Some need a label or a function: see test_weight.py and tests/functions. For `within`, see
    test_history_export.py."""
    cases = {name.split()[0] for name in CASES}
    of_functions = {"preprocessing_fn", "tft.vocabulary", "tft.bucketize"}
    assert cases | {"balanced", "downsample", "within", *of_functions} == set(built_in_ops())


@pytest.mark.parametrize("name", CASES)
def test_op_agrees_with_its_oracle(output, results, name):
    spec = output.manifest.features[name]
    for rows, features in results:
        got, expected = features[name], CASES[name][2](rows)
        if spec.dtype == "float32":
            np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)
            assert np.isfinite(got).all()
            continue
        got = (
            got.to_list()
            if hasattr(got, "to_list")
            else got
            if isinstance(got, list)
            else np.asarray(got).tolist()
        )
        assert got == expected
        if spec.cardinality is not None:
            assert all(0 <= i < spec.cardinality for i in tf.nest.flatten(got))


@pytest.mark.parametrize("name", ["robust_scale", "quantile_scale", "clip quantiles"])
def test_a_scaled_number_decodes(output, name):
    numbers = [1.0, 2.5, 3.25, 6.0]
    scaled = output.transform({"x": numbers}, features=[name])[name]
    np.testing.assert_allclose(output.decode(name, scaled), numbers, rtol=1e-5)


def test_other_ops_decode_as_far_as_they_can(output):
    made = output.transform(EVAL, features=["cyclic", "expr", "lookup", "pad last"])
    hours = output.decode("cyclic", made["cyclic"])
    np.testing.assert_allclose(hours, [NAN, 11, 10, -(2**40) % 24, 9], rtol=1e-6)
    np.testing.assert_allclose(output.decode("expr", made["expr"]), ratios(EVAL), rtol=1e-6)
    assert output.decode("pad last", made["pad last"])[1:3].tolist() == [[None, 1], [2, 2]]
    for name in ("count", "target_encode", "concat", "date_part hour"):
        with pytest.raises(skewless.JobError, match=f"{name.split()[0]} can't be undone"):
            output.decode(name, [0])


def test_the_report_describes_every_op(output):
    report = html.unescape(Path(output.path, "report.html").read_text())
    assert [name for name in CASES if f"<code>{name.split()[0]}" not in report] == []
    for fact in [
        f"median 2.5, interquartile range {INTERQUARTILE:g}",
        "7 values, largest count 3",
        f"prior {X.mean():.5g}, 6 values; train's rows are encoded out of fold",
        "expr(n / x)",
        'lookup("names.name")',
    ]:
        assert fact in report


def test_serving_gives_every_op_the_values_in_the_records(output, tmp_path):
    inputs = output.keras_inputs()
    output.export(
        keras.Model(inputs, keras.layers.Dense(1)(inputs["one_hot"])), tmp_path / "export"
    )
    checks = "\n".join(output.verify(tmp_path / "export"))
    assert f"15 raw rows through the saved graph: {len(CASES)} features match" in checks
    assert "serving_default" in checks
    assert "serve_examples" in checks


def test_lower_keeps_what_follows_a_nul(output):
    assert output.transform({"s": ["A\0Ü"]}, features=["lower"])["lower"] == ["a\0ü".encode()]


def test_an_onnx_export_refuses_an_image_by_name(output, tmp_path):
    with pytest.raises(skewless.JobError, match='Feature "resize" needs an image, which ONNX'):
        output.export(None, tmp_path / "export", format="onnx")
    assert not (tmp_path / "export").exists()
