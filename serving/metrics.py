"""What a server counts, for Prometheus. No label holds anything that a caller sent."""

from prometheus_client import CollectorRegistry, Counter


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.log_written = self._counter("log_rows_written", "Rows in the request log")
        self.log_dropped = self._counter("log_rows_dropped", "Rows that the log lost", "cause")

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(name, text, labels, "skewless", registry=self.registry)
