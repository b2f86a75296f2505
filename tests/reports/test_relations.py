"""How features relate to the label, against pandas and scikit-learn on the same rows."""

import json
import re
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import skewless
from skewless.columns.tfrecord import Field
from skewless.reports.relations.feature_sample import FeatureSampler
from skewless.schemas.manifest import FeatureSpec
from support import ROOT, write_csv, write_job

ROWS = 4000
LABELS = ("amount", "is_high", "kind", "digit")


def table():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"u": rng.normal(size=ROWS), "noise": rng.normal(size=ROWS)})
    rows["part"] = np.where(np.arange(ROWS) < 3000, "train", "eval")
    rows["city"] = rng.choice(["Seoul", "Busan", "Lagos", "Lima"], ROWS, p=[0.4, 0.3, 0.2, 0.1])
    rows["hour"] = rng.integers(0, 24, ROWS)
    rows["id"] = [f"row-{n}" for n in range(ROWS)]
    rows["tags"] = [rng.choice(list("abcdefghijklmnop"), 4).tolist() for _ in range(ROWS)]
    effects = rows.u**2 + (rows.city == "Busan") + rows.tags.map(lambda own: "c" in own)
    rows["amount"] = (effects + rng.normal(0, 0.3, ROWS)).astype(np.float32)
    rows["is_high"] = rows.amount > 2
    # The middle class has the highest id, so that ranks of ids would give another figure.
    rows["digit"] = np.array([0, 2, 1])[np.digitize(rows.amount, [1, 2])]
    rows["kind"] = np.array(["low", "high", "middle"])[rows.digit]
    rows["eval_only"] = rows.amount.where(rows.part == "eval", rng.normal(size=ROWS))
    return rows


TABLE = table()
TRAIN = TABLE[TABLE.part == "train"]


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    schema = dict.fromkeys(["u", "noise", "eval_only", "amount"], "float")
    schema |= dict.fromkeys(["city", "id", "kind"], "string")
    schema |= {"hour": "int", "digit": "int", "is_high": "bool", "tags": "list of string"}
    features = {name: [] for name in ("noise", "eval_only", "amount", "is_high", "digit")} | {
        "id": ["vocabulary"],
        "id_mean": {"from": "id", "ops": [{"target_encode": "amount"}]},
        "hour": [{"cyclic": 24}],
        "city": ["vocabulary"],
        "city_text": {"from": "city"},
        "city_vector": {"from": "city", "ops": ["vocabulary", "one_hot"]},
        "tags": ["vocabulary", "multi_hot"],
        "tag_list": {"from": "tags", "ops": ["vocabulary"]},
        "u": ["z_score"],
        "kind": ["vocabulary"],
        "weight": {"expr": "hour + 1"},
    }
    job = {"schema": schema, "features": features, "splits": {"column": "part"}}
    job |= {"label": list(LABELS), "weight": "weight"}
    return skewless.run(job, data=TABLE, output=tmp_path_factory.mktemp("related") / "sales")


def relations(output, label):
    statistics = json.loads(Path(output.path, "statistics.json").read_text())
    return statistics["relations"]["train"][label]["features"]


def page_of(output):
    return Path(output.path, "report.html").read_text()


def names_in(page, section):
    found = re.search(f'<section id="{section}".*?</section>', page, re.S)[0]
    return re.findall("<b><bdi>(.*?)</bdi>", found)


def adjusted_r2(indicators, label):
    y = TRAIN[label].rank() if label == "amount" else pd.get_dummies(TRAIN[label], dtype=float)
    x = np.asarray(indicators, float)
    left = np.sum(np.asarray(y - LinearRegression().fit(x, y).predict(x)) ** 2)
    total = np.sum(np.asarray(y - y.mean()) ** 2)
    parameters = np.linalg.matrix_rank(x - x.mean(0))
    return max(0, 1 - left / (len(x) - parameters - 1) / (total / (len(x) - 1)))


