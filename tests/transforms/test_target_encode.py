"""target_encode against scikit-learn's TargetEncoder, on the same folds."""

import json
import shutil
from pathlib import Path

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit
from sklearn.preprocessing import TargetEncoder

import skewless
from skewless.runtime.splitting import fold_hashes
from skewless.schemas.settings import Splits
from skewless.summaries.summary import Observed
from skewless.summaries.targets import TargetByPeriod, with_halves
from skewless.transforms.ops.keyed import target_encode
from support import stored, write_csv

ROWS = 600
RNG = np.random.default_rng(0)
DATA = {
    "row": np.arange(ROWS),
    "rider": RNG.integers(0, 150, ROWS),
    "shop": np.where(RNG.random(ROWS) < 0.1, None, RNG.zipf(1.4, ROWS).astype(str)),
    "amount": RNG.normal(3, 2, ROWS).astype(np.float32),
    "paid": RNG.choice(["yes", "no"], ROWS, p=[0.7, 0.3]),
    "kind": RNG.choice(["a", "b", "c"], ROWS, p=[0.5, 0.3, 0.2]),
}
CASES = {
    "binary": ({"target": "paid"}, "binary", DATA["paid"] == "no", 20, 5),
    "number": ({"target": "amount", "smooth": 0, "folds": 3}, "continuous", DATA["amount"], 0, 3),
    "classes": ({"target": "kind", "smooth": 2.5}, "multiclass", DATA["kind"], 2.5, 5),
}


def hashed(columns, by=(), **more):
    splits, rows = Splits({"train": 1}, by, **more), len(next(iter(columns.values())))
    return fold_hashes(splits, columns, (), np.array([0, rows]))


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoded")
    encoded = {n: {"from": "shop", "ops": [{"target_encode": c[0]}]} for n, c in CASES.items()}
    job = {
        "source": {"path": write_csv(folder / "rows.csv", DATA), "range_bytes": 4000},
        "schema": {"row": "int", "rider": "int", "shop": "optional string", "amount": "float"}
        | {"paid": "string", "kind": "string"},
        "splits": {"fractions": {"train": 0.8, "eval": 0.2}, "by": "rider"},
        "keys": "row",
        "features": encoded
        | {"scaled": {"from": "binary", "ops": ["z_score"]}}
        | {"paid": ["vocabulary"], "kind": ["vocabulary"]},
        "label": ["paid", "kind"],
    }
    return skewless.run(job, output=folder / "out")


@pytest.fixture(scope="module")
def records(output):
    return {
        split: {name: np.array(values) for name, values in stored(output, split).items()}
        for split in ("train", "eval")
    }


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_scikit_learn(output, records, name):
    _, target_type, target, smooth, count = CASES[name]
    train, others = (records[split]["row"][:, 0] for split in ("train", "eval"))
    folds = hashed({"rider": pa.array(DATA["rider"])}, by=("rider",))
    shops = DATA["shop"].astype(str)[:, None]
    encoder = TargetEncoder("auto", target_type, smooth, PredefinedSplit(folds[train] % count))
    target = target.astype(float) if target_type == "continuous" else target

    out_of_fold = encoder.fit_transform(shops[train], target[train])
    np.testing.assert_allclose(records["train"][name], out_of_fold, 0, 1e-6)
    np.testing.assert_allclose(records["eval"][name], encoder.transform(shops[others]), 0, 1e-6)
    served = output.transform({"shop": [*DATA["shop"], "unseen"]})[name].reshape(ROWS + 1, -1)
    np.testing.assert_allclose(served, encoder.transform([*shops, ["unseen"]]), 0, 1e-6)


def test_fitted_has_each_folds_rows_and_then_its_sum(output, records):
    train = records["train"]["row"][:, 0]
    rows = train[DATA["shop"][train] == "1"]
    hashes = hashed({"rider": pa.array(DATA["rider"])}, by=("rider",))
    folds = hashes[rows] % 3
    expected = np.stack([np.bincount(folds), np.bincount(folds, DATA["amount"][rows])], 1)
    by_fold = output.fitted("number")["target_encode"]["per"]["1"]["by_fold"]
    np.testing.assert_allclose(by_fold, expected.ravel())


