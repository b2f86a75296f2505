"""All that reads an output works on one with events."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_transform as tft

import skewless
from history_cases import DAY, FEATURES, Case, assert_features, records_by_id, reduced, window
from support import example, write_csv

SIZES = {"a": 1, "B": 2, "b": 3, "ab": 4}


def within(column, *ops, span="7d"):
    return {"from": column, "ops": [{"within": span}, *ops]}


def bought(case, row, column, used):
    events = window(case.events_of(row)["bought"], "paid_at", row["paid_at"], 7 * DAY, used)
    return [event[column] for event in events]


def preprocessing_fn(inputs):
    return {"centred": tf.cast(inputs["terminal"], tf.float32) - tft.mean(inputs["terminal"])}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """History beside a function, lookups, a target encoding and a shared vocabulary."""
    case, folder = Case.seeded(1, 200), tmp_path_factory.mktemp("mixed")
    shared = {"vocabulary": {"shared": "shops"}}
    features = {
        "shop": [shared],
        "shops": within("bought.shop", shared, {"pad": {"length": 3, "keep": "last"}}),
        "all_shops": within("bought.shop", "vocabulary"),
        "last_shop": within("bought.shop", {"reduce": "last"}, {"fill_missing": "none"}),
        "rate": {"from": "last_shop", "ops": ["target_encode"]},
        "size": {"from": "sizes.size", "ops": [{"fill_missing": 0}]},
        "most": within("bought.items", {"reduce": "max"}, {"fill_missing": -9}, "z_score"),
        "scaled": {"expr": "most * centred"},
    }
    table = write_csv(folder / "sizes.csv", {"shop": list(SIZES), "size": list(SIZES.values())})
    lookup = {"path": table, "key": "shop", "from": "last_shop", "schema": {"size": "int"}}
    job = case.job(folder, features) | {"lookups": {"sizes": lookup}}
    job |= {"preprocessing_fn": preprocessing_fn}
    job["output"] = {"path": str(folder / "out"), "record": "sequence_example"}
    return case, skewless.run(job)


def test_history_goes_with_every_other_kind_of_feature(mixed):
    case, output = mixed
    records, shops = records_by_id(output), output.vocabulary("shops")
    assert shops == output.vocabulary("shop")
    assert "vocabulary" in output.fitted("shops")
    for row in case.rows:
        record, seen = records[row["id"]], bought(case, row, "shop", ("items", "shop"))
        assert record["size"] == SIZES.get(reduced(seen, "last"), 0)
        ids = [1 + (shops.index(shop) if shop else len(shops)) for shop in seen[-3:]]
        assert record["shops"] == ids + [0] * (3 - len(ids))
        assert output.decode("all_shops", np.array(record["all_shops"], int)).tolist() == seen
        most = reduced(bought(case, row, "items", ()), "max", -9)
        assert output.decode("most", [record["most"]]) == pytest.approx([most], abs=1e-4)
        assert np.allclose(record["scaled"], np.multiply(record["most"], record["centred"]))
    assert any("other folds" in line for line in output.verify())


def test_every_loader_gives_the_windows(mixed):
    _, output = mixed
    names, wanted = ["shops", "most"], output.to_arrow()["shops"].to_pylist()
    for load in (output.dataset, output.batches):
        inputs, _ = next(iter(load(batch_size=999, shuffle=False, features=names)))
        assert np.asarray(inputs["shops"]).tolist() == wanted
    matrix, _ = output.to_matrix(features=["most", "size", "rate"])
    assert matrix["size"].tolist() == output.to_arrow()["size"].to_pylist()


def test_tf_transform_parses_events_by_the_raw_metadata(history):
    case, output = history
    row = max(case.rows, key=lambda row: case.expected(row)["bought_items_count"])
    events = case.events_of(row)["bought"]
    columns = {
        "paid_at": [row["paid_at"]],
        "bought.paid_at": [event["paid_at"] for event in events],
        "bought.amount": [np.nan if e["amount"] is None else e["amount"] for e in events],
        "bought.items": [n for e in events for n in (e["items"] or 0, int(e["items"] is not None))],
        "bought.shop": [(event["shop"] or "").encode() for event in events],
    }
    opened = tft.TFTransformOutput(output.path)
    specs = {name: opened.raw_feature_spec()[name] for name in columns}
    found = opened.transform_features_layer()(tf.io.parse_example([example(**columns)], specs))
    expected = {name: case.expected(row)[name] for name in ("bought_items_sum", "shops")}
    assert_features({name: found[name][0] for name in expected}, expected)


def test_extend_keeps_the_ids_in_a_window_and_notices_another_delay(tmp_path):
    shared = {"vocabulary": {"shared": "shops"}}
    features = {
        "shop": [shared],
        "shops": within("bought.shop", shared, {"pad": {"length": 3, "keep": "last"}}),
        "own": within("bought.shop", "vocabulary"),
        "hashed": within("bought.shop", {"hash": 9}, {"pad": {"length": 3, "keep": "last"}}),
        "risk": FEATURES["risk"],
    }
    first = skewless.run(Case.seeded(1, 200).job(tmp_path / "first", features))
    case = Case.seeded(2, 200)
    for row in case.payments[::2]:
        row["shop"] = "new"
    features["hashed"] = within("bought.shop", {"hash": 9}, {"pad": {"length": 5, "keep": "last"}})
    job = case.job(tmp_path / "second", features | {"items": FEATURES["bought_items_sum"]})
    job["events"]["disputes"]["delay"] = "3d"
    second = skewless.run(job, extend=first)
    for name in ("shop", "shops", "own"):
        assert second.vocabulary(name) == [*first.vocabulary(name), "new"]
    assert second.manifest.earlier_fits[first.fit_id] == ("items", "risk")
