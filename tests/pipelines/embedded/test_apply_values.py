"""What Apply gives for a row: the records' values, or a reject."""

import csv
import datetime
import decimal
import io
import json
import runpy
from typing import NamedTuple

import apache_beam as beam
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from apache_beam.utils.timestamp import Timestamp
from PIL import Image

import skewless
from support import ROOT, stored

FORMAT_1 = ROOT / "tests/release/format1"
TABLE = """id;city;area;fare;start;tags;code;part;at.floor;kind;ref
a; Seoul ;1;1,5;31/01/2025 10:00;[1, 2];4;train;1;cat;r
b;Seoul;2;?;01/02/2025 11:00;[];2;train;2;dog;
c;?;3;4,5;02/02/2025 12:00;[2];1;train;;cat;r
d;Lagos;1;3;03/02/2025 13:00;[2, 2, 7, 7];8;train;4;cat;r
"""
ROWS = list(csv.DictReader(io.StringIO(TABLE), delimiter=";"))
ROW = {"id": "n", "city": "Lagos", "area": 2, "fare": 6, "start": "2025-03-04T05:00:00Z"}
ROW |= {"tags": [7, 2], "code": "2", "at.floor": 3}
FEATURES = {"id": "n", "city": 1, "fare": 6, "month": 3, "tags": [1, 0], "borough": b"south"}
FEATURES |= {"area": 50, "floor": 3, "inverse": 1.5, "marks": [[0, 0], [0, 0], [0, 1]]}


def preprocessing_fn(inputs):
    import tensorflow as tf

    code = tf.strings.to_number(inputs["code"])
    rows = tf.range(tf.size(code, tf.int64))
    places = tf.stack([rows, tf.cast(code, tf.int64), tf.ones_like(rows)], 1)
    size = tf.stack([tf.size(rows, tf.int64), tf.reduce_max(places[:, 1]) + 1, 2])
    return {"inverse": 3 / code, "marks": tf.SparseTensor(places, tf.ones_like(rows), size)}


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    """Its job's own files are gone, as they are for a worker."""
    folder = tmp_path_factory.mktemp("fitted")
    (folder / "rows.csv").write_text(TABLE)
    (folder / "zones.csv").write_text("area,borough\n1,north\n2,south\n")
    job = {
        "source": {"path": str(folder / "rows.csv"), "missing_values": "?", "where": "area < 9"},
        "schema": {"id": "string", "city": "optional string", "area": "int"}
        | {"fare": "optional float", "start": "timestamp", "tags": "list of int"}
        | {"code": "string", "at.floor": "optional int", "kind": "string"}
        | {"ref": "optional string"},
        "splits": {"column": "part"},
        "plugins": [runpy.run_path(str(ROOT / "examples/own_ops.py"))["MaxAbs"]],
        "lookups": {
            "zone": {"path": str(folder / "zones.csv"), "key": "area"}
            | {"schema": {"borough": "string"}}
        },
        "preprocessing_fn": preprocessing_fn,
        "features": {
            "city": ["vocabulary"],
            "fare": [{"impute": "mean"}],
            "month": {"from": "start", "ops": [{"date_part": "month"}]},
            "tags": ["vocabulary"],
            "borough": {"from": "zone.borough", "ops": [{"fill_missing": "none"}]},
            "area": [{"clip": {"max": 1}}, {"max_abs": 50}],
            "floor": {"from": "at.floor", "ops": [{"fill_missing": -1}]},
            "kind": ["vocabulary"],
        },
        "keys": ["id", "ref"],
        "label": "kind",
        "weight": "balanced",
    }
    output = skewless.run(job, output=folder / "out")
    for file in folder.glob("*.csv"):
        file.unlink()
    return output


def by_id(features):
    return sorted(features, key=lambda row: row.get("id", ""))