def test_an_op_after_it_is_fitted_on_what_the_records_hold(records):
    values = records["train"]["binary"].astype(float)
    scaled = (values - values.mean()) / values.std()
    np.testing.assert_allclose(records["train"]["scaled"], scaled, atol=1e-5)


def test_serving_asks_for_no_target_and_there_is_no_warning_of_a_leak(output, tmp_path):
    output.export(None, tmp_path / "export")
    about = json.loads((tmp_path / "export/assets.extra/skewless.json").read_text())
    assert list(about["inputs"]) == ["shop"]
    checks = "\n".join(output.verify(tmp_path / "export"))
    assert "the records have the values from the other folds" in checks
    assert "serve_text, in a Session: features match" in checks
    assert [text for text in output.manifest.warnings if "leak" in text] == []


def test_new_data_gets_the_values_from_all_of_train(output, tmp_path):
    rows = {"shop": DATA["shop"][:50].tolist()}
    applied = output.apply(rows, tmp_path / "applied")
    assert np.ravel(stored(applied)["binary"]).tolist() == output.transform(rows)["binary"].tolist()


def test_verify_finds_records_that_are_not_out_of_fold(output, tmp_path):
    """With no folds in the sample, the records of train are not what the graph gives."""
    folder = Path(shutil.copytree(output.path, tmp_path / "copy"))
    sample = pq.read_table(folder / "sample.parquet")
    sample = sample.drop_columns("$fold").append_column("$fold", [[-1] * len(sample)])
    pq.write_table(sample, folder / "sample.parquet")
    manifest = json.loads((folder / "manifest.json").read_text())
    checksum = google_crc32c.value((folder / "sample.parquet").read_bytes())
    manifest["files"]["sample.parquet"] = f"{checksum:08x}"
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(skewless.VerificationError, match='"binary": the saved graph, out of fold'):
        skewless.load(folder).verify()


def test_a_random_label_stays_unpredictable(tmp_path):
    """Each category has two rows, and half of the pairs are equal rows."""
    labels = np.random.default_rng(1).integers(0, 2, 10_000)
    categories = np.concatenate([np.arange(5000), np.arange(5000)])
    job = {
        "source": {"path": write_csv(tmp_path / "a.csv", {"c": categories, "y": labels})},
        "schema": {"c": "int", "y": "bool"},
        "features": {"c": ["target_encode"], "y": [], "leak": {"expr": "y + c"}},
        "label": "y",
    }
    output = skewless.run(job, output=tmp_path / "out")
    assert 0.45 < roc_auc_score(labels, np.ravel(stored(output)["c"])) < 0.55
    assert roc_auc_score(labels, output.transform({"c": categories}, ["c"])["c"]) > 0.8
    assert output.manifest.warnings == (
        'Feature "leak" is made from column "y", as the label is, and may leak it.',
    )


def test_equal_rows_in_other_ranges_get_other_folds():
    """Otherwise a key's rows of one label would share a fold, and see only the other label."""
    rng, folds = np.random.default_rng(0), []
    for _ in range(40):
        columns = {"key": pa.array([0, *rng.integers(1, 50, 99)]), "label": pa.array([1] * 100)}
        folds.append(hashed(columns, duplicates="spread")[0] % 5)
    assert len(set(folds)) == 5


def test_a_unique_row_keeps_its_fold_wherever_it_is():
    first, second = ({"id": pa.array(ids)} for ids in ([1, 2, 3], [9, 3]))
    assert hashed(first)[2] == hashed(second)[1]


def test_no_op_on_numbers_can_follow_an_encoding_of_many_classes(run):
    features = {"c": ["target_encode", "z_score"], "y": ["vocabulary"]}
    with pytest.raises(skewless.JobError, match=r"z_score can't follow target_encode.* 3 numbers"):
        run({"c": [1, 2, 3], "y": list("abc")}, {"c": "int", "y": "string"}, features, label="y")


def test_copies_of_a_row_tell_nothing_of_its_label(run):
    rng = np.random.default_rng(2)
    data = {"c": rng.integers(0, 1500, 3000), "x": rng.random(3000), "y": rng.integers(0, 2, 3000)}
    data = {name: np.tile(column, 2) for name, column in data.items()}
    schema, features = {"c": "int", "x": "float", "y": "bool"}, {"c": ["target_encode"], "y": []}
    encoded = np.ravel(stored(run(data, schema, features, label="y"))["c"])
    assert np.array_equal(encoded[:3000], encoded[3000:])
    assert abs(np.corrcoef(encoded, data["y"])[0, 1]) < 0.06


