"""The review of one rank: it stops the tasks that must go, and queues the rank if it may start."""

import math

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import UNREACHABLE
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Job, Rank, Reason, Run
from hasched.scheduler.batch import timeouts
from hasched.scheduler.context import Context
from hasched.scheduler.memory.launch_queue import LaunchQueue
from hasched.scheduler.memory.subjects import JobSubject, RankSubject
from hasched.scheduler.memory.waiting import NO_ROOM_AFTER_S
from hasched.scheduler.model.lifecycle import is_ready, serving_task
from hasched.scheduler.services.goal import Goal
from hasched.scheduler.tasks import eligibility
from hasched.scheduler.tasks.attempts import Attempts
from hasched.scheduler.tasks.eligibility import Blocker


class Ranks:
    def __init__(self, context: Context, attempts: Attempts, launch_queue: LaunchQueue) -> None:
        self._context = context
        self._state = context.state
        self._attempts = attempts
        self._launch_queue = launch_queue

    def review(self, subject: RankSubject) -> None:
        self._launch_queue.withdraw(*subject)
        rank = self._state.rank(*subject)
        is_queued = rank is not None and self._review(rank)
        if not subject.run:
            self._time_wait(subject, is_queued)

    def _review(self, rank: Rank) -> bool:
        """True if it has queued the rank for a launch."""
        job = self._state.jobs[rank.job]
        run = self._state.index.jobs[job.name].runs.get(rank.run)
        unwanted = eligibility.why_unwanted(self._context, job, run, rank)
        if rank.predecessor and self._review_predecessor(job, rank, unwanted):
            self._context.work_queue.add(_subject(rank))
        elif rank.holder:
            return self._review_holder(job, run, rank, unwanted)
        elif unwanted:
            if not rank.predecessor:
                self._state.delete_rank(rank)
                self._context.work_queue.add(JobSubject(rank.job))
        elif run is None or not run.gang:  # a gang asks as a whole
            return self._queue(job, run, rank)
        return False

    def _review_holder(
        self, job: Job, run: Run | None, rank: Rank, unwanted: Reason.ValueType
    ) -> bool:
        context, holder = self._context, self._state.attempts[rank.holder]
        if self._belongs_to_removed_framework(holder):
            return False
        if unwanted == records.SUPERSEDED and self._state.cluster.paused:
            return False  # a schedule decided that, and no user
        if unwanted:
            self._stop_unwanted(job, rank, holder, unwanted)
        elif run and (reason := self._why_cut_short(run, rank, holder)):
            self._attempts.stop(holder, reason)
        if holder.state != UNREACHABLE:
            return False
        holder = self._state.attempts[holder.id]
        if blocker := eligibility.why_not_replace(context, job, run, rank, holder):
            context.work_queue.add_at(blocker.until, _subject(rank))
            if run and self._has_timed_out_unseen(run, rank, holder, blocker):
                timeouts.time_out(context, self._attempts, run, rank, holder)
        elif unwanted or (run and run.gang):
            self._attempts.give_up(holder, rank)
            context.work_queue.add(_subject(rank))
            context.work_queue.add(JobSubject(rank.job))
        elif not run or self._attempts.may_try_again(holder, rank):
            # The holder is given up only when its replacement has found a place.
            return self._queue(job, run, rank)
        else:
            self._attempts.close(self._attempts.give_up(holder, rank), succeeded=False)
        return False

    def _review_predecessor(self, job: Job, rank: Rank, unwanted: Reason.ValueType) -> bool:
        """True if it has changed the rank."""
        context, predecessor = self._context, self._state.attempts[rank.predecessor]
        if self._belongs_to_removed_framework(predecessor):
            return True
        blocker = eligibility.why_not_replace(context, job, None, rank, predecessor)
        if not self._is_blocked(blocker, rank):
            self._attempts.give_up(predecessor, rank)
            return True
        if unwanted:
            self._stop_unwanted(job, rank, predecessor, unwanted)
        elif not predecessor.stop_reason:
            goal = Goal(context, job)
            reason = goal.why_replace(predecessor)
            if not rank.holder and not reason:  # the change was taken back
                rank = edit(rank)
                rank.holder, rank.predecessor = rank.predecessor, ""
                self._state.put_rank(rank)
                context.work_queue.add(JobSubject(rank.job))
                return True
            if rank.holder and not self._state.cluster.paused and self._is_proven(goal, rank):
                self._attempts.stop(predecessor, reason or records.UPDATED)
        return False

    def _stop_unwanted(
        self, job: Job, rank: Rank, attempt: Attempt, reason: Reason.ValueType
    ) -> None:
        """In a scale-down, the task that serves a rank is left to the service's budget."""
        if reason == records.SCALED_DOWN and job.instances:
            serving = serving_task(self._state.attempts, rank)
            if serving and serving.id == attempt.id:
                return
        self._attempts.stop(attempt, reason)

    def _is_proven(self, goal: Goal, rank: Rank) -> bool:
        holder = self._state.attempts[rank.holder]
        return is_ready(holder) and self._has_come(goal.counts_from(holder), rank)

    def _belongs_to_removed_framework(self, attempt: Attempt) -> bool:
        """Mesos killed the tasks of the framework that it removed, and will not say so."""
        if attempt.generation < self._state.cluster.generation:
            self._attempts.write_off(attempt, records.FRAMEWORK_REMOVED)
            return True
        return False

    def _why_cut_short(self, run: Run, rank: Rank, holder: Attempt) -> Reason.ValueType:
        """Why a batch task must stop although its rank goes on."""
        paused = self._state.cluster.paused
        if holder.stop_reason:
            return records.NO_REASON
        if run.disbanding and not paused:
            return run.disbanding
        if holder.state == UNREACHABLE:
            return records.NO_REASON  # it may have ended well, and a stop would excuse a failure
        spec = self._state.index.jobs[run.job].spec(holder.version)
        if not paused and self._context.prerequisites.have_moved(spec, holder.needs_digest):
            return records.DEPENDENCY_MOVED
        # Mesos would end a command with no grace, even during a pause, so the leader goes first.
        # A command's time starts when it runs; a custom executor may never say that it does.
        if spec.timeout and (not paused if holder.executor_id else holder.started_at):
            ends_at = (holder.started_at or holder.launched_at) + spec.timeout
            if self._has_come(ends_at, rank):
                return records.TIMED_OUT
        return records.NO_REASON

    def _has_timed_out_unseen(
        self, run: Run, rank: Rank, holder: Attempt, blocker: Blocker
    ) -> bool:
        """Whether an unreachable task's `timeout` is over, and no retry is to come instead."""
        if blocker.until < math.inf and not run.stop_reason and self._attempts.has_retry(rank):
            return False
        spec = self._state.index.jobs[run.job].spec(holder.version)
        if not spec.timeout or run.held or self._state.cluster.paused:
            return False
        ends_at = (holder.started_at or holder.launched_at) + spec.timeout + spec.stop_grace
        return (
            self._has_come(ends_at, rank)
            and holder.id in self._context.session.confirmed_unreachable
        )

    def _queue(self, job: Job, run: Run | None, rank: Rank) -> bool:
        if self._is_blocked(eligibility.why_not_start(self._context, job, run, rank), rank):
            return False
        version = eligibility.version_for(self._context, job, run, rank)
        self._launch_queue.add(job.name, rank.run, rank.index, version)
        if not run and Goal(self._context, job).falls_back(rank):
            self._context.work_queue.add_at(self._context.now + NO_ROOM_AFTER_S, _subject(rank))
        return True

    def _time_wait(self, subject: RankSubject, is_queued: bool) -> None:
        """A service's budget depends on which of its ranks have found no room."""
        context, job = self._context, subject.job
        if is_queued:
            since = context.queued_since.setdefault(job, {}).setdefault(subject.number, context.now)
            if since + NO_ROOM_AFTER_S > context.now:
                context.work_queue.add_at(since + NO_ROOM_AFTER_S, JobSubject(job))
        elif ranks := context.queued_since.get(job):
            ranks.pop(subject.number, None)
            if not ranks:
                del context.queued_since[job]

    def _is_blocked(self, blocker: Blocker | None, rank: Rank) -> bool:
        """If time alone ends that, the rank is reviewed again then."""
        if blocker:
            self._context.work_queue.add_at(blocker.until, _subject(rank))
        return blocker is not None

    def _has_come(self, when: float, rank: Rank) -> bool:
        """If not, the rank is reviewed again then."""
        if when > self._context.now:
            self._context.work_queue.add_at(when, _subject(rank))
            return False
        return True


def _subject(rank: Rank) -> RankSubject:
    return RankSubject(rank.job, rank.run, rank.index)
