"""Stops a service's outdated, drained and surplus tasks, as far as its budget allows.

It keeps no progress: each review counts what is ready, and spends what the budget leaves.
"""

import heapq
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import UNREACHABLE
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Rank, Reason
from hasched.scheduler.context import Context
from hasched.scheduler.memory.subjects import JobSubject, RankSubject
from hasched.scheduler.memory.waiting import NO_ROOM_AFTER_S, Search, errand_for
from hasched.scheduler.model.lifecycle import is_ready
from hasched.scheduler.model.state import rank_key
from hasched.scheduler.placement import replacements as room
from hasched.scheduler.services.budget import Budget
from hasched.scheduler.services.goal import Goal
from hasched.scheduler.tasks.attempts import Attempts

MAX_STOPS_PER_REVIEW = 500
# Beyond those that may go, so that a task with nowhere to go does not hold up the others.
MAX_ALTERNATIVES = 20


def to_replace(context: Context, goal: Goal) -> Iterator[Attempt]:
    """Wanted attempts that are not what their ranks should have, each once."""
    state, index = context.state, goal.index
    outdated = (index.wanted[edition] for edition in goal.outdated_editions())
    canaries = (
        rank.holder for n in range(goal.canaries) if (rank := state.rank(goal.job.name, 0, n))
    )
    leaving = _on_closed_agents(context, goal)
    seen = {""}
    for task_id in chain(canaries, leaving, chain.from_iterable(outdated)):
        if task_id not in seen:
            seen.add(task_id)
            attempt = state.attempts[task_id]
            if not attempt.stop_reason and attempt.rank < goal.wanted and goal.why_replace(attempt):
                yield attempt


def _on_closed_agents(context: Context, goal: Goal) -> Iterator[str]:
    """The service's tasks on hosts that are drained, or due for maintenance."""
    index, on_agent = goal.index, context.state.index.on_agent
    closed = (a for a in context.maintenance.agents(context.now) if a in index.crowd.per_agent)
    return (task for agent in closed for task in on_agent.of(agent) if task in index.live)