@pytest.mark.parametrize(("keys", "copies", "strays"), [(1000, 2, 0), (1000, 3, 1), (4000, 2, 1)])
def test_nor_do_copies_in_a_table_of_only_a_key_and_a_label(run, keys, copies, strays):
    rng = np.random.default_rng(9)
    data = {"c": rng.integers(0, keys, 4000), "y": rng.integers(0, 2, 4000)}
    data = {name: np.append(np.tile(own, copies), own[:strays]) for name, own in data.items()}
    features, splits = {"c": ["target_encode"], "y": []}, {"fractions": {"train": 0.7, "eval": 0.3}}
    output = run(data, dict.fromkeys(data, "int"), features, label="y", splits=splits)
    for found in (stored(output, split) for split in output.splits):
        assert abs(np.corrcoef(np.ravel(found["c"]), np.ravel(found["y"]))[0, 1]) < 0.08
    assert f"in groups of {copies}" in output.manifest.warnings[0]


@pytest.mark.parametrize("copies", [1, 2])
def test_a_key_and_an_amount_are_enough(run, copies):
    rng = np.random.default_rng(7)
    keys = rng.integers(0, 40, 2000)
    data = {"c": np.tile(keys, copies), "y": np.tile(rng.normal(keys), copies)}
    output = run(data, {"c": "int", "y": "float"}, {"c": ["target_encode"], "y": []}, label="y")
    assert np.corrcoef(np.ravel(stored(output)["c"]), data["c"])[0, 1] > 0.95


def test_a_class_doesnt_pick_the_fold_of_rows_that_are_kept_together(run):
    rng = np.random.default_rng(8)
    data = {name: rng.integers(0, size, 8000) for name, size in {"c": 800, "x": 9, "y": 2}.items()}
    features, splits = {"c": ["target_encode"], "y": []}, {"duplicates": "together"}
    output = run(data, dict.fromkeys(data, "int"), features, label="y", splits=splits)
    assert abs(np.corrcoef(np.ravel(stored(output)["c"]), data["y"])[0, 1]) < 0.04


BY_TIME = {"label": "y", "splits": {"time": {"column": "day", "from": {"eval": "50"}}}}


def test_under_a_split_by_time_a_row_is_encoded_from_earlier_rows(run):
    """50 days of train with 20 rows each, so a fifth of train is 10 days."""
    rng = np.random.default_rng(3)
    days, keys = np.repeat(np.arange(60), 20), rng.integers(0, 7, 1200)
    labels = rng.normal(keys + days / 10).astype(np.float32)
    data, order = {"day": days, "c": keys, "y": labels}, rng.permutation(1200)
    schema = {"day": "int", "c": "int", "y": "float"}
    features = {"c": ["target_encode"], "y": [], "day": []}
    output = run({n: own[order] for n, own in data.items()}, schema, features, **BY_TIME)

    def expected(key, own, earlier):
        own &= keys == key
        return (labels[own].sum() + 20 * labels[earlier].mean()) / (own.sum() + 20)

    train, later = order[days[order] < 50], order[days[order] >= 50]
    encoded, is_first = np.ravel(stored(output)["c"]), days[train] == 0
    wanted = [expected(keys[n], days <= days[n] - 10, days < days[n]) for n in train[~is_first]]
    np.testing.assert_allclose(encoded[~is_first], wanted, 1e-5)
    for value in np.unique(encoded[is_first]):  # the mean of the first day's other half
        assert value == pytest.approx(labels[train[is_first & (encoded != value)]].mean())
    wanted = [expected(keys[n], days < 50, days < 50) for n in later]
    np.testing.assert_allclose(np.ravel(stored(output, "eval")["c"]), wanted, 1e-5)
    assert output.verify()


def test_keys_that_soon_go_out_of_use_predict_no_better_in_train_than_later(run):
    days = np.repeat(np.arange(60), 900)
    keys = days // 6 * 900 + np.tile(np.arange(900), 60)
    data = {"day": days, "c": keys, "y": np.random.default_rng(4).integers(0, 2, 9000)[keys]}
    schema = {"day": "int", "c": "int", "y": "bool"}
    found = stored(run(data, schema, {"c": ["target_encode"], "y": []}, **BY_TIME))
    assert roc_auc_score(np.ravel(found["y"]), np.ravel(found["c"])) < 0.6
    with pytest.raises(skewless.DataError, match=r"served values vary.*Remove the ops"):
        run(data, schema, {"c": ["target_encode", "z_score"], "y": []}, name="scaled", **BY_TIME)


