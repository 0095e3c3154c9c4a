"""The changes that can be made to an attempt, and what each means for its rank and run."""

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import OVER, SUCCEEDED, TaskState, reason_name
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Rank, Reason, Run
from hasched.scheduler.memory.subjects import JobSubject, RecordSubject
from hasched.scheduler.model import rank_blocks
from hasched.scheduler.model.lifecycle import is_failure, is_ready, shown_state
from hasched.scheduler.model.state import Records, State
from hasched.scheduler.model.task_ids import RankId
from hasched.scheduler.tasks import crashes, stop_delay
from hasched.scheduler.transaction import Transaction
from hasched.scheduler.view import View
from hasched.spec.sections.backoff import Backoff

STABLE_AFTER_S = 60.0  # once a service's task has run this long, its rank's failures are forgotten


def put(txn: Transaction, attempt: Attempt, *, review_rank: bool = True) -> None:
    """Stores a changed attempt, and has everything that depends on it reviewed."""
    job, task_id, review = attempt.job, attempt.id, txn.work_queue.add
    rank = RankId(job, attempt.run, attempt.rank)
    old = txn.state.attempts.get(task_id) if attempt.volume_id else None
    if old and is_ready(old) and not is_ready(attempt):
        attempt.unready_at = txn.now
    txn.state.attempts.put(task_id, attempt)
    if attempt.run:
        _meet_start_deadline(txn.state, attempt)
    txn.launch_queue.withdraw(rank)  # its review queues it again, if it may still start
    if review_rank:
        review(rank)
    review(RecordSubject(job, "attempt", task_id))
    review(JobSubject(job))
    if attempt.executor_id:
        review(RecordSubject(job, "executor", attempt.executor_id))
        review(RecordSubject(job, "messages", task_id))


def put_starting(txn: Transaction, attempt: Attempt) -> None:
    """Stores one that was just launched or has begun to run. Most batch ranks need no review."""
    # One that is to be stopped may be back from an outage that outlasted its job, spec and all.
    is_special = attempt.executor_id or attempt.needs_digest or attempt.stop_reason
    is_plain = attempt.run and not is_special
    needs_review = not is_plain or txn.state.spec(attempt.job, attempt.version).timeout
    put(txn, attempt, review_rank=bool(needs_review))


def stop(txn: Transaction, attempt: Attempt, reason: Reason.ValueType) -> None:
    """Stores the reason. Task tracking then sends the kills, until the attempt is over."""
    if attempt.stop_reason or attempt.state in OVER:
        return
    old, attempt = attempt, edit(attempt)
    attempt.stop_reason = reason
    stop_delay.note_leaving(txn.view, old, attempt)
    put(txn, attempt)
    txn.note("stopping task", task=attempt.id, reason=reason_name(reason))


def end(txn: Transaction, attempt: Attempt, state: TaskState, reason: Reason.ValueType) -> None:
    attempt = edit(attempt)
    attempt.state, attempt.reason, attempt.ended_at = state, reason, txn.now
    finished = _rank_finished_by(txn.state, attempt) if state == SUCCEEDED else None
    put(txn, attempt, review_rank=finished is None)
    for listener in txn.on_task_end:
        listener(attempt)
    if state != SUCCEEDED:
        cause = reason_name(attempt.stop_reason or reason)
        what = f"task {shown_state(attempt)}"
        txn.note(what, task=attempt.id, reason=cause, message=attempt.message)
    if finished:
        close_rank(txn, finished, succeeded=True)
    elif rank := txn.state.rank_held_by(attempt):
        was_holder, rank = rank.holder == attempt.id, _without(txn.view, rank, attempt)
        if attempt.preempted_by:
            rank.preempted_by = attempt.preempted_by
        if not was_holder:
            txn.state.put_rank(rank)
        elif not rank.run:
            _settle_service_rank(txn, rank, attempt)
        elif txn.state.run_of(rank).gang:
            _settle_gang_member(txn, rank, state == SUCCEEDED, is_failure(attempt))
        else:
            _settle_batch_rank(txn, rank, attempt)


def give_up(txn: Transaction, attempt: Attempt, rank: Rank) -> Rank:
    """Frees the rank of an unreachable attempt, which is stopped if it ever comes back."""
    rank = _without(txn.view, rank, attempt)
    if rank.run and txn.state.run_of(rank).gang:
        _settle_gang_member(txn, rank, False, is_failure(attempt))
    else:
        rank.failures += bool(rank.run) and is_failure(attempt)
        txn.state.put_rank(rank)
    stop(txn, attempt, records.REPLACED)
    txn.note("gave up on unreachable task", alarming=True, task=attempt.id, reason="replace_after")
    return rank


