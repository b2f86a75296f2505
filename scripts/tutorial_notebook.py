"""Writes examples/tutorial.ipynb from docs/tutorial.md."""

import re
from pathlib import Path

import nbformat
from nbformat import v4

ROOT = Path(__file__).resolve().parent.parent
NOTEBOOK = ROOT / "examples/tutorial.ipynb"
_MAGICS = {"python": "", "sh": "%%bash\n", "yaml": "%%writefile job.yaml\n"}
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def tutorial_notebook() -> nbformat.NotebookNode:
    page = (ROOT / "docs/tutorial.md").read_text()
    page = re.sub(r"^```text\n.*?^```\n", "", page, flags=re.M | re.S)  # cells show their own
    page = re.sub(r"(?<=\]\()(?=\w)", "../docs/", page)
    cells = []
    for prose, language, code in re.findall(
        r"(.*?)(?:^```(\w+)\n(.*?)^```$|\Z)", page, re.M | re.S
    ):
        if prose.strip():
            cells.append(v4.new_markdown_cell(prose.strip(), id=str(len(cells))))
        if language:
            cells.append(v4.new_code_cell(_MAGICS[language] + code.strip(), id=str(len(cells))))
    return v4.new_notebook(cells=cells, metadata={"kernelspec": _KERNEL})


if __name__ == "__main__":
    nbformat.write(tutorial_notebook(), NOTEBOOK)
