"""Ends a batch rank whose `timeout` passes while its agent is unreachable.

Otherwise a dead host would keep the run open for ever. The task may in truth have succeeded, so its
failure is taken back if its agent returns and says so.
"""

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import FAILED, SUCCEEDED
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Rank, Run
from hasched.scheduler.batch import retries
from hasched.scheduler.model import rank_blocks
from hasched.scheduler.model.task_ids import RankId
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
    if run is None or run.gang or not is_counted:
        return
    if run.started_at > task.launched_at:
        return  # the task belongs to an earlier job of that name
    if _count_success(txn, edit(run), task.rank):
        task.state, task.reason, task.stop_reason = SUCCEEDED, records.EXITED, records.NO_REASON


def _count_success(txn: Transaction, run: Run, number: int) -> bool:
    """False if a retry has given the rank another task, or the rank has succeeded since."""
    if rank := txn.state.rank(run.job, run.number, number):
        if not rank.holder:
            txn.launch_queue.withdraw(RankId(run.job, run.number, number))
            attempts.close_rank(txn, rank, succeeded=True)
        return not rank.holder
    if (unfinished := rank_blocks.unfinished(txn.state, run)) is None:
        if has_failed := run.failed > 0:
            run.failed, run.succeeded = run.failed - 1, run.succeeded + 1
            retries.settle(txn, run)
        return has_failed
    if is_unfinished := bool(unfinished.ranks >> number & 1):
        retries.count_successes(txn, run, unfinished, 1 << number)
    return is_unfinished
