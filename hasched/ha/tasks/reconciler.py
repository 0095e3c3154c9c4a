"""Reviews one task: repeats its kill, or asks the master about it, until it runs or is over.

Mesos drops calls and forgets kills, so nothing here is sent just once.
"""

from dataclasses import dataclass
from typing import Any

from hasched.ha.log.tables import Tables
from hasched.ha.tasks.backoff import Backoff
from hasched.ha.tasks.calls import Kill
from hasched.ha.tasks.lifecycle import (
    FORGET_AGENT_AFTER_S,
    RUNNING,
    TaskState,
    is_unsettled,
    must_die,
    unreachable_since,
)
from hasched.ha.tasks.owner import TaskOwner, write_off
from hasched.ha.tasks.reconciliation import Reconciliation
from hasched.ha.tasks.session import Session
from hasched.ha.tasks.unknown import UnknownTaskTracker
from hasched.ha.tasks.unreachable import UnreachableTracker
from hasched.ha.transaction import Effects, Transaction
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt

FIRST_QUESTION_S = 5.0
EXECUTOR_OVERDUE_S = 2.0  # after the grace, for a custom executor to report its task's end


@dataclass(slots=True, kw_only=True)
class _Schedule(Backoff):
    killing: bool
    state: TaskState
    since: float


class TaskReconciler:
    def __init__(
        self,
        tables: Tables,
        transaction: Transaction[Effects[Any]],
        session: Session,
        owner: TaskOwner,
        unknown: UnknownTaskTracker,
        unreachable: UnreachableTracker,
        reconciliation: Reconciliation,
    ) -> None:
        self._tables = tables
        self._transaction = transaction
        self._session = session
        self._owner = owner
        self._unknown = unknown
        self._unreachable = unreachable
        self._reconciliation = reconciliation
        self._schedules: dict[str, _Schedule] = {}

    def reset_backoff(self, task_id: str) -> None:
        """For when earlier calls about it may have come to nothing."""
        self._schedules.pop(task_id, None)

    def review(self, task_id: str) -> float | None:
        task = self._owner.tasks.get(task_id)
        if task is None or not is_unsettled(task):
            self._schedules.pop(task_id, None)
            self._unknown.forget(task_id)
            self._unreachable.forget(task_id)
        elif task.generation < self._tables.cluster.generation:
            write_off(self._owner, task, records.FRAMEWORK_REMOVED)
        elif self._is_forgotten_by_mesos(task):
            write_off(self._owner, task, records.AGENT_LOST)
        elif self._session.subscription:
            return self._kill_or_ask(task)
        return None

    def _kill_or_ask(self, task: Attempt) -> float:
        """Returns when to look again."""
        now = self._transaction.now
        killing = must_die(task) and not self._owner.is_kill_paused(task)
        if killing and (held_until := self._owner.kill_held_until(task)) > now:
            return held_until
        schedule = self._schedules.get(task.id)
        if schedule is None or (schedule.killing, schedule.state) != (killing, task.state):
            first_at = now if killing else now + FIRST_QUESTION_S
            schedule = _Schedule(first_at, killing=killing, state=task.state, since=now)
            self._schedules[task.id] = schedule
        ask_again_at = self._unknown.ask_again_at(task.id)
        if ask_again_at is not None and ask_again_at > schedule.last_at:
            schedule.next_at = min(schedule.next_at, ask_again_at)
        if schedule.is_due(now):
            grace_s = self._owner.kill_grace_s(task) if killing else None
            # Docker sends another SIGTERM for each KILL, and many programs quit at once on that.
            is_in_grace = task.state == RUNNING and task.killing_at + (grace_s or 0) > now
            if killing and not (is_in_grace and task.killing_at):
                self._transaction.effects.calls.append(Kill(task.id, task.agent_id, grace_s))
            else:
                self._reconciliation.ask(task.id, task.agent_id)
            # Mesos leaves it to a custom executor to obey a KILL, and enforces only a SHUTDOWN.
            if grace_s is not None and task.executor_id and task.state == RUNNING:
                overdue_at = (task.killing_at or schedule.since) + grace_s + EXECUTOR_OVERDUE_S
                if now >= overdue_at:
                    self._owner.shut_down_executor(task)
                else:
                    schedule.next_at = min(schedule.next_at, overdue_at)
        return schedule.next_at

    def _is_forgotten_by_mesos(self, task: Attempt) -> bool:
        """Whether Mesos has forgotten its agent by now, and nothing waits for it."""
        if not 0 < unreachable_since(task) < self._transaction.now - FORGET_AGENT_AFTER_S:
            return False
        is_awaited = task.lingering and self._owner.blocks_replacement(task)
        return not is_awaited and not self._owner.is_relied_on(task)
