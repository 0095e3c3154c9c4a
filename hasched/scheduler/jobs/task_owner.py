"""Joins task tracking to jobs: what a task's updates and end mean for its rank and executor."""

from collections.abc import Callable, Iterable
from itertools import chain

from hasched.ha.tasks.calls import ShutDownExecutor
from hasched.ha.tasks.lifecycle import UNREACHABLE, TaskState, is_live
from hasched.ha.tasks.status import Report, Update
from hasched.ha.tasks.tracker import TaskTracker
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Reason
from hasched.scheduler.batch import timeouts
from hasched.scheduler.context import Context
from hasched.scheduler.memory.subjects import AttemptSubject, Subject
from hasched.scheduler.model.lifecycle import is_kill_paused
from hasched.scheduler.services import rollouts
from hasched.scheduler.tasks.attempts import Attempts
from hasched.scheduler.tasks.executors import Executors
from hasched.scheduler.tasks.strays import StrayTracker
from hasched.spec.job import Job as Spec

_EXECUTOR_TROUBLES = (
    records.EXECUTOR_LOST,
    records.LAUNCH_FAILED,
    records.AGENT_LOST,
    records.AGENT_DRAINED,
)


class JobTasks:
    """The scheduler's `TaskOwner`, where each method is described."""

    def __init__(self, context: Context, attempts: Attempts, executors: Executors) -> None:
        self._context = context
        self._state = state = context.state
        self._attempts = attempts
        self._executors = executors
        self.tasks = state.attempts
        self.tracker = tracker = TaskTracker(
            state,
            context,
            context.session,
            self,
            tasks_per_reconcile=context.limits.tasks_per_reconcile,
            update_uuids_per_task=context.limits.update_uuids_per_attempt,
        )
        self.strays = StrayTracker(
            context, attempts.launch_queue, tracker.unreachable, tracker.reconciliation
        )

    def review(self, subject: AttemptSubject) -> None:
        if (again_at := self.tracker.review(subject.task_id)) is not None:
            self._context.work_queue.add_at(again_at, subject)

    def renew(self, task_ids: list[str]) -> None:
        """Reviews these tasks afresh, because earlier calls may have come to nothing."""

        def afresh(task_id: str) -> Subject:
            self.tracker.reconciler.reset_backoff(task_id)
            task = self.tasks.get(task_id)
            return AttemptSubject(task.job if task else "", task_id)

        self._context.work_queue.sweep(map(afresh, task_ids))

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
        return is_kill_paused(task, self._state.cluster)

    def kill_grace_s(self, task: Attempt) -> float | None:
        """A new `stop_grace` restarts no task, so the one in a task's launch may be out of date."""
        job = self._state.jobs.get(task.job)
        spec = self._state.index.jobs[job.name].specs.get(job.version) if job else None
        return spec.kill_grace if isinstance(spec, Spec) else None

    def shutdown_grace_s(self, task: Attempt) -> float:
        specs = self._state.index.of_job(task.job).specs
        spec = specs.get(task.version or max(specs, default=0))  # a stray has no version
        return spec.stop_grace if isinstance(spec, Spec) else 0

    def shares_executor(self, task: Attempt) -> bool:
        executor = self._state.executors.get(task.executor_id)
        return bool(executor and executor.shared_by)

    def progressed(self, old: Attempt, task: Attempt, update: Update) -> None:
        has_passed = task.health == Attempt.PASSING and old.health != Attempt.PASSING
        if not task.run and (task.started_at != old.started_at or has_passed):
            task.min_ready_from = rollouts.min_ready_from(self._context, task)
        if self._has_failed_its_checks(task, update):
            self._attempts.stop(task, records.UNHEALTHY)
        elif UNREACHABLE in (old.state, task.state):
            if task != old:
                self._attempts.put(task)
        elif task.state != old.state:
            self._attempts.put_starting(task)
        elif task.health != old.health:
            self._attempts.put(task)
        else:
            # As with TASK_STARTING: it must be remembered, but nothing follows from it.
            self.tasks.amend(task.id, task)

    def ended(
        self, task: Attempt, state: TaskState, reason: Reason.ValueType, update: Update | None
    ) -> None:
        if update and update.reason == records.AGENT_DRAINED and update.report is Report.LOST:
            self._context.maintenance.refused(task.agent_id, self._context.now)
        if update and task.executor_id and update.reason in _EXECUTOR_TROUBLES:
            self._executors.close(task.executor_id)
        self._attempts.end(task, state, reason)

    def amended(self, old: Attempt, task: Attempt) -> None:
        self._attempts.put(task)

    def finished_late(self, task: Attempt) -> None:
        timeouts.succeed_late(self._context, task)

    def confirmed_unreachable(self, task_id: str) -> None:
        self._context.review_rank_of(task_id)

    def untracked(self, update: Update) -> None:
        self.strays.observe(update)

    def shut_down_executor(self, task: Attempt) -> None:
        # The executor that Mesos makes for a command has its task's ID.
        executor_id = task.executor_id or task.id
        # A shared one goes only when its other tasks have ended.
        if executor_id == task.id or not self._executors.close(executor_id):
            self._context.effects.calls.append(ShutDownExecutor(executor_id, task.agent_id))

    def review_soon(self, task: Attempt) -> None:
        self._context.work_queue.add(AttemptSubject(task.job, task.id))

    def guarded(self, task: Attempt, work: Callable[[], None]) -> bool:
        return self._context.guard(task.job, work)

    def _has_failed_its_checks(self, task: Attempt, update: Update) -> bool:
        """Counts them. The leader stops the task, as Mesos knows only its launch's `stop_grace`."""
        if not update.uuid or update.report is not Report.RUNNING or update.healthy is None:
            return False
        task.failed_checks = 0 if update.healthy else task.failed_checks + 1
        spec = self._state.index.jobs[task.job].specs.get(task.version)
        health = spec.health if isinstance(spec, Spec) and not task.stop_reason else None
        return health is not None and task.failed_checks >= health.failures
