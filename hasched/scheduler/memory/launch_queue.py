"""The queue of ranks that wait for an offer, and the REVIVE and SUPPRESS calls that follow.

It also keeps the reasons for which the latest decisions left work waiting, which `why` prints.
"""

import math
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from hasched.proto.records_pb2 import Cluster, Run
from hasched.scheduler.memory.role_requests import RoleRequests
from hasched.scheduler.model import effects
from hasched.scheduler.model.effects import Revive, Suppress
from hasched.scheduler.model.groups import add, counted_attributes
from hasched.scheduler.model.resources import Requirements
from hasched.scheduler.model.state import Records
from hasched.scheduler.model.task_ids import RankId
from hasched.scheduler.model.usage import Amounts, cost_of
from hasched.spec.job import Job as Spec
from hasched.spec.names import namespace_of

MIN_REVIVE_GAP_S = 0.02
# A REVIVE clears every filter, so the gap also grows with the offers that the last one wasted.
GAP_PER_DECLINE_S = 0.0005
# A REVIVE can be lost, so it is repeated, ever more slowly, for as long as anything waits.
FIRST_REPEAT_S = 1.0
LAST_REPEAT_S = 60.0
# Ending a SUPPRESS takes a REVIVE, which brings an offer from every agent. So a role stays
# unsuppressed through short gaps in demand, and gets freed resources in Mesos's own rounds.
SUPPRESS_AFTER_S = 2.0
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
        """Priorities of different namespaces cannot be compared."""
        is_higher = spec.priority > self.priority and spec.namespace == namespace_of(self.job)
        return spec.kind == "batch" and not is_higher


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


# Why the preemptor last evicted nothing for waiting ranks.
NoEviction = Literal["no_right", "would_not_fit", "evicted_enough"]


class Waiting(ABC):
    """The read-only side of the `LaunchQueue`. Each mapping is by job."""

    claim: GangClaim | None
    delays: Mapping[str, Delay]
    rollout_limits: Mapping[str, RolloutLimit]
    searches: Mapping[str, RoomSearch]
    found_room: Mapping[str, Mapping[str, FoundRoom]]  # then by the old task's ID
    queued_since: Mapping[str, Mapping[int, float]]  # then by rank; only for services
    no_evictions: Mapping[tuple[str, int, int], NoEviction]  # by job, run and version

    @abstractmethod
    def in_turn(self) -> list["RankQueue"]: ...

    @abstractmethod
    def find(self, job: str, run: int, version: int) -> "RankQueue | None": ...


def why_nothing_launches(cluster: Cluster) -> Literal["paused", "stray"] | None:
    """After a restore, any rank may have a stray that Mesos has yet to report."""
    return "paused" if cluster.paused else "stray" if cluster.expects_strays else None


@dataclass(eq=False, slots=True)
class RankQueue:
    """The ranks of one run that are ready to launch one version. A gang's queue lists none."""

    job: str
    run: int
    version: int
    spec: Spec
    role: str
    since: float
    cost: Amounts  # of one task
    # Queues with the same shape fit the same offers. None if it has rules of its own.
    shape: object
    ranks: OrderedDict[int, None] = field(default_factory=OrderedDict)
    # By the reason: since when its ranks have passed over offers, in the hope of better ones.
    waits_since: dict[str, float] = field(default_factory=dict)


