"""The review of one rank: it stops the tasks that must go, and queues the rank if it may start."""

import math

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import UNREACHABLE
from hasched.ha.tasks.owner import TaskOwner, write_off
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Job, Rank, Reason, Run
from hasched.scheduler.batch import timeouts
from hasched.scheduler.memory.launch_queue import NO_ROOM_AFTER_S, why_nothing_launches
from hasched.scheduler.memory.subjects import JobSubject
from hasched.scheduler.model import rank_blocks
from hasched.scheduler.model.lifecycle import is_failure, is_ready, serving_task
from hasched.scheduler.model.task_groups import began_at
from hasched.scheduler.model.task_ids import RankId
from hasched.scheduler.services.goal import Goal
from hasched.scheduler.tasks import attempts
from hasched.scheduler.tasks.eligibility import (
    Blocker,
    why_not_replace,
    why_not_start,
    why_unwanted,
)
from hasched.scheduler.transaction import Transaction

# A rank keeps its place in the quota for this long after the task that it replaces has ended.
KEEP_QUOTA_S = 30.0


class Ranks:
    def __init__(self, txn: Transaction, owner: TaskOwner) -> None:
        self._txn = txn
        self._state = txn.state
        self._owner = owner
        self._quota_kept_since: dict[RankId, float] = {}

    def review(self, subject: RankId) -> None:
        self._txn.launch_queue.withdraw(subject)
        rank = self._state.rank(*subject)
        is_queued = rank is not None and self._review(rank)
        if not subject.run:
            self._record_time_in_queue(subject, is_queued)
            self._review_kept_quota(subject)

    def _review(self, rank: Rank) -> bool:
        """True if it has queued the rank for a launch."""
        job = self._state.jobs[rank.job]
        run = self._state.index.jobs[job.name].runs.get(rank.run)
        unwanted = why_unwanted(self._txn.view, job, run, rank)
        if rank.predecessor and self._review_predecessor(job, rank, unwanted):
            self._txn.work_queue.add(_id(rank))
        elif rank.holder:
            return self._review_holder(job, run, rank, unwanted)
        elif unwanted:
            if not rank.predecessor:
                if run and not run.gang and (run.launched or run.listed):
                    rank_blocks.add(self._state, run, rank.index, has_failed=False)
                self._state.delete_rank(rank)
                self._txn.review_job(rank.job)
        elif run is None or not run.gang:  # a gang is queued as a whole
            return self._queue(job, run, rank)
        return False

    def _queue(self, job: Job, run: Run | None, rank: Rank) -> bool:
        txn, subject = self._txn, _id(rank)
        version, may_change = (run.version, False) if run else Goal(txn.view, job).to_launch(rank)
        if blocker := why_not_start(txn.view, job, run, rank, version):
            txn.work_queue.add_at(blocker.until, subject)
            return False
        txn.launch_queue.add(subject, version, txn.now)
        if may_change:
            txn.work_queue.add_at(txn.now + NO_ROOM_AFTER_S, subject)
        return True

    def _review_holder(
        self, job: Job, run: Run | None, rank: Rank, unwanted: Reason.ValueType
    ) -> bool:
        txn, holder = self._txn, self._state.attempts[rank.holder]
        if self._write_off_if_framework_removed(holder):
            return False
        if unwanted == records.SUPERSEDED and self._state.cluster.paused:
            return False  # a schedule decided that, and no user
        if unwanted:
            self._stop_unwanted(job, rank, holder, unwanted)
        elif run and (reason := self._why_cut_short(run, rank, holder)):
            attempts.stop(txn, holder, reason)
        if holder.state != UNREACHABLE:
            return False
        holder = self._state.attempts[holder.id]
        if blocker := why_not_replace(txn.view, job, run, rank, holder):
            txn.work_queue.add_at(blocker.until, _id(rank))
            if run and self._has_timed_out_unseen(run, rank, holder, blocker):
                timeouts.time_out(txn, run, rank, holder)
        elif unwanted or (run and run.gang):
            attempts.give_up(txn, holder, rank)
            txn.review_rank(_id(rank))
        elif not run or not is_failure(holder) or attempts.has_retry(self._state, rank):
            # The holder is given up only when its replacement has been placed.
            return self._queue(job, run, rank)
        else:
            attempts.close_rank(txn, attempts.give_up(txn, holder, rank), succeeded=False)
        return False

    def _review_predecessor(self, job: Job, rank: Rank, unwanted: Reason.ValueType) -> bool:
        """For the old task of a surging rank. True if it has changed the rank."""
        txn, predecessor = self._txn, self._state.attempts[rank.predecessor]
        if self._write_off_if_framework_removed(predecessor):
            return True
        if (blocker := why_not_replace(txn.view, job, None, rank, predecessor)) is None:
            attempts.give_up(txn, predecessor, rank)
            return True
        txn.work_queue.add_at(blocker.until, _id(rank))
        if unwanted:
            self._stop_unwanted(job, rank, predecessor, unwanted)
        elif not predecessor.stop_reason:
            goal, holder = Goal(txn.view, job), self._state.attempts.get(rank.holder)
            reason = goal.why_replace(predecessor)
            if not holder and not reason:  # the change was taken back
                rank = edit(rank)
                rank.holder, rank.predecessor = rank.predecessor, ""
                self._state.put_rank(rank)
                txn.review_job(rank.job)
                return True
            may_take_over = holder and is_ready(holder) and not self._state.cluster.paused
            if (
                holder
                and may_take_over
                and txn.is_due_or_wait(goal.available_at(holder), _id(rank))
            ):
                attempts.stop(txn, predecessor, reason or records.UPDATED)
        return False

    def _stop_unwanted(self, job: Job, rank: Rank, task: Attempt, reason: Reason.ValueType) -> None:
        """In a scale-down, the task that serves a rank is left to the service's budget."""
        is_scale_down = reason == records.SCALED_DOWN and job.instances
        if not is_scale_down or serving_task(self._state.attempts, rank) != task:
            attempts.stop(self._txn, task, reason)

    def _write_off_if_framework_removed(self, attempt: Attempt) -> bool:
        """Mesos killed the tasks of the framework that it removed, and will not say so."""
        if is_removed := attempt.generation < self._state.cluster.generation:
            write_off(self._owner, attempt, records.FRAMEWORK_REMOVED)
        return is_removed

    def _why_cut_short(self, run: Run, rank: Rank, holder: Attempt) -> Reason.ValueType:
        """Why a batch task must stop although its rank goes on."""
        paused = self._state.cluster.paused
        if holder.stop_reason:
            return records.NO_REASON
        if run.disbanding and not paused:
            return run.disbanding
        if holder.state == UNREACHABLE:
            return records.NO_REASON  # it may have ended well, and a stop would excuse a failure
        spec = self._state.spec(run.job, holder.version)
        if not paused and self._txn.view.prerequisites.have_moved(spec, holder.needs_digest):
            return records.DEPENDENCY_MOVED
        # Mesos would end a command with no grace, even during a pause, so the leader goes first.
        # A command's time starts when it runs; a custom executor may never say that it does.
        if spec.timeout and (not paused if holder.executor_id else began_at(holder)):
            ends_at = (began_at(holder) or holder.launched_at) + spec.timeout
            if self._txn.is_due_or_wait(ends_at, _id(rank)):
                return records.TIMED_OUT
        return records.NO_REASON

    def _has_timed_out_unseen(self, run: Run, rank: Rank, task: Attempt, blocker: Blocker) -> bool:
        """Whether an unreachable task's `timeout` is over, and no retry is to come instead."""
        txn, state = self._txn, self._state
        if blocker.until < math.inf and not run.stop_reason and attempts.has_retry(state, rank):
            return False
        spec = state.spec(run.job, task.version)
        if not spec.timeout or run.held or state.cluster.paused:
            return False
        ends_at = (began_at(task) or task.launched_at) + spec.timeout + spec.stop_grace
        return txn.is_due_or_wait(ends_at, _id(rank)) and task.id in txn.view.confirmed_unreachable

    def _review_kept_quota(self, subject: RankId) -> None:
        """A replacement that cannot start must not keep the namespace's other work waiting."""
        txn, state, rank = self._txn, self._state, self._state.rank(*subject)
        since = self._quota_kept_since.pop(subject, txn.now)
        if rank is None or rank.holder or not rank.quota_kept_for:
            return
        is_due = since + KEEP_QUOTA_S <= txn.now
        claimed = (each.slots for each in state.claims.values() if each.job == rank.job)
        if is_due and not (any(claimed) or why_nothing_launches(state.cluster)):
            rank = edit(rank)
            rank.quota_kept_for = rank.quota_kept_from = 0
            state.put_rank(rank)
            txn.launch_queue.capacity_freed()
            for job in txn.launch_queue.searches:
                txn.review_job(job)
            txn.note("place in the quota given up", job=rank.job, reason="no_room")
        else:
            self._quota_kept_since[subject] = since = txn.now if is_due else since
            txn.work_queue.add_at(since + KEEP_QUOTA_S, subject)

    def _record_time_in_queue(self, subject: RankId, is_queued: bool) -> None:
        """A service's budget depends on how long each of its ranks has waited for room."""
        txn, job, queued_since = self._txn, subject.job, self._txn.launch_queue.queued_since
        if is_queued:
            since = queued_since.setdefault(job, {}).setdefault(subject.rank, txn.now)
            txn.is_due_or_wait(since + NO_ROOM_AFTER_S, JobSubject(job))
        elif ranks := queued_since.get(job):
            ranks.pop(subject.rank, None)
            if not ranks:
                del queued_since[job]


def _id(rank: Rank) -> RankId:
    return RankId(rank.job, rank.run, rank.index)
