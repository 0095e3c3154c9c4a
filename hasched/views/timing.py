"""How late a batch job's runs are."""

from hasched.proto.records_pb2 import Job
from hasched.scheduler.batch.cron import next_instant
from hasched.scheduler.batch.runs import is_queued
from hasched.scheduler.view import View


def seconds_late(view: View, job: Job) -> float:
    """The longest that a run which is due has waited for its first launch.

    Time behind an earlier run of the job is left to `blocked_instants`, and a backfill is not due.
    """
    index, due = view.state.index.jobs[job.name], [view.now]
    spec = index.readable(job.version)
    if spec and spec.schedule:  # in the past while the cluster is paused or the job is set aside
        due.append(next_instant(spec.schedule, job.scheduled_through))
    takes_turns = spec and spec.schedule and spec.schedule.overlap != "allow"
    for run in map(index.runs.__getitem__, index.open_runs):
        has_started = run.launched and not run.start_by
        if not (has_started or run.stop_reason or run.backfill or is_queued(index, run)):
            turn_came_at = index.results.ended_at if takes_turns else 0
            due.append(max(run.started_at, run.retried_at, turn_came_at))
    return view.now - min(due)
