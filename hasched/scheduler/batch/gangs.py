"""The review of a gang's run, between its tries.

A try places every rank in one commit. When a member ends badly the run is marked as disbanding, and
the ranks' reviews stop the others. Nothing is tried again until every member is known to be over.
"""

from hasched.ha.log.table import edit
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Rank, Run
from hasched.scheduler.context import Context
from hasched.scheduler.memory.launch_queue import LaunchQueue
from hasched.scheduler.memory.subjects import JobSubject
from hasched.scheduler.model.job_index import JobIndex
from hasched.scheduler.tasks.attempts import backoff_s
from hasched.scheduler.tasks.eligibility import why_not_start


def review(context: Context, launch_queue: LaunchQueue, index: JobIndex, run: Run) -> None:
    ranks = index.of_run(run.number)
    if run.stop_reason or not ranks.ranks or ranks.held:
        return
    spec = index.spec(run.version)
    if run.succeeded >= run.size or run.disbanding == records.GANG_ENDED:
        _close(context, run, succeeded=run.size)
    elif run.try_failed and run.failures >= spec.retries:
        _close(context, run, succeeded=run.succeeded)
    elif run.disbanding or run.succeeded:  # or only some of its members were adopted
        _retry(context, run)
    elif blocker := why_not_start(context, context.state.jobs[run.job], run, None):
        context.work_queue.add_at(blocker.until, JobSubject(run.job))
    else:
        launch_queue.add_gang(run.job, run.number, run.version)


def _retry(context: Context, run: Run) -> None:
    run = edit(run)
    if run.try_failed:
        run.not_before = context.now + backoff_s(run.failures)
        run.failures += 1
    run.succeeded, run.disbanding, run.try_failed = 0, records.NO_REASON, False
    context.state.put_run(run)
    context.work_queue.add(JobSubject(run.job))
    context.note(
        "gang tries again", job=run.job, run=run.number, failures=run.failures, reason="gang_broken"
    )


def _close(context: Context, run: Run, *, succeeded: int) -> None:
    run = edit(run)
    run.succeeded, run.failed = succeeded, run.size - succeeded
    context.state.put_run(run)
    for number in range(run.size):
        context.state.delete_rank(Rank(job=run.job, run=run.number, index=number))
    context.work_queue.add(JobSubject(run.job))
