"""The review of one rank: should its attempts be stopped, and is it ready for another?"""

import math

from hasched.core.agenda import JobSubject, RankSubject
from hasched.core.attempts import Attempts
from hasched.core.context import Context
from hasched.core.doubts import Doubts
from hasched.core.lifecycle import UNREACHABLE, is_ready
from hasched.core.placement.demand import Demand
from hasched.core.services.goal import Goal
from hasched.core.table import edit
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Job, Rank, Reason, Run
from hasched.spec.job import Job as Spec

DEFAULT_REPLACE_AFTER_S = 300.0


def patience_s(spec: Spec, attempt: Attempt, has_retry: bool) -> float:
    """How long an attempt may be unreachable before it is given up."""
    if attempt.volume_id or spec.replace_after == "never":
        return math.inf
    if spec.replace_after is None:
        return DEFAULT_REPLACE_AFTER_S if has_retry else math.inf
    return spec.replace_after


class Ranks:
    def __init__(
        self, context: Context, attempts: Attempts, demand: Demand, doubts: Doubts
    ) -> None:
        self._context = context
        self._state = context.state
        self._attempts = attempts
        self._demand = demand
        self._doubts = doubts

    def review(self, subject: RankSubject) -> None:
        self._demand.withdraw(*subject)
        if (rank := self._state.rank(*subject)) is None:
            return
        job = self._state.jobs[rank.job]
        run = self._state.index.jobs[job.name].runs.get(rank.run)
        unwanted = self._why_unwanted(job, run, rank)
        if rank.predecessor and self._review_predecessor(job, rank, unwanted):
            self._context.agenda.add(subject)
        elif rank.holder:
            self._review_holder(job, run, rank, unwanted)
        elif unwanted:
            if not rank.predecessor:
                self._state.delete_rank(rank)
                self._context.agenda.add(JobSubject(rank.job))
        elif run is None or not run.gang:  # a gang asks as a whole
            self._ask_for_launch(job, run, rank)

    def _review_holder(
        self, job: Job, run: Run | None, rank: Rank, unwanted: Reason.ValueType
    ) -> None:
        holder = self._state.attempts[rank.holder]
        if self._belongs_to_removed_framework(holder):
            return
        if unwanted == records.SUPERSEDED and self._state.cluster.paused:
            return  # a schedule decided that, and no user
        if reason := unwanted or self._why_cut_short(run, holder):
            self._attempts.stop(holder, reason)
        if not self._is_given_up(job, rank, holder):
            return
        holder = self._state.attempts[holder.id]
        if unwanted or (run and run.gang):
            self._attempts.give_up(holder, rank)
            self._context.agenda.add(_subject(rank))
            self._context.agenda.add(JobSubject(rank.job))
        elif not run or self._attempts.may_try_again(holder, rank):
            # The holder is given up only when its replacement has found a place.
            self._ask_for_launch(job, run, rank)
        else:
            self._attempts.close(self._attempts.give_up(holder, rank), succeeded=False)

    def _review_predecessor(self, job: Job, rank: Rank, unwanted: Reason.ValueType) -> bool:
        """True if it has changed the rank."""
        predecessor = self._state.attempts[rank.predecessor]
        if self._belongs_to_removed_framework(predecessor):
            return True
        if self._is_given_up(job, rank, predecessor):
            self._attempts.give_up(predecessor, rank)
            return True
        if unwanted:
            self._attempts.stop(predecessor, unwanted)
        elif not predecessor.stop_reason:
            reason = Goal(self._context, job).why_replace(predecessor)
            if not rank.holder and not reason:  # the change was taken back
                rank = edit(rank)
                rank.holder, rank.predecessor = rank.predecessor, ""
                self._state.put_rank(rank)
                self._context.agenda.add(JobSubject(rank.job))
                return True
            if rank.holder and not self._state.cluster.paused and self._is_proven(job, rank):
                self._attempts.stop(predecessor, reason or records.UPDATED)
        return False

    def _is_proven(self, job: Job, rank: Rank) -> bool:
        holder = self._state.attempts[rank.holder]
        proven_at = holder.started_at + self._state.spec_of(job).update.min_ready
        return is_ready(holder) and self._has_come(proven_at, rank)

    def _belongs_to_removed_framework(self, attempt: Attempt) -> bool:
        """Mesos killed the tasks of the framework that it removed, and will not say so."""
        if attempt.generation < self._state.cluster.generation:
            self._attempts.write_off(attempt, records.FRAMEWORK_REMOVED)
            return True
        return False

    def _why_unwanted(self, job: Job, run: Run | None, rank: Rank) -> Reason.ValueType:
        if job.deleting:
            return records.JOB_DELETED
        if run:
            return run.stop_reason
        if job.stopped:
            return records.JOB_STOPPED
        if self._state.cluster.tearing_down:
            return records.TEARDOWN
        return records.SCALED_DOWN if rank.index >= job.instances else records.NO_REASON

    def _why_cut_short(self, run: Run | None, holder: Attempt) -> Reason.ValueType:
        """Why a batch task must stop although its rank goes on."""
        if run is None or holder.stop_reason or self._state.cluster.paused:
            return records.NO_REASON
        if run.disbanding or not (holder.needs_digest or holder.executor_id):
            return run.disbanding
        spec = self._state.index.jobs[run.job].spec(run.version)
        if holder.state == UNREACHABLE:
            return records.NO_REASON  # it may have ended well, and a stop would excuse a failure
        if self._context.prerequisites.have_moved(spec, holder.needs_digest):
            return records.DEPENDENCY_MOVED
        # Mesos leaves the timeout to the executor, and only its own executors keep it.
        if holder.executor_id and spec.timeout:
            ends_at = (holder.started_at or holder.launched_at) + spec.timeout
            if self._has_come(ends_at, Rank(job=run.job, run=run.number, index=holder.rank)):
                return records.TIMED_OUT
        return records.NO_REASON

    def _is_given_up(self, job: Job, rank: Rank, attempt: Attempt) -> bool:
        """Whether it has been unreachable for longer than its job will wait."""
        if attempt.state != UNREACHABLE or self._state.cluster.paused:
            return False
        if not self._doubts.is_upheld(attempt.id):
            return False  # what is stored may be stale, or the word of a deposed master
        return self._has_come(attempt.unreachable_at + self._patience_s(job, rank, attempt), rank)

    def _patience_s(self, job: Job, rank: Rank, attempt: Attempt) -> float:
        index = self._state.index.jobs[job.name]
        spec = index.spec(index.runs[rank.run].version if job.batch else job.version)
        return patience_s(spec, attempt, not job.batch or self._attempts.has_retry(rank))

    def _ask_for_launch(self, job: Job, run: Run | None, rank: Rank) -> None:
        state = self._state
        index = state.index.jobs[job.name]
        version = run.version if run else Goal(self._context, job).version_for(rank.index)
        # A new version may be the cure, so it does not wait out the old one's failures.
        if (run or rank.failed_version == version) and not self._has_come(rank.not_before, rank):
            return
        if (run and run.held) or index.lingers_in(rank.run, rank.index):
            return
        if self._context.strays.in_place(job.name, rank.run, rank.index):
            return
        spec = index.spec(version)
        if self._context.prerequisites.lack(spec):
            return
        volume_id = state.index.volumes.of_rank(job.name, rank.index) if spec.volumes else None
        if volume_id is None or state.volumes[volume_id].ready:
            self._demand.add(job.name, rank.run, rank.index, version)

    def _has_come(self, when: float, rank: Rank) -> bool:
        """If not, the rank is reviewed again then."""
        if when > self._context.now:
            self._context.agenda.add_at(when, _subject(rank))
            return False
        return True


def _subject(rank: Rank) -> RankSubject:
    return RankSubject(rank.job, rank.run, rank.index)
