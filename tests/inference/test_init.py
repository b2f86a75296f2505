import csv
import json
import random
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from ruamel.yaml import YAML

import skewless
from skewless.cli.main import main
from skewless.inference.draft import Draft
from skewless.inference.job_writer import draft_job
from skewless.pipelines.jobs import load_job
from skewless.schemas.graph import ops_of
from support import Read, command, write_csv


def initialized(tmp_path, data, *flags):
    assert main(["init", str(data), "-o", str(tmp_path / "jobs/job.yaml"), *flags]) == 0
    job = load_job(tmp_path / "jobs/job.yaml")
    ops = {name: [op.name for _, op in ops_of(last)] for name, last in job.features.items()}
    return (
        {name: str(kind) for name, kind in job.schema.items()},
        ops,
        skewless.run(tmp_path / "jobs/job.yaml"),
    )


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_init_writes_a_job_that_runs_as_it_is(tmp_path, form):
    rng, rows = np.random.default_rng(0), 200
    columns = {
        "trip_id": list(range(rows)),
        "zip": rng.choice(["02134", "10001"], rows).tolist(),
        "card": [str(10**19 + n % 7) for n in range(rows)],
        "fare: $ #1\n{}": [None if n % 9 == 0 else n / 4 for n in range(rows)],
        "member": rng.choice([True, False], rows).tolist(),
        "day": [f"2025-03-{n % 28 + 1:02}" for n in range(rows)],
        "review": [
            " ".join(rng.choice(["good", "bad", "ride", "좋아요"], 12)) for _ in range(rows)
        ],
        "genres": rng.choice(["a|b", "b|c|d", "a"], rows).tolist(),
        "true": [None if n < 5 else "ab"[n % 2] for n in range(rows)],
    }
    path = tmp_path / f"my data.{form}"
    if form == "csv":
        write_csv(path, columns)
    elif form == "parquet":
        pq.write_table(pa.table(columns), path)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in pa.table(columns).to_pylist()))
    schema, ops, output = initialized(tmp_path, path, "--label", "TRUE")
    bases = [
        "int",
        "string",
        "string",
        "float",
        "bool",
        "timestamp",
        "string",
        "string",
        "string",
    ]
    assert list(schema.values()) == [f"optional {base}" for base in bases]
    assert list(output.manifest.keys) == ["trip_id"]
    assert ("tokenize" in ops["review"], "multi_hot" in ops["genres"]) == (True, True)
    assert sorted(output.vocabulary("zip")) == ["02134", "10001"]
    assert (
        output.manifest.rows.written,
        output.manifest.rows.filtered,
        output.manifest.job["output"]["shuffle"],
    ) == (195, 5, True)
    assert main(["init", str(path), "-o", str(tmp_path / "jobs/job.yaml")]) == 2


def test_init_on_a_file_with_no_header(tmp_path):
    (tmp_path / "a.data").write_text(
        "".join(f"{n % 7}, x{n % 3}, ${n}.5, 13/04/2025\n" for n in range(30))
    )
    schema, _, output = initialized(tmp_path, tmp_path / "a.data")
    bases = ["int", "string", "float", "timestamp"]
    assert schema == {f"column_{n}": f"optional {base}" for n, base in enumerate(bases, 1)}
    assert output.splits == {"train": 30}


@pytest.mark.parametrize(("day_first", "kind"), [(True, "timestamp"), (False, "string")])
def test_init_reads_dates_in_the_order_that_it_is_given(tmp_path, day_first, kind):
    days = [f"{13 + n % 5}/03/2025" for n in range(30)]  # there is no 13th month
    write_csv(tmp_path / "a.csv", {"n": [n % 7 for n in range(30)], "day": days})
    text, _ = draft_job(str(tmp_path / "a.csv"), None, {"day_first": day_first}, "")
    schema = YAML(typ="safe").load(text)["schema"]
    assert schema["day"] == f"optional {kind}"
    assert not Read(tmp_path / "a.csv", schema, day_first=day_first).rejects


