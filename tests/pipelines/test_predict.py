import json

import keras
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import skewless
from skewless.cli.main import main
from support import stored, write_csv

TRAIN = {"id": ["a", "b", "c"], "x": [1, 2, 3], "city": ["Seoul", "Seoul", "Busan"], "y": [0, 1, 0]}


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict")
    job = {
        "source": {"path": write_csv(folder / "train.csv", TRAIN), "where": "x > 0"},
        "schema": {"id": "string", "x": "float", "city": "optional string", "y": "int"},
        "keys": ["id"],
        "features": {"x": [], "city": ["vocabulary"], "y": []},
        "label": "y",
    }
    return skewless.run(job, output=folder / "out")


@pytest.fixture(scope="module")
def export(output):
    """The model is 10 x, plus the city's id."""
    inputs = output.keras_inputs()
    y = 10 * inputs["x"] + keras.ops.cast(inputs["city"], "float32")
    output.export(keras.Model(inputs, y[:, None]), f"{output.path}-export")
    return skewless.load_export(f"{output.path}-export")


@pytest.mark.without_beam
def test_keys_are_stored_and_are_no_input(output, export):
    assert stored(output)["id"] == [[b"a"], [b"b"], [b"c"]]
    assert output.features == list(output.keras_inputs()) == list(export.columns) == ["x", "city"]
    assert next(iter(output.dataset()))[0].keys() == {"x", "city"}
    batch, _ = next(iter(output.dataset(features=["id"], shuffle=False)))
    assert batch["id"].numpy().tolist() == [b"a", b"b", b"c"]
    assert (
        output.drift({name: v * 200 for name, v in TRAIN.items()} | {"id": ["z"] * 600}).drifted
        == []
    )


@pytest.mark.without_beam
def test_a_key_may_be_a_feature_too_and_must_be_a_column(run):
    schema, features = {"id": "optional int"}, {"id": [{"fill_missing": 0}, "vocabulary"]}
    output = run({"id": [2**62, None, 2**62]}, schema, features, keys="id")
    assert stored(output) == {"id": [[0], [1], [0]], "id$key": [[2**62], [2**62]]}
    assert output.features == ["id"]
    assert output.verify()
    with pytest.raises(skewless.JobError, match=r'"idd".*Did you mean'):
        run({"id": [1]}, schema, features, keys=["idd"], name="other")


@pytest.mark.without_beam
def test_a_column_that_no_row_has_gets_a_warning(export, tmp_path):
    def warnings_of(key):
        (tmp_path / "in.jsonl").write_text(f'{{"x": 1}}\n{{"x": 2, "{key}": "Busan"}}\n')
        return export.predict_files(tmp_path / "in.jsonl", tmp_path / key, overwrite=True).warnings

    assert warnings_of("city") == warnings_of("City") == []
    (warning,) = warnings_of("town")
    assert warning.startswith('Column "city" has no value in any row.')


@pytest.mark.parametrize("last_row", ["b,2,", 'b,2," "'])
@pytest.mark.without_beam
def test_a_column_of_empty_cells_gets_that_warning_too(export, tmp_path, last_row):
    (tmp_path / "in.csv").write_text(f"id,x,city\na,1,\n{last_row}\n")
    (warning,) = export.predict_files(tmp_path / "in.csv", tmp_path / "out").warnings
    assert warning.startswith('Column "city" has no value in any row.')


@pytest.mark.without_beam
def test_a_path_through_a_plain_value_is_named(run, tmp_path):
    output = run([{"meta": {"year": 1}}], {"meta.year": "optional int"}, {"meta.year": ["z_score"]})
    output.export(None, tmp_path / "export")
    with pytest.raises(skewless.DataError, match=r'"meta.year": .* a value that is not an object'):
        skewless.load_export(tmp_path / "export").predict([{"meta": "1950"}])


