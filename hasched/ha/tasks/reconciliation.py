"""Asks the master about every live task, in rounds: on each new stream, and now and then.

A round asks explicitly, in paced batches, until every task has answered. Then it asks
implicitly, which turns up tasks that have no record. A master says nothing about an agent that has
yet to come back to it, so silence only ever leads to asking again.
"""

import math
from collections import deque
from itertools import chain
from typing import Any

from hasched.ha.log.tables import Tables
from hasched.ha.tasks.calls import Reconcile
from hasched.ha.tasks.owner import TaskOwner
from hasched.ha.transaction import Effects, Transaction

ROUND_INTERVAL_S = 600.0
BATCH_WAIT_S = 0.5  # the next batch goes after this, or once this one has been answered
FIRST_RETRY_S = 1.0
LAST_RETRY_S = 15.0
# Implicit answers have no end marker, so a question about no task follows them. With no agent's ID,
# it is answered only once every agent is back at a new master, or has been given up.
END_MARKER = "hasched.end-of-reconciliation"


class Reconciliation:
    def __init__(
        self,
        tables: Tables,
        transaction: Transaction[Effects[Any]],
        owner: TaskOwner,
        batch_size: int,
    ) -> None:
        self._tables = tables
        self._transaction = transaction
        self._owner = owner
        self._batch_size = batch_size
        self._in_round = False
        self._unanswered: dict[str, None] = {}
        self._to_ask: deque[str] = deque()
        self._batch: set[str] = set()
        self._extra: list[tuple[str, str]] = []
        self._retry_s = FIRST_RETRY_S
        self._next_at = math.inf
        self._unverified: dict[str, str] = {}
        self._verify_at = math.inf

    @property
    def next_deadline(self) -> float:
        return min(self._round_deadline, self._verify_at)

    @property
    def _round_deadline(self) -> float:
        may_go_on = not self._batch and (self._to_ask or not self._unanswered)
        return -math.inf if self._in_round and may_go_on else self._next_at

    def restart(self, at: float) -> None:
        """For a new stream: a round begins at that time."""
        self._in_round = False
        self._next_at = at
        self._extra.clear()

    def _begin(self) -> None:
        """A round under way keeps its place; the tasks that it has covered go to its end."""
        owner = self._owner
        order = chain(owner.unsettled_ids(), self._to_ask, self._unanswered, owner.live_ids())
        self._unanswered = dict.fromkeys(order)
        self._to_ask = deque(self._unanswered)
        self._batch.clear()
        self._in_round = True
        self._retry_s = FIRST_RETRY_S

    def ask(self, task_id: str, agent_id: str) -> None:
        """Asks about one task in this step, apart from any round."""
        self._extra.append((task_id, agent_id))

    def verify(self, task_id: str, agent_id: str) -> None:
        """Asks about it until there is an answer, as the next round may be minutes away."""
        self.ask(task_id, agent_id)
        self._unverified[task_id] = agent_id
        self._verify_at = min(self._verify_at, self._transaction.now + FIRST_RETRY_S)

    def answered(self, task_id: str) -> None:
        self._unverified.pop(task_id, None)
        self._unanswered.pop(task_id, None)
        self._batch.discard(task_id)

    def send_questions(self) -> None:
        tasks, self._extra = self._extra, []
        if self._transaction.now >= self._verify_at:
            agents = {task_id: self._owner.agent_of(task_id) for task_id in self._unverified}
            self._unverified = {task: agent for task, agent in agents.items() if agent is not None}
            tasks += self._unverified.items()
            self._verify_at = self._transaction.now + LAST_RETRY_S if self._unverified else math.inf
        if self._transaction.now >= self._round_deadline:
            tasks += self._advance()
        if tasks:
            self._transaction.effects.calls.append(Reconcile(tasks))

    def _advance(self) -> list[tuple[str, str]]:
        now = self._transaction.now
        if not self._in_round:
            self._begin()
        if not self._unanswered:
            self._transaction.effects.calls.append(Reconcile([]))
            self._transaction.note("reconciled with Mesos")
            self._to_ask.clear()
            self._in_round = False
            self._next_at = now + ROUND_INTERVAL_S
            if self._tables.cluster.expects_strays:
                self._transaction.effects.calls.append(Reconcile([(END_MARKER, "")]))
                self._next_at = now + LAST_RETRY_S
            return []
        if not self._to_ask:
            self._to_ask.extend(self._unanswered)
        tasks = self._next_batch()
        self._batch = {task_id for task_id, _ in tasks}
        if self._to_ask:
            self._next_at = now + BATCH_WAIT_S
        else:
            self._next_at = now + self._retry_s
            self._retry_s = min(self._retry_s * 2, LAST_RETRY_S)
        return tasks

    def _next_batch(self) -> list[tuple[str, str]]:
        tasks: list[tuple[str, str]] = []
        while self._to_ask and len(tasks) < self._batch_size:
            if (task_id := self._to_ask.popleft()) not in self._unanswered:
                continue
            # Without the agent's ID, a task on an unreachable agent would read as unknown.
            if (agent_id := self._owner.agent_of(task_id)) is not None:
                tasks.append((task_id, agent_id))
            else:
                del self._unanswered[task_id]
        return tasks
