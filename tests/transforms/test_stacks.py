"""Like columns share their nodes, and each still has its own values, wherever it goes."""

import struct
import unicodedata

import keras
import numpy as np
import pytest
import tensorflow as tf

import skewless
from skewless.runtime.export import open_export
from skewless.storage.locate import locate
from skewless.transforms.saved import SavedTransform
from skewless.transforms.stacks import stack
from support import metrics_of, post, served_here, snapshot, write_csv

COLUMNS, ROWS = range(stack.LEAST_COLUMNS), 60
X, N, W = ([f"{kind}{i}" for i in COLUMNS] for kind in "xnw")
LARGEST = 2**63 - 1


def column_data(i):
    """Each column has other statistics, another number of distinct values, and its own gaps."""
    rng = np.random.default_rng(i)
    tokens = ["common", f"SECRET{i}", "café", "New York", *map(str, range(i))]
    weights = np.roll(np.arange(len(tokens), 0, -1) ** 2, i)
    return {
        X[i]: [
            None if row % 9 == i else x for row, x in enumerate(rng.integers(0, 50, ROWS) / 4 + i)
        ],
        N[i]: [None if row % 11 == i else int(rng.integers(0, 2 + i)) for row in range(ROWS)],
        W[i]: [
            *tokens,
            None,
            *rng.choice(tokens, ROWS - 1 - len(tokens), p=weights / weights.sum()),
        ],
    }


DATA = {name: cells for i in COLUMNS for name, cells in column_data(i).items()}
DATA["y"] = list(np.arange(ROWS) / 2)
FEATURES = {
    "{}_z": {"each": [*X, "y"], "ops": ["z_score"]},
    "{}_log": {"each": X, "ops": [{"impute": "median"}, "log1p", "robust_scale"]},
    "{}_clip": {"each": X, "ops": [{"clip": {"quantiles": [0.1, 0.9]}}, "min_max"]},
    "{}_bucket": {"each": N, "ops": [{"bucketize": 5}]},
    "{}_mode": {"each": N, "ops": [{"impute": "most_frequent"}]},
    "{}_id": {"each": W, "ops": [{"vocabulary": {"oov_buckets": 3}}]},
    "{}_hash": {"each": W, "ops": ["lower", {"hash": 1000}]},
}
NEW = {name: [None, -0.5, 3.25, 1e30, 7, 0] for name in X}
NEW |= {name: [None, 0, 1, 3, -LARGEST, LARGEST] for name in N}
NEW |= {
    name: [None, " common ", unicodedata.normalize("NFD", "café"), "New\xa0York", "SECRET3", "1"]
    for name in W
}


def job(folder, name, columns=DATA, features=FEATURES):
    kinds = {"x": "optional float", "n": "optional int", "w": "optional string"}
    return {
        "source": {"path": write_csv(folder / f"{name}.csv", columns)},
        "schema": {column: kinds.get(column[0], "optional float") for column in columns},
        "features": features,
        "output": {"path": str(folder / name)},
    } | ({"label": "y_z"} if "y" in columns else {})


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return skewless.run(job(tmp_path_factory.mktemp("stacks"), "stacked"))


