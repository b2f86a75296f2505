"""A module in a project: it imports from beside the job file, or from where TFX had it."""

import importlib
import pickle
import re
import shutil
import sys

import pytest
import tensorflow as tf

import skewless
from skewless.pipelines.checked_job import CheckedJob
from support import scalars, write_csv, write_job

FUNCTION = """{top}
def preprocessing_fn(inputs):
    return {{"y": inputs["x"] * {factor}}}
"""
PLUGIN = """
import skewless
import src.common.features

class Times(skewless.Op):
    name = "times"

    def result(self, given):
        return given

    def apply(self, x, fitted):
        return x.with_flat(x.floats() * src.common.features.FACTOR)
"""


def project(folder, module, **job):
    """Its packages have no __init__.py. FACTOR is 3."""
    for path, text in {"src/common/features.py": "FACTOR = 3\n", "src/fit/m.py": module}.items():
        (folder / path).parent.mkdir(parents=True)
        (folder / path).write_text(text)
    write_csv(folder / "rows.csv", {"x": [1, 2]})
    job = job or {"preprocessing_fn": "src/fit/m.py"}
    sections = {"source": {"path": "rows.csv"}, "schema": {"x": "float"}, "output": {"path": "out"}}
    return write_job(folder, sections | job)


def function(top="from src.common import features", factor="features.FACTOR"):
    return FUNCTION.format(top=top, factor=factor)


@pytest.mark.parametrize("inits", [[], ["src", "src/common"]])
def test_a_function_imports_a_package_beside_the_job_file(tmp_path, inits):
    job, path = project(tmp_path, function()), list(sys.path)
    for package in inits:
        (tmp_path / package / "__init__.py").touch()
    assert scalars(skewless.run(job), "y") == [3, 6]
    (tmp_path / "src/common/features.py").write_text("FACTOR = 10\n")
    assert scalars(skewless.run(job, overwrite=True), "y") == [10, 20]
    assert sys.path == path and not [name for name in sys.modules if name.startswith("src")]


def test_so_does_a_plugin(tmp_path):
    job = project(tmp_path, PLUGIN, plugins=["src/fit/m.py"], features={"x": ["times"]})
    assert scalars(skewless.run(job), "x") == [3, 6]


def test_a_worker_that_lacks_the_project_gets_the_package_with_the_function(tmp_path):
    checked = CheckedJob.of(project(tmp_path / "project", function()), False, ())
    job, _ = checked.traced(print)
    sent = pickle.dumps(checked.function)
    shutil.rmtree(tmp_path / "project")
    found = pickle.loads(sent)({"x": tf.constant([5.0])}, job.schema)
    assert found["y"].numpy().tolist() == [[15]]


