"""Decides whether a namespace's quota has room for a task.

| A task that is  | Starts only if the namespace's                                       |
|-----------------|----------------------------------------------------------------------|
| preemptible     | use then stays within its limit                                      |
| not preemptible | use stays within its limit, and its other such work in its guarantee |
| a replacement   | quota has room for what it needs beyond the task that it replaces    |

So a full quota blocks no rollout, and a lowered one stops nothing.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal, NamedTuple

from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import Attempt, Rank
from hasched.scheduler.memory.launch_queue import RankQueue
from hasched.scheduler.model.lifecycle import is_out_of_reach
from hasched.scheduler.model.state import Records, State
from hasched.scheduler.model.task_ids import claim_key
from hasched.scheduler.model.usage import (
    NO_QUOTA,
    Amounts,
    Quota,
    add_to,
    beyond,
    cost_of,
    cost_of_volume,
)
from hasched.spec.job import Job as Spec

_HOW_TO_BORROW = (
    "; only a `preemptible` job may use more (`preemptible: true`, or `hasched run --preemptible`)"
)


class Need(NamedTuple):
    """What one more task adds to its namespace's use, and to the part that is not preemptible."""

    total: Amounts
    protected: Amounts

    @classmethod
    def of(cls, spec: Spec, replaced: Spec | None = None) -> "Need":
        cost, freed = cost_of(spec), cost_of(replaced)
        freed_protected = {} if replaced and replaced.preemptible else freed
        return cls(beyond(cost, freed), {} if spec.preemptible else beyond(cost, freed_protected))


class Shortfall(NamedTuple):
    """The bound that a task would pass. Amounts are thousandths."""

    bound: Literal["limit", "guarantee"]
    resource: str
    allowed: int
    used: int  # with what is kept for tasks that are about to start
    needed: int


def quota_of(state: Records, namespace: str) -> Quota:
    return state.index.usage.quotas.get(namespace, NO_QUOTA)


def is_bounded(state: Records, spec: Spec) -> bool:
    quota = quota_of(state, spec.namespace)
    return bool(quota.limit or quota.guarantee)


def is_within_guarantee(quota: Quota, use: Amounts, cost: Amounts, more: int = 0) -> bool:
    """Whether a task of that cost is guaranteed its room, or borrows it.

    `use` includes the task, or else `more` says how many such tasks to add to it.
    Claimants and victims are judged by this one rule, so no task is both.
    """
    is_named = False
    for name, guaranteed in quota.guarantee.items():
        if name in cost:
            if use.get(name, 0) + cost[name] * more > guaranteed:
                return False
            is_named = True
    return is_named


def why_never_fits(state: Records, spec: Spec) -> str | None:
    quota, tasks = quota_of(state, spec.namespace), spec.instances if spec.gang else 1
    bounds = {"limit": quota.limit, "guarantee": {} if spec.preemptible else quota.guarantee}
    for bound, allowed in bounds.items():
        for name, amount in cost_of(spec).items():
            if amount * tasks > allowed.get(name, amount * tasks):
                advice = _HOW_TO_BORROW if bound == "guarantee" else ""
                return (
                    f"{'the gang' if spec.gang else 'one task'} needs {amount * tasks / 1000:g} "
                    f"{name}, and the {bound} of namespace {spec.namespace!r} is "
                    f"{allowed[name] / 1000:g}{advice}"
                )
    return None


def need_of(state: Records, rank: Rank, spec: Spec) -> Need:
    """That of the rank's next task."""
    index = state.index.jobs[rank.job]
    if spec.volumes and (volume_id := state.index.volumes.of_rank(rank.job, rank.index)):
        growth = beyond(cost_of(spec), cost_of_volume(state.volumes[volume_id]))
        return Need(growth, growth)
    if rank.quota_kept_for:
        return Need.of(spec, index.readable(rank.quota_kept_for))
    for old in filter(None, map(state.attempts.get, (rank.holder, rank.predecessor))):
        if not is_out_of_reach(old) and not old.preempted_by:
            return Need.of(spec, index.readable(old.version))
    return Need.of(spec)


def replacements_in(state: Records, queue: RankQueue) -> list[Rank]:
    """The queued ranks whose next task takes the place of another."""
    index = state.index.jobs[queue.job]
    numbers: Iterable[int] = [*state.index.usage.replacing.of(queue.job), *index.surging]
    if "unreachable" in index.of_run(queue.run).live_states:
        numbers = queue.ranks
    if not numbers:
        return []
    queued = (number for number in dict.fromkeys(numbers) if number in queue.ranks)
    ranks = state.ranks_in(queue.job, queue.run, queued)
    return [rank for rank in ranks if rank.holder or rank.predecessor or rank.quota_kept_for]


