"""Google's clients for tables, queries and the Storage Read API; and their errors, explained."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlsplit

from ...schemas.errors import DataError, JobError, first_line_of, printable, quoted, shortened
from ...schemas.job import ReadSettings
from ...schemas.names import table_parts
from ...storage.object_store import current_flags, impersonated

API_VARIABLE = "BIGQUERY_EMULATOR_HOST"
STORAGE_VARIABLE = "BIGQUERY_STORAGE_EMULATOR_HOST"
LAUNCHER_PATIENCE, WORKER_PATIENCE = 20, 600
"""For how many seconds a server that doesn't answer is tried again. Google's default is hours."""
_EMULATOR_STORAGE_PORT = 9060
_EMULATOR_PROJECT = "emulator"
_SIGN_IN = (
    "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS, "
    "wherever the launcher and the workers run."
)
_RIGHTS = (
    "The launcher's account needs BigQuery Data Viewer on the data. In the project that pays, "
    "which billing_project sets, it needs BigQuery Job User for a query or a view, and it and the "
    "workers' account need BigQuery Read Session User."
)


@dataclass(frozen=True)
class Endpoints:
    """URLs, or None for Google's own. Credentials never go to one that starts with http://."""

    api: str | None
    storage: str | None

    @classmethod
    def from_environment(cls) -> Self:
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
        credentials = impersonated(current_flags())
        return storage.BigQueryReadClient(credentials=credentials, client_options=options)
    channel = grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)])
    transport = storage.BigQueryReadClient.get_transport_class("grpc")
    return storage.BigQueryReadClient(transport=transport(channel=channel))


def storage_retry(seconds: float) -> Any:
    from google.api_core import exceptions, retry

    passing = retry.if_exception_type(exceptions.ServiceUnavailable, exceptions.DeadlineExceeded)
    return retry.Retry(passing, timeout=seconds)


@contextlib.contextmanager
def bigquery_errors_explained(place: str, fix: str, is_query: bool = False) -> Iterator[None]:
    """`fix` is for a request that BigQuery finds wrong, or for something that it doesn't find."""
    import requests
    from google.api_core import exceptions as api
    from google.auth import exceptions as auth

    try:
        yield
    except auth.DefaultCredentialsError as error:
        cause = cause_of(error).partition(". To set up")[0]
        raise DataError(f"{place}: no Google credentials: {cause}. {_SIGN_IN}") from None
    except (auth.GoogleAuthError, api.Unauthorized) as error:
        raise DataError(
            f"{place}: can't sign in to Google: {cause_of(error)}. {_SIGN_IN}"
        ) from None
    except (api.RetryError, api.ServerError, requests.RequestException) as error:
        cause = cause_of(getattr(error, "cause", None) or error)
        raise DataError(
            f"{place}: BigQuery doesn't answer: {cause}. Check the network, and {API_VARIABLE} "
            f"and {STORAGE_VARIABLE} if you use them. Then run again."
        ) from None
    except api.GoogleAPICallError as error:
        reasons = reasons_of(error)
        if "responseTooLarge" in reasons:
            fix = "Set temp_dataset to a dataset that can hold the result for a day."
        elif isinstance(error, api.TooManyRequests) or "quotaExceeded" in reasons:
            fix = "Run again later, raise the quota, or name another billing_project."
        elif isinstance(error, api.Forbidden):
            fix = _RIGHTS
        kind = JobError if is_query and isinstance(error, api.BadRequest) else DataError
        raise kind(f"{place}: BigQuery says: {cause_of(error)}. {fix}") from None


def reasons_of(error: Any) -> set[str | None]:
    return {each.get("reason") for each in error.errors if isinstance(each, dict)}


def cause_of(error: Any) -> str:
    """Without the request's URL, which the client puts first."""
    own = [each.get("message") for each in getattr(error, "errors", ()) if isinstance(each, dict)]
    text = next(filter(None, own), None) or getattr(error, "message", None) or str(error)
    return printable(shortened(first_line_of(re.sub(r"^[A-Z]+ http\S+: ", "", text)), 400))
