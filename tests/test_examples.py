"""Runs examples/ and the docs' own snippets on generated data."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import textwrap

import numpy as np
import pytest

import skewless
from made_up_adult import write_adult
from manual import blocks
from skewless.cli.demo_data import demo_files
from skewless.cli.main import main
from skewless.pipelines.jobs import load_job
from support import ROOT, SKEWLESS, scalars, write_csv


def write_housing(folder, rng):
    schema = load_job(ROOT / "examples/housing.yaml").schema
    columns = {name: rng.uniform(1, 100, 300).round(2) for name in schema}
    write_csv(
        folder / "housing/housing.csv",
        columns | {"ocean_proximity": rng.choice(["INLAND", "NEAR BAY"], 300)},
    )


def write_reviews(folder, rng):
    labels = rng.integers(0, 2, 100)
    write_csv(
        folder / "imdb/reviews.csv",
        {
            "label": labels,
            "text": [f"A {'great' if y else 'dull'} film.<br />Really" for y in labels],
        },
    )


def write_movies(folder, rng):
    genres = rng.choice(["Comedy|Drama", "Horror", "Drama"], 200)
    write_csv(
        folder / "movielens/movies.csv",
        {
            "movieId": range(200),
            "title": [f"The {g[:3]} Story ({1990 + n % 5})" for n, g in enumerate(genres)],
            "genres": genres,
        },
    )


def write_taxi(folder, rng):
    jobs = [load_job(ROOT / f"examples/taxi_{name}.yaml") for name in ("tips", "function")]
    columns = {name: rng.integers(1, 60, 300) for job in jobs for name in job.schema}
    write_csv(folder / "taxi/trips.csv", columns | {"payment_type": ["Credit Card"] * 300})


def write_ratings(folder, rng):
    write_movies(folder, rng)
    make = runpy.run_path(str(ROOT / "examples/make_ratings.py"))["main"]
    make(folder / "movielens/movies.csv", folder / "ratings.jsonl", "30")


def write_history(folder, rng):
    """Each user has a taste, and the last rating is at the time of the example's request."""
    users = rng.integers(0, 20, 3000)
    ratings = np.clip(rng.normal(np.where(users % 2, 4.5, 2), 0.5), 1, 5).round()
    times = 1_537_473_600 - np.sort(rng.integers(0, 20 * 365 * 86_400, 3000))[::-1]
    columns = {"userId": users, "movieId": rng.choice([296, 318, 593], 3000), "rating": ratings}
    write_csv(folder / "movielens/ratings.csv", columns | {"timestamp": times})


def write_cifar(folder, rng):
    for name in ("data_batch_1", "data_batch_5", "test_batch"):
        rng.integers(0, 10, (8, 3073), np.uint8).tofile(folder / f"cifar-10-batches-bin/{name}.bin")


@pytest.mark.parametrize(
    ("job", "script", "write"),
    [
        ("housing", "table", write_housing),
        ("own_ops", "table", write_housing),
        ("reviews", "text", write_reviews),
        ("movies", "sequence", write_movies),
        ("cifar10", "images", write_cifar),
        ("taxi_tips", "table", write_taxi),
        ("taxi_function", "table", write_taxi),
        ("recommender", "two_towers", write_ratings),
    ],
)
def test_an_example_trains_exports_and_verifies(tmp_path, capsys, job, script, write):
    for name in ("housing", "imdb", "movielens", "taxi", "cifar-10-batches-bin"):
        (tmp_path / "data" / name).mkdir(parents=True)
    write(tmp_path / "data", np.random.default_rng(0))
    for module in ("own_ops.py", "taxi_function.py"):
        shutil.copy(ROOT / "examples" / module, tmp_path)
    output = skewless.run(shutil.copy(ROOT / f"examples/{job}.yaml", tmp_path))
    runpy.run_path(str(ROOT / f"examples/train_{script}.py"))["main"](output.path, "1")
    assert "serve_examples, in a Session: features and predictions match" in capsys.readouterr().out


