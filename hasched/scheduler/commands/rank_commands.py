"""Stops and starts one rank of a service. Each function changes `job`, which the caller stores."""

from hasched.errors import Conflict, NotFound
from hasched.proto.records_pb2 import RANK_STOPPED, Job
from hasched.scheduler.commands import stored_format
from hasched.scheduler.tasks import attempts
from hasched.scheduler.transaction import Transaction

MAX_STOPPED_RANKS = 100


def stop(txn: Transaction, job: Job, rank: int, *, force: bool) -> None:
    _check_rank(job, rank)
    if rank in job.stopped_ranks:
        return
    if len(job.stopped_ranks) >= MAX_STOPPED_RANKS:
        raise Conflict(f"at most {MAX_STOPPED_RANKS} ranks can be stopped; start some first")
    if not force:
        _check_budget(txn, job, rank)
    stored_format.require_format_2(txn, "a stopped rank")
    job.stopped_ranks[:] = sorted([*job.stopped_ranks, rank])
    # In this commit, or an update that is reviewed first would still count on its task.
    for record in txn.state.ranks_in(job.name, 0, [rank]):
        for task_id in filter(None, (record.holder, record.predecessor)):
            attempts.stop(txn, txn.state.attempts[task_id], RANK_STOPPED)


def start(txn: Transaction, job: Job, rank: int) -> None:
    _check_rank(job, rank)
    if job.stopped:
        raise Conflict(f"job {job.name!r} is stopped; `hasched start {job.name}` starts all ranks")
    if rank in job.stopped_ranks:
        job.stopped_ranks.remove(rank)
        if job.rollout.progress_at:  # its deadline may have stood still
            job.rollout.progress_at = txn.now


def _check_rank(job: Job, rank: int) -> None:
    if job.batch:
        raise Conflict(f"{job.name!r} is a batch job, and only a service's rank can be stopped")
    if rank >= job.instances:
        ranks = f"ranks 0 to {job.instances - 1}" if job.instances else "no ranks"
        raise NotFound(f"job {job.name!r} has {ranks}, so there is no rank {rank}")


def _check_budget(txn: Transaction, job: Job, rank: int) -> None:
    """One rank may always be down, even if updates must surge."""
    index = txn.state.index.jobs[job.name]
    ready = {index.live[task_id] for task_id in index.min_ready_from} - set(job.stopped_ranks)
    spec = index.readable(job.version)
    allowed = max(1, spec.update.max_unavailable if spec else 0)
    down = job.instances - sum(each < job.instances for each in ready)
    if rank in ready and down >= allowed:
        raise Conflict(
            f"job {job.name!r} has {job.instances - down} of {job.instances} ranks ready, so "
            f"stopping rank {rank} would pass `max_unavailable`; start or mend the others first, "
            "or use --force"
        )
