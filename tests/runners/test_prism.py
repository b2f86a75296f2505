"""Prism, Beam's own runner. It also stands in for Flink's job server, which speaks the same API."""

import grpc
import pytest
from apache_beam.portability.api import beam_job_api_pb2, beam_job_api_pb2_grpc, beam_runner_api_pb2

import skewless
from support import command, trips, trips_job, write_csv, write_job

FOR_EVERY_RUNNER = {
    f"beam:transform:{name}:v1" for name in ("impulse", "pardo", "group_by_key", "window_into")
}


def test_prism_gives_what_a_local_run_does(tools, job_on_s3, assert_same_as_local):
    flags = ["--runner=PrismRunner", f"--prism_location={tools}/beam/prism"]
    done = command("run", job_on_s3.file, *flags, timeout=600)
    assert done.returncode == 0, done.stderr
    assert_same_as_local(job_on_s3.output)


def test_the_request_that_flink_runner_sends(servers, job_with_function, assert_same_as_local):
    endpoint, [pool] = servers.prism(), servers.worker_pool()
    flags = ["--runner=FlinkRunner", f"--job_endpoint={endpoint}", "--parallelism=8"]
    flags += ["--environment_type=EXTERNAL", pool, "--job_name=trips"]
    flags += ["--job_server_timeout=5"]  # which is no limit on the job
    skewless.run(job_with_function, beam_args=flags)
    assert_same_as_local()

    with grpc.insecure_channel(endpoint) as channel:
        service = beam_job_api_pb2_grpc.JobServiceStub(channel)
        [job] = service.GetJobs(beam_job_api_pb2.GetJobsRequest()).job_info
        request = beam_job_api_pb2.GetJobPipelineRequest(job_id=job.job_id)
        pipeline = service.GetPipeline(request).pipeline
    assert job.pipeline_options["beam:option:parallelism:v1"] == "8"
    assert job.pipeline_options["beam:option:job_name:v1"] == "trips"
    assert not pipeline.requirements
    steps = pipeline.components.transforms.values()
    assert {step.spec.urn for step in steps if not step.subtransforms} <= FOR_EVERY_RUNNER
    [environment] = pipeline.components.environments.values()
    external = beam_runner_api_pb2.ExternalPayload.FromString(environment.payload)
    assert pool.endswith(f"={external.endpoint.url}")
    staged = [
        beam_runner_api_pb2.ArtifactStagingToRolePayload.FromString(each.role_payload).staged_name
        for each in environment.dependencies
    ]
    assert staged.count(f"skewless-{skewless.__version__}-py3-none-any.whl") == 1


def test_a_workers_error_arrives_as_ours(tools, tmp_path):
    (tmp_path / "trips.csv").write_text('id,city,fare,stops,tipped\n1,"open,2,3,no\n')
    job = write_job(tmp_path, trips_job("trips.csv", "out"))
    flags = ["--runner=PrismRunner", f"--prism_location={tools}/beam/prism"]
    done = command("run", job, *flags, cwd=tmp_path, timeout=600)
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert line.startswith("trips.csv:2: a quote opens here")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--runner=PrismRunner", "--prism_location=none"], "none: there is no such file"),
        (
            ["--runner=FlinkRunner", "--job_endpoint=localhost:1", "--job_server_timeout=1"],
            "localhost:1: no job server answers there",
        ),
    ],
)
def test_a_job_server_that_is_not_there(tmp_path, flags, words):
    job = trips_job(write_csv(tmp_path / "trips.csv", trips(10)), tmp_path / "out")
    with pytest.raises(skewless.JobError, match=words):
        skewless.run(job, beam_args=flags)