@pytest.mark.without_beam
def test_a_files_own_text_gives_its_records_and_what_transform_gives(output, applied):
    features, rejects = applied(output.path, ROWS)
    columns = pd.DataFrame(by_id(features)).to_dict("list")
    assert rejects == []
    assert (columns["fare"], columns["month"]) == ([1.5, 3, 4.5, 3], [1, 2, 2, 2])
    assert columns["city"] == [0, 0, 2, 1]
    assert columns.pop("id") == ["a", "b", "c", "d"]
    assert [row["ref"] for row in by_id(features)] == ["r", None, "r", "r"]
    del columns["ref"]
    records, transformed = stored(output), output.transform(ROWS)
    assert columns.keys() == transformed.keys()
    del columns["marks"]  # a record has only its indices, and `transform` pads it
    for name, values in columns.items():
        assert [np.ravel(value).tolist() for value in values] == records[name], name
        assert values == list(transformed[name]), name


class Place(NamedTuple):
    floor: int


class Trip(NamedTuple):
    id: str
    city: str
    area: int
    fare: float
    start: datetime.datetime
    tags: list
    code: str
    at: Place


def test_every_kind_of_element_gives_the_same(output, applied):
    nested = {name: value for name, value in ROW.items() if name != "at.floor"}
    nested |= {"start": datetime.datetime(2025, 3, 4, 5), "at": {"floor": 3}}
    elements = [
        ROW,
        {name.upper(): value for name, value in ROW.items()} | {"other": object, 7: 7},
        ROW | {"fare": "6,0", "area": np.int8(2), "tags": np.array([7, 2])},
        ROW | {"fare": decimal.Decimal(6), "tags": "[7, 2]"},
        ROW | {"fare": np.longdouble(6), "area": np.array(2), "tags": [np.array(7), 2]},
        Trip(**nested | {"at": Place(3)}),
        beam.Row(**nested | {"at": beam.Row(floor=3), "start": Timestamp(1741064400.5)}),
        pa.RecordBatch.from_pylist([nested] * 2),
        pa.Table.from_pylist([ROW] * 3)[1:],
        pa.Table.from_pylist([ROW])[:0],
        pd.DataFrame([ROW], index=[5]),
    ]
    assert applied(output, elements) == ([FEATURES] * 12, [])


def test_a_row_gives_the_same_whatever_its_neighbours_are(output, applied):
    rows = [ROW | {"id": "a", "fare": "1.234"}, ROW | {"id": "b", "fare": "2,5", "code": "5"}]
    features = by_id(applied(output, rows)[0])
    assert [row["fare"] for row in features] == [1234, 2.5]
    assert [len(row["marks"]) for row in features] == [3, 6]


def test_a_label_a_weight_and_a_key_come_with_the_rows_that_have_them(output, applied):
    no_key = {name: value for name, value in ROW.items() if name != "id"}
    rows = [
        ROW | {"id": "a", "kind": "dog"},
        ROW | {"id": "b", "kind": None},
        ROW | {"ref": None},
        no_key,
    ]
    table = pa.Table.from_pylist([ROW | {"id": "x", "kind": "?"}, ROW | {"id": "y", "kind": "dog"}])
    features, rejects = applied(output, [*rows, table])
    label = {"kind": 1, "kind$weight": 4 / (2 * 1)}
    assert rejects == []
    assert by_id(features) == [
        {name: value for name, value in FEATURES.items() if name != "id"},
        FEATURES | {"id": "a"} | label,
        FEATURES | {"id": "b"},
        FEATURES | {"ref": None},
        FEATURES | {"id": "x"},
        FEATURES | {"id": "y"} | label,
    ]


def test_where_is_not_applied_and_an_absent_optional_column_is_missing(output, applied):
    row = {"id": "n", "area": 99, "start": ROW["start"], "code": "2"}
    missing = {"city": 2, "fare": 3, "tags": [], "borough": b"none", "floor": -1}
    features, _ = applied(output, [row, pa.Table.from_pylist([row])])
    assert features == [FEATURES | missing] * 2


