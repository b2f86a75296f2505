"""Each warning about data that looks wrong, and the clean data that is nearest to it."""

import io
import unicodedata
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from skewless.columns.hashing import hash_rows
from skewless.columns.tfrecord import Field
from skewless.reports.leakage import (
    HashedRows,
    LabelBatch,
    leak_warnings,
    order_warnings,
    overlap_warnings,
)
from skewless.schemas.manifest import Manifest
from support import Read

RNG = np.random.default_rng(0)


def warnings_of(tmp_path, text, schema, **source):
    (tmp_path / "a.csv").write_text(text)
    return Read(tmp_path / "a.csv", schema, **source).warnings


def test_a_quote_that_swallows_rows(tmp_path):
    text, schema = 's\ty\nfine\t0\n"opens\t1\nmiddle\t0\ncloses"\t1\nlast\t0\n', {"s": "string"}
    [warning] = warnings_of(tmp_path, text, schema)
    assert "a.csv:3: " in warning and 'set source.quote: ""' in warning
    result = Read(tmp_path / "a.csv", schema, quote="")
    assert (len(result.columns["s"]), result.warnings) == (5, [])
    assert warnings_of(tmp_path, text.replace("\t", ","), schema | {"y": "int"})
    prose = 's,y\n"Dear Ann, hello\nand goodbye",1\n'
    assert warnings_of(tmp_path, prose, schema) == []
    assert warnings_of(tmp_path, prose, schema | {"y": "int"}) == []


def test_two_digit_years_in_the_future(tmp_path):
    text, schema = "born,y\n4/23/85,0\n7/16/68,1\n30 Nov 67,0\n", {"born": "timestamp"}
    [warning] = warnings_of(tmp_path, text, schema)
    assert "a.csv:3: this is one of 2 rows with a date in the future" in warning
    assert '"7/16/68" is read as 2068. Set source.latest_year' in warning
    result = Read(tmp_path / "a.csv", schema, latest_year=2026)
    years = [datetime.fromtimestamp(t, UTC).year for t in result.columns["born"]]
    assert (years, result.warnings) == ([1985, 1968, 1967], [])
    clean = "born,y\n4/23/85,0\n7/16/2168,1\n2168-07-16 10:00,0\n9999-12-31,1\n16.07.2168,0\n"
    assert warnings_of(tmp_path, clean, schema) == []


TRIPS = "city,rides,fare\nSeoul,3,12.5\nLyon,1200,4.25\nPorto,7,0.25\nSeoul,42,8\n"


@pytest.mark.parametrize(
    ("last", "source", "warns"),
    [
        ("Total,1252,25", {}, True),
        ("Grand total:,1252,", {}, True),
        (",1252,25.00", {}, True),
        ("합계,1252,25", {"range_bytes": 60}, True),
        ("Total,1252,25", {"where": "city != Total"}, False),
        ("Total,5,2", {}, False),
        ("Total Recall,1252,3", {}, False),
        ("Total,9,9\nTotal,2000,30", {}, False),
    ],
)
def test_a_last_row_that_looks_like_a_total(tmp_path, last, source, warns):
    schema = {"city": "optional string", "rides": "int", "fare": "optional float"}
    found = warnings_of(tmp_path, f"{TRIPS}{last}\n\n", schema, **source)
    assert ["a.csv:6: " in text and "a total" in text for text in found] == [True] * warns


def test_images_that_ask_for_a_rotation_are_counted(tmp_path):
    for name, orientation in {"a.jpg": 6, "b.png": 3, "c.webp": 8, "d.jpg": 1}.items():
        (exif := Image.Exif())[0x0112] = orientation
        Image.new("RGB", (4, 2)).save(tmp_path / name, exif=exif)
    Image.new("RGB", (4, 2)).save(file := io.BytesIO(), "JPEG", comment=b"Exif")
    (tmp_path / "e.jpg").write_bytes(file.getvalue())
    [warning] = Read(tmp_path, {"image": "image"}, format="images").warnings
    assert "one of 3 rows with an image whose EXIF orientation asks for a rotation" in warning


def overlap(columns, copies=1):
    columns = [pa.array(np.tile(column, copies)) for column in columns]
    rows = len(columns[0])
    hashes, is_train, parts = hash_rows(columns, rows, 0), RNG.random(rows) < 0.8, []
    for split, mask in (("train", is_train), ("eval", ~is_train)):
        for some in np.array_split(np.flatnonzero(mask), 3):
            own = [column.take(some) for column in columns]
            parts.append(HashedRows.sampled(split, own, hashes[some], rows))
    return list(overlap_warnings(parts, rows, True))


def random_ints(rows, *sizes):
    return [RNG.integers(0, size, rows) for size in sizes]


