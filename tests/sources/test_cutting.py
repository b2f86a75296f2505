"""Many tasks cut a large text file, and find what one pass through it finds."""

import csv
import io
import random
import tempfile

import pytest

import skewless
from skewless.pipelines.jobs import load_job
from skewless.pipelines.stages.plan import Plan
from skewless.pipelines.stages.stage import Chain
from skewless.sources.file_search import find_files
from skewless.sources.planning import blocks, files
from skewless.storage.disk import LocalPath
from skewless.storage.workspace import Workspace
from support import Read

TWO = {"a": "optional string", "b": "optional string"}
BREAKS = ["\n", "\r\n", "\r"]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(files, "LEAST_BLOCK_BYTES", 1)
    monkeypatch.setattr(blocks, "_GLANCE_BYTES", 8)


def plan(path, schema=TWO, limits=None, **source):
    """All that planning tells, or its error; and how many tasks it had."""
    job = {"source": {"path": str(path), **source}, "schema": schema, "limits": limits}
    rows = load_job(job | {"preprocessing_fn": "unused.py"}).rows
    with tempfile.TemporaryDirectory() as folder:
        chain = Chain(Workspace(LocalPath(folder)))
        found = chain.given("files", find_files(rows.reading, rows.splits))
        planned = chain.add(Plan(found, rows.reading))
        try:
            chain.run_in_this_thread(folder)
        except skewless.DataError as error:
            return str(error), None
        ranges = planned.load()
        parts = [
            (p.read(), p.first_line, p.marks, p.is_last, p.spellings, p.supplied)
            for task in ranges.parts.load()
            for p in task
        ]
        told = parts, ranges.detected, ranges.columns, ranges.warnings
        return told, len(chain.stages[0].tasks())


def both_ways(path, **settings):
    in_parallel, tasks = plan(path, **settings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "LEAST_BLOCK_BYTES", 1 << 40)
        in_one_pass, one = plan(path, **settings)
    assert one in (1, None)
    assert in_parallel == in_one_pass
    return in_parallel, tasks


def random_table(rng, path):
    """Returns its rows, and the line of each, as Python's csv module reads them."""
    bits = ["x", "yy", ",", '"', '""', "1.5", "é", *BREAKS, "z" * 150]
    weights = [9, 9, 3, 3, 1, 1, 1, 2, 2, 2, 0.3]
    text = io.StringIO(newline="")
    text.write("\ufeff" * rng.randrange(2) + "a,b\n")
    for _ in range(rng.randrange(30, 50)):
        row = io.StringIO(newline="")
        cells = ["w" + "".join(rng.choices(bits, weights, k=rng.randrange(6))) for _ in "ab"]
        csv.writer(row).writerow([cells[0], cells[1][rng.randrange(2) :] or "w"])
        text.write('5" nails,x' if rng.random() < 0.1 else row.getvalue()[:-2])
        text.write(rng.choice(BREAKS))
    path.write_bytes(text.getvalue().encode())
    with open(path, newline="", encoding="utf-8-sig") as file:
        reader = csv.reader(file)
        rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
    return rows[1:], [end + 1 for end in ends[:-1]]


def test_rows_and_lines_are_those_of_the_csv_module(tmp_path):
    for seed in range(10):
        rng = random.Random(seed)
        rows, lines = random_table(rng, path := tmp_path / "t.csv")
        size = rng.choice([37, 64, 101])
        read = Read(path, TWO, range_bytes=size)
        assert list(map(list, zip(*read.columns.values(), strict=True))) == list(rows)
        assert len(read.parts) > 5
        rejects = Read(path, {"a": "int"}, range_bytes=size).rejects
        assert [reject.line for reject in rejects] == lines


@pytest.mark.parametrize(
    ("name", "header", "source"),
    [
        ("t.csv", "a,b\n", {}),
        ("t.csv", "a,b\n", {"escape": "\\"}),
        ("t.csv", "a;b\n", {"quote": "", "escape": "\\"}),
        ("t.txt", "", {"schema": {"line": "string"}}),
        ("t.jsonl", "{}\n{}\n", {}),
    ],
)
def test_any_text_gets_the_cuts_or_the_error_of_one_pass(tmp_path, name, header, source):
    bits = ["x", " ", ",", ".", '"', '""', ',"', '",', "\\", "\\\\", *BREAKS, "z" * 90]
    outcomes = set()
    for seed in range(25):
        rng = random.Random(seed)
        weights = [20, 3, 2, 1, *(rng.choice([0, 0, 0.1, 1]) for _ in range(6)), 4, 2, 2, 0.1]
        text = "".join(rng.choices(bits, weights, k=rng.randrange(200, 500)))
        (tmp_path / name).write_bytes((header + "x\n" * 20 + text).encode())
        limits = {"row_bytes": rng.choice([95, 10_000])}
        size = rng.randrange(8, 70)
        told, tasks = both_ways(tmp_path / name, limits=limits, range_bytes=size, **source)
        outcomes.add("error" if isinstance(told, str) else tasks > 3)
    assert outcomes >= {"error", True}


