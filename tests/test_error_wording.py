"""An error names the argument as its reader wrote it: a keyword in Python, a flag in a shell."""

import ast
import re

import pytest

import skewless
from skewless.cli.main import build_parser, main
from skewless.schemas.version import FOLDERS
from support import ROOT, numbers_job, write_job


@pytest.mark.parametrize(
    ("change", "keywords", "flags", "in_python", "in_shell"),
    [
        (lambda job, old: job["output"].update(path=old), {}, [], "overwrite=True", "--overwrite"),
        (lambda job, old: job.pop("output"), {}, [], "output=PATH", "--output"),
        (lambda job, old: None, {"beam_args": ["--zzz"]}, ["--zzz"], "beam_args: ", "--help"),
    ],
)
def test_a_run_names_its_callers_arguments(
    tmp_path, copy, capsys, change, keywords, flags, in_python, in_shell
):
    change(job := numbers_job(tmp_path, 3), str(copy))
    assert main(["run", str(write_job(tmp_path, job)), *flags])
    printed = capsys.readouterr().err
    with pytest.raises(skewless.SkewlessError) as raised:
        skewless.run(job, **keywords)
    assert (in_shell in printed, in_python in printed) == (True, False)
    assert (in_shell in str(raised.value), in_python in str(raised.value)) == (False, True)


def texts_of(node):
    """Strings in the code, less docstrings and the two wordings that `argument` chooses from."""
    is_choice = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "argument"
    if is_choice or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        return
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    for child in ast.iter_child_nodes(node):
        yield from texts_of(child)


def test_no_message_that_python_can_raise_names_one_of_our_flags():
    commands = build_parser()._subparsers._group_actions[0].choices
    helps = [commands[name].format_help() for name in ("run", "export", "predict", "drift")]
    flags = set(re.findall(r"--[a-z-]+", " ".join(helps))) - {"--runner"}
    assert {"--overwrite", "--keep"} < flags
    found = [
        (str(path.relative_to(ROOT)), text)
        for folder in {"skewless", *FOLDERS} - {"cli", "inference"}
        for path in (ROOT / folder).rglob("*.py")
        for text in texts_of(ast.parse(path.read_text()))
        if flags & set(re.findall(r"--[a-z_-]+", text))
    ]
    assert found == []
