"""A real Dask cluster. Each worker has a network namespace, and sees no file of the tests'."""

import gc
import json
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
import uuid
import weakref
from collections import defaultdict
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from distributed import LocalCluster
from runners.dask_hosts import Hosts, wait_until

import skewless
from history_cases import Case, assert_records
from skewless.cli.main import main
from skewless.pipelines.runners.chain import Worker
from skewless.schemas.version import FOLDERS
from skewless.storage.locate import locate
from support import ROOT, SKEWLESS, numbers_job, stored, trips, trips_job, write_csv, write_job

NOWHERE = "--dask_client_address=tcp://127.0.0.1:1"
GRAPH = "/output/transform_fn/saved_model.pb"


@pytest.fixture(scope="module")
def hosts(s3, tmp_path_factory):
    with Hosts(hidden=tmp_path_factory.getbasetemp()) as started:
        yield started


@pytest.fixture(scope="module")
def lasting_cluster(hosts):
    return hosts.cluster()


@pytest.fixture
def cluster(hosts, lasting_cluster):
    """Its workers go from test to test, as a user's go from job to job."""
    if not lasting_cluster.workers:
        lasting_cluster.add_workers(3)
    yield lasting_cluster
    hosts.watch()


@pytest.fixture(scope="module")
def spare_cluster(hosts):
    return hosts.cluster(DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES="0")


@pytest.fixture
def empty_cluster(spare_cluster):
    spare_cluster.remove_workers()
    return spare_cluster


@pytest.fixture
def home(s3):
    return f"s3://tests/{uuid.uuid4().hex}"


@pytest.fixture
def small_job(home, tmp_path):
    locate(write_csv(tmp_path / "trips.csv", trips(300))).copy_to(locate(f"{home}/trips.csv"))
    return trips_job("", f"{home}/out", source={"path": f"{home}/trips.csv", "range_bytes": 2000})


@pytest.fixture
def failure(small_job, tmp_path, capsys):
    """Runs the small job with changes. Gives its exit status, and all that it says."""

    def run(*flags, **changes):
        status = main(["run", str(write_job(tmp_path, small_job | changes)), *flags])
        return f"{status} {capsys.readouterr().err}"

    return run


def fetched(url, folder):
    locate(url).copy_tree_to(locate(folder))
    return folder


def finished_stage(request):
    """The stage of which this request finishes a task, if it does."""
    match = re.search(r"/(\d+-\w+)-results/\d+\.done$", request.path)
    return match[1] if match and request.method == "PUT" else ""


def test_three_hosts_give_what_a_local_run_does_though_one_is_killed(
    hosts, cluster, job_on_s3, assert_same_as_local
):
    cluster.add_workers(3 - len(cluster.workers))
    everyone, writers, killed = set(cluster.workers), set(), []

    def kill_the_last_to_write(request):
        """Its task has written records, and is about to say so."""
        if finished_stage(request).endswith("-Write") and not killed:
            writers.add(request.ip)
            if writers == everyone:
                cluster.kill(request.ip)
                killed.append(request)
        return any(request is each for each in killed)

    requests = hosts.watch(kill_the_last_to_write)
    assert main(["run", str(job_on_s3.file), *cluster.flags]) == 0
    assert_same_as_local(job_on_s3.output)

    [lost] = killed
    assert {r.ip for r in requests if (r.method, r.path) == ("PUT", lost.path)} - {lost.ip}
    tasks = defaultdict(list)
    for request in filter(finished_stage, requests):
        tasks[finished_stage(request)].append(request.ip)
    wide = {stage: ips for stage, ips in tasks.items() if len(ips) >= 32}
    assert {stage.partition("-")[2] for stage in wide} >= {"Scan", "Write"}
    assert all(set(ips) == everyone for ips in wide.values())
    # Each process loads the graph once for all of its tasks.
    writing = requests[
        : requests.index(next(r for r in requests if "-Assemble/" in r.path and r.method == "PUT"))
    ]
    loads = [r.ip for r in writing if r.method == "GET" and r.path.endswith(GRAPH)]
    assert sorted(loads) == sorted(everyone)


