"""What several test files share."""

import contextlib
import csv
import http.client
import json
import os
import subprocess
import sys
import tempfile
import threading
from http.server import ThreadingHTTPServer
from importlib import resources
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import urlopen
from zoneinfo import ZoneInfo

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from skewless.pipelines.jobs import load_job
from skewless.pipelines.stages.plan import Plan
from skewless.pipelines.stages.stage import Chain
from skewless.runtime.checks.where import check_where_values
from skewless.runtime.ledger import Ledger
from skewless.runtime.reading import read_batches
from skewless.sources.file_search import find_files
from skewless.storage.disk import LocalPath
from skewless.storage.workspace import Workspace

ROOT = Path(__file__).parent.parent
SKEWLESS = [sys.executable, "-m", "skewless"]


def command(*arguments, cwd=None, **options):
    """The real command, in a process of its own."""
    return subprocess.run(
        [*SKEWLESS, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, **options
    )


def write_csv(path, columns):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))
    return str(path)


def pinned_zone(name):
    with (resources.files("tzdata") / "zoneinfo" / name).open("rb") as file:
        return ZoneInfo.from_file(file)


def write_job(folder, job):
    Path(folder, "job.yaml").write_text(json.dumps(job))
    return Path(folder, "job.yaml")


def trips(rows=2000, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "id": list(range(rows)),
        "city": rng.choice(
            ["Seoul", "Busan", "New York", "Lagos", None], rows, p=[0.4, 0.25, 0.2, 0.1, 0.05]
        ).tolist(),
        "fare": [
            None if gap else fare
            for gap, fare in zip(
                rng.random(rows) < 0.1, rng.lognormal(2, 0.5, rows).round(2).tolist(), strict=True
            )
        ],
        "stops": [None if n == 5 else n for n in rng.integers(0, 6, rows).tolist()],
        "tipped": rng.choice(["yes", "no"], rows).tolist(),
    }


def numbers_job(tmp_path, rows, **output):
    path = write_csv(tmp_path / "n.csv", {"n": range(rows)})
    return {
        "source": {"path": path, "range_bytes": 1000},
        "schema": {"n": "int"},
        "features": {"n": []},
        "output": {"path": str(tmp_path / "out"), **output},
    }


def trips_job(path, output, **more):
    return {
        "source": {"path": str(path)},
        "schema": {
            "id": "int",
            "city": "optional string",
            "fare": "optional float",
            "stops": "optional int",
            "tipped": "string",
        },
        "splits": {"fractions": {"train": 0.8, "eval": 0.2}},
        "features": {
            "id": [],
            "city": ["vocabulary"],
            "fare": [{"impute": "mean"}, "log1p", "z_score"],
            "stops": [{"bucketize": 3}],
            "tipped": ["vocabulary"],
        },
        "label": "tipped",
        "output": {"path": str(output)},
    } | more


class Read:
    """A source through planning and reading, without Beam or a graph, so it is quick."""

    def __init__(self, path, schema, limits=None, splits=None, **source):
        job = {
            "source": {
                "path": list(map(str, path if isinstance(path, list) else [path])),
                **source,
            },
            "schema": schema,
            "preprocessing_fn": "unused.py",
        }
        job = load_job(job | {"limits": limits, "splits": splits})
        self.ledger = Ledger(keeps_all=True)
        self.columns = {name: [] for name in job.schema}
        self.splits = []
        with tempfile.TemporaryDirectory() as folder:
            chain = Chain(Workspace(LocalPath(folder)))
            files = chain.given("files", find_files(job.rows.reading, job.rows.splits))
            planned = chain.add(Plan(files, job.rows.reading, job.rows.where, (job.rows, {})))
            chain.run_in_this_thread(folder)
            ranges = planned.load()
            self.parts = [part for task in ranges.parts.load() for part in task]
            self.detected = next(iter(ranges.detected.values()), {})
            self.skipped_files = ranges.skipped_files
            for batch in read_batches(self.parts, ranges.settled.applied_to(job.rows), self.ledger):
                self.splits += [batch.split] * len(batch)
                for name, array in batch.columns.items():
                    self.columns[name] += array.to_pylist()
        check_where_values(job.rows.where, self.ledger)
        self.warnings = ranges.warnings + self.ledger.warnings()
        self.rejects = sorted(self.ledger.rejects, key=lambda reject: (reject.file, reject.line))


