import shlex
import shutil

import pyarrow.parquet as pq
import pytest

from support import ROOT, command, scalars, trips, trips_job, write_csv, write_job


def without(folder):
    """The start of a command that sees this folder empty."""
    mount = f'mount -t tmpfs none {shlex.quote(str(folder))} && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", mount, "-"]


@pytest.fixture(scope="module")
def job_service(servers):
    return servers.job_service()


@pytest.fixture(scope="module")
def flags(servers, job_service):
    return [*job_service, *servers.worker_pool()]


def test_predict_runs_on_workers_that_can_not_see_the_export(
    servers, job_service, trips_output, tmp_path
):
    trips_output.export(None, export := tmp_path / "serving/1")
    data = write_csv(tmp_path / "new.csv", trips(300, seed=1))
    pool = servers.worker_pool(*without(tmp_path / "serving"))
    flags = ["--output", tmp_path / "out", "--source", "range_bytes=2000", *job_service, *pool]
    done = command("predict", export, data, *flags)
    assert done.returncode == 0, done.stderr
    assert pq.read_table(tmp_path / "out")["id"].to_pylist() == list(range(300))


def test_a_plugin_travels_to_workers_that_can_not_see_its_file(servers, job_service, tmp_path):
    (tmp_path / "home").mkdir()
    plugin = shutil.copy(ROOT / "examples/own_ops.py", tmp_path / "home")
    job = trips_job(write_csv(tmp_path / "trips.csv", trips(50)), "out", splits=None)
    job |= {"plugins": [plugin], "features": {"id": [{"max_abs": 98}]}, "label": None}
    pool = servers.worker_pool(*without(tmp_path / "home"))
    done = command("run", write_job(tmp_path, job), *job_service, *pool)
    assert done.returncode == 0, done.stderr
    assert scalars(tmp_path / "out", "id") == list(range(0, 100, 2))


def test_several_local_worker_processes(job_with_function, assert_same_as_local):
    done = command(
        "run", job_with_function, "--direct_running_mode=multi_processing", "--direct_num_workers=2"
    )
    assert done.returncode == 0, done.stderr
    assert_same_as_local()


def test_a_workers_error_arrives_without_a_traceback(flags, tmp_path):
    (tmp_path / "trips.csv").write_text('id,city,fare,stops,tipped\n1,"open,2,3,no\n')
    done = command("run", write_job(tmp_path, trips_job("trips.csv", "out")), *flags, cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr.startswith("trips.csv:2: a quote opens here")


def test_workers_that_can_not_see_the_folder_say_so_at_once(servers, job_service, tmp_path):
    job = write_job(tmp_path, trips_job(write_csv(tmp_path / "trips.csv", trips(10)), "out"))
    done = command("run", job, *job_service, *servers.worker_pool(*without(tmp_path)))
    assert done.returncode == 2
    assert "a worker can't see this folder" in done.stderr
