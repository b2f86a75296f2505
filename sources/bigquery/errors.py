"""The errors of Google's clients, each with its fix."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from ...schemas.errors import DataError, JobError, first_line_of, printable, shortened
from .connection import API_VARIABLE, STORAGE_VARIABLE

_SIGN_IN = (
    "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS, "
    "wherever the launcher and the workers run."
)
_RIGHTS = (
    "The launcher's account needs BigQuery Data Viewer on the data. In the project that pays, "
    "which billing_project sets, it needs BigQuery Job User for a query or a view, and it and the "
    "workers' account need BigQuery Read Session User."
)


@contextlib.contextmanager
def bigquery_errors_explained(place: str, fix: str, is_query: bool = False) -> Iterator[None]:
    """`fix` is for a request that BigQuery finds wrong, or for something that it doesn't find."""
    import requests
    from google.api_core import exceptions as api
    from google.auth import exceptions as auth

    try:
        yield
    except auth.DefaultCredentialsError as error:
        cause = _cause(error).partition(". To set up")[0]
        raise DataError(f"{place}: no Google credentials: {cause}. {_SIGN_IN}") from None
    except (auth.GoogleAuthError, api.Unauthorized) as error:
        raise DataError(f"{place}: can't sign in to Google: {_cause(error)}. {_SIGN_IN}") from None
    except (api.RetryError, api.ServerError, requests.RequestException) as error:
        cause = _cause(getattr(error, "cause", None) or error)
        raise DataError(
            f"{place}: BigQuery doesn't answer: {cause}. Check the network, and {API_VARIABLE} "
            f"and {STORAGE_VARIABLE} if you use them. Then run again."
        ) from None
    except api.GoogleAPICallError as error:
        reasons = {each.get("reason") for each in error.errors if isinstance(each, dict)}
        if "responseTooLarge" in reasons:
            fix = "Set temp_dataset to a dataset that can hold the result for a day."
        elif isinstance(error, api.TooManyRequests) or "quotaExceeded" in reasons:
            fix = "Run again later, raise the quota, or name another billing_project."
        elif isinstance(error, api.Forbidden):
            fix = _RIGHTS
        kind = JobError if is_query and isinstance(error, api.BadRequest) else DataError
        raise kind(f"{place}: BigQuery says: {_cause(error)}. {fix}") from None


def _cause(error: Any) -> str:
    """Without the request's URL, which the client puts first."""
    own = [each.get("message") for each in getattr(error, "errors", ()) if isinstance(each, dict)]
    text = next(filter(None, own), None) or getattr(error, "message", None) or str(error)
    return printable(shortened(first_line_of(re.sub(r"^[A-Z]+ http\S+: ", "", text)), 400))
