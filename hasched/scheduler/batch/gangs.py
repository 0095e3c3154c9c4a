"""The review of a gang's run, between its tries.

A try places every rank in one commit. When a member ends badly the run is marked as disbanding, and
the ranks' reviews stop the others. Nothing is tried again until every member is known to be over.
"""

from hasched.ha.log.table import edit
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Run
from hasched.scheduler.memory.subjects import JobSubject
from hasched.scheduler.model.job_index import JobIndex
from hasched.scheduler.model.state import rank_key
from hasched.scheduler.tasks import attempts
from hasched.scheduler.tasks.eligibility import why_not_start
from hasched.scheduler.transaction import Transaction


def review(txn: Transaction, index: JobIndex, run: Run) -> None:
    ranks = index.of_run(run.number)
    if run.stop_reason or not ranks.ranks or ranks.filled:
        return
    if run.succeeded >= run.size or run.disbanding == records.GANG_ENDED:
        _close(txn, edit(run), succeeded=run.size)
    elif run.try_failed and run.failures >= index.spec(run.version).retries:
        _close(txn, edit(run), succeeded=run.succeeded)
    elif run.disbanding or run.succeeded:  # or only some of its members were adopted
        _retry(txn, edit(run))
    elif blocker := why_not_start(txn.view, txn.state.jobs[run.job], run, None, run.version):
        txn.work_queue.add_at(blocker.until, JobSubject(run.job))
    else:
        txn.launch_queue.add_gang(run, txn.now)


def _retry(txn: Transaction, run: Run) -> None:
    if run.try_failed:
        attempts.back_off(txn.view, run)
    run.succeeded, run.disbanding, run.try_failed = 0, records.NO_REASON, False
    txn.state.put_run(run)
    txn.review_job(run.job)
    txn.note(
        "gang tries again", job=run.job, run=run.number, failures=run.failures, reason="gang_broken"
    )


def _close(txn: Transaction, run: Run, *, succeeded: int) -> None:
    run.succeeded, run.failed = succeeded, run.size - succeeded
    txn.state.put_run(run)
    for number in range(run.size):
        txn.state.ranks.delete(rank_key(run.job, run.number, number))
    txn.review_job(run.job)
