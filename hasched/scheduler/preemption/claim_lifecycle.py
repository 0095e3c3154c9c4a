"""Stores a plan as a claim together with its victims' stops, and ends claims that come to nothing.

Both are in one commit, so a new leader finds the room claimed, and evicts nothing more for it.

Evictions come to an end. A victim has no right to take its room back. If a claim lapses, because
Mesos gave the room to another framework, the next one waits four times as long as the last. And
while nothing changes in its namespace, a preemptible rank may claim room only a few times.
"""

import math
from collections import Counter

from hasched.ha.log.table import edit
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Claim
from hasched.scheduler.memory.launch_queue import FoundRoom, why_nothing_launches
from hasched.scheduler.model.lifecycle import stop_time_s
from hasched.scheduler.model.resources import Requirements
from hasched.scheduler.model.task_ids import claim_key
from hasched.scheduler.placement import claims
from hasched.scheduler.preemption.claimants import TASKS_PER_PLAN, Claimant, tasks_to_replace
from hasched.scheduler.preemption.expected_room import OVERDUE_AFTER_S
from hasched.scheduler.preemption.planning import Plan
from hasched.scheduler.tasks import attempts
from hasched.scheduler.transaction import Transaction
from hasched.spec.job import Job as Spec
from hasched.spec.names import namespace_of

CHECK_CLAIMS_EVERY_S = 0.5
# A claim lapses if its room has not been offered this long after its victims have ended.
# Each later one waits four times as long, so that it can outlast another framework's short tasks.
LAPSE_AFTER_S = 10.0
MAX_LAPSE_AFTER_S = 300.0
FIRST_BACKOFF_S = 15.0
MAX_BACKOFF_S = 24 * 3600.0
CLAIMS_PER_RANK = 3


class ClaimLifecycle:
    def __init__(self, txn: Transaction) -> None:
        self._txn, self._state = txn, txn.state
        self._queue = txn.launch_queue
        self._index = txn.state.index.usage
        self._check_at = -math.inf
        self._quiet_since: dict[str, float] = {}  # by claim
        self._claimed: dict[str, Counter[object]] = {}  # by namespace, since its demand changed
        txn.on_task_end.append(self._task_ended)

    @property
    def next_deadline(self) -> float:
        return self._check_at if self._state.claims.rows else math.inf

    def review(self) -> None:
        if self._txn.now < self.next_deadline:
            return
        stored = self._state.claims
        self._quiet_since = {key: at for key, at in self._quiet_since.items() if key in stored}
        for key, claim in list(stored.items()):
            self._txn.guard(claim.job, self._check, key, claim)
        wait_s = CHECK_CLAIMS_EVERY_S if self._index.claims_on else LAPSE_AFTER_S
        self._check_at = self._txn.now + wait_s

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
        times = (stop_time_s(each) for a in awaited if (each := state.current_spec(a.job)))
        longest_s = max([*times, stop_time_s(spec) if granted else 0])
        claim.until = max(claim.until, txn.now + longest_s + OVERDUE_AFTER_S)
        claims.store(txn, claim)
        self._grant(spec, granted)
        self._quiet_since.pop(key, None)
        self._check_at = min(self._check_at, txn.now + CHECK_CLAIMS_EVERY_S)
        if spec.preemptible and planned.victims:
            claimed = self._claimed.setdefault(spec.namespace, Counter())
            claimed[self._demand_of(claimant, spec)] += len(planned.slots)
        txn.launch_queue.capacity_freed()  # what is free there already is to be held
        reason = "preempted" if planned.victims else "tasks_are_stopping"
        txn.note("room claimed", job=claimant.job, tasks=len(planned.slots), reason=reason)

    def resume_replacing(self, claimant: Claimant, spec: Spec) -> None:
        """A claim outlives its leader, but the permission to stop the old tasks does not."""
        claim = self._state.claims.get(claim_key(*claimant))
        if claim is None or self._queue.find(*claimant):
            return
        service = self._state.index.jobs[claimant.job].of_run(0)
        if not service.live_states["stopping"] and not service.vacant:
            olds = tasks_to_replace(self._txn.view, claimant, spec, self.slots_left(claimant, spec))
            if spec.volumes:
                slots = {slot.agent_id: slot for slot in claim.slots}
                granted = [(old, slots[old.agent_id]) for old in olds if old.agent_id in slots]
            else:
                granted = list(zip(olds, claim.slots, strict=False))
            self._grant(spec, granted)

    def slots_left(self, claimant: Claimant, spec: Spec) -> int:
        """For how many more tasks the job may claim room."""
        if not spec.preemptible:
            return TASKS_PER_PLAN + spec.instances
        made = self._claimed.get(spec.namespace, Counter())[self._demand_of(claimant, spec)]
        return max(0, CLAIMS_PER_RANK * self._state.jobs[claimant.job].instances - made)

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
            until, nothing = (
                self._txn.now + stop_time_s(spec) + OVERDUE_AFTER_S,
                Requirements((), ()),
            )
            self._queue.found_room[spec.full_name] = {
                old.id: FoundRoom(slot.agent_id, slot.host, nothing, until) for old, slot in granted
            }
            self._queue.end_search(spec.full_name)
            self._txn.review_job(spec.full_name)

    def _demand_of(self, claimant: Claimant, spec: Spec) -> object:
        """It differs once the job or its namespace has been changed."""
        job, namespace = self._state.jobs[claimant.job], self._state.namespaces.get(spec.namespace)
        return claimant, job.updated_at, namespace and namespace.updated_at

    def _task_ended(self, attempt: Attempt) -> None:
        if self._claimed and not attempt.preempted_by:
            self._claimed.pop(namespace_of(attempt.job), None)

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
