"""Asks the master about every live task, in rounds: on each new stream, and now and then.

A round asks explicitly, in paced batches, until every task has answered. Then it asks
implicitly, which turns up strays. A master says nothing about an agent that has yet to come
back to it, so silence only ever leads to asking again.
"""

import math
from collections import deque
from itertools import chain

from hasched.scheduler.context import Context
from hasched.scheduler.model.effects import Reconcile
from hasched.scheduler.model.lifecycle import is_live

ROUND_INTERVAL_S = 600.0
BATCH_WAIT_S = 0.5  # the next batch goes after this, or once this one has been answered
FIRST_RETRY_S = 1.0
LAST_RETRY_S = 15.0
# Implicit answers have no end marker, so a question about no task follows them. With no agent's ID,
# it is answered only once every agent is back at a new master, or has been given up.
END_MARKER = "hasched.end-of-reconciliation"


class Reconciliation:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._strays = context.strays
        self._in_round = False
        self._unanswered: dict[str, None] = {}
        self._to_ask: deque[str] = deque()
        self._batch: set[str] = set()
        self._extra: list[tuple[str, str]] = []
        self._retry_s = FIRST_RETRY_S
        self._next_at = math.inf
        self._unverified: dict[str, None] = {}
        self._verify_at = math.inf

    @property
    def next_deadline(self) -> float:
        return min(self._round_deadline, self._verify_at)

    @property
    def _round_deadline(self) -> float:
        may_go_on = not self._batch and (self._to_ask or not self._unanswered)
        return -math.inf if self._in_round and may_go_on else self._next_at

    def stream_changed(self) -> None:
        self._in_round = False
        self._next_at = self._context.after_head_start
        self._extra.clear()

    def _begin(self) -> None:
        """A round under way keeps its place; the tasks that it has covered go to its end."""
        index = self._context.state.index
        live = (job.live for job in index.jobs.values())
        order = chain(index.unsettled, self._to_ask, self._unanswered, self._strays, *live)
        self._unanswered = dict.fromkeys(order)
        self._to_ask = deque(self._unanswered)
        self._batch.clear()
        self._in_round = True
        self._retry_s = FIRST_RETRY_S

    def ask(self, task_id: str, agent_id: str) -> None:
        """Asks about one task in this step, apart from any round."""
        self._extra.append((task_id, agent_id))

    def verify(self, stray: str) -> None:
        """Asks about it until there is an answer, as the next round may be minutes away."""
        self.ask(stray, self._strays[stray].agent_id)
        self._unverified[stray] = None
        self._verify_at = min(self._verify_at, self._context.now + FIRST_RETRY_S)

    def answered(self, task_id: str) -> None:
        self._unverified.pop(task_id, None)
        self._unanswered.pop(task_id, None)
        self._batch.discard(task_id)

    def send_questions(self) -> None:
        tasks, self._extra = self._extra, []
        if self._context.now >= self._verify_at:
            self._unverified = {stray: None for stray in self._unverified if stray in self._strays}
            tasks += [(stray, self._strays[stray].agent_id) for stray in self._unverified]
            self._verify_at = self._context.now + LAST_RETRY_S if self._unverified else math.inf
        if self._context.now >= self._round_deadline:
            tasks += self._advance()
        if tasks:
            self._context.effects.calls.append(Reconcile(tasks))

    def _advance(self) -> list[tuple[str, str]]:
        now = self._context.now
        if not self._in_round:
            self._begin()
        if not self._unanswered:
            self._context.effects.calls.append(Reconcile([]))
            self._context.note("reconciled with Mesos")
            self._to_ask.clear()
            self._in_round = False
            self._next_at = now + ROUND_INTERVAL_S
            if self._context.awaits_strays:
                self._context.effects.calls.append(Reconcile([(END_MARKER, "")]))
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
        attempts = self._context.state.attempts
        tasks: list[tuple[str, str]] = []
        while self._to_ask and len(tasks) < self._context.limits.tasks_per_reconcile:
            if (task_id := self._to_ask.popleft()) not in self._unanswered:
                continue
            attempt = attempts.get(task_id)
            # Without the agent's ID, a task on an unreachable agent would read as unknown.
            if attempt and is_live(attempt):
                tasks.append((task_id, attempt.agent_id))
            elif task_id in self._strays:
                tasks.append((task_id, self._strays[task_id].agent_id))
            else:
                del self._unanswered[task_id]
        return tasks