def test_init_recognises_an_image_folder(tmp_path):
    for number in range(6):
        (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 6), (number, 0, 0)).save(folder / f"{number}.png")
    schema, _, output = initialized(tmp_path, tmp_path / "photos")
    assert (schema, output.keras_inputs()["image"].shape) == (
        {"image": "image", "label": "string"},
        (None, 6, 8, 3),
    )


def test_init_says_what_it_left_undone(tmp_path, capsys):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.csv").write_text("x,y\n1,n/a\n-1,b\n3,c\n")
    (tmp_path / "data/a.names").write_text("x is a count, and y a letter\n")
    schema, _, _ = initialized(tmp_path, tmp_path / "data", "--source", "missing_values=[-1, n/a]")
    assert schema == {"x": "optional int", "y": "optional string"}
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("pass --label", "under 100 rows", '"a.names". To read'))


def test_any_name_survives_the_yaml():
    rng = random.Random(0)
    pieces = [
        *"ab1 :#-?,[]{}&*!|>'\"%@`\\\n\t\r\0\x85\u2028\ufeff=~.é😀",
        "null",
        "true",
        "<<",
        "x" * 130,
    ]
    for _ in range(500):
        name, other = ("".join(rng.choices(pieces, k=rng.randint(1, 3))) for _ in range(2))
        draft = Draft()
        draft.source.set("missing_values", [name, other], "a comment")
        draft.schema.set(name, "string", "a comment")
        draft.label = draft.add_feature(other, name, [{"fill_missing": other}])
        job = YAML(typ="safe", pure=True).load(draft.text(name))
        ops = [{"fill_missing": other}]
        assert job["source"] == {"missing_values": [name, other]}
        assert job["schema"] == {name: "string"}
        assert job["features"] == {other: ops if name == other else {"from": name, "ops": ops}}
        assert (job["label"], job["output"]["path"]) == (other, name)


def test_a_list_of_ints_is_ids_unless_its_name_says_amounts(tmp_path):
    names = ["history", "item_ids", "earlier_areas", "ratings", "clickCounts"]
    rows = (
        {key: [n, 2 * n, 7][n % 2 :] for key in names} | {"scores": [n / 2, 1.0][n % 2 :]}
        for n in range(30)
    )
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    features = YAML(typ="safe").load(draft_job(str(tmp_path / "a.jsonl"), None, {}, "")[0])[
        "features"
    ]
    assert [features[name] for name in names[:3]] == [["vocabulary", "pad"]] * 3
    assert [features[name] for name in (*names[3:], "scores")] == [["z_score", "pad"]] * 3


def drafted(data, label=None):
    """The job, what was printed, and the columns as that job reads them."""
    text, guesses = draft_job(str(data), label, {}, "")
    job = YAML(typ="safe").load(text)
    source = {key: value for key, value in job["source"].items() if key != "path"}
    result = Read(data, job["schema"], **source)
    assert result.rejects == []
    return job, "\n".join(guesses), result.columns


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_init_looks_at_every_file_and_at_the_folders_names(tmp_path, suffix):
    frames = {
        "year=2023/shop=007": pd.DataFrame({"x": [1, 2], "code": [5, 5]}),
        "year=2024/shop=__HIVE_DEFAULT_PARTITION__": pd.DataFrame(
            {"x": [3.5, 4.5], "code": ["a", "b"], "promo": ["p", "p"]}
        ),
    }
    for folder, frame in frames.items():
        (path := tmp_path / folder / f"a.{suffix}").parent.mkdir(parents=True)
        if suffix == "jsonl":
            frame.to_json(path, orient="records", lines=True)
        else:
            getattr(frame, f"to_{suffix}")(path, index=False)
    job, printed, columns = drafted(tmp_path)
    assert job["schema"] == {
        "x": "optional float",
        "code": "optional string",
        "promo": "optional string",
        "year": "optional int",
        "shop": "optional string",
    }
    assert (columns["shop"], columns["x"]) == (["007"] * 2 + [None] * 2, [1, 2, 3.5, 4.5])
    assert "absent from 1 of 2 files" in printed


