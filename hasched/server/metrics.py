"""What `hasched serve` counts as it goes. `/metrics` adds what can be read off its state."""

from collections import Counter

import prometheus_client

from hasched.ha.metrics import ReplicaMetrics
from hasched.proto.records_pb2 import Attempt, Reason


class Metrics(ReplicaMetrics):
    def __init__(self) -> None:
        super().__init__()
        self.request_seconds = self.histogram(
            "hasched_http_request_duration_seconds", "How long a request waited for its answer."
        )
        self.requests = prometheus_client.Counter(
            "hasched_http_requests", "HTTP requests.", ["method", "code"], registry=self.registry
        )
        self.endings: Counter[tuple[Attempt.State.ValueType, Reason.ValueType]] = Counter()
        self.offers = 0
        self.event_streams = 0
        # Those of tokens that are not cluster-wide, by the token's namespaces.
        self.event_streams_of: Counter[frozenset[str]] = Counter()
