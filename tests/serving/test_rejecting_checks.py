"""A rejecting check gives the same verdict on a row through every entrance."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tensorflow as tf
import tensorflow_transform as tft

import skewless
from forks import served
from support import post, write_csv

ADULT, PLAUSIBLE = "age >= 18", 'land != "XX" and miles <= 2 * hours'
ROWS = pd.DataFrame(
    {
        "age": [30, 17, 18, 40, 50, 5],
        "land": ["KR", "KR", None, " XX ", "US", "XX"],
        "miles": [1.5, 1.0, 0.2, 1.0, 4.5, 1.0],
        "hours": [1.0, 1.0, 0.1, 1.0, 2.0, 1.0],
    }
)
FAILED = [None, ADULT, None, PLAUSIBLE, PLAUSIBLE, ADULT]
PASSES = [text is None for text in FAILED]


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    """No feature reads `age`, and one of its checks needs the label."""
    folder = tmp_path_factory.mktemp("checked")
    columns = ROWS.assign(tip=1).to_dict("list") | {"land": ROWS.land.fillna("").tolist()}
    return skewless.run(
        {
            "source": {"path": write_csv(folder / "rows.csv", columns), "max_rejects": 1},
            "schema": {"age": "int", "land": "optional string", "tip": "int"}
            | {"miles": "float", "hours": "float"},
            "checks": [{"expr": e, "action": "reject"} for e in (ADULT, PLAUSIBLE, "tip > 0")],
            "features": {"land": ["vocabulary"], "miles": [], "hours": [], "tip": []},
            "label": "tip",
            "output": {"path": str(folder / "out")},
        }
    )


@pytest.fixture(scope="module", params=["savedmodel", "onnx"])
def export(request, output, tmp_path_factory):
    output.export(None, path := tmp_path_factory.mktemp("export") / "1", format=request.param)
    return path


def verdicts(call, error):
    """The check that each row fails alone."""
    found = []
    for row in range(len(ROWS)):
        try:
            call(ROWS[row : row + 1])
            found.append(None)
        except error as failure:
            text = str(failure).replace('\\"', '"').replace("\\", "")
            found.append(next(check for check in (ADULT, PLAUSIBLE) if f'check "{check}"' in text))
    return found


def test_a_run_and_transform(output):
    assert output.to_matrix("train")[0].miles.tolist() == pytest.approx(ROWS.miles[PASSES].tolist())
    assert verdicts(output.transform, skewless.DataError) == FAILED
    with pytest.raises(skewless.DataError, match='"age"'):
        output.transform(ROWS[:1].drop(columns="age"))


def test_tf_transforms_own_loader(output):
    def call(rows):
        land = rows.land.dropna()
        return transform.transform_raw_features(
            {name: tf.constant(rows[name], tf.float32) for name in ("miles", "hours")}
            | {
                "age": tf.constant(rows.age),
                "land": tf.ragged.constant([list(land)], tf.string).to_sparse(),
            }
        )

    transform = tft.TFTransformOutput(output.path)
    assert verdicts(call, tf.errors.InvalidArgumentError) == FAILED


def test_an_export(output, export, tmp_path):
    loaded = skewless.load_export(export)
    assert verdicts(loaded.predict, skewless.DataError) == FAILED
    with pytest.raises(skewless.DataError, match=f'Row 1: it fails the check "{ADULT}"'):
        loaded.predict(ROWS[:3])
    output.verify(export=export)

    ROWS.to_csv(tmp_path / "new.csv", index=False)
    loaded.predict_files(tmp_path / "new.csv", tmp_path / "predicted")
    errors = pd.read_parquet(tmp_path / "predicted").error
    assert errors.isna().tolist() == PASSES
    assert errors[5].endswith(f'new.csv:7: it fails the check "{ADULT}".')


def test_a_server_that_warms_its_versions_with_made_up_rows(export):
    rows = ROWS.astype(object).where(ROWS.notna(), None).to_dict("records")
    with served(export.parent) as server:
        answers = [post(server.url, {"instances": [row]}) for row in rows]
        assert not server.printed()[1]
    assert [status == 200 for status, _ in answers] == PASSES
    assert f'Row 0: it fails the check "{ADULT}"' in answers[1][1]["error"]


def test_the_bare_graph_of_an_export(export):
    def inputs(rows):
        return {
            name: rows[name].fillna("").to_numpy(object if name == "land" else None)
            for name in rows
        }

    if (export / "model.onnx").exists():
        session = onnxruntime.InferenceSession(export / "model.onnx")
        assert session.run(["valid"], inputs(ROWS))[0].tolist() == PASSES
        return
    signatures = tf.saved_model.load(str(export)).signatures
    for name, cells in (("serving_default", ROWS), ("serve_text", ROWS.fillna("").astype(str))):

        def call(rows, name=name, cells=cells):
            own = cells.loc[rows.index]
            signatures[name](
                **{key: tf.constant(np.array(own[key].fillna("").tolist())) for key in own}
            )

        assert verdicts(call, tf.errors.InvalidArgumentError) == FAILED


def test_the_sample_of_a_function_and_of_hashed_columns_passes_the_checks(run):
    data = {"land": ["KR", "US"], "zone": [7, 9], "mail": ["a@b.c", "d@e.f"], "x": [1.0, 2.0]}
    texts = ['land in ["KR", "US"]', "0 < zone < 265", "length(mail) == 5"]

    def preprocessing_fn(inputs):
        hashed = {name: tf.strings.as_string(inputs[name]) for name in ("land", "zone", "mail")}
        return {"x": inputs["x"]} | {n: tft.hash_strings(x, 9) for n, x in hashed.items()}

    schema = {"land": "string", "zone": "int", "mail": "string", "x": "float"}
    checks = [{"expr": text, "action": "reject"} for text in texts]
    output = run(data, schema, None, checks=checks, preprocessing_fn=preprocessing_fn)
    sample = pd.read_parquet(f"{output.path}/sample.parquet")
    assert output.manifest.hashed == ("land", "mail", "zone")
    assert len(sample) and set(sample.mail) == {"xxxxx"}
    output.verify()
