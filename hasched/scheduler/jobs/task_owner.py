"""Joins task tracking to jobs: what a task's updates and end mean for its rank and executor."""

from collections.abc import Callable, Iterable, Mapping
from itertools import chain

from hasched.ha.tasks.calls import ShutDownExecutor
from hasched.ha.tasks.lifecycle import LOST, UNREACHABLE, TaskState, is_live
from hasched.ha.tasks.session import Session
from hasched.ha.tasks.status import Report, Update
from hasched.ha.tasks.tracker import TaskTracker
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Reason
from hasched.scheduler.batch import timeouts
from hasched.scheduler.memory.maintenance import Maintenance
from hasched.scheduler.memory.subjects import RecordSubject, Subject
from hasched.scheduler.model.endpoints import set_address
from hasched.scheduler.model.lifecycle import has_failed_to_fetch
from hasched.scheduler.model.lookup import rank_of_task
from hasched.scheduler.model.task_groups import executor_of
from hasched.scheduler.tasks import attempts, readiness, stop_delay
from hasched.scheduler.tasks.executors import Executors
from hasched.scheduler.tasks.strays import StrayTracker
from hasched.scheduler.transaction import Transaction

# An executor takes no more tasks once one of them has ended for one of these reasons.
_EXECUTOR_FAULTS = (
    records.EXECUTOR_LOST,
    records.LAUNCH_FAILED,
    records.AGENT_LOST,
    records.AGENT_DRAINED,
)


