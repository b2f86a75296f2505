"""`serve` on a folder of versions in a store."""

import json
import sys
from urllib.request import urlopen

import pytest

import skewless
from forks import eventually
from skewless.storage.locate import locate
from support import post

SERVE = """
from skewless.cli import following, main

following._SECONDS_ELSEWHERE = 0.1
main.console()
"""


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    job = {"schema": {"x": "string"}, "features": {"x": ["vocabulary"]}}
    return skewless.run(job, data={"x": ["a"]}, output=tmp_path_factory.mktemp("store") / "out")


@pytest.mark.parametrize(("store", "scheme"), [("gcs", "gs"), ("s3", "s3")])
def test_it_follows_a_store_and_rolls_back(request, own_servers, output, store, scheme):
    request.getfixturevalue(store)
    folder, port = f"{scheme}://tests/serving", own_servers.free_port()
    url = f"http://127.0.0.1:{port}/v1/models/model"

    def version():
        status, answer = post(f"{url}:predict", {"instances": ["a", "b"]})
        assert (status, answer["predictions"]) == (200, [0, 1])
        return answer["model_version"]

    output.export(None, f"{folder}/1", format="onnx")
    own_servers.start(port, sys.executable, "-c", SERVE, "serve", folder, f"--port={port}")
    output.export(None, f"{folder}/2", format="onnx")
    eventually(lambda: version() == "2")
    locate(f"{folder}/3/model.onnx").write(b"half")
    eventually(lambda: len(json.load(urlopen(url))["model_version_status"]) == 3)
    assert version() == "2"
    locate(f"{folder}/2").remove()
    eventually(lambda: version() == "1")
