"""Skips a run that has not started by its schedule's `start_deadline`.

A launch is not yet a start: it can be lost with a leader, and the next leader must not repeat it an
hour late. So a run keeps `start_by` until one of its tasks may have started. Past that time nothing
is launched for it, and it is skipped once its launches are known to have come to nothing.
"""

from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Run
from hasched.scheduler.batch import runs
from hasched.scheduler.memory.subjects import JobSubject
from hasched.scheduler.model.job_index import JobIndex
from hasched.scheduler.model.task_ids import RankId
from hasched.scheduler.transaction import Transaction


def review(txn: Transaction, index: JobIndex, run: Run) -> bool:
    """True if it has skipped the run. The caller must then report that the goal has changed."""
    # A held run may have started unrecorded, so it stays open for its tasks to be adopted.
    if not run.start_by or run.stop_reason or run.held:
        return False
    if not txn.is_due_or_wait(run.start_by, JobSubject(run.job)):
        return False
    ranks = index.of_run(run.number)
    if ranks.filled:  # the reviews take the other ranks out of the launch queue
        txn.work_queue.sweep([RankId(run.job, run.number, rank) for rank in ranks.vacant])
        return False
    for rank in list(txn.state.ranks_in(run.job, run.number, list(ranks.ranks))):
        txn.state.delete_rank(rank)
    runs.skip(txn, run, records.START_DEADLINE)
    return True
