"""Stores the results of the health checks that the leader makes, as Marathon did before it.

A check cannot be added to a running task, so this lasts until the task is replaced.
"""

from hasched.ha.log.table import edit
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.model.inputs import HealthChecked
from hasched.scheduler.tasks import attempts, readiness
from hasched.scheduler.transaction import Transaction


def receive(txn: Transaction, result: HealthChecked) -> None:
    if result.task_id in txn.state.index.with_leader_check:
        old = txn.state.attempts[result.task_id]
        txn.guard(old.job, _store, txn, old, result.has_passed)


def _store(txn: Transaction, old: Attempt, has_passed: bool) -> None:
    if (check := txn.state.spec(old.job, old.version).health) is None:
        return
    is_in_grace = old.health == Attempt.AWAITED and txn.now < old.started_at + check.grace
    if is_in_grace and not has_passed:
        return
    task = edit(old)
    task.health = Attempt.PASSING if has_passed else Attempt.FAILING
    task.failed_checks = 0 if has_passed else old.failed_checks + 1
    readiness.note_change(txn.view, old, task)
    if task.failed_checks >= check.failures:
        attempts.stop(txn, task, records.UNHEALTHY)
    elif task != old:
        attempts.put(txn, task)
