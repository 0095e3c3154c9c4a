"""The changes that can be made to an attempt, and what each means for its rank and run."""

from hasched.core.agenda import AttemptSubject, JobSubject, RankSubject
from hasched.core.context import Context
from hasched.core.demand import Demand
from hasched.core.lifecycle import LOST, OVER, SUCCEEDED, AttemptState, shown_state
from hasched.core.state import key_of
from hasched.core.table import edit
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Rank, Reason

FIRST_BACKOFF_S = 0.5
MAX_BACKOFF_S = 60.0
STABLE_AFTER_S = 60.0  # a service task that ran this long has ended its rank's run of failures


def reason_name(reason: Reason.ValueType) -> str | None:
    if not reason:
        return None
    return Reason.Name(reason).lower() if reason in Reason.values() else f"reason_{reason}"


class Attempts:
    def __init__(self, context: Context, demand: Demand) -> None:
        self._context = context
        self._state = context.state
        self._demand = demand

    def put(self, attempt: Attempt) -> None:
        """Stores a changed attempt, and has everything that depends on it reviewed."""
        self._state.attempts.put(attempt.id, attempt)
        job, run, rank = attempt.job, attempt.run, attempt.rank
        # The rank's claim to a launch is void until its review renews it.
        self._demand.withdraw(job, run, rank)
        agenda = self._context.agenda
        agenda.add(RankSubject(job, run, rank))
        agenda.add(AttemptSubject(job, attempt.id))
        agenda.add(JobSubject(job))

    def stop(self, attempt: Attempt, reason: Reason.ValueType) -> None:
        """Sets the goal. `pursuit` sends the kills, until the attempt is over."""
        if attempt.stop_reason or attempt.state in OVER:
            return
        attempt = edit(attempt)
        attempt.stop_reason = reason
        self.put(attempt)
        self._context.note("stopping task", task=attempt.id, reason=reason_name(reason))

    def end(self, attempt: Attempt, state: AttemptState, reason: Reason.ValueType) -> None:
        attempt = edit(attempt)
        attempt.state = state
        attempt.reason = reason
        attempt.ended_at = self._context.now
        self.put(attempt)
        self._demand.capacity_freed()
        if state != SUCCEEDED:
            self._context.note(
                f"task {shown_state(attempt)}",
                task=attempt.id,
                reason=reason_name(attempt.stop_reason or reason),
                message=attempt.message,
            )
        if rank := self._state.rank_held_by(attempt):
            rank = edit(rank)
            rank.holder = ""
            if rank.run:
                self._settle_batch_rank(rank, attempt)
            else:
                self._settle_service_rank(rank, attempt)

    def write_off(self, attempt: Attempt, reason: Reason.ValueType) -> None:
        """Records a live attempt as over, though Mesos has reported no end."""
        if attempt.lingering:
            attempt = edit(attempt)
            attempt.lingering = False
            self.put(attempt)
        else:
            self.end(attempt, LOST, reason)

    def give_up(self, attempt: Attempt, rank: Rank) -> Rank:
        """Frees the rank of an unreachable attempt, which is stopped if it ever comes back."""
        rank = edit(rank)
        rank.holder = ""
        if rank.run and not attempt.stop_reason:
            rank.failures += 1
        self._state.put_rank(rank)
        self.stop(attempt, records.REPLACED)
        self._context.note("gave up on unreachable task", alarming=True, task=attempt.id)
        return rank

    def close(self, rank: Rank, *, succeeded: bool) -> None:
        """Counts a batch rank's result in its run."""
        run = edit(self._state.runs[key_of(rank.job, rank.run)])
        if succeeded:
            run.succeeded += 1
        else:
            run.failed += 1
        self._state.put_run(run)
        self._state.delete_rank(rank)
        self._context.agenda.add(JobSubject(rank.job))

    def has_retry(self, rank: Rank) -> bool:
        job = self._state.index.jobs[rank.job]
        return rank.failures < job.spec(job.runs[rank.run].version).retries

    def _settle_batch_rank(self, rank: Rank, attempt: Attempt) -> None:
        if attempt.state == SUCCEEDED:
            self.close(rank, succeeded=True)
        elif not _is_failure(attempt):
            self._state.put_rank(rank)
        elif self.has_retry(rank):
            self._back_off(rank)
        else:
            self.close(rank, succeeded=False)

    def _settle_service_rank(self, rank: Rank, attempt: Attempt) -> None:
        if not _is_failure(attempt):
            self._state.put_rank(rank)
            return
        was_stable = 0 < attempt.started_at <= self._context.now - STABLE_AFTER_S
        if was_stable or rank.failed_version != attempt.version:
            rank.failures = 0
        rank.failed_version = attempt.version
        self._back_off(rank)

    def _back_off(self, rank: Rank) -> None:
        delay_s = FIRST_BACKOFF_S * 2 ** min(rank.failures, 16)
        rank.failures += 1
        rank.not_before = self._context.now + min(delay_s, MAX_BACKOFF_S)
        self._state.put_rank(rank)


def _is_failure(attempt: Attempt) -> bool:
    return not attempt.stop_reason and attempt.reason != records.NEVER_STARTED