def test_a_shuffle_and_the_commands_for_new_data(cluster, small_job, home, tmp_path):
    small_job["output"] |= {"shuffle": True, "shards": 3}
    output = skewless.run(small_job, beam_args=[*cluster.flags, "--dask_npartitions=5"])
    local = skewless.run(small_job, output=tmp_path / "local")
    assert stored(fetched(output.path, tmp_path / "remote")) == stored(local)

    data = f"{home}/trips.csv"
    assert main(["drift", output.path, data, *cluster.flags]) == 0
    assert main(["apply", output.path, data, f"--output={home}/applied", *cluster.flags]) == 0
    assert sum(skewless.load(f"{home}/applied").splits.values()) == 300
    local.export(None, export := tmp_path / "serving/1")
    flags = [f"--output={home}/scores", "--source", "range_bytes=2000", *cluster.flags]
    assert main(["predict", str(export), data, *flags]) == 0
    scores = pq.read_table(fetched(f"{home}/scores", tmp_path / "scores"))
    assert scores["id"].to_pylist() == list(range(300))


def test_windows_on_three_hosts_agree_with_brute_force(hosts, cluster, home, tmp_path):
    """Eight files make so many partitions that the hot key is cut."""
    cluster.add_workers(3 - len(cluster.workers))
    case = Case.seeded(6)
    job = case.job(tmp_path, files=8)
    for table in (job["source"], job["events"]["disputes"]):
        folder = locate(table["path"])
        table["path"] = f"{home}/{folder.name}/"
        folder.copy_tree_to(locate(table["path"]))
    requests = hosts.watch()
    skewless.run(job, output=f"{home}/out", beam_args=cluster.flags)
    # Dask may leave a worker out of a short stage.
    stages = "-Deal", "-ComputeWindows", "-Write"
    assert len({r.ip for r in requests if finished_stage(r).endswith(stages)}) > 1
    output = skewless.load(fetched(f"{home}/out", tmp_path / "fetched"))
    assert_records(output, case)
    for kind in ("savedmodel", "onnx"):
        output.export(None, tmp_path / kind, format=kind)
        found = skewless.load_export(tmp_path / kind).predict(list(map(case.request, case.rows)))
        for index, row in enumerate(case.rows):
            case.assert_row({name: values[index] for name, values in found.items()}, row)


@pytest.fixture
def in_this_process():
    """The flags for a cluster whose worker is a thread."""
    place = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=1, processes=False, **place) as local:
        yield ["--runner=DaskRunner", f"--dask_client_address={local.scheduler_address}"]


def test_no_stage_is_taken_for_another_whose_name_has_the_same_hash(
    in_this_process, tmp_path, monkeypatch
):
    monkeypatch.setattr("dask.optimization.hash", lambda _: 0, raising=False)
    output = skewless.run(numbers_job(tmp_path, 10), beam_args=in_this_process)
    assert output.splits == {"train": 10}


def test_dasks_tasks_keep_no_earlier_stage_loaded(in_this_process, tmp_path, monkeypatch):
    """Dask frees them deep in a chain of objects, where freeing a graph crashes the worker."""
    loaded, counts, run_task = weakref.WeakSet(), [], Worker.run_task

    def counted(worker, *task):
        loaded.add(worker)
        gc.collect()
        counts.append(len(loaded))
        return run_task(worker, *task)

    monkeypatch.setattr(Worker, "run_task", counted)
    skewless.run(numbers_job(tmp_path, 10), beam_args=in_this_process)
    assert set(counts) == {1}


def test_a_workers_error_arrives_as_ours(cluster, failure, home):
    locate(f"{home}/trips.csv").write(b'id,city,fare,stops,tipped\n1,"open,2,3,no\n')
    assert failure(*cluster.flags).startswith(f"1 {home}/trips.csv:2: a quote opens here")
    assert not locate(f"{home}/out").files()


def test_ctrl_c_takes_the_job_off_the_cluster(hosts, cluster, small_job, home, tmp_path):
    scanning, interrupted = threading.Event(), threading.Event()

    def hold_the_scan(request):
        if "-Scan/" in request.path:
            scanning.set()
            interrupted.wait()

    requests = hosts.watch(hold_the_scan)
    line = [*SKEWLESS, "run", write_job(tmp_path, small_job), *cluster.flags]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as launcher:
        try:
            wait_until(lambda: scanning.is_set() or launcher.poll() is not None)
            launcher.send_signal(signal.SIGINT)
            said = launcher.communicate(timeout=120)[1]
        finally:
            interrupted.set()
    assert (launcher.returncode, said.splitlines()[-1]) == (130, "Interrupted.")
    with cluster.client() as client:
        wait_until(
            lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
        )
        wait_until(
            lambda: not any(client.run(lambda dask_worker: len(dask_worker.active_keys)).values())
        )
    assert not [request for request in requests if "-Write/" in request.path]
    assert not locate(f"{home}/out").files()


