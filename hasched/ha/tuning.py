"""The timeouts and sizes that shape a replica's behaviour."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    takeover_after_s: float = 3.0
    # A leader with no subscription for this long hands over, if a standby reaches Mesos.
    mesos_timeout_s: float = 8.0
    compact_after_bytes: int = 4 * 1024 * 1024
    spare_entries: int = 128

    @property
    def heartbeat_interval_s(self) -> float:
        return min(0.25, self.takeover_after_s / 4)
