"""Both stores, behind a proxy on loopback that counts requests and makes some of them fail."""

import gzip
import http.client
import io
import json
import os
import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import skewless
from skewless.pipelines.jobs import load_job
from skewless.sources.file_search import find_files
from skewless.storage import object_store
from skewless.storage.locate import locate
from skewless.storage.location import stamps_of
from skewless.storage.object_store import client_for, use_flags
from support import Read, send_answer, serving

EMPTY_PAGES = {
    "s3": b'<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/"><KeyCount>0'
    b"</KeyCount><IsTruncated>true</IsTruncated><NextContinuationToken>KEY"
    b"</NextContinuationToken></ListBucketResult>",
    "gs": json.dumps({"kind": "storage#objects", "nextPageToken": "0"}).encode(),
}


def as_google_serves_gzip(request, headers, data):
    """For an object with Content-Encoding: gzip, which the emulator ignores."""
    if "alt=media" not in request.path:
        return json.dumps(json.loads(data) | {"contentEncoding": "gzip"}).encode()
    if request.server.decoded:  # as for some content types: whole, whatever the range
        return request.server.decoded
    assert "gzip" in request.headers["Accept-Encoding"]
    headers["Content-Encoding"] = "gzip"
    return data


class Proxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_any(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = SimpleNamespace(method=self.command, port=self.client_address[1], size=0)
        seen.path, seen.answer = self.path, b""
        server.requests.append(seen)
        fault = server.faults.pop(0) if server.faults else None
        if fault == "drop":
            self.close_connection = True
            return None
        if fault in (429, 503):
            return self.answer(fault, {}, b"")
        if fault == "empty page":
            return self.answer(
                200, {}, EMPTY_PAGES[server.scheme].replace(b"KEY", server.first_key)
            )
        if isinstance(fault, bytes):
            return self.answer(200, {}, fault)
        headers = {key: value for key, value in self.headers.items() if key.lower() != "expect"}
        path = re.sub(r"&?pageToken=0", "", self.path)  # SeaweedFS takes a key as its token
        store = http.client.HTTPConnection(server.store)
        store.request(self.command, path, body, headers)
        answer = store.getresponse()
        data = answer.read()
        store.close()
        seen.size, seen.answer = len(data), data[: 1 << 20]
        headers = dict(answer.getheaders())
        if server.scheme == "gs" and "/gzipped" in unquote(urlsplit(path).path):
            data = as_google_serves_gzip(self, headers, data)
        return self.answer(answer.status, headers, data, fault == "cut")

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_any
    answer = send_answer


@pytest.fixture(params=["s3", "gs"])
def proxy(request, monkeypatch):
    request.getfixturevalue({"s3": "s3", "gs": "gcs"}[request.param])
    variable = {"s3": "AWS_ENDPOINT_URL", "gs": "STORAGE_EMULATOR_HOST"}[request.param]
    with serving(Proxy) as server:
        server.scheme, server.store = request.param, os.environ[variable].removeprefix("http://")
        server.requests, server.faults, server.decoded = [], [], None
        monkeypatch.setenv(variable, server.url)
        yield server


@pytest.fixture
def home(proxy):
    return f"{proxy.scheme}://tests/z{uuid.uuid4().hex}"


def received(proxy):
    """The bytes since the last call."""
    size = sum(request.size for request in proxy.requests)
    proxy.requests.clear()
    return size


def test_empty_objects_are_written_copied_and_read(home):
    empty, copy = locate(f"{home}/empty"), locate(f"{home}/copy")
    empty.write(b"")
    empty.copy_to(copy)
    assert (copy.size(), copy.read(), list(copy.blocks())) == (0, b"", [])


def test_a_stamp_changes_with_its_object_and_takes_one_request(proxy, home):
    folder = locate(home)
    for name in ("a1", "a2"):
        (folder / name).write(b"old")
    before = folder.stamps(["a1", "a2", "a3"])
    (folder / "a2").write(b"new")
    proxy.requests.clear()
    after = folder.stamps(["a1", "a2"])
    assert len(proxy.requests) == 1
    assert {name: after[name] == before[name] for name in before} == {"a1": True, "a2": False}


@pytest.mark.parametrize(("start", "end"), [(0, 3), (2, None), (4, 4), (8, 99), (10, 12)])
def test_a_range_is_what_a_slice_gives(home, start, end):
    locate(f"{home}/digits").write(b"0123456789")
    assert locate(f"{home}/digits").read(start, end) == b"0123456789"[start:end]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.csv", ["a.csv"]),
        ("**/*.csv", ["a.csv", "day=1/b.csv", "day=2/deep/c.csv"]),
        ("day=*", ["day=1/b.csv", "day=1/b.txt", "day=2/deep/c.csv"]),
        ("day=[1]/?.txt", ["day=1/b.txt"]),
        ("night*", []),
        ("*2/*", ["day=2/deep/c.csv"]),
        ("day=1/b.c*", ["day=1/b.csv"]),
        ("day=2/d*", ["day=2/deep/c.csv"]),
    ],
)
def test_a_glob_means_what_it_does_on_a_disk(home, tmp_path, pattern, expected):
    for folder in (locate(f"{home}/tree"), locate(tmp_path / "tree")):
        for name in ("a.csv", "day=1/b.csv", "day=1/b.txt", "day=2/deep/c.csv"):
            (folder / name).make_parents()
            (folder / name).write(b"x")
        assert folder.matches(pattern) == dict.fromkeys(expected, 1)


