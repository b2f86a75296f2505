"""An export holds no fitted value that its model doesn't need. Each search has a control."""

import itertools
import shutil
import struct
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import skewless
from support import serve, snapshot, write_csv

RELEASES = Path(__file__).parent.parent / "release"
ROWS = range(40)
AGES = [20 + n % 7 * 1.37 for n in ROWS]
SALARIES = [50_000.7 + 13.1 * n for n in ROWS]
BONUSES = [700.3 + 1.7 * n for n in range(8)]
HEIGHTS = [1.5 + n % 11 / 23 for n in ROWS]
RATES = [(sum(SALARIES[n::8]) + 20 * np.mean(SALARIES)) / (5 + 20) for n in range(8)]


def holds(export, value):
    """Text, or a number as a float32 or a float64, whose last digits may be rounded otherwise."""
    forms = [value.encode()] if isinstance(value, str) else [struct.pack("<d", value)[2:]]
    forms += [] if isinstance(value, str) else [struct.pack("<f", value)]
    return any(form in data for data in snapshot(export).values() for form in forms)


@dataclass(frozen=True)
class BelowOldest(skewless.Op):
    """Has its fitted values in a table, in the body of a loop, and in a check."""

    name = "below_oldest"

    def result(self, given):
        return given.with_base("float")

    def apply(self, x, fitted):
        keys = tf.lookup.KeyValueTensorInitializer
        table = fitted.table("t", lambda: keys(["PLUGIN-KEY"], np.array([1.0])), 0.0)
        below = tf.map_fn(lambda age: 123.456 - age, x.floats())
        with tf.control_dependencies([tf.debugging.assert_less(x.floats(), np.float64(234.567))]):
            return x.with_flat(below + table.lookup(x.tokens()))


def function(inputs):
    import tensorflow_transform as tft

    tf.debugging.assert_positive(inputs["height"], "a height is positive")
    tft.compute_and_apply_vocabulary(tf.strings.join(["UNUSED-", inputs["team"]]))
    return {
        "team_id": tft.compute_and_apply_vocabulary(inputs["team"]),
        "loud_team_id": tft.compute_and_apply_vocabulary(tf.strings.upper(inputs["team"])),
        "centred": inputs["height"] - tft.max(inputs["height"] + 0.123),
        "shrunk": inputs["height"] / tft.max(inputs["height"]),
    }


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("staff")
    staff = [f"emp{n:04}" for n in range(8)]
    data = {
        "age": AGES,
        "emp": staff * 5,
        "height": HEIGHTS,
        "team": ["team-red", "team-blue", "team-red", "team-red"] * 10,
        "verdict": ["GUILTY"] * 13 + ["CLEARED"] * 27,
        "salary": SALARIES,
        "consent": ["AGREED"] * 40,
        "hired": ["31/01/2019"] * 40,
    }
    side = {"emp": staff, "bonus": BONUSES, "home": [f"HOME-{n}" for n in range(8)]}
    kinds = ("float64", "string", "float", "string", "string", "float64", "string", "timestamp")
    job = {
        "source": {"path": write_csv(folder / "SOURCE.csv", data), "where": "consent == 'AGREED'"},
        "schema": dict(zip(data, kinds, strict=True)),
        "plugins": [BelowOldest],
        "preprocessing_fn": function,
        "lookups": {
            "hr": {
                "path": write_csv(folder / "SIDE.csv", side),
                "key": "emp",
                "schema": {"bonus": "float", "home": "string"},
            }
        },
        "features": {
            "age": ["z_score"],
            "below": {"from": "age", "ops": ["below_oldest"]},
            "rate": {"from": "emp", "ops": [{"target_encode": {"target": "salary"}}]},
            "bonus": {"from": "hr.bonus", "ops": [{"fill_missing": 0}]},
            "home": {"from": "hr.home", "ops": ["vocabulary"]},
            "verdict": ["vocabulary"],
        },
        "label": "verdict",
        "weight": "balanced",
        "output": {"path": str(folder / "out")},
    }
    return skewless.run(job)


def model_on(output, *names):
    inputs = {name: output.keras_inputs()[name] for name in names}
    columns = [keras.layers.Flatten()(keras.ops.cast(x, "float32")) for x in inputs.values()]
    return keras.Model(inputs, keras.ops.concatenate(columns, 1))


OF_FEATURES = {
    "age": [np.mean(AGES)],
    "below": ["PLUGIN-KEY", 123.456, 234.567],
    "rate": RATES,
    "bonus": BONUSES,
    "home": ["HOME-3"],
    "team_id": ["team-red"],
    "loud_team_id": ["TEAM-RED"],
    "centred": [np.float32(max(HEIGHTS)) + np.float32(0.123)],
    "shrunk": [max(HEIGHTS)],
}
OF_NO_FEATURE = [
    *("GUILTY", 40 / (2 * 13)),  # the label, and the weight
    *(sum(SALARIES[n::8]) for n in range(8)),
    "UNUSED-team-red",
]


def features_in(export):
    """Those of which it holds a value. It holds none that only training needs, nor the job's."""
    of_the_job = ["AGREED", "SOURCE.csv", "SIDE.csv", "31/01/2019", ".out.skewless-"]
    assert [value for value in OF_NO_FEATURE + of_the_job if holds(export, value)] == []
    return {name for name, values in OF_FEATURES.items() if any(holds(export, x) for x in values)}


