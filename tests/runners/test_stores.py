"""Both stores, behind a proxy on loopback that counts requests and makes some of them fail."""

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

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from skewless.storage.locate import locate
from skewless.storage.object_store import client_for, use_flags
from support import Read, send_answer, serving

EMPTY_PAGES = {
    "s3": b'<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/"><KeyCount>0'
    b"</KeyCount><IsTruncated>true</IsTruncated><NextContinuationToken>KEY"
    b"</NextContinuationToken></ListBucketResult>",
    "gs": json.dumps({"kind": "storage#objects", "nextPageToken": "0"}).encode(),
}


class Proxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_any(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = SimpleNamespace(method=self.command, port=self.client_address[1], size=0)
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
        seen.size = len(data)
        return self.answer(answer.status, dict(answer.getheaders()), data, fault == "cut")

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_any
    answer = send_answer


@pytest.fixture(params=["s3", "gs"])
def proxy(request, monkeypatch):
    request.getfixturevalue({"s3": "s3", "gs": "gcs"}[request.param])
    variable = {"s3": "AWS_ENDPOINT_URL", "gs": "STORAGE_EMULATOR_HOST"}[request.param]
    with serving(Proxy) as server:
        server.scheme, server.store = request.param, os.environ[variable].removeprefix("http://")
        server.requests, server.faults = [], []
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
