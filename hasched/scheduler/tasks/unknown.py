"""Decides when to believe a master that says it does not know a task.

It can be wrong: the launch may still be on its way, or the master may have been deposed. So the
answer settles something only for an attempt that has never shown a trace, or that no rank waits
on, and only when

1. the stream on which it was launched is closed, so that Mesos would refuse the launch now;
2. the master says so twice, some time apart, since its agent may just have come back; and
3. that master took the launch itself, or others name it the leader after its answer.

For any other attempt the answer, like "unreachable", only leaves its fate unknown: see `doubts`.
"""

from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.context import Context
from hasched.scheduler.model.effects import ShutDownExecutor
from hasched.scheduler.model.lifecycle import OVER, is_live, is_reprieved, must_die
from hasched.scheduler.model.work_queue import AttemptSubject
from hasched.scheduler.tasks.attempts import Attempts
from hasched.scheduler.tasks.executors import Executors
from hasched.spec.job import Job as Spec

SECOND_OPINION_S = 2.0


class UnknownTaskTracker:
    def __init__(self, context: Context, attempts: Attempts, executors: Executors) -> None:
        self._context = context
        self._executors = executors
        self._attempts = attempts
        self._second_opinion_at: dict[str, float] = {}
        self._tickets: dict[str, int] = {}

    def stream_changed(self) -> None:
        self._second_opinion_at.clear()
        self._tickets.clear()

    def forget(self, task_id: str) -> None:
        self._second_opinion_at.pop(task_id, None)
        self._tickets.pop(task_id, None)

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
            self.shut_down_executor(attempt)
        if not untraced and context.state.rank_held_by(attempt):
            return False
        if attempt.lingering and self._is_in_shared_executor(attempt):
            return False  # it cannot be stopped before the executor's other tasks have ended
        if untraced and (attempt.epoch, attempt.stream) == (context.epoch, subscription.stream):
            context.effects.resubscribe = True
        elif attempt.id not in self._second_opinion_at:
            self._second_opinion_at[attempt.id] = context.now + self._wait_s(attempt)
            context.work_queue.add(AttemptSubject(attempt.job, attempt.id))
        elif context.now < self._second_opinion_at[attempt.id]:
            pass
        elif attempt.master_id == subscription.master_id:
            self._conclude(attempt)
        else:
            self._tickets.setdefault(attempt.id, context.confirm_master())
        return True

    def master_confirmed(self, ticket: int) -> None:
        for task_id in [task for task, needed in self._tickets.items() if needed <= ticket]:
            attempt = self._context.state.attempts.get(task_id)
            if attempt and is_live(attempt):
                self._context.guard(attempt.job, self._conclude, attempt)
            self.forget(task_id)

    def _is_in_shared_executor(self, attempt: Attempt) -> bool:
        executor = self._context.state.executors.get(attempt.executor_id)
        return bool(executor and executor.shared_by)

    def _wait_s(self, attempt: Attempt) -> float:
        """A task that has shown life is being shut down, and may use all of its grace."""
        specs = self._context.state.index.of_job(attempt.job).specs
        spec = specs.get(attempt.version or max(specs, default=0))  # a stray has no version
        has_shown_life = attempt.lingering and not attempt.unreachable_at
        return SECOND_OPINION_S + (
            spec.stop_grace if has_shown_life and isinstance(spec, Spec) else 0
        )

    def shut_down_executor(self, attempt: Attempt) -> None:
        """For a task that a KILL cannot reach, or that its custom executor does not stop."""
        # The executor that Mesos makes for a command has its task's ID.
        executor_id = attempt.executor_id or attempt.id
        # A shared one goes only when its other tasks have ended.
        if executor_id == attempt.id or not self._executors.close(executor_id):
            self._context.effects.calls.append(ShutDownExecutor(executor_id, attempt.agent_id))

    def _conclude(self, attempt: Attempt) -> None:
        self.forget(attempt.id)
        reason = records.UNKNOWN_TO_MASTER if attempt.may_have_started else records.NEVER_STARTED
        self._attempts.write_off(attempt, reason)
