"""Stores the verdicts of `ready` checks, and what becoming ready, or ceasing to be, means."""

from hasched.ha.log.table import edit
from hasched.ha.tasks.updates import set_readiness
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.model.inputs import ReadinessChanged
from hasched.scheduler.tasks import attempts, crashes, stop_delay
from hasched.scheduler.transaction import Transaction
from hasched.scheduler.view import View


def receive(txn: Transaction, verdict: ReadinessChanged) -> None:
    """Takes a verdict of the leader's own prober. Mesos's come as status updates."""
    if verdict.task_id in txn.state.index.with_ready_check:
        old = txn.state.attempts[verdict.task_id]
        txn.guard(old.job, _store, txn, old, verdict.problem)


def note_change(view: View, old: Attempt, task: Attempt) -> None:
    """Sets the times that follow from what has been observed. The caller stores `task`."""
    checks = (old.health, task.health), (old.readiness, task.readiness)
    has_passed = any(before != after == Attempt.PASSING for before, after in checks)
    if not task.run and (task.started_at != old.started_at or has_passed):
        task.min_ready_from = crashes.min_ready_from(view, task)
    stop_delay.note_leaving(view, old, task)


def _store(txn: Transaction, old: Attempt, problem: str) -> None:
    set_readiness(task := edit(old), problem)
    note_change(txn.view, old, task)
    if task.readiness != old.readiness:
        attempts.put(txn, task)
    elif task != old:
        txn.state.attempts.amend(task.id, task)
