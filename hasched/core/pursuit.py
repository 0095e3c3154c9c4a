"""The review of one attempt: repeats its kill, or asks about it, until it runs or is over.

Mesos drops calls and forgets kills, so nothing here is sent just once.
"""

from dataclasses import dataclass

from hasched.core.absence import Absences
from hasched.core.agenda import AttemptSubject, Subject
from hasched.core.attempts import Attempts
from hasched.core.context import Context
from hasched.core.effects import Kill
from hasched.core.lifecycle import UNREACHABLE, AttemptState, is_reprieved, must_die
from hasched.core.reconciliation import Reconciliation
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt

FIRST_QUESTION_S = 5.0
FIRST_REPEAT_S = 2.0
LAST_REPEAT_S = 30.0
# By default, Mesos forgets an unreachable agent after two weeks.
FORGET_REPLACED_AFTER_S = 14 * 24 * 3600.0


@dataclass(slots=True)
class _Schedule:
    killing: bool
    state: AttemptState
    next_at: float
    last_at: float = 0.0
    repeat_s: float = FIRST_REPEAT_S


class Pursuit:
    def __init__(
        self,
        context: Context,
        attempts: Attempts,
        absences: Absences,
        reconciliation: Reconciliation,
    ) -> None:
        self._context = context
        self._state = context.state
        self._attempts = attempts
        self._absences = absences
        self._reconciliation = reconciliation
        self._schedules: dict[str, _Schedule] = {}

    def renew(self, task_ids: list[str]) -> None:
        """Starts on these attempts afresh, because earlier calls may have come to nothing."""
        self._context.agenda.sweep(map(self._afresh, task_ids))

    def review(self, subject: AttemptSubject) -> None:
        attempt = self._state.attempts.get(subject.task_id)
        if attempt is None or attempt.id not in self._state.index.unsettled:
            self._schedules.pop(subject.task_id, None)
            self._absences.forget(subject.task_id)
            self._absences.dispel_doubt(subject.task_id)
        elif attempt.generation < self._state.cluster.generation:
            self._attempts.write_off(attempt, records.FRAMEWORK_REMOVED)
        elif self._is_beyond_hope(attempt):
            self._attempts.write_off(attempt, records.AGENT_LOST)
        elif self._context.subscription:
            self._context.agenda.add_at(self._pursue(attempt), subject)

    def _pursue(self, attempt: Attempt) -> float:
        """Returns when to look again."""
        now = self._context.now
        killing = must_die(attempt) and not is_reprieved(attempt, self._state.cluster)
        schedule = self._schedules.get(attempt.id)
        if schedule is None or (schedule.killing, schedule.state) != (killing, attempt.state):
            schedule = _Schedule(killing, attempt.state, now if killing else now + FIRST_QUESTION_S)
            self._schedules[attempt.id] = schedule
        second_opinion_at = self._absences.second_opinion_at(attempt.id)
        if second_opinion_at is not None and second_opinion_at > schedule.last_at:
            schedule.next_at = min(schedule.next_at, second_opinion_at)
        if now >= schedule.next_at:
            if killing:
                self._context.effects.calls.append(Kill(attempt.id, attempt.agent_id))
            else:
                self._reconciliation.ask(attempt.id, attempt.agent_id)
            schedule.last_at = now
            schedule.next_at = now + schedule.repeat_s
            schedule.repeat_s = min(schedule.repeat_s * 2, LAST_REPEAT_S)
        return schedule.next_at

    def _is_beyond_hope(self, attempt: Attempt) -> bool:
        return (
            attempt.state == UNREACHABLE
            and attempt.unreachable_at + FORGET_REPLACED_AFTER_S < self._context.now
            and not self._state.rank_held_by(attempt)
        )

    def _afresh(self, task_id: str) -> Subject:
        self._schedules.pop(task_id, None)
        attempt = self._state.attempts.get(task_id)
        return AttemptSubject(attempt.job if attempt else "", task_id)
