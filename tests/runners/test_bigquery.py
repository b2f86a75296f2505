"""BigQuery as a source, through Google's clients, against an emulator on loopback."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler

import grpc
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery
from google.cloud.bigquery_storage_v1 import types

import skewless
from skewless.cli.main import main
from skewless.pipelines.jobs import load_job
from skewless.sources.base import Planner
from skewless.sources.bigquery import clients, reader
from skewless.sources.file_search import find_files
from skewless.sources.registry import formats
from skewless.storage.disk import LocalPath
from support import Read, command, scalars, serving, stored, trips, trips_job, write_csv, write_job

API, STORAGE = "BIGQUERY_EMULATOR_HOST", "BIGQUERY_STORAGE_EMULATOR_HOST"
TRIPS = trips(600)
MANY = 150_000
"""Enough rows for the emulator to give several streams."""


@pytest.fixture(scope="module", autouse=True)
def client(servers, tools, tmp_path_factory):
    """Of an emulator with the tables shop.data.trips and shop.data.many."""
    api, storage, folder = servers.free_port(), servers.free_port(), tmp_path_factory.mktemp("bq")
    line = ["-m", "bqemulator", "start", f"--rest-port={api}", f"--grpc-port={storage}"]
    own = {"HOME": str(tools / "bigquery/home"), "BQEMU_ENABLE_FORMAT_EXTENSIONS": "false"}
    with open(folder / "log", "w") as log:
        options = {"env": own, "cwd": folder, "stdout": log, "stderr": log}
        servers.start(api, tools / "bigquery/bin/python", *line, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(API, f"http://127.0.0.1:{api}")
        patch.setenv(STORAGE, f"127.0.0.1:{storage}")
        patch.setenv("GCE_METADATA_HOST", f"127.0.0.1:{servers.free_port()}")
        client = bigquery.Client("shop", AnonymousCredentials())
        client.create_dataset("data")
        columns = "id INT64, city STRING, fare FLOAT64, stops INT64, tipped STRING, unread STRING"
        create(client, "trips", columns)
        rows = [dict(zip(TRIPS, row, strict=True)) for row in zip(*TRIPS.values(), strict=True)]
        assert client.insert_rows_json("shop.data.trips", rows) == []
        create(client, "many", query=f"SELECT n FROM UNNEST(GENERATE_ARRAY(1, {MANY})) AS n")
        yield client


def create(client, name, columns=None, query=None):
    definition = f"({columns})" if columns else f"AS {query}"
    client.query(f"CREATE TABLE `shop.data.{name}` {definition}").result()
    return f"shop.data.{name}"


def read(schema, **source):
    return Read([], schema, format="bigquery", **source)


def found(schema, **source):
    rows = load_job({"source": source, "schema": schema, "preprocessing_fn": "unused.py"}).rows
    return find_files(rows.reading, rows.splits).files, rows.reading


def everything(client):
    names = [dataset.dataset_id for dataset in client.list_datasets()]
    return {*names, *(str(table.reference) for n in names for table in client.list_tables(n))}


def located(answer, location, is_dry_run):
    """The emulator has no locations. BigQuery gives a table's, and a dry run that of its data."""
    if is_dry_run:
        answer["jobReference"]["location"] = location
    elif "tableReference" in answer:
        answer["location"] = location
    return json.dumps(answer).encode()


