"""Writes examples/tutorial.ipynb from docs/tutorial.md."""

import re
from pathlib import Path

import nbformat
from nbformat import v4

ROOT = Path(__file__).resolve().parent.parent
NOTEBOOK = ROOT / "examples/tutorial.ipynb"
_MAGICS = {"python": "", "sh": "%%bash\n", "yaml": "%%writefile job.yaml\n"}
_PROSE_AND_CODE = re.compile(r"(.*?)(?:^```(python|sh|yaml)\n(.*?)^```$|\Z)", re.M | re.S)
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def tutorial_notebook() -> nbformat.NotebookNode:
    page = (ROOT / "docs/tutorial.md").read_text()
    # A cell shows its own output.
    page = re.sub(r"(?<=^```\n)\n```text\n.*?^```\n", "", page, flags=re.M | re.S)
    page = re.sub(r"(?<=\]\()(?=\w)", "../docs/", page)
    cells = []
    for prose, language, code in _PROSE_AND_CODE.findall(page):
        if prose.strip():
            cells.append(v4.new_markdown_cell(prose.strip(), id=str(len(cells))))
        if language:
            cells.append(v4.new_code_cell(_MAGICS[language] + code.strip(), id=str(len(cells))))
    return v4.new_notebook(cells=cells, metadata={"kernelspec": _KERNEL})


if __name__ == "__main__":
    nbformat.write(tutorial_notebook(), NOTEBOOK)
