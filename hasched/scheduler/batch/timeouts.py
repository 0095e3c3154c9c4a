"""Ends a batch rank whose `timeout` passes while its agent is unreachable.

Otherwise a dead host would keep the run open for ever. The task may in truth have succeeded, so its
failure is taken back if its agent returns and says so.
"""

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import FAILED, SUCCEEDED
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Rank, Run
from hasched.scheduler.batch import runs
from hasched.scheduler.tasks import attempts
from hasched.scheduler.transaction import Transaction


def time_out(txn: Transaction, run: Run, rank: Rank, task: Attempt) -> None:
    """The rank gets no retry, as one could start only beside a task that may still be running."""
    run, rank, task = edit(run), edit(rank), edit(task)
    tries = run if run.gang else rank
    tries.failures = max(tries.failures, txn.state.spec(run.job, run.version).retries)
    txn.state.put_run(run)
    txn.state.put_rank(rank)
    task.lingering, task.lingering_unreachable_at = True, task.unreachable_at
    task.stop_reason = task.stop_reason or records.TIMED_OUT
    attempts.end(txn, task, FAILED, records.TIMED_OUT)


def succeed_late(txn: Transaction, task: Attempt) -> None:
    """Changes `task`, which the caller stores. A gang's failure stands: its others were stopped."""
    index = txn.state.index.of_job(task.job)
    run = index.runs.get(task.run)
    is_counted = task.stop_reason == task.reason == records.TIMED_OUT
    if run is None or run.gang or not run.failed or not is_counted:
        return
    if run.started_at > task.launched_at:
        return  # the task belongs to an earlier job of that name
    task.state, task.reason, task.stop_reason = SUCCEEDED, records.EXITED, records.NO_REASON
    run = edit(run)
    run.failed, run.succeeded = run.failed - 1, run.succeeded + 1
    txn.state.put_run(run)
    later = (each for each in index.runs.values() if each.number > run.number)
    is_repeated = any(each.scheduled_at == run.scheduled_at for each in later)
    if run.ended_at and run.succeeded == run.size and not is_repeated:
        runs.tell_followers(txn, run)