@pytest.mark.parametrize(
    ("fault", "row_bytes", "error"),
    [
        ('x,"open\n', 10_000, "t.csv:202: a quote opens here"),
        ('x,"open\n' + "x,y\n" * 50 + 'x,"y"\n', 10_000, "t.csv:202: a quote opens here"),
        ('x,"open\n', 300, "t.csv:202: a row is longer than the limit of 300"),
        ("x," + "y" * 299 + "\n", 300, "t.csv:202: a row is longer than the limit of 300"),
    ],
    ids=["to the end", "to another quote", "past the limit", "long"],
)
def test_a_fault_in_a_later_block_is_named_by_its_line(tmp_path, fault, row_bytes, error):
    (path := tmp_path / "t.csv").write_text("a,b\n" + 'x,"y\nz"\n' * 100 + fault + "x,y\n" * 200)
    assert error in both_ways(path, range_bytes=50, limits={"row_bytes": row_bytes})[0]


def test_gathering_reads_nothing_of_a_sound_file(tmp_path, monkeypatch):
    longest = '13/01/1970,"' + "y\r\n" * 98 + 'yy"'
    rows = "02/01/1970,y\r\n" * 30 + longest + "\r\n"
    (path := tmp_path / "t.csv").write_bytes(("a,b\n" + rows * 5).encode())
    gather = Plan.gather

    def gather_without_the_file(stage, results):
        results = list(results)
        hidden = path.rename(tmp_path / "hidden")
        ranges = gather(stage, results)
        hidden.rename(path)
        return ranges

    monkeypatch.setattr(Plan, "gather", gather_without_the_file)
    schema = {"a": "timestamp", "b": "string"}
    limits = {"row_bytes": len(longest)}
    assert both_ways(path, schema=schema, range_bytes=50, limits=limits)[1] > 40


def test_a_file_that_grows_after_it_is_listed_is_not_cut_in_mid_row(tmp_path, monkeypatch):
    rows = [f"row {n:04}" for n in range(600)]
    (path := tmp_path / "t.txt").write_text("\n".join(rows[:500]) + "\n")
    tasks = Plan.tasks

    def grow_first(stage):
        path.write_text("\n".join(rows))
        return tasks(stage)

    monkeypatch.setattr(Plan, "tasks", grow_first)
    assert Read(path, {"line": "string"}, range_bytes=500).columns["line"] == rows


def test_cuts_are_the_first_row_ends_from_the_points_of_an_even_grid(tmp_path):
    rng = random.Random(0)
    text = "".join(f"{'x' * rng.randrange(1, 60)}\n" for _ in range(999))[:19_999] + "\n"
    (path := tmp_path / "t.txt").write_text(text)
    parts = Read(path, {"line": "string"}, range_bytes=1030).parts
    points = range(1000, 20_001, 1000)
    assert [part.end for part in parts] == [text.index("\n", point - 1) + 1 for point in points]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_encoding_that_shows_late(tmp_path, encoding):
    late = ["Grüße aus München", "Müller Straße"] * 20
    rows = ["plain " * 20 + "text"] * 4000 + late
    (path := tmp_path / "t.csv").write_bytes("\n".join(["a", *rows]).encode(encoding))
    settings = {"schema": {"a": "string"}, "range_bytes": 40_000}
    assert both_ways(path, **settings)[1] > 3
    read = Read(path, **settings)
    assert (read.columns["a"], read.detected["encoding"]) == (rows, encoding)


@pytest.mark.parametrize(
    ("kind", "usual", "telling", "misleading", "value"),
    [
        ("timestamp", "02/01/1970", "13/01/1970", "01/13/1970", 86_400),
        ("float", "1,250", "0,5", "0.5", 1.25),
        ("float", "2", "0,5", "0.5", 2),
    ],
)
def test_the_first_evidence_decides_however_late(tmp_path, kind, usual, telling, misleading, value):
    cells = [usual] * 3000 + [telling] + [usual] * 600 + [misleading] * 300
    (path := tmp_path / "t.csv").write_text("a;b\n" + "".join(f"{cell};x\n" for cell in cells))
    settings = {"schema": {"a": kind}, "range_bytes": 4000}
    assert both_ways(path, **settings)[1] > 3
    read = Read(path, **settings)
    assert read.columns["a"][0] == value
    assert [reject.line for reject in read.rejects] == list(range(3603, 3903))