def test_many_keys_get_fewer_periods_and_still_no_later_row(run, monkeypatch):
    """A key's label turns from 0 to 1 on day 32, so any later row would show."""
    monkeypatch.setattr(target_encode, "_NUMBERS_FOR_PERIODS", 100 * 2 * 8)
    days = np.repeat(np.arange(60), 100)
    data = {"day": days, "c": np.arange(6000) % 100, "y": (days >= 32) * 1}
    schema = {"day": "int", "c": "int", "y": "bool"}
    output = run(data, schema, {"c": ["target_encode"], "y": []}, **BY_TIME)
    encoded = np.ravel(stored(output)["c"])
    assert days[np.flatnonzero(encoded)[0]] == 40  # periods of 8 days
    assert np.unique(encoded).size == 3


def test_periods_dont_depend_on_the_order_of_merging():
    rng = np.random.default_rng(5)
    times = np.concatenate([rng.integers(-(10**9), 10**9, 900), np.arange(100)])
    hashes, ones = with_halves(times, times), np.ones(100, np.int64)

    def periods(batches):
        total = TargetByPeriod()
        for rows in batches:
            inputs = pa.array(hashes[rows]), pa.array(ones)
            (part := TargetByPeriod()).observe(Observed(pa.array(ones), ones, 100, None, inputs))
            total.merge(part)
        entries = total.result()[1]
        return np.repeat(entries["start"], entries["count"])

    starts = periods(np.arange(1000).reshape(10, 100))
    assert np.array_equal(starts, periods(rng.permutation(1000).reshape(10, 100)))
    edges = np.unique(starts)
    assert 32 <= len(edges) <= 64
    assert np.array_equal(starts, edges[np.searchsorted(edges, np.sort(hashes), "right") - 1])


@pytest.mark.parametrize(
    ("keys", "splits"),
    [
        (np.arange(4000) % 9, {"time": {"column": "day", "from": {"eval": "1"}}}),  # one day
        (np.arange(4000) % 50, {"fractions": {"train": 0.8, "eval": 0.2}, "by": "c"}),
        (np.arange(40_000) * (np.arange(40_000) % 4 > 0), None),  # unique, or one placeholder
    ],
)
def test_it_stops_if_trains_values_cannot_resemble_the_served_ones(run, keys, splits):
    rng = np.random.default_rng(6)
    data = {"c": keys, "day": rng.integers(0, 60, len(keys)), "y": rng.integers(0, 2, len(keys))}
    schema = {"c": "int", "day": "int", "y": "bool"}
    with pytest.raises(skewless.DataError, match=r'"c": target_encode can.*or use count'):
        run(data, schema, {"c": ["target_encode"], "y": []}, label="y", splits=splits)


@pytest.mark.parametrize("splits", [None, BY_TIME["splits"]])
def test_a_key_that_never_recurs_only_gets_a_warning(run, splits):
    data = {"c": np.arange(400), "day": np.arange(400) % 60, "y": np.arange(400) % 2}
    schema = {"c": "int", "day": "int", "y": "bool"}
    output = run(data, schema, {"c": ["target_encode"], "y": []}, label="y", splits=splits)
    assert output.manifest.warnings[0].startswith('Feature "c" tells a model nothing')
    assert output.transform({"c": [1000]})["c"] == pytest.approx(0.5, abs=0.01)


def test_a_column_that_is_its_own_target_and_the_only_one_stops(run):
    features = {"c": {"from": "y", "ops": ["target_encode"]}, "y": []}
    with pytest.raises(skewless.DataError, match="target_encode can"):
        run(
            {"y": [0, 1] * 20}, {"y": "int"}, features, label="y", splits={"duplicates": "together"}
        )


def test_folds_are_too_few_to_leave_one_row_out(run):
    features = {"c": [{"target_encode": {"folds": 21}}], "y": []}
    with pytest.raises(skewless.JobError, match=r"folds.*20"):
        run({"c": [1], "y": [1]}, {"c": "int", "y": "bool"}, features, label="y")