def test_what_the_cluster_can_not_do_is_refused_before_any_task(
    hosts, cluster, failure, job_with_function, tmp_path
):
    requests, unseen = hosts.watch(), "a local path, which Dask's worker at tcp://10.77.0."
    said = failure(*cluster.flags, source={"path": "trips.csv"})
    assert said.startswith(f"2 {tmp_path}/trips.csv: {unseen}")
    assert failure(*cluster.flags, source={"path": "*.csv"}).startswith(f"2 {tmp_path}: {unseen}")
    assert unseen in failure(*cluster.flags, output={"path": "out"})
    said = failure(*cluster.flags, preprocessing_fn="module.py", analyzers="beam")
    assert said.startswith("2 preprocessing_fn: its analyzers need tf.Transform's own pipeline")
    assert not requests


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "needs either --dask_client_address"),
        (["--dask_client_adress=x"], "Did you mean --dask_client_address?"),
        (["--dask_scheduler_file=none.json"], "none.json: there is no such file"),
        ([NOWHERE, "--dask_connection_timeout=1"], "no Dask scheduler answers there"),
        (["--dask_client_address=http://127.0.0.1:1"], "no Dask scheduler answers there"),
        ([NOWHERE, "--dask_connection_timeout=soon"], "timeout must be a whole number"),
        ([NOWHERE, "--dask_npartitions=0"], "npartitions must be a whole number"),
        ([NOWHERE, "--dask_partition_size=5"], "Use --dask_npartitions"),
        ([NOWHERE, "--setup_file=setup.py"], "Dask installs nothing"),
        ([NOWHERE, "--runner=DirectRunner"], "needs --runner=DaskRunner"),
    ],
)
def test_bad_flags(failure, flags, words):
    said = failure("--runner=DaskRunner", *flags)
    assert (said[0], said.count("\n"), words in said) == ("2", 1, True), said


def test_the_missing_extra_is_named(failure, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert 'pip install ".[dask]"' in failure("--runner=dask", NOWHERE)


def test_a_scheduler_with_no_workers(empty_cluster, failure, tmp_path):
    (tmp_path / "scheduler.json").write_text(json.dumps({"address": empty_cluster.address}))
    flags = [f"--dask_scheduler_file={tmp_path}/scheduler.json", "--dask_connection_timeout=3"]
    assert "has had no workers for 3 s" in failure("--runner=DaskRunner", *flags)


def test_a_worker_without_skewless(empty_cluster, failure):
    """With -S, Python reads no .pth file, and so finds no editable installation."""
    python = [sys.executable, "-S", "-m", "dask"]
    empty_cluster.add_workers(1, python, PYTHONPATH=sysconfig.get_path("purelib"))
    assert re.match(r"2 Dask's worker at \S+ has no skewless", failure(*empty_cluster.flags))


@pytest.mark.parametrize(
    ("file", "line", "words"),
    [
        ("schemas/version.py", "VERSION = '0.0.1'", "has skewless 0.0.1, and the launcher"),
        ("pipelines/stages/merge.py", "CHANGED = True", "has another build of skewless"),
    ],
)
def test_a_worker_with_another_skewless(empty_cluster, failure, file, line, words):
    with tempfile.TemporaryDirectory() as site:  # where workers can see it
        package = shutil.copytree(ROOT / "skewless", Path(site, "skewless"))
        for folder in FOLDERS:
            shutil.copytree(ROOT / folder, package / folder)
        (package / file).write_text((package / file).read_text() + line)
        empty_cluster.add_workers(1, PYTHONPATH=site)
        assert words in failure(*empty_cluster.flags)


def test_a_task_that_kills_its_workers_and_a_scheduler_that_stops(hosts, empty_cluster, failure):
    empty_cluster.add_workers(1)
    hosts.watch(lambda request: empty_cluster.kill(request.ip) or True)
    assert "died on the same task, the last at tcp://10.77.0." in failure(*empty_cluster.flags)

    empty_cluster.add_workers(1)
    hosts.watch(lambda request: empty_cluster.scheduler.terminate() or True)
    said = failure(*empty_cluster.flags, "--dask_connection_timeout=10")
    assert re.match(r"1 \S+ the scheduler stopped, or dropped the job", said)