def test_init_notes_each_column_that_it_leaves_out_or_retypes(tmp_path):
    rows = [f"{n},1,2,0{n % 3},{n % 7 or 'none given'},{1_700_000_000 + n % 5}" for n in range(70)]
    (tmp_path / "a.csv").write_text("\n".join([",a,a,zip,size,time", *rows]))
    job, printed, _ = drafted(tmp_path / "a.csv")
    assert job["schema"] == {
        "zip": "optional string",
        "size": "optional string",
        "time": "optional timestamp",
    }
    for note in (
        "column 1 is left out, as it has no name",
        'column 3 is left out, as "a" names another column too',
        "to keep leading zeros",
        '10 cells such as "none given" can\'t be a float',
    ):
        assert note in printed
    frame = pd.DataFrame({"month": pd.Period("2024-01"), "wait": pd.Timedelta("1s")}, [5, 2, 9])
    frame.to_parquet(tmp_path / "a.parquet")
    job, printed, _ = drafted(tmp_path / "a.parquet")
    assert job["schema"] == {"wait": "optional float"}
    assert "pandas's index" in printed and "no type fits its own, pandas.period" in printed
    (tmp_path / "a.jsonl").write_text('{"n": 1, "\\ud800": 2}\n{"n": 3, "\\ud800": 4}\n')
    job, printed, _ = drafted(tmp_path / "a.jsonl")
    assert list(job["schema"]) == ["n"] and "its name is not valid Unicode" in printed


@pytest.mark.parametrize("style", [{"doublequote": False}, {"quoting": csv.QUOTE_NONE}])
def test_init_reads_escapes_as_a_run_does(tmp_path, style):
    texts = ["plain", '27" monitor, black', "other"] * 3
    frame = pd.DataFrame({"text": texts, "n": [1, 1, 2] * 3})
    frame.to_csv(tmp_path / "a.csv", index=False, escapechar="\\", **style)
    job, printed, columns = drafted(tmp_path / "a.csv")
    assert ("escape" in job["source"], columns["text"]) == (False, texts)
    assert "backslashes as escapes" in printed and "rejected" not in printed


def test_init_says_which_rows_will_be_rejected(tmp_path):
    def last_words(name):
        text, guesses = draft_job(str(tmp_path / name), None, {}, "")
        return YAML(typ="safe").load(text), next(g for g in guesses[::-1] if "rejected" in g)

    (tmp_path / "a.csv").write_text("a,b\n" + "1,2\n" * 8 + "1,2,3\n" * 2)
    job, note = last_words("a.csv")
    assert "2 of 10 rows" in note and "a.csv:10: the row has 3 cells" in note
    assert "source.max_rejects" in note and "escape" not in job["source"]
    (tmp_path / "a.jsonl").write_text('{"a": 1}\n' * 199 + "{\n")
    note = last_words("a.jsonl")[1]
    assert "1 of 200 rows" in note and "a.jsonl:200: broken JSON" in note and "CHECK" not in note
    frame = pd.DataFrame({"v": [[0.5, n / 7 if n else np.nan] for n in range(50)]})
    frame.to_parquet(tmp_path / "v.parquet")
    frame.to_csv(tmp_path / "v.csv", index=False)
    for job, note in map(last_words, ("v.parquet", "v.csv")):
        assert job["schema"] == {"v": "list of float"} and "1 of 50 rows" in note
    (tmp_path / "images").mkdir()
    for name in ("a.png", "b.tif"):
        Image.new("RGB", (2, 2)).save(tmp_path / "images" / name)
    assert '1 of 2 rows will be rejected; "b.tif"' in last_words("images")[1]


