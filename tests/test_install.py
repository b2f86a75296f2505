"""Installs outside the checkout, and runs beside modules that share our folders' names."""

import bz2
import json
import os
import shutil
import site
import subprocess
import sys
import zipfile

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from manual import blocks
from skewless.cli.demo_data import demo_files
from skewless.pipelines.runners.installation import build_wheel
from support import ROOT, post, trips, trips_job, write_csv, write_job


def call(*arguments, **options):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copied_tree(folder):
    ignored = shutil.ignore_patterns(
        ".*", "__pycache__", "*.egg-info", "build", "dist", "out", "data", "tests"
    )
    return shutil.copytree(ROOT, folder / "repository", ignore=ignored)


@pytest.fixture
def repository(tmp_path):
    """The working tree as a repository of its own."""
    copy = copied_tree(tmp_path)
    call("git", "init", "-q", cwd=copy)
    call("git", "add", ".", cwd=copy)
    call(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "commit",
        "-qm",
        "Copy",
        cwd=copy,
    )
    return copy


def python_files(wheel):
    return {name for name in zipfile.ZipFile(wheel).namelist() if name.startswith("skewless/")}


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_skewless_runs_the_readmes_job(tmp_path, repository, way):
    pip, source = [sys.executable, "-m", "pip", "-q"], f"git+file://{repository}"
    if way == "wheel":
        call(
            *pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path / "dist", repository
        )
        source = next((tmp_path / "dist").iterdir())
        assert python_files(build_wheel(str(tmp_path))) == python_files(source)
    call(
        *pip, "install", "--no-deps", "--no-build-isolation", "--target", tmp_path / "site", source
    )
    shutil.rmtree(repository)
    home = tmp_path / "home"
    (home / "pipelines").mkdir(parents=True)
    for name in ("schemas.py", "pipelines/__init__.py"):
        (home / name).write_text("raise SystemExit('the wrong module')")
    (home / "job.yaml").write_text(blocks("yaml", "README.md")[0][1])
    demo_files(50)["trips.csv"].to_csv(home / "trips.csv", index=False)
    # -S keeps the editable install of the checkout out of it.
    path = os.pathsep.join([str(home), str(tmp_path / "site"), *site.getsitepackages()])
    printed = call(
        sys.executable,
        "-S",
        tmp_path / "site/bin/skewless",
        "run",
        "job.yaml",
        cwd=home,
        env=os.environ | {"PYTHONPATH": path},
    )
    assert "Read 50 rows: 50 written" in printed


def test_python_that_starts_in_a_clone_imports_the_clone():
    """There, the folder skewless/ hides an installed copy."""
    code = "import skewless.schemas.job as job; print(job.__file__)"
    path = {"PYTHONPATH": os.pathsep.join(site.getsitepackages())}
    printed = call(sys.executable, "-S", "-c", code, cwd=ROOT, env=os.environ | path)
    assert printed.strip() == str(ROOT / "schemas/job.py")


WITH_TEXT_OPS = """
import skewless

def function(inputs):
    import tensorflow_text

    return {"folded": tensorflow_text.case_fold_utf8(inputs["x"])}

job = {"schema": {"x": "string"}, "preprocessing_fn": function}
skewless.run(job, data={"x": ["Straße"]}, output="out").export(None, "export")
"""
IN_A_NEW_PROCESS = """
import skewless

print(skewless.load_export("export").predict([{"x": "MAß"}])["folded"].ravel().tolist())
"""


def test_a_graph_with_the_ops_of_tensorflow_text_loads_in_a_new_process(tmp_path):
    install = ["install", "--no-deps", "--target", tmp_path / "site", "tensorflow-text==2.21.1"]
    call(sys.executable, "-m", "pip", "-q", *install)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    call(sys.executable, "-c", WITH_TEXT_OPS, **options)
    assert call(sys.executable, "-c", IN_A_NEW_PROCESS, **options) == "[b'mass']\n"
    verified = call(
        sys.executable, "-m", "skewless", "verify", "out", "--export", "export", **options
    )
    assert "serve_examples" in verified


def test_the_small_install_pins_what_the_full_one_does():
    lines = (ROOT / "serve-requirements.txt").read_text().splitlines()
    pins = {line for line in lines if not line.startswith("#")}
    assert pins and pins <= set((ROOT / "constraints.txt").read_text().splitlines())


