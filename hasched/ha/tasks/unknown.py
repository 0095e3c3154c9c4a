"""Decides when to believe a master that says it does not know a task.

It can be wrong: the launch may still be on its way, or the master may have been deposed. So the
answer ends only a task that has never had an update, or that nothing relies on, and only when

1. the stream on which it was launched is closed, so that Mesos would refuse the launch now;
2. the master says so twice, some time apart, since its agent may just have come back; and
3. that master took the launch itself, or others name it the leader after its answer.

Any other task becomes unreachable: see `unreachable.py`.
"""

from functools import partial
from typing import Any

from hasched.ha.tasks.lifecycle import OVER, is_live, must_die
from hasched.ha.tasks.owner import TaskOwner, write_off
from hasched.ha.tasks.session import Session
from hasched.ha.transaction import Effects, Transaction
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt

ASK_AGAIN_AFTER_S = 2.0


class UnknownTaskTracker:
    def __init__(
        self, transaction: Transaction[Effects[Any]], session: Session, owner: TaskOwner
    ) -> None:
        self._transaction = transaction
        self._session = session
        self._owner = owner
        self._ask_again_at: dict[str, float] = {}
        self._tickets: dict[str, int] = {}

    def stream_changed(self) -> None:
        self._ask_again_at.clear()
        self._tickets.clear()

    def forget(self, task_id: str) -> None:
        self._ask_again_at.pop(task_id, None)
        self._tickets.pop(task_id, None)

    def ask_again_at(self, task_id: str) -> float | None:
        return self._ask_again_at.get(task_id)

    def report(self, task: Attempt) -> bool:
        """Takes one such answer. False means that the task must be treated as unreachable."""
        owner, session, now = self._owner, self._session, self._transaction.now
        if (subscription := session.subscription) is None or not is_live(task):
            return True
        if owner.is_kill_paused(task) or (must_die(task) and owner.kill_held_until(task) > now):
            return True  # writing it off now would cancel the kill that is put off
        is_unconfirmed = task.state not in OVER and not task.may_have_started
        if must_die(task) and not is_unconfirmed:
            owner.shut_down_executor(task)
        if not is_unconfirmed and owner.is_relied_on(task):
            return False
        if task.lingering and owner.shares_executor(task):
            return False  # it cannot be stopped before the executor's other tasks have ended
        if is_unconfirmed and (task.epoch, task.stream) == (session.epoch, subscription.stream):
            self._transaction.effects.resubscribe = True
        elif task.id not in self._ask_again_at:
            self._ask_again_at[task.id] = now + self._wait_s(task)
            owner.review_soon(task)
        elif now < self._ask_again_at[task.id]:
            pass
        elif task.master_id == subscription.master_id:
            self._conclude(task)
        else:
            self._tickets.setdefault(task.id, session.confirm_master())
        return True

    def master_confirmed(self, ticket: int) -> None:
        for task_id in [task for task, needed in self._tickets.items() if needed <= ticket]:
            task = self._owner.tasks.get(task_id)
            if task and is_live(task):
                self._owner.guarded(task, partial(self._conclude, task))
            self.forget(task_id)

    def _wait_s(self, task: Attempt) -> float:
        """A task that has shown life is being shut down, and may use all of its grace."""
        has_shown_life = task.lingering and not task.unreachable_at
        return ASK_AGAIN_AFTER_S + (self._owner.shutdown_grace_s(task) if has_shown_life else 0)

    def _conclude(self, task: Attempt) -> None:
        self.forget(task.id)
        reason = records.UNKNOWN_TO_MASTER if task.may_have_started else records.NEVER_STARTED
        write_off(self._owner, task, reason)
