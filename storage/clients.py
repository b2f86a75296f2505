"""One fsspec client per store and process, set up by the environment and by Beam's flags."""

import functools
import os
import threading
from collections.abc import Mapping
from typing import Any

from ..schemas.private_apis import ExactNames

_S3_ARGUMENTS = {
    "s3_access_key_id": "aws_access_key_id",
    "s3_secret_access_key": "aws_secret_access_key",
    "s3_session_token": "aws_session_token",
    "s3_endpoint_url": "endpoint_url",
    "s3_region_name": "region_name",
    "s3_api_version": "api_version",
    "s3_verify": "verify",
}
STORE_FLAGS = (*_S3_ARGUMENTS, "s3_disable_ssl", "impersonate_service_account")
_VARIABLES = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR_HOST")
# A cached listing would hide what other workers write.
_UNCACHED = {"use_listings_cache": False, "skip_instance_cache": True}

_lock = threading.Lock()
_this_thread = threading.local()
_latest_flags: frozenset[tuple[str, Any]] = frozenset()


def use_flags(flags: Mapping[str, Any]) -> None:
    """For this thread, and for those that set none. Paths hold no keys, as they are saved."""
    global _latest_flags
    _latest_flags = _this_thread.flags = frozenset(flags.items())


def use_beam_flags(given: Mapping[str, Any], shares_account: bool = False) -> dict[str, Any]:
    """Uses the stores' among Beam's parsed flags, and gives those that workers need.

    As in Beam, workers act as their own account, unless they run in the launcher.
    """
    use_flags(flags := {flag: given[flag] for flag in STORE_FLAGS if given.get(flag)})
    return {k: v for k, v in flags.items() if shares_account or k != "impersonate_service_account"}


def current_flags() -> dict[str, Any]:
    return dict(getattr(_this_thread, "flags", _latest_flags))


def client_for(scheme: str) -> Any:
    flags = frozenset(current_flags().items())
    # Not `items()`, which raises if another thread removes a variable meanwhile.
    variables = frozenset((key, os.getenv(key)) for key in os.environ if key.startswith(_VARIABLES))
    with _lock:
        return _client(scheme, flags, (variables, os.getpid()))


@functools.lru_cache(8)
def _client(scheme: str, flags: frozenset[tuple[str, Any]], environment: object) -> Any:
    """`environment` is only part of the cache's key: the libraries read it by themselves."""
    return _s3_client(dict(flags)) if scheme == "s3" else _gcs_client(dict(flags))


def _s3_client(flags: dict[str, Any]) -> Any:
    from s3fs import S3FileSystem

    arguments = {name: flags[flag] for flag, name in _S3_ARGUMENTS.items() if flag in flags}
    client = S3FileSystem(
        use_ssl=not flags.get("s3_disable_ssl"), client_kwargs=arguments, **_UNCACHED
    )
    client.connect()
    return client


def _gcs_client(flags: dict[str, Any]) -> Any:
    from gcsfs.core import GCSFileSystem

    class Gcs(ExactNames, GCSFileSystem):
        @property
        def on_google(self) -> bool:
            """Once it is signed in, this decides only whether deletes go in batches."""
            return hasattr(self, "credentials") or super().on_google

    return Gcs(token=impersonated(flags), **_UNCACHED)


def impersonated(flags: Mapping[str, Any]) -> Any:
    """Google's credentials for Beam's flag. None leaves it to a client to find the default ones."""
    if not (accounts := flags.get("impersonate_service_account")):
        return None
    import google.auth.impersonated_credentials

    *delegates, account = accounts.split(",")
    scopes = ["https://www.googleapis.com/auth/cloud-platform"]
    return google.auth.impersonated_credentials.Credentials(
        google.auth.default(scopes)[0], account, scopes, delegates
    )
