"""What `hasched serve` counts as it goes. `/metrics` adds what can be read off its state."""

from collections import Counter

import prometheus_client

from hasched.ha.metrics import ReplicaMetrics
from hasched.proto.records_pb2 import Attempt, Reason
from hasched.scheduler.model.effects import Effects
from hasched.spec.names import namespace_of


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
        self.preemptions: Counter[str] = Counter()  # by the victim's namespace
        self.lapsed_claims: Counter[str] = Counter()  # by namespace
        self.offers = 0
        self.event_streams = 0
        # Those of tokens that are not cluster-wide, by the token's namespaces.
        self.event_streams_of: Counter[frozenset[str]] = Counter()

    def count_step(self, committed: Effects) -> None:
        self.endings.update([(attempt.state, attempt.reason) for attempt in committed.ended])
        self.preemptions.update([namespace_of(a.job) for a in committed.ended if a.preempted_by])
        for note in committed.notes:
            if note.what == "claim lapsed":
                self.lapsed_claims[namespace_of(str(note.details["job"]))] += 1
