import gzip
import json
import random
from collections import Counter
from dataclasses import replace

import pytest

import skewless
from skewless.pipelines.jobs import load_job
from skewless.pipelines.stages.plan import Plan
from skewless.pipelines.stages.stage import Chain
from skewless.runtime.ledger import Ledger
from skewless.runtime.reading import read_batches
from skewless.sources.file_search import find_files
from skewless.sources.planning import files
from skewless.storage.disk import LocalPath
from skewless.storage.workspace import Workspace
from support import Read, rejects, scalars, write_csv

FRACTIONS = {"fractions": {"train": 0.7, "eval": 0.2, "test": 0.1}}


def assigned(path, splits, **source):
    result = Read(path, {"id": "int", "rider": "string"}, splits=splits, **source)
    return dict(zip(result.columns["id"], result.splits, strict=True))


@pytest.fixture
def riders(tmp_path):
    return write_csv(
        tmp_path / "a.csv", {"id": range(10_000), "rider": [f"r{n % 2000}" for n in range(10_000)]}
    )


def test_fractions_hold_and_a_row_keeps_its_split_however_it_is_read(riders, tmp_path):
    splits = assigned(riders, FRACTIONS)
    assert Counter(splits.values()) == pytest.approx(
        {"train": 7000, "eval": 2000, "test": 1000}, abs=150
    )
    assert assigned(riders, FRACTIONS, range_bytes=3000) == splits
    fewer = write_csv(
        tmp_path / "b.csv", {"rider": [f"r{n}" for n in range(500, 0, -1)], "id": range(500, 0, -1)}
    )
    assert assigned(fewer, FRACTIONS).items() <= splits.items()
    assert assigned(riders, FRACTIONS | {"seed": 1}) != splits


def test_by_keeps_the_rows_of_a_key_together(riders):
    splits = assigned(riders, FRACTIONS | {"by": ["rider"]})
    assert all(split == splits[n % 2000] for n, split in splits.items())
    assert Counter(splits.values())["train"] == pytest.approx(7000, abs=350)


def test_fractions_hold_when_most_rows_are_equal(tmp_path):
    path = write_csv(tmp_path / "a.csv", {"id": [0, 1] * 5000})
    assert Counter(Read(path, {"id": "int"}, splits=FRACTIONS).splits)["eval"] == pytest.approx(
        2000, abs=150
    )


def write_repeats(path, rows):
    """Of 20 distinct rows, and some that occur once. Returns the path."""
    rng = random.Random(path.name)
    ids = [n + 20 if n % 9 == 0 else rng.randrange(20) for n in range(rows)]
    lines = [json.dumps({"id": n}) for n in ids] if ".jsonl" in path.name else ["id", *ids]
    text = "".join(f"{line}\n" for line in lines).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


def splits_and_folds(paths, folder):
    """By the file and line of each row."""
    job = {"source": {"path": list(map(str, paths))}, "schema": {"id": "int"}, "splits": FRACTIONS}
    settings = replace(load_job(job | {"features": {"id": []}}).rows, has_folds=True)
    folder.mkdir()
    chain = Chain(Workspace(LocalPath(str(folder))))
    found = chain.given("files", find_files(settings.reading, settings.splits))
    ranges = chain.add(Plan(found, settings.reading))
    chain.run_in_this_thread(str(folder))
    return {
        batch.place(n): (batch.split, batch.fold_hashes is not None and batch.fold_hashes[n])
        for parts in ranges.load().parts.load()
        for batch in read_batches(parts, settings, Ledger())
        for n in range(len(batch))
    }


@pytest.mark.parametrize("added_rows", [10, 20_000])
@pytest.mark.parametrize("extension", ["csv", "csv.gz", "jsonl"])
def test_adding_a_file_moves_no_row_of_another(tmp_path, monkeypatch, extension, added_rows):
    monkeypatch.setattr(files, "_LEAST_RANGE", 1000)
    monkeypatch.setattr(files, "LEAST_BLOCK_BYTES", 1)
    sizes = {"b": 5000, "d": 40, "e": 700}
    paths = [write_repeats(tmp_path / f"{name}.{extension}", rows) for name, rows in sizes.items()]
    before = splits_and_folds(paths, tmp_path / "before")
    assert len(before) == sum(sizes.values())
    added = write_repeats(tmp_path / f"c.{extension}", added_rows)
    after = splits_and_folds(sorted([added, *paths]), tmp_path / "after")
    assert len(after) == len(before) + added_rows
    assert {place: after[place] for place in before} == before


def test_by_time_with_a_split_that_gets_no_rows(run):
    data = {"n": [1, 2, 3, 4], "t": ["2024-12-31 23:59:59", "2025-01-01", "2025-06-01", None]}
    splits = {"time": {"column": "t", "from": {"test": "2030-01-01", "eval": "2025-01-01"}}}
    output = run(
        data,
        {"n": "int", "t": "optional timestamp"},
        {"n": []},
        splits=splits,
        source={"max_rejects": 1},
    )
    assert output.splits == {"train": 1, "eval": 2, "test": 0}
    assert scalars(output, "n", "eval") == [2, 3]
    assert 'Split "test" has no rows.' in output.manifest.warnings
    assert list(output.dataset("test")) == []
    assert [reject["line"] for reject in rejects(output)] == [4]


def test_a_cell_can_not_send_a_split_outside_the_output(run, tmp_path):
    data = {"n": range(5), "part": ["train", "검증", "../escape", "transform_fn", "a/b"]}
    output = run(
        data, {"n": "int"}, {"n": []}, splits={"column": "part"}, source={"max_rejects": 1}
    )
    assert (output.splits, output.manifest.rejects) == ({"train": 1, "검증": 1}, {"no split": 3})
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_by_files_and_an_empty_train_split(tmp_path):
    by_split = {
        "train": write_csv(tmp_path / "a.csv", {"n": [1, 2]}),
        "eval": write_csv(tmp_path / "b.csv", {"n": [3]}),
    }
    job = {"schema": {"n": "int"}, "splits": {"files": by_split}, "features": {"n": ["min_max"]}}
    assert scalars(skewless.run(job, output=tmp_path / "out"), "n", "eval") == [2]
    with pytest.raises(
        skewless.DataError, match=r"a.csv: the train split has no rows: 3 rows read, 2 filtered out"
    ):
        skewless.run(job | {"source": {"where": "n > 2"}}, output=tmp_path / "none")
