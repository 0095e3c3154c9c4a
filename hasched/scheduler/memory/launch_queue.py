"""What waits for an offer, and the REVIVE and SUPPRESS calls that follow."""

import math
from collections import OrderedDict
from dataclasses import dataclass, field

from hasched.proto.records_pb2 import AGENT_LOST, Attempt
from hasched.scheduler.context import Context
from hasched.scheduler.model.effects import Revive, Suppress
from hasched.scheduler.model.groups import add
from hasched.scheduler.placement.failing_agents import FailingAgents
from hasched.spec.job import Job as Spec

MIN_REVIVE_GAP_S = 0.02
# A REVIVE clears every filter, so the gap also grows with the offers that the last one wasted.
GAP_PER_DECLINE_S = 0.0005
# A REVIVE can be lost, so it is repeated, ever more slowly, for as long as anything waits.
FIRST_REPEAT_S = 1.0
LAST_REPEAT_S = 60.0
# Ending a SUPPRESS takes a REVIVE, which brings an offer from every agent. So short gaps in demand
# are sat out, and what ended tasks free comes with Mesos's own rounds.
SUPPRESS_AFTER_S = 2.0


@dataclass(eq=False, slots=True)
class Queue:
    """The ranks of one run that are ready to launch one version. A gang's lists none."""

    job: str
    run: int
    version: int
    spec: Spec
    role: str
    since: float
    ranks: OrderedDict[int, None] = field(default_factory=OrderedDict)
    # By the reason: since when its ranks have passed over offers, in the hope of better ones.
    waits_since: dict[str, float] = field(default_factory=dict)


