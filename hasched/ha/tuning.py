"""A replica's timeouts and compaction thresholds."""

from dataclasses import dataclass

# So long that no outage of the replicas makes Mesos kill the tasks.
FAILOVER_TIMEOUT_S = 100 * 365 * 24 * 3600.0


@dataclass(frozen=True)
class Tuning:
    takeover_after_s: float = 3.0  # how long the leader may go without a heartbeat
    # A leader with no subscription for this long hands over, if a standby reaches Mesos.
    mesos_timeout_s: float = 8.0
    compact_after_bytes: int = 4 * 1024 * 1024
    spare_entries: int = 128  # kept below a snapshot, for standbys that lag

    @property
    def heartbeat_interval_s(self) -> float:
        return min(0.25, self.takeover_after_s / 4)
