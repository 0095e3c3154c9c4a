"""What one replica counts as it goes. `/metrics` adds what can be read off its state."""

from collections import Counter
from collections.abc import Iterable

import prometheus_client
from prometheus_client import CollectorRegistry, Histogram

from hasched.proto.records_pb2 import Attempt, Epoch, Reason

_BUCKETS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    """Counts on the leader's path are plain numbers, since the library's each take a lock."""

    def __init__(self) -> None:
        # Its own, because several replicas can live in one process.
        self.registry = CollectorRegistry()
        self.commit_seconds = self._histogram(
            "hasched_commit_duration_seconds", "How long ZooKeeper took to store a step."
        )
        self.step_seconds = self._histogram(
            "hasched_step_duration_seconds", "How long a step of the scheduler took to decide."
        )
        self.request_seconds = self._histogram(
            "hasched_http_request_duration_seconds", "How long a request waited for its answer."
        )
        self.requests = prometheus_client.Counter(
            "hasched_http_requests", "HTTP requests.", ["method", "code"], registry=self.registry
        )
        self.takeovers: Counter[Epoch.Cause.ValueType] = Counter()
        self.endings: Counter[tuple[Attempt.State.ValueType, Reason.ValueType]] = Counter()
        self.offers = 0
        self.snapshots = 0
        self.event_streams = 0

    def count_endings(self, attempts: Iterable[Attempt]) -> None:
        self.endings.update([(attempt.state, attempt.reason) for attempt in attempts])

    def _histogram(self, name: str, meaning: str) -> Histogram:
        return Histogram(name, meaning, buckets=_BUCKETS_S, registry=self.registry)
