"""A Dask cluster: its flags, the connection, and the checks before a job starts on it."""

from __future__ import annotations

import contextlib
import glob
import importlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any

from ...schemas.errors import JobError, SkewlessError, first_line_of
from ...storage.disk import LocalPath
from ...storage.location import Location
from . import installation

if TYPE_CHECKING:
    from distributed import Client

    from .dask_runner import DaskRunner

FLAGS = {
    "dask_client_address": "address",
    "dask_scheduler_file": "scheduler_file",
    "dask_connection_timeout": "timeout",
    "dask_connection_limit": "connection_limit",
    "dask_client_name": "name",
    "dask_npartitions": "npartitions",
}
"""Each with the name under which Beam parses it."""
_INSTALLING_FLAGS = ("setup_file", "requirements_file", "extra_packages", "sdk_container_image")
_SECONDS = 30


def import_dask() -> None:
    """Beam knows the flags only after this."""
    try:
        importlib.import_module("distributed")
        importlib.import_module("apache_beam.runners.dask.dask_runner")
    except ImportError as error:
        raise JobError(
            f"DaskRunner needs Dask: {first_line_of(error)}. "
            'In skewless\'s folder, run: pip install ".[dask]"'
        ) from None


class DaskCluster:
    def __init__(self, given: Mapping[str, Any]) -> None:
        """`given` is Beam's parsed flags."""
        _check_flags(given)
        self._partitions = given["npartitions"]
        self._seconds = given["timeout"] or _SECONDS
        self._file = given["scheduler_file"]
        self._place = (
            f"--dask_scheduler_file={self._file}"
            if self._file
            else f"--dask_client_address={given['address']}"
        )
        names = ("address", "scheduler_file", "connection_limit", "name")
        self._settings = {name: given[name] for name in names}

    def check_installations(self) -> None:
        """Dask installs nothing. Its scheduler unpickles the pipeline too."""
        module = installation.__name__

        def describe() -> dict[str, str] | str:  # as an inner function, it travels by value
            try:
                return importlib.import_module(module).describe()
            except ImportError as error:
                return str(error)

        with self._connected() as client:
            found = {"Dask's scheduler": client.run_on_scheduler(describe)}
            found |= _on_workers(client, describe)
        for name, theirs in found.items():
            if problem := installation.difference(theirs):
                raise JobError(
                    f"{name} {problem}. Install the launcher's skewless and libraries on the "
                    "scheduler and on every worker, and restart them."
                )

    def check_sees(self, places: Iterable[Location]) -> None:
        """That every worker has the local files and folders that the launcher has."""
        paths = [_before_pattern(place.path) for place in places if isinstance(place, LocalPath)]
        if not (paths := list(filter(os.path.exists, paths))):
            return
        with self._connected() as client:
            unseen = _on_workers(client, lambda: [p for p in paths if not os.path.exists(p)])
        for name, missing in unseen.items():
            if missing:
                raise JobError(
                    f"{missing[0]}: a local path, which {name} can't see. Put the data and the "
                    "output on gs:// or s3://, or on a volume that is mounted at the same path "
                    "everywhere."
                )

    @contextlib.contextmanager
    def runner(self) -> Iterator[DaskRunner]:
        """Leaving the block, also by Ctrl-C, cancels the tasks that have yet to start."""
        from .dask_runner import DaskRunner

        with self._connected() as client:
            yield DaskRunner(client, self._partitions)

    @contextlib.contextmanager
    def _connected(self) -> Iterator[Client]:
        from distributed import Client
        from distributed.comm import CommClosedError

        try:
            client = Client(**self._settings, timeout=self._seconds, set_as_default=False)
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise JobError(
                f"{self._place}: no Dask scheduler answers there ({first_line_of(error)}). "
                "Give the address that `dask scheduler` prints, as in tcp://HOST:8786."
            ) from error
        with contextlib.closing(client):
            try:
                client.wait_for_workers(1, self._seconds)
            except TimeoutError:
                raise JobError(
                    f"{self._place}: the scheduler has had no workers for {self._seconds} s. "
                    "Start some with `dask worker`, or raise --dask_connection_timeout."
                ) from None
            try:
                yield client
            except (CancelledError, CommClosedError) as error:
                raise SkewlessError(
                    f"{self._place}: the scheduler stopped, or dropped the job. "
                    "See its log, and run the job again."
                ) from error


def _on_workers(client: Client, function: Callable[[], Any]) -> dict[str, Any]:
    """A worker that has just died is left out, as it gets no task."""
    answers = client.run(function, on_error="return")
    return {
        f"Dask's worker at {address}": answer
        for address, answer in sorted(answers.items())
        if not isinstance(answer, OSError)
    }


def _before_pattern(path: str) -> str:
    while glob.has_magic(path) and not os.path.exists(path):
        path = os.path.dirname(path)
    return path


def _check_flags(given: Mapping[str, Any]) -> None:
    if bool(given["address"]) == bool(given["scheduler_file"]):
        raise JobError(
            "DaskRunner needs either --dask_client_address=tcp://HOST:8786 or "
            "--dask_scheduler_file. To use this machine alone, leave out --runner."
        )
    if given["scheduler_file"] and not os.path.isfile(given["scheduler_file"]):
        raise JobError(
            f"--dask_scheduler_file={given['scheduler_file']}: there is no such file. "
            "Start the scheduler first, or check the path."
        )
    for flag in ("dask_connection_timeout", "dask_connection_limit", "dask_npartitions"):
        value = given[FLAGS[flag]]
        if value is not None and not (isinstance(value, int) and value > 0):
            raise JobError(f"--{flag} must be a whole number of 1 or more.")
    if given["partition_size"] is not None:
        raise JobError(
            "--dask_partition_size can't be used, as the number of tasks is not known at the "
            "start. Use --dask_npartitions."
        )
    for flag in _INSTALLING_FLAGS:
        if given[flag]:
            raise JobError(
                f"--{flag}: Dask installs nothing on its workers. Install it there yourself, "
                "and leave out the flag."
            )
