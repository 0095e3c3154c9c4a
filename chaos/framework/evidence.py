"""A framework's history, sorted by task."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from chaos.framework import facts
from chaos.framework.scheduler import IN_DOUBT
from chaos.history import (
    AttemptStored,
    CallSent,
    Fact,
    History,
    RecordsLost,
    TaskEnded,
    TaskStarted,
    TeardownSent,
    UpdateSent,
)


@dataclass
class Task:
    # What happened on the agents.
    starts: list[TaskStarted] = field(default_factory=list)
    ends: list[TaskEnded] = field(default_factory=list)
    records_lost_at: list[float] = field(default_factory=list)  # by an agent that it was sent to
    # What passed to and from Mesos.
    calls: list[CallSent] = field(default_factory=list)
    updates: list[UpdateSent] = field(default_factory=list)
    # What was stored.
    attempts: list[AttemptStored] = field(default_factory=list)
    launches: list[facts.LaunchStored] = field(default_factory=list)
    items: list[facts.ItemStored] = field(default_factory=list)
    # What the framework saw and did.
    requests: list[facts.LaunchRequested] = field(default_factory=list)
    kills: list[facts.KillRequested] = field(default_factory=list)
    deliveries: list[facts.UpdateDelivered] = field(default_factory=list)

    @property
    def outcomes(self) -> list[facts.LaunchStored]:
        """The record that first held each terminal update. A dropped ID can be launched again."""
        before = [None, *self.launches]
        return [
            launch
            for earlier, launch in zip(before, self.launches, strict=False)
            if launch.is_terminal and not (earlier and earlier.is_terminal)
        ]

    def is_running(self, at: float) -> bool:
        return sum(s.at <= at for s in self.starts) > sum(e.at <= at for e in self.ends)

    def was_in_doubt(self, by: float) -> bool:
        """Whether Mesos had said that it could not tell what had become of the task."""
        return any(u.at <= by and (u.state in IN_DOUBT or _is_denial(u)) for u in self.updates)

    def was_denied_twice(self, by: float) -> bool:
        """Mesos's stated limit: it can deny knowing a task whose launch is still on its way."""
        denials = [u.at for u in self.updates if _is_denial(u) and u.at <= by]
        return len(denials) >= 2 and denials[-1] - denials[0] >= 1

    def ran_unheard(self, by: float) -> bool:
        """Mesos's stated limit: an agent that loses its records forgets that a task ran."""
        return any(self.starts[0].at <= at <= by for at in self.records_lost_at if self.starts)

    @property
    def is_disowned(self) -> bool:
        return bool(self.updates) and _is_denial(self.updates[-1])


def _is_denial(update: UpdateSent) -> bool:
    return (update.state, update.reason) == ("TASK_GONE", "REASON_RECONCILIATION")


class Evidence:
    def __init__(self, history: History) -> None:
        self.history = history
        self._positions = {id(fact): index for index, fact in enumerate(history.facts)}
        (self.plan,) = history.of(facts.PlanChosen)
        self.teardown_at = min((sent.at for sent in history.of(TeardownSent)), default=math.inf)
        self.tasks: defaultdict[str, Task] = defaultdict(Task)
        lists: dict[type[Any], str] = {
            TaskStarted: "starts",
            TaskEnded: "ends",
            CallSent: "calls",
            UpdateSent: "updates",
            AttemptStored: "attempts",
            facts.LaunchStored: "launches",
            facts.LaunchRequested: "requests",
            facts.KillRequested: "kills",
            facts.UpdateDelivered: "deliveries",
        }
        for kind, name in lists.items():
            for fact in history.of(kind):
                getattr(self.tasks[fact.task_id], name).append(fact)
        for item in history.of(facts.ItemStored):
            if item.key.startswith("task/"):
                self.tasks[item.key.removeprefix("task/")].items.append(item)
        for loss in history.of(RecordsLost):
            for task in self.tasks.values():
                if any(call.agent_id == loss.agent_id for call in task.calls):
                    task.records_lost_at.append(loss.at)

    def position(self, fact: Fact) -> int:
        """Its place in the order of recording."""
        return self._positions[id(fact)]
