import json
import os
import pty
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import skewless
from skewless.cli.main import main
from skewless.pipelines.jobs import load_job
from support import SKEWLESS, command, small_model, trips, trips_job, write_csv, write_job


def test_a_run_is_quiet_and_ends_with_a_summary(tmp_path):
    write_job(tmp_path, trips_job(write_csv(tmp_path / "trips.csv", trips(200)), "out"))
    done = command(
        "run",
        "job.yaml",
        cwd=tmp_path,
        env={k: v for k, v in os.environ.items() if not k.startswith("TF_")},
    )
    assert done.returncode == 0
    assert "Read 200 rows: 200 written, 0 rejected, 0 filtered out." in done.stdout
    assert all(
        line.endswith(" s)") or line.startswith("warning: ") for line in done.stderr.splitlines()
    )


def test_a_terminal_gets_a_bar_per_phase(tmp_path):
    write_job(tmp_path, trips_job(write_csv(tmp_path / "trips.csv", trips(200)), "out"))
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [*SKEWLESS, "run", "job.yaml"],
        cwd=tmp_path,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    ):
        os.close(terminal)
        shown = b""
        try:
            while chunk := os.read(screen, 4096):
                shown += chunk
        except OSError:  # how Linux ends a terminal
            pass
    assert all(text.encode() in shown for text in ("Scanning", "Writing records", "━", "100%"))


def test_inspect_export_and_verify(trips_output, tmp_path, capsys):
    assert main(["inspect", trips_output.path, "--rows", "2"]) == 0
    text = capsys.readouterr().out
    assert all(
        words in text
        for words in (
            "eval",
            "tipped (label)",
            '["Seoul", "Busan", "New York", "Lagos"]',
            "First rows of train",
        )
    )
    assert main(["inspect", trips_output.path, "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    cities = [trips()["city"][row["id"]] for row in shown["first_rows"]]
    assert [row["city"] for row in shown["first_rows_tokens"]] == cities
    small_model(trips_output).save(tmp_path / "model.keras")
    export = [
        "export",
        trips_output.path,
        "--model",
        str(tmp_path / "model.keras"),
        "--to",
        str(tmp_path / "1"),
    ]
    assert [main(export), main(export), main([*export, "--overwrite"])] == [0, 1, 0]
    assert main(["verify", trips_output.path, "--export", str(tmp_path / "1")]) == 0
    assert "serve_examples, in a Session" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--overwrit"], "Did you mean --overwrite?"),
        (["--direct_num_workers=many"], "invalid int value"),
        (["--runner=Flnk"], "unknown runner"),
        (["--runner=DataflowRunner", "--region=r"], "Dataflow needs --project"),
        (
            ["--runner=DataflowRunner", "--project=p", "--region=r", "--temp_location=/tmp"],
            "Give a gs:// URL",
        ),
        (
            ["--runner=DataflowRunner", "--project=p", "--region=r", "--temp_location=gs://b/t"],
            "a local path, which the workers",
        ),
        (["--runner=FlinkRunner", "--flink_master=localhost:1"], "a local path, which the workers"),
    ],
)
def test_bad_flags_stop_a_run_before_it_starts(tmp_path, capsys, flags, words):
    job = write_job(tmp_path, trips_job(write_csv(tmp_path / "trips.csv", trips(10)), "out"))
    assert main(["run", str(job), *flags]) == 2
    assert words in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def initialized(tmp_path, data, *flags):
    assert main(["init", str(data), "-o", str(tmp_path / "jobs/job.yaml"), *flags]) == 0
    job = load_job(tmp_path / "jobs/job.yaml")
    ops = {
        name: [step.op.name for step in last.walk() if step.op]
        for name, last in job.features.items()
    }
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


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run trips.csv", "To write one for your data: skewless init"),
        ("run spaced.yaml", 'no key "top_k:10". Put a space after the colon.'),
        ("init none.csv", "Check the path."),
        ("init trips.csv --source column_names=[a,[]", "--source column_names:1: not valid YAML"),
        ("inspect .", "Did you mean out?"),
        ("export out --model trips.keras --to 1", "damaged, or not a .keras file"),
    ],
)
def test_a_slip_gets_its_fix(trips_output, tmp_path, monkeypatch, capsys, arguments, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").symlink_to(trips_output.path)
    for name in ("trips.csv", "trips.keras"):
        (tmp_path / name).write_text("a\n1\n")
    (tmp_path / "spaced.yaml").write_text(
        "schema: {a: string}\nfeatures:\n  a: [vocabulary: {top_k:10}]"
    )
    assert main(arguments.split()) in (1, 2)
    assert words in capsys.readouterr().err
