"""An MkDocs hook that adds the files outside docs/ that the pages link to.

The pages link by their paths in the repository, so that they also read well there.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
_PAGES = {
    ROOT / "README.md": "index.md",
    ROOT / "CHANGELOG.md": "changelog.md",
    ROOT / "CONTRIBUTING.md": "contributing.md",
}
_LINK_TARGET = re.compile(r"(?<=\]\()[^)#\s]+")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    linked = {
        target
        for page in [*_PAGES, *DOCS.glob("*.md")]
        for link in _LINK_TARGET.findall(page.read_text())
        if (target := (page.parent / link).resolve()).exists() and DOCS not in target.parents
    }
    linked |= {file for folder in linked if folder.is_dir() for file in _files_in(folder)}
    for path in sorted(linked | set(_PAGES)):
        files.append(File.generated(config, _uri(path), content=_content(path)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """A link to a file that doesn't exist stays as it is, for MkDocs to refuse."""
    if page.file.src_uri.startswith("source/"):
        return markdown
    folder = ROOT if page.file.src_uri in _PAGES.values() else DOCS

    def moved(link: re.Match[str]) -> str:
        target = (folder / link[0]).resolve()
        return _uri(target) if target.exists() else link[0]

    return _LINK_TARGET.sub(moved, markdown)


def _uri(path: Path) -> str:
    if path in _PAGES:
        return _PAGES[path]
    if DOCS in path.parents:
        return path.relative_to(DOCS).as_posix()
    is_download = path.suffix == ".ipynb"
    return f"source/{path.relative_to(ROOT).as_posix()}{'' if is_download else '.md'}"


def _content(path: Path) -> str:
    if path in _PAGES or path.suffix == ".ipynb":
        return path.read_text()
    title = f"# {path.relative_to(ROOT)}\n\n"
    if path.is_dir():
        here = os.path.dirname(_uri(path))
        links = (f"- [{f.name}]({os.path.relpath(_uri(f), here)})\n" for f in _files_in(path))
        return title + "".join(links)
    return f"{title}````{path.suffix[1:]}\n{path.read_text()}````\n"


def _files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_file() and path.name[0] != ".")
