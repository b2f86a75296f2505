import gzip
import json
import random
from collections import Counter
from dataclasses import replace

import numpy as np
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


def test_by_keeps_the_forms_of_a_key_together(tmp_path):
    forms = ["Zo\u00eb {}", "Zoe\u0308 {}", "Zo\u00eb\u00a0{}"]
    names = [form.format(n) for n in range(200) for form in forms]
    path = write_csv(tmp_path / "a.csv", {"id": range(600), "rider": names})
    splits = assigned(path, FRACTIONS | {"by": ["rider"]})
    assert len({(n // 3, split) for n, split in splits.items()}) == 200
    assert len(set(splits.values())) == 3


def test_fractions_hold_when_most_rows_are_equal(tmp_path):
    path = write_csv(tmp_path / "a.csv", {"id": [0, 1] * 5000})
    assert Counter(Read(path, {"id": "int"}, splits=FRACTIONS).splits)["eval"] == pytest.approx(
        2000, abs=150
    )


def test_spreading_moves_no_row_that_has_no_duplicate(tmp_path):
    ids = [*range(1, 2000), *[0] * 100]
    path = write_csv(tmp_path / "a.csv", {"id": ids})
    spread, together = (
        Read(path, {"id": "int"}, splits=FRACTIONS | {"duplicates": choice})
        for choice in ("spread", "together")
    )
    spread, together = ({*zip(r.columns["id"], r.splits, strict=True)} for r in (spread, together))
    assert [row for row, _ in spread ^ together] == [0, 0]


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
    settings = replace(load_job(job | {"features": {"id": []}}).rows, targets={"y"})
    folder.mkdir()
    chain = Chain(Workspace(LocalPath(str(folder))))
    found = chain.given("files", find_files(settings.reading, settings.splits))
    ranges = chain.add(Plan(found, settings.reading, to_settle=(settings, {})))
    chain.run_in_this_thread(str(folder))
    settings = ranges.load().settled.applied_to(settings)
    assert settings.splits.duplicates == "spread"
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


def test_by_time(run):
    data = {"n": [1, 2, 3, 4], "t": ["2024-12-31 23:59:59", "2025-01-01", "2025-06-01", None]}
    splits = {"time": {"column": "t", "from": {"test": "2025-03-01", "eval": "2025-01-01"}}}
    output = run(
        data,
        {"n": "int", "t": "optional timestamp"},
        {"n": []},
        splits=splits,
        source={"max_rejects": 1},
    )
    assert output.splits == {"train": 1, "eval": 1, "test": 1}
    assert (scalars(output, "n", "eval"), scalars(output, "n", "test")) == ([2], [3])
    assert [reject["line"] for reject in rejects(output)] == [4]


def test_a_fraction_may_get_no_rows(run):
    output = run({"n": [1]}, {"n": "int"}, {"n": []}, splits={"fractions": {"train": 1, "test": 0}})
    assert 'Split "test" has no rows.' in output.manifest.warnings
    assert list(output.dataset("test")) == []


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


def tables():
    """By name: its columns, and whether its equal rows are chance."""
    rng = np.random.default_rng(0)

    def ints(rows, *sizes):
        return [rng.integers(0, size, rows) for size in sizes]

    def copied(columns, times):
        order = rng.permutation(len(columns[0]) * times)
        return [np.tile(column, times)[order] for column in columns]

    city, label = ints(4000, 60, 2)
    [keys] = ints(4000, 800)
    texts = np.array([f"review {n} " * 9 for n in range(200)])
    twice = copied(ints(500, 50, 50, 2), 2)
    return {
        "floats twice": (copied([rng.random(500), rng.random(500), *ints(500, 2)], 2), False),
        "floats 20 times": (copied([rng.random(100), *ints(100, 2)], 20), False),
        "a few floats 5 times": (copied([np.sin(np.arange(30)), np.arange(30) / 7], 5), False),
        "ids 10 times": (copied(ints(200, 10**6, 10**6, 2), 10), False),
        "unique ids twice": (copied([np.arange(900), *ints(900, 2)], 2), False),
        "texts 10 times": (copied([texts, *ints(200, 2)], 10), False),
        "many categories twice": (copied(ints(2000, *[5] * 9), 2), False),
        "two categories": (ints(3000, 20, 2), True),
        "many keys": (ints(4000, 2000, 2), True),
        "a rare label": ([*ints(6000, 1500), (rng.random(6000) < 0.03) * 1], True),
        "a category and its groups": ([city, city // 3, city * 7, label], True),
        "keys that foretell the label": ([keys, (keys + (rng.random(4000) < 0.1)) % 2], True),
        "keys and labels twice": (copied(ints(2000, 2000, 2), 2), True),
        "wide keys twice, and a stray": ([np.append(c, c[0]) for c in twice], False),
        "two rows": ([label, label], True),
        "ratings": ([*ints(4000, 300), rng.integers(1, 11, 4000) / 2], True),
    }


@pytest.mark.parametrize(("columns", "is_chance"), tables().values(), ids=tables())
def test_copies_share_a_split_unless_they_are_chance(tmp_path, columns, is_chance):
    path = write_csv(tmp_path / "a.csv", {f"c{n}": column for n, column in enumerate(columns)})
    types = {"i": "int", "f": "float", "U": "string"}
    schema = {f"c{n}": types[column.dtype.kind] for n, column in enumerate(columns)}
    for duplicates in (None, "together", "spread"):
        result = Read(path, schema, splits=FRACTIONS | {"duplicates": duplicates})
        rows = list(zip(*result.columns.values(), strict=True))
        are_spread = len(set(zip(rows, result.splits, strict=True))) > len(set(rows))
        assert are_spread == (duplicates == "spread" if duplicates else is_chance)
        notes = ["splits.duplicates" in warning for warning in result.warnings]
        assert notes == [True] * (is_chance and not duplicates)


def test_copies_in_other_files_share_a_split_and_a_coarse_table_of_small_files_is_spread(tmp_path):
    rng = np.random.default_rng(0)
    for n in range(60):
        write_csv(tmp_path / f"{n}.csv", {"id": np.arange(40) + n // 2 * 40, "y": [n % 2] * 40})
        write_csv(tmp_path / f"{n}.tsv", {"y": rng.integers(0, 2, 8)})
    copies = Read(tmp_path / "*.csv", {"id": "int"}, splits=FRACTIONS)
    assert len(set(zip(copies.columns["id"], copies.splits, strict=True))) == 1200
    coarse = Read(tmp_path / "*.tsv", {"y": "int"}, splits=FRACTIONS)
    assert Counter(coarse.splits) == pytest.approx({"train": 336, "eval": 96, "test": 48}, abs=25)
