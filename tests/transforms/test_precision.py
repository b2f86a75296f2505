"""Arithmetic is on the number that was written, in every entrance. The oracle is NumPy."""

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import skewless
from skewless.columns.floats import as_float64
from skewless.transforms.precision import widened
from support import Read, example, scalars, serve, write_csv

RNG = np.random.default_rng(0)
ROWS = 200
BEFORE = RNG.uniform(1e6, 9e7, ROWS).round(2)
AFTER = (BEFORE - RNG.uniform(0, 20, ROWS)).round(2)
FARE = 3 + np.arange(ROWS) / 4
DATA = {"before": BEFORE, "after": AFTER, "fare": FARE, "tips": (FARE / 5).round(2)}
DATA |= {"at": 1.7e9 + RNG.uniform(0, 600, ROWS).round(2), "x": RNG.normal(size=ROWS).round(8)}
EXPECTED = {
    "spent": (BEFORE - AFTER).astype(np.float32),
    "above": DATA["tips"] > 0.2 * FARE,
    "tie": DATA["tips"] == 0.2 * FARE,
    "at": (DATA["at"] - DATA["at"].mean()) / DATA["at"].std(),
    "large": BEFORE[0] + 0.005 <= BEFORE,
}


def halved(inputs):
    return {"half": inputs["before"] / tf.constant(2, tf.float32)}


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("precision")
    job = {
        "source": {"path": write_csv(folder / "a.csv", DATA)},
        "schema": dict.fromkeys(DATA, "float") | {"after": "optional float"},
        "preprocessing_fn": halved,
        "features": {
            "filled": {"from": "after", "ops": [{"fill_missing": 1234567.85}]},
            "spent": {"expr": "before - filled"},
            "above": {"expr": "tips > 0.2 * fare"},
            "tie": {"expr": "tips == 0.2 * fare"},
            "at": ["z_score"],
            "large": {
                "from": "before",
                "ops": [{"bucketize": {"boundaries": [BEFORE[0] + 0.005]}}],
            },
            "x": ["z_score"],
        },
    }
    output = skewless.run(job, output=folder / "out")
    output.export(None, folder / "out-export")
    return output


def check(features):
    for name, expected in EXPECTED.items():
        np.testing.assert_allclose(features[name], expected, 1e-6, 1e-6, err_msg=name)


def test_the_records_and_python(output):
    check({name: scalars(output, name) for name in EXPECTED})
    check(output.transform(DATA))
    check(skewless.load_export(f"{output.path}-export").predict(DATA))
    assert output.verify(f"{output.path}-export")
    row = {name: [1.0] for name in DATA} | {"before": [1234567.89], "after": [None]}
    assert output.transform(row)["spent"] == pytest.approx([0.04])


def test_the_signatures_take_float64_only_where_it_is_needed(output):
    export = f"{output.path}-export"
    specs = skewless.load_export(export)._loaded.signatures["serving_default"]
    dtypes = {name: spec.dtype for name, spec in specs.structured_input_signature[1].items()}
    assert dtypes == dict.fromkeys(DATA, "float64") | {"x": "float32"}
    check(serve(export, **DATA))
    check(serve(export, "serve_text", **{name: list(map(str, DATA[name])) for name in DATA}))


def test_an_example_may_have_a_number_as_text_too(output):
    row = {name: [1.0] for name in DATA} | {"before": [1234567.89], "after": [1234567.85]}
    exact = row | {"before$text": [b"1234567.89"], "after$text": [b"1234567.85"]}
    examples = [example(**row), example(**exact), example(**row | {"tips": [4.8], "fare": [24.0]})]
    served = serve(f"{output.path}-export", "serve_examples", examples=examples)
    assert served["spent"] == pytest.approx([0, 0.04, 0])
    assert served["above"][2] == (4.8 > 0.2 * 24)