def shard_records(path):
    """Through TensorFlow's own reader, which checks the framing."""
    import tensorflow as tf

    records = tf.data.TFRecordDataset(str(path), "GZIP" if str(path).endswith(".gz") else "")
    return [record for batch in records.batch(4096).as_numpy_iterator() for record in batch]


def stored(output, split="train"):
    """Each feature's values per record, by protobuf alone, in the order of the shards."""
    import tensorflow as tf

    columns = {}
    for shard in sorted(Path(getattr(output, "path", output), split).iterdir()):
        for record in shard_records(shard):
            for name, feature in tf.train.Example.FromString(record).features.feature.items():
                columns.setdefault(name, []).append(
                    list(getattr(feature, feature.WhichOneof("kind")).value)
                )
    return columns


def scalars(output, name, split="train"):
    return [value for (value,) in stored(output, split).get(name, [])]


def example(**features):
    import tensorflow as tf

    kinds = {bytes: "bytes_list", float: "float_list", int: "int64_list"}
    message = {
        name: {kinds[type(values[0])]: {"value": values}} for name, values in features.items()
    }
    return tf.train.Example(features={"feature": message}).SerializeToString()


def rejects(output):
    files = sorted(Path(output.path, "rejects").glob("*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]


def snapshot(folder):
    return {
        str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()
    }


def small_model(output):
    """Depends on every feature that is a plain number or id."""
    import keras

    inputs = output.keras_inputs()
    parts = [
        keras.layers.Flatten()(keras.ops.cast(x, "float32"))
        for x in inputs.values()
        if x.dtype != "string" and None not in x.shape[1:]
    ]
    joined = keras.layers.Concatenate()(parts) if len(parts) > 1 else parts[0]
    return keras.Model(inputs, keras.layers.Dense(1)(joined))


def serve(folder, signature="serving_default", **request):
    """As a model server does: in a Session, with no Python objects of ours."""
    import tensorflow as tf

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        found = tf.compat.v1.saved_model.load(session, ["serve"], os.fspath(folder)).signature_def[
            signature
        ]
        assert set(request) == set(found.inputs)
        feeds = {found.inputs[key].name: value for key, value in request.items()}
        return session.run({key: tensor.name for key, tensor in found.outputs.items()}, feeds)


def send_answer(handler, status, headers, data, cut=False):
    """As a proxy passes one on. With `cut`, half of its body is lost."""
    handler.send_response_only(status)
    headers = {key.lower(): value for key, value in headers.items()}
    if handler.command != "HEAD":
        headers["content-length"] = len(data)
    for key in headers.keys() - {"transfer-encoding", "connection"}:
        handler.send_header(key, headers[key])
    handler.end_headers()
    handler.wfile.write(data[: len(data) // 2] if cut else data)
    handler.close_connection = cut


@contextlib.contextmanager
def serving(handler):
    """An HTTP server on loopback, with its address in `url`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@contextlib.contextmanager
def served_here(export, max_values=20_000_000, client_timeout=30):
    """The same server in a thread, for a loaded export: its URL for predictions."""
    from skewless.serving import admission, rest, server, versions

    with server.listen("127.0.0.1", 0) as listener:
        limits = admission.Limits(1 << 20, 10_000, max_values, 10**9, client_timeout)
        api = rest.RestApi(export, "1", limits)
        running = server.create(versions.Versions(loaded=[api]), limits, api.metrics)
        (thread := threading.Thread(target=running.run, args=([listener],))).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1/models/model:predict"
        finally:
            running.should_exit = True
            thread.join()


def metrics_of(url):
    """A server's, by their names less the prefix, and by the value of a label."""
    text = urlopen(url.partition("/v1/")[0] + "/metrics").read().decode()
    samples = (x for family in text_string_to_metric_families(text) for x in family.samples)
    keys = (((x.name.removeprefix("skewless_"), *x.labels.values()), x.value) for x in samples)
    return {key if key[1:] else key[0]: value for key, value in keys}


def post(url, body):
    """The status, and the answer's JSON."""
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc)) as connection:
        connection.request("POST", parts.path, json.dumps(body))
        response = connection.getresponse()
        return response.status, json.load(response)