@pytest.mark.parametrize("rows", [300, 100_000])
def test_copies_of_trains_rows_and_rows_that_are_equal_by_chance(rows):
    for sizes, copies in [((2**40, 2), 3), ((2**40, 2**40, 2**40), 20), ((999, 999, 999, 9), 2)]:
        [warning] = overlap(random_ints(rows, *sizes), copies)
        share = int(warning.removeprefix("About ").partition("%")[0])
        assert share == pytest.approx(100 * (1 - 0.2 ** (copies - 1)), abs=7)
    for sizes in [
        (2**40, 2),
        (5, 2),
        (rows, 2),
        (rows // 3, 2),
        (30, 30, 9),
        (10 * rows, 2),
        (99,),
    ]:
        assert overlap(random_ints(rows, *sizes)) == [], sizes
    [x] = random_ints(rows, 20)
    assert overlap([x, x // 10]) == []


def label_batches(label, **columns):
    return [
        LabelBatch.of(
            Field(label[rows].ravel()),
            {name: pa.array(values[rows]) for name, values in columns.items()},
            len(rows),
            len(label),
        )
        for rows in np.array_split(np.arange(len(label)), 40)
    ]


CLASSES = RNG.integers(0, 3, 10_000)


@pytest.mark.parametrize(
    ("label", "warns"),
    [
        (np.sort(CLASSES), True),
        (np.array([2, 0, 1])[np.sort(CLASSES)], True),
        (np.eye(3)[np.sort(CLASSES)], True),
        (np.sort(RNG.random(10_000) < 0.01) * 1, True),
        (np.sort(RNG.random(10_000)), True),
        (np.sort(CLASSES[:1000]), False),
        (np.sort(CLASSES.reshape(-1, 200)).ravel(), False),
        (CLASSES, False),
        ((RNG.random(10_000) < 0.002) * 1, False),
        (RNG.normal(size=10_000).cumsum(), False),
        (np.full(10_000, 0.1), False),
    ],
)
def test_a_label_that_is_in_order_past_the_buffer(label, warns):
    manifest = SimpleNamespace(shuffle_buffer=lambda split: 1000)
    assert len(list(order_warnings(manifest, {"y": label_batches(label)}))) == warns


def leaks(label, columns, inputs):
    specs = {name: SimpleNamespace(columns=(name,)) for name in inputs}
    features = specs | {"y": SimpleNamespace(columns=tuple(columns))}
    manifest = SimpleNamespace(label=["y"], features=features, inputs=specs)
    manifest.columns_of = lambda names: Manifest.columns_of(manifest, names)
    found = leak_warnings(manifest, {"y": label_batches(label * 1, **columns)})
    return [warning.split('"')[1] for warning in found]


def test_the_leak_is_the_column_that_gives_the_label_away():
    fare = RNG.uniform(5, 50, 3000)
    tips = fare * RNG.uniform(0, 0.4, 3000)
    for columns in ({"tips": tips, "fare": fare}, {"fare": fare, "tips": tips}):
        assert leaks(tips > 0.2 * fare, columns, ["fare", "tips"]) == ["tips"]
        assert leaks(tips / fare, columns, ["fare"]) == []
    start = RNG.uniform(0, 1e6, 3000)
    times = {"end": start + fare, "start": start}
    assert leaks(fare, times, ["start", "end"]) == ["start", "end"]
    assert leaks(fare, times, ["start"]) == []


def test_a_run_warns_of_copies_order_a_leak_and_unicode_forms(run, tmp_path):
    rows, words = 45_000, ["café", unicodedata.normalize("NFD", "café"), "thé"]
    words += ["green tea", "green\u00a0tea", "black\u00a0tea"]
    fare = RNG.uniform(5, 50, rows).round(2)
    tips = (fare * np.sort(RNG.uniform(0, 0.4, rows))).round(4)
    data = {"fare": fare, "tips": tips, "word": RNG.choice(words, rows)}
    data = {name: np.repeat(values, 3) for name, values in data.items()}
    schema = {"fare": "float", "tips": "float", "word": "string"}
    features = {"fare": [], "tips": [], "word": ["vocabulary"], "y": {"expr": "0.2 * fare < tips"}}
    splits = {"fractions": {"train": 0.8, "eval": 0.2}}
    leak, copies, order, forms, spaces = run(
        data, schema, features, label="y", splits=splits
    ).manifest.warnings
    assert leak.startswith('Feature "tips" is made from column "tips"')
    assert 'of the rows of split "eval" are also in train' in copies and "splits.by" in copies
    assert 'sorted by its label "y"' in order and "output.shuffle" in order
    assert 'Feature "word" has 1 token in two Unicode forms' in forms
    assert '1 token both with plain and with no-break spaces, such as "green tea"' in spaces

    splits["by"], features["word"] = list(schema), [{"hash": 9}]
    del features["tips"]
    mended = run(data, schema, features, {"shuffle": True}, "mended", label="y", splits=splits)
    assert mended.manifest.warnings == ()


def test_the_times_of_a_split_by_time_dont_drift_and_dates_as_ints_are_noticed(run):
    start = 1_700_000_000 + 3600 * np.arange(2000)
    data = {"start": start, "end": start + 60, "x": np.arange(2000) // 1500}
    data["day"] = 20240101 + np.arange(2000) % 9
    schema = dict.fromkeys(data, "timestamp") | {"x": "int"}
    splits = {"time": {"column": "start", "from": {"eval": str(start[1600])}}}
    day, drift = run(data, schema, {name: [] for name in data}, splits=splits).manifest.warnings
    assert day.startswith('Column "day" has only numbers like 20240101')
    assert drift.startswith('Column "x" differs from train')
