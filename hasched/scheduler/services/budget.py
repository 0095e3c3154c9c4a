"""Decides whether a service's ready task may be stopped, for a rollout, a drain or a scale-down.

| A task is stopped    | If this many ranks stay served                                        |
|----------------------|-----------------------------------------------------------------------|
| to be replaced       | `instances - max_unavailable`, less the ranks that never had room     |
| by a scale-down      | `instances`, counting the surplus tasks that are still there          |
| for a lower rank     | as to be replaced, counting the surplus tasks                         |

A task that is to stay counts only once it has been ready for `min_ready`. A version that has
only ever failed is tried on one rank at a time, and never in place of the last ready task.
"""

from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.memory.launch_queue import NO_ROOM_AFTER_S
from hasched.scheduler.model.lifecycle import is_ready
from hasched.scheduler.services.goal import Goal
from hasched.scheduler.tasks import members
from hasched.scheduler.view import View


class DisruptionBudget:
    """Valid for one review of a service. It counts the stops that the review makes."""

    def __init__(self, view: View, goal: Goal) -> None:
        self._goal, self._state = goal, view.state
        state, index = view.state, goal.index
        self._ready, self._surplus = index.ready, len(goal.surplus)
        self._young = {task: state.attempts[task] for task in goal.young}
        for rank in state.ranks_in(goal.job.name, 0, index.surging):
            both = [state.attempts[task] for task in (rank.predecessor, rank.holder) if task]
            if len(both) == 2 and all(map(is_ready, both)):
                self.spend(both[1])  # the rank is served once
        queued = view.waiting.queued_since.get(goal.job.name, {}).values()
        self.without_room = sum(since + NO_ROOM_AFTER_S <= view.now for since in queued)

    @property
    def never_placed(self) -> int:
        """The ranks that the cluster has never had room for. An update cannot wait for those."""
        goal, service = self._goal, self._goal.index.of_run(0)
        if not self.without_room:
            return 0
        unopened = max(0, goal.to_run - len(service.ranks))
        waiting = self.without_room + len(members.awaited(self._state, goal.job))
        most_placed = max(goal.job.most_placed, goal.placed)
        return max(0, min(goal.wanted - most_placed, waiting + unopened))

    @property
    def floor(self) -> int:
        """How many ranks must stay served while tasks are replaced."""
        goal = self._goal
        least = goal.wanted - goal.spec.update.max_unavailable
        if goal.job.rollout.has_failed and not goal.available:
            least = max(least, goal.wanted - 1, 1)
        return max(least - self.never_placed, 1) if least > 0 else 0

    @property
    def served(self) -> int:
        """How many ranks count towards the floor."""
        goal = self._goal
        young = (a for a in self._young.values() if a.rank < goal.wanted)
        return self._ready - self._surplus - sum(not goal.why_replace(a) for a in young)

    @property
    def replacements(self) -> int:
        """How many ready tasks may be stopped to be replaced."""
        return max(0, self.served - self.floor)

    def allows_replacing(self, attempt: Attempt) -> bool:
        """Young tasks stand in only for a young task of their own version."""
        goal, is_young = self._goal, attempt.id in self._young
        uncounted = sum(
            not (is_young and goal.index.runs_alike(other.version, attempt.version))
            for other in self._young.values()
            if other.rank < goal.wanted
        )
        return min(self.served, self._ready - self._surplus - uncounted) > self.floor

    def removals(self, *, making_room: bool = False) -> int:
        """How many ready tasks of surplus ranks may be stopped."""
        wanted = self._goal.wanted
        counted = self._ready - sum(a.rank < wanted for a in self._young.values())
        return max(0, counted - (max(self.floor, min(1, wanted - 1)) if making_room else wanted))

    def spend(self, attempt: Attempt) -> None:
        self._ready -= 1
        self._surplus -= attempt.rank >= self._goal.wanted
        self._young.pop(attempt.id, None)