class LaunchQueue:
    def __init__(self, context: Context) -> None:
        self._context = context
        # By job, then run and version. A job that has been served moves to the back.
        self._queues: OrderedDict[str, dict[tuple[int, int], Queue]] = OrderedDict()
        self._queue_of: dict[tuple[str, int, int], Queue] = {}
        self._queues_per_role: dict[str, int] = {}
        self.gangs: dict[Queue, None] = {}
        # The volumes and executors that need to see an offer from their agent, and its role.
        self._errands: dict[str, str] = {}
        # A rank's review withdraws it and adds it again, which must not restart a wait.
        self._just_removed: dict[tuple[str, int, int], Queue] = {}
        self._asked_for = math.inf  # the time of a REVIVE that `revive_at` has asked for
        self._batch_queues = self._counting_queues = 0
        self.failing_agents = FailingAgents(context)
        self.additions = 0
        self.stream_changed()

    @property
    def wants_launches(self) -> bool:
        context = self._context
        return bool(self._queues) and not (context.state.cluster.paused or context.awaits_strays)

    @property
    def wants_offers(self) -> bool:
        return self.wants_launches or bool(self._errands)

    @property
    def counts_attributes(self) -> bool:
        """Whether a waiting job has a limit, or spreads by an attribute."""
        return self._counting_queues > 0

    @property
    def has_batch_work(self) -> bool:
        return self._batch_queues > 0

    @property
    def next_deadline(self) -> float:
        return min(self._revive_at, *self._suppress_at.values(), math.inf)

    def in_turn(self) -> list[Queue]:
        """By priority. Among equals, the pickiest go first: those with volumes, then gangs."""
        if not self.wants_launches:
            return []
        queues = [job[key] for job in self._queues.values() for key in sorted(job)]
        return sorted(queues, key=precedence)

    def add(self, job: str, run: int, rank: int, version: int) -> None:
        self.withdraw(job, run, rank)
        queue = self._queue(job, run, version)
        queue.ranks[rank] = None
        self._queue_of[job, run, rank] = queue
        self.additions += 1
        # More ranks of a kind that is already waiting would fit no better, unless each has a home.
        self._news |= bool(queue.spec.volumes)

    def add_gang(self, job: str, run: int, version: int) -> None:
        self.gangs[self._queue(job, run, version)] = None

    def withdraw(self, job: str, run: int, rank: int) -> None:
        if queue := self._queue_of.pop((job, run, rank), None):
            del queue.ranks[rank]
            if not queue.ranks:
                self.remove(queue)

    def withdraw_job(self, job: str) -> None:
        for queue in list(self._queues.get(job, {}).values()):
            self.remove(queue)

    def remove(self, queue: Queue) -> None:
        for rank in queue.ranks:
            del self._queue_of[queue.job, queue.run, rank]
        queue.ranks.clear()
        self.gangs.pop(queue, None)
        add(self._queues_per_role, queue.role, -1)
        self._batch_queues -= bool(queue.run)
        self._counting_queues -= _counts_attributes(queue.spec)
        self._just_removed[queue.job, queue.run, queue.version] = queue
        del self._queues[queue.job][queue.run, queue.version]
        if not self._queues[queue.job]:
            del self._queues[queue.job]

    def served(self, job: str) -> None:
        if job in self._queues:
            self._queues.move_to_end(job)

    def add_errand(self, name: str, role: str) -> None:
        if role in self._context.prerequisites.roles:
            self._news |= name not in self._errands
            self._errands[name] = role

    def end_errand(self, name: str) -> None:
        self._errands.pop(name, None)

    def capacity_freed(self) -> None:
        """Without a REVIVE, Mesos would offer it only in its next round, up to a second later."""
        self._news |= bool(self._queues or self._context.moves.searches)

    def task_ended(self, attempt: Attempt) -> None:
        context = self._context
        self.capacity_freed()
        self.failing_agents.task_ended(attempt)
        spec = context.state.index.of_job(attempt.job).specs.get(attempt.version)
        is_away = attempt.reason == AGENT_LOST or attempt.lingering
        if isinstance(spec, Spec) and not attempt.volume_id and not is_away:
            context.offer_cache.give_back(attempt.agent_id, spec.resources, context.now)

    def revive_at(self, when: float) -> None:
        """Has all that was declined offered again by then."""
        self._asked_for = min(self._asked_for, when)

    def declined(self, offers: int) -> None:
        self._declined += offers

    def stream_changed(self) -> None:
        # For each role that gets offers, when it is to stop getting them.
        self._suppress_at = dict.fromkeys(self._context.prerequisites.roles, -math.inf)
        self._news = True
        self._revived_at = -math.inf
        self._repeat_s = FIRST_REPEAT_S
        self._declined = 0

    def tell_master(self) -> None:
        calls, now, wanted = self._context.effects.calls, self._context.now, self._wanted_roles()
        for job, _, _ in self._just_removed:
            if job not in self._queues:
                self._context.offer_cache.delays.pop(job, None)
        self._just_removed.clear()
        for role, at in self._suppress_at.items():
            self._suppress_at[role] = (
                math.inf if role in wanted else min(at, now + SUPPRESS_AFTER_S)
            )
        if idle := [role for role, at in self._suppress_at.items() if at <= now]:
            calls.append(Suppress(idle))
            for role in idle:
                del self._suppress_at[role]
        self._news |= not wanted
        if now >= self._revive_at:
            calls.append(Revive(wanted))
            self._suppress_at |= dict.fromkeys(wanted, math.inf)
            self._repeat_s = (
                FIRST_REPEAT_S if self._news else min(self._repeat_s * 2, LAST_REPEAT_S)
            )
            self._news = False
            self._revived_at = now
            if now >= self._asked_for:
                self._asked_for = math.inf
            self._declined = 0

    @property
    def _revive_at(self) -> float:
        if not self.wants_offers:
            return math.inf
        gap_s = MIN_REVIVE_GAP_S + self._declined * GAP_PER_DECLINE_S
        due_at = min(self._revived_at + self._repeat_s, self._asked_for)
        return max(self._revived_at + gap_s, -math.inf if self._news else due_at)

    def _wanted_roles(self) -> list[str]:
        launching = self._queues_per_role if self.wants_launches else {}
        return list(dict.fromkeys([*launching, *self._errands.values()]))

    def _queue(self, job: str, run: int, version: int) -> Queue:
        if queue := self._queues.get(job, {}).get((run, version)):
            return queue
        context = self._context
        spec = context.state.index.jobs[job].spec(version)
        queue = Queue(job, run, version, spec, context.prerequisites.role_of(spec), context.now)
        self._queues.setdefault(job, {})[run, version] = queue
        add(self._queues_per_role, queue.role, 1)
        self._batch_queues += bool(run)
        self._counting_queues += _counts_attributes(spec)
        if (earlier := self._just_removed.get((job, run, version))) is not None:
            queue.waits_since = earlier.waits_since
        self.additions += 1
        self._news = True
        return queue


def _counts_attributes(spec: Spec) -> bool:
    return bool(spec.placement.by) or any(constraint.limit for constraint in spec.constraints)


def precedence(queue: Queue) -> tuple[int, bool, bool]:
    return -queue.spec.priority, not queue.spec.volumes, not queue.spec.gang
