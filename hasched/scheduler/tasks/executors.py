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
from hasched.scheduler.memory.subjects import RecordSubject
from hasched.scheduler.model.groups import Groups
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.job_index import Revision
from hasched.scheduler.model.lifecycle import is_out_of_reach
from hasched.scheduler.transaction import Transaction
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec

IDLE_S = 10.0


def sharing_key(view: View, spec: Spec, revision: Revision) -> str:
    """Tasks on one agent share an executor if this is the same, and not empty."""
    if not (spec.executor and spec.executor.shared):
        return ""
    # Mesos compares executors without their secrets, so a task could join one with old values.
    secrets = view.prerequisites.secret_revisions(spec)
    # It does compare their URLs, and those of downloads are one leader's own.
    leader = [f"epoch {view.epoch}"] if spec.has_downloads else []
    return "/".join([spec.full_name, *map(str, revision), *secrets, *leader])


def record_executor(txn: Transaction, attempt: Attempt, spec: Spec) -> None:
    executor = Executor(id=attempt.executor_id, job=attempt.job, agent_id=attempt.agent_id)
    executor.role, executor.generation = txn.view.prerequisites.role_of(spec), attempt.generation
    executor.shared_by = sharing_key(txn.view, spec, Revision.of(attempt))
    txn.state.executors.put(executor.id, executor)


class Executors:
    def __init__(self, txn: Transaction) -> None:
        self._txn = txn
        self._state = txn.state
        self._idle_since: dict[str, float] = {}
        self._shutdowns: dict[str, Backoff] = {}
        self._awaited: Groups[str, str] = Groups()  # told to shut down, by agent ID

    def review_afresh(self) -> None:
        self._shutdowns.clear()
        executors = filter(None, map(self._state.executors.get, list(self._state.executors)))
        self._txn.work_queue.sweep(RecordSubject(e.job, "executor", e.id) for e in executors)

    def assign(self, attempt: Attempt, spec: Spec, offer: Offer, started: dict[str, str]) -> None:
        """Names the attempt's executor. `started` has those that this round starts, by offer ID.

        A task joins only one that its own ACCEPT starts, or that the offer lists. Naming one that
        the master has lost track of makes the agent kill it, with its tasks.
        """
        shared_by = sharing_key(self._txn.view, spec, Revision.of(attempt))
        own = started.get(offer.id)
        for running in self._state.index.open_executors.of((attempt.agent_id, shared_by)):
            is_known = running == own or running in offer.executor_ids
            if is_known and self._state.executors[running].generation == attempt.generation:
                attempt.executor_id, attempt.joined_executor = running, running != own
                self._idle_since.pop(running, None)
                return
        shared_id = f"{attempt.job}.executor.{self._txn.new_serial()}" if shared_by else ""
        attempt.executor_id = started[offer.id] = shared_id or attempt.id
        record_executor(self._txn, attempt, spec)

    def close(self, executor_id: str) -> bool:
        """Gives the executor no more tasks. False if there is no record of it."""
        if (executor := self._state.executors.get(executor_id)) is None:
            return False
        if not executor.closed_at:
            executor = edit(executor)
            executor.closed_at = self._txn.now
            self._state.executors.put(executor.id, executor)
        self._txn.work_queue.add(RecordSubject(executor.job, "executor", executor.id))
        return True

    def ended(self, executor_id: str) -> None:
        if executor := self._state.executors.get(executor_id):
            # A launch that was on its way starts it again under the same ID.
            if self._state.index.on_executor.of(executor_id) and executor.shared_by:
                self.close(executor_id)
            else:
                self._delete(executor)

    def inspect(self, offers: Sequence[Offer]) -> None:
        """Forgets the executors that were shut down, and that these offers no longer list."""
        for offer in offers if self._awaited else ():
            for executor_id in list(self._awaited.of(offer.agent_id)):
                if executor_id not in offer.executor_ids:
                    self._delete(self._state.executors[executor_id])

    def review(self, subject: RecordSubject) -> None:
        now, executor = self._txn.now, self._state.executors.get(subject.id)
        if executor is None:
            return
        tasks = self._state.index.on_executor.of(executor.id)
        if executor.generation < self._state.cluster.generation:
            self._delete(executor)
        elif executor.closed_at:
            if not all(is_out_of_reach(self._state.attempts[task_id]) for task_id in tasks):
                return
            if now > executor.closed_at + FORGET_AGENT_AFTER_S and executor.id in self._shutdowns:
                self._delete(executor)
            elif self._may_run_strays(executor):
                self._txn.work_queue.add_at(now + IDLE_S, subject)
            elif self._txn.view.subscription:
                self._shut_down(executor, subject)
        elif not tasks:
            closes_at = self._idle_since.setdefault(executor.id, now) + IDLE_S
            if self._txn.is_due_or_wait(closes_at, subject):
                self.close(executor.id)

    def _may_run_strays(self, executor: Executor) -> bool:
        has_strays = executor.agent_id in self._state.index.strays_on_agent
        return bool(executor.shared_by) and (has_strays or self._state.cluster.expects_strays)

    def _shut_down(self, executor: Executor, subject: RecordSubject) -> None:
        txn = self._txn
        backoff = self._shutdowns.setdefault(executor.id, Backoff(txn.now))
        is_repeat = bool(backoff.last_at)
        if backoff.is_due(txn.now):
            txn.effects.calls.append(ShutDownExecutor(executor.id, executor.agent_id))
            if is_repeat:
                self._awaited.include(executor.agent_id, executor.id, True)
                self._txn.launch_queue.request_offers(executor.id, executor.role)
        txn.work_queue.add_at(backoff.next_at, subject)

    def _delete(self, executor: Executor) -> None:
        self._state.executors.delete(executor.id)
        self._idle_since.pop(executor.id, None)
        self._shutdowns.pop(executor.id, None)
        self._awaited.include(executor.agent_id, executor.id, False)
        self._txn.launch_queue.cancel_offer_request(executor.id)
        self._txn.launch_queue.capacity_freed()
