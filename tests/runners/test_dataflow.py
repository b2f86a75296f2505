"""The real job requests, sent to a mock of Dataflow's API on loopback, with an emulator for gs://.

The mock runs each submitted pipeline on Beam's local engine. Nothing here has run on Dataflow.
"""

import io
import json
import subprocess
import sys
import zipfile
from http.server import BaseHTTPRequestHandler

import pytest
from apache_beam.portability.api import beam_runner_api_pb2

import skewless
from skewless.storage.locate import locate
from support import command, serving, small_model, trips, trips_job, write_csv, write_job

RUN_PIPELINE = """
import sys
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
pipeline = beam_runner_api_pb2.Pipeline.FromString(sys.stdin.buffer.read())
for environment in pipeline.components.environments.values():
    environment.urn, environment.payload = "beam:env:embedded_python:v1", b""
    environment.ClearField("dependencies")
FnApiRunner().run_via_runner_api(pipeline, PipelineOptions([]))
"""
NO_QUOTA = {
    "time": "2026-01-01T00:00:00Z",
    "messageImportance": "JOB_MESSAGE_ERROR",
    "messageText": "No quota for workers",
}


class Dataflow(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        job = json.loads(body)
        staged = locate(job["environment"]["sdkPipelineOptions"]["options"]["pipelineUrl"]).read()
        self.server.jobs.append(
            {
                "path": self.path,
                "job": job,
                "bytes": len(body) + len(staged),
                "pipeline": beam_runner_api_pb2.Pipeline.FromString(staged),
            }
        )
        if self.server.runs_jobs:
            subprocess.run([sys.executable, "-c", RUN_PIPELINE], input=staged, check=True)
        return self.answer({"id": f"job-{len(self.server.jobs)}", "name": job["name"]})

    def do_GET(self):
        state = "JOB_STATE_DONE" if self.server.runs_jobs else "JOB_STATE_FAILED"
        if "/messages" in self.path:
            self.answer({"jobMessages": [] if self.server.runs_jobs else [NO_QUOTA]})
        else:
            self.answer({"id": f"job-{len(self.server.jobs)}", "currentState": state})

    def answer(self, value):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


@pytest.fixture(scope="module")
def cloud(gcs):
    with serving(Dataflow) as server:
        yield server


@pytest.fixture
def submit(cloud, tmp_path):
    def run(job, *flags, runs_jobs=False):
        cloud.jobs, cloud.runs_jobs = [], runs_jobs
        place = ["--project=my-project", "--region=europe-west4", "--temp_location=gs://tests/temp"]
        done = command(
            "run",
            write_job(tmp_path, job),
            "--runner=DataflowRunner",
            *place,
            "--no_auth",
            f"--dataflow_endpoint=http://localhost:{cloud.server_port}",  # Beam refuses an IP
            *flags,
            timeout=400,
        )
        assert cloud.jobs, done.stderr
        return done, cloud.jobs

    return run


def uploaded(tmp_path, columns):
    url = f"gs://tests/{tmp_path.name}/data.csv"
    locate(write_csv(tmp_path / "data.csv", columns)).copy_to(locate(url))
    return url


def packages(job):
    return {
        package["name"]: package["location"]
        for package in job["job"]["environment"]["workerPools"][0].get("packages", [])
    }


def test_a_run_is_one_job_whose_pipeline_writes_the_output(submit, tmp_path):
    done, jobs = submit(
        trips_job(uploaded(tmp_path, trips(300)), "gs://tests/out"),
        "--job_name=trips",
        runs_jobs=True,
    )
    assert done.returncode == 0, done.stderr
    assert [job["job"]["name"] for job in jobs] == ["trips"]
    assert jobs[0]["path"].startswith("/v1b3/projects/my-project/locations/europe-west4/jobs")
    assert (
        "job-1: https://console.cloud.google.com/dataflow/jobs/europe-west4/job-1?project=my-project"
        in done.stderr
    )
    wheel = next(
        location for name, location in packages(jobs[0]).items() if name.startswith("skewless-")
    )
    archive = zipfile.ZipFile(io.BytesIO(locate("gs://" + wheel.partition("/")[2]).read()))
    assert "skewless/sources/tables/__init__.py" in archive.namelist()
    output = skewless.load("gs://tests/out")
    assert sum(output.splits.values()) == 300
    output.export(small_model(output), "gs://tests/serving/1")
    assert len(output.verify("gs://tests/serving/1")) == 6


def test_700_columns_take_the_same_stages_as_10_and_a_small_request(submit, tmp_path):
    requests = []
    for numeric, words in [(5, 5), (500, 200)]:
        ops = {f"n{i}": "z_score" for i in range(numeric)} | {
            f"w{i}": "vocabulary" for i in range(words)
        }
        job = {
            "source": {"path": uploaded(tmp_path, {name: [1] for name in ops})},
            "schema": dict.fromkeys(ops, "int"),
            "features": {name: [op] for name, op in ops.items()},
            "output": {"path": "gs://tests/wide"},
        }
        done, [request] = submit(job, "--sdk_container_image=example.com/skewless:1")
        assert (done.returncode, "Traceback" in done.stderr) == (70, False)
        assert "The pipeline failed: No quota for workers." in done.stderr
        requests.append(request)
    assert len(requests[0]["pipeline"].components.transforms) == len(
        requests[1]["pipeline"].components.transforms
    )
    assert requests[1]["bytes"] < 1_000_000
    assert "example.com/skewless:1" in json.dumps(requests[1]["job"]["environment"]["workerPools"])
    assert not any(name.startswith("skewless-") for name in packages(requests[1]))


def test_a_setup_file_is_staged_beside_our_wheel(submit, tmp_path):
    (tmp_path / "setup.py").write_text(
        "import setuptools\nsetuptools.setup(name='mine', version='1', py_modules=[])"
    )
    _, [request] = submit(
        trips_job(uploaded(tmp_path, trips(10)), "gs://tests/setup"),
        f"--setup_file={tmp_path}/setup.py",
    )
    assert {"workflow.tar.gz", f"skewless-{skewless.__version__}-py3-none-any.whl"} <= packages(
        request
    ).keys()
