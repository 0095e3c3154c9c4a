"""What the scheduler's latest decisions have left waiting, and why. `hasched why` prints these."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from hasched.proto.records_pb2 import Cluster
from hasched.scheduler.model.resources import Requirements
from hasched.spec.job import Job as Spec

# A rank that has been queued for this long is taken to have no room.
NO_ROOM_AFTER_S = 10.0


class Delay(NamedTuple):
    """Why placement last passed over room that a job could have used."""

    reason: Literal["spread", "failures", "attributes", "reserving", "withheld"]
    until: float


class GangClaim(NamedTuple):
    """Agents that are kept for a gang: see `placement/gang_claims.py`."""

    job: str
    priority: int
    agents: frozenset[str] = frozenset()

    def excludes(self, spec: Spec) -> bool:
        return spec.kind == "batch" and spec.priority <= self.priority


class RolloutLimit(NamedTuple):
    """The disruption budget that a service's latest review left, with tasks still to replace."""

    floor: int
    served: int
    without_room: int


class RoomSearch(NamedTuple):
    """A service's tasks that may be stopped once there is room for their replacements."""

    versions: dict[str, int]  # of the replacements, by the old task's ID, in order
    most: int  # how many of them the budget allows


class FoundRoom(NamedTuple):
    agent_id: str
    host: str
    required: Requirements  # what is kept from other jobs there
    until: float


class Waiting:
    """The read-only side of the `LaunchQueue`. Each mapping is by job."""

    claim: GangClaim | None
    delays: Mapping[str, Delay]
    rollout_limits: Mapping[str, RolloutLimit]
    searches: Mapping[str, RoomSearch]
    found_room: Mapping[str, Mapping[str, FoundRoom]]  # then by the old task's ID
    queued_since: Mapping[str, Mapping[int, float]]  # then by rank; only for services


def why_nothing_launches(cluster: Cluster) -> Literal["paused", "stray"] | None:
    """After a restore, any rank may have a stray that Mesos has yet to report."""
    return "paused" if cluster.paused else "stray" if cluster.expects_strays else None
