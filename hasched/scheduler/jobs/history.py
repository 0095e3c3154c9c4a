"""Deletes old attempts, runs and versions, so that the store stays bounded.

An attempt is never deleted while it or its sidecar may be running: its record gets them stopped.
"""

from collections.abc import Collection

from hasched.proto.records_pb2 import Job
from hasched.scheduler.memory.subjects import JobSubject
from hasched.scheduler.model import rank_blocks
from hasched.scheduler.model.job_index import JobIndex
from hasched.scheduler.model.state import key_of
from hasched.scheduler.transaction import Transaction


def trim(txn: Transaction, job: Job, index: JobIndex) -> None:
    state, limits = txn.state, txn.view.limits
    kept = limits.ended_attempts_per_batch_job if job.batch else limits.ended_attempts_per_service
    _keep_newest(txn, index.ended, kept)
    if len(index.runs) - len(index.open_runs) > limits.ended_runs_per_job:
        # Counted apart, so that a stopped job's skips do not push out its last real runs.
        skipped = set(index.skipped_runs)
        # Metrics and the job's state are read off these, however many runs have followed.
        results = index.results
        needed = {
            run.number for run in (results.last, results.last_success, results.last_failure) if run
        }
        for numbers in (skipped, index.runs.keys() - index.open_runs.keys() - skipped):
            excess = max(0, len(numbers) - limits.ended_runs_per_job)
            for number in sorted(numbers - needed)[:excess]:
                rank_blocks.delete_run(state, index.runs[number])
    if len(index.specs) > limits.versions_per_job:
        in_use = {index.runs[run].version for run in index.open_runs}
        in_use |= {job.rollout.stable_version, job.rollout.earlier_stable_version}
        in_use |= {revision.version for revision in index.wanted}
        in_use.update(*state.index.usage.replacing.of(job.name).values())
        for number in sorted(index.specs)[: -limits.versions_per_job]:
            # A task's version says what it counts for in a quota, even while it is being stopped.
            if number not in in_use and not state.index.live_tasks(job.name, number):
                state.versions.delete(key_of(job.name, number))


def trim_cluster(txn: Transaction) -> None:
    _keep_newest(txn, txn.state.index.attempt_ended_at, txn.view.limits.ended_attempts)


def forget(txn: Transaction, name: str, note: str = "job deleted") -> None:
    """Deletes a job that has no open rank, a slice at a time. Its own record goes last."""
    state, index = txn.state, txn.state.index.of_job(name)
    _keep_newest(txn, index.ended, 0)
    if not index.ended.keys() <= state.index.task_groups.keys():
        txn.work_queue.add_at(txn.now + 0.001, JobSubject(name))
        return
    for run in list(index.runs.values()):
        rank_blocks.delete_run(state, run)
    for number in list(index.specs):
        state.versions.delete(key_of(name, number))
    if name in state.jobs:
        state.jobs.delete(name)
        txn.note(note, job=name)


def _keep_newest(txn: Transaction, task_ids: Collection[str], limit: int) -> None:
    """Waits until a hundredth over the limit, since finding the oldest takes some milliseconds."""
    if len(task_ids) <= limit + limit // 100:
        return
    state, count = txn.state, min(len(task_ids) - limit, txn.view.limits.evictions_per_step)
    # They are nearly in order already, so sorting is quicker than a heap.
    over = (task_id for task_id in task_ids if task_id not in state.index.task_groups)
    for task_id in sorted(over, key=state.index.attempt_ended_at.__getitem__)[:count]:
        state.attempts.delete(task_id)
        for number in list(state.index.messages.numbers.of(task_id)):
            state.messages.delete(key_of(task_id, number))
