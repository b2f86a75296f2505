"""Containers and results that a request can have, and a file can't."""

import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import skewless

ROW = {"x": 1.0, "store": 5.0, "user": {"age": 33}}
FEATURES = {"store": [b"5"], "age": [33], "log": [0]}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one-way")
    job = {
        "source": {"missing_values": [-999.0]},
        "schema": {"x": "float", "store": "optional string", "user.age": "optional float"},
        "preprocessing_fn": lambda inputs: {"log": tf.math.log(inputs["x"])},
        "features": {
            "store": [{"fill_missing": "none"}],
            "age": {"from": "user.age", "ops": [{"fill_missing": -1}]},
        },
    }
    output = skewless.run(job, data=[ROW], output=folder / "out")
    output.export(None, folder / "1")
    return output, skewless.load_export(folder / "1")


@pytest.fixture(params=["transform", "predict"])
def features(request, fitted):
    call = fitted[0].transform if request.param == "transform" else fitted[1].predict
    return lambda data: {name: values.ravel().tolist() for name, values in call(data).items()}


def test_every_container_gives_the_same(features):
    frame = pd.DataFrame([ROW])
    for data in ([ROW], frame, frame.set_index("store"), frame.to_dict("list"), pa.table(frame)):
        assert features(data) == FEATURES
    assert features([ROW | {"store": bytearray(b"5")}]) == FEATURES
    assert features(frame[:0]) == {name: [] for name in FEATURES}
    with pytest.raises(skewless.DataError, match="is a dict"):
        features(frame.to_dict())


def test_a_null_parent_gives_its_fields_as_null(features):
    rows = [ROW | {"user": None, "user_age": 4}, ROW]
    assert features(rows)["age"] == features(pd.DataFrame(rows))["age"] == [-1, 33]


def test_a_listed_number_is_missing_in_a_string_column_whatever_holds_it(features):
    for store in (-999.0, -999, np.float32(-999), decimal.Decimal("NaN")):
        assert features([ROW | {"store": store}])["store"] == [b"none"]
    assert features(pd.DataFrame([ROW | {"store": -999.0}]))["store"] == [b"none"]


def test_a_row_for_which_the_function_gives_no_number_is_refused(features):
    with pytest.raises(skewless.DataError, match=r'Row 1: .*NaN or infinity for .?"log'):
        features([ROW, ROW | {"x": 0}])


def test_predict_keeps_a_column_by_the_files_name_for_it(fitted, tmp_path):
    lines = ['{"x": 1, "Store": 7}', '{"x": 1, "Store": -999}', '{"x": -1, "Store": "a"}']
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    fitted[1].predict_files(tmp_path / "in.jsonl", tmp_path / "out", keep="Store")
    table = pq.read_table(tmp_path / "out").to_pydict()
    assert (table["store"], table["output_store"]) == (["7", None, "a"], [b"7", b"none", None])
    assert "NaN or infinity" in table["error"][2]


def test_a_column_that_is_only_kept_makes_no_row_known(fitted, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"id": "a", "x": 1}\n{"id": "b", "town": 1}')
    fitted[1].predict_files(tmp_path / "in.jsonl", tmp_path / "out", keep="id")
    table = pq.read_table(tmp_path / "out").to_pydict()
    assert (table["id"], table["error"][0]) == (["a", "b"], None)
    assert 'it has "id", "town", and the job has "x", "store", "user.age"' in table["error"][1]


def test_the_error_is_that_of_the_first_bad_row(features):
    with pytest.raises(skewless.DataError, match='Row 1: column "store"'):
        features([ROW, ROW | {"store": []}, ROW | {"x": "far"}])