# It ends the process before onnxruntime could send anything.
TELEMETRY_WATCH = """
import ctypes, os, sys

def watch(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_char_p
        if getenv(b"ORT_DISABLE_TELEMETRY") != b"1":
            os._exit(99)
        open(os.path.join(os.path.dirname(__file__), "loaded"), "w").close()

sys.addaudithook(watch)
"""
TRAIN_AND_EXPORT = """
import pickle
import skewless, lightgbm, numpy

output = skewless.run("job.yaml")
X, y = output.to_matrix()
model = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1).fit(X, y)
numpy.save("expected.npy", model.predict_proba(X))
output.export(model, "onnx", decode=True)
output.export(None, "savedmodel")
open("pickled", "wb").write(pickle.dumps(skewless.load_export("onnx")))
"""
ROWS = 200


class Small:
    """The small install, in a folder with exports that the full one made."""

    def __init__(self, home):
        self.home, self.bin = home, home / "venv/bin"
        (home / "watch").mkdir()
        (home / "watch/sitecustomize.py").write_text(TELEMETRY_WATCH)
        variables = {"PYTHONPATH": str(home / "watch"), "ORT_DISABLE_TELEMETRY": "0"}
        self.options = {"cwd": home, "env": os.environ | variables}

    def loading_onnxruntime(self, *command):
        (loaded := self.home / "watch/loaded").unlink(missing_ok=True)
        printed = call(*command, **self.options)
        assert loaded.exists()
        return printed

    def ended(self, program, *arguments):
        command = [self.bin / program, *arguments]
        return subprocess.run(command, capture_output=True, text=True, **self.options)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    small = Small(home := tmp_path_factory.mktemp("small"))
    call(sys.executable, "-m", "venv", home / "venv")
    install = ["install", "--no-deps", "-r", "serve-requirements.txt", "."]
    call(small.bin / "pip", *install, cwd=(source := copied_tree(home)))
    shutil.rmtree(source)
    job = trips_job(write_csv(home / "trips.csv", trips(ROWS)), "out", splits=None)
    job["output"]["shuffle"] = False
    write_job(home, job)
    small.loading_onnxruntime(sys.executable, "-c", TRAIN_AND_EXPORT)
    return small


# xdist would give each test's worker an install of its own.
def test_the_small_install(small):
    check_size_and_contents(small)
    check_serving(small)
    check_python_and_pickles(small)
    check_predicting_each_format(small)
    check_a_table_of_events(small)
    check_all_else_says_what_to_install(small)


def check_size_and_contents(small):
    assert int(call("du", "-sB1", small.home / "venv").split()[0]) < 500e6
    names = call(small.bin / "pip", "freeze").lower()
    assert "onnxruntime" in names
    assert not [name for name in ("tensorflow", "keras", "beam", "pandas") if name in names]
    # Only skewless itself lacks what it asks for.
    lacking = small.ended("pip", "check").stdout.splitlines()
    assert {line.split()[0] for line in lacking} == {"skewless"}


def check_serving(small):
    command = [small.bin / "skewless", "serve", "onnx", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **small.options) as server:
        try:
            url = server.stdout.readline().split()[-1]
            status, answer = post(url, {"inputs": trips(ROWS)})
            refusal = post(url, {"instances": [{"id": "far"}]})
        finally:
            server.terminate()
    assert (status, server.returncode) == (200, 0)
    expected = np.load(small.home / "expected.npy")
    np.testing.assert_allclose(answer["outputs"]["predictions"], expected, atol=1e-5)
    assert set(answer["outputs"]["label"]) == {"yes", "no"}
    assert refusal == (400, {"error": 'Row 0: column "id": "far" is not an int. Give an int.'})


def check_python_and_pickles(small):
    row = {name: values[0] for name, values in trips(ROWS).items()}
    for export in ("skewless.load_export('onnx')", "pickle.load(open('pickled', 'rb'))"):
        code = f"print({export}.predict([{row}])['predictions'].tolist())"
        module = export.partition(".")[0]
        printed = small.loading_onnxruntime(small.bin / "python", "-c", f"import {module}; {code}")
        expected = np.load(small.home / "expected.npy")[:1]
        np.testing.assert_allclose(json.loads(printed), expected, atol=1e-5)


