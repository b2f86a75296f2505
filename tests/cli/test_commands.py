import contextlib
import json
import os
import pty
import subprocess
import sys
from multiprocessing.connection import wait

import pytest

import skewless
from forks import forked, forked_script
from skewless.cli.main import build_parser, main
from support import command, small_model, trips, trips_job, write_csv, write_job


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


def test_the_command_imports_tensorflow_without_keras_and_jax(tmp_path):
    """The fork has imported it as the command does: see warm.py."""
    script = """
import sys
from skewless.schemas.lazy import tf

print(int(tf.add(1, 2)), [name for name in sys.modules if name.startswith(("keras", "jax"))])
from tensorflow.keras.optimizers import SGD
import jax
print(SGD is tf.keras.optimizers.SGD)
"""
    done = forked_script(script, tmp_path)
    assert done.stdout.splitlines()[:2] == ["3 []", "True"], done.stderr


def test_a_terminal_gets_a_bar_per_phase(tmp_path):
    write_job(tmp_path, trips_job(write_csv(tmp_path / "trips.csv", trips(200)), "out"))
    screen, terminal = pty.openpty()
    on_terminal = f"""
import os
os.environ["TERM"] = "xterm"
os.dup2(os.open({os.ttyname(terminal)!r}, os.O_WRONLY), 2)
"""
    with forked("run", "job.yaml", cwd=tmp_path, before=on_terminal) as process:
        assert screen in wait([screen, process.sentinel]), process.printed()
        shown = b""
        os.close(terminal)  # only now, when the command holds it open
        with contextlib.suppress(OSError):  # how Linux ends a terminal
            while chunk := os.read(screen, 4096):
                shown += chunk
    for text in ("Scanning", "Writing records", "━", "100%"):
        assert text.encode() in shown


@pytest.mark.without_beam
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
        (["--rows=3"], "run has no flag --rows. It is a flag of inspect."),
        (["--events=a=b"], "It is a flag of serve, predict, apply, drift."),
        (["--direct_num_worker=1"], "Did you mean --direct_num_workers?"),
        (["-o", "elsewhere"], "run has no flag -o. It is a flag of init."),
        (["--label", "city"], "run has no flag --label. It is a flag of init."),
        (["--dry-run"], "run has no flag --dry-run."),
        (["--runner=FlinkRunner", "--rows"], "run has no flag --rows."),
        (["--eventss"], "See skewless run --help."),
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


def test_a_flag_is_corrected_only_to_one_that_its_command_has(capsys):
    parser = build_parser()
    every_flag = {flag for own in parser.commands.values() for flag in own.flags}
    for name, own in parser.commands.items():
        for flag in (flag for flag in every_flag if flag.startswith("--")):
            is_suggested = f"Did you mean {flag}?" in parser.about_unknown(flag + flag[-1], name)
            assert is_suggested == (flag in own.flags)
    assert main(["verify", "out", "--exprot=1"]) == 2
    assert "verify has no flag --exprot. Did you mean --export?" in capsys.readouterr().err


def test_python_is_not_told_of_a_commands_flag(tmp_path):
    job = trips_job(write_csv(tmp_path / "trips.csv", trips(10)), tmp_path / "out")
    with pytest.raises(skewless.JobError, match=r"--overwrite. Give only Beam's pipeline options"):
        skewless.run(job, ["--overwrite"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run trips.csv", "To write one for your data: skewless init"),
        ("run spaced.yaml", 'no key "top_k:10". Put a space after the colon.'),
        ("init none.csv", "Check the path."),
        ("init trips.csv --source column_names=[a,[]", "--source column_names: not valid YAML"),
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


def test_demo_data_can_be_written_twice_but_never_over_other_data(tmp_path, capsys):
    assert main(["demo-data", str(tmp_path / "a")]) == main(["demo-data", str(tmp_path / "a")]) == 0
    assert (tmp_path / "a/trips.csv").read_text().count("\n") == 20_001
    (tmp_path / "this-week.csv").write_text("mine")
    assert main(["demo-data", str(tmp_path)]) == 2
    assert "this-week.csv: it exists already" in capsys.readouterr().err
    assert (tmp_path / "this-week.csv").read_text() == "mine"
    assert not (tmp_path / "trips.csv").exists()


def test_the_command_can_import_beam_without_its_clouds(tmp_path):
    script = """
import sys
from skewless.cli.process import tune_imports
from skewless.schemas.lazy import import_lightly
tune_imports()
import_lightly("apache_beam")
print([name for name in ("boto3", "google.cloud.storage") if name in sys.modules])
from apache_beam.io.gcp.gcsfilesystem import GCSFileSystem
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (result.returncode, result.stdout) == (0, b"[]\n"), result.stderr
