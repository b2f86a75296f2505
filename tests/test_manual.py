"""What can be checked of the manual without running it. test_examples.py runs its code."""

import dataclasses
import re
import shlex

import skewless
from manual import PAGES, blocks
from skewless.cli.main import build_parser
from skewless.pipelines.jobs import load_job
from skewless.schemas.checks import CheckSettings, RowBounds
from skewless.schemas.job_file.parser import KEYS, SETTINGS
from skewless.schemas.options import keys_of
from skewless.schemas.settings import Downsample, Events, Lookup
from skewless.sources.registry import file_formats
from skewless.transforms.ops.registry import chain_ops
from support import ROOT

README = (ROOT / "README.md").read_text()


def test_the_manual_is_short_and_the_readme_lists_every_page():
    assert set(PAGES) == {*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")}
    pages = [page for page in PAGES if page.name != "CHANGELOG.md"]
    assert len(pages) <= 22
    assert sum(page.read_text().count("\n") for page in pages) <= 3200
    table = README.partition("## The manual")[2]
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in table] == []


def test_every_link_leads_somewhere():
    """The site's builder checks neither those to other files, nor those in docstrings."""

    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}

    public = [*ROOT.glob("skewless/*.py"), ROOT / "schemas/errors.py"]
    links = [
        (file, ((ROOT / "docs" if file in public else file.parent) / path if path else file), part)
        for file in (*PAGES, *public)
        for path, part in re.findall(r"\]\(([\w./-]+\.\w+|)(?:#([\w-]+))?\)", file.read_text())
    ]
    assert len(links) > 100
    assert [link for link in links if not link[1].is_file()] == []
    assert [link for link in links if link[2] and link[2] not in anchors(link[1])] == []


def test_the_readmes_figures_are_those_that_were_measured():
    """Each is one of the same unit on the page of figures, rounded."""

    def figures(text):
        found = re.findall(r"([\d,.]+\d|\d)(?: requests)? ?(s|/s|GB|MB)\b", text)
        return [(float(number.replace(",", "")), unit) for number, unit in found]

    measured = figures((ROOT / "docs/performance.md").read_text())
    assert len(figures(README)) > 10
    for number, unit in figures(README):
        assert any(u == unit and abs(n - number) <= 0.05 * number for n, u in measured), number


def test_the_job_files_and_commands_in_the_docs_parse(tmp_path):
    for _, text in blocks("yaml"):
        (tmp_path / "job.yaml").write_text(text)
        assert load_job(tmp_path / "job.yaml").schema
    lines = [
        line
        for _, text in blocks("sh")
        for line in text.replace("\\\n", " ").splitlines()
        if line.startswith("skewless ")
    ]
    assert len(lines) > 10
    for line in lines:
        arguments, rest = build_parser().parse_known_args(
            shlex.split(re.sub(r" (&.*|> \S+)$", "", line), comments=True)[1:]
        )
        assert arguments.takes_beam_flags or not rest, line


def test_the_docs_list_every_op_format_and_key():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/ops.md").read_text(), re.MULTILINE)
    assert {name for row in rows for name in re.findall(r"`(\w+)[`:]", row)} == set(chain_ops())
    for cls in chain_ops().values():
        row = next(row for row in rows if re.search(f"`{cls.name}[`:]", row))
        assert all(key in row for key in keys_of(cls) if key != cls.shorthand), cls.name
    assert all(f"`{name}`" in (ROOT / "docs/sources.md").read_text() for name in file_formats())
    text = "".join(page.read_text() for page in PAGES)
    sections = filter(dataclasses.is_dataclass, [*SETTINGS.values(), Downsample, Lookup, Events])
    sections = [*sections, CheckSettings, RowBounds]
    keys = [*KEYS, *(key for section in sections for key in keys_of(section))]
    assert [key for key in keys if not re.search(rf"`(\w+\.)?{key}[`:]", text)] == []


def test_the_python_reference_has_every_public_name():
    page = (ROOT / "docs/python.md").read_text()
    members = re.findall(r"\w+", re.search(r"members: \[(.*?)\]", page, re.DOTALL)[1])
    listed = {*members, *re.findall(r"^::: skewless\.(\S+)", page, re.MULTILINE), "__version__"}
    assert listed == {*skewless.__all__, "beam.Run", "beam.Apply", "sklearn.Features"}
