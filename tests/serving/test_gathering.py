"""Requests that come together share a call, or a socket, and each still gets its own answer."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest

import skewless
from forks import eventually, forked_command, served
from skewless.runtime.export import open_export
from skewless.serving import gathering
from skewless.serving.trials import Trials
from skewless.storage.locate import locate
from support import metrics_of, post, served_here

X = np.arange(10.0)
CLIENTS = range(8)


def z_score(x):
    return (x - X.mean()) / X.std()


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    job = {
        "schema": {"x": "float", "text": "optional string"},
        "features": {"x": ["z_score"], "words": {"from": "text", "ops": ["tokenize", {"hash": 9}]}},
    }
    data = {"x": X, "text": ["a b"] * len(X)}
    return skewless.run(job, data=data, output=tmp_path_factory.mktemp("gathering") / "out")


def exported(output, name, layer, **options):
    x = output.keras_inputs()["x"]
    model = layer and keras.Model({"x": x}, layer(x))
    output.export(model, path := f"{output.path}-{name}", allow_other_fit=True, **options)
    return path


@pytest.fixture(scope="module")
def doubling(output):
    return exported(output, "doubling", lambda x: 2 * x, format="onnx")


def together(path, bodies):
    """Their answers, and the rows of each call. All come while a first request holds the model."""
    export, sizes = open_export(locate(path), to_serve=True), []
    calls, all_have_come = export._calls, threading.Event()

    def held(columns):
        sizes.append(len(columns["x"]))
        assert all_have_come.wait(60)
        return calls(columns)

    export._calls = held
    with pytest.MonkeyPatch.context() as patch, served_here(export) as url:
        answer, come = gathering.Gatherer.answer, []

        async def counted(*arguments):
            come.append(1)
            if len(come) > len(bodies):
                all_have_come.set()
            return await answer(*arguments)

        patch.setattr(gathering, "_SECONDS_ALONE", 60)
        patch.setattr(gathering.Gatherer, "answer", counted)
        with ThreadPoolExecutor(len(bodies) + 1) as threads:
            threads.submit(post, url, {"instances": [{"x": 0}]})
            eventually(lambda: sizes)
            answers = list(threads.map(lambda body: post(url, body), bodies))
        return answers, sizes[1:], metrics_of(url)


def test_waiting_requests_share_a_call(doubling):
    bodies = [{"instances": [{"x": n}] * (1 + n % 2)} for n in CLIENTS]
    answers, sizes, metrics = together(doubling, bodies)
    for n, (status, answer) in enumerate(answers):
        assert status == 200
        np.testing.assert_allclose(answer["predictions"], [2 * z_score(n)] * (1 + n % 2), 1e-6)
    assert sizes[0] == 12
    assert (metrics["requests_total"], metrics["rows_total"]) == (9, 13)


def test_a_bad_request_costs_the_others_nothing(doubling):
    bodies = [{"instances": [{"x": n}]} for n in CLIENTS]
    bodies[3] = {"instances": [{"x": 1}, {"x": "far"}]}
    bodies[5] = {"instances": []}
    answers, _, metrics = together(doubling, bodies)
    assert [status for status, _ in answers] == [200, 200, 200, 400, 200, 400, 200, 200]
    assert answers[3][1]["error"].startswith('Row 1: column "x": "far" is not a float')
    assert answers[7][1]["predictions"] == pytest.approx([2 * z_score(7)])
    assert metrics["rows_total"] == 7


def test_a_model_that_ranks_a_requests_rows_sees_no_others(output):
    path = exported(output, "ranking", lambda x: keras.ops.softmax(x, axis=0))
    answers, _, _ = together(path, [{"instances": [{"x": n}, {"x": 0}]} for n in CLIENTS])
    for n, (_, answer) in enumerate(answers):
        first = 1 / (1 + np.exp(z_score(0) - z_score(n)))
        np.testing.assert_allclose(answer["predictions"], [first, 1 - first], 1e-5)


def test_requests_that_are_all_alike_use_up_no_trial_of_those_that_differ():
    trials = Trials(SimpleNamespace(outputs={}))
    zeros = [{"p": np.zeros(1)}, {"p": np.zeros(2)}]
    centred = [{"p": np.array([-2.0])}, {"p": np.ones(2)}]
    assert all(trials.approve(zeros, zeros) for _ in range(16))
    assert trials.approve(zeros, alone=None)
    assert not trials.approve(centred, zeros)


def test_trials_go_on_now_and_then():
    trials = Trials(SimpleNamespace(outputs={}))
    outputs = [{"p": np.zeros(1)}, {"p": np.ones(1)}]
    assert all(trials.approve(outputs, outputs) for _ in range(255))
    assert not trials.approve(outputs, outputs[::-1])


def test_no_list_is_padded_to_that_of_another_request(output):
    bodies = [{"instances": [{"x": 1, "text": "a " * (n + 1)}]} for n in CLIENTS]
    answers, sizes, _ = together(exported(output, "features", None), bodies)
    assert [len(answer["predictions"][0]["words"]) for _, answer in answers] == [*range(1, 9)]
    assert set(sizes) == {1}


def copies_of(server):
    children = Path(f"/proc/{server.pid}/task/{server.pid}/children")
    return list(map(int, children.read_text().split()))


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and ") Z " not in stat.read_text()


def test_processes_share_the_port_and_their_metrics(doubling):
    with served(doubling, "--processes=2") as server:
        first, second = copies_of(server)
        for paused in (first, second):  # so that the other one answers
            os.kill(paused, signal.SIGSTOP)
            answer = post(server.url, {"instances": [{"x": 7}]})[1]
            os.kill(paused, signal.SIGCONT)
            assert answer["predictions"] == pytest.approx([2 * z_score(7)])
        metrics = metrics_of(server.url)
        assert (metrics["rows_total"], metrics["model_version"]) == (2, 1)
        server.terminate()
        server.join()
        assert (server.exitcode, server.printed()[0].count("Serving")) == (0, 1)
        assert not any(map(is_running, (first, second)))


@pytest.mark.parametrize("victim", ["parent", "copy"])
def test_if_one_process_is_killed_all_end(doubling, victim):
    with served(doubling, "--processes=2") as server:
        everyone = [server.pid, *copies_of(server)]
        os.kill(everyone[victim == "copy"], signal.SIGKILL)
        server.join()
        eventually(lambda: not any(map(is_running, everyone)))
        assert server.exitcode == (128 + 9 if victim == "copy" else -9)


def test_no_processes_are_refused(doubling):
    result = forked_command("serve", doubling, "--processes=0", cwd=doubling)
    assert (result.returncode, "Give 1 or more" in result.stderr) == (2, True)


def test_processes_tell_of_a_bad_export_once(tmp_path):
    result = forked_command("serve", tmp_path, "--processes=3", "--port=0", cwd=tmp_path)
    alone = forked_command("serve", tmp_path, "--port=0", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (alone.returncode, alone.stderr)
    assert result.returncode and result.stderr
