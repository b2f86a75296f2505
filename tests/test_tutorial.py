"""The README's first screen and the tutorial, as a reader runs them, and as a notebook."""

import json
import os
import re
import runpy
import socket
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from support import ROOT

PAGE = (ROOT / "docs/tutorial.md").read_text()
NOTEBOOK = ROOT / "examples/tutorial.ipynb"


@pytest.fixture
def port(tmp_path, monkeypatch):
    """Also enters an empty folder, with this Python's commands on the PATH."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    with socket.create_server(("127.0.0.1", 0)) as free:
        return str(free.getsockname()[1])


def check_answer(printed):
    """By the formula that made the data, the chances are 0.999, and below 0.5."""
    rows = json.loads(re.search(r'\{"predictions".*\}', printed)[0])["predictions"]
    likely, unlikely = (row["predictions"] if isinstance(row, dict) else row for row in rows)
    assert likely[-1] > 0.9 > 0.5 > unlikely[-1]


def test_the_readmes_first_screen_ends_in_a_prediction(tmp_path, port):
    """From the line after `pip install`, which test_install.py covers."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    code = re.search(r"pip install .*?\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    check_answer(subprocess.check_output(["bash", "-ec", code.replace("8501", port)], text=True))


def test_the_tutorial_goes_from_a_csv_to_a_curl(tmp_path, port, capsys):
    names, printed = {}, ""
    for language, code in re.findall(r"```(\w+)\n(.*?)```", PAGE.replace("8501", port), re.S):
        if language == "sh":
            printed = subprocess.check_output(["bash", "-ec", code], text=True)
        elif language == "yaml":
            (tmp_path / "job.yaml").write_text(code)
        elif language == "python":
            exec(code, names)
    check_answer(printed)
    assert names["history"].history["val_accuracy"][-1] == pytest.approx(0.77, abs=0.03)
    assert "['city', 'fare', 'tipped', 'per_mile']" in capsys.readouterr().out


def test_the_notebook_is_the_tutorial():
    """If not, run scripts/tutorial_notebook.py."""
    made = runpy.run_path(str(ROOT / "scripts/tutorial_notebook.py"))["tutorial_notebook"]()
    assert nbformat.read(NOTEBOOK, 4) == made


def test_the_notebook_runs_and_shows_tables_bars_and_short_errors(port):
    notebook = nbformat.reads(NOTEBOOK.read_text().replace("8501", port), 4)
    mistake = nbformat.v4.new_code_cell('skewless.run("job.yaml")')
    mistake.metadata.tags = ["raises-exception"]
    notebook.cells.append(mistake)
    NotebookClient(notebook, timeout=300).execute()

    def outputs(code):
        (cell,) = (c for c in notebook.cells if c.cell_type == "code" and code in c.source)
        return cell.outputs

    def pages(code):
        return [shown.data["text/html"] for shown in outputs(code) if "data" in shown]

    assert "<th>fare (raw)</th>" in pages("preview(")[0]
    bars, summary = pages('run("job.yaml", overwrite')
    assert re.search(r'Writing records</td><td[^>]*><progress value="(\d+)" max="\1">', bars)
    assert "<bdi>per_mile</bdi>" in summary
    bars, drift = pages("output.drift")
    assert "<progress" in bars
    assert "4 of 6 columns, tables and features drifted, in 2,000 rows." in drift
    assert [shown.output_type for shown in outputs("output.export")] == ["execute_result"]
    check_answer("".join(shown.text for shown in outputs("curl")))
    (line,) = mistake.outputs[-1].traceback
    assert re.fullmatch("OutputError: .* Pass overwrite=True to replace it.", line)