class Headroom:
    """What is left of a quota for one job. It counts the tasks that it allows."""

    def __init__(self, state: Records, spec: Spec, *, once_left: bool = False) -> None:
        """`once_left` counts on the tasks that are being stopped for good to have ended."""
        self._state, self._spec = state, spec
        self._quota = quota_of(state, spec.namespace)
        usage = state.index.totals.of(spec.namespace)
        self._leaving = usage.leaving
        self.total, self.protected = usage.used.copy(), usage.protected.copy()
        add_to(self.total, usage.kept)
        add_to(self.protected, usage.kept_protected)
        if once_left:
            add_to(self.total, usage.leaving, -1)

    @classmethod
    def of(cls, state: Records, queue: RankQueue, *, once_left: bool = False) -> "Headroom":
        """What the queue's own claim keeps is there for it to use."""
        headroom = cls(state, queue.spec, once_left=once_left)
        key = claim_key(queue.job, queue.run, queue.version)
        if claimed := state.index.usage.new_tasks_claimed(queue.job, key):
            headroom.count(Need.of(queue.spec), -claimed)
        return headroom

    def shortfall(self, need: Need, tasks: int = 1) -> Shortfall | None:
        quota = self._quota
        for name, allowed in quota.guarantee.items():
            used, needed = self.protected.get(name, 0), need.protected.get(name, 0) * tasks
            if needed and used + needed > allowed:
                return Shortfall("guarantee", name, allowed, used, needed)
        for name, allowed in quota.limit.items():
            used, needed = self.total.get(name, 0), need.total.get(name, 0) * tasks
            if needed and used + needed > allowed:
                return Shortfall("limit", name, allowed, used, needed)
        return None

    def count(self, need: Need, tasks: int = 1) -> None:
        add_to(self.total, need.total, tasks)
        add_to(self.protected, need.protected, tasks)

    def new_tasks(self, most: int) -> int:
        """How many tasks that replace none may start."""
        need, quota = Need.of(self._spec), self._quota
        for bounds, used, needed in (
            (quota.limit, self.total, need.total),
            (quota.guarantee, self.protected, need.protected),
        ):
            for name, allowed in bounds.items():
                if name in needed:
                    most = min(most, (allowed - used.get(name, 0)) // needed[name])
        return max(0, most)

    def admit(self, rank: Rank) -> bool:
        need = need_of(self._state, rank, self._spec)
        if self.shortfall(need) or (rank.quota_kept_for and self._awaits_leaving_tasks()):
            return False
        self.count(need)
        return True

    def admitted(self, queue: RankQueue) -> Iterator[int]:
        """The queue's ranks that may start, replacements first."""
        replacements = {rank.index: rank for rank in replacements_in(self._state, queue)}
        yield from (number for number, rank in replacements.items() if self.admit(rank))
        others = (number for number in queue.ranks if number not in replacements)
        yield from islice(others, self.new_tasks(len(queue.ranks)))

    def _awaits_leaving_tasks(self) -> bool:
        """The place that was kept for a larger task may still be in use by evicted ones."""
        limits = self._quota.limit.items()
        return any(name in self._leaving and self.total.get(name, 0) > n for name, n in limits)


def may_start_any(state: Records, queue: RankQueue) -> bool:
    if not is_bounded(state, queue.spec) or queue.spec.volumes:
        return True
    headroom = Headroom.of(state, queue)
    if queue.spec.gang:
        size = state.index.jobs[queue.job].runs[queue.run].size
        return headroom.new_tasks(size) == size
    return next(headroom.admitted(queue), None) is not None


def shortfall_to_replace(state: Records, old: Attempt, version: int) -> Shortfall | None:
    index = state.index.jobs[old.job]
    if not is_bounded(state, spec := index.spec(version)):
        return None
    need = Need.of(spec, index.readable(old.version))
    return Headroom(state, spec, once_left=True).shortfall(need)


def keep_for_replacement(state: State, old: Attempt, version: int) -> None:
    """Before a service's task is stopped to be replaced. A volume keeps its rank's place anyway.

    The rank is also first in line for the room that the task frees, with or without a quota.
    """
    rank = state.rank_held_by(old)
    if not rank or rank.holder != old.id or rank.predecessor:
        return
    if not old.volume_id:
        rank = edit(rank)
        rank.quota_kept_from = old.version
        rank.quota_kept_for = old.version if shortfall_to_replace(state, old, version) else version
        state.put_rank(rank)
