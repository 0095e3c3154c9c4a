"""The review of one rank: should its attempt be stopped, and is it ready for another?"""

import math

from hasched.core.absence import Absences
from hasched.core.agenda import JobSubject, RankSubject
from hasched.core.attempts import Attempts
from hasched.core.context import Context
from hasched.core.demand import Demand
from hasched.core.index import place
from hasched.core.lifecycle import UNREACHABLE
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Job, Rank, Reason

DEFAULT_REPLACE_AFTER_S = 300.0


class Ranks:
    def __init__(
        self, context: Context, attempts: Attempts, demand: Demand, absences: Absences
    ) -> None:
        self._context = context
        self._state = context.state
        self._attempts = attempts
        self._demand = demand
        self._absences = absences

    def review(self, subject: RankSubject) -> None:
        self._demand.withdraw(*subject)
        if (rank := self._state.rank(*subject)) is None:
            return
        job = self._state.jobs[rank.job]
        holder = self._state.attempts[rank.holder] if rank.holder else None
        unwanted = self._why_unwanted(job, rank)
        if holder is None:
            if unwanted:
                self._drop(rank)
            elif self._has_come(self._backoff_ends_at(job, rank), subject):
                self._ask_for_launch(subject)
            return
        if holder.generation < self._state.cluster.generation:
            # Mesos killed the tasks of the framework that it removed, and will not say so.
            self._attempts.write_off(holder, records.FRAMEWORK_REMOVED)
            return
        if unwanted:
            self._attempts.stop(holder, unwanted)
        if holder.state != UNREACHABLE or self._state.cluster.paused:
            return
        if not self._absences.is_in_doubt(holder.id):
            return  # what is stored may be stale, or the word of a deposed master
        if not self._has_come(holder.unreachable_at + self._patience_s(job, rank), subject):
            return
        if unwanted:
            self._drop(self._attempts.give_up(self._state.attempts[holder.id], rank))
        elif self._can_replace(holder, rank):
            # The holder is given up only when its replacement has found a place.
            self._ask_for_launch(subject)
        else:
            self._attempts.close(self._attempts.give_up(holder, rank), succeeded=False)

    def _why_unwanted(self, job: Job, rank: Rank) -> Reason.ValueType:
        if job.deleting:
            return records.JOB_DELETED
        if job.batch:
            return self._state.index.jobs[job.name].runs[rank.run].stop_reason
        if job.stopped:
            return records.JOB_STOPPED
        return records.SCALED_DOWN if rank.index >= job.instances else records.NO_REASON

    def _backoff_ends_at(self, job: Job, rank: Rank) -> float:
        # A new version may be the cure, so it does not wait out the old one's failures.
        return rank.not_before if job.batch or rank.failed_version == job.version else 0.0

    def _patience_s(self, job: Job, rank: Rank) -> float:
        index = self._state.index.jobs[job.name]
        spec = index.spec(index.runs[rank.run].version if job.batch else job.version)
        if spec.replace_after is None:
            retry_left = not job.batch or self._attempts.has_retry(rank)
            return DEFAULT_REPLACE_AFTER_S if retry_left else math.inf
        return math.inf if spec.replace_after == "never" else spec.replace_after

    def _can_replace(self, holder: Attempt, rank: Rank) -> bool:
        return not rank.run or bool(holder.stop_reason) or self._attempts.has_retry(rank)

    def _ask_for_launch(self, subject: RankSubject) -> None:
        lingering = self._state.index.jobs[subject.job].lingering.values()
        if place(subject.run, subject.number) not in lingering:
            self._demand.add(*subject)

    def _drop(self, rank: Rank) -> None:
        self._state.delete_rank(rank)
        self._context.agenda.add(JobSubject(rank.job))

    def _has_come(self, when: float, subject: RankSubject) -> bool:
        """If not, the rank is reviewed again then."""
        if when > self._context.now:
            self._context.agenda.add_at(when, subject)
            return False
        return True
