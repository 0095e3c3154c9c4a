"""Stops a service's outdated, drained and surplus tasks, as far as its budget allows.

It keeps no progress: each review counts what is ready, and spends what the budget leaves.
"""

import heapq
import math
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import UNREACHABLE
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Reason
from hasched.scheduler.memory.launch_queue import NO_ROOM_AFTER_S, RolloutLimit, RoomSearch
from hasched.scheduler.memory.subjects import JobSubject
from hasched.scheduler.model.lifecycle import is_ready
from hasched.scheduler.model.state import rank_key
from hasched.scheduler.model.task_ids import RankId
from hasched.scheduler.namespaces import quota
from hasched.scheduler.placement import replacements
from hasched.scheduler.placement.replacements import RoomCheck
from hasched.scheduler.services.budget import DisruptionBudget
from hasched.scheduler.services.goal import Goal
from hasched.scheduler.tasks import attempts, members
from hasched.scheduler.transaction import Transaction
from hasched.scheduler.view import View

MAX_STOPS_PER_REVIEW = 500
# Tasks to consider beyond those that may go, so that one with nowhere to go blocks no other.
MAX_ALTERNATIVES = 20
# The members of a quorum can all be unready for a moment when one of them is stopped.
UNREADY_MEMBER_GRACE_S = 30.0


def to_replace(view: View, goal: Goal) -> Iterator[Attempt]:
    """The attempts that are not what their ranks should have, and are not yet being stopped."""
    outdated = (goal.index.wanted[revision] for revision in goal.outdated_revisions())
    canaries = (rank.holder for rank in view.state.ranks_in(goal.job.name, 0, range(goal.canaries)))
    seen = {""}
    for task_id in chain(canaries, _on_closed_agents(view, goal), chain.from_iterable(outdated)):
        if task_id not in seen:
            seen.add(task_id)
            attempt = view.state.attempts[task_id]
            if not attempt.stop_reason and attempt.rank < goal.wanted and goal.why_replace(attempt):
                yield attempt


def _on_closed_agents(view: View, goal: Goal) -> Iterator[str]:
    """The service's tasks on hosts that are drained, or due for maintenance."""
    index, on_agent = goal.index, view.state.index.on_agent
    closed = (a for a in view.closed_agents.to_leave(view.now) if a in index.placements.per_agent)
    return (task for agent in closed for task in on_agent.of(agent) if task in index.live)


