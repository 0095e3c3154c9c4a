"""Ends a batch rank whose `timeout` passes while its agent is unreachable.

Otherwise a dead host would keep the run open for ever. The task may in truth have succeeded, so its
failure is taken back if its agent returns and says so.
"""

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import FAILED, SUCCEEDED
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Rank, Run
from hasched.scheduler.batch.runs import Runs
from hasched.scheduler.context import Context
from hasched.scheduler.tasks.attempts import Attempts


def time_out(context: Context, attempts: Attempts, run: Run, rank: Rank, task: Attempt) -> None:
    """The rank gets no retry, as one could start only beside a task that may still be running."""
    run, rank, task = edit(run), edit(rank), edit(task)
    tries = run if run.gang else rank
    tries.failures = max(
        tries.failures, context.state.index.jobs[run.job].spec(run.version).retries
    )
    context.state.put_run(run)
    context.state.put_rank(rank)
    task.lingering, task.lingering_unreachable_at = True, task.unreachable_at
    task.stop_reason = task.stop_reason or records.TIMED_OUT
    attempts.end(task, FAILED, records.TIMED_OUT)


def succeed_late(context: Context, task: Attempt) -> None:
    """Changes `task`, which the caller stores. A gang's other members were stopped for it."""
    index = context.state.index.of_job(task.job)
    run = index.runs.get(task.run)
    is_counted = task.stop_reason == task.reason == records.TIMED_OUT
    if run is None or run.gang or not run.failed or not is_counted:
        return
    if run.started_at > task.launched_at:
        return  # it belongs to an earlier job of that name
    task.state, task.reason, task.stop_reason = SUCCEEDED, records.EXITED, records.NO_REASON
    run = edit(run)
    run.failed, run.succeeded = run.failed - 1, run.succeeded + 1
    context.state.put_run(run)
    later = (each for each in index.runs.values() if each.number > run.number)
    is_repeated = any(each.scheduled_at == run.scheduled_at for each in later)
    if run.ended_at and run.succeeded == run.size and not is_repeated:
        Runs(context).tell_followers(run)