def test_only_the_bytes_asked_for_are_read(proxy, home):
    data = os.urandom(20 << 20)
    with (file := locate(f"{home}/large")).create() as upload:
        upload.write(data)
    received(proxy)
    assert (file.read(5 << 20, (5 << 20) + 10), received(proxy)) == (data[5 << 20 :][:10], 10)
    assert (b"".join(file.blocks(7, 107)), received(proxy)) == (data[7:107], 100)
    with file.open() as stream:
        time.sleep(1)  # gcsfs asks for the size in two ways at once, and waits for only one
        received(proxy)
        assert stream.read(12) == data[:12]
        stream.seek(-8, io.SEEK_END)
        assert (stream.read(), received(proxy)) == (data[-8:], 20)
        stream.seek(0)
        assert b"".join(iter(lambda: stream.read(1000), b"")) == data
    assert len(proxy.requests) < 20
    assert received(proxy) == len(data)


def test_one_column_of_a_parquet_file_costs_that_column(proxy, home):
    table = pa.table({"n": range(1000), "blob": [os.urandom(10_000) for _ in range(1000)]})
    with locate(f"{home}/a.parquet").create() as file:
        pq.write_table(table, file)
    received(proxy)
    assert Read(f"{home}/a.parquet", {"n": "int"}).columns == {"n": list(range(1000))}
    assert received(proxy) < table.nbytes / 20


def test_the_client_and_its_connection_are_kept(proxy, home):
    (file := locate(f"{home}/a")).write(b"x")
    for _ in range(10):
        with ThreadPoolExecutor(1) as another_thread:
            assert another_thread.submit(file.read, 0, 1).result() == b"x"
    assert len({request.port for request in proxy.requests[1:]}) == 1


def test_exact_names_are_deleted_in_batches(proxy, home):
    folder = locate(home)
    kept = ["a.txt", "run1/0", "run[1]x/0"]
    for name in [*kept, "[a].txt", "*", *(f"run[1]/{n}" for n in range(150))]:
        (folder / name).write(b"x")
    proxy.requests.clear()
    (folder / "run[1]").remove()
    assert len(proxy.requests) < 10
    for name in ("[a].txt", "*", "absent"):
        (folder / name).remove()
    assert list(folder.files()) == kept


@pytest.mark.parametrize("proxy", ["s3"], indirect=True)
def test_an_object_that_can_not_be_deleted_is_an_error(proxy, home):
    proxy.faults = [
        b"<DeleteResult><Error><Key>a</Key><Message>No</Message></Error></DeleteResult>"
    ]
    with pytest.raises(OSError, match="a can't be deleted: No"):
        locate(home).remove_files(["a"])


def test_a_listing_goes_on_past_an_empty_page(proxy, home):
    locate(f"{home}/a").write(b"x")
    proxy.faults, proxy.first_key = ["empty page"], f"{locate(home).name}/0".encode()
    proxy.requests.clear()
    assert locate(home).files() == {"a": 1}
    assert len(proxy.requests) == 2


@pytest.mark.parametrize("fault", ["drop", "cut", 429, 503])
def test_a_passing_fault_is_retried(proxy, home, fault):
    file, copy = locate(f"{home}/a"), locate(f"{home}/b")
    for call, expected in [
        (lambda: file.write(b"0123456789"), None),
        (lambda: file.read(2, 8), b"234567"),
        (file.size, 10),
        (lambda: file.copy_to(copy), None),
        (locate(home).files, {"a": 10, "b": 10}),
        (lambda: locate(home).remove_files(["a"]), None),
    ]:
        proxy.faults = [fault]
        assert (call(), proxy.faults) == (expected, [])
    assert locate(home).files() == {"b": 10}


def test_beams_flag_for_another_account_signs_in_as_it(gcs):
    use_flags({"impersonate_service_account": "first@example.com,last@example.com"})
    try:
        assert client_for("gs").credentials.credentials.signer_email == "last@example.com"
    finally:
        use_flags({})


def test_a_small_object_is_read_in_one_request(proxy, home):
    (file := locate(f"{home}/a")).write(b"x")
    proxy.requests.clear()
    assert (file.read(), file.read_if_there()) == (b"x", b"x")
    assert locate(f"{home}/absent").read_if_there() is None
    assert len(proxy.requests) == 3


def was_listed(proxy, name):
    return any(name.encode() in request.answer for request in proxy.requests)


def found(path):
    job = {"source": {"path": path}, "schema": {"x": "int"}, "features": {"x": []}}
    rows = load_job(job).rows
    return [file.location for file in find_files(rows.reading, rows.splits).files]


