"""The shape of the source: no circles, small folders, and one file for a new op or source."""

import ast
import graphlib
import os
import shutil
from collections import Counter
from importlib.util import resolve_name

from forks import forked_script
from skewless.schemas.version import FOLDERS
from support import ROOT, command, scalars, write_job

FILES = [
    path.relative_to(ROOT)
    for folder in ("skewless", *FOLDERS)
    for path in (ROOT / folder).rglob("*")
    if path.is_file() and "__pycache__" not in path.parts
]


def module_name(path):
    parts = [part for part in path.with_suffix("").parts if part not in ("skewless", "__init__")]
    return ".".join(["skewless", *parts])


def test_no_import_goes_in_a_circle():
    """Imports inside functions, and those for type checkers, count too."""
    modules = {module_name(path): path for path in FILES if path.suffix == ".py"}
    imports = {name: set() for name in modules}
    for name, path in modules.items():
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        for node in ast.walk(ast.parse((ROOT / path).read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                source = resolve_name("." * node.level + (node.module or ""), package)
                named = (f"{source}.{alias.name}" for alias in node.names)
                imports[name] |= {module if module in modules else source for module in named}
    assert "skewless.pipelines.launch" in imports["skewless.pipelines.run"]
    graphlib.TopologicalSorter(imports).prepare()


def test_no_folder_has_more_than_15_files():
    assert {f: n for f, n in Counter(path.parent for path in FILES).items() if n > 15} == {}


def test_the_list_of_folders_is_whole_and_the_image_gets_each():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == {"skewless", *FOLDERS}
    assert {f"!{name}" for name in FOLDERS} <= set((ROOT / ".dockerignore").read_text().split())


NEW_OP = """
from dataclasses import dataclass

from ...schemas.op import Op
from .common import needs


@dataclass(frozen=True)
class Times(Op):
    name = "times"
    shorthand = "factor"
    factor: float

    def result(self, given):
        needs.number(given)
        return given.with_base("float", optional=given.optional)

    def apply(self, x, fitted):
        return x.with_flat(x.floats() * self.factor, missing=x.missing)
"""
NEW_SOURCE = """
import tomllib

from .base import Format, Part
from .common.objects import numbered, pick


class Toml(Format):
    name = "toml"
    extensions = ("toml",)

    def plan(self, file, planner):
        yield Part(file, file.location, 0, file.size)

    def read(self, part, settings):
        rows = tomllib.loads(part.read().decode())["rows"]
        yield numbered(pick(rows, settings.schema), part.first_line)
"""
RUN_THE_COPY = """
import runpy, sys
sys.path.insert(0, {site!r})
sys.argv[1:] = ["run", "job.yaml", "--output", "out"]
runpy.run_module("skewless", run_name="__main__")
"""


def test_one_new_file_adds_an_op_and_one_a_source(tmp_path):
    package = shutil.copytree(ROOT / "skewless", tmp_path / "site/skewless")
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, package / folder)
    (package / "transforms/ops/times.py").write_text(NEW_OP)
    (package / "sources/toml.py").write_text(NEW_SOURCE)
    (tmp_path / "a.toml").write_text("[[rows]]\nx = 1\n[[rows]]\nx = 3\n")
    features = {"x": ["z_score"], "thrice": {"from": "x", "ops": [{"times": 3}]}}
    job = {"source": {"path": "a.toml"}, "schema": {"x": "float"}, "features": features}
    write_job(tmp_path, job)
    site = str(package.parent)
    done = forked_script(RUN_THE_COPY.format(site=site), tmp_path, forget=["skewless"])
    assert done.returncode == 0, done.stderr
    assert scalars(tmp_path / "out", "x") == [-1, 1]
    assert scalars(tmp_path / "out", "thrice") == [3, 9]
    schema = command("schema", cwd=tmp_path, env=os.environ | {"PYTHONPATH": site}).stdout
    assert '"times"' in schema and '"toml"' in schema
