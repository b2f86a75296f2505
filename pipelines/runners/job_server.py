"""For runners behind a job server, such as Prism and Flink: clear errors, and no stray output."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping
from typing import Any

import grpc
from apache_beam.runners.worker import sdk_worker

from ...schemas.errors import JobError, SkewlessError

NO_DEADLINE = f"--job_server_timeout={365 * 24 * 3600}"
"""Beam's wait for a server is also its deadline for a job on Prism, of 5 minutes by default."""


def check(given: Mapping[str, Any]) -> None:
    """`given` is Beam's parsed flags. This does the waiting that NO_DEADLINE takes from Beam."""
    location, endpoint = given["prism_location"], given["job_endpoint"]
    if location and "://" not in location and not os.path.exists(location):
        raise JobError(f"--prism_location={location}: there is no such file. Check the path.")
    if not endpoint or endpoint == "embed":
        return
    with grpc.insecure_channel(endpoint) as channel:
        try:
            grpc.channel_ready_future(channel).result(given["job_server_timeout"])
        except grpc.FutureTimeoutError:
            raise JobError(
                f"--job_endpoint={endpoint}: no job server answers there. Start it, or check the "
                "host and the port."
            ) from None


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    """Around one pipeline."""
    logging.getLogger("apache_beam.utils.subprocess_server").addFilter(_is_not_a_farewell)
    # A worker in this process, as Prism's is, prints each traceback that it also logs.
    sdk_worker.print = lambda *_, **__: None
    try:
        yield
    except grpc.RpcError as error:
        raise SkewlessError(
            f"The job server failed: {error.details()}. See its log, and run the job again."
        ) from error
    finally:
        vars(sdk_worker).pop("print", None)


def _is_not_a_farewell(record: logging.LogRecord) -> bool:
    """Beam warns as it stops its own server, after the run's last line."""
    return not str(record.msg).startswith("Really destroying service")
