"""One long row among many short ones. Rows times its length would take 250 GB at a byte each."""

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

from skewless.pipelines.jobs import load_job
from skewless.schemas.graph import ops_of
from skewless.schemas.value_type import ValueType
from skewless.storage.disk import LocalPath
from skewless.transforms.evaluation import Features, traced
from skewless.transforms.faults.gaps import UNSEEN
from skewless.transforms.fitted import FittedSteps
from skewless.transforms.fitted_graph import writing_module
from skewless.transforms.ops.common.key_table import table_assets
from skewless.transforms.ops.common.token_files import token_asset
from skewless.transforms.raw import raw_tensors
from skewless.transforms.user_code.function import input_tensor

ROWS = 500_000
LENGTHS = np.where(np.arange(ROWS) == 7, ROWS, np.arange(ROWS) % 3)
OFFSETS = np.append(0, np.cumsum(LENGTHS))
OWNERS = np.repeat(np.arange(ROWS), LENGTHS)
ITEMS = np.random.default_rng(0).integers(0, 3, OFFSETS[-1])
COUNTS = np.bincount(OWNERS * 3 + ITEMS, minlength=ROWS * 3).reshape(ROWS, 3)
SCHEMA = {"x": "list of int", "ones": "list of int", "nested": "list of list of int", "key": "int"}
KINDS = {name: ValueType.parse(kind) for name, kind in SCHEMA.items()}
AS_IDS = {"bucketize": {"boundaries": [1, 2]}}


@pytest.fixture(scope="module")
def raw():
    alone = pa.LargeListArray.from_arrays(np.arange(len(ITEMS) + 1), ITEMS)
    items = {"x": ITEMS, "ones": np.ones_like(ITEMS), "nested": alone}
    columns = {name: pa.LargeListArray.from_arrays(OFFSETS, x) for name, x in items.items()}
    return raw_tensors(columns | {"key": pa.array(np.arange(ROWS) % 2)}, KINDS)


def fitted_job(column, ops, fitted, folder, **more):
    """`fitted` are the last op's values, as a run on so many rows would take too long."""
    job = load_job({"schema": SCHEMA, "features": {"f": {"from": column, "ops": ops}}, **more})
    for name in fitted.keys() & {"file", "table"}:
        asset, fitted[name] = fitted[name], name + fitted[name].suffix
        (folder / fitted[name]).write_bytes(asset.data)
    values = {step.fit_key: fitted for step, _ in ops_of(job.features["f"])[-1:]}
    return job.features, FittedSteps(values, LocalPath(str(folder)))


@pytest.fixture
def feature(raw, tmp_path):
    def computed(column, ops, **fitted):
        return traced(Features(*fitted_job(column, ops, fitted, tmp_path), ()), KINDS)(raw)["f"]

    return computed


def test_multi_hot_and_tfidf(feature):
    np.testing.assert_array_equal(feature("x", [AS_IDS, "multi_hot"]), COUNTS > 0)
    tfidf = feature("x", [AS_IDS, "tfidf"], documents=9, document_counts=[9, 4, 1])
    expected = COUNTS / np.maximum(LENGTHS, 1)[:, None] * (np.log([1, 2, 5]) + 1)
    np.testing.assert_allclose(tfidf, expected, rtol=1e-6)


def test_a_statistic_per_key(feature):
    table = table_assets(pa.array([b"0", b"1"], pa.large_binary()), {"boundaries": [[1], [2]]})
    ids = feature("x", [{"bucketize": {"buckets": 2, "per": "key"}}], boundaries=[9], **table)
    np.testing.assert_array_equal(ids.values, ITEMS > OWNERS % 2)


def test_lists_of_lists(feature, raw):
    ragged = tf.io.RaggedFeature
    spec = ragged(tf.int64, "x", [ragged.RowLengths("ones")], tf.int64)
    for lists in (feature("nested", []), input_tensor("x", spec, raw, KINDS)):
        np.testing.assert_array_equal(lists.row_splits, OFFSETS)
        np.testing.assert_array_equal(lists.values.row_splits, np.arange(len(ITEMS) + 1))
        np.testing.assert_array_equal(lists.flat_values, ITEMS)


@pytest.mark.parametrize("column", ["x", "nested"])
def test_the_check_of_a_list_of_labels(raw, tmp_path, column):
    tokens = token_asset(pa.array([b"0", b"1"], pa.large_binary()))
    values = {"size": 2, "oov_buckets": 0, "file": tokens}
    features, fitted = fitted_job(column, ["vocabulary"], values, tmp_path, label="f")
    check = writing_module(features, ["f"], {}, {}, KINDS, fitted, None).labels["f"]
    np.testing.assert_array_equal(check({column: raw[column]}), (COUNTS[:, 2] > 0) * UNSEEN)
