"""What a file held, sent to each way of serving, gives what its record holds."""

import json
import math
import re

import numpy as np
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import skewless
from support import example, post, scalars, serve, served_here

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


def test_a_request_that_names_serving_default_has_its_times_in_seconds(export):
    typed = {"city": [""], "level": [math.nan], "floor": [1], "day": [0], "at": [1738333800]}
    assert serve(export, **typed)["at"].tolist() == [2025]
    with served_here(skewless.load_export(export)._loaded) as url:
        named = {"signature_name": "serving_default"}
        assert post(url, {"inputs": typed} | named)[1]["outputs"]["at"] == [2025]
        assert post(url, {"inputs": typed})[1]["outputs"]["at"] == [1970]
        assert post(url, {"inputs": typed | {"at": [1738333800000]}} | named)[0] == 400


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    """An output that was fitted on decimal commas, and its export."""
    folder = tmp_path_factory.mktemp("numbers")
    header = "trip_fare;size;id;ok;floats;ints"
    (folder / "rows.csv").write_text(f"{header}\n1,5;1;1;yes;[1];[1]\n2,5;2;;;[2];[2]")
    kinds = ["optional float", "float", "optional int", "optional bool", "list of float"]
    schema = dict(zip(header.split(";"), [*kinds, "list of int"], strict=True))
    features = {name: [{"pad": 3}] for name in ("floats", "ints")} | {"size": []}
    features |= {name: [{"fill_missing": 0}] for name in ("trip_fare", "id", "ok")}
    job = {"source": {"path": str(folder / "rows.csv")}, "schema": schema, "features": features}
    output = skewless.run(job, output=folder / "out")
    output.export(None, folder / "1")
    return output, skewless.load_export(folder / "1")


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("floats", [1, math.nan, 3], "an item of the list is missing"),
        ("floats", [1, math.inf], "an item of the list is missing"),
        ("ints", [math.nan, 3], "an item of the list is missing"),
        ("ints", [2**53 + 1], "this is not an int"),
        ("id", -(2**53) - 1, "this is not an int"),
        ("id", 1.5, "this is not an int"),
        ("ok", 2, "this is not 0 or 1"),
        ("size", math.nan, "the value is missing"),
    ],
)
def test_serving_default_refuses_what_it_would_change(numbers, column, value, cause):
    export = numbers[1]._loaded
    row = {"trip_fare": 1, "size": 1, "id": 1, "ok": 1, "floats": [1], "ints": [1], column: value}
    specs = export.signatures["serving_default"].structured_input_signature[1]
    request = {n: tf.constant(np.array([row[n]], s.dtype.as_numpy_dtype)) for n, s in specs.items()}
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"column {column}: {cause}"):
        export.signatures["serving_default"](**request)
    with served_here(export) as url:
        status, answer = post(url, {"signature_name": "serving_default", "instances": [row]})
    assert status == 400 and f'column "{column}"' in answer["error"]


def test_the_other_signatures_refuse_a_gap_and_take_padding(numbers):
    signatures = numbers[1]._loaded.signatures
    text = {name: tf.constant(["1"]) for name in ("trip_fare", "size", "id", "ok")}
    text["ints"] = tf.constant([["1"]])
    answer = signatures["serve_text"](**text, floats=tf.constant([["1", "3", ""]]))
    assert answer["floats"].numpy().tolist() == [[1, 3, 0]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="column floats: an item"):
        signatures["serve_text"](**text, floats=tf.constant([["1", "", "3"]]))
    for change, cause in [
        ({"floats": [1.0, math.nan, 3.0]}, "column floats: an item"),
        ({"id": [1, 2]}, "column id: it takes one value"),
        ({"ok": [2]}, "column ok: this is not 0 or 1"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
            signatures["serve_examples"](examples=tf.constant([example(size=[1.0], **change)]))


def test_the_fitted_decimal_mark_holds_whatever_stands_beside_a_cell(numbers, tmp_path):
    output, export = numbers
    rows = [{"size": cell} for cell in ("1,234", 12.5, "12.5")]
    for call in (output.transform, export.predict):
        assert call(rows[:2])["size"].tolist() == pytest.approx([1.234, 12.5])
        with pytest.raises(skewless.DataError, match=r'Row 2: .*"12.5" is not a float with a dec'):
            call(rows)
    (tmp_path / "a.csv").write_text('size,id\n"1,234",1\n12.5,2\n')
    (tmp_path / "b.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "c.csv").write_text('size,id\n"1,234",1\n' + "12.5,2\n" * 10)
    files = [tmp_path / name for name in ("a.csv", "b.jsonl", "c.csv")]
    export.predict_files(files, tmp_path / "p")
    expected = [1.234, None, 1.234, 12.5, None, 1234, *[12.5] * 10]
    assert pq.read_table(tmp_path / "p")["size"].to_pylist() == pytest.approx(expected)


def test_keys_follow_one_rule_in_rows_and_in_tables(numbers):
    output, export = numbers
    for call in (output.transform, export.predict):
        assert call([{"size": 1, "Trip_Fare": 99, "other": 1}])["trip_fare"].tolist() == [99]
        for unknown in ({"price": 99}, {}):
            with pytest.raises(skewless.DataError, match="Row 1: none of its keys is a column"):
                call([{"size": 1}, unknown])
        for key in ("tripFare", "trip_far"):
            for data in ([{"size": 1, key: 99}], {"size": [1], key: [99]}):
                with pytest.raises(skewless.DataError, match=f'"trip_fare".*"{key}"'):
                    call(data)