class Front(BaseHTTPRequestHandler):
    """Stands before the emulator. Like BigQuery, it keeps a SELECT's rows in a hidden table."""

    def do_GET(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"] or 0))
        request = json.loads(body or "{}")
        job = request.get("configuration", {})
        query = "" if job.get("dryRun") else job.get("query", {}).get("query", "")
        if query:
            server.queries.append(query)
            server.jobs.append(request)
        limit = int(job.get("query", {}).get("maximumBytesBilled", server.scanned))
        is_too_dear = query and not query.startswith("SELECT 1 ") and limit < server.scanned
        if query.startswith("SELECT"):
            table = f"shop.hidden.anon_{os.urandom(8).hex()}"
            job["query"]["query"] = f"CREATE TABLE `{table}` AS {query}"
        server.requests.append((self.command, self.path.partition("?")[0]))
        if is_too_dear or (server.refusal and server.refuses(query)):
            status, reason = (500, "bytesBilledLimitExceeded") if is_too_dear else server.refusal
            cause = {"reason": reason, "message": "Refused here"}
            answer = json.dumps({"error": {"message": "Refused here", "errors": [cause]}}).encode()
        else:
            url = server.behind + self.path
            response = requests.request(self.command, url, json=request or None)
            status, answer = response.status_code, response.content
            if server.location and response.ok:
                answer = located(response.json(), server.location, job.get("dryRun"))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(answer)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def front(client, monkeypatch):
    client.create_dataset("hidden", exists_ok=True)
    with serving(Front) as server:
        server.behind, server.queries, server.requests = os.environ[API], [], []
        server.refusal, server.refuses = None, lambda query: True
        server.jobs, server.scanned, server.location = [], 0, None
        monkeypatch.setenv(API, server.url)
        yield server


class Relay(grpc.GenericRpcHandler):
    """Stands before the Storage Read API, keeps its requests, and may change its answers."""

    def __init__(self, channel):
        self.channel, self.sessions, self.reads = channel, [], []
        self.change_session, self.change_rows = lambda made: None, lambda responses: responses

    def service(self, call):
        def create_session(request, context):
            self.sessions.append(types.CreateReadSessionRequest.deserialize(request))
            made = types.ReadSession.deserialize(self.channel.unary_unary(call.method)(request))
            self.change_session(made)
            return types.ReadSession.serialize(made)

        def read_rows(request, context):
            self.reads.append(types.ReadRowsRequest.deserialize(request).read_stream)
            self.context = context
            return self.change_rows(self.channel.unary_stream(call.method)(request))

        if call.method.endswith("/ReadRows"):
            return grpc.unary_stream_rpc_method_handler(read_rows)
        return grpc.unary_unary_rpc_method_handler(create_session)


@pytest.fixture
def relay(monkeypatch):
    with grpc.insecure_channel(os.environ[STORAGE]) as channel, ThreadPoolExecutor(4) as threads:
        server = grpc.server(threads, [relay := Relay(channel)])
        monkeypatch.setenv(STORAGE, f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
        server.start()
        yield relay
        server.stop(0).wait()


@pytest.fixture(scope="module")
def fitted(client, tmp_path_factory):
    """One job, on tables and on CSV files with the same rows."""
    folder = tmp_path_factory.mktemp("fitted")
    people = "SELECT 'Seoul' AS city, 9 AS people UNION ALL SELECT 'Lagos', 16"
    cities = {"city": ["Seoul", "Lagos"], "people": [9, 16]}
    sides = {
        "table": [{"format": "bigquery", "table": "shop.data.trips"}, {"query": people}],
        "csv": [{"path": write_csv(folder / f"{n}.csv", t)} for n, t in enumerate([TRIPS, cities])],
    }
    outputs = []
    for name, (source, lookup) in sides.items():
        job = trips_job("", folder / name, source=source | {"where": "id >= 10"}, keys=["id"])
        job["lookups"] = {"cities": lookup | {"key": "city", "schema": {"people": "int"}}}
        job["features"]["people"] = {"from": "cities.people", "ops": [{"fill_missing": 0}]}
        outputs.append(skewless.run(job))
    return outputs


def test_a_table_gives_the_records_that_a_file_of_its_rows_gives(fitted):
    table, csv = fitted
    assert table.manifest.rows == csv.manifest.rows
    assert (table.manifest.rows.read, sum(table.splits.values())) == (600, 590)
    for split in ("train", "eval"):
        assert stored(table, split) == stored(csv, split)
    assert set(scalars(table, "people")) == {0, 9, 16}
    assert table.manifest.detected == {"shop.data.trips": {"format": "bigquery"}}


def test_new_data_may_be_a_file_a_table_or_a_query(fitted, client, tmp_path, relay):
    table, csv = fitted
    unlabelled = {name: cells[:50] for name, cells in TRIPS.items() if name != "tipped"}
    file = write_csv(tmp_path / "new.csv", unlabelled)
    query = "SELECT id, city, fare, stops FROM shop.data.trips WHERE id < 50"
    url = "bq://" + create(client, "unlabelled", query=query)
    expected = stored(csv.apply(file, tmp_path / "expected"))
    assert len(expected["id"]) == 40 and "tipped" not in expected
    assert stored(table.apply(file, tmp_path / "file")) == expected
    assert stored(table.apply(url, tmp_path / "table")) == expected
    assert len(relay.reads) == 1  # the launcher learns of the absent label from the schema

    client.create_dataset("scratch", exists_ok=True)
    dearer = "SELECT * REPLACE (fare * 10 AS fare) FROM shop.data.trips"
    source = {"query": dearer, "temp_dataset": "scratch", "billing_project": "shop"}
    drift = table.drift("bq://", source=source)
    assert drift.drifted == ["fare"]

    table.export(None, export := tmp_path / "export")
    assert "table" not in json.loads((export / "assets.extra/skewless.json").read_text())["source"]
    for name, data in (("of_file", file), ("of_table", url)):
        assert not main(["predict", str(export), data, "--output", str(tmp_path / name)])
    of_file, of_table = (
        pq.read_table(*(tmp_path / n).glob("part-*")) for n in ("of_file", "of_table")
    )
    assert of_table == of_file and len(of_table) == 50


def test_both_passes_see_the_rows_of_one_reading(client, tmp_path, relay):
    """The table changes, and the session ends, as soon as its streams have been read."""
    name = create(client, "changing", query="SELECT n FROM shop.data.many")

    def once(responses):
        if relay.reads.count(relay.reads[-1]) > 1:
            relay.context.abort(grpc.StatusCode.FAILED_PRECONDITION, "session expired")
        client.query(f"UPDATE `{name}` SET n = 0 WHERE n < 1000").result()
        return responses

    relay.change_rows = once
    job = {
        "source": {"table": name, "range_bytes": 400_000, "where": f"n <= 50 or n == {MANY}"},
        "schema": {"n": "int"},
        "features": {"n": [], "scaled": {"from": "n", "ops": ["min_max"]}},
    }
    columns = stored(output := skewless.run(job, output=tmp_path / "out"))
    assert output.manifest.rows.read == MANY
    assert columns["n"] == [[n] for n in (*range(1, 51), MANY)]
    assert (columns["scaled"][0], columns["scaled"][-1]) == ([0], [1])
    assert len(relay.sessions) == 1 and len(relay.reads) == len(set(relay.reads)) > 1


def test_the_launcher_asks_for_the_schemas_columns_and_reads_no_row(relay):
    schema = {"FARE": "optional float", "id": "int"}
    found(schema, table="`shop:data.trips`")
    found(schema, table="shop.data.trips", billing_project="payer")
    assert [request.parent for request in relay.sessions] == ["projects/shop", "projects/payer"]
    assert relay.sessions[0].read_session.read_options.selected_fields == ["id", "fare"]
    assert relay.reads == []


def test_streams_follow_the_size_and_parts_are_bounded(relay):
    result = read({"n": "int"}, table="shop.data.many", range_bytes=300_000)
    assert result.columns["n"] == list(range(1, MANY + 1))
    assert max(part.size for part in result.parts) <= 300_000
    found({"n": "int"}, table="shop.data.many", range_bytes=600_000)
    found({"n": "int"}, table="shop.data.many")
    found({"n": "int"}, table="shop.data.many", range_bytes=1)
    assert [request.max_stream_count for request in relay.sessions] == [4, 2, 1, 1000]


def test_a_stream_without_rows_is_no_empty_table(relay):
    relay.change_rows = lambda responses: iter(()) if len(relay.reads) == 1 else responses
    result = read({"n": "int"}, table="shop.data.many", range_bytes=600_000)
    assert result.columns["n"] == list(range(MANY // 2 + 1, MANY + 1))
    assert result.warnings == []


def test_a_worker_needs_no_variable_and_a_second_try_leaves_the_first_whole(
    relay, tmp_path, monkeypatch
):
    (file,), settings = found({"n": "int"}, table="shop.data.many")
    monkeypatch.delenv(API)
    monkeypatch.delenv(STORAGE)
    kind, scratch = formats()["bigquery"], LocalPath(str(tmp_path / "copy"))
    first = list(kind.plan(file, Planner(settings, 200_000, scratch)))
    relay.change_rows = lambda responses: reversed(list(responses))
    second = list(kind.plan(file, Planner(settings, 200_000, scratch)))
    first, second = (
        [
            n
            for part in parts
            for rows in kind.read(part, settings)
            for n in rows.columns["n"].to_pylist()
        ]
        for parts in (first, second)
    )
    assert first == sorted(second) == list(range(1, MANY + 1)) != second


def test_a_resumed_run_reads_the_rest_of_its_first_session(relay, tmp_path):
    """Another session may divide the rows among its streams in another way."""

    def only_the_first(responses):
        if len(relay.reads) > 1:
            relay.context.abort(grpc.StatusCode.PERMISSION_DENIED, "Refused here")
        return responses

    source = {"table": "shop.data.many", "range_bytes": 600_000, "where": "n <= 5"}
    job = {"source": source, "schema": {"n": "int"}, "features": {"n": []}}
    options = {"beam_args": ["--direct_num_workers=1"], "output": tmp_path / "out", "resume": True}
    relay.change_rows = only_the_first
    with pytest.raises(skewless.DataError, match=r"Refused here\. .*Read Session User"):
        skewless.run(job, **options)
    relay.change_rows = lambda responses: responses
    assert skewless.run(job, **options).manifest.rows.read == MANY
    assert relay.reads[2:] == [relay.reads[1]]


def test_a_version_changes_with_the_rows(client):
    def version(**source):
        return found({"n": "int"}, **source)[0][0].version

    name = create(client, "growing", query="SELECT 1 AS n")
    before = version(table=name)
    assert version(table=name) == before
    client.insert_rows_json(name, [{"n": 2}])
    assert version(table=name) != before
    assert version(query="SELECT 1 AS n") != version(query="SELECT 1 AS n")


SECONDS = int(datetime(2025, 1, 31, 14, 30, tzinfo=UTC).timestamp())
TYPES = {
    "big": ("9007199254740993", "int", 9007199254740993),
    "price": ("NUMERIC '12.25'", "float", 12.25),
    "whole": ("NUMERIC '12345678901234567'", "int", 12345678901234567),
    "flag": ("TRUE", "bool", 1),
    "day": ("DATE '2025-01-31'", "timestamp", SECONDS - 52_200),
    "civil": ("DATETIME '2025-01-31 14:30:00'", "timestamp", SECONDS),
    "moment": ("TIMESTAMP '2025-01-31 23:30:00.5+09:00'", "timestamp", SECONDS),
    "clock": ("TIME '14:30:00'", "string", "14:30:00"),
    "raw": ("FROM_HEX('00ff')", "bytes", b"\0\xff"),
    "word": ("'서울'", "string", "서울"),
    "ids": ("[3, 1, 2]", "list of int", [3, 1, 2]),
    "days": ("[DATETIME '2025-01-31 14:30:00']", "list of timestamp", [SECONDS]),
    "who.home.since": (
        "STRUCT(7 AS age, STRUCT(DATETIME '2025-01-31 14:30:00' AS since) AS home)",
        "timestamp",
        SECONDS,
    ),
}


def test_types_and_nulls(client, relay):
    def mark(field):
        """BigQuery marks a DATETIME so, and the emulator doesn't."""
        if pa.types.is_struct(field.type):
            return field.with_type(pa.struct(map(mark, field.type)))
        if pa.types.is_list(field.type):
            return field.with_type(pa.list_(mark(field.type.value_field)))
        marks = {"ARROW:extension:name": "google:sqlType:datetime"}
        return field.with_metadata(marks) if field.type == pa.timestamp("us") else field

    def mark_session(made):
        schema = pa.ipc.read_schema(pa.py_buffer(made.arrow_schema.serialized_schema))
        made.arrow_schema.serialized_schema = pa.schema(map(mark, schema)).serialize().to_pybytes()

    relay.change_session = mark_session
    values = ", ".join(f"{sql} AS {name.partition('.')[0]}" for name, (sql, *_) in TYPES.items())
    table = create(client, "types", query=f"SELECT {values}")
    client.query(f"INSERT `{table}` (big) VALUES (NULL)").result()
    schema = {
        n: kind if "list" in kind else f"optional {kind}" for n, (_, kind, _) in TYPES.items()
    }
    assert read(schema, table=table).columns == {
        name: [value, [] if "list" in kind else None] for name, (_, kind, value) in TYPES.items()
    }
    (reject,) = read({"who.age": "int"}, table=table).rejects
    assert (reject.file, reject.line, reject.column) == (table, 2, "who.age")
    with pytest.raises(skewless.DataError, match="Name one of its fields, after a dot"):
        read({"who": "string"}, table=table)


def test_an_empty_table_has_no_rows(client, tmp_path):
    job = {"source": {"table": create(client, "empty", "n INT64")}, "schema": {"n": "int"}}
    with pytest.raises(skewless.DataError, match=r"shop\.data\.empty"):
        skewless.run(job | {"features": {"n": []}}, output=tmp_path / "out")


def test_a_query_runs_once_and_as_it_is_written(front):
    query = "SELECT RAND() AS x, 'it\\'s `{0}` %s; --' AS s FROM shop.data.trips -- the end"
    result = read({"x": "float", "s": "string"}, query=query, billing_project="shop")
    assert len(set(result.columns["x"])) > 590
    assert set(result.columns["s"]) == {"it's `{0}` %s; --"}
    assert front.queries == ["SELECT 1 AS one", query]
    assert {path for method, path in front.requests if method == "POST"} == {
        "/bigquery/v2/projects/shop/jobs"
    }


def test_only_a_query_with_an_order_of_its_own_is_one_stream(front, relay):
    for query in (
        "SELECT n FROM shop.data.many ORDER BY -n",
        "SELECT ROW_NUMBER() OVER (ORDER BY n) AS n FROM shop.data.many",
    ):
        found({"n": "int"}, query=query, range_bytes=600_000)
    assert [request.max_stream_count for request in relay.sessions[1::2]] == [1, 2]


def test_a_view_is_queried_for_the_schemas_columns(client, front):
    client.query("CREATE VIEW shop.data.few AS SELECT * FROM shop.data.trips WHERE id < 3").result()
    assert read({"id": "int"}, table="shop.data.few").columns == {"id": [0, 1, 2]}
    assert front.queries[1:] == ["SELECT `id` FROM `shop.data.few`"]
    with pytest.raises(skewless.DataError, match=r'no column "cty"\. Did you mean "city"'):
        read({"cty": "string"}, table="shop.data.few")


def test_a_query_leaves_nothing_in_an_emulator(client):
    before = everything(client)
    assert read({"n": "int"}, query="SELECT 5 AS n", billing_project="shop").columns == {"n": [5]}
    assert everything(client) == before


def test_a_result_in_temp_dataset_is_made_with_its_end(client, front):
    client.create_dataset("scratch", exists_ok=True)
    before, query = everything(client), "WITH a AS (SELECT 5 AS n) SELECT n FROM a;"
    assert read({"n": "int"}, query=query, temp_dataset="shop.scratch").columns == {"n": [5]}
    (name,) = everything(client) - before
    assert name.startswith("shop.scratch.")
    (statement,) = front.queries  # the emulator accepts an end, but doesn't keep it
    end = re.search(r"OPTIONS \(expiration_timestamp = TIMESTAMP '(.*?)'\)", statement)[1]
    assert timedelta(hours=6) < datetime.fromisoformat(end) - datetime.now(UTC) < timedelta(1)


@pytest.mark.parametrize("before", ["", "SELECT ';' AS id; ", "CREATE TEMP FUNCTION f() AS (1); "])
def test_a_statement_that_writes_is_not_run(before):
    with pytest.raises(skewless.JobError, match="Give one SELECT statement"):
        read({"id": "int"}, query=before + "DELETE FROM shop.data.trips WHERE TRUE")
    assert len(read({"id": "int"}, table="shop.data.trips").columns["id"]) == 600


@pytest.mark.parametrize(
    ("source", "column", "error", "message"),
    [
        ({"table": "shop.data.trip"}, "id", "Data", r"Not found.*trip\. Check the table's name"),
        ({"table": "shop.data.trips"}, "fares", "Data", 'no column "fares". Did you mean "fare"'),
        ({"query": "SELECT FROM WHERE"}, "id", "Job", r"BigQuery says: .*\. Fix the query\.$"),
        ({"query": "SELECT id FROM shop.data.trip"}, "id", "Skewless", r"trip.*Fix the query\.$"),
    ],
)
def test_a_wrong_name_or_query_is_explained(source, column, error, message):
    with pytest.raises(getattr(skewless, f"{error}Error"), match=message):
        read({column: "optional int"}, **source)


@pytest.mark.parametrize(
    ("status", "reason", "fix"),
    [
        (403, "accessDenied", "needs BigQuery Data Viewer"),
        (403, "responseTooLarge", "Set temp_dataset"),
        (403, "quotaExceeded", "raise the quota"),
    ],
)
def test_a_refusal_has_its_fix(front, status, reason, fix):
    front.refusal, front.refuses = (status, reason), lambda query: "trips" in query
    with pytest.raises(skewless.DataError, match=f"BigQuery says: Refused here. .*{fix}"):
        read({"id": "int"}, query="SELECT id FROM shop.data.trips")


def test_a_session_that_ends_in_mid_stream_is_an_error(relay):
    def cut_short(responses):
        yield next(responses)
        relay.context.abort(grpc.StatusCode.FAILED_PRECONDITION, "session expired")

    relay.change_rows = cut_short
    with pytest.raises(
        skewless.DataError, match=r"many: BigQuery says: session expired\. .*six hours"
    ):
        read({"n": "int"}, table="shop.data.many")


@pytest.mark.parametrize("variable", [API, STORAGE])
def test_a_server_that_is_not_there_is_named(variable, servers, monkeypatch):
    monkeypatch.setattr(reader, "LAUNCHER_PATIENCE", 0.1)
    monkeypatch.setenv(variable, f"127.0.0.1:{(port := servers.free_port())}")
    with pytest.raises(skewless.DataError, match=f"doesn't answer: .*{port}.*{variable}"):
        found({"id": "int"}, table="shop.data.trips")


def test_without_credentials_the_command_says_how_to_sign_in(tmp_path, servers):
    job = trips_job("", "out", source={"format": "bigquery", "table": "shop.data.trips"})
    nowhere = f"127.0.0.1:{servers.free_port()}"
    own = {API: f"https://{nowhere}", "HOME": str(tmp_path), "NO_GCE_CHECK": "true"}
    others = {k: v for k, v in os.environ.items() if not k.startswith(("GOOGLE_", "CLOUDSDK_"))}
    done = command("run", write_job(tmp_path, job), cwd=tmp_path, env=others | own)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "job.yaml:1: no Google credentials" in done.stderr and "gcloud auth" in done.stderr


def test_the_project_that_pays_is_the_jobs_or_the_environments_or_the_tables(tmp_path, monkeypatch):
    def payer(**source):
        job = load_job({"source": source, "schema": {"n": "int"}, "features": {"n": []}})
        unused = clients.Endpoints("https://127.0.0.1:1", None)
        return clients.api_client(unused, job.rows.reading).project

    user = dict.fromkeys(["client_id", "client_secret", "refresh_token"], "dummy")
    (tmp_path / "user.json").write_text(json.dumps(user | {"type": "authorized_user"}))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "user.json"))
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT", raising=False)
    assert payer(table="shop.data.trips") == "shop"
    with pytest.raises(skewless.JobError, match="no project is named to pay for the query"):
        payer(query="SELECT 1")
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "mine")
    assert payer(table="shop.data.trips") == payer(query="SELECT 1") == "mine"
    assert payer(table="shop.data.trips", billing_project="payer") == "payer"


def test_init_writes_a_job_for_a_table(tmp_path):
    assert not main(["init", "bq://shop.data.trips", "-o", str(tmp_path / "job.yaml")])
    job = load_job(tmp_path / "job.yaml")
    assert (job.rows.reading.source.table, job.output.path) == ("shop.data.trips", "out/trips")
    assert (str(job.schema["fare"]), str(job.schema["city"])) == (
        "optional float",
        "optional string",
    )


@pytest.fixture(scope="module")
def view(client):
    client.query("CREATE VIEW shop.data.dear AS SELECT id, fare FROM shop.data.trips").result()
    client.create_dataset("scratch", exists_ok=True)
    return "shop.data.dear"


QUERY = "SELECT id, fare FROM shop.data.trips"


@pytest.mark.parametrize(
    "data",
    [
        ["bq://shop.data.dear"],
        ["bq://", "--source", f"query={QUERY}"],
        ["bq://shop.data.dear", "--source", "temp_dataset=shop.scratch"],
    ],
)
def test_init_bills_no_more_than_its_cap_unless_told_to(view, front, tmp_path, capsys, data):
    init = ["init", *data, "-o", str(job := tmp_path / "job.yaml")]
    front.scanned = 10 * 2**30 + 1
    assert main(init) and not job.exists()
    assert re.search(r"10,737,418,240 bytes.*source\.max_bytes_billed", capsys.readouterr().err)
    assert not main([*init, "--source", f"max_bytes_billed={front.scanned}"])
    job.unlink()
    front.scanned -= 1
    assert not main(init)
    assert "max_bytes_billed" not in job.read_text()


@pytest.mark.parametrize("dear", ["source", "lookup"])
def test_preview_has_the_same_cap_for_a_source_and_a_lookup(view, front, dear):
    tables = dict.fromkeys(["source", "lookup"], "shop.data.trips") | {dear: view}
    source = {"table": tables["source"]}
    lookup = {"table": tables["lookup"], "key": "id", "schema": {"fare": "optional float"}}
    job = {
        "source": source,
        "schema": {"id": "int"},
        "lookups": {"side": lookup},
        "features": {"fare": {"from": "side.fare", "ops": [{"fill_missing": 0}]}},
    }
    front.scanned = 10 * 2**30 + 1
    with pytest.raises(skewless.DataError, match=r"10,737,418,240 bytes.*max_bytes_billed"):
        skewless.preview(job)
    (source if dear == "source" else lookup)["max_bytes_billed"] = front.scanned
    assert len(skewless.preview(job, rows=5)) == 5


def test_a_run_has_only_the_cap_that_its_job_sets(view, front):
    front.scanned = 2**50
    assert len(read({"id": "int"}, table=view).columns["id"]) == 600
    with pytest.raises(skewless.DataError, match=r"1,000 bytes.*max_bytes_billed"):
        read({"id": "int"}, table=view, max_bytes_billed=1000)


def test_the_free_query_runs_where_the_data_is(view, front):
    front.location = "EU"
    for source in ({"table": view}, {"query": QUERY}):
        found({"id": "int"}, **source)
    assert front.queries[::2] == ["SELECT 1 AS one"] * 2
    assert [job["jobReference"].get("location") for job in front.jobs[::2]] == ["EU", "EU"]


def test_temporary_functions_come_before_the_table_in_temp_dataset(view, front):
    function = "CREATE TEMP FUNCTION twice(n INT64) AS (n * 2 + LENGTH(';') - 1); -- a;b\n"
    query = function + "SELECT twice(4) AS n;"
    assert read({"n": "int"}, query=query, temp_dataset="shop.scratch").columns == {"n": [8]}
    assert front.queries[0].startswith(function.partition(" --")[0])


def test_a_plan_that_ends_early_copies_no_more_of_its_stream(tmp_path):
    (file,), settings = found({"n": "int"}, table="shop.data.many")
    planner = Planner(settings, 100_000, LocalPath(str(tmp_path / "copy")))
    next(formats()["bigquery"].plan(file, planner))
    assert len(list(tmp_path.glob("*/*"))) == 1
