"""Mends a run that went badly: runs its unfinished ranks again, or takes them as succeeded.

A retry opens the same run again. So the run keeps its number, its time, its parameters and its
place in a chain, and a task of the earlier try that may still be alive still blocks its rank.
When the run ends again, the jobs after it hear of that as of any other end.
"""

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import SUCCEEDED
from hasched.proto.records_pb2 import NO_REASON, Run
from hasched.scheduler.batch import corrections, runs
from hasched.scheduler.model import params, rank_blocks
from hasched.scheduler.model.lifecycle import run_state
from hasched.scheduler.model.rank_blocks import Unfinished
from hasched.scheduler.transaction import Transaction
from hasched.scheduler.view import View

UNKNOWN_RANKS = (
    "which of its ranks succeeded is no longer known: an earlier release stored it, or its job "
    "had expired, and the records of its tasks have been dropped"
)


def went_badly(run: Run) -> bool:
    return run_state(run) in ("failed", "stopped")


def obstacle(view: View, run: Run) -> str | None:
    """Why a run that went badly cannot go on with the job's present version."""
    job, index = view.state.jobs[run.job], view.state.index.jobs[run.job]
    if later := runs.repeated_by(index, run):
        return f"run {later.number} has been started for the same work since"
    kept = len(index.runs) - len(index.open_runs) - len(index.skipped_runs)
    has_gap = sum(number > run.number for number in index.runs) < job.runs - run.number
    if has_gap and kept >= view.limits.ended_runs_per_job:
        return "later runs have left the history, and one of them may have done its work"
    if (spec := index.readable(job.version)) is None:
        return f"this release cannot read version {job.version} of the job"
    if names := params.missing(spec, run.params):
        return f"version {job.version} requires {', '.join(names)}, for which it has no value"
    if _starts_over(run):
        return None
    if not corrections.keeps_ranks(run, spec):
        return f"version {job.version} divides the work among its ranks in another way"
    return UNKNOWN_RANKS if rank_blocks.unfinished(view.state, run) is None else None


def reopen(txn: Transaction, run: Run, backfill: int = 0) -> Run:
    """For a run that went badly, and has no `obstacle`. Each rank gets its `retries` afresh."""
    state, job, run = txn.state, txn.state.jobs[run.job], edit(run)
    index, tasks = state.index.jobs[job.name], list(rank_blocks.attempts_of(state, run))
    if _starts_over(run) or (unfinished := rank_blocks.unfinished(state, run)) is None:
        spec = index.spec(job.version)
        run.size, run.gang, run.opened, run.succeeded = spec.instances, bool(spec.gang), 0, 0
    else:
        # A task that was given up may have come back with a success, which nothing has counted.
        late = rank_blocks.as_set((t.rank for t in tasks if t.state == SUCCEEDED), run.size)
        pending = unfinished.ranks & ~late
        rank_blocks.store(state, run, Unfinished(pending=pending))
        run.succeeded = run.size - pending.bit_count()
        tasks = [task for task in tasks if pending >> task.rank & 1]
    numbers = (task.number for task in tasks)
    run.earlier_attempts = max(numbers, default=run.earlier_attempts + run.launched)
    run.ended_at = run.not_before = run.failed = run.failures = 0
    run.launched = run.held = run.try_failed = False
    run.stop_reason = run.disbanding = NO_REASON
    del run.adopted[:]
    run.version, run.backfill = job.version, backfill
    run.retry_count, run.retried_at = run.retry_count + 1, txn.now
    run.behind_run = max(job.runs, *index.runs)
    run.turn = 1 + max((index.runs[number].turn for number in index.open_runs), default=0)
    state.put_run(run)
    txn.review_job(job.name)
    txn.note("run retried", job=job.name, run=run.number, version=run.version, reason="requested")
    return run


def count_successes(txn: Transaction, run: Run, unfinished: Unfinished, ranks: int) -> None:
    """Takes these ranks as succeeded. Changes and stores `run`."""
    left = Unfinished(unfinished.failed & ~ranks, unfinished.pending & ~ranks)
    rank_blocks.store(txn.state, run, left)
    run.succeeded += (unfinished.ranks & ranks).bit_count()
    run.failed -= (unfinished.failed & ranks).bit_count()
    settle(txn, run)


def settle(txn: Transaction, run: Run) -> None:
    """Stores a run that has gained a success. One that had ended may now let its chain go on."""
    run.failed = min(run.failed, run.size - run.succeeded)
    if is_mended := run.ended_at and run.succeeded == run.size:
        run.stop_reason = NO_REASON
    txn.state.put_run(run)
    txn.review_job(run.job)
    if is_mended and not runs.repeated_by(txn.state.index.jobs[run.job], run):
        runs.tell_followers(txn, run)


def _starts_over(run: Run) -> bool:
    return run.gang or corrections.is_unstarted(run)