def check_a_table_of_events(small):
    times = ["2025-03-01", "2025-03-05", "2025-03-10"]
    write_csv(small.home / "pay.csv", {"card": [7] * 3, "t": times, "x": [1, 2, 4]})
    job = {
        "source": {"path": "pay.csv"},
        "schema": {"card": "int", "t": "timestamp", "x": "float"},
        "events": {"past": {"key": "card", "time": "t"}},
        "features": {"spent": {"from": "past.x", "ops": [{"within": "7d"}, {"reduce": "sum"}]}},
    }
    code = f"import skewless; skewless.run({job}, output='pay').export(None, 'past', format='onnx')"
    small.loading_onnxruntime(sys.executable, "-c", code)
    flags = "--events=past=pay.csv", "--output=spent"
    small.loading_onnxruntime(small.bin / "skewless", "predict", "past", "pay.csv", *flags)
    assert pq.read_table(small.home / "spent")["spent"].to_pylist() == [0, 1, 2]


def check_predicting_each_format(small):
    """Each file ends with a bad row. The typed ones have a time that is finer than Python's."""
    columns = {name: [*values, None] for name, values in trips(ROWS).items()}
    rows = (table := pa.table(columns)).to_pylist()
    table = table.append_column("at", pa.array([7] * len(rows), pa.timestamp("ns", "UTC")))
    (folder := small.home / "data").mkdir()
    write_csv(folder / "a.csv", columns | {"tipped": ["no"] * len(rows)})
    text = (folder / "a.csv").read_text()
    (folder / "b.csv.bz2").write_bytes(bz2.compress(text.encode("utf-16")))
    with pa.output_stream(folder / "c.csv.zst") as file:
        file.write(text.encode())
    (folder / "d.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "e.json").write_text(json.dumps(rows))
    pq.write_table(table, folder / "f.parquet")
    pyarrow.feather.write_feather(table, folder / "g.arrow")
    types = {"id": "long", "city": "string", "fare": "double", "stops": "long"}
    types["at"] = {"type": "long", "logicalType": "timestamp-nanos"}
    fields = [{"name": name, "type": ["null", kind]} for name, kind in types.items()]
    with open(folder / "h.avro", "wb") as file:
        schema = {"type": "record", "name": "Row", "fields": fields}
        fastavro.writer(file, schema, [row | {"at": 7} for row in rows], "snappy")
    for file in sorted(folder.iterdir()):
        keep = ["--keep=at"] if file.name >= "f" else []
        flags = ["--output=predicted", "--overwrite", *keep]
        small.loading_onnxruntime(small.bin / "skewless", "predict", "onnx", file, *flags)
        found = pq.read_table(small.home / "predicted")
        *predictions, last = found["predictions"].to_pylist()
        np.testing.assert_allclose(predictions, np.load(small.home / "expected.npy"), atol=1e-5)
        assert last is None and 'column "id"' in found["error"][-1].as_py(), file
        assert not keep or "00:00:00.000000007" in found["at"].cast("string")[0].as_py()


COMMANDS = """
run job.yaml --overwrite
export out --to new
export out --to new --format onnx
verify out --export onnx
apply out trips.csv --output new
drift out trips.csv
serve savedmodel
serve gs://bucket/model
predict savedmodel trips.csv --output new
predict onnx gs://bucket/trips.csv --output new
predict onnx bq://project.dataset.table --output new
predict onnx out/train --output new
predict onnx trips.csv --output new --runner=DaskRunner
"""
CALLS = """
import skewless

output, export = skewless.load("out"), skewless.load_export("onnx")
for call in (
    lambda: skewless.run("job.yaml"),
    lambda: skewless.preview("job.yaml"),
    lambda: skewless.beam,
    lambda: skewless.Augment,
    lambda: skewless.load_export("savedmodel"),
    lambda: skewless.load_export("gs://bucket/model"),
    lambda: export.predict_files("trips.csv", "new", ["--runner=DaskRunner"]),
    lambda: output.export(None, "new", format="onnx"),
    lambda: output.transform([{}]),
    output.dataset,
    output.verify,
):
    try:
        call()
    except skewless.JobError as error:
        print(error)
"""


def check_all_else_says_what_to_install(small):
    """It has no client of a store, so no request is sent."""
    fix = 'run: pip install -c constraints.txt ".[onnx]"'
    for command in COMMANDS.strip().splitlines():
        done = small.ended("skewless", *command.split())
        assert done.returncode == 2 and done.stderr.strip().endswith(fix), (command, done.stderr)
        assert "Traceback" not in done.stderr and not (small.home / "new").exists()
    assert call(small.bin / "python", "-c", CALLS, **small.options).count(fix) == 11
