"""What needs no server of a job that reads BigQuery. The rest is in tests/runners."""

import subprocess
import sys

import pytest

from skewless import JobError
from skewless.pipelines.jobs import load_job
from skewless.pipelines.new_source import source_section
from skewless.schemas.names import table_parts
from skewless.sources.bigquery import reader
from skewless.sources.bigquery.clients import Endpoints
from support import Read

JOB = {"schema": {"x": "int"}, "features": {"x": []}}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("table: data.trips", '"data.trips" is not a table\'s name. Write it as PROJECT.DATASET'),
        ("table: 'p.d.t` WHERE x > 0'", "is not a table's name"),
        ("table: p.d.t/../u", "is not a table's name"),
        ("table: ''", "is not a table's name"),
        ("table: p.d.events_*", "For a wildcard, a partition or an earlier time, give a query"),
        ("query: ' '", "the query is empty"),
        ("table: p.d.t, query: SELECT 1", "table and query exclude each other"),
        ("table: p.d.t, path: a.csv", "path and table exclude each other"),
        ("format: bigquery, path: a.csv", "reads no files. Give table or query in place of path"),
        ("format: csv, query: SELECT 1", "csv takes no query. Give path, or format: bigquery"),
        ("table: p.d.t, billing_project: a/b", '"a/b" is not a project\'s id'),
        ("table: p.d.t, temp_dataset: p.d.t", '"p.d.t" is not a dataset\'s name'),
    ],
)
def test_a_mistake_in_a_source_or_a_lookup_has_its_line(tmp_path, source, message):
    lookup = f"lookups: {{side: {{{source}, key: x, schema: {{y: int}}}}}}"
    for line in (f"source: {{{source}}}", lookup):
        (tmp_path / "job.yaml").write_text(f"schema: {{x: int}}\n{line}\nfeatures: {{x: []}}")
        with pytest.raises(JobError, match=f"job.yaml:2: .*{message}"):
            load_job(tmp_path / "job.yaml")


def test_splits_files_and_a_missing_table_are_refused():
    with pytest.raises(JobError, match=r"splits\.files can't divide a table"):
        load_job(JOB | {"source": {"table": "p.d.t"}, "splits": {"files": {"train": "a.csv"}}})
    with pytest.raises(JobError, match=r"Add source\.table or source\.query"):
        Read([], {"x": "int"}, format="bigquery")


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("my-shop.data.trips", ("my-shop", "data", "trips")),
        ("`my-shop:data.trips 2025-01`", ("my-shop", "data", "trips 2025-01")),
        ("example.com:shop.data.ग्राहक", ("example.com:shop", "data", "ग्राहक")),
    ],
)
def test_a_name_is_taken_as_googles_tools_write_it(name, parts):
    assert table_parts(name) == parts


def test_a_name_stays_a_name_in_a_query():
    assert reader.select(["a b", "c`, d\\"], "p.d.t") == r"SELECT `a b`, `c\`, d\\` FROM `p.d.t`"


@pytest.mark.parametrize(
    ("query", "is_ordered"),
    [
        ("select x from t order\n by abs(x) limit 5", True),
        ("SELECT RANK() OVER (ORDER BY x) FROM t ORDER BY y = ')' -- :)", True),
        ("SELECT x FROM (SELECT x FROM t ORDER BY abs(x) LIMIT 5)", False),
        ("SELECT '''it's ORDER BY''' /* ORDER BY x */ FROM t", False),
    ],
)
def test_only_the_outermost_order_counts(query, is_ordered):
    assert reader.is_ordered(query) == is_ordered


def test_new_data_takes_the_place_of_the_fitted_query():
    fitted = {"format": "bigquery", "query": "SELECT 1", "billing_project": "p"}
    assert source_section(fitted, ["a.csv"], {}) == {"billing_project": "p", "path": ["a.csv"]}
    of_table = {"format": "bigquery", "table": "p.d.t"}
    assert source_section({"path": "a.csv"}, ["bq://p.d.t"], {}) == of_table
    with pytest.raises(JobError, match="names one table"):
        source_section(fitted, ["bq://p.d.t", "a.csv"], {})


@pytest.mark.parametrize(
    ("api", "storage", "expected"),
    [
        ("", "", (None, None)),
        ("localhost:9050", "", ("http://localhost:9050", "http://localhost:9060")),
        ("http://[::1]:1/", "[::1]:2", ("http://[::1]:1", "http://[::1]:2")),
        ("https://localhost", "", ("https://localhost", None)),
    ],
)
def test_endpoints_come_from_the_environment(monkeypatch, api, storage, expected):
    monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", api)
    monkeypatch.setenv("BIGQUERY_STORAGE_EMULATOR_HOST", storage)
    assert Endpoints.from_environment() == Endpoints(*expected)


def test_an_endpoint_that_is_no_address_is_refused(monkeypatch):
    monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", "localhost:port")
    with pytest.raises(JobError, match='BIGQUERY_EMULATOR_HOST is "localhost:port"'):
        Endpoints.from_environment()


def test_checking_a_job_imports_no_client(tmp_path):
    code = (
        "import sys; from skewless.pipelines.jobs import load_job; "
        f"load_job({JOB | {'source': {'table': 'p.d.t'}}}); "
        "assert not [m for m in sys.modules if m.startswith(('google.cloud.bigq', 'grpc'))]"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)