def test_a_run_lists_only_what_its_job_names(proxy, home):
    for day in range(70):
        locate(f"{home}/in/day={day}/a.csv").write(b"x\n%d\n" % day)
    locate(f"{home}/side/names.csv").write(b"x,y\n1,2\n")
    for other in ("/unrelated", "/side/unrelated", "/out-old/unrelated", "-2/unrelated"):
        locate(home + other).write(b"x")
    job = {
        "source": {"path": [f"{home}/in", f"{home}/side/names.csv"]},
        "schema": {"x": "int"},
        "lookups": {"side": {"path": f"{home}/side/names.csv", "key": "x", "schema": {"y": "int"}}},
        "features": {"x": [], "y": {"from": "side.y", "ops": [{"fill_missing": 0}]}},
    }
    proxy.requests.clear()
    assert skewless.run(job, output=f"{home}/out", resume=True).splits == {"train": 71}
    assert not was_listed(proxy, "unrelated")


@pytest.mark.parametrize(
    "paths", [["a.csv", "z.csv", "m.csv/0", "n.csv/0"], ["*.csv"], ["[az].csv", "*.csv/*"]], ids=str
)
def test_files_beside_a_folder_are_found_and_stamped_without_listing_it(proxy, home, paths):
    names = ["a.csv", "m.csv/0", "n.csv/0", "z.csv"]
    for name in (*names, "m.old/unrelated", "other/unrelated"):
        locate(f"{home}/{name}").write(b"x\n1\n")
    proxy.requests.clear()
    stamps = stamps_of(found([f"{home}/{path}" for path in paths]))
    assert sorted(stamps) == [f"{home}/{name}" for name in names]
    assert not was_listed(proxy, "unrelated")


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("day={}/a.parquet", "day=*/*.parquet"),
        ("year=1/day={}/a.parquet", "*/*"),
        ("2025/{}/a.parquet", "**/*.parquet"),
        ("day={0}/0000{0}_0", "day=*"),
    ],
)
def test_requests_for_a_glob_do_not_grow_with_its_partitions(proxy, home, name, pattern):
    pq.write_table(pa.table({"x": [1]}), file := io.BytesIO())
    counts = []
    for days in (range(20), range(20, 200)):
        for day in days:
            locate(f"{home}/{name.format(day)}").write(file.getvalue())
        proxy.requests.clear()
        assert len(stamps_of(found(f"{home}/{pattern}"))) == days.stop
        counts.append(len(proxy.requests))
    # gcsfs asks for a size in two ways at once, and may drop one of them.
    assert counts[1] <= min(counts[0] + 2, 30)


def test_a_log_counts_above_and_below_a_glob(proxy, home, tmp_path):
    for x in (1, 2):
        rows = pa.table({"x": [x], "k": ["a"]})
        deltalake.write_deltalake(tmp_path, rows, partition_by="k", mode="overwrite")
    locate(tmp_path).copy_tree_to(locate(f"{home}/env=live"))
    for path in ("*/*/*.parquet", "env=live/k=*/*.parquet", "env=live/k=a"):
        assert Read(f"{home}/{path}", {"x": "int"}).columns == {"x": [2]}
    locate(f"{home}/env=live/metadata/old/unrelated").write(b"x")
    proxy.requests.clear()
    found(f"{home}/env=live/k=a")
    assert not was_listed(proxy, "unrelated")


@pytest.mark.parametrize("proxy", ["gs"], indirect=True)
def test_an_object_with_content_encoding_gzip(proxy, home, tmp_path):
    numbers = [n * 7919 % 100_003 for n in range(5000)]
    text = "\n".join(map(str, ["x", *numbers])).encode()
    (file := locate(f"{home}/gzipped.csv")).write(gzip.compress(text))
    for path in (file.path, home):
        assert Read(path, {"x": "int"}, range_bytes=4000).columns == {"x": numbers}
    file.copy_to(locate(tmp_path / "copy"))
    assert file.read() == (tmp_path / "copy").read_bytes() == text

    proxy.decoded = text
    with pytest.raises(OSError, match=r"range.*Upload it without Content-Encoding: gzip") as caught:
        file.read(0, 10)
    assert "credentials" not in str(caught.value)


@pytest.mark.parametrize("proxy", ["s3"], indirect=True)
def test_a_large_object_is_written_and_copied_within_the_limit_on_parts(proxy, home, monkeypatch):
    """With a limit of 3 in place of 10,000, so that 160 MB stands for over 500 GB."""
    monkeypatch.setattr(object_store, "_MOST_PARTS", 3, raising=False)
    file, copy, size = locate(f"{home}/a"), locate(f"{home}/b"), 160 << 20
    with file.create() as upload:
        upload.seek(size - 3)
        upload.write(b"end")
    file.copy_to(copy)
    queries = (parse_qs(urlsplit(request.path).query) for request in proxy.requests)
    parts = [int(n) for query in queries for n in query.get("partNumber", ())]
    assert parts.count(1) == 2 and max(parts) <= 3
    assert (copy.size(), copy.read(size - 4)) == (size, b"\0end")
    locate(home).remove()
