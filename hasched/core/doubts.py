"""Decides when to believe a master that cannot say what has become of a task.

Such a task is replaced only if the present stream's master has said so, and that master took the
launch itself, or others name it the leader after its answer. A deposed master says it of every task
that its successor launched.
"""

from hasched.core.agenda import RankSubject
from hasched.core.context import Context
from hasched.proto.records_pb2 import Attempt


class Doubts:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._tickets: dict[str, int] = {}  # the one that each waits for; 0 once it needs none

    def stream_changed(self) -> list[str]:
        """Returns the attempts that were in doubt."""
        tickets, self._tickets = self._tickets, {}
        return list(tickets)

    def doubt(self, attempt: Attempt) -> None:
        subscription = self._context.subscription
        if subscription is None or self.is_upheld(attempt.id):
            return
        if attempt.master_id == subscription.master_id:
            self._uphold(attempt)
        else:
            self._tickets.setdefault(attempt.id, self._context.confirm_master())

    def dispel(self, task_id: str) -> None:
        self._tickets.pop(task_id, None)

    def is_upheld(self, task_id: str) -> bool:
        return self._tickets.get(task_id) == 0

    def master_confirmed(self, ticket: int) -> None:
        for task_id in [task for task, needed in self._tickets.items() if 0 < needed <= ticket]:
            if attempt := self._context.state.attempts.get(task_id):
                self._uphold(attempt)

    def _uphold(self, attempt: Attempt) -> None:
        self._tickets[attempt.id] = 0
        self._context.agenda.add(RankSubject(attempt.job, attempt.run, attempt.rank))