def test_a_package_that_is_edited_just_as_a_worker_loads_it_stops_the_run(tmp_path, monkeypatch):
    checked = CheckedJob.of(project(tmp_path, function()), False, ())
    job, _ = checked.traced(print)
    (tmp_path / "src/common/features.py").write_text("FACTOR = 1000\n")
    monkeypatch.setattr(checked.function, "_is_in_place", lambda: True)  # as it was a moment ago
    with pytest.raises(skewless.JobError, match=r"features.py: it was edited while the run"):
        checked.function({"x": tf.constant([5.0])}, job.schema)


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Its script lies in this folder, which Python therefore searches."""
    (tmp_path / "program").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "program")
    yield tmp_path / "program"
    for name in [name for name in sys.modules if name.partition(".")[0] == "src"]:
        del sys.modules[name]


def test_a_program_beside_the_job_shares_its_modules_with_the_function(program):
    job, path = project(program, function()), list(sys.path)
    (features := importlib.import_module("src.common.features")).FACTOR = 10
    assert scalars(skewless.run(job), "y") == [10, 20]
    assert sys.path == path and sys.modules["src"].common.features is features


def test_a_worker_gets_the_package_as_it_was_when_the_program_traced_it(program):
    checked = CheckedJob.of(project(program, function()), False, ())
    importlib.import_module("src.common.features")
    job, _ = checked.traced(print)
    for name in ("src", "src.common", "src.common.features"):
        del sys.modules[name]
    (program / "src/common/features.py").write_text("FACTOR = 1000\n")
    assert checked.function({"x": tf.constant([5.0])}, job.schema)["y"].numpy().tolist() == [[15]]


def test_a_program_with_another_package_of_that_name_is_refused(tmp_path, program):
    project(program, function())
    (program / "src/common/features.py").write_text("FACTOR = 7\n")
    with pytest.raises(skewless.JobError, match=r"imports src.common.features, but this program"):
        skewless.run(project(tmp_path / "other", function()))


def test_a_plugin_whose_package_holds_a_lock_runs_in_its_program_or_is_told_why_not(
    tmp_path, program
):
    def job_in(folder):
        job = project(folder, PLUGIN, plugins=["src/fit/m.py"], features={"x": ["times"]})
        text = "import threading\nFACTOR, LOCK = 3, threading.Lock()\n"
        (folder / "src/common/features.py").write_text(text)
        return job

    with pytest.raises(skewless.JobError, match=r"can't be sent to the workers: .*lock"):
        skewless.run(job_in(tmp_path / "other"))
    assert scalars(skewless.run(job_in(program)), "x") == [3, 6]


def test_a_file_beside_the_job_file_hides_no_library(tmp_path):
    job = project(tmp_path, function("import colorsys", "colorsys.ONE_THIRD"))
    (tmp_path / "colorsys.py").write_text("ONE_THIRD = 0")
    sys.modules.pop("colorsys", None)
    assert scalars(skewless.run(job), "y") == pytest.approx([1 / 3, 2 / 3])


def test_a_mistake_in_the_package_is_named_by_its_own_line(tmp_path):
    job = project(tmp_path, function())
    (tmp_path / "src/common/features.py").write_text("\nFACTOR = three\n")
    with pytest.raises(skewless.JobError, match=r"^src/common/features.py:2: NameError"):
        skewless.run(job)


@pytest.mark.parametrize(
    ("line", "factor", "mended"),
    [
        ("from tfx.examples.taxi import keys", "keys.N", "import keys"),
        ("from tfx.examples.taxi import keys as k; N = k.N + 0", "N", "import keys as k"),
        ("import tfx.examples.taxi.keys as keys", "keys.N", "import keys as keys"),
        ("from tfx.examples.taxi.keys import N", "N", "from keys import N"),
        ("from tfx.examples.taxi.keys import *", "N", "from keys import ."),
        ("from tfx.examples.taxi import keys; N = 1 + 2 * (keys.N == 3)", "N", "import keys"),
        ("from tfx.a.src.common import features as f", "f.FACTOR", "from src.common import fea"),
    ],
)
def test_a_sibling_that_is_imported_through_tfx_gets_its_line_and_the_change(
    tmp_path, line, factor, mended
):
    job = project(tmp_path, function(f"from tfx import v1\n{line}", factor))
    (tmp_path / "src/fit/keys.py").write_text("N = 3\n")
    with pytest.raises(skewless.JobError, match=rf"^m.py:2: .* through tfx.* to: {mended}") as told:
        skewless.run(job)
    changed = re.sub("^[^;]*", str(told.value).rpartition(": ")[2], line)
    (tmp_path / "src/fit/m.py").write_text(function(changed, factor))
    assert scalars(skewless.run(job), "y") == [3, 6]


def test_so_does_a_function_that_is_taken_whole_from_a_sibling(tmp_path):
    module = "from tfx.examples.penguin import base\n\npreprocessing_fn = base.preprocessing_fn\n"
    job = project(tmp_path, module)
    (tmp_path / "src/fit/base.py").write_text(function())
    with pytest.raises(skewless.JobError, match=r"^m.py:1: .* to: import base$"):
        skewless.run(job)


def test_a_sibling_that_only_the_trainer_imports_through_tfx_stops_nothing(tmp_path):
    job = project(tmp_path, function("from tfx.examples.taxi import model", "3"))
    (tmp_path / "src/fit/model.py").touch()
    assert scalars(skewless.run(job), "y") == [3, 6]
