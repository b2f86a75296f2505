"""skewless.beam on workers that are processes of their own, with the output on S3."""

import os
import uuid

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import assert_that, equal_to

import skewless
from skewless.storage.locate import locate
from skewless.storage.object_store import use_flags


def test_run_and_then_apply_reach_the_store_by_the_pipelines_options(servers, s3, monkeypatch):
    path, job = f"s3://tests/{uuid.uuid4().hex}/out", {"schema": {"n": "int"}}
    job["features"] = {"n": [], "unit": {"from": "n", "ops": ["min_max"]}}
    flags = [f"--s3_endpoint_url={os.environ['AWS_ENDPOINT_URL']}", "--s3_disable_ssl"]
    flags += ["--s3_access_key_id=dummy", "--s3_secret_access_key=dummy", "--s3_region_name=a-b-1"]
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        patch.setattr("skewless.pipelines.embedded.apply.MOST_CARRIED_BYTES", 0)
        flags += [*servers.job_service(), *servers.worker_pool()]

        def rows(pipeline):
            return pipeline | beam.Create(range(129)) | beam.Map(lambda n: {"n": n})

        try:
            _ = rows(beam.Pipeline(options=PipelineOptions(flags))) | skewless.beam.Run(
                job, output=path
            )  # never run, so the next one has its workspace to clear
            with beam.Pipeline(options=PipelineOptions(flags, save_main_session=False)) as pipeline:
                assert_that(rows(pipeline) | skewless.beam.Run(job, output=path), equal_to([path]))
            with beam.Pipeline(options=PipelineOptions(flags, save_main_session=False)) as pipeline:
                expected = [{"n": n, "unit": n / 128} for n in range(129)]
                assert_that(rows(pipeline) | skewless.beam.Apply(path), equal_to(expected))
        finally:
            use_flags({})
    output = skewless.load(path)
    assert output.splits == {"train": 129}
    assert locate(path).files().keys() == {*output.manifest.paths, "manifest.json"}