def test_each_row_gets_a_row_in_the_order_of_the_files(export, tmp_path, capsys):
    lines = [f"k{n},{n - 5},{' Busan ' if n % 2 else ''},0{n}" for n in range(3000)]
    lines[7], lines[1500], lines[2999] = "k7,far,,07", "k1500,1,,,", "k2999,,,02999"
    for name, part in (("a.csv", lines[:2000]), ("b.csv", lines[2000:])):
        (tmp_path / name).write_text("\n".join(["id,x,city,zip", *part]))
    arguments = ["predict", export.path, f"{tmp_path}/*.csv", "--output", f"{tmp_path}/out"]
    assert main([*arguments, "--keep", "zip", "--source", "range_bytes=4000"]) == 0
    assert "3,000 rows" in capsys.readouterr().out
    assert len(list(tmp_path.glob("out/part-*.parquet"))) > 5
    table = pq.read_table(tmp_path / "out").to_pydict()
    assert list(table) == ["id", "zip", "predictions", "error"]
    errors = {n: error for n, error in enumerate(table["error"]) if error}
    assert list(errors) == [7, 1500, 2999]
    assert errors[7].endswith('a.csv:9: column "x": "far" is not a float.')
    assert table["predictions"] == [
        None if n in errors else 10 * (n - 5) + (1 if n % 2 else 2) for n in range(3000)
    ]
    assert table["id"] == [None if n == 1500 else f"k{n}" for n in range(3000)]
    assert table["zip"][:9] == [f"0{n}" for n in range(9)]

    assert main(arguments) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert main([*arguments, "--overwrite"]) == 0
    assert pq.read_table(tmp_path / "out").column_names == ["id", "predictions", "error"]


@pytest.mark.without_beam
def test_kept_columns_keep_their_types_and_a_wrong_name_is_refused(export, tmp_path):
    table = pa.table({"x": [1.0], "city": ["Seoul"], "n": pa.array([7], pa.int8())})
    pq.write_table(table, file := tmp_path / "new.parquet")
    with pytest.warns(skewless.SkewlessWarning, match='lacks the key "id"'):
        result = export.predict_files(file, tmp_path / "out", keep=["n"])
    assert (result.rows, result.errors) == (1, 0)
    written = pq.read_table(tmp_path / "out")
    assert written.to_pylist() == [{"n": 7, "predictions": 10, "error": None}]
    assert written["n"].type == pa.int8()
    with pytest.raises(skewless.DataError, match='no column "m"'):
        export.predict_files(file, tmp_path / "other", keep=["m"])
    assert not (tmp_path / "other").exists()


@pytest.mark.without_beam
def test_broken_json_keeps_its_place_and_other_folders_are_left_alone(output, export, tmp_path):
    lines = [
        '{"id": "z",, }',
        json.dumps({"id": "a", "x": 1, "city": "Busan"}),
        "[]",
        '{"id": "b", "x": "2"}',
    ]
    (tmp_path / "new.jsonl").write_text("\n".join(lines))
    export.predict_files(tmp_path / "new.jsonl", tmp_path / "out")
    table = pq.read_table(tmp_path / "out").to_pydict()
    assert (table["id"], table["predictions"]) == ([None, "a", None, "b"], [None, 11, None, 22])
    with pytest.raises(skewless.OutputError):
        export.predict_files(tmp_path / "new.jsonl", output.path, overwrite=True)
    assert output.verify()


def test_python_gives_it_rows_columns_or_tables(export):
    columns = {"x": [1, 2], "city": ["Busan", None], "other": [0, 0]}
    rows = [{"x": 1, "city": "Busan"}, {"X": 2}]
    for data in (rows, columns, pd.DataFrame(columns), pa.table(columns)):
        assert export.predict(data)["predictions"].tolist() == [[11], [22]]
    assert export.predict([])["predictions"].shape == (0, 1)
    with pytest.raises(skewless.DataError, match='Row 1: column "x" is not optional'):
        export.predict([{"x": 1}, {"city": "Seoul"}])


@pytest.mark.without_beam
def test_a_key_that_cannot_be_read_is_its_rows_error(run, tmp_path):
    output = run({"id": [1], "x": [1]}, {"id": "int", "x": "int"}, {"x": []}, keys="id")
    output.export(None, tmp_path / "export")
    path = write_csv(tmp_path / "in.csv", {"id": [7, "A-8", None], "x": [1, 2, 3]})
    skewless.load_export(tmp_path / "export").predict_files(path, tmp_path / "predicted")
    table = pq.read_table(tmp_path / "predicted").to_pydict()
    error = f'{path}:3: column "id": "A-8" is not an int.'
    assert table == {"id": [7, None, None], "x": [1, None, 3], "error": [None, error, None]}
