"""Decides when to believe a master that says a task is unreachable.

The task may be replaced only if the present stream's master has said so, and that master took the
launch itself, or others name it the leader after its answer. A deposed master says it of every task
that its successor launched.
"""

from hasched.ha.tasks.owner import TaskOwner
from hasched.ha.tasks.session import Session


class UnreachableTracker:
    def __init__(self, session: Session, owner: TaskOwner) -> None:
        self._session = session
        self._owner = owner
        self._confirmed = session.confirmed_unreachable
        self._tickets: dict[str, int] = {}  # the confirmation that each task waits for

    def stream_changed(self) -> list[str]:
        """Returns the tasks that the last stream's master had confirmed."""
        confirmed = list(self._confirmed)
        self._confirmed.clear()
        self._tickets.clear()
        return confirmed

    def report(self, task_id: str, launched_through: str) -> None:
        subscription = self._session.subscription
        if subscription is None or task_id in self._confirmed:
            return
        if launched_through == subscription.master_id:
            self._confirm(task_id)
        else:
            self._tickets.setdefault(task_id, self._session.confirm_master())

    def forget(self, task_id: str) -> None:
        self._tickets.pop(task_id, None)
        self._confirmed.pop(task_id, None)

    def master_confirmed(self, ticket: int) -> None:
        for task_id in [task for task, needed in self._tickets.items() if needed <= ticket]:
            self._confirm(task_id)

    def _confirm(self, task_id: str) -> None:
        self._tickets.pop(task_id, None)
        self._confirmed[task_id] = None
        self._owner.confirmed_unreachable(task_id)
