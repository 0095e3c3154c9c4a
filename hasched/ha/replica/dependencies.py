"""Everything outside itself that a replica uses, and the settings that shape its behaviour."""

from collections.abc import AsyncGenerator, Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from pydantic import BaseModel
from structlog.typing import FilteringBoundLogger

from hasched.ha.log.layout import Store
from hasched.ha.mesos.interface import Masters
from hasched.proto.store_pb2 import Candidate
from hasched.scheduler.mesos.outgoing import Framework
from hasched.scheduler.model.limits import Limits


class PeerStatus(BaseModel):
    """What a replica keeps telling each of the others."""

    start_id: str
    lag: int = 0
    reaches_mesos: bool = False  # found out only while the leader has no subscription
    cut_off: bool = False  # from ZooKeeper, so that `lag` is unknown


class Peers(Protocol):
    def attend(self, peer: Candidate) -> AsyncGenerator[PeerStatus]:
        """Holds one connection to `peer`'s URL, and ends when that fails or is closed."""


@dataclass(frozen=True)
class Tuning:
    takeover_after_s: float = 3.0
    # A leader with no subscription for this long hands over, if a standby reaches Mesos.
    mesos_timeout_s: float = 8.0
    compact_after_bytes: int = 4 * 1024 * 1024
    spare_entries: int = 128
    limits: Limits = field(default_factory=Limits)

    @property
    def heartbeat_interval_s(self) -> float:
        return min(0.25, self.takeover_after_s / 4)


@dataclass(frozen=True)
class Dependencies:
    me: Candidate
    store: Store
    masters: Masters
    peers: Peers
    framework: Framework
    tuning: Tuning
    wall_clock: Callable[[], float]
    logger: FilteringBoundLogger
    # The usable secrets, by name. It may change at any await, and must answer from memory.
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