class JobTasks:
    """The scheduler's `TaskOwner`, where each method is described."""

    def __init__(
        self, txn: Transaction, session: Session, executors: Executors, maintenance: Maintenance
    ) -> None:
        self._txn = txn
        self._state = txn.state
        self._executors = executors
        self._maintenance = maintenance
        self._stop_delays = stop_delay.StopDelays()
        self.tasks: Mapping[str, Attempt] = txn.state.attempts
        self.tracker = TaskTracker(
            txn.state,
            txn,
            session,
            self,
            tasks_per_reconcile=txn.view.limits.tasks_per_reconcile,
            update_uuids_per_task=txn.view.limits.update_uuids_per_attempt,
        )
        self.strays = StrayTracker(txn, session, self.tracker)

    def review(self, subject: RecordSubject) -> None:
        if (again_at := self.tracker.review(subject.id)) is not None:
            self._txn.work_queue.add_at(again_at, subject)

    def review_afresh(self, task_ids: Iterable[str]) -> None:
        """Reviews these tasks afresh, because earlier calls may have come to nothing."""

        def afresh(task_id: str) -> Subject:
            self.tracker.reconciler.reset_backoff(task_id)
            task = self.tasks.get(task_id)
            return RecordSubject(task.job if task else "", "attempt", task_id)

        self._txn.work_queue.sweep(map(afresh, list(task_ids)))

    def unsettled_ids(self) -> Iterable[str]:
        return self._state.index.unsettled

    def live_ids(self) -> Iterable[str]:
        return chain(self._state.strays, *(job.live for job in self._state.index.jobs.values()))

    def agent_of(self, task_id: str) -> str | None:
        if (task := self.tasks.get(task_id)) and is_live(task):
            return task.agent_id
        stray = self._state.strays.get(task_id)
        return stray.agent_id if stray else None

    def is_relied_on(self, task: Attempt) -> bool:
        return self._state.rank_held_by(task) is not None

    def blocks_replacement(self, task: Attempt) -> bool:
        rank = self._state.rank(task.job, task.run, task.rank)
        return rank is not None and not rank.holder

    def is_kill_paused(self, task: Attempt) -> bool:
        """Kills that a user asked for go on during a pause. Those that hasched decided on wait."""
        is_automatic = task.stop_reason in (records.REPLACED, records.RETURNED)
        return is_automatic and self._state.cluster.paused

    def kill_held_until(self, task: Attempt) -> float:
        return self._stop_delays.held_until(self._txn.view, task)

    def kill_grace_s(self, task: Attempt) -> float | None:
        """A new `stop_grace` restarts no task, so the one in a task's launch may be out of date."""
        return spec.kill_grace if (spec := self._state.current_spec(task.job)) else None

    def shutdown_grace_s(self, task: Attempt) -> float:
        index = self._state.index.of_job(task.job)
        spec = index.readable(task.version or max(index.specs, default=0))  # a stray has none
        return spec.stop_grace if spec else 0

    def shares_executor(self, task: Attempt) -> bool:
        executor = self._state.executors.get(task.executor_id)
        return bool(executor and executor.shared_by)

    def progressed(self, old: Attempt, task: Attempt, update: Update) -> None:
        if update.address and not task.address:
            self._take_address(task, update.address)
        was, state = old.state, task.state
        readiness.note_change(self._txn.view, old, task)
        has_new_checks = (task.health, task.readiness) != (old.health, old.readiness)
        if self._has_failed_its_checks(task, update):
            attempts.stop(self._txn, task, records.UNHEALTHY)
        elif UNREACHABLE in (was, state):
            if task != old:
                attempts.put(self._txn, task)
        elif state != was:
            attempts.put_starting(self._txn, task)
        elif has_new_checks or task.address != old.address:
            attempts.put(self._txn, task)
        else:
            # As with TASK_STARTING: it must be remembered, but nothing follows from it.
            self._state.attempts.amend(task.id, task)

    def ended(
        self, task: Attempt, state: TaskState, reason: Reason.ValueType, update: Update | None
    ) -> None:
        self._heed(task, update)
        if reason == records.LAUNCH_FAILED and self._has_lost_its_downloads(task):
            state, reason = LOST, records.NEVER_STARTED
        attempts.end(self._txn, task, state, reason)

    def _heed(self, task: Attempt, update: Update | None) -> None:
        """What a task's end means besides its outcome."""
        if update and update.reason == records.AGENT_DRAINED and update.report is Report.LOST:
            self._maintenance.launch_dropped(task.agent_id, self._txn.now)
        if update and task.executor_id and update.reason in _EXECUTOR_FAULTS:
            self._executors.close(task.executor_id)
        self._stop_delays.forget(task.id)

    def amended(self, old: Attempt, task: Attempt) -> None:
        attempts.put(self._txn, task)

    def finished_late(self, task: Attempt) -> None:
        timeouts.succeed_late(self._txn, task)

    def confirmed_unreachable(self, task_id: str) -> None:
        if rank := rank_of_task(self._state, task_id):
            self._txn.review_rank(rank)

    def untracked(self, update: Update) -> None:
        self.strays.observe(update)

    def shut_down_executor(self, task: Attempt) -> None:
        executor_id = executor_of(task)
        # A shared one goes only when its other tasks have ended.
        if task.executor_id in ("", task.id) or not self._executors.close(executor_id):
            self._txn.effects.calls.append(ShutDownExecutor(executor_id, task.agent_id))

    def review_soon(self, task: Attempt) -> None:
        self._txn.work_queue.add(RecordSubject(task.job, "attempt", task.id))

    def guarded(self, task: Attempt, work: Callable[[], None]) -> bool:
        return self._txn.guard(task.job, work)

    def _take_address(self, task: Attempt, address: str) -> None:
        if spec := self._state.index.jobs[task.job].readable(task.version):
            set_address(task, spec, address)

    def _has_lost_its_downloads(self, task: Attempt) -> bool:
        """Whether its fetch has failed, and the leader that held its files may have died."""
        if task.epoch == self._txn.view.epoch or not has_failed_to_fetch(task):
            return False
        spec = self._state.index.of_job(task.job).readable(task.version)
        return spec is not None and spec.has_downloads

    def _has_failed_its_checks(self, task: Attempt, update: Update) -> bool:
        """Counts failed checks. The leader stops the task, as Mesos may have an old grace."""
        if update.healthy is None or not update.uuid or update.report is not Report.RUNNING:
            return False
        task.failed_checks = 0 if update.healthy else task.failed_checks + 1
        spec = self._state.index.jobs[task.job].readable(task.version)
        health = spec.health if spec and not task.stop_reason else None
        return health is not None and task.failed_checks >= health.failures
