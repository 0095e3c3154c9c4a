"""Applies status updates to attempts, each once, and acknowledges them."""

from hasched.ha.log.table import edit
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.batch import timeouts
from hasched.scheduler.context import Context
from hasched.scheduler.model.effects import Acknowledge
from hasched.scheduler.model.events import Report, Update
from hasched.scheduler.model.lifecycle import (
    FAILED,
    KILLED,
    LAUNCHING,
    LOST,
    OVER,
    RUNNING,
    SIGNS_OF_LIFE,
    UNREACHABLE,
    AttemptState,
    next_state,
)
from hasched.scheduler.services import rollouts
from hasched.scheduler.tasks.attempts import Attempts, reason_name
from hasched.scheduler.tasks.executors import Executors
from hasched.scheduler.tasks.strays import StrayTracker
from hasched.scheduler.tasks.unknown import UnknownTaskTracker
from hasched.scheduler.tasks.unreachable import UnreachableTracker
from hasched.spec.job import Job as Spec

_EXECUTOR_TROUBLES = (
    records.EXECUTOR_LOST,
    records.LAUNCH_FAILED,
    records.AGENT_LOST,
    records.AGENT_DRAINED,
)


class Updates:
    def __init__(
        self,
        context: Context,
        attempts: Attempts,
        unknown: UnknownTaskTracker,
        unreachable: UnreachableTracker,
        executors: Executors,
        strays: StrayTracker,
    ) -> None:
        self._context = context
        self._attempts = attempts
        self._unknown = unknown
        self._unreachable = unreachable
        self._executors = executors
        self._strays = strays

    def receive(self, update: Update) -> None:
        context = self._context
        if update.reason == records.AGENT_UNREACHABLE:
            context.offer_cache.lose(update.agent_id)
        if (attempt := context.state.attempts.get(update.task_id)) is None:
            self._strays.observe(update)
        elif not self._is_repeat(attempt, update) and not context.guard(
            attempt.job, self._apply, attempt, update
        ):
            return  # it is not stored, so its agent must go on sending it
        if update.uuid:
            context.effects.calls.append(Acknowledge(update.task_id, update.agent_id, update.uuid))

    def _is_repeat(self, attempt: Attempt, update: Update) -> bool:
        return bool(update.uuid) and update.uuid in attempt.update_uuids

    def _apply(self, old: Attempt, update: Update) -> None:
        if update.report is not Report.NOT_FOUND:
            self._unknown.forget(old.id)
        elif self._unknown.weigh(old):
            return
        is_routine = update.report is Report.RUNNING and old.state == RUNNING and not update.uuid
        if is_routine and _health(old, update) == old.health:
            return  # nearly every answer of a reconciliation
        attempt = edit(old)
        if update.uuid:
            attempt.update_uuids.append(update.uuid)
            del attempt.update_uuids[: -self._context.limits.update_uuids_per_attempt]
        if (before := old.state) in OVER:
            self._amend(attempt, update)
        elif (state := next_state(before, update.report)) in OVER:
            self._end(attempt, state, update)
            return
        else:
            self._advance(attempt, state, update)
            if self._has_failed_its_checks(attempt, update):
                self._attempts.stop(attempt, records.UNHEALTHY)
                return
            if state == UNREACHABLE:
                self._unreachable.doubt(attempt.id, attempt.master_id)
            elif before == UNREACHABLE:
                self._unreachable.dispel(attempt.id)
            elif state != before:
                self._attempts.put_starting(attempt)
                return
            elif attempt.health == old.health:
                # As with TASK_STARTING: it must be remembered, but nothing follows from it.
                self._context.state.attempts.amend(attempt.id, attempt)
                return
        if attempt != old:
            self._attempts.put(attempt)

    def _has_failed_its_checks(self, attempt: Attempt, update: Update) -> bool:
        """Counts them. The leader stops the task, as Mesos knows only its launch's `stop_grace`."""
        if not update.uuid or update.report is not Report.RUNNING or update.healthy is None:
            return False
        attempt.failed_checks = 0 if update.healthy else attempt.failed_checks + 1
        spec = self._context.state.index.jobs[attempt.job].specs.get(attempt.version)
        health = spec.health if isinstance(spec, Spec) and not attempt.stop_reason else None
        return health is not None and attempt.failed_checks >= health.failures

    def _end(self, attempt: Attempt, state: AttemptState, update: Update) -> None:
        _add_detail(attempt, update)
        attempt.health = _health(attempt, update)
        reason = update.reason
        # The executor that it was to join had ended, or differs, as after a secret was changed.
        is_misfit = attempt.joined_executor and reason == records.LAUNCH_FAILED and not update.uuid
        if (is_misfit or update.report is Report.DROPPED) and not attempt.may_have_started:
            state, reason = LOST, records.NEVER_STARTED
        elif attempt.stop_reason and reason in (records.KILLED_BY_MESOS, records.EXECUTOR_LOST):
            state = FAILED if attempt.stop_reason == records.TIMED_OUT else KILLED
            reason = attempt.stop_reason
        if update.reason == records.AGENT_DRAINED and update.report is Report.LOST:
            self._context.maintenance.refused(attempt.agent_id, self._context.now)
        if attempt.executor_id and (is_misfit or update.reason in _EXECUTOR_TROUBLES):
            self._executors.close(attempt.executor_id)
        self._attempts.end(attempt, state, reason)

    def _advance(self, attempt: Attempt, state: AttemptState, update: Update) -> None:
        if state == LAUNCHING and attempt.started_at:
            state = RUNNING  # reconciliation repeats the oldest unacknowledged state
        if is_starting := state == RUNNING and not attempt.started_at:
            attempt.started_at = self._context.now
        if state != UNREACHABLE:
            attempt.unreachable_at = 0
            attempt.reason = records.NO_REASON
        elif attempt.state != UNREACHABLE:
            attempt.unreachable_at = self._context.now
            attempt.reason = update.reason
            reason = reason_name(update.reason)
            self._context.note("task unreachable", alarming=True, task=attempt.id, reason=reason)
        if update.report is Report.KILLING and not attempt.killing_at:
            attempt.killing_at = self._context.now
        attempt.state = state
        was_passing, attempt.health = attempt.health == Attempt.PASSING, _health(attempt, update)
        has_passed = attempt.health == Attempt.PASSING and not was_passing
        if not attempt.run and (is_starting or has_passed):
            attempt.min_ready_from = rollouts.min_ready_from(self._context, attempt)
        attempt.may_have_started |= update.report is not Report.STAGING

    def _amend(self, attempt: Attempt, update: Update) -> None:
        """The outcome stands. A later update can only add detail, or show that a kill is due."""
        if update.report in SIGNS_OF_LIFE:
            if not attempt.lingering:
                self._context.note("task shows life after its end", alarming=True, task=attempt.id)
            attempt.lingering = True
            attempt.stop_reason = attempt.stop_reason or records.RETURNED
            attempt.unreachable_at = attempt.lingering_unreachable_at = 0
            self._unreachable.dispel(attempt.id)
        elif update.report in (Report.UNREACHABLE, Report.NOT_FOUND):
            if attempt.reason == records.ABANDONED and attempt.unreachable_at:
                attempt.lingering = False  # a user has called it dead, and it has not shown life
            elif attempt.lingering:
                since = attempt.lingering_unreachable_at or self._context.now
                attempt.lingering_unreachable_at = since
                self._unreachable.doubt(attempt.id, attempt.master_id)
        else:
            if attempt.lingering and update.report is Report.FINISHED:
                timeouts.succeed_late(self._context, attempt)
            attempt.lingering = False
            if next_state(RUNNING, update.report) == attempt.state:
                _add_detail(attempt, update)


def _health(attempt: Attempt, update: Update) -> Attempt.Health.ValueType:
    if update.healthy is None:
        return attempt.health
    return Attempt.PASSING if update.healthy else Attempt.FAILING


def _add_detail(attempt: Attempt, update: Update) -> None:
    if update.exit_code is not None and not attempt.HasField("exit_code"):
        attempt.exit_code = update.exit_code
        attempt.message = update.message
    elif not attempt.message:
        attempt.message = update.message
