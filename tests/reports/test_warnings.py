"""Each warning about data that looks wrong, and the clean data that is nearest to it."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from skewless.columns.hashing import hash_rows
from skewless.reports.leakage import (
    HashedRows,
    LabelBatch,
    leak_warnings,
    overlap_warnings,
)
from skewless.schemas.manifest import Manifest

RNG = np.random.default_rng(0)


def overlap(columns, copies=1):
    columns = [pa.array(np.tile(column, copies)) for column in columns]
    rows = len(columns[0])
    hashes, is_train, parts = hash_rows(columns, rows, 0), RNG.random(rows) < 0.8, []
    for split, mask in (("train", is_train), ("eval", ~is_train)):
        for some in np.array_split(np.flatnonzero(mask), 3):
            own = [column.take(some) for column in columns]
            parts.append(HashedRows.sampled(split, own, hashes[some], rows))
    return list(overlap_warnings(parts, rows))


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
            label[rows],
            {name: pa.array(values[rows]) for name, values in columns.items()},
            len(label),
        )
        for rows in np.array_split(np.arange(len(label)), 40)
    ]


def leaks(label, columns, inputs):
    specs = {name: SimpleNamespace(value_columns=(name,)) for name in inputs}
    features = specs | {"y": SimpleNamespace(columns=tuple(columns))}
    manifest = SimpleNamespace(label=["y"], features=features, inputs=specs)
    manifest.value_columns_of = lambda names: Manifest.value_columns_of(manifest, names)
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


def test_a_run_warns_of_a_leak_and_of_copies_in_splits_that_the_job_assigns(run):
    fare = np.repeat(RNG.uniform(5, 50, 500).round(2), 3)
    data = {"fare": fare, "tips": (fare * np.repeat(RNG.uniform(0, 0.4, 500), 3)).round(4)}
    data["part"] = ["train", "train", "eval"] * 500
    features = {"fare": [], "tips": [], "y": {"expr": "0.2 * fare < tips"}}
    schema = {"fare": "float", "tips": "float"}
    output = run(data, schema, features, label="y", splits={"column": "part"})
    leak, copies = output.manifest.warnings
    assert leak.startswith('Feature "tips" is made from column "tips"')
    assert copies.startswith('100% of the rows of split "eval" are also in train')


def test_the_times_of_a_split_by_time_dont_drift(run):
    start = 1_700_000_000 + 3600 * np.arange(2000)
    data = {"start": start, "end": start + 60, "x": np.arange(2000) // 1500}
    schema = dict.fromkeys(data, "timestamp") | {"x": "int"}
    splits = {"time": {"column": "start", "from": {"eval": str(start[1600])}}}
    [drift] = run(data, schema, {name: [] for name in data}, splits=splits).manifest.warnings
    assert drift.startswith('Column "x" differs from train')