def test_tf_transform_goes_on_giving_float32(output):
    import tensorflow_transform as tft

    opened = tft.TFTransformOutput(output.path)
    rows = [example(**{name: [float(DATA[name][row])] for name in DATA}) for row in range(ROWS)]
    raw = tf.io.parse_example(rows, opened.raw_feature_spec())
    assert np.array_equal(opened.transform_features_layer()(raw)["tie"], EXPECTED["tie"])
    assert set(opened.transform_raw_features({"x": raw["x"]})) == {"x"}


def test_a_float32_stands_for_its_short_decimal():
    texts = [f"{RNG.integers(-999_999, 10**6)}e{RNG.integers(-12, 1)}" for _ in range(2000)]
    short = np.array([*texts, "0", "0.001", "1000", "nan", "-inf"], float)
    long = np.array([1249999.75, 16777215, 3e38, np.pi, 1e-30], np.float32)
    narrow, expected = np.concatenate([short.astype(np.float32), long]), [*short, *long]
    np.testing.assert_array_equal(as_float64(narrow), expected)
    np.testing.assert_array_equal(tf.function(widened)(narrow), expected)


def test_a_typed_float32_and_a_lookup_tie_with_a_constant(run, tmp_path):
    table = write_csv(tmp_path / "t.csv", {"k": [1, 2], "v": [1234567.89, 0.1]})
    features = {"is": {"expr": "x == 0.1"}, "off": {"expr": "coalesce(t.v, 0) - 1234567.85"}}
    data = pa.table({"k": [1, 1], "x": pa.array([0.1, 0.3], pa.float32())})
    lookups = {"t": {"path": table, "key": "k", "schema": {"v": "float"}}}
    output = run(data, {"k": "int", "x": "float"}, features, lookups=lookups)
    assert scalars(output, "is") == [1, 0]
    assert scalars(output, "off") == pytest.approx([0.04] * 2)
    assert output.transform([{"k": 1, "x": np.float32(0.1)}])["is"] == [1]


def test_a_cycle_or_a_key_shows_small_differences_in_large_numbers(run):
    groups = np.arange(ROWS) % 2
    times = DATA["at"] + groups * 3e7
    features = {"a": [{"cyclic": 60}], "b": [{"min_max": {"per": "g"}}]}
    data = {"a": times, "b": times, "g": groups}
    found = run(data, {"a": "float", "b": "float", "g": "int"}, features).to_arrow().to_pydict()
    np.testing.assert_allclose(np.array(found["a"])[:, 0], np.sin(times * np.pi / 30), atol=1e-5)
    own = times[::2]
    np.testing.assert_allclose(found["b"][::2], (own - own.min()) / np.ptp(own), atol=1e-6)


@pytest.mark.parametrize(("size", "step"), [(2e6, 0.01), (30, 1e-7)])  # meters, and longitudes
def test_a_key_shows_differences_that_float32_would_merge(run, size, step):
    groups = np.arange(ROWS) % 4
    readings = size * (1 + groups) + step * RNG.integers(0, 200, ROWS)
    features = {name: [{"z_score": {"per": "g"}}] for name in ("a", "x")}
    features["since"] = {"expr": "at - 1700000000"}
    schema = {"a": "float", "x": "float", "at": "float", "g": "int"}
    output = run(DATA | {"a": readings, "g": groups}, schema, features)
    own = readings[::4]
    np.testing.assert_allclose(scalars(output, "a")[::4], (own - own.mean()) / own.std(), 0, 1e-5)
    np.testing.assert_allclose(scalars(output, "since"), DATA["at"] - 1.7e9, 1e-6)
    assert output.manifest.columns["x"].type == "float"


def test_a_boundary_is_not_reached_by_rounding(run):
    data = {"cents": [20.5, 999999.99, 1e6], "whole": [20.0, 999999.0, 1e6]}
    features = {name: [{"bucketize": {"boundaries": [1_000_000]}}] for name in data}
    output = run(data, dict.fromkeys(data, "float"), features)
    assert scalars(output, "cents") == scalars(output, "whole") == [0, 0, 1]
    assert output.manifest.columns["whole"].type == "float"