def test_with_no_model_it_holds_what_the_features_need_and_nothing_of_training(output, tmp_path):
    output.export(None, tmp_path / "export")
    assert features_in(tmp_path / "export") == OF_FEATURES.keys()
    for value in itertools.chain(*OF_FEATURES.values(), ["emp0003"]):
        assert holds(tmp_path / "export", value), value
    for value in ["GUILTY", 40 / (2 * 13), "UNUSED-team-red"]:
        assert holds(Path(output.path, "transform_fn"), value), value
    # A number for each employee and for an unknown one, and none for each fold.
    saved = tf.train.list_variables(str(tmp_path / "export/variables/variables"))
    assert {int(np.prod(shape)) for _, shape in saved} == {1, 8 + 1}


def test_a_model_on_age_holds_no_employee(output, tmp_path):
    output.export(model_on(output, "age"), export := tmp_path / "export")
    assert features_in(export) == {"age"}
    assert not holds(export, "emp0003") and not list(export.glob("assets/*"))
    expected = (30 - np.mean(AGES)) / np.std(AGES)
    np.testing.assert_allclose(serve(export, age=[30])["predictions"], [[expected]], 1e-6)


def test_of_features_from_one_column_or_table_it_holds_the_model_s_and_keeps_checks(
    output, tmp_path
):
    output.export(model_on(output, "bonus", "team_id", "shrunk"), export := tmp_path / "export")
    assert features_in(export) == {"bonus", "team_id", "shrunk"}
    request = {"emp": ["emp0002"], "team": ["team-blue"]}
    answer = serve(export, **request, height=[2])["predictions"]
    np.testing.assert_allclose(answer, [[BONUSES[2], 1, 2 / max(HEIGHTS)]], 1e-6)
    with pytest.raises(tf.errors.InvalidArgumentError, match="a height is positive"):
        serve(export, **request, height=[-2])


class OnRate(keras.Model):
    def __init__(self):
        super().__init__()
        self.scale = keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(2))

    def call(self, features):
        return self.scale(features["rate"][:, None])


def test_a_subclass_takes_every_feature_but_holds_only_those_that_it_reads(output, tmp_path):
    (model := OnRate())({"rate": np.ones(1, "float32")})
    output.export(model, export := tmp_path / "export")
    assert features_in(export) == {"rate"}
    answer = serve(export, age=[30], emp=["emp0005"], team=["x"], height=[2])["predictions"]
    np.testing.assert_allclose(answer, [[2 * RATES[5]]], 1e-6)
    assert "serve_examples, in a Session: features and pred" in output.verify(export)[-1]


def test_an_output_of_format_1_is_pruned_too(tmp_path):
    output = skewless.load(RELEASES / "format1/function/output")
    assert holds(Path(output.path, "transform_fn"), "cat\ndog")
    output.export(model_on(output, "word_id"), export := tmp_path / "export")
    assert [file.name for file in export.glob("assets/*")] == ["own"]
    assert not holds(export, "cat\ndog")
    assert serve(export, word=["b", "c"])["predictions"].tolist() == [[1], [-1]]


def test_an_output_of_format_2_is_pruned_too(tmp_path):
    output = skewless.load(RELEASES / "format2/trips/output")
    output.export(model_on(output, "income"), export := tmp_path / "export")
    for text in ("Blue", "North"):
        assert holds(Path(output.path, "transform_fn"), text) and not holds(export, text)
    np.testing.assert_allclose(serve(export, area=[1, 99])["predictions"], [[5], [-1]])


class FromFile(tf.lookup.KeyValueTensorInitializer):
    """Reads the first token of a file that it doesn't track, as only tf.Transform does that."""

    def __init__(self, path):
        super().__init__([""], np.array([1]))
        self.read = lambda: tf.strings.split(tf.io.read_file(path), "\n")[:1]

    def initialize(self, table):
        return tf.raw_ops.LookupTableImportV2(
            table_handle=table.resource_handle, keys=self.read(), values=np.array([1])
        )


def own_tables(inputs):
    import tensorflow_transform as tft

    def is_commonest(x, path):
        with tf.init_scope():
            table = tf.lookup.StaticHashTable(FromFile(path), 0)
        return table.lookup(x), 2

    path = tft.vocabulary(inputs["x"])
    return {
        "is_commonest": tft.apply_vocabulary(inputs["x"], path, lookup_fn=is_commonest),
        "id": tft.compute_and_apply_vocabulary(inputs["x"], file_format="tfrecord_gzip"),
    }


def test_a_table_s_file_goes_with_it_and_a_dataset_is_refused(tmp_path):
    job = {"schema": {"x": "string"}, "preprocessing_fn": own_tables}
    output = skewless.run(job, data={"x": ["a", "b", "b"]}, output=tmp_path / "out")
    output.export(model_on(output, "is_commonest"), tmp_path / "export")
    with pytest.raises(skewless.JobError, match="tfrecord_gzip"):
        output.export(None, tmp_path / "all")
    shutil.rmtree(output.path)  # a file that the export lacked would be read from there
    assert serve(tmp_path / "export", x=["a", "b"])["predictions"].tolist() == [[0], [1]]
