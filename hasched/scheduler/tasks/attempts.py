"""The changes that can be made to an attempt, and what each means for its rank and run."""

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import KILLED, LOST, OVER, SUCCEEDED, TaskState, reason_name
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Rank, Reason, Run, Stray
from hasched.scheduler.context import Context
from hasched.scheduler.memory.launch_queue import LaunchQueue
from hasched.scheduler.memory.subjects import (
    AttemptSubject,
    ExecutorSubject,
    JobSubject,
    MessageSubject,
    RankSubject,
)
from hasched.scheduler.model.lifecycle import is_failure, shown_state
from hasched.scheduler.model.task_ids import Place, place_of
from hasched.scheduler.services import rollouts

FIRST_BACKOFF_S = 0.5
MAX_BACKOFF_S = 60.0
STABLE_AFTER_S = 60.0  # a service task that ran this long has ended its rank's run of failures


def backoff_s(failures: int) -> float:
    """The pause after one more failure."""
    return min(FIRST_BACKOFF_S * (1 << min(failures, 16)), MAX_BACKOFF_S)


class Attempts:
    def __init__(self, context: Context, launch_queue: LaunchQueue) -> None:
        self._context = context
        self._state = context.state
        self.launch_queue = launch_queue

    def put(self, attempt: Attempt) -> None:
        """Stores a changed attempt, and has everything that depends on it reviewed."""
        self._state.attempts.put(attempt.id, attempt)
        job, run, rank = attempt.job, attempt.run, attempt.rank
        # The rank's claim to a launch is void until its review renews it.
        self.launch_queue.withdraw(job, run, rank)
        work_queue = self._context.work_queue
        work_queue.add(RankSubject(job, run, rank))
        work_queue.add(AttemptSubject(job, attempt.id))
        work_queue.add(JobSubject(job))
        if attempt.executor_id:
            work_queue.add(ExecutorSubject(job, attempt.executor_id))
            work_queue.add(MessageSubject(job, attempt.id))

    def put_starting(self, attempt: Attempt) -> None:
        """For one that was just launched, or has begun to run.

        A plain batch task's rank then has nothing to decide until it ends.
        """
        is_plain = attempt.run and not attempt.executor_id and not attempt.needs_digest
        if not is_plain or self._state.index.jobs[attempt.job].spec(attempt.version).timeout:
            self.put(attempt)
            return
        self._state.attempts.put(attempt.id, attempt)
        self.launch_queue.withdraw(attempt.job, attempt.run, attempt.rank)
        self._context.work_queue.add(AttemptSubject(attempt.job, attempt.id))
        self._context.work_queue.add(JobSubject(attempt.job))

    def stop(self, attempt: Attempt, reason: Reason.ValueType) -> None:
        """Sets the goal. `pursuit` sends the kills, until the attempt is over."""
        if attempt.stop_reason or attempt.state in OVER:
            return
        attempt = edit(attempt)
        attempt.stop_reason = reason
        self.put(attempt)
        self._context.note("stopping task", task=attempt.id, reason=reason_name(reason))

    def end(self, attempt: Attempt, state: TaskState, reason: Reason.ValueType) -> None:
        attempt = edit(attempt)
        attempt.state = state
        attempt.reason = reason
        attempt.ended_at = self._context.now
        self.put(attempt)
        self.launch_queue.task_ended(attempt)
        if state != SUCCEEDED:
            self._context.note(
                f"task {shown_state(attempt)}",
                task=attempt.id,
                reason=reason_name(attempt.stop_reason or reason),
                message=attempt.message,
            )
        if rank := self._state.rank_held_by(attempt):
            was_holder, rank = rank.holder == attempt.id, _without(rank, attempt)
            if not was_holder:
                self._state.put_rank(rank)
            elif not rank.run:
                self._settle_service_rank(rank, attempt)
            elif self._run_of(rank).gang:
                self._settle_gang_member(rank, attempt.state == SUCCEEDED, is_failure(attempt))
            else:
                self._settle_batch_rank(rank, attempt)

    def write_off(self, attempt: Attempt, reason: Reason.ValueType) -> None:
        """Records a live attempt as over, though Mesos has reported no end."""
        if attempt.lingering:
            attempt = edit(attempt)
            attempt.lingering = False
            self.put(attempt)
        else:
            self.end(attempt, LOST, reason)

    def make_way(self, rank: Rank) -> Rank:
        """Gives up the unreachable tasks of a rank whose next task has found a place."""
        if rank.holder:
            rank = self.give_up(self._state.attempts[rank.holder], rank)
        for task_id in list(self._state.strays.in_place(rank.job, rank.run, rank.index)):
            self.kill_stray(task_id, records.REPLACED)
        return rank

    def record_stray(self, stray: Stray, host: str = "") -> Attempt:
        """Deletes the stray, and returns the attempt that the caller completes and stores."""
        place = place_of(stray.id) or Place("", 0, 0)
        self._state.strays.delete(stray.id)
        return Attempt(
            id=stray.id,
            job=place.job,
            run=place.run,
            rank=place.rank,
            agent_id=stray.agent_id,
            host=host or stray.agent_id,
            master_id=stray.master_id,
            generation=self._state.cluster.generation,
            adopted=True,
            may_have_started=True,
            launched_at=self._context.now,
        )

    def kill_stray(self, task_id: str, reason: Reason.ValueType, host: str = "") -> None:
        """As with any task that shows life after its end, its rank waits until it is dead."""
        stray = self._state.strays[task_id]
        attempt = self.record_stray(stray, host)
        attempt.state, attempt.lingering, attempt.ended_at = KILLED, True, self._context.now
        attempt.reason = attempt.stop_reason = reason
        attempt.lingering_unreachable_at = stray.unreachable_at
        self.put(attempt)
        self._context.note("stopping stray", task=task_id, reason=reason_name(reason))

    def give_up(self, attempt: Attempt, rank: Rank) -> Rank:
        """Frees the rank of an unreachable attempt, which is stopped if it ever comes back."""
        rank = _without(rank, attempt)
        if rank.run and self._run_of(rank).gang:
            self._settle_gang_member(rank, False, is_failure(attempt))
        else:
            if rank.run and is_failure(attempt):
                rank.failures += 1
            self._state.put_rank(rank)
        self.stop(attempt, records.REPLACED)
        self._context.note(
            "gave up on unreachable task", alarming=True, task=attempt.id, reason="replace_after"
        )
        return rank

    def close(self, rank: Rank, *, succeeded: bool) -> None:
        """Counts a batch rank's result in its run."""
        run = edit(self._run_of(rank))
        if succeeded:
            run.succeeded += 1
        else:
            run.failed += 1
        self._state.put_run(run)
        self._state.delete_rank(rank)
        self._context.work_queue.add(JobSubject(rank.job))

    def may_try_again(self, attempt: Attempt, rank: Rank) -> bool:
        """Whether a batch rank goes on if this attempt does not succeed."""
        return not is_failure(attempt) or self.has_retry(rank)

    def has_retry(self, rank: Rank) -> bool:
        run = self._run_of(rank)
        failures = run.failures if run.gang else rank.failures
        return failures < self._state.index.jobs[rank.job].spec(run.version).retries

    def _run_of(self, rank: Rank) -> Run:
        return self._state.index.jobs[rank.job].runs[rank.run]

    def _settle_gang_member(self, rank: Rank, succeeded: bool, failed: bool) -> None:
        """The first member to end badly decides whether the try uses a retry."""
        self._state.put_rank(rank)
        run = edit(self._run_of(rank))
        gang = self._state.index.jobs[rank.job].spec(run.version).gang
        was_disbanding = bool(run.disbanding)
        run.succeeded += succeeded
        if succeeded and gang and gang.ends_with == rank.index:
            # Even if another ended badly first: news of that may simply have been quicker.
            run.disbanding = records.GANG_ENDED
        elif not succeeded and not was_disbanding:
            run.disbanding, run.try_failed = records.GANG_BROKEN, failed
        self._state.put_run(run)
        if run.disbanding and not was_disbanding:
            members = (RankSubject(run.job, run.number, number) for number in range(run.size))
            self._context.work_queue.sweep(members)

    def _settle_batch_rank(self, rank: Rank, attempt: Attempt) -> None:
        if attempt.state == SUCCEEDED:
            self.close(rank, succeeded=True)
        elif not is_failure(attempt):
            self._state.put_rank(rank)
        elif self.has_retry(rank):
            self._back_off(rank)
        else:
            self.close(rank, succeeded=False)

    def _settle_service_rank(self, rank: Rank, attempt: Attempt) -> None:
        rank.lost_at = rollouts.lost_at(self._context, attempt)
        if not is_failure(attempt):
            rank.crashed_after = 0
            self._state.put_rank(rank)
            return
        was_stable = 0 < attempt.started_at <= self._context.now - STABLE_AFTER_S
        if was_stable or rank.failed_version != attempt.version:
            rank.failures = 0
        rollouts.count_crash(self._context, rank, attempt)
        rank.failed_version = attempt.version
        self._back_off(rank)

    def _back_off(self, rank: Rank) -> None:
        rank.not_before = self._context.now + backoff_s(rank.failures)
        rank.failures += 1
        self._state.put_rank(rank)


def _without(rank: Rank, attempt: Attempt) -> Rank:
    rank = edit(rank)
    rank.ClearField("holder" if rank.holder == attempt.id else "predecessor")
    return rank