@pytest.mark.parametrize("label", ["amount", "tags"])
def test_the_table_script_takes_what_init_drafts_for_a_small_file(tmp_path, monkeypatch, label):
    """With no eval, lists that may be empty, and a label in the thousands or of several classes."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    rows = [
        {"x": x, "seen": ["a", "b"][: n % 3], "sizes": [0.5] * (n % 2), "amount": 5000 + 100 * x}
        | {"tags": "high|odd" if x > 0 else "low|odd"}
        for n, x in enumerate(rng.normal(size=60))
    ]
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert main(["init", "t.jsonl", "--label", label]) == 0
    output = skewless.run("job.yaml")
    runpy.run_path(str(ROOT / "examples/train_table.py"))["main"](output.path, "60")
    found = skewless.load_export("out/t-serving/1").predict(rows)["predictions"]
    if label == "amount":  # guessing the mean would be 80 off
        assert np.abs(found[:, 0] - [row["amount"] for row in rows]).mean() < 30
    else:
        is_high = found[:, output.vocabulary("tags").index("high")] > 0.5
        assert np.mean(is_high == [row["x"] > 0 for row in rows]) > 0.85


def follow_the_commands_in(example):
    """In the current folder. It gives the output's path, and the predictions that curl gets."""
    lines = re.findall(r"^#   (.*)", (ROOT / f"examples/{example}.yaml").read_text(), re.MULTILINE)
    run, (_, script, folder), serve, curl = map(shlex.split, lines)
    for name in (f"{example}.yaml", f"{example}_request.json", script):
        shutil.copy(ROOT / "examples" / name, ".")
    assert main(run[1:]) == 0
    runpy.run_path(script)["main"](folder)
    with subprocess.Popen([*SKEWLESS, *serve[1:], "--port=0"], stdout=subprocess.PIPE) as server:
        try:
            address = re.search(r"http://([^/]+)", server.stdout.readline().decode())[1]
            curl = [word.replace("localhost:8501", address) for word in curl]
            answer = subprocess.check_output([*curl, "--silent", "--noproxy", "*"], timeout=60)
        finally:
            server.terminate()
    return folder, json.loads(answer)["predictions"]


def test_the_commands_in_ratings_yaml_serve_a_model_of_history(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data/movielens").mkdir(parents=True)
    write_history(tmp_path / "data", np.random.default_rng(0))
    _, (keen, harsh, _new) = follow_the_commands_in("ratings")
    assert keen[1] > harsh[1] + 0.2


def test_the_commands_in_adult_yaml_put_lightgbm_behind_a_curl(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_adult(tmp_path / "data/adult")
    folder, (rich, poor) = follow_the_commands_in("adult")
    assert (rich["label"], poor["label"]) == (">50K", "<=50K")
    high = skewless.load(folder).vocabulary("income").index(">50K")
    assert rich["predictions"][high] > 0.9 > 0.1 > poor["predictions"][high]


def test_the_demo_predicts_from_raw_values(tmp_path, capsys, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(str(ROOT / "examples/demo.py"))["main"](str(tmp_path))
    likely, unlikely = map(
        float, re.search(r"chance of a tip: \[(.*)\]", capsys.readouterr().out)[1].split()
    )
    assert likely > 0.9 > 0.5 > unlikely


def test_the_python_in_the_docs_runs_on_the_job_in_the_readme(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.yaml").write_text(blocks("yaml")[0][1])
    for name, table in demo_files(500).items():
        table.to_csv(name, index=False)
    skewless.run("job.yaml")
    names = {}
    for page, code in blocks("python"):
        if page.name != "tutorial.md":  # which has a job, and tests, of its own
            exec(compile(code, str(page), "exec"), names)
    assert names["output"].verify("serving/1")


def test_the_plugin_in_the_docs_runs(tmp_path):
    plugin, extending = blocks("py")[0][1], blocks("py")[-1][1]
    (tmp_path / "my_ops.py").write_text(plugin + textwrap.indent(extending, "    "))
    (tmp_path / "job.yaml").write_text(blocks("yml")[0][1])
    write_csv(tmp_path / "trips.csv", {"miles": [1, 4, 2]})
    first = skewless.run(tmp_path / "job.yaml")
    assert scalars(first, "miles") == [25, 100, 50]
    more = {"data": {"miles": [8]}, "output": tmp_path / "more"}
    assert scalars(skewless.run(tmp_path / "job.yaml", extend=first, **more), "miles") == [200]
