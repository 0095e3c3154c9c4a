"""The review of one custom executor: it is shut down when it has had no task for a while.

Mesos reports an executor's end only once, if at all. So the record stays, and the SHUTDOWN is
repeated, until that report comes or an offer from its agent no longer lists it.
"""

from collections.abc import Sequence

from hasched.ha.log.table import edit
from hasched.ha.tasks.backoff import Backoff
from hasched.ha.tasks.calls import ShutDownExecutor
from hasched.ha.tasks.lifecycle import FORGET_AGENT_AFTER_S
from hasched.proto.records_pb2 import Attempt, Executor
from hasched.scheduler.context import Context
from hasched.scheduler.memory.launch_queue import LaunchQueue
from hasched.scheduler.memory.subjects import ExecutorSubject
from hasched.scheduler.model.groups import Groups
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.lifecycle import is_past_saving

IDLE_S = 10.0


class Executors:
    def __init__(self, context: Context, launch_queue: LaunchQueue) -> None:
        self._context = context
        self._state = context.state
        self._launch_queue = launch_queue
        self._idle_since: dict[str, float] = {}
        self._shutdowns: dict[str, Backoff] = {}
        self._awaited: Groups[str, str] = Groups()  # told to shut down, by agent ID

    def renew(self) -> None:
        self._shutdowns.clear()
        executors = filter(None, map(self._state.executors.get, list(self._state.executors)))
        self._context.work_queue.sweep(ExecutorSubject(e.job, e.id) for e in executors)

    def assign(self, attempt: Attempt, shared_by: str, offer: Offer, own: str | None) -> bool:
        """Names the attempt's executor. True if that is a new one.

        It joins only `own`, which this offer's ACCEPT starts, or one that the offer lists. Naming
        one that the master has lost track of makes the agent kill it, with its tasks.
        """
        for running in self._state.index.open_executors.of((attempt.agent_id, shared_by)):
            is_known = running == own or running in offer.executor_ids
            if is_known and self._state.executors[running].generation == attempt.generation:
                attempt.executor_id = running
                self._idle_since.pop(running, None)
                return False
        shared_id = f"{attempt.job}.executor.{self._context.new_serial()}" if shared_by else ""
        attempt.executor_id = shared_id or attempt.id
        executor = Executor(
            id=attempt.executor_id,
            job=attempt.job,
            agent_id=attempt.agent_id,
            role=offer.role,
            generation=attempt.generation,
            shared_by=shared_by,
        )
        self._state.executors.put(executor.id, executor)
        return True

    def close(self, executor_id: str) -> bool:
        """It gets no more tasks. False if there is no record of it."""
        if (executor := self._state.executors.get(executor_id)) is None:
            return False
        if not executor.closed_at:
            executor = edit(executor)
            executor.closed_at = self._context.now
            self._state.executors.put(executor.id, executor)
        self._context.work_queue.add(ExecutorSubject(executor.job, executor.id))
        return True

    def ended(self, executor_id: str) -> None:
        if executor := self._state.executors.get(executor_id):
            # A launch that was on its way starts it again under the same ID.
            if self._state.index.on_executor.of(executor_id) and executor.shared_by:
                self.close(executor_id)
            else:
                self._delete(executor)

    def inspect(self, offers: Sequence[Offer]) -> None:
        for offer in offers if self._awaited else ():
            for executor_id in list(self._awaited.of(offer.agent_id)):
                if executor_id not in offer.executor_ids:
                    self._delete(self._state.executors[executor_id])

    def review(self, subject: ExecutorSubject) -> None:
        now, executor = self._context.now, self._state.executors.get(subject.executor_id)
        if executor is None:
            return
        tasks = self._state.index.on_executor.of(executor.id)
        if executor.generation < self._state.cluster.generation:
            self._delete(executor)
        elif executor.closed_at:
            if not all(is_past_saving(self._state.attempts[task_id]) for task_id in tasks):
                return
            if now > executor.closed_at + FORGET_AGENT_AFTER_S and executor.id in self._shutdowns:
                self._delete(executor)
            elif self._may_hold_strays(executor):
                self._context.work_queue.add_at(now + IDLE_S, subject)
            elif self._context.subscription:
                self._shut_down(executor, subject)
        elif not tasks:
            closes_at = self._idle_since.setdefault(executor.id, now) + IDLE_S
            if now >= closes_at:
                self.close(executor.id)
            else:
                self._context.work_queue.add_at(closes_at, subject)

    def _may_hold_strays(self, executor: Executor) -> bool:
        context = self._context
        may_be_there = context.awaits_strays or context.strays.are_on(executor.agent_id)
        return bool(executor.shared_by) and may_be_there

    def _shut_down(self, executor: Executor, subject: ExecutorSubject) -> None:
        context = self._context
        repetition = self._shutdowns.setdefault(executor.id, Backoff(context.now))
        is_repeat = bool(repetition.last_at)
        if repetition.is_due(context.now):
            context.effects.calls.append(ShutDownExecutor(executor.id, executor.agent_id))
            if is_repeat:
                self._awaited.include(executor.agent_id, executor.id, True)
                self._launch_queue.add_errand(executor.id, executor.role)
        context.work_queue.add_at(repetition.next_at, subject)

    def _delete(self, executor: Executor) -> None:
        self._state.executors.delete(executor.id)
        self._idle_since.pop(executor.id, None)
        self._shutdowns.pop(executor.id, None)
        self._awaited.include(executor.agent_id, executor.id, False)
        self._launch_queue.end_errand(executor.id)
        self._launch_queue.capacity_freed()