class RollingUpdate:
    """One review of one service."""

    def __init__(self, txn: Transaction, goal: Goal) -> None:
        self._txn = txn
        self._state = txn.state
        self._goal = goal
        self._name = goal.job.name
        self._room = RoomCheck(txn.view)
        self._without_room: list[Attempt] = []  # they may go once their replacements have room

    def review(self) -> None:
        txn, view, goal, name = self._txn, self._txn.view, self._goal, self._name
        self._count_placed()
        self._obey_forced_drains()
        is_replacing = (
            not self._state.cluster.paused  # a scale-down goes on, as a user asked for it
            and any(to_replace(view, goal))
            and not view.prerequisites.first_missing(goal.spec)
        )
        most, limit = 0, None
        if is_replacing or goal.surplus:
            budget = DisruptionBudget(view, goal)
            if is_replacing:
                self._stop_unready(budget)
                most = len(self._without_room)
                if not members.holding_up_update(self._state, goal.job, goal.spec):
                    self._replace(budget)
                most += budget.replacements
                limit = RolloutLimit(budget.floor, budget.served, budget.without_room)
            # Afterwards, so that surplus tasks stand in for those that are being replaced.
            self._scale_down(budget)
            self._review_when_the_budget_grows()
        if self._without_room and most and not replacements.room_still_kept(txn, name):
            versions = {task.id: goal.version_for(task.rank) for task in self._without_room}
            role = view.prerequisites.role_of(goal.spec)
            txn.launch_queue.begin_search(name, RoomSearch(versions, most), role)
        elif name in txn.launch_queue.searches:
            txn.launch_queue.reset_rollout(name)
        if limit:
            txn.launch_queue.rollout_limits[name] = limit
        else:
            txn.launch_queue.rollout_limits.pop(name, None)

    def _count_placed(self) -> None:
        job, goal = self._state.jobs[self._name], self._goal
        placed = min(max(job.most_placed, goal.placed), goal.wanted)
        if placed != job.most_placed:
            job = edit(job)
            job.most_placed = placed
            self._state.put_job(job)

    def _obey_forced_drains(self) -> None:
        for attempt in self._attempts(_on_closed_agents(self._txn.view, self._goal)):
            drain = self._state.drains.get(attempt.host)
            if drain and drain.forced and not attempt.volume_id:
                self._stop_to_replace(attempt, records.DRAINED)

    def _scale_down(self, budget: DisruptionBudget) -> None:
        """The tasks that are not yet available go first, and then the highest ranks."""
        goal = self._goal

        def urgency(task_id: str) -> tuple[bool, int, int]:
            if task_id not in goal.young:
                return False, 0, goal.index.live[task_id]
            attempt = self._state.attempts[task_id]
            # A young task of the stable version is the likeliest of them to last.
            return True, 0 if goal.runs_stable(attempt) else attempt.version, attempt.rank

        in_order = heapq.nlargest(MAX_STOPS_PER_REVIEW, goal.surplus, key=urgency)
        surplus = (self._state.attempts[task_id] for task_id in in_order)
        for attempt in list(islice(surplus, budget.removals())):
            self._stop(attempt, records.SCALED_DOWN, budget)
        # A surplus task may occupy the very room that a lower rank waits for.
        lacking = budget.without_room - goal.index.of_run(0).live_states["stopping"]
        if lacking > 0 and not self._state.cluster.paused and not goal.spec.volumes:
            is_trusted = goal.available or not goal.job.rollout.has_failed
            most = min(lacking, budget.removals(making_room=True)) if is_trusted else 0
            for attempt in list(islice(filter(self._has_room, surplus), most)):
                self._stop(attempt, records.SCALED_DOWN, budget)

    def _stop_unready(self, budget: DisruptionBudget) -> None:
        """Unready tasks serve nobody, and may be stuck on the very fault that an update corrects.

        One of a version that has worked may yet become ready, so it goes only if its replacement
        has room, and is not known to fail.
        """
        goal, rollout = self._goal, self._goal.job.rollout
        for attempt in self._attempts(goal.index.unready):
            # The rank of an unreachable task is not free until `replace_after` says so.
            if attempt.state == UNREACHABLE or not (reason := goal.why_replace(attempt)):
                continue
            is_stable = goal.is_on_trial and goal.runs_stable(attempt)
            if is_stable and (rollout.has_failed or attempt.launched_at > rollout.began_at):
                continue
            if attempt.unready_at and budget.served < budget.floor:
                due_at = attempt.unready_at + UNREADY_MEMBER_GRACE_S
                if not self._txn.is_due_or_wait(due_at, JobSubject(self._name)):
                    continue
            may_recover = is_stable or reason == records.DRAINED
            if not may_recover or self._has_room(attempt):
                self._stop_to_replace(attempt, reason)
            else:
                self._without_room.append(attempt)

    def _replace(self, budget: DisruptionBudget) -> None:
        stalled = list(self._stalled_surges())
        self._stop_where_there_is_room(budget, stalled)
        is_stuck = bool(stalled) and all(attempt in self._without_room for attempt in stalled)
        # Surging costs no availability, so a service that allows it loses none while there is room.
        if max_surge := self._goal.spec.update.max_surge:
            most = min(max(0, max_surge - len(self._goal.index.surging)), MAX_STOPS_PER_REVIEW)
            for attempt in list(islice(self._serving(), most)):
                self._surge(attempt)
            # Surges that have nowhere to go must not hold up ranks that could be replaced in place.
            if is_stuck and len(stalled) >= max_surge:
                self._stop_where_there_is_room(budget, self._serving())
        else:
            self._stop_where_there_is_room(budget, self._serving())

    def _stop_where_there_is_room(self, budget: DisruptionBudget, tasks: Iterable[Attempt]) -> None:
        most = min(budget.replacements, MAX_STOPS_PER_REVIEW)
        candidates = list(islice(tasks, most + MAX_ALTERNATIVES if most else 0))
        in_rank_order = bool(self._goal.spec.volumes)
        for attempt in candidates:
            if budget.allows_replacing(attempt):
                if self._has_room(attempt):
                    budget.spend(attempt)
                    self._stop_to_replace(attempt, self._goal.why_replace(attempt))
                    continue
                self._without_room.append(attempt)
            if in_rank_order:
                break  # no later rank may go before this one

    def _serving(self) -> Iterator[Attempt]:
        """The ready tasks to replace. Young ones go first, but with volumes the lowest ranks do."""
        goal = self._goal
        young = filter(goal.why_replace, map(self._state.attempts.__getitem__, goal.young))
        rest = (a for a in to_replace(self._txn.view, goal) if a.id not in goal.young)
        tasks: Iterable[Attempt] = filter(is_ready, chain(young, rest))
        for attempt in sorted(tasks, key=lambda task: task.rank) if goal.spec.volumes else tasks:
            rank = self._state.rank_held_by(attempt)
            if rank and not rank.predecessor and rank.index < goal.wanted:
                yield attempt

    def _stalled_surges(self) -> Iterator[Attempt]:
        """The old tasks whose replacements have found no room beside them."""
        queued = self._txn.launch_queue.queued_since.get(self._name, {})
        for rank in self._state.ranks_in(self._name, 0, self._goal.index.surging):
            old = self._state.attempts[rank.predecessor]
            if rank.holder or rank.failures or not is_ready(old) or rank.index not in queued:
                continue
            is_due = self._txn.is_due_or_wait(
                rank.surged_at + NO_ROOM_AFTER_S, JobSubject(rank.job)
            )
            if is_due and self._goal.why_replace(old):
                yield old

    def _surge(self, old: Attempt) -> None:
        rank = edit(self._state.ranks[rank_key(old.job, 0, old.rank)])
        rank.predecessor, rank.holder, rank.surged_at = rank.holder, "", self._txn.now
        rank.failures, rank.not_before = 0, 0
        self._state.put_rank(rank)
        self._txn.review_rank(RankId(old.job, 0, old.rank))
        self._txn.note("starting a replacement", task=rank.predecessor, reason="max_surge")

    def _review_when_the_budget_grows(self) -> None:
        txn, waiting = self._txn, self._txn.launch_queue
        times = chain(
            self._goal.young.values(),
            (at + NO_ROOM_AFTER_S for at in waiting.queued_since.get(self._name, {}).values()),
            (room.until for room in waiting.found_room.get(self._name, {}).values()),
        )
        next_at = min((at for at in times if at > txn.now), default=math.inf)
        txn.work_queue.add_at(next_at, JobSubject(self._name))

    def _stop(self, attempt: Attempt, reason: Reason.ValueType, budget: DisruptionBudget) -> None:
        budget.spend(attempt)
        attempts.stop(self._txn, attempt, reason)

    def _stop_to_replace(self, attempt: Attempt, reason: Reason.ValueType) -> None:
        if not attempt.stop_reason:
            quota.keep_for_replacement(self._state, attempt, self._goal.version_for(attempt.rank))
        attempts.stop(self._txn, attempt, reason)

    def _has_room(self, attempt: Attempt) -> bool:
        return self._room.has_room(attempt, self._goal.version_for(attempt.rank))

    def _attempts(self, task_ids: Iterable[str]) -> list[Attempt]:
        return [self._state.attempts[task_id] for task_id in task_ids]
