"""Decides when a waiting job evicts tasks, and stores its claim together with their stops.

Both are in one commit, so a new leader finds the room claimed, and evicts nothing more for it.

Evictions come to an end. A victim has no right to take its room back. If a claim lapses, because
Mesos gave the room to another framework, the next one waits four times as long as the last. And
while nothing changes in its namespace, a preemptible rank may claim room only a few times.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hasched.ha.log.table import edit
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Claim
from hasched.scheduler.memory.launch_queue import FoundRoom, NoEviction, why_nothing_launches
from hasched.scheduler.model.resources import Requirements
from hasched.scheduler.model.task_ids import claim_key
from hasched.scheduler.model.usage import add_to, cost_of
from hasched.scheduler.namespaces import quota
from hasched.scheduler.namespaces.quota import Need
from hasched.scheduler.placement import claims
from hasched.scheduler.placement.other_roles import free_room
from hasched.scheduler.preemption import victims
from hasched.scheduler.preemption.planning import OVERDUE_AFTER_S, Plan, Wanted, plan
from hasched.scheduler.tasks import attempts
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
TASKS_PER_PLAN = 100

CHECK_CLAIMS_EVERY_S = 0.5
# A claim lapses if its room has not been offered this long after its victims have ended.
# Each later one waits four times as long, so that it can outlast another framework's short tasks.
LAPSE_AFTER_S = 10.0
MAX_LAPSE_AFTER_S = 300.0
FIRST_BACKOFF_S = 15.0
MAX_BACKOFF_S = 24 * 3600.0
CLAIMS_PER_RANK = 3


class Claimant(NamedTuple):
    job: str
    run: int
    version: int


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
        self._waits: dict[Claimant, _Wait] = {}
        self._last_turns: dict[str, float] = {}  # by namespace
        self._additions_seen = -1
        self._scanned_at = self._check_claims_at = -math.inf
        self._look_at = math.inf
        self._search_on_at = -math.inf
        self._quiet_since: dict[str, float] = {}  # by claim
        self._claimed: dict[str, Counter[object]] = {}  # by namespace, since its demand changed
        txn.on_task_end.append(self._task_ended)

    @property
    def next_deadline(self) -> float:
        check_at = self._check_claims_at if self._state.claims.rows else math.inf
        return min(check_at, self._scan_at) if self._may_evict else check_at

    @property
    def _may_evict(self) -> bool:
        has_candidates = self._index.preemptible_on
        return bool(has_candidates) and not why_nothing_launches(self._state.cluster)

    @property
    def _scan_at(self) -> float:
        has_new = self._queue.additions != self._additions_seen
        return min(self._look_at, self._scanned_at + SCAN_EVERY_S if has_new else math.inf)

    def review(self) -> None:
        now = self._txn.now
        if self._state.claims.rows and now >= self._check_claims_at:
            self._check_claims()
        if self._may_evict and now >= self._scan_at:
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
            if claimant.job in txn.faults or not self.has_a_right(claimant, priorities):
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

    def has_a_right(self, claimant: Claimant, priorities: dict[str, list[int]]) -> bool:
        """A quick test, which most waiting jobs fail."""
        state, spec = self._state, self._state.index.of_job(claimant.job).readable(claimant.version)
        claim = state.claims.get(claim_key(*claimant))
        if spec is None or (claim and claim.not_before > self._txn.now):
            return False
        priority = victims.priority_of(state, claimant.job, claimant.run)
        own = priorities.get(spec.namespace)
        if own and priority is not None and victims.outranks(state, spec, priority, own[0]):
            return True
        bounds = quota.quota_of(state, spec.namespace)
        if not bounds.guarantee:
            return False
        use = state.index.totals.of(spec.namespace).expected()
        index = state.index.jobs[claimant.job]
        has_unreachable = index.of_run(claimant.run).live_states["unreachable"]
        if not (index.live if spec.kind == "service" else has_unreachable):  # it replaces none
            add_to(use, cost_of(spec))
        return quota.is_within_guarantee(bounds, use, cost_of(spec))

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
        view, now, spec = (
            self._txn.view,
            self._txn.now,
            self._state.spec(claimant.job, claimant.version),
        )
        wait.outcome = None
        if view.prerequisites.first_missing(spec):
            return
        if not (wanted := self._wanted(claimant, spec)):
            if self._claims_left(claimant, spec) < (spec.instances if spec.gang else 1):
                wait.outcome = "evicted_enough"
            return
        # With old offers, the plan shows only whether it is worth asking for new ones.
        is_informed = wait.has_revived and now <= wait.asked_at + OFFERS_STAY_TRUE_S
        since = wait.asked_at if is_informed else -math.inf
        free = free_room(view, view.prerequisites.role_of(spec), since)
        # Only an offer shows what is free, and one for a task that has just ended is on its way.
        if is_informed and (estimated := view.offers.estimated & free.keys()):
            due_at = min(view.offers.estimated_at, wait.asked_at + OFFERS_COME_WITHIN_S)
            if now < (due_at := due_at + FREED_ROOM_COMES_WITHIN_S):
                wait.look_at = due_at
                return
            free = {agent: room for agent, room in free.items() if agent not in estimated}
        planned = plan(view, spec, claimant.run, wanted, free, wait.first_agent)
        if not is_informed and (planned.needs_claim or (planned.slots and wait.retry_s > RETRY_S)):
            wait.asked_at, wait.has_revived = now, False
            self._awaits_offers(wait)
            return
        wait.first_agent += planned.agents_seen
        wait.agents_tried += planned.agents_seen
        if planned.needs_claim:
            self.carry_out(claimant, spec, planned)
            wait.look_at, wait.retry_s, wait.agents_tried = now + 0.001, RETRY_S, 0
        elif planned.is_cut_short and wait.agents_tried < len(self._index.preemptible_on):
            # Such searches take turns, so that many hopeless ones cost no more than one.
            wait.look_at = self._search_on_at = max(now, self._search_on_at) + SCAN_EVERY_S
        else:
            wait.retry_s, wait.agents_tried = min(2 * wait.retry_s, MAX_RETRY_S), 0
            wait.outcome = None if planned.slots else "would_not_fit"

    def _wanted(self, claimant: Claimant, spec: Spec) -> list[Wanted]:
        """The tasks that it wants to start, and has no slot for."""
        state, (job, run, version) = self._state, claimant
        claim = state.claims.get(claim_key(*claimant)) or Claim()
        queue = self._queue.find(job, run, version)
        if queue is None:
            return self._wanted_by_search(claimant, spec, claim)
        index, new = state.index.jobs[job], Wanted(Need.of(spec))
        ranks, stored = index.of_run(run).ranks, index.runs.get(run)
        if stored and stored.gang:
            is_allowed = not claim.slots and self._claims_left(claimant, spec) >= stored.size
            return [new] * stored.size if is_allowed else []
        replacing = [] if spec.volumes else quota.replacements_in(state, queue)
        wanted = [
            Wanted(quota.need_of(state, rank, spec), True, gives_up=state.attempts.get(rank.holder))
            for rank in replacing
        ]
        if spec.volumes:
            count = sum(not state.index.volumes.of_rank(job, number) for number in queue.ranks)
        elif stored:  # with the ranks that get a record once these are placed
            room = (spec.parallelism or stored.size) - len(ranks)
            count = len(queue.ranks) + max(0, min(stored.size - stored.opened, room))
        else:
            count = len(queue.ranks) + max(0, state.jobs[job].instances - len(ranks))
        has_slots = claims.slots_of(claim)
        wanted += [new] * min(count - len(wanted), has_slots + TASKS_PER_PLAN)
        return wanted[has_slots:][: min(TASKS_PER_PLAN, self._claims_left(claimant, spec))]

    def _wanted_by_search(self, claimant: Claimant, spec: Spec, claim: Claim) -> list[Wanted]:
        """For a service that stops a task only once there is room for the next."""
        state, search = self._state, self._queue.searches.get(claimant.job)
        if search is None or spec.volumes:
            return []
        index = state.index.jobs[claimant.job]
        ids = (task for task, version in search.versions.items() if version == claimant.version)
        olds = [old for old in map(state.attempts.get, ids) if old and not old.stop_reason]
        olds = olds[: min(search.most, TASKS_PER_PLAN, self._claims_left(claimant, spec))]
        if claim.slots:
            if not index.of_run(0).live_states["stopping"] and not index.of_run(0).vacant:
                self._grant(spec, list(zip(olds, claim.slots, strict=False)))  # after a failover
            return []
        return [Wanted(Need.of(spec, index.readable(o.version)), True, o) for o in olds]

    def carry_out(self, claimant: Claimant, spec: Spec, planned: Plan) -> None:
        txn, state, key = self._txn, self._state, claim_key(*claimant)
        claim = edit(state.claims.get(key) or Claim(**claimant._asdict()))
        slots, granted = {slot.agent_id: slot for slot in claim.slots}, []
        for agent_id, host, wanted in planned.slots:
            if agent_id not in slots:
                slots[agent_id] = claim.slots.add(agent_id=agent_id, host=host)
            slots[agent_id].tasks += 1
            slots[agent_id].replacements += wanted.is_replacement
            if wanted.replaces:
                granted.append((wanted.replaces, slots[agent_id]))
        for task in planned.victims:
            self._evict(task, claimant.job)
        agent_ids = dict.fromkeys(slot.agent_id for slot in planned.slots)
        leaving = [task for agent_id in agent_ids for task in self._index.leaving_on.of(agent_id)]
        awaited = [*planned.victims, *map(state.attempts.__getitem__, leaving)]
        graces = (each.stop_grace for a in awaited if (each := state.current_spec(a.job)))
        longest_s = max([*graces, spec.stop_grace if granted else 0])
        claim.until = max(claim.until, txn.now + longest_s + OVERDUE_AFTER_S)
        claims.store(txn, claim)
        self._grant(spec, granted)
        self._quiet_since.pop(key, None)
        self._check_claims_at = min(self._check_claims_at, txn.now + CHECK_CLAIMS_EVERY_S)
        if spec.preemptible and planned.victims:
            claimed = self._claimed.setdefault(spec.namespace, Counter())
            claimed[self._demand_of(claimant, spec)] += len(planned.slots)
        txn.launch_queue.capacity_freed()  # what is free there already is to be held
        reason = "preempted" if planned.victims else "tasks_are_stopping"
        txn.note("room claimed", job=claimant.job, tasks=len(planned.slots), reason=reason)

    def _evict(self, task: Attempt, claimant: str) -> None:
        task, run = edit(task), self._state.index.jobs[task.job].runs.get(task.run)
        task.preempted_by, task.preempted_at = claimant, self._txn.now
        if run and run.gang and not run.disbanding:
            run = edit(run)
            run.disbanding, run.try_failed = records.PREEMPTED, False
            self._state.put_run(run)
        attempts.stop(self._txn, task, records.PREEMPTED)

    def _grant(self, spec: Spec, granted: list[tuple[Attempt, Claim.Slot]]) -> None:
        """Lets the service stop these tasks. Its claim keeps the room, so the search need not."""
        if granted:
            until, nothing = self._txn.now + spec.stop_grace + OVERDUE_AFTER_S, Requirements((), ())
            self._queue.found_room[spec.full_name] = {
                old.id: FoundRoom(slot.agent_id, slot.host, nothing, until) for old, slot in granted
            }
            self._queue.end_search(spec.full_name)
            self._txn.review_job(spec.full_name)

    def _claims_left(self, claimant: Claimant, spec: Spec) -> int:
        if not spec.preemptible:
            return TASKS_PER_PLAN + spec.instances
        made = self._claimed.get(spec.namespace, Counter())[self._demand_of(claimant, spec)]
        return max(0, CLAIMS_PER_RANK * self._state.jobs[claimant.job].instances - made)

    def _demand_of(self, claimant: Claimant, spec: Spec) -> object:
        namespace = self._state.namespaces.get(spec.namespace)
        return (
            claimant,
            self._state.jobs[claimant.job].updated_at,
            namespace and namespace.updated_at,
        )

    def _task_ended(self, attempt: Attempt) -> None:
        if self._claimed and not attempt.preempted_by:
            self._claimed.pop(namespace_of(attempt.job), None)

    def _check_claims(self) -> None:
        stored = self._state.claims
        self._quiet_since = {key: at for key, at in self._quiet_since.items() if key in stored}
        for key, claim in list(stored.items()):
            self._txn.guard(claim.job, self._check, key, claim)
        wait_s = CHECK_CLAIMS_EVERY_S if self._index.claims_on else LAPSE_AFTER_S
        self._check_claims_at = self._txn.now + wait_s

    def _check(self, key: str, old: Claim) -> None:
        txn, claim = self._txn, edit(old)
        if not (needed := claims.most_needed(txn.view, claim)):
            claim.failures = 0
        claims.shrink(claim, needed)
        if claims.slots_of(claim) and self._has_lapsed(key, claim):
            is_waiting = self._queue.find(claim.job, claim.run, claim.version) is not None
            del claim.slots[:]
            backoff_s = min(FIRST_BACKOFF_S * 4 ** min(claim.failures, 10), MAX_BACKOFF_S)
            claim.failures, claim.not_before = claim.failures + 1, txn.now + backoff_s
            reason = "room_not_offered" if is_waiting else "not_waiting"
            txn.note("claim lapsed", alarming=is_waiting, job=claim.job, reason=reason)
        if claim != old:
            claims.store(txn, claim)
            self._queue.capacity_freed()

    def _has_lapsed(self, key: str, claim: Claim) -> bool:
        view, state, now = self._txn.view, self._state, self._txn.now
        working_since = max(view.subscribed_at, state.cluster.resumed_at)
        if why_nothing_launches(state.cluster) or now < working_since + LAPSE_AFTER_S:
            return False
        is_busy = (
            any(slot.agent_id in self._index.leaving_on for slot in claim.slots)
            or state.index.totals.of(namespace_of(claim.job)).leaving
            or state.index.of_job(claim.job).of_run(claim.run).live_states["stopping"]
        )
        if is_busy and now < claim.until:
            self._quiet_since.pop(key, None)
        wait_s = LAPSE_AFTER_S
        if self._queue.find(claim.job, claim.run, claim.version):
            wait_s = min(wait_s * 4 ** min(claim.failures, 10), MAX_LAPSE_AFTER_S)
        return now >= self._quiet_since.setdefault(key, now) + wait_s
