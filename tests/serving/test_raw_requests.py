"""What a file held, sent to each way of serving, gives what its record holds."""

import math
import re

import numpy as np
import pytest
import tensorflow as tf

import skewless
from support import example, scalars, serve

ROWS = """\
city,level,floor,at,day
Seoul ,10,1,1738333800000,31/01/2025
" Seoul",-999,2,1738333800999,01/02/2025
Busan,-999.0,3,86400000,02/02/2025
n/a,30,4,1738333800000,03/02/2025
"""
GOOD = {"city": ["Seoul"], "level": ["1"], "floor": ["1"], "at": ["0"], "day": ["2025-01-31"]}


def job_in(folder, **source):
    (folder / "rows.csv").write_text(ROWS)
    return {
        "source": {"path": str(folder / "rows.csv"), "missing_values": [-999, "n/a"], **source},
        "schema": {
            "city": "optional string",
            "level": "optional float",
            "floor": "int",
            "at": "timestamp",
            "day": "timestamp",
        },
        "features": {
            "city": ["vocabulary"],
            "level": [{"impute": "mean"}],
            "floor": [],
            "at": [{"date_part": "year"}],
            "day": [],
        },
        "output": {"path": str(folder / "out")},
    }


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return skewless.run(job_in(tmp_path_factory.mktemp("raw")))


@pytest.fixture(scope="module")
def export(output):
    with pytest.warns(skewless.SkewlessWarning, match='column "day" .* "31/01/2025"'):
        output.export(None, f"{output.path}-export")
    return f"{output.path}-export"


def test_spaces_and_listed_values_give_the_record_in_every_signature(output, export):
    expected = {"city": [0, 0, 1, 2], "level": [10, 20, 20, 30]}
    cities, levels = ["Seoul ", " Seoul", "Busan", "n/a"], [10.0, -999.0, -999.0, 30.0]
    typed = {"city": cities, "level": levels, "floor": [1] * 4, "at": [0] * 4, "day": [0] * 4}
    text = {name: cells * 4 for name, cells in GOOD.items()}
    text |= {"city": cities, "level": ["10", "-999", "-9.99e2", "30"]}
    examples = [
        example(city=[city.encode()], level=[level], floor=[1], at=[0], day=[0])
        for city, level in zip(cities, levels, strict=True)
    ]
    answers = [
        {name: np.array(scalars(output, name)) for name in expected},
        serve(export, **typed),
        serve(export, "serve_text", **text),
        serve(export, "serve_examples", examples=examples),
        output.transform(typed),
    ]
    for answer in answers:
        assert {name: answer[name].tolist() for name in expected} == expected


def test_plain_tf_transform_trims_too(output):
    import tensorflow_transform as tft

    layer = tft.TFTransformOutput(output.path).transform_features_layer()
    raw = {
        "city": tf.sparse.from_dense([["Busan  "]]),
        "level": tf.sparse.from_dense([[-999.0]]),
        **dict.fromkeys(("floor", "at", "day"), tf.constant([1], tf.int64)),
    }
    features = layer(raw)
    assert (features["city"].numpy().tolist(), features["level"].numpy().tolist()) == ([1], [20])


def test_trim_false_keeps_spaces_on_both_sides(tmp_path):
    output = skewless.run(job_in(tmp_path, trim=False))
    tokens = output.vocabulary("city")
    assert sorted(tokens) == [" Seoul", "Busan", "Seoul "]
    request = {name: cells * 2 for name, cells in GOOD.items()} | {"city": ["Seoul ", "Seoul"]}
    assert output.transform(request)["city"].tolist() == [tokens.index("Seoul "), 3]


def test_epoch_milliseconds_are_milliseconds_in_text_and_refused_as_seconds(output, export):
    assert output.manifest.columns["at"].spelling.epoch_unit == "ms"
    assert scalars(output, "at") == [2025, 2025, 1970, 2025]
    request = {name: cells * 3 for name, cells in GOOD.items()}
    request["at"] = ["1738333800000", "86400000", "2030-12-31T23:00-02:00"]
    assert serve(export, "serve_text", **request)["at"].tolist() == [2025, 1970, 2031]
    assert skewless.load_export(export).predict(request)["at"].tolist() == [2025, 1970, 2031]
    typed = {"city": [""], "level": [math.nan], "floor": [1], "day": [0]}
    assert serve(export, **typed, at=[1738333800])["at"].tolist() == [2025]
    refusal = "column at: this time is outside the years 1 to 9999"
    with pytest.raises(tf.errors.InvalidArgumentError, match=refusal):
        serve(export, **typed, at=[1738333800000])
    with pytest.raises(tf.errors.InvalidArgumentError, match=refusal):
        serve(export, "serve_examples", examples=[example(floor=[1], day=[0], at=[1738333800000])])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"column floor: .* missing_values"):
        serve(export, **typed | {"floor": [-999]}, at=[0])


def test_serve_text_names_the_column_and_the_cell_that_it_can_not_read(export):
    loaded = tf.saved_model.load(export)
    for column, cell, cause in [
        ("level", "12,5", "this is not a float"),
        ("floor", "1.5", "this is not an int"),
        ("floor", "9223372036854775808", "this is not an int"),
        ("floor", "NA", "the value is missing, and the column is not optional"),
        ("day", "31/01/2025", "this is not ISO 8601"),
        ("day", "2025-02-30", "this is not ISO 8601"),
    ]:
        request = {name: tf.constant(cells) for name, cells in (GOOD | {column: [cell]}).items()}
        pattern = f"column {column}: {cause}.*{re.escape(cell)}"
        with pytest.raises(tf.errors.InvalidArgumentError, match=pattern):
            loaded.signatures["serve_text"](**request)


def test_predict_reads_the_files_own_dates_and_verify_tells_of_them(output, export):
    answer = skewless.load_export(export).predict(GOOD | {"day": ["01/02/1970"]})
    assert answer["day"].tolist() == [31 * 86_400]
    with pytest.warns(skewless.SkewlessWarning, match='column "day" in 4 sampled rows'):
        checks = output.verify(export)
    assert "serve_text, in a Session: features match (with 1 column respelled)" in checks[-2]