def test_init_takes_whole_decimals_for_ints_and_leaves_out_pandas_bins(tmp_path):
    amounts = [12345678901234567, 12345678901234568, 12345678901234568]
    frame = pd.DataFrame({"amount": map(Decimal, amounts), "bin": pd.cut([1, 2, 3], 2)})
    frame.to_feather(tmp_path / "a.feather")
    printed = command("init", "a.feather", cwd=tmp_path).stdout
    assert YAML(typ="safe").load(tmp_path / "job.yaml")["schema"] == {"amount": "optional int"}
    assert '"bin": left out, as no type fits its own, pandas.interval' in printed
    with pytest.raises(skewless.SkewlessError, match="Write it again as Parquet"):
        Read(tmp_path / "a.feather", {"amount": "int"})  # here, pandas has registered its types


def test_a_txt_file_is_a_table_if_it_is_regular(tmp_path):
    (tmp_path / "a.txt").write_text("label,n,code\n0,3,a1\n1,,b2\n0,7,a1\n")
    for label in ("label", None):
        assert drafted(tmp_path / "a.txt", label)[2]["n"] == [3, None, 7]
    (tmp_path / "a.txt").write_text("Well, hello.\nNo commas here.\nOne, two, three.\n")
    assert drafted(tmp_path / "a.txt")[0]["schema"] == {"line": "string"}


@pytest.mark.parametrize(
    ("cells", "ops"),
    [
        (["a|b", "b", "c|a", "a"], [{"split": "|"}, "vocabulary", "multi_hot"]),
        (["a;b", "b", "c;a", "a"], [{"split": ";"}, "vocabulary", "multi_hot"]),
        (["a, b", "b", "c, a", "a"], [{"split": ","}, "strip", "vocabulary", "multi_hot"]),
        (["['a', 'b']", "['b']", "[]", "['c']"], ["vocabulary", "multi_hot"]),
        (["Seoul, KR", "Lyon, FR", "Busan, KR", "Nice, FR"], ["vocabulary"]),
    ],
)
def test_a_label_with_several_classes_in_a_row(tmp_path, cells, ops):
    path = write_csv(tmp_path / "a.csv", {"x": np.arange(40) / 2, "genres": cells * 10})
    assert drafted(path, "genres")[0]["features"]["genres"] == ops


def test_na_is_missing_in_text_if_it_is_among_the_numbers(tmp_path):
    (path := tmp_path / "a.csv").write_text("mass,sex\n3.5,F\nNA,NA\n4.5,M\n4.0,NA\n3.0,F\n")
    assert drafted(path, "sex")[2]["sex"] == ["F", "M", "F"]
    path.write_text("mass,country\n3.5,NA\n,ZA\n4.5,NA\n")
    _, printed, columns = drafted(path)
    assert columns["country"] == ["NA", "ZA", "NA"] and '"NA" is taken for a value' in printed


def test_init_knows_list_cells(tmp_path):
    columns = {"tags": [["red"], []], "v": [[1, 2], [3]], "m": [[[0.5]], []], "s": ["[a]", "[b]"]}
    job, _, found = drafted(write_csv(tmp_path / "a.csv", columns))
    kinds = ["list of string", "list of int", "list of list of float", "optional string"]
    assert (list(job["schema"].values()), found) == (kinds, columns)


@pytest.mark.parametrize("name", ['size in "', "a\\b", "it's", "5'9\"", "two\nlines"])
def test_a_label_with_gaps_may_have_any_name(tmp_path, name):
    path = write_csv(tmp_path / "a.csv", {"x": [1, 2, 4], name: [5, None, 7]})
    assert drafted(path, name)[2][name] == [5, 7]


def test_it_says_how_many_rows_lack_the_label(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,5\n2,\n4,7\n")
    _, guesses = draft_job(str(tmp_path / "a.csv"), "y", {}, "")
    assert "source.where drops the rows without a label: 1 of the 3 that were read" in guesses
