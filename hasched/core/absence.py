"""Decides when to believe a master that says it does not know a task.

It can be wrong: the launch may still be on its way, or the master may have been deposed. So the
answer settles something only for an attempt that has never shown a trace, or that no rank waits
on, and only when

1. the stream on which it was launched is closed, so that Mesos would refuse the launch now;
2. the master says so twice, some time apart, since its agent may just have come back; and
3. that master took the launch itself, or others name it the leader after its answer.

For any other attempt the answer, like "unreachable", only leaves its fate unknown. Before such an
attempt is replaced, the present stream's master must have said so, and must meet condition 3.
"""

from hasched.core.agenda import AttemptSubject, RankSubject
from hasched.core.attempts import Attempts
from hasched.core.context import Context
from hasched.core.effects import ShutDownExecutor
from hasched.core.lifecycle import OVER, is_live, is_reprieved, must_die
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt

SECOND_OPINION_S = 2.0


class Absences:
    def __init__(self, context: Context, attempts: Attempts) -> None:
        self._context = context
        self._attempts = attempts
        self._second_opinion_at: dict[str, float] = {}
        self._tickets: dict[str, int] = {}
        self._doubts: dict[str, int] = {}  # the ticket that each waits for; 0 once it needs none
        self._last_ticket = 0

    def stream_changed(self) -> list[str]:
        """Returns the attempts that were in doubt."""
        self._second_opinion_at.clear()
        self._tickets.clear()
        doubts, self._doubts = self._doubts, {}
        return list(doubts)

    def forget(self, task_id: str) -> None:
        self._second_opinion_at.pop(task_id, None)
        self._tickets.pop(task_id, None)

    def doubt(self, attempt: Attempt) -> None:
        """The master cannot say what has become of it."""
        subscription = self._context.subscription
        if subscription is None or self.is_in_doubt(attempt.id):
            return
        if attempt.master_id == subscription.master_id:
            self._uphold_doubt(attempt)
        else:
            self._doubts.setdefault(attempt.id, self._new_ticket())

    def dispel_doubt(self, task_id: str) -> None:
        self._doubts.pop(task_id, None)

    def is_in_doubt(self, task_id: str) -> bool:
        return self._doubts.get(task_id) == 0

    def second_opinion_at(self, task_id: str) -> float | None:
        return self._second_opinion_at.get(task_id)

    def weigh(self, attempt: Attempt) -> bool:
        """Takes one such answer. False means that it only leaves the attempt's fate unknown."""
        context, subscription = self._context, self._context.subscription
        if subscription is None or not is_live(attempt):
            return True
        if is_reprieved(attempt, context.state.cluster):
            return True  # writing it off now would cancel the stop that the pause puts off
        untraced = attempt.state not in OVER and not attempt.may_have_started
        if must_die(attempt) and not untraced:
            # A task that the master never recorded is out of a KILL's reach.
            context.effects.calls.append(ShutDownExecutor(attempt.id, attempt.agent_id))
        if not untraced and context.state.rank_held_by(attempt):
            return False
        if untraced and (attempt.epoch, attempt.stream) == (context.epoch, subscription.stream):
            context.effects.resubscribe = True
        elif attempt.id not in self._second_opinion_at:
            self._second_opinion_at[attempt.id] = context.now + SECOND_OPINION_S
            context.agenda.add(AttemptSubject(attempt.job, attempt.id))
        elif context.now < self._second_opinion_at[attempt.id]:
            pass
        elif attempt.master_id == subscription.master_id:
            self._conclude(attempt)
        else:
            self._tickets.setdefault(attempt.id, self._new_ticket())
        return True

    def master_confirmed(self, ticket: int) -> None:
        for task_id in [task for task, needed in self._tickets.items() if needed <= ticket]:
            attempt = self._context.state.attempts.get(task_id)
            if attempt and is_live(attempt):
                self._context.guard(attempt.job, self._conclude, attempt)
            self.forget(task_id)
        for task_id in [task for task, needed in self._doubts.items() if 0 < needed <= ticket]:
            if attempt := self._context.state.attempts.get(task_id):
                self._uphold_doubt(attempt)

    def _new_ticket(self) -> int:
        self._last_ticket += 1
        self._context.effects.confirm_master = self._last_ticket
        return self._last_ticket

    def _uphold_doubt(self, attempt: Attempt) -> None:
        self._doubts[attempt.id] = 0
        self._context.agenda.add(RankSubject(attempt.job, attempt.run, attempt.rank))

    def _conclude(self, attempt: Attempt) -> None:
        self.forget(attempt.id)
        reason = records.UNKNOWN_TO_MASTER if attempt.may_have_started else records.NEVER_STARTED
        self._attempts.write_off(attempt, reason)
