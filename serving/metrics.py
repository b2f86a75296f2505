"""What a server counts, for Prometheus. No label holds anything that a caller sent."""

import os
from collections.abc import Mapping

import numpy as np
import prometheus_client
import pyarrow as pa
import pyarrow.compute as pc
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.multiprocess import MultiProcessCollector

from ..runtime.description import Description
from ..schemas.value_type import ValueType

EXPOSITION_TYPE = "text/plain; version=0.0.4"
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
"""With this variable set, the client keeps each process's counts there, and gives their sum."""
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_PREFIX = "skewless"


class Metrics:
    def __init__(self) -> None:
        prometheus_client.disable_created_metrics()  # which would double the series
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        if SHARED_FOLDER in os.environ:
            self.registry = CollectorRegistry()
            MultiProcessCollector(self.registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, _PREFIX, registry=registry)

        self._requests = counter("requests", "Requests for predictions")
        self._errors = counter("errors", "Those that failed, by their HTTP status", "code")
        self._seconds = Histogram(
            "request_seconds", "Their latency", (), _PREFIX, registry=registry, buckets=_SECONDS
        )
        self._rows = counter("rows", "Rows that were answered")
        self._missing = counter("missing_values", "Missing values in those rows", "column")
        self._looked_up = counter("vocabulary_values", "Values that a vocabulary got", "feature")
        self._unseen = counter("unseen_values", "Those that it has no token for", "feature")
        self._version = Gauge(
            "model_version",
            "The version in service",
            (),
            _PREFIX,
            registry=registry,
            multiprocess_mode="mostrecent",
        )
        self.failed_loads = counter("failed_loads", "Versions that were passed over")
        self.log_written = counter("log_rows_written", "Rows written to the request log")
        self.log_dropped = counter("log_rows_dropped", "Rows that the log lost", "cause")
        # A rate misses the first increase of a series that didn't start at 0.
        for code in (400, 404, 408, 413, 500, 503):
            self._errors.labels(code)
        for cause in ("queue_full", "write_failed", "too_large"):
            self.log_dropped.labels(cause)

    def declare(self, about: Description) -> None:
        """Starts this export's series."""
        for name in about.inputs:
            self._missing.labels(name)
        for name in about.vocabularies:
            self._looked_up.labels(name)
            self._unseen.labels(name)

    def count_request(self, status: int, seconds: float) -> None:
        self._requests.inc()
        self._seconds.observe(seconds)
        if status != 200:
            self._errors.labels(status).inc()

    def count_rows(
        self, about: Description, rows: int, columns: Mapping[str, pa.Array], tallies: np.ndarray
    ) -> None:
        """`tallies` is the sum of the rows' TALLIES."""
        self._rows.inc(rows)
        for name in about.inputs:
            if name in columns and (count := _missing(columns[name], about.columns[name].kind)):
                self._missing.labels(name).inc(count)
        for name, (values, unseen) in zip(about.vocabularies, tallies.tolist(), strict=True):
            self._looked_up.labels(name).inc(values)
            if unseen:
                self._unseen.labels(name).inc(unseen)

    def exposition(self, version: str) -> bytes:
        self._version.set(int(version))
        return prometheus_client.generate_latest(self.registry)


def _missing(column: pa.Array, kind: ValueType) -> int:
    """A missing list is an empty one."""
    if kind.of_events:
        return column.flatten().null_count
    if kind.depth:
        return len(column) - int(np.count_nonzero(pc.list_value_length(column).fill_null(0)))
    return column.null_count
