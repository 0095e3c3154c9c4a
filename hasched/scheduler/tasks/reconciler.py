"""The review of one attempt: repeats its kill, or asks about it, until it runs or is over.

Mesos drops calls and forgets kills, so nothing here is sent just once.
"""

from dataclasses import dataclass

from hasched.ha.tasks.backoff import Backoff
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.context import Context
from hasched.scheduler.model.effects import Kill
from hasched.scheduler.model.lifecycle import (
    RUNNING,
    AttemptState,
    is_reprieved,
    must_die,
    unreachable_since,
)
from hasched.scheduler.model.limits import FORGET_AGENT_AFTER_S
from hasched.scheduler.model.work_queue import AttemptSubject, Subject
from hasched.scheduler.tasks.attempts import Attempts
from hasched.scheduler.tasks.reconciliation import Reconciliation
from hasched.scheduler.tasks.unknown import UnknownTaskTracker
from hasched.scheduler.tasks.unreachable import UnreachableTracker
from hasched.spec.job import Job as Spec

FIRST_QUESTION_S = 5.0
EXECUTOR_OVERDUE_S = 2.0  # after the grace, for a custom executor to report its task's end


@dataclass(slots=True, kw_only=True)
class _Schedule(Backoff):
    killing: bool
    state: AttemptState
    since: float


class TaskReconciler:
    def __init__(
        self,
        context: Context,
        attempts: Attempts,
        unknown: UnknownTaskTracker,
        unreachable: UnreachableTracker,
        reconciliation: Reconciliation,
    ) -> None:
        self._context = context
        self._state = context.state
        self._attempts = attempts
        self._unknown = unknown
        self._unreachable = unreachable
        self._reconciliation = reconciliation
        self._schedules: dict[str, _Schedule] = {}

    def renew(self, task_ids: list[str]) -> None:
        """Starts on these attempts afresh, because earlier calls may have come to nothing."""
        self._context.work_queue.sweep(map(self._afresh, task_ids))

    def review(self, subject: AttemptSubject) -> None:
        if subject.task_id not in self._state.index.unsettled:
            self._schedules.pop(subject.task_id, None)
            self._unknown.forget(subject.task_id)
            self._unreachable.dispel(subject.task_id)
            return
        attempt = self._state.attempts[subject.task_id]
        if attempt.generation < self._state.cluster.generation:
            self._attempts.write_off(attempt, records.FRAMEWORK_REMOVED)
        elif self._is_beyond_hope(attempt):
            self._attempts.write_off(attempt, records.AGENT_LOST)
        elif self._context.subscription:
            self._context.work_queue.add_at(self._pursue(attempt), subject)

    def _pursue(self, attempt: Attempt) -> float:
        """Returns when to look again."""
        now = self._context.now
        killing = must_die(attempt) and not is_reprieved(attempt, self._state.cluster)
        schedule = self._schedules.get(attempt.id)
        if schedule is None or (schedule.killing, schedule.state) != (killing, attempt.state):
            first_at = now if killing else now + FIRST_QUESTION_S
            schedule = _Schedule(first_at, killing=killing, state=attempt.state, since=now)
            self._schedules[attempt.id] = schedule
        second_opinion_at = self._unknown.second_opinion_at(attempt.id)
        if second_opinion_at is not None and second_opinion_at > schedule.last_at:
            schedule.next_at = min(schedule.next_at, second_opinion_at)
        if schedule.is_due(now):
            grace_s = self._present_grace_s(attempt) if killing else None
            # Docker sends another SIGTERM for each KILL, and many programs quit at once on that.
            is_in_grace = attempt.state == RUNNING and attempt.killing_at + (grace_s or 0) > now
            if killing and not (is_in_grace and attempt.killing_at):
                self._context.effects.calls.append(Kill(attempt.id, attempt.agent_id, grace_s))
            else:
                self._reconciliation.ask(attempt.id, attempt.agent_id)
            # Mesos leaves it to a custom executor to obey a KILL, and enforces only a SHUTDOWN.
            if grace_s is not None and attempt.executor_id and attempt.state == RUNNING:
                overdue_at = (attempt.killing_at or schedule.since) + grace_s + EXECUTOR_OVERDUE_S
                if now >= overdue_at:
                    self._unknown.shut_down_executor(attempt)
                else:
                    schedule.next_at = min(schedule.next_at, overdue_at)
        return schedule.next_at

    def _present_grace_s(self, attempt: Attempt) -> float | None:
        """A new `stop_grace` restarts no task, so the one in a task's launch may be out of date."""
        job = self._state.jobs.get(attempt.job)
        spec = self._state.index.jobs[job.name].specs.get(job.version) if job else None
        return spec.kill_grace if isinstance(spec, Spec) else None

    def _is_beyond_hope(self, attempt: Attempt) -> bool:
        """Whether Mesos has forgotten its agent by now, and no rank waits for it."""
        if not 0 < unreachable_since(attempt) < self._context.now - FORGET_AGENT_AFTER_S:
            return False
        rank = self._state.rank(attempt.job, attempt.run, attempt.rank)
        is_awaited = attempt.lingering and rank and not rank.holder
        return not is_awaited and not self._state.rank_held_by(attempt)

    def _afresh(self, task_id: str) -> Subject:
        self._schedules.pop(task_id, None)
        attempt = self._state.attempts.get(task_id)
        return AttemptSubject(attempt.job if attempt else "", task_id)
