"""Extends `JobTasks` to tasks that have init steps or sidecars.

Task tracking follows each member as it does any task, so its updates, kills and reconciliation have
the same guarantees. This module ties the members to their attempt:

1. The attempt is launching until its steps are done, though Mesos shows every member as running.
2. Sidecars are stopped only once the main task has ended.
3. The attempt ends with the main task's outcome, but only when no member that can be reached is
   live. So its rank, its quota and its volumes are free only once all of it is gone.

`placement/sidecars.py` starts a sidecar again.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain

from hasched.ha.log.table import edit
from hasched.ha.tasks.calls import ShutDownExecutor
from hasched.ha.tasks.lifecycle import (
    FAILED,
    LAUNCHING,
    OVER,
    RUNNING,
    SIGNS_OF_LIFE,
    UNREACHABLE,
    TaskState,
    is_live,
    unreachable_since,
)
from hasched.ha.tasks.owner import write_off
from hasched.ha.tasks.session import Session
from hasched.ha.tasks.status import Report, Update
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Reason
from hasched.scheduler.jobs.task_owner import JobTasks
from hasched.scheduler.memory.maintenance import Maintenance
from hasched.scheduler.memory.subjects import RecordSubject
from hasched.scheduler.model.lifecycle import is_ready
from hasched.scheduler.model.lookup import attempt_of_member
from hasched.scheduler.model.state import Records
from hasched.scheduler.model.task_groups import (
    STARTER,
    executor_of,
    failed_step,
    main_of,
    pending_step,
    sidecars_down,
    split_member_id,
)
from hasched.scheduler.placement.sidecars import ask_for_room
from hasched.scheduler.services.goal import Goal
from hasched.scheduler.tasks import attempts, group_members
from hasched.scheduler.tasks.executors import Executors
from hasched.scheduler.transaction import Transaction
from hasched.spec.sections.rollout import Health

# These ends are decided without Mesos, and hold for the whole group.
_DECREED = (records.ABANDONED, records.FRAMEWORK_REMOVED)


class _MesosTasks(Mapping[str, Attempt]):
    """The record of each Mesos task, be it a main task or a member."""

    def __init__(self, state: Records) -> None:
        self._state = state
        self._attempts = state.attempts

    def get(self, task_id: str) -> Attempt | None:  # type: ignore[override]  # as in `Table`
        if (attempt := self._attempts.get(task_id)) is not None:
            return main_of(attempt)
        attempt = attempt_of_member(self._state, task_id)
        return next((m for m in attempt.members if m.id == task_id), None) if attempt else None

    def __getitem__(self, task_id: str) -> Attempt:
        if (task := self.get(task_id)) is None:
            raise KeyError(task_id)
        return task

    def __iter__(self) -> Iterator[str]:
        return (task.id for each in self._attempts.values() for task in (each, *each.members))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class GroupTasks(JobTasks):
    def __init__(
        self, txn: Transaction, session: Session, executors: Executors, maintenance: Maintenance
    ) -> None:
        super().__init__(txn, session, executors, maintenance)
        self.tasks = _MesosTasks(txn.state)
        self._groups = txn.state.index.task_groups

    def receive(self, update: Update) -> None:
        if self._groups and update.report is Report.RUNNING:
            update = self._allowing_for_steps(update)
        elif (
            self._groups
            and update.report is Report.NOT_FOUND
            and self._may_be_outdated(update.task_id)
        ):
            # Task tracking asks again, and so concludes, only about a task that is unsettled.
            self.tracker.receive(replace(update, report=Report.UNREACHABLE))
        self.tracker.receive(update)

    def review(self, subject: RecordSubject) -> None:
        attempt = self._state.attempts.get(subject.id)
        if attempt and (attempt.members or attempt.adopted):
            self._review_group(attempt.id)
            # Steps are killed first. Or Mesos would kill them with the main task, and give 3 s.
            for member in self._state.attempts[attempt.id].members:
                if (again_at := self.tracker.review(member.id)) is not None:
                    self._txn.work_queue.add_at(again_at, subject)
            ask_for_room(self._txn, self._state.attempts[attempt.id])
        super().review(subject)

    def review_afresh(self, task_ids: Iterable[str]) -> None:
        for task_id in self._member_ids():
            self.tracker.reconciler.reset_backoff(task_id)
        super().review_afresh(dict.fromkeys(chain(task_ids, self._groups)))

    def live_ids(self) -> Iterable[str]:
        return chain(super().live_ids(), self._member_ids())

    def is_relied_on(self, task: Attempt) -> bool:
        """A step is not. Nor is a sidecar in a backup, which may have ended long ago."""
        if not task.member:
            return super().is_relied_on(task)
        is_current = not task.init_step and task.launched_at >= self._state.cluster.restored_at
        return is_current and is_live(main_of(self._attempt_of(task)))

    def blocks_replacement(self, task: Attempt) -> bool:
        return not task.member and super().blocks_replacement(task)

    def progressed(self, old: Attempt, task: Attempt, update: Update) -> None:
        if not task.member:
            super().progressed(old, task, update)
            return
        if update.uuid and update.healthy is not None and update.report is Report.RUNNING:
            task.failed_checks = 0 if update.healthy else task.failed_checks + 1
            if (health := self._health_of(task)) and task.failed_checks >= health.failures:
                task.stop_reason = task.stop_reason or records.UNHEALTHY
        attempt = self._attempt_of(task)
        is_abandoned = main_of(attempt).reason == records.ABANDONED
        if is_abandoned and task.stop_reason and update.report is Report.UNREACHABLE:
            write_off(self, task, records.ABANDONED)  # it has had its kill, as its task has
        elif task != old:
            attempts.put(self._txn, group_members.with_member(attempt, task))

    def ended(
        self, task: Attempt, state: TaskState, reason: Reason.ValueType, update: Update | None
    ) -> None:
        if task.member:
            self._member_ended(task, state, reason)
        elif not task.members:
            super().ended(task, state, reason, update)
        else:
            self._heed(task, update)
            if not task.HasField("main"):
                _hold_end(task, state, reason)
            if reason in _DECREED or not _has_member_in_reach(task):
                self._end_group(task)
            else:
                attempts.put(self._txn, task)

    def amended(self, old: Attempt, task: Attempt) -> None:
        attempt = self._attempt_of(task)
        if task.member:
            task = group_members.with_member(attempt, task)
        elif attempt.HasField("main"):
            (attempt := edit(attempt)).main.CopyFrom(task)
            task = attempt
        super().amended(old, task)

    def finished_late(self, task: Attempt) -> None:
        if not task.member:
            super().finished_late(task)

    def untracked(self, update: Update) -> None:
        if (parts := split_member_id(update.task_id)) and parts[1] == STARTER:
            return
        attempt = attempt_of_member(self._state, update.task_id)
        if attempt is None or update.report not in SIGNS_OF_LIFE:
            super().untracked(update)
        elif update.uuid:  # it may be a late copy, about a launch that has long ended
            self.tracker.reconciliation.ask(update.task_id, update.agent_id)
        else:
            self._txn.guard(attempt.job, self._adopt, update.task_id)

    def shut_down_executor(self, task: Attempt) -> None:
        """No KILL reaches a member that Mesos has lost track of, but the executor's end does."""
        attempt = self._attempt_of(task)
        if not task.member:
            super().shut_down_executor(task)
        elif not is_live(main_of(attempt)):
            self._txn.effects.calls.append(ShutDownExecutor(executor_of(attempt), attempt.agent_id))

    def review_soon(self, task: Attempt) -> None:
        super().review_soon(self._attempt_of(task))

    def _review_group(self, attempt_id: str) -> None:
        txn, stored = self._txn, self._state.attempts
        attempt = stored[attempt_id]
        for task_id in list(self._state.index.strays_of(attempt.job, attempt.run, attempt.rank)):
            if (parts := split_member_id(task_id)) and parts[0] == attempt_id:
                self._adopt(task_id)
        if attempt.adopted and not attempt.stop_reason and attempt.state not in OVER:
            group_members.record_missing(txn, stored[attempt_id])
        if not is_live(main := main_of(attempt)):
            group_members.stop(txn, stored[attempt_id], records.MAIN_ENDED, only_steps=False)
        elif main.stop_reason:
            group_members.stop(txn, stored[attempt_id], main.stop_reason, only_steps=True)
        for member in stored[attempt_id].members if main.reason == records.ABANDONED else ():
            if member.state == UNREACHABLE and member.reason == records.AGENT_UNREACHABLE:
                write_off(self, member, records.ABANDONED)
        if attempt.HasField("main") and not _has_member_in_reach(stored[attempt_id]):
            self._end_group(stored[attempt_id])

    def _adopt(self, task_id: str) -> None:
        if parts := split_member_id(task_id):
            attempt = self._state.attempts[parts[0]]
            group_members.adopt(self._txn, attempt, task_id, parts[1])
            self.tracker.reconciliation.ask(task_id, attempt.agent_id)  # for its health

    def _member_ended(self, member: Attempt, state: TaskState, reason: Reason.ValueType) -> None:
        txn, before = self._txn, self._attempt_of(member)
        group_members.end(txn, before, member, state, reason)
        attempt = self._attempt_of(member)
        if pending_step(before) and not pending_step(attempt):
            # Mesos will not say again that the others run.
            for task in filter(is_live, (main_of(attempt), *attempt.members)):
                self.tracker.reconciliation.ask(task.id, task.agent_id)
        if member.restart_at and sidecars_down(attempt) and self._is_on_trial(attempt):
            attempt = edit(attempt)
            attempt.min_ready_from = max(attempt.min_ready_from, member.restart_at)
            attempts.put(txn, attempt)

    def _is_on_trial(self, attempt: Attempt) -> bool:
        """Whether it is a service's ready task that has yet to become available."""
        job = self._state.jobs.get(attempt.job)
        if attempt.run or job is None or not is_ready(attempt):
            return False
        return Goal(self._txn.view, job).available_at(attempt) > self._txn.now

    def _end_group(self, attempt: Attempt) -> None:
        task = edit(attempt.main)
        task.members.extend(attempt.members)
        state, reason = task.state, task.reason
        if reason == records.KILLED_BY_MESOS and (step := failed_step(task)):
            state, reason, task.message = FAILED, records.INIT_FAILED, step.message
            task.ClearField("exit_code")
            if step.HasField("exit_code"):
                task.exit_code = step.exit_code
        super().ended(task, state, reason, None)

    def _allowing_for_steps(self, update: Update) -> Update:
        """To Mesos, a task that waits for the steps is running, and uses up its check's grace."""
        task = self.tasks.get(update.task_id)
        if task is None or task.init_step:
            return update
        attempt, now = self._attempt_of(task), self._txn.now
        if pending_step(attempt):
            return replace(update, report=Report.STARTING, healthy=None)
        is_first_failure = update.healthy is False and task.health == Attempt.AWAITED
        if is_first_failure and any(member.init_step for member in attempt.members):
            health = self._health_of(task)
            if health and now < (task.started_at or now) + health.grace:
                return replace(update, healthy=None)
        return update

    def _may_be_outdated(self, task_id: str) -> bool:
        """Whether it is a member that counts as running only by a record, as from a backup."""
        task = self.tasks.get(task_id)
        if task is None or not task.member or task.state != RUNNING or task.stop_reason:
            return False
        return not self.is_relied_on(task)

    def _health_of(self, task: Attempt) -> Health | None:
        spec = group_members.spec_of(self._txn, task)
        if spec is None or not task.member:
            return spec.health if spec else None
        return next((each.health for each in spec.sidecars if each.name == task.member), None)

    def _attempt_of(self, task: Attempt) -> Attempt:
        attempt = attempt_of_member(self._state, task.id) if task.member else None
        return attempt or self._state.attempts[task.id]

    def _member_ids(self) -> Iterator[str]:
        groups = map(self._state.attempts.__getitem__, self._groups)
        return (member.id for group in groups for member in group.members if is_live(member))


def _hold_end(attempt: Attempt, state: TaskState, reason: Reason.ValueType) -> None:
    """Stores the main task's end apart, and leaves the attempt as one that is being stopped."""
    main = edit(attempt)
    main.ClearField("members")
    main.ClearField("executor_info")
    main.state, main.reason = state, reason
    attempt.main.CopyFrom(main)
    attempt.stop_reason = attempt.stop_reason or records.MAIN_ENDED
    attempt.state = RUNNING if attempt.started_at else LAUNCHING
    attempt.reason, attempt.unreachable_at = records.NO_REASON, 0


def _has_member_in_reach(attempt: Attempt) -> bool:
    return any(is_live(member) and not unreachable_since(member) for member in attempt.members)