@pytest.mark.parametrize("label", LABELS)
def test_a_strength_is_the_adjusted_r2_on_bins_values_or_items(output, label):
    indicators = {name: pd.get_dummies(pd.qcut(TRAIN[name], 20)) for name in ("u", "noise")}
    indicators |= dict.fromkeys(["city", "city_text", "city_vector"], pd.get_dummies(TRAIN.city))
    indicators["hour"] = pd.get_dummies(TRAIN.hour)
    indicators["tags"] = TRAIN.tags.str.join("|").str.get_dummies()
    expected = {name: adjusted_r2(own, label) for name, own in indicators.items()}
    found = {name: own["strength"] for name, own in relations(output, label).items()}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=2e-4)
    assert found["u"] > 0.3
    assert max(found[name] for name in ("noise", "id", "id_mean", "eval_only")) < 0.01
    assert found.keys().isdisjoint(["tag_list", "weight", *LABELS])


def test_a_chart_has_the_labels_mean_in_each_bin(output):
    by_city = TRAIN.groupby("city").is_high.agg(["size", "mean"]).sort_values("size")[::-1]
    for name in ("city", "city_text", "city_vector"):
        found = relations(output, "is_high")[name]
        assert (found["bins"], found["rows"]) == (list(by_city.index), list(by_city["size"]))
        assert (found["class"], found["means"]) == ("1", pytest.approx(by_city["mean"], abs=1e-4))
    means = TRAIN.groupby(pd.qcut(TRAIN.u, 20), observed=True).amount.mean()
    assert relations(output, "amount")["u"]["means"] == pytest.approx(list(means), abs=1e-3)
    tags = relations(output, "kind")["tags"]
    is_class = tags["class"] == TRAIN.kind
    shares = [is_class[[tag in own for own in TRAIN.tags]].mean() for tag in tags["bins"]]
    assert tags["means"] == pytest.approx(shares, abs=1e-4)


def test_features_and_columns_come_strongest_first(output):
    features, columns = (names_in(page_of(output), part) for part in ("features", "columns"))
    ranked = features[: features.index("tag_list")]
    strengths = [max(relations(output, y)[name]["strength"] for y in LABELS) for name in ranked]
    assert strengths == sorted(strengths, reverse=True)
    assert (len(ranked), sorted(features)) == (10, sorted(output.manifest.features))
    assert columns[0] == "u" and set(columns[1:3]) == {"city", "tags"}


def test_apply_and_drift_show_the_fits_name_and_relations(output, tmp_path):
    new = TABLE[:200].assign(u=TABLE.u[:200].to_numpy()[::-1])
    applied = output.apply(new, tmp_path / "applied")
    output.drift(new.drop(columns=list(LABELS)), report=tmp_path / "drift.html")
    strengths = re.findall("<data>(.*?)</data>", page_of(output))[:10]
    for page in (page_of(applied), (tmp_path / "drift.html").read_text()):
        assert re.findall("<data>(.*?)</data>", page)[:10] == strengths
        assert "<h1><bdi>sales</bdi>" in page and output.manifest.fit_id in page


def test_an_earlier_releases_output_gets_a_report_without_strengths(tmp_path):
    old = skewless.load(
        shutil.copytree(ROOT / "tests/release/format1/keyed/output", tmp_path / "a")
    )
    sample = pd.read_parquet(Path(old.path, "sample.parquet"))
    page = page_of(old.apply(sample[list(old.manifest.columns)], tmp_path / "applied"))
    assert "<h1><bdi>a</bdi>" in page and "<data>" not in page and "<figure" in page