class LaunchQueue(Waiting):
    def __init__(self, state: Records, roles: Sequence[str]) -> None:
        self._state = state
        self._roles = roles
        self.claim = None
        self.delays: dict[str, Delay] = {}
        self.rollout_limits: dict[str, RolloutLimit] = {}
        self.searches: dict[str, RoomSearch] = {}
        self.found_room: dict[str, dict[str, FoundRoom]] = {}
        self.queued_since: dict[str, dict[int, float]] = {}
        self.no_evictions = {}
        self.gangs: dict[RankQueue, None] = {}
        self.additions = 0
        self.batch_queues = 0
        self.queues_that_count_attributes = 0
        # By job, then run and version. A job that has been served moves to the back.
        self._queues: OrderedDict[str, dict[tuple[int, int], RankQueue]] = OrderedDict()
        self._queue_of: dict[tuple[str, int, int], RankQueue] = {}
        self._queues_per_role: dict[str, int] = {}
        # The role of each volume, executor or search for room that needs to see offers.
        self._offer_requests: dict[str, str] = {}
        # A rank's review withdraws it and adds it again, which must not restart a wait.
        self._just_removed: dict[tuple[str, int, int], RankQueue] = {}
        self._revive_by = math.inf
        self.stream_changed()

    @property
    def wants_launches(self) -> bool:
        return bool(self._queues) and not why_nothing_launches(self._state.cluster)

    @property
    def wants_offers(self) -> bool:
        return self.wants_launches or bool(self._offer_requests)

    @property
    def next_deadline(self) -> float:
        return min(self._revive_at, *self._suppress_at.values(), self.role_requests.until)

    def in_turn(self) -> list[RankQueue]:
        """The queues in the order in which they are served."""

        def precedence(queue: RankQueue) -> tuple[bool, int, bool, bool]:
            # A service that stopped a task because there was room for the next gets that room.
            # Among equal priorities, the hardest to place go first.
            spec = queue.spec
            return queue.job not in self.found_room, -spec.priority, not spec.volumes, not spec.gang

        queues = (job[key] for job in self._queues.values() for key in sorted(job))
        return sorted(queues, key=precedence) if self.wants_launches else []

    def find(self, job: str, run: int, version: int) -> RankQueue | None:
        return self._queues.get(job, {}).get((run, version))

    def add(self, rank: RankId, version: int, now: float) -> None:
        self.withdraw(rank)
        queue = self._queue_of[rank] = self._queue(rank.job, rank.run, version, now)
        queue.ranks[rank.rank] = None
        self.additions += 1
        # More ranks of a kind that is already waiting fit no better, unless they have volumes.
        self._should_revive |= bool(queue.spec.volumes)

    def add_gang(self, run: Run, now: float) -> None:
        self.gangs[self._queue(run.job, run.number, run.version, now)] = None

    def withdraw(self, rank: tuple[str, int, int]) -> None:
        if queue := self._queue_of.pop(rank, None):
            del queue.ranks[rank[2]]
            if not queue.ranks:
                self.remove(queue)

    def withdraw_job(self, job: str) -> None:
        for queue in list(self._queues.get(job, {}).values()):
            self.remove(queue)

    def remove(self, queue: RankQueue) -> None:
        for rank in queue.ranks:
            del self._queue_of[queue.job, queue.run, rank]
        queue.ranks.clear()
        self.gangs.pop(queue, None)
        self._count(queue, -1)
        self._just_removed[queue.job, queue.run, queue.version] = queue
        del self._queues[queue.job][queue.run, queue.version]
        if not self._queues[queue.job]:
            del self._queues[queue.job]

    def move_to_back(self, job: str) -> None:
        if job in self._queues:
            self._queues.move_to_end(job)

    def request_offers(self, name: str, role: str) -> None:
        """Keeps the role's offers coming, even with no rank queued, until it is cancelled."""
        if role in self._roles:
            self._should_revive |= name not in self._offer_requests
            self._offer_requests[name] = role

    def cancel_offer_request(self, name: str) -> None:
        self._offer_requests.pop(name, None)

    def begin_search(self, job: str, search: RoomSearch, role: str) -> None:
        self.additions += job not in self.searches
        self.searches[job] = search
        self.request_offers(f"{job}/search", role)

    def end_search(self, job: str) -> None:
        self.searches.pop(job, None)
        self.cancel_offer_request(f"{job}/search")

    def reset_rollout(self, job: str) -> None:
        """Ends a search for room, and keeps only the room for tasks that are being stopped."""
        self.end_search(job)
        self.rollout_limits.pop(job, None)
        found = self.found_room.get(job, {})
        for attempt in filter(None, map(self._state.attempts.get, list(found))):
            if not attempt.stop_reason:
                del found[attempt.id]

    def capacity_freed(self) -> None:
        """Without a REVIVE, Mesos would offer it only in its next round, up to a second later."""
        self._should_revive |= bool(self._queues or self.searches)

    def revive_by(self, when: float) -> None:
        """Has all that was declined offered again by then."""
        self._revive_by = min(self._revive_by, when)

    def declined(self, offers: int) -> None:
        self._declined += offers

    def stream_changed(self) -> None:
        # For each role that gets offers, when it is to stop getting them.
        self._suppress_at = dict.fromkeys(self._roles, -math.inf)
        self.role_requests = RoleRequests()
        self._only_role: str | None = None
        self._should_revive = True
        self.revived_at = -math.inf
        self._repeat_s = FIRST_REPEAT_S
        self._declined = 0

    def revive_or_suppress(self, now: float, calls: list[effects.Call]) -> None:
        """Adds the calls that are due, at the end of a step."""
        for job, _, _ in self._just_removed:
            if job not in self._queues:
                self.delays.pop(job, None)
        self._just_removed.clear()
        launching = self._queues_per_role if self.wants_launches else {}
        wanted = list(dict.fromkeys([*launching, *self._offer_requests.values()]))
        if self.role_requests.agents or self._only_role:
            only_role = self.role_requests.advance(wanted, now)
            self._should_revive |= only_role != self._only_role
            self._only_role, wanted = only_role, [only_role] if only_role else wanted
        idle, suppress_at = [], self._suppress_at
        idle_by = now if self._only_role else now + SUPPRESS_AFTER_S
        for role, at in suppress_at.items():
            suppress_at[role] = math.inf if role in wanted else min(at, idle_by)
            if suppress_at[role] <= now:
                idle.append(role)
        if idle:
            calls.append(Suppress(idle))
            for role in idle:
                del suppress_at[role]
        # While nothing waits, a REVIVE stays due, so the next rank to be queued gets one at once.
        self._should_revive |= not wanted
        if now >= self._revive_at:
            calls.append(Revive(wanted))
            self._suppress_at |= dict.fromkeys(wanted, math.inf)
            longer_s = min(self._repeat_s * 2, LAST_REPEAT_S)
            self._repeat_s = FIRST_REPEAT_S if self._should_revive else longer_s
            self._should_revive, self.revived_at, self._declined = False, now, 0
            if now >= self._revive_by:
                self._revive_by = math.inf

    @property
    def _revive_at(self) -> float:
        if not self.wants_offers:
            return math.inf
        gap_s = MIN_REVIVE_GAP_S + self._declined * GAP_PER_DECLINE_S
        due_at = min(self.revived_at + self._repeat_s, self._revive_by)
        return max(self.revived_at + gap_s, -math.inf if self._should_revive else due_at)

    def _queue(self, job: str, run: int, version: int, now: float) -> RankQueue:
        if queue := self.find(job, run, version):
            return queue
        spec = self._state.spec(job, version)
        role = spec.role or self._roles[0]
        has_rules = spec.constraints or spec.volumes or spec.executor or spec.timeout or spec.gang
        shape = None if has_rules else (role, Requirements.with_executor(spec))
        queue = RankQueue(job, run, version, spec, role, now, cost_of(spec), shape)
        self._queues.setdefault(job, {})[run, version] = queue
        self._count(queue, 1)
        if earlier := self._just_removed.get((job, run, version)):
            queue.waits_since = earlier.waits_since
        self.additions += 1
        self._should_revive = True
        return queue

    def _count(self, queue: RankQueue, step: int) -> None:
        add(self._queues_per_role, queue.role, step)
        self.batch_queues += step * bool(queue.run)
        self.queues_that_count_attributes += step * bool(counted_attributes(queue.spec))
