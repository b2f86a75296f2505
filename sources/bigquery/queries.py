"""Runs a query, once, into a table that the Storage Read API can read and that expires."""

from __future__ import annotations

import contextlib
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from ...schemas.errors import JobError
from ...schemas.job import ReadSettings
from .connection import LAUNCHER_PATIENCE

_LIFETIME = timedelta(days=1)
_TEXT = re.compile(r"""(?s)('{3}|"{3}|['"`])(?:\\.|[^\\])*?\1|/\*.*?\*/|(?:--|#)[^\n]*""")
"""Strings, quoted names and comments."""
_FUNCTION = re.compile(r"(?i)\s*CREATE\s+(OR\s+REPLACE\s+)?TEMP(ORARY)?\s+FUNCTION\b")


def select(columns: Iterable[str], table: str) -> str:
    return f"SELECT {', '.join(map(_identifier, columns))} FROM {_identifier(table)}"


def _identifier(name: str) -> str:
    return "`" + re.sub(r"[`\\]", r"\\\g<0>", name) + "`"


def is_ordered(query: str) -> bool:
    """Whether it has an ORDER BY of its own, beside those of its windows and subqueries."""
    *before, last = re.split(r"(?i)\bORDER\s+BY\b", _TEXT.sub(" ", query))
    return bool(before) and last.count(")") <= last.count("(")


def check_only_reads(client: Any, query: str, place: str) -> None:
    """By a dry run, which is free. A script isn't sent at all, as an emulator would run it."""
    from google.cloud import bigquery

    statements = [each for each in _TEXT.sub(" ", query).split(";") if each.strip()]
    if not all(map(_FUNCTION.match, statements[:-1])):
        raise JobError(f"{place}: the query has several statements. Give one SELECT statement.")
    retry = bigquery.DEFAULT_RETRY.with_timeout(LAUNCHER_PATIENCE)
    job = client.query(query, bigquery.QueryJobConfig(dry_run=True), retry=retry, job_retry=None)
    if job.statement_type not in (None, "SELECT"):
        raise JobError(
            f"{place}: BigQuery takes the query for {job.statement_type}, so it was not run. "
            "Give one SELECT statement."
        )


@contextlib.contextmanager
def result_of(
    client: Any, query: str, settings: ReadSettings, open_session: Callable[[Any], object]
) -> Iterator[Any]:
    """The table of its rows. Make the read session inside the block."""
    if dataset := settings.source.temp_dataset:
        yield _stored(client, query, dataset if "." in dataset else f"{client.project}.{dataset}")
    elif _serves_own_results(client, open_session):
        yield _run(client, query)
    else:  # an emulator, whose sessions hold their own copy of the rows
        dataset = f"{client.project}.{_new_name()}"
        client.create_dataset(dataset)
        try:
            yield _stored(client, query, dataset)
        finally:
            client.delete_dataset(dataset, delete_contents=True)


def _serves_own_results(client: Any, open_session: Callable[[Any], object]) -> bool:
    """A free query tells. It also shows that a right is lacking before a costly one has run."""
    from google.api_core.exceptions import NotFound

    table = _run(client, "SELECT 1 AS one")
    try:
        open_session(table)
    except NotFound:
        return False
    return True


def _stored(client: Any, query: str, dataset: str) -> Any:
    """One statement makes the table and sets its end, so no crash can leave it for good."""
    end = (datetime.now(UTC) + _LIFETIME).isoformat(" ", "seconds")
    name = f"{dataset}.{_new_name()}"
    options = f"OPTIONS (expiration_timestamp = TIMESTAMP '{end}')"
    client.query(f"CREATE TABLE {_identifier(name)} {options} AS\n{query}").result()
    return client.get_table(name)


def _run(client: Any, query: str) -> Any:
    job = client.query(query)
    job.result(max_results=0)
    return client.get_table(job.destination)


def _new_name() -> str:
    return f"skewless_{uuid.uuid4().hex}"
