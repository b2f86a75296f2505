"""Google's two clients: one for tables and queries, and one for the Storage Read API."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from ...schemas.errors import JobError, quoted
from ...schemas.job import ReadSettings
from ...schemas.job_file.table_names import table_parts
from ...storage.clients import current_flags, impersonated

API_VARIABLE = "BIGQUERY_EMULATOR_HOST"
STORAGE_VARIABLE = "BIGQUERY_STORAGE_EMULATOR_HOST"
LAUNCHER_PATIENCE, WORKER_PATIENCE = 20, 600
"""For how many seconds a server that doesn't answer is tried again. Google's default is hours."""
_EMULATOR_STORAGE_PORT = 9060
_EMULATOR_PROJECT = "emulator"


@dataclass(frozen=True)
class Endpoints:
    """URLs, or None for Google's own. Credentials never go to one that starts with http://."""

    api: str | None
    storage: str | None

    @classmethod
    def from_environment(cls) -> Endpoints:
        api, storage = _url_in(API_VARIABLE), _url_in(STORAGE_VARIABLE)
        if _is_plain(api) and not storage:  # an emulator's tables are not to be sought at Google
            host = str(urlsplit(api).hostname)
            storage = f"http://{f'[{host}]' if ':' in host else host}:{_EMULATOR_STORAGE_PORT}"
        return cls(api, storage)


def _url_in(variable: str) -> str | None:
    if not (text := os.environ.get(variable)):
        return None
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url.geturl().rstrip("/")
    except ValueError:
        pass
    raise JobError(f"{variable} is {quoted(text)}. Set it to HOST:PORT, or to https://HOST.")


def _is_plain(url: str | None) -> bool:
    return url is not None and url.startswith("http://")


def api_client(endpoints: Endpoints, settings: ReadSettings) -> Any:
    """Its `project` is the one that is billed."""
    from google.auth.credentials import AnonymousCredentials
    from google.auth.exceptions import DefaultCredentialsError
    from google.cloud import bigquery

    source, options = settings.source, {"api_endpoint": endpoints.api}
    project, of_table = source.billing_project, source.table and table_parts(source.table)[0]
    if _is_plain(endpoints.api):
        project = project or os.environ.get("GOOGLE_CLOUD_PROJECT") or of_table or _EMULATOR_PROJECT
        return bigquery.Client(project, AnonymousCredentials(), client_options=options)
    credentials = impersonated(current_flags())
    try:
        return bigquery.Client(project, credentials, client_options=options)
    except (OSError, DefaultCredentialsError) as error:  # the environment names no project
        if of_table and not project:
            return bigquery.Client(of_table, credentials, client_options=options)
        if isinstance(error, DefaultCredentialsError):
            raise
        raise JobError(
            f"{settings.place}: no project is named to pay for the query. Add billing_project, "
            "or set GOOGLE_CLOUD_PROJECT."
        ) from None


def storage_client(endpoints: Endpoints) -> Any:
    """A context manager."""
    import grpc
    from google.cloud import bigquery_storage_v1 as storage

    address = urlsplit(endpoints.storage).netloc if endpoints.storage else None
    if not _is_plain(endpoints.storage):
        options = {"api_endpoint": address}
        return storage.BigQueryReadClient(
            credentials=impersonated(current_flags()), client_options=options
        )
    channel = grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)])
    transport = storage.BigQueryReadClient.get_transport_class("grpc")
    return storage.BigQueryReadClient(transport=transport(channel=channel))


def storage_retry(seconds: float) -> Any:
    from google.api_core import exceptions, retry

    passing = retry.if_exception_type(exceptions.ServiceUnavailable, exceptions.DeadlineExceeded)
    return retry.Retry(passing, timeout=seconds)