@pytest.fixture(scope="module")
def apart(tmp_path_factory):
    """The same job with a set of nodes for each column, which the other tests check."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stack, "LEAST_COLUMNS", 1000)
        return skewless.run(job(tmp_path_factory.mktemp("stacks"), "apart"))


def op_types(output):
    graph = SavedTransform(f"{output.path}/transform_fn").function.graph
    return [op.type for op in graph.get_operations()]


def test_like_columns_share_their_nodes(output, apart):
    ours, others = op_types(output), op_types(apart)
    for op in ("Log1p", "StringLower"):
        assert (ours.count(op), others.count(op)) == (1, len(COLUMNS))
    assert ours.count("LookupTableFindV2") * len(COLUMNS) == others.count("LookupTableFindV2")


def test_each_column_has_its_own_values(output):
    records = output.to_arrow("train")
    for x, w in zip(X, W, strict=True):
        cells = np.array(DATA[x], float)
        expected = np.nan_to_num((cells - np.nanmean(cells)) / np.nanstd(cells))
        np.testing.assert_allclose(records[f"{x}_z"], expected, atol=1e-6)
        order = sorted({*DATA[w]} - {None}, key=lambda t: (DATA[w].count(t), t.encode()))[::-1]
        ids = [len(order) if cell is None else order.index(cell) for cell in DATA[w]]
        assert records[f"{w}_id"].to_pylist() == ids
        assert output.cardinality(f"{w}_id") == len(order) + 3


def test_nothing_differs_from_columns_that_go_apart(output, apart):
    assert output.to_arrow("train").equals(apart.to_arrow("train"))
    assert output.manifest.features == apart.manifest.features
    np.testing.assert_equal(output.transform(NEW), apart.transform(NEW))


@pytest.mark.parametrize("names", [["w5_id"], ["x7_z", "x1_z", "n0_bucket", "w6_id", "w3_id"]])
def test_some_features_need_only_their_columns(output, apart, names):
    some = {name[:2]: NEW[name[:2]] for name in names}
    np.testing.assert_equal(output.transform(some, names), apart.transform(some, names))


def test_tf_transform_needs_no_label_even_if_it_is_like_the_features(output):
    import tensorflow_transform as tft

    opened = tft.TFTransformOutput(output.path)
    raw = tf.io.parse_example([b""], opened.raw_feature_spec())
    del raw["y"]
    assert opened.transform_raw_features(raw).keys() == output.manifest.inputs.keys()


@pytest.mark.parametrize("kind", ["savedmodel", "onnx"])
def test_an_export_of_some_columns_has_nothing_of_the_others(output, apart, tmp_path, kind):
    names = ["x2_z", "x6_z", "n4_bucket", "w3_id", "w6_id"]
    inputs = {name: x for name, x in output.keras_inputs().items() if name in names}
    model = keras.Model(
        inputs, {f"same_{n}": keras.ops.cast(x, "float32") for n, x in inputs.items()}
    )
    output.export(model, export := tmp_path / "export", format=kind, allow_other_fit=True)
    rows = {name[:2]: NEW[name[:2]][:4] + NEW[name[:2]][1:2] for name in names}
    rows["w3"][-1] = rows["w6"][-1] = "SECRET3"
    with served_here(open_export(locate(export), to_serve=True)) as url:
        status, answer = post(url, {"inputs": rows})
        metrics = metrics_of(url)
    assert status == 200, answer
    for name, expected in apart.transform(rows, names).items():
        np.testing.assert_allclose(answer["outputs"][f"same_{name}"], expected, 1e-6)
    assert [metrics.get(("unseen_values_total", n)) for n in ("w3_id", "w6_id")] == [None, 1]

    data = b"".join(snapshot(export).values())
    means = (struct.pack("<d", np.nanmean(np.array(DATA[x], float)))[2:] for x in X)
    assert [i for i, mean in enumerate(means) if mean in data] == [2, 6]
    if kind == "savedmodel":  # an ONNX file has only fingerprints
        assert [i for i in COLUMNS if f"SECRET{i}".encode() in data] == [3, 6]


@pytest.mark.parametrize("kind", ["savedmodel", "onnx"])
def test_an_export_of_all_columns_passes_verify(output, tmp_path, kind):
    output.export(None, tmp_path / "export", format=kind)
    output.verify(export=tmp_path / "export")


def test_a_gap_names_its_own_column_and_row(tmp_path):
    columns = {x: [1.5, 2.5, 2.5, 4.5] for x in X} | {"x5": [1.5, 1.5, -3.5, 2.5]}
    features = {"{}_log": {"each": X, "ops": ["log1p", "z_score"]}}
    with pytest.raises(skewless.DataError, match=r'gaps.csv:4.*"x5_log"'):
        skewless.run(job(tmp_path, "gaps", columns, features))


def test_a_column_with_no_values_leaves_the_others_exact(tmp_path):
    columns = {n: [2**62, 2**62 + 2, -(2**62)] for n in N} | {"n8": [None] * 3}
    features = {
        "{}_b": {"each": [*columns], "ops": [{"bucketize": 3}]},
        "{}_s": {"each": [*columns], "ops": ["min_max"]},
    }
    with pytest.warns(skewless.SkewlessWarning):
        records = skewless.run(job(tmp_path, "empty", columns, features)).to_arrow("train")
    found = [records[name].to_pylist() for name in ("n0_b", "n8_b", "n0_s", "n8_s")]
    assert found == [[1, 2, 0], [3, 3, 3], [1, 1, 0], [0, 0, 0]]


def test_a_column_that_needs_float64_keeps_it(tmp_path):
    columns = {x: [1.5, 2.5] for x in X} | {"x8": [999999.99, 1e6]}
    features = {"{}_b": {"each": [*columns], "ops": [{"bucketize": {"boundaries": [10**6]}}]}}
    records = skewless.run(job(tmp_path, "wide", columns, features)).to_arrow("train")
    assert (records["x0_b"].to_pylist(), records["x8_b"].to_pylist()) == ([0, 0], [0, 1])
