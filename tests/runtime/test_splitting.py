from collections import Counter

import pytest

import skewless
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
    files = {
        "train": write_csv(tmp_path / "a.csv", {"n": [1, 2]}),
        "eval": write_csv(tmp_path / "b.csv", {"n": [3]}),
    }
    job = {"schema": {"n": "int"}, "splits": {"files": files}, "features": {"n": ["min_max"]}}
    assert scalars(skewless.run(job, output=tmp_path / "out"), "n", "eval") == [2]
    with pytest.raises(
        skewless.DataError, match=r"a.csv: the train split has no rows: 3 rows read, 2 filtered out"
    ):
        skewless.run(job | {"source": {"where": "n > 2"}}, output=tmp_path / "none")