def test_where_compares_the_number_that_was_written(tmp_path):
    path = write_csv(tmp_path / "a.csv", {"a": [999999.99, 1000000], "n": [1, 2]})
    assert Read(path, {"a": "float", "n": "int"}, where="a >= 1000000").columns["n"] == [2]


def test_no_row_changes_its_split(tmp_path):
    path, splits = write_csv(tmp_path / "a.csv", DATA), {"fractions": {"train": 0.5, "eval": 0.5}}
    narrow, wide = (Read(path, dict.fromkeys(DATA, t), splits=splits) for t in ("float", "float64"))
    assert narrow.splits == wide.splits
    assert narrow.columns["x"] == np.float32(wide.columns["x"]).tolist() != wide.columns["x"]


@pytest.mark.parametrize(
    ("more", "fix"),
    [
        ({}, "add z_score or min_max"),
        ({"features": {"v": {"from": ["at", "x"], "ops": ["concat"]}}}, "add z_score"),
        ({"features": {"v": {"expr": "at / 1000 + 5"}}}, "subtract an origin"),
        ({"keys": "at", "features": {"x": []}}, "key as int or"),
    ],
)
def test_a_record_never_holds_a_flattened_column(run, more, fix):
    more = {"features": {"at": []}} | more
    with pytest.raises(skewless.DataError, match=f"float32 can't tell apart.*{fix}"):
        run(DATA, {"at": "float", "x": "float"}, **more)


def test_a_column_that_starts_after_the_first_range_needs_its_type(tmp_path):
    path = write_csv(tmp_path / "a.csv", {"n": range(400), "at": [None] * ROWS + [*DATA["at"]]})
    job = {"source": {"path": path, "range_bytes": 500}, "features": {"at": ["z_score"]}}
    with pytest.raises(skewless.DataError, match="Declare it as float64"):
        skewless.run(job | {"schema": {"at": "optional float"}}, output=tmp_path / "out")
    output = skewless.run(job | {"schema": {"at": "optional float64"}}, output=tmp_path / "out")
    np.testing.assert_allclose(scalars(output, "at")[ROWS:], EXPECTED["at"], atol=1e-6)


def test_a_logarithm_on_the_origin_is_scaled_to_exactly_0(run, tmp_path):
    """Alone or in ONNX, many logarithms have another last bit than they had in the fit."""
    least = {"x": np.arange(1.0, 41), "key": np.arange(40)}
    data = {"x": np.append(least["x"], least["x"] + 100), "key": np.tile(least["key"], 2)}
    output = run(data, {"x": "float", "key": "int"}, {"x": ["log1p", {"min_max": {"per": "key"}}]})
    alone = [output.transform([{"x": key + 1, "key": key}])["x"][0] for key in range(40)]
    output.export(None, tmp_path / "export", format="onnx")
    served = skewless.load_export(tmp_path / "export").predict(least)["x"]
    assert alone == served.tolist() == [0] * 40


def test_an_expression_on_a_boundary_is_the_same_in_any_batch_and_runtime(run, tmp_path):
    expressions = {
        "root": "floor(cube ** (1 / 3))",
        "digits": "floor(log(power) / log(10))",
        "is_high": "sin(angle * 3.141592653589793 / 180) >= 0.5",
    }
    numbers = np.arange(1, 17)
    data = {"cube": numbers**3, "power": 10**numbers, "angle": np.tile([30, 29], 8)}
    features = {name: {"expr": text} for name, text in expressions.items()}
    output = run(data, dict.fromkeys(data, "int"), features)
    output.export(None, tmp_path / "export", format="onnx")
    wanted = {"root": numbers, "digits": numbers, "is_high": numbers % 2}
    for predict in (output.transform, skewless.load_export(tmp_path / "export").predict):
        for rows in (slice(None), slice(2, 3), slice(8, 9)):
            got = predict({name: values[rows] for name, values in data.items()})
            assert {n: got[n].tolist() for n in wanted} == {
                n: x[rows].tolist() for n, x in wanted.items()
            }
