import json
import random

import numpy as np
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
from support import write_csv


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
    assert list(schema.values()) == [
        "string",
        "string",
        "optional float",
        "bool",
        "timestamp",
        "string",
        "string",
        "string",
    ]
    assert (
        '# "trip_id" is left out, as it is a unique id' in (tmp_path / "jobs/job.yaml").read_text()
    )
    assert ("tokenize" in ops["review"], "multi_hot" in ops["genres"]) == (True, True)
    assert sorted(output.vocabulary("zip")) == ["02134", "10001"]
    assert (
        output.manifest.rows.written,
        output.manifest.rows.filtered,
        output.manifest.job["output"]["shuffle"],
    ) == (195, 5, True)
    assert main(["init", str(path), "-o", str(tmp_path / "jobs/job.yaml")]) == 2


def test_init_on_a_file_with_no_header_and_on_an_ambiguous_one(tmp_path, capsys):
    (tmp_path / "a.data").write_text(
        "".join(f"{n % 7}, x{n % 3}, {n}.5, 03/04/2025\n" for n in range(30))
    )
    schema, _, output = initialized(tmp_path, tmp_path / "a.data")
    assert schema == {
        "column_1": "int",
        "column_2": "string",
        "column_3": "float",
        "column_4": "timestamp",
    }
    assert output.splits == {"train": 30}
    assert 'CHECK day_first: false, as "03/04/2025" is ambiguous' in capsys.readouterr().out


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
    for name in ("a.csv", "a.test"):
        (tmp_path / "data" / name).write_text("x,y\n1,n/a\n-1,b\n3,c\n")
    schema, _, _ = initialized(tmp_path, tmp_path / "data", "--source", "missing_values=[-1, n/a]")
    assert schema == {"x": "optional int", "y": "optional string"}
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("pass --label", "under 100 rows", '"a.test". To read'))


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
    rows = ({key: [n, 2 * n, 7] for key in names} | {"scores": [n / 2]} for n in range(30))
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    features = YAML(typ="safe").load(draft_job(str(tmp_path / "a.jsonl"), None, {}, "")[0])[
        "features"
    ]
    assert [features[name] for name in names[:3]] == [["vocabulary", "pad"]] * 3
    assert [features[name] for name in (*names[3:], "scores")] == [["z_score", "pad"]] * 3
