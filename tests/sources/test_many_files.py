"""A source of many small files."""

import json
import random
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import skewless
from skewless.cli.printing import print_counts
from skewless.pipelines.jobs import load_job
from skewless.runtime.ledger import Ledger
from skewless.runtime.reading import good_batches, read_batches
from skewless.sources.registry import read_part
from support import Read

SCHEMA = {"n": "int", "word": "optional string", "day": "int"}


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        texts = {"n": [str(n) for n, _ in rows], "word": [word for _, word in rows]}
        pq.write_table(pa.table(texts, pa.schema(dict.fromkeys(texts, pa.string()))), path)
    elif path.suffix == ".jsonl":
        path.write_text("\n".join(json.dumps({"n": n, "word": word}) for n, word in rows))
    else:
        path.write_text("\n".join(["n,word", *(f"{n},{word}" for n, word in rows)]))


def settings_for(folder, **more):
    job = {"source": {"path": str(folder)}, "schema": SCHEMA, "preprocessing_fn": "unused.py"}
    return load_job(job | more).rows


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_rows_that_are_read_together_keep_their_place_split_and_fold(tmp_path, extension):
    rng, expected, bad = random.Random(0), {}, []
    for number in range(30):
        rows = [(rng.choice([1, 1, 2, 2, "?!"]), "w") for _ in range(rng.choice([0, 1, 2, 9]))]
        write(path := tmp_path / f"day={number // 7}" / f"{number:02}.{extension}", rows)
        for line, (n, word) in enumerate(rows, 2 if extension == "csv" else 1):
            if n == "?!":
                bad.append((str(path), line))
            else:
                expected[f"{path}:{line}"] = [n, word, number // 7]
    splits = {"fractions": {"train": 0.6, "eval": 0.4}}
    read = Read(tmp_path, SCHEMA, splits=splits)
    assert [(reject.file, reject.line) for reject in read.rejects] == bad

    def by_place(batches):
        return {
            batch.place(n): (
                [column[n].as_py() for column in batch.columns.values()],
                batch.split,
                batch.fold_hashes is not None and batch.fold_hashes[n],
            )
            for batch in batches
            for n in range(len(batch))
        }

    settings = replace(
        settings_for(tmp_path, splits=splits | {"duplicates": "spread"}), targets={"y"}
    )
    together = list(read_batches(read.parts, settings, Ledger()))
    assert len(together) == 2
    assert {place: row[0] for place, row in by_place(together).items()} == expected
    assert by_place(together) == by_place(
        batch
        for part in read.parts
        for rows in read_part(part, settings.reading)
        for batch in good_batches(rows, part, settings, Ledger())
    )


def test_each_file_keeps_its_own_dialect_spellings_and_line_breaks(tmp_path):
    texts = {
        "0.csv": "x;when\n1,5;02/01/1970\n1,250;13/01/1970",
        "1.csv": "x;when\r1.5;02/01/1970\r1,250;01/13/1970\r",
        "2.csv": "x;when\n\n1.5;01/13/1970\n1;2;3\n",
        "3.csv": "Report\nwhen;x\n01/13/1970;2.5\n",
        "4.csv": "x\nwhen;x\n01/13/1970;3.5\n",
        "5.csv": "when;x\nwhen;x;y\n01/13/1970;4.5;0\n01/13/1970;5.5;0\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text, newline="")
    read = Read(tmp_path, {"x": "float", "when": "timestamp"})
    assert read.columns["x"] == [1.5, 1.25, 1.5, 1250, 1.5, 2.5, 3.5, 4.5, 5.5]
    assert [time // 86_400 for time in read.columns["when"]] == [1, 12, 31, *[12] * 6]
    assert [(reject.file[-5:], reject.line) for reject in read.rejects] == [("2.csv", 4)]


def test_an_escape_at_the_end_of_a_file_takes_nothing_of_the_next(tmp_path):
    for number, text in enumerate(["a,b\n1,x\\", "a,b\n2,y\n", "a,b\n3,z\n"]):
        (tmp_path / f"{number}.csv").write_text(text)
    read = Read(tmp_path, {"a": "int", "b": "string"}, escape="\\")
    assert read.columns == {"a": [1, 2, 3], "b": ["x\\", "y", "z"]}


def test_one_file_among_many_is_doubted_by_itself(tmp_path):
    prose = "".join(f'{n},"two\nlines",{n}\n' for n in range(1, 6))
    endings = {4: prose + "15,all,15\n", 6: prose + "15,Total,0\n"}
    for number in range(8):
        (tmp_path / f"{number}.csv").write_text("n,word,m\n" + endings.get(number, prose))
    schema = {"n": "int", "word": "string", "m": "int"}
    [totals] = Read(tmp_path, schema).warnings
    assert "4.csv:12: this is one of 2 rows with the sums" in totals
    (tmp_path / "2.csv").write_text('n,word,m\n1,"a,1\n2,b",2\n')
    with pytest.raises(skewless.DataError, match=r"2\.csv:2: a quote opens a cell here"):
        Read(tmp_path, schema)


@pytest.mark.parametrize("changed", [[(1, "ab"), (3, "c")], [(1, "a"), (2, "bc")], [(1, "ab")]])
def test_the_file_that_changed_is_named(tmp_path, changed):
    for number in range(5):
        write(tmp_path / "day=1" / f"{number}.csv", [(1, "ab"), (2, "c")])
    parts, first, second = Read(tmp_path, SCHEMA).parts, Ledger(), Ledger()
    list(read_batches(parts, settings_for(tmp_path), first))
    write(tmp_path / "day=1/3.csv", changed)
    list(read_batches(parts, settings_for(tmp_path), second))
    with pytest.raises(skewless.DataError, match=r"3\.csv: the data changed"):
        second.check_same_values(first)


def test_files_that_were_read_alike_are_listed_once(tmp_path, capsys):
    (data := tmp_path / "data").mkdir()
    for n in range(300):
        (data / f"{n:03}.csv").write_text("x;y\n1;2\n" if n in (7, 9) else "x,y\n1,2\n")
    job = {"source": {"path": str(data)}, "schema": {"x": "int", "y": "int"}}
    output = skewless.run(job | {"features": {"x": []}}, output=tmp_path / "out")
    text = (tmp_path / "out/manifest.json").read_text()
    assert list(json.loads(text)["detected"]) == [f"{data}/000.csv", f"{data}/007.csv"]
    assert "299.csv" not in text
    assert output.manifest.to_json().decode() == text
    for name, delimiter in [("000", ","), ("008", ","), ("009", ";")]:
        assert output.manifest.detected[f"{data}/{name}.csv"]["delimiter"] == delimiter
    print_counts(output.manifest)
    commas, semicolons = capsys.readouterr().out.splitlines()[-2:]
    assert commas.endswith('"," (298 files).') and semicolons.endswith('";" (2 files).')
