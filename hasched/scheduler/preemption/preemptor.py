"""Decides when to plan evictions for which waiting job.

A plan is costly, so a step makes one, and a job whose plan came to nothing waits ever longer.
Nothing is evicted until Mesos has been asked for offers, and has had time to show what is free.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from hasched.scheduler.memory.launch_queue import NoEviction, why_nothing_launches
from hasched.scheduler.placement.other_roles import free_room
from hasched.scheduler.preemption import victims
from hasched.scheduler.preemption.claim_lifecycle import ClaimLifecycle
from hasched.scheduler.preemption.claimants import Claimant, has_a_right, wanted_by
from hasched.scheduler.preemption.planning import Plan, plan
from hasched.scheduler.transaction import Transaction
from hasched.spec.job import Job as Spec
from hasched.spec.names import namespace_of

# Nothing is evicted until Mesos has had this long, after a REVIVE, to offer what is free.
OFFERS_COME_WITHIN_S = 0.6
OFFERS_STAY_TRUE_S = 4.0
FREED_ROOM_COMES_WITHIN_S = 0.2
SCAN_EVERY_S = 0.1
RETRY_S = 1.0
MAX_RETRY_S = 8.0
PLANS_PER_STEP = 1


@dataclass(slots=True)
class _Wait:
    look_at: float
    asked_at: float  # when offers were last asked for on its behalf
    has_revived: bool = False  # since then
    retry_s: float = RETRY_S
    first_agent: int = 0
    agents_tried: int = 0
    outcome: NoEviction | None = None  # of the latest look


class Preemptor:
    def __init__(self, txn: Transaction) -> None:
        self._txn, self._state = txn, txn.state
        self._queue = txn.launch_queue
        self._index = txn.state.index.usage
        self._claims = ClaimLifecycle(txn)
        self._waits: dict[Claimant, _Wait] = {}
        self._last_turns: dict[str, float] = {}  # by namespace
        self._additions_seen = -1
        self._scanned_at = -math.inf
        self._look_at = math.inf
        self._search_on_at = -math.inf

    @property
    def next_deadline(self) -> float:
        return min(self._claims.next_deadline, self._scan_at if self._may_evict else math.inf)

    @property
    def _may_evict(self) -> bool:
        has_candidates = self._index.preemptible_on
        return bool(has_candidates) and not why_nothing_launches(self._state.cluster)

    @property
    def _scan_at(self) -> float:
        has_new = self._queue.additions != self._additions_seen
        return min(self._look_at, self._scanned_at + SCAN_EVERY_S if has_new else math.inf)

    def review_claims(self) -> None:
        self._claims.review()

    def evict(self) -> None:
        """After the offers at hand have been used, or it would evict for tasks that fit in them."""
        if self._may_evict and self._txn.now >= self._scan_at:
            self._scan()

    def _scan(self) -> None:
        txn, now, before = self._txn, self._txn.now, self._waits
        self._additions_seen, self._scanned_at = self._queue.additions, now
        self._waits = {
            claimant: before.get(claimant) or _Wait(now, since)
            for claimant, since in self._claimants()
        }
        due = [claimant for claimant, wait in self._waits.items() if wait.look_at <= now]
        # Namespaces take turns, so that one with many hopeless jobs holds up no other.
        due.sort(key=lambda claimant: self._last_turns.get(namespace_of(claimant.job), 0))
        priorities = victims.preemptible_priorities(self._state) if due else {}
        plans = 0
        for claimant in due:
            wait = self._waits[claimant]
            if claimant.job in txn.faults or not has_a_right(txn.view, claimant, priorities):
                wait.look_at, wait.outcome = now + RETRY_S, "no_right"
            elif plans == PLANS_PER_STEP:
                wait.look_at = now + 0.001
            elif not self._awaits_offers(wait):
                plans += 1
                self._last_turns[namespace_of(claimant.job)] = now
                wait.look_at = now + wait.retry_s
                txn.guard(claimant.job, self._look, claimant, wait)
        self._look_at = min((wait.look_at for wait in self._waits.values()), default=math.inf)
        self._queue.no_evictions = {
            claimant: wait.outcome for claimant, wait in self._waits.items() if wait.outcome
        }

    def _claimants(self) -> Iterator[tuple[Claimant, float]]:
        for job, search in self._queue.searches.items():
            yield Claimant(job, 0, next(iter(search.versions.values()))), self._txn.now
        for queue in self._queue.in_turn():
            yield Claimant(queue.job, queue.run, queue.version), queue.since

    def _awaits_offers(self, wait: _Wait) -> bool:
        now, revived_at = self._txn.now, self._queue.revived_at
        if wait.has_revived or now > wait.asked_at + OFFERS_STAY_TRUE_S:
            return False
        wait.has_revived = revived_at >= wait.asked_at
        if wait.has_revived:  # another framework may be offered the room first, and decline it
            self._queue.revive_by(revived_at + OFFERS_COME_WITHIN_S / 2)
        else:
            self._queue.capacity_freed()
        wait.look_at = revived_at + OFFERS_COME_WITHIN_S if wait.has_revived else now + SCAN_EVERY_S
        return wait.look_at > now

    def _look(self, claimant: Claimant, wait: _Wait) -> None:
        view, now = self._txn.view, self._txn.now
        spec, wait.outcome = self._state.spec(claimant.job, claimant.version), None
        if view.prerequisites.first_missing(spec):
            return
        self._claims.resume_replacing(claimant, spec)
        slots_left = self._claims.slots_left(claimant, spec)
        if not (wanted := wanted_by(view, claimant, spec, slots_left)):
            if slots_left < (spec.instances if spec.gang else 1):
                wait.outcome = "evicted_enough"
            return
        # With old offers, the plan shows only whether it is worth asking for new ones.
        is_informed = wait.has_revived and now <= wait.asked_at + OFFERS_STAY_TRUE_S
        since = wait.asked_at if is_informed else -math.inf
        free = free_room(view, view.prerequisites.role_of(spec), since)
        # Only an offer shows what is free, and one for a task that has just ended is on its way.
        if is_informed and (estimated := view.offers.estimated.keys() & free.keys()):
            due_at = min(view.offers.estimated_at, wait.asked_at + OFFERS_COME_WITHIN_S)
            if now < (due_at := due_at + FREED_ROOM_COMES_WITHIN_S):
                wait.look_at = due_at
                return
            free = {agent: room for agent, room in free.items() if agent not in estimated}
        planned = plan(view, spec, claimant.run, wanted, free, wait.first_agent)
        if not is_informed and (planned.needs_claim or (planned.slots and wait.retry_s > RETRY_S)):
            wait.asked_at, wait.has_revived = now, False
            self._awaits_offers(wait)
        else:
            self._follow(planned, claimant, spec, wait)

    def _follow(self, planned: Plan, claimant: Claimant, spec: Spec, wait: _Wait) -> None:
        """Carries the plan out if it needs a claim, and says when to look again."""
        now = self._txn.now
        wait.first_agent += planned.agents_seen
        wait.agents_tried += planned.agents_seen
        if planned.needs_claim:
            self._claims.carry_out(claimant, spec, planned)
            wait.look_at, wait.retry_s, wait.agents_tried = now + 0.001, RETRY_S, 0
        elif planned.is_cut_short and wait.agents_tried < len(self._index.preemptible_on):
            # Such searches take turns, so that many hopeless ones cost no more than one.
            wait.look_at = self._search_on_at = max(now, self._search_on_at) + SCAN_EVERY_S
        else:
            wait.retry_s, wait.agents_tried = min(2 * wait.retry_s, MAX_RETRY_S), 0
            wait.outcome = None if planned.slots else "would_not_fit"
