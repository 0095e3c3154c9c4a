"""The entry point of task tracking, which joins its parts for one epoch.

The application's duties, in each step:

- Pass on every status update, and every change of the session.
- Call `review` for each task that it has changed, and again at the time that this returns.
- Call `reconciliation.send_questions` last, while there is a subscription.
"""

from typing import Any

from hasched.ha.log.tables import Tables
from hasched.ha.tasks.owner import TaskOwner
from hasched.ha.tasks.reconciler import TaskReconciler
from hasched.ha.tasks.reconciliation import Reconciliation
from hasched.ha.tasks.session import Session
from hasched.ha.tasks.status import Update
from hasched.ha.tasks.unknown import UnknownTaskTracker
from hasched.ha.tasks.unreachable import UnreachableTracker
from hasched.ha.tasks.updates import UpdateReceiver
from hasched.ha.transaction import Effects, Transaction

TASKS_PER_RECONCILE = 1_000
UPDATE_UUIDS_PER_TASK = 8


class TaskTracker:
    def __init__(
        self,
        tables: Tables,
        transaction: Transaction[Effects[Any]],
        session: Session,
        owner: TaskOwner,
        *,
        tasks_per_reconcile: int = TASKS_PER_RECONCILE,
        update_uuids_per_task: int = UPDATE_UUIDS_PER_TASK,
    ) -> None:
        self._unknown = unknown = UnknownTaskTracker(transaction, session, owner)
        self.unreachable = unreachable = UnreachableTracker(session, owner)
        self.reconciliation = Reconciliation(tables, transaction, owner, tasks_per_reconcile)
        self.reconciler = TaskReconciler(
            tables, transaction, session, owner, unknown, unreachable, self.reconciliation
        )
        self._updates = UpdateReceiver(
            transaction, owner, unknown, unreachable, update_uuids_per_task
        )

    def receive(self, update: Update) -> None:
        self.reconciliation.answered(update.task_id)
        self._updates.receive(update)

    def review(self, task_id: str) -> float | None:
        """Returns when to review it again."""
        return self.reconciler.review(task_id)

    def master_confirmed(self, ticket: int) -> None:
        self._unknown.master_confirmed(ticket)
        self.unreachable.master_confirmed(ticket)

    def stream_changed(self) -> list[str]:
        """Returns the tasks that are no longer confirmed to be unreachable."""
        self._unknown.stream_changed()
        return self.unreachable.stream_changed()
