"""Applies status updates to tasks, each once, and acknowledges them."""

from functools import partial
from typing import Any

from hasched.ha.log.table import edit
from hasched.ha.tasks.calls import Acknowledge
from hasched.ha.tasks.lifecycle import (
    FAILED,
    KILLED,
    LAUNCHING,
    LOST,
    OVER,
    RUNNING,
    SIGNS_OF_LIFE,
    UNREACHABLE,
    TaskState,
    next_state,
    reason_name,
)
from hasched.ha.tasks.owner import TaskOwner
from hasched.ha.tasks.status import Report, Update
from hasched.ha.tasks.unknown import UnknownTaskTracker
from hasched.ha.tasks.unreachable import UnreachableTracker
from hasched.ha.transaction import Effects, Transaction
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt


class UpdateReceiver:
    def __init__(
        self,
        transaction: Transaction[Effects[Any]],
        owner: TaskOwner,
        unknown: UnknownTaskTracker,
        unreachable: UnreachableTracker,
        uuids_per_task: int,
    ) -> None:
        self._transaction = transaction
        self._owner = owner
        self._unknown = unknown
        self._unreachable = unreachable
        self._uuids_per_task = uuids_per_task

    def receive(self, update: Update) -> None:
        if (task := self._owner.tasks.get(update.task_id)) is None:
            self._owner.untracked(update)
        elif not self._is_repeat(task, update):
            is_stored = self._owner.guarded(task, partial(self._apply, task, update))
            if not is_stored:
                return  # so that its agent goes on sending it
        if update.uuid:
            acknowledge = Acknowledge(update.task_id, update.agent_id, update.uuid)
            self._transaction.effects.calls.append(acknowledge)

    def _is_repeat(self, task: Attempt, update: Update) -> bool:
        return bool(update.uuid) and update.uuid in task.update_uuids

    def _apply(self, old: Attempt, update: Update) -> None:
        if update.report is not Report.NOT_FOUND:
            self._unknown.forget(update.task_id)
        elif self._unknown.report(old):
            return
        old_state = old.state
        is_routine = not update.uuid and update.report is Report.RUNNING and old_state == RUNNING
        is_routine &= bool(old.address) or not update.address
        if is_routine and _health(old, update) == old.health and not _has_new_check(old, update):
            return  # nearly every answer of a reconciliation
        task = edit(old)
        if update.uuid:
            (uuids := task.update_uuids).append(update.uuid)
            if len(uuids) > self._uuids_per_task:
                del uuids[: -self._uuids_per_task]
        if old_state in OVER:
            self._amend(task, update)
            if task != old:
                self._owner.amended(old, task)
        elif (state := next_state(old_state, update.report)) in OVER:
            self._end(task, state, update)
        else:
            self._advance(task, state, update)
            if state == UNREACHABLE:
                self._unreachable.report(task.id, task.master_id)
            elif old_state == UNREACHABLE:
                self._unreachable.forget(task.id)
            self._owner.progressed(old, task, update)

    def _end(self, task: Attempt, state: TaskState, update: Update) -> None:
        _add_detail(task, update)
        _add_health(task, update)
        reason = update.reason
        was_refused = _is_refused_by_executor(task, update) or update.report is Report.DROPPED
        if was_refused and not task.may_have_started:
            state, reason = LOST, records.NEVER_STARTED
        elif task.stop_reason and reason in (records.KILLED_BY_MESOS, records.EXECUTOR_LOST):
            state = FAILED if task.stop_reason == records.TIMED_OUT else KILLED
            reason = task.stop_reason
        self._owner.ended(task, state, reason, update)

    def _advance(self, task: Attempt, state: TaskState, update: Update) -> None:
        now = self._transaction.now
        if state == LAUNCHING and task.started_at:
            state = RUNNING  # reconciliation repeats the oldest unacknowledged state
        if state == RUNNING and not task.started_at:
            task.started_at = now
        if state != UNREACHABLE:
            task.unreachable_at = 0
            task.reason = records.NO_REASON
        elif task.state != UNREACHABLE:
            task.unreachable_at = now
            task.reason = update.reason
            reason = reason_name(update.reason)
            self._transaction.note("task unreachable", alarming=True, task=task.id, reason=reason)
        if update.report is Report.KILLING and not task.killing_at:
            task.killing_at = now
        task.state = state
        _add_health(task, update)
        if _has_new_check(task, update):
            set_readiness(task, update.check_problem or "")
        task.may_have_started |= update.report is not Report.STAGING

    def _amend(self, task: Attempt, update: Update) -> None:
        """The outcome stands. A later update can only add detail, or show that a kill is due."""
        if update.report in SIGNS_OF_LIFE:
            if not task.lingering:
                self._transaction.note("task shows life after its end", alarming=True, task=task.id)
            task.lingering = True
            task.stop_reason = task.stop_reason or records.RETURNED
            task.unreachable_at = task.lingering_unreachable_at = 0
            self._unreachable.forget(task.id)
        elif update.report in (Report.UNREACHABLE, Report.NOT_FOUND):
            if task.reason == records.ABANDONED and task.unreachable_at:
                task.lingering = False  # a user has called it dead, and it has not shown life
            elif task.lingering:
                since = task.lingering_unreachable_at or self._transaction.now
                task.lingering_unreachable_at = since
                self._unreachable.report(task.id, task.master_id)
        else:
            if task.lingering and update.report is Report.FINISHED:
                self._owner.finished_late(task)
            task.lingering = False
            if next_state(RUNNING, update.report) == task.state:
                _add_detail(task, update)


def set_readiness(task: Attempt, problem: str) -> None:
    """A task is FAILING only if it has passed before."""
    task.readiness_problem = problem
    if not problem:
        task.readiness = Attempt.PASSING
    elif task.readiness == Attempt.PASSING:
        task.readiness = Attempt.FAILING


def _has_new_check(task: Attempt, update: Update) -> bool:
    if not task.readiness or (problem := update.check_problem) is None:
        return False
    return problem != task.readiness_problem or (task.readiness == Attempt.AWAITED and not problem)


def _is_refused_by_executor(task: Attempt, update: Update) -> bool:
    """The executor that it was to join had ended, or differs, as after a secret was changed."""
    return not update.uuid and update.reason == records.LAUNCH_FAILED and task.joined_executor


def _health(task: Attempt, update: Update) -> Attempt.Health.ValueType:
    if update.healthy is None:
        return task.health
    return Attempt.PASSING if update.healthy else Attempt.FAILING


def _add_health(task: Attempt, update: Update) -> None:
    if update.healthy is not None:
        task.health = _health(task, update)


def _add_detail(task: Attempt, update: Update) -> None:
    if update.exit_code is not None and not task.HasField("exit_code"):
        task.exit_code = update.exit_code
        task.message = update.message
    elif not task.message:
        task.message = update.message