class Rolling:
    def __init__(self, context: Context, attempts: Attempts) -> None:
        self._context = context
        self._state = context.state
        self._attempts = attempts
        self._launch_queue = attempts.launch_queue

    def reset(self, job: str) -> None:
        """Ends a search for room, because the job's goal may have changed."""
        self._context.moves.searches.pop(job, None)
        self._launch_queue.end_errand(errand_for(job))
        kept = self._context.moves.found.get(job, {})
        for attempt in filter(None, map(self._state.attempts.get, list(kept))):
            if not attempt.stop_reason:
                del kept[attempt.id]

    def review(self, goal: Goal) -> None:
        context, name = self._context, goal.job.name
        self._count_placed(goal)
        self._obey_forced_drains(goal)
        # A scale-down goes on during a pause, as a user asked for it.
        is_replacing = not self._state.cluster.paused and any(to_replace(context, goal))
        # Nothing could be launched in a stopped task's place.
        is_replacing = is_replacing and not context.prerequisites.lack(goal.spec)
        homeless: list[Attempt] = []
        most = 0
        if is_replacing or goal.surplus:
            budget = Budget(context, goal)
            if is_replacing:
                homeless = self._stop_unready(goal)
                most = len(homeless)
                homeless += self._replace(goal, budget)
                most += budget.replacements
            # Afterwards, so that surplus tasks stand in for those that are being replaced.
            self._scale_down(goal, budget)
            self._review_when_the_budget_grows(goal)
        if homeless and most and not room.release_used(context, name):
            self._search(goal, homeless, most)
        elif name in context.moves.searches:
            self.reset(name)

    def _count_placed(self, goal: Goal) -> None:
        job = self._state.jobs[goal.job.name]
        placed = min(max(job.most_placed, goal.index.of_run(0).held), goal.wanted)
        if placed != job.most_placed:
            job = edit(job)
            job.most_placed = placed
            self._state.jobs.put(job.name, job)

    def _obey_forced_drains(self, goal: Goal) -> None:
        for attempt in [
            self._state.attempts[task] for task in _on_closed_agents(self._context, goal)
        ]:
            drain = self._state.drains.get(attempt.host)
            if drain and drain.forced and not attempt.volume_id:
                self._attempts.stop(attempt, records.DRAINED)

    def _scale_down(self, goal: Goal, budget: Budget) -> None:
        """The tasks that have yet to prove themselves go first, and then the highest ranks."""

        def urgency(task_id: str) -> tuple[bool, int, int]:
            if task_id not in goal.unproven:
                return False, 0, goal.index.live[task_id]
            attempt = self._state.attempts[task_id]
            # A young task of the stable version is the likeliest of them to last.
            return True, 0 if goal.runs_stable(attempt) else attempt.version, attempt.rank

        in_order = heapq.nlargest(MAX_STOPS_PER_REVIEW, goal.surplus, key=urgency)
        surplus = (self._state.attempts[task_id] for task_id in in_order)
        for attempt in list(islice(surplus, budget.removals())):
            self._stop(attempt, records.SCALED_DOWN, budget)
        # A surplus task may hold the very room that a lower rank waits for.
        needed = budget.without_room - goal.index.of_run(0).live_states["stopping"]
        if needed > 0 and not self._state.cluster.paused and not goal.spec.volumes:
            is_trusted = goal.proven or not goal.job.rollout.has_failed
            most = min(needed, budget.removals(making_room=True)) if is_trusted else 0
            movable = (each for each in surplus if room.has_room(self._context, goal, each))
            for attempt in list(islice(movable, most)):
                self._stop(attempt, records.SCALED_DOWN, budget)

    def _stop_unready(self, goal: Goal) -> list[Attempt]:
        """They serve nobody, and may be stuck on the very fault that an update mends.

        One of a version that has worked may yet become ready, so it goes only if the next has room,
        and is not known to fail. Those with nowhere to go are returned.
        """
        homeless = []
        for attempt in [self._state.attempts[task_id] for task_id in goal.index.unready]:
            # The rank of an unreachable one is not free until `replace_after` says so.
            if attempt.state == UNREACHABLE or not (reason := goal.why_replace(attempt)):
                continue
            is_stable = goal.is_on_trial and goal.runs_stable(attempt)
            rollout = goal.job.rollout
            if is_stable and (rollout.has_failed or attempt.launched_at > rollout.began_at):
                continue
            may_recover = is_stable or reason == records.DRAINED
            if not may_recover or room.has_room(self._context, goal, attempt):
                self._attempts.stop(attempt, reason)
            else:
                homeless.append(attempt)
        return homeless

    def _replace(self, goal: Goal, budget: Budget) -> list[Attempt]:
        """Returns some of the tasks that may go once there is room for their replacements."""
        max_surge = goal.spec.update.max_surge
        homeless = self._stop_where_there_is_room(goal, budget, self._stalled_surges(goal))
        if not max_surge:
            return homeless + self._stop_where_there_is_room(goal, budget, self._serving(goal))
        # Surging costs no availability, so a service that allows it loses none while there is room.
        surges = min(max(0, max_surge - len(goal.index.surging)), MAX_STOPS_PER_REVIEW)
        for attempt in list(islice(self._serving(goal), surges)):
            self._surge(self._state.ranks[rank_key(attempt.job, 0, attempt.rank)])
        return homeless

    def _stop_where_there_is_room(
        self, goal: Goal, budget: Budget, candidates: Iterable[Attempt]
    ) -> list[Attempt]:
        most, homeless = min(budget.replacements, MAX_STOPS_PER_REVIEW), []
        for attempt in list(islice(candidates, most + MAX_ALTERNATIVES if most else 0)):
            if not budget.allows_replacing(attempt):
                continue
            if room.has_room(self._context, goal, attempt):
                self._stop(attempt, goal.why_replace(attempt), budget)
            else:
                homeless.append(attempt)
        return homeless

    def _serving(self, goal: Goal) -> Iterator[Attempt]:
        """The ready tasks to replace. Those that have yet to prove themselves go first."""
        young = filter(goal.why_replace, map(self._state.attempts.__getitem__, goal.unproven))
        rest = (a for a in to_replace(self._context, goal) if a.id not in goal.unproven)
        for attempt in filter(is_ready, chain(young, rest)):
            rank = self._state.rank_held_by(attempt)
            if rank and not rank.predecessor and rank.index < goal.wanted:
                yield attempt

    def _stalled_surges(self, goal: Goal) -> Iterator[Attempt]:
        """The old tasks whose replacements have found no room beside them."""
        queued_since = self._context.queued_since.get(goal.job.name, {})
        for number in goal.index.surging:
            rank = self._state.ranks[rank_key(goal.job.name, 0, number)]
            old = self._state.attempts[rank.predecessor]
            if rank.holder or rank.failures or not is_ready(old) or number not in queued_since:
                continue
            if (due_at := rank.surged_at + NO_ROOM_AFTER_S) > self._context.now:
                self._context.work_queue.add_at(due_at, JobSubject(rank.job))
            elif goal.why_replace(old):
                yield old

    def _surge(self, rank: Rank) -> None:
        rank = edit(rank)
        rank.predecessor, rank.holder, rank.surged_at = rank.holder, "", self._context.now
        rank.failures, rank.not_before = 0, 0
        self._state.put_rank(rank)
        self._context.work_queue.add(RankSubject(rank.job, 0, rank.index))
        self._context.work_queue.add(JobSubject(rank.job))
        self._context.note("starting a replacement", task=rank.predecessor, reason="max_surge")

    def _stop(self, attempt: Attempt, reason: Reason.ValueType, budget: Budget) -> None:
        budget.spend(attempt)
        self._attempts.stop(attempt, reason)

    def _search(self, goal: Goal, tasks: list[Attempt], most: int) -> None:
        context, name = self._context, goal.job.name
        since = context.moves.searches[name].since if name in context.moves.searches else None
        context.moves.searches[name] = Search([t.id for t in tasks], most, since or context.now)
        self._launch_queue.add_errand(errand_for(name), context.prerequisites.role_of(goal.spec))

    def _review_when_the_budget_grows(self, goal: Goal) -> None:
        context, name = self._context, goal.job.name
        times = chain(
            goal.unproven.values(),
            (since + NO_ROOM_AFTER_S for since in context.queued_since.get(name, {}).values()),
            (kept.until for kept in context.moves.found.get(name, {}).values()),
        )
        if at := min((at for at in times if at > context.now), default=None):
            context.work_queue.add_at(at, JobSubject(name))
