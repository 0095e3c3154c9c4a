"""Replaces a service's tasks within its `update` limits, whatever the reason for replacing them.

It keeps no progress: each review counts what is ready, and spends what the limits leave.
"""

from collections.abc import Iterator
from itertools import chain, islice

from hasched.core.agenda import JobSubject, RankSubject
from hasched.core.attempts import Attempts
from hasched.core.context import Context
from hasched.core.lifecycle import UNREACHABLE, is_ready
from hasched.core.services.goal import Goal
from hasched.core.state import State, rank_key
from hasched.core.table import edit
from hasched.proto.records_pb2 import Attempt, Rank

# A surge that has found no place for this long may use `max_unavailable` to make one.
MAKE_ROOM_AFTER_S = 10.0
MAX_REPLACEMENTS_PER_REVIEW = 500


def available(state: State, goal: Goal) -> int:
    """The ranks that are served. It errs low while ranks that were scaled away remain."""
    index = goal.index
    doubly = sum(
        all(map(is_ready, _attempts(state, rank))) for rank in _surging(state, goal) if rank.holder
    )
    return index.ready - doubly - max(0, len(index.of_run(0).ranks) - goal.wanted)


def to_replace(context: Context, goal: Goal) -> Iterator[Attempt]:
    """Wanted attempts that are not what their ranks should have, each once."""
    state, index = context.state, goal.index
    outdated = (index.wanted[edition] for edition in goal.outdated_editions())
    canaries = (
        rank.holder for n in range(goal.canaries) if (rank := state.rank(goal.job.name, 0, n))
    )
    closed = (a for a in context.closures.agents(context.now) if a in index.crowd.per_agent)
    leaving = (task for a in closed for task in state.index.on_agent.of(a) if task in index.live)
    seen = {""}
    for task_id in chain(canaries, leaving, chain.from_iterable(outdated)):
        if task_id not in seen:
            seen.add(task_id)
            attempt = state.attempts[task_id]
            if not attempt.stop_reason and goal.why_replace(attempt):
                yield attempt


class Rolling:
    def __init__(self, context: Context, attempts: Attempts) -> None:
        self._context = context
        self._state = context.state
        self._attempts = attempts

    def review(self, goal: Goal) -> None:
        context = self._context
        if self._state.cluster.paused or not any(to_replace(context, goal)):
            return
        if context.prerequisites.lack(goal.spec):
            return  # nothing could be launched in a stopped task's place
        self._stop_idlers(goal)
        if goal.proven_at > context.now:
            context.agenda.add_at(goal.proven_at, JobSubject(goal.job.name))
            return
        update = goal.spec.update
        surges = max(0, update.max_surge - len(goal.index.surging))
        stops = max(0, update.max_unavailable - goal.wanted + available(self._state, goal))
        stops -= self._make_room(goal, stops)
        # Surging costs no availability, so a service that allows it loses none while there is room.
        most = min(surges if update.max_surge else stops, MAX_REPLACEMENTS_PER_REVIEW)
        for attempt, rank in list(islice(self._serving(goal), most)):
            if update.max_surge:
                self._surge(rank)
            else:
                self._attempts.stop(attempt, goal.why_replace(attempt))

    def _stop_idlers(self, goal: Goal) -> None:
        """They serve nobody, and may be stuck on the very fault that an update mends."""
        attempts = [self._state.attempts[task_id] for task_id in goal.index.unready]
        for attempt in attempts:
            # The rank of an unreachable one is not free until `replace_after` says so.
            if attempt.state != UNREACHABLE and (reason := goal.why_replace(attempt)):
                self._attempts.stop(attempt, reason)

    def _serving(self, goal: Goal) -> Iterator[tuple[Attempt, Rank]]:
        for attempt in filter(is_ready, to_replace(self._context, goal)):
            rank = self._state.rank_held_by(attempt)
            if rank and not rank.predecessor and rank.index < goal.wanted:
                yield attempt, rank

    def _surge(self, rank: Rank) -> None:
        rank = edit(rank)
        rank.predecessor, rank.holder, rank.surged_at = rank.holder, "", self._context.now
        rank.failures, rank.not_before = 0, 0
        self._state.put_rank(rank)
        self._context.agenda.add(RankSubject(rank.job, 0, rank.index))
        self._context.agenda.add(JobSubject(rank.job))
        self._context.note("starting a replacement", task=rank.predecessor, reason="max_surge")

    def _make_room(self, goal: Goal, most: int) -> int:
        """Returns how many it stopped."""
        stopped = 0
        for rank in list(_surging(self._state, goal)) if most else ():
            predecessor = self._state.attempts[rank.predecessor]
            if stopped == most or rank.holder or rank.failures or not is_ready(predecessor):
                continue
            if (due_at := rank.surged_at + MAKE_ROOM_AFTER_S) > self._context.now:
                self._context.agenda.add_at(due_at, JobSubject(rank.job))
            elif reason := goal.why_replace(predecessor):
                self._attempts.stop(predecessor, reason)
                stopped += 1
        return stopped


def _surging(state: State, goal: Goal) -> Iterator[Rank]:
    return (state.ranks[rank_key(goal.job.name, 0, number)] for number in goal.index.surging)


def _attempts(state: State, rank: Rank) -> tuple[Attempt, Attempt]:
    return state.attempts[rank.predecessor], state.attempts[rank.holder]