def test_bad_rows_come_apart_with_their_column_and_reason(output, applied, caplog):
    def table(**changes):
        return pa.Table.from_pylist([ROW | changes])

    bad = [
        (ROW | {"fare": "cheap"}, "fare", '"cheap" is not a float'),
        (ROW | {"fare": "2.5"}, "fare", "is not a float with a decimal comma"),
        (ROW | {"area": None}, "area", "the value is missing"),
        (ROW | {"area": 10**30}, "area", "is not an int"),
        (ROW | {"start": Timestamp(10**12)}, "start", "can't be read as a timestamp"),
        (ROW | {"tags": [1, None]}, "tags", "has a missing item"),
        (ROW | {"city": {"a"}}, "city", "its type is set"),
        (ROW | {"city": b"\xff"}, "city", "does not decode as text"),
        (ROW | {"kind": "emu"}, "kind", "not in train's vocabulary"),
        (ROW | {"code": "x"}, None, "the graph fails on this row"),
        (ROW | {"code": "0"}, None, 'NaN or infinity for "inverse"'),
        ("a line of text", None, "its type is str"),
        (table(fare="cheap"), "fare", '"cheap" is not a float'),
        (table(area={"n": 1}), "area", "struct"),
        (table().append_column("fare", [[6]]), "fare", '2 columns are named "fare"'),
    ]
    features, rejects = applied(output, [x for element, *_ in bad for x in (element, ROW)])
    assert (features, len(rejects)) == ([FEATURES] * len(bad), len(bad))
    for element, column, reason in bad:
        row = element.to_pylist()[0] if isinstance(element, pa.Table) else element
        own = [r for r in rejects if (r["row"], r["column"]) == (row, column)]
        assert own and all(reason in reject["reason"] for reject in own), (reason, own)
    assert sum("rejected a row" in record.message for record in caplog.records) == 1


def test_the_pipeline_goes_on_when_the_graph_fails_on_every_row(output, applied):
    features, rejects = applied(output, [ROW | {"code": "x"}] * 502)
    assert (features, len(rejects)) == ([], 502)


@pytest.mark.without_beam
def test_images_of_any_size_by_bytes_or_by_path(applied, tmp_path):
    pixels = [np.random.default_rng(n).integers(0, 256, (n, 3, 3), np.uint8) for n in (2, 4)]
    paths = [tmp_path / "0.png", tmp_path / "1.png"]
    for array, path in zip(pixels, paths, strict=True):
        Image.fromarray(array).save(path)
    images = [path.read_bytes() for path in paths]
    cells = [*images, str(paths[0]), b"no image", images[1][:60], "absent.png"]
    features, rejects = applied(FORMAT_1 / "images/output", [{"image": cell} for cell in cells])
    assert sorted(row["image"].tolist() for row in features) == sorted(
        pixels[n].tolist() for n in (0, 0, 1)
    )
    assert [row["small"].shape for row in features] == [(1, 1, 3)] * 3
    assert [reject["column"] for reject in rejects] == ["image"] * 3


def test_outputs_of_format_1(applied):
    rows = [{"city": "Lagos", "note": "plain", "fare": 30, "kind": kind} for kind in ("DOG", "emu")]
    (features,), (reject,) = applied(FORMAT_1 / "keyed/output", rows)
    assert [features[name] for name in ("city", "fare", "kind")] == [1, 1, [0, 1]]
    assert (reject["row"], reject["column"]) == (rows[1], "kind")

    lines = (FORMAT_1 / "sequences/rows.jsonl").read_text().splitlines()
    features, _ = applied(FORMAT_1 / "sequences/output", list(map(json.loads, lines)))
    assert [row["visits"] for row in features] == [[[0, 2], [], [0]], [], [[1]]]
    assert [row["tags"] for row in features] == [[1, 2], [0, 0], [1, 0]]