def test_the_header_has_the_job_files_name_the_date_and_the_fit_id(tmp_path):
    job = {"source": {"path": write_csv(tmp_path / "n.csv", {"n": range(9)})}}
    job |= {"schema": {"n": "int"}, "features": {"n": ["z_score"]}}
    file = write_job(tmp_path, job).rename(tmp_path / "churn.v2.yaml")
    before = datetime.now(UTC).date().isoformat()
    output = skewless.run(file, output=tmp_path / "out")
    page = page_of(output)
    header = re.search("<header>.*</header>", page, re.S)[0]
    assert "<bdi>churn.v2</bdi>" in header and f"<code>{output.manifest.fit_id}</code>" in header
    assert before <= re.search("<time>(.*)</time>", header)[1] <= str(datetime.now(UTC).date())
    assert str(tmp_path) not in page and "Strength" not in page
    assert output.verify()


def test_no_bin_tells_of_fewer_than_five_rows_or_names_a_key(run):
    n = np.arange(200)
    data = {
        "y": n * 1.5,
        "town": np.where(n < 3, "HAMLET", np.where(n < 60, "PORT", "CAPITAL")),
        "flag": n < 2,
        "case": [f"CASE-{i % 4}" for i in n],
        "nick": ["ONLY-ONE"] + [None] * 199,
    }
    schema = dict.fromkeys(data, "string") | {"y": "float", "flag": "bool"}
    features = {"y": [], "flag": [], "town": ["vocabulary"], "case": ["vocabulary"]}
    features["nick"] = [{"impute": "most_frequent"}, "vocabulary"]
    output = run(data, schema | {"nick": "optional string"}, features, label="y", keys=["case"])
    assert {name: (own["bins"], own["rows"]) for name, own in relations(output, "y").items()} == {
        "flag": ([], []),
        "town": (["CAPITAL"], [140]),  # with PORT's mean too, the overall one would tell HAMLET's
        "case": ([""] * 4, [50] * 4),
        "nick": (["id 0"], [200]),
    }
    assert not re.search("HAMLET|CASE-|ONLY-ONE", page_of(output))


def preprocessing_fn(inputs):
    import tensorflow as tf

    n = inputs["n"]
    x = tf.reshape(tf.cast(n, tf.float32), [-1])
    return {
        "flags": tf.one_hot(tf.reshape(n, [-1]) % 2, 300),
        "blank": tf.zeros([tf.size(x), 3]),
        "amounts": tf.stack([x, x], 1),
    }


def test_a_functions_vectors_have_a_strength_if_they_are_of_0_and_1(run):
    features = {"y": {"expr": "n % 2"}}
    data, schema = {"n": np.arange(200)}, {"n": "int"}
    found = relations(
        run(data, schema, features, label="y", preprocessing_fn=preprocessing_fn), "y"
    )
    strengths = {name: own["strength"] for name, own in found.items()}
    assert strengths == {"flags": 1, "blank": 0}


def test_a_multi_hot_label_counts_each_of_its_classes(run):
    data = {"x": np.arange(400) % 2, "tags": [["a", "b"], ["b"], ["a"], []] * 100}
    features = {"x": [], "tags": ["vocabulary", "multi_hot"]}
    output = run(data, {"x": "int", "tags": "list of string"}, features, label="tags")
    found = relations(output, "tags")["x"]
    assert found["strength"] == pytest.approx(1 - 0.5 * 399 / 398, abs=1e-4)
    assert (found["class"], found["means"]) == ("a", [1, 0])


@pytest.mark.parametrize(("features", "rows"), [(3, 20_000), (2000, 2097)])
def test_the_sample_does_not_grow_with_the_data(features, rows):
    specs = {f"n{n}": FeatureSpec("float32", (), "dense") for n in range(features)}
    sampler, rng = FeatureSampler(specs, ()), np.random.default_rng(0)
    for train_rows in (100_000, 5_000_000):
        picked = [sampler.pick(50_000, train_rows, rng) for _ in range(train_rows // 50_000)]
        assert sum(map(len, picked)) == pytest.approx(rows, rel=0.08)
    values = Field(np.arange(50_000, dtype=np.float32))
    sample = sampler.take({name: {name: values} for name in specs}, picked[0])
    assert sampler.values(sample, "n2").tolist() == picked[0].tolist()
