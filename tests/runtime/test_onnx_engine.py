"""How an ONNX export is run, on files that are written by hand, so each answer is arithmetic."""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import onnx
import pyarrow.parquet as pq
import pytest

import skewless
from skewless.cli.main import main
from skewless.runtime.description import Description
from skewless.schemas.manifest import FORMAT_VERSION, ColumnSpec
from support import post, served_here


def written(folder, types, graph, **more):
    """An export of this graph, in ONNX's text format."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> main {graph}')
    model.producer_name = "skewless"
    about = {
        "inputs": {name: name for name in types},
        "types": types,
        "features": list(types),
        "fixed_size": list(types),
        "fit_id": "abc",
        "columns": {name: ColumnSpec(kind, name) for name, kind in types.items()},
        "format_version": FORMAT_VERSION,
        "format": "onnx",
        "outputs": {x.name: x.name for x in model.graph.output if x.name != "valid"},
    }
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    (folder / "skewless.json").write_bytes(Description(**about | more).to_json())
    return skewless.load_export(folder)


@pytest.fixture
def picker(tmp_path):
    """Gives TABLE[n], and the text twice. One `n` of 2 makes every row of its batch not valid."""
    return written(
        tmp_path / "picker",
        {"n": "optional int", "text": "optional bytes"},
        """(double[N] n, string[N] text) => (float[N] predictions, string[N] twice, bool[N] valid)
        <float[4] table = {10, 11, 12, 13}, int64 two = {2}> {
            index = Cast<to = 7>(n)
            predictions = Gather(table, index)
            twice = StringConcat(text, text)
            is_two = Equal(index, two)
            is_other = Not(is_two)
            all_are = ReduceMin(is_other)
            rows = Shape(n)
            valid = Expand(all_are, rows)
        }""",
        graph_checks=["n is 2", "n is very odd"],
    )


def test_rows_are_read_as_for_a_saved_model(picker):
    found = picker.predict([{"n": "1", "text": "é\0"}, {"N": 3.0, "text": None}])
    assert {key: x.tolist() for key, x in found.items()} == {
        "predictions": [11, 13],
        "twice": ["é\0é\0".encode(), b""],
    }
    with pytest.raises(skewless.DataError, match='Row 0: column "n": "far" is not an int'):
        picker.predict([{"n": "far", "text": "a"}])


def test_no_rows_give_empty_arrays(picker):
    found = picker.predict({"n": [], "text": []})
    assert [(x.shape, x.dtype) for x in found.values()] == [((0,), np.float32), ((0,), object)]


BAD_ROWS = [
    (2, b"a", "the graph fails on this row: n is 2, or n is very odd"),
    (9, b"a", "the graph fails on this row: indices element out of data bounds"),
    (2**53, b"a", 'column "n": an ONNX file takes this int as a float64'),
    (1, b"\xff", 'column "text": an ONNX file takes only bytes that are text in UTF-8'),
]


@pytest.mark.parametrize(("n", "text", "reason"), BAD_ROWS)
def test_a_request_names_its_bad_row(picker, n, text, reason):
    with pytest.raises(skewless.DataError, match=f"^Row 3: {reason}"):
        picker.predict({"n": [0, 1, 3, n, 1], "text": [b"a", b"a", b"a", text, b"a"]})


@pytest.mark.parametrize("beam_args", [[], ["--direct_num_workers=1"]], ids=["threads", "Beam"])
def test_predict_rejects_only_the_bad_rows(picker, tmp_path, beam_args):
    ns, texts, reasons = zip(*BAD_ROWS, strict=True)
    data = {"n": [0, *ns, 3], "text": [b"a", *texts, b"b"]}
    picker.predict_files(data, tmp_path / "out", beam_args)
    found = pq.read_table(tmp_path / "out").to_pydict()
    assert list(found) == ["predictions", "twice", "error"]
    assert found["predictions"] == [10, None, None, None, None, 13]
    assert all(why in error for why, error in zip(reasons, found["error"][1:5], strict=True))


def test_the_server_answers_as_for_a_saved_model(picker):
    with served_here(picker._loaded) as url:
        answer = {"predictions": [{"predictions": 11, "twice": "éé"}], "model_version": "1"}
        assert post(url, {"instances": [{"n": 1, "text": "é"}]}) == (200, answer)
        as_text = {"signature_name": "serve_text", "instances": [{"n": "1", "text": "é"}]}
        assert post(url, as_text) == (200, answer)
        assert post(url, as_text | {"signature_name": "serve_examples"})[0] == 400
        status, refusal = post(url, {"instances": [{"n": 1}, {"n": 2}]})
    assert status == 400 and refusal["error"].startswith("Row 1: the graph fails on this row")


def test_the_command_serves_without_importing_a_large_library(picker):
    command = [sys.executable, "-X", "importtime", "-m", "skewless", "serve", picker.path]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            [*command, "-v", "--port=0"], stdout=subprocess.PIPE, stderr=log
        ) as server,
    ):
        try:
            url = server.stdout.readline().decode().split()[-1]
            assert post(url, {"instances": [{"n": 1}]})[0] == 200
        finally:
            server.terminate()
        log.seek(0)
        packages = set(re.findall(r"\| +(\w+)\.", log.read()))
    assert "onnxruntime" in packages
    assert not packages & {"tensorflow", "keras", "apache_beam", "pandas", "onnx"}


def test_the_metadata_has_the_signature_the_classes_and_the_fit(tmp_path):
    from google.protobuf import json_format
    from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef

    export = written(tmp_path, {"x": "list of float"}, WIDTH, classes=["no", 7])
    with served_here(export._loaded) as url:
        metadata = json.load(urlopen(url.replace(":predict", "/metadata")))["metadata"]
    assert (metadata["classes"], metadata["fit_id"]) == (["no", 7], "abc")
    assert export.classes == ["no", 7]
    (signature,) = metadata["signature_def"]["signature_def"].values()
    parsed = json_format.ParseDict(signature, SignatureDef())
    assert json_format.MessageToDict(parsed, True, preserving_proto_field_name=True) == signature
    assert [size.size for size in parsed.inputs["x"].tensor_shape.dim] == [-1, -1]
    assert list(parsed.outputs) == ["width"]


WIDTH = """(float[N, M] x) => (int64[N] width, bool[N] valid) {
    rows = Shape<end = 1>(x)
    longest = Shape<start = 1>(x)
    width = Expand(longest, rows)
    valid = Equal(width, width)
}"""


def test_one_long_list_is_not_padded_into_every_row(tmp_path):
    export = written(tmp_path, {"x": "list of float"}, WIDTH)
    lists = [[1.0]] * 500 + [[1.0] * 900] + [[1.0]] * 499
    assert export.predict({"x": lists})["width"].sum() < 10 * sum(map(len, lists))
    assert len(export._loaded.predict({"x": [[1.0] * (n % 9) for n in range(1000)]})) == 1


def test_a_model_of_lists_gets_each_row_alone(tmp_path):
    graph = WIDTH.replace("{", "<int64[1] longest> {", 1)
    export = written(tmp_path, {"x": "list of float"}, graph, model_widths=(1, 1, 0))
    assert export.predict({"x": [[1], [1, 2, 3], [1, 2]]})["width"].tolist() == [1, 3, 2]


def test_a_list_of_lists_gets_no_more_lists_from_its_batch(tmp_path):
    graph = WIDTH.replace("M]", "M, K]").replace("start = 1", "start = 1, end = 2")
    export = written(tmp_path, {"x": "list of list of float"}, graph)
    assert export.predict({"x": [[[1], []], [], [[1, 2]]]})["width"].tolist() == [2, 0, 1]
    with served_here(export._loaded, max_values=1_000_000) as url:
        status, answer = post(url, {"instances": [{"x": [[1] * 1000] + [[]] * 1000}]})
    assert status == 413 and "--max-values" in answer["error"]


def test_a_missing_item_is_refused_only_where_a_function_would_have_got_it(tmp_path):
    types, graph = {"x": "list of string"}, WIDTH.replace("float", "string")
    rows = {"x": [["a"], ["a", None, "b"]]}
    assert written(tmp_path, types, graph).predict(rows)["width"].tolist() == [3, 3]
    with pytest.raises(skewless.DataError, match='Row 1: column "x": the list has a missing item'):
        written(tmp_path, types, graph, has_function=True).predict(rows)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:50]), "onnxruntime can't load it"),
        (lambda file: file.unlink(), "it has no model.onnx"),
        (lambda file: file.with_name("skewless.json").write_text("{"), "it is damaged"),
    ],
)
def test_a_damaged_export_says_so(picker, damage, message):
    damage(Path(picker.path, "model.onnx"))
    with pytest.raises(skewless.OutputError, match=message):
        skewless.load_export(picker.path)


def test_a_pickle_outlives_the_folder(picker, tmp_path):
    pickled = pickle.dumps(picker)
    shutil.rmtree(picker.path)
    copy = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert (copy.path, copy.fit_id) == (picker.path, "abc")
    assert copy.predict([{"n": 1}])["predictions"].tolist() == [11]
    copy.predict_files({"n": [3], "text": ["a"]}, tmp_path / "out")
    assert pq.read_table(tmp_path / "out")["predictions"].to_pylist() == [13]


@pytest.mark.parametrize("is_removed", [False, True])
def test_an_export_never_turns_into_another_model(picker, tmp_path, is_removed):
    """Not even one of the same size and time."""
    before = (file := Path(picker.path, "model.onnx")).stat()
    file.write_bytes(file.read_bytes().replace(np.float32(11).tobytes(), np.float32(7).tobytes()))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert skewless.load_export(picker.path).predict([{"n": 1}])["predictions"].tolist() == [7]
    if is_removed:
        shutil.rmtree(picker.path)
    assert picker.predict([{"n": 1}])["predictions"].tolist() == [11]
    with pytest.raises(skewless.OutputError, match="changed or was removed after it was opened"):
        pickle.dumps(picker)
    with pytest.raises(skewless.OutputError, match="changed or was removed after it was opened"):
        picker.predict_files({"n": [1], "text": ["a"]}, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_without_the_extra_it_says_to_install_that(picker, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(skewless.JobError, match=r'its onnx extra.*pip install .*"\.\[onnx\]"'):
        skewless.load_export(picker.path)
    assert main(["serve", picker.path]) == 2
    assert capsys.readouterr().err.startswith("skewless needs onnxruntime for this")


def test_only_the_names_of_classes_are_text(tmp_path):
    graph = """(string[N] x) => (string[N] label, string[N] other, bool[N] valid) {
        label = Identity(x)
        other = Identity(x)
        valid = Equal(x, x)
    }"""
    export = written(tmp_path / "export", {"x": "string"}, graph, decoded=["label"])
    expected = {"label": ["서울"], "other": ["서울".encode()]}
    assert {key: x.tolist() for key, x in export.predict({"x": ["서울"]}).items()} == expected
    export.predict_files({"x": ["서울"]}, tmp_path / "out")
    assert pq.read_table(tmp_path / "out").to_pydict() == expected | {"error": [None]}
