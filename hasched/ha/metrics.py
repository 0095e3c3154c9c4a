"""A leader's Prometheus metrics."""

from collections import Counter

from prometheus_client import CollectorRegistry, Histogram

from hasched.proto.records_pb2 import Epoch

_BUCKETS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class ReplicaMetrics:
    """The counters are plain numbers, since each of prometheus_client's takes a lock."""

    def __init__(self) -> None:
        # Not the global registry, because several replicas can live in one process.
        self.registry = CollectorRegistry()
        self.commit_seconds = self.histogram(
            "hasched_commit_duration_seconds", "How long ZooKeeper took to store a step."
        )
        self.step_seconds = self.histogram(
            "hasched_step_duration_seconds", "How long a step of the scheduler took to decide."
        )
        self.takeovers: Counter[Epoch.Cause.ValueType] = Counter()
        self.snapshots = 0

    def histogram(self, name: str, meaning: str) -> Histogram:
        return Histogram(name, meaning, buckets=_BUCKETS_S, registry=self.registry)
