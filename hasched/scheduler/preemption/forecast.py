"""Foresees the evictions that a job's new tasks would cause, for `apply --dry-run`.

It makes the preemptor's own plans and claims, one after another, on records that are then undone.
"""

from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.resources import Requirements
from hasched.scheduler.namespaces.quota import Headroom, Need, Shortfall, keep_for_replacement
from hasched.scheduler.placement.fitting import Fit
from hasched.scheduler.preemption import victims
from hasched.scheduler.preemption.claim_lifecycle import ClaimLifecycle
from hasched.scheduler.preemption.claimants import TASKS_PER_PLAN, Claimant, Wanted, has_a_right
from hasched.scheduler.preemption.planning import plan
from hasched.scheduler.transaction import Transaction
from hasched.spec.job import Job as Spec

# The leader does nothing else meanwhile, and any reader may ask, so this is about one step's work.
MAX_PLANS = 3
MAX_TASKS_FITTED = 5_000


class Forecast(NamedTuple):
    victims: list[Attempt]
    is_cut_short: bool  # further tasks may evict more
    over_quota: int  # how many tasks would wait for quota
    shortfall: Shortfall | None  # that of the first of those


# Takes the tasks that are wanted, and each agent's free room by ID, or None if that is unknown.
Foresee = Callable[[Claimant, Sequence[Wanted], Mapping[str, Offer] | None], Forecast]


def foresee(
    txn: Transaction, claimant: Claimant, wanted: Sequence[Wanted], free: Mapping[str, Offer] | None
) -> Forecast:
    """The caller rolls the state back. It changes `free`."""
    state, spec = txn.state, txn.state.spec(claimant.job, claimant.version)
    evicted: list[Attempt] = []
    headroom, is_cut_short = Headroom(state, spec, once_left=True), False
    # What a task evicts beside its volumes is not foreseen.
    if free is not None and (movable := [task for task in wanted if not task.volume]):
        evicted, is_cut_short = _evictions(txn, claimant, movable, free)
    for task in evicted:
        if (its := state.spec(task.job, task.version)).namespace == spec.namespace:
            headroom.count(Need.of(its), -1)
    over_quota, first = 0, None
    for need, alike in groupby(task.need for task in wanted):
        tasks = len(list(alike))
        counts = range(1, tasks + 1)
        allowed = bisect(counts, False, key=lambda n: bool(headroom.shortfall(need, n)))
        if spec.gang and allowed < tasks:
            allowed = 0
        headroom.count(need, allowed)
        if allowed < tasks:
            over_quota += tasks - allowed
            first = first or headroom.shortfall(need, tasks if spec.gang else 1)
    return Forecast(evicted, is_cut_short, over_quota, first)


def _evictions(
    txn: Transaction, claimant: Claimant, wanted: Sequence[Wanted], free: Mapping[str, Offer]
) -> tuple[list[Attempt], bool]:
    state, spec = txn.state, txn.state.spec(claimant.job, claimant.version)
    if not has_a_right(txn.view, claimant, victims.preemptible_priorities(state)):
        return [], False
    if len(wanted) > MAX_PLANS * TASKS_PER_PLAN:
        if _all_fit(txn, spec, len(wanted), free):
            return [], False
        if spec.gang:
            return [], True
    claims, evicted, first_agent, agents_tried = ClaimLifecycle(txn), list[Attempt](), 0, 0
    for _ in range(MAX_PLANS):
        part = wanted if spec.gang else wanted[:TASKS_PER_PLAN]
        planned = plan(txn.view, spec, claimant.run, part, free, first_agent)
        first_agent += planned.agents_seen
        agents_tried = 0 if planned.slots else agents_tried + planned.agents_seen
        if planned.slots:
            claims.carry_out(claimant, spec, planned)
        for old in filter(None, (slot.wanted.replaces for slot in planned.slots)):
            _end(txn, old, claimant.version, free)
        evicted += planned.victims
        wanted = wanted[len(planned.slots) :]
        has_more = planned.is_cut_short and agents_tried < len(state.index.usage.preemptible_on)
        if not wanted or (len(planned.slots) < len(part) and not has_more):
            return evicted, False
    return evicted, True


def _all_fit(txn: Transaction, spec: Spec, tasks: int, free: Mapping[str, Offer]) -> bool:
    if tasks > MAX_TASKS_FITTED or Headroom(txn.state, spec).new_tasks(tasks) < tasks:
        return False
    unclaimed = (o for o in free.values() if o.agent_id not in txn.state.index.usage.claims_on)
    return len(Fit(txn.view, spec.full_name, spec).room_for(unclaimed, tasks)) == tasks


def _end(txn: Transaction, old: Attempt, version: int, free: Mapping[str, Offer]) -> None:
    """Shows later plans the room and the quota as they are once the task has been replaced."""
    keep_for_replacement(txn.state, old, version)
    spec = txn.state.index.jobs[old.job].readable(old.version)
    if spec and (room := free.get(old.agent_id)):
        room.resources.add_freed(old, dict(Requirements.of(spec).scalars))