def close_rank(txn: Transaction, rank: Rank, *, succeeded: bool) -> None:
    """Counts a batch rank's result in its run."""
    run = edit(txn.state.run_of(rank))
    if succeeded:
        run.succeeded += 1
    else:
        run.failed += 1
        rank_blocks.add(txn.state, run, rank.index, has_failed=True)
    txn.state.put_run(run)
    txn.state.delete_rank(rank)
    txn.review_job(rank.job)


def has_retry(state: Records, rank: Rank) -> bool:
    """Whether a batch rank is tried again after one more failure."""
    run = state.run_of(rank)
    return (run if run.gang else rank).failures < state.spec(run.job, run.version).retries


def back_off(view: View, tries: Rank | Run) -> None:
    """Counts a failure of a rank or a gang, and delays its next try. The caller stores it."""
    state = view.state
    run = tries if isinstance(tries, Run) else state.run_of(tries) if tries.run else None
    spec = state.spec(run.job, run.version) if run else state.current_spec(tries.job)
    tries.not_before = view.now + (spec.backoff if spec else Backoff()).delay_after(tries.failures)
    tries.failures += 1


def _meet_start_deadline(state: State, attempt: Attempt) -> None:
    """Once one of a run's tasks may have started, the rest of the run may take its time."""
    index = state.index.jobs.get(attempt.job)
    run = index and index.runs.get(attempt.run)
    if not run or not run.start_by or not state.rank_held_by(attempt):
        return
    has_ended = attempt.state == SUCCEEDED or (attempt.state in OVER and is_failure(attempt))
    if attempt.may_have_started or has_ended:
        run = edit(run)
        run.start_by = 0
        state.put_run(run)


def _rank_finished_by(state: Records, attempt: Attempt) -> Rank | None:
    """The rank of a task that has succeeded, unless that is a service's or a gang's."""
    rank = state.rank_held_by(attempt)
    return rank if rank and rank.run and not state.run_of(rank).gang else None


def _settle_gang_member(txn: Transaction, rank: Rank, succeeded: bool, failed: bool) -> None:
    """The first member to end badly decides whether the try uses a retry."""
    txn.state.put_rank(rank)
    run = edit(txn.state.run_of(rank))
    gang, was_disbanding = txn.state.spec(run.job, run.version).gang, bool(run.disbanding)
    run.succeeded += succeeded
    if succeeded and gang and gang.ends_with == rank.index:
        # Even if another ended badly first: that update may simply have been quicker.
        run.disbanding = records.GANG_ENDED
    elif not succeeded and not was_disbanding:
        run.disbanding, run.try_failed = records.GANG_BROKEN, failed
    txn.state.put_run(run)
    if run.disbanding and not was_disbanding:
        txn.work_queue.sweep(RankId(run.job, run.number, number) for number in range(run.size))


def _settle_batch_rank(txn: Transaction, rank: Rank, attempt: Attempt) -> None:
    """For a task that has not succeeded."""
    if is_failure(attempt) and not has_retry(txn.state, rank):
        close_rank(txn, rank, succeeded=False)
        return
    if is_failure(attempt):
        back_off(txn.view, rank)
    txn.state.put_rank(rank)


def _settle_service_rank(txn: Transaction, rank: Rank, attempt: Attempt) -> None:
    # If the rank lost its predecessor while this task was surging, that loss outlasts its failure.
    if not (is_failure(attempt) and attempt.launched_at < rank.lost_at):
        rank.lost_at = crashes.lost_at(txn.view, attempt)
    if is_failure(attempt):
        was_stable = 0 < attempt.started_at <= txn.now - STABLE_AFTER_S
        if was_stable or rank.failed_version != attempt.version:
            rank.failures = 0
        crashes.count(txn, rank, attempt)
        rank.failed_version = attempt.version
        back_off(txn.view, rank)
    else:
        rank.crashed_after = 0
    txn.state.put_rank(rank)
    if attempt.stop_reason == records.PREEMPTED and not rank.predecessor:
        # The room was only lent, so an update must not wait for the rank to get it back.
        job = edit(txn.state.jobs[rank.job])
        job.most_placed = max(0, job.most_placed - 1)
        txn.state.put_job(job)


def _without(view: View, rank: Rank, attempt: Attempt) -> Rank:
    rank = edit(rank)
    if rank.holder == attempt.id:
        rank.holder = ""
    else:
        rank.predecessor = ""
        rank.lost_at = view.now if crashes.lost_at(view, attempt) else 0
    return rank
