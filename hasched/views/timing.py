"""How late a batch job's runs are, and what a dry run says about its times."""

import math
from collections.abc import Iterator

from hasched.proto.records_pb2 import Job
from hasched.scheduler.batch.cron import next_instant
from hasched.scheduler.batch.runs import is_queued
from hasched.scheduler.view import View
from hasched.spec.units import format_duration
from hasched.views.words import moment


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


def on_applying(view: View, job: Job, old: Job | None, had_expired: bool) -> Iterator[str]:
    """`job` is as the dry run has stored it."""
    index = view.state.index.jobs[job.name]
    spec, before = index.spec(job.version), old and index.readable(old.version)
    if had_expired and index.runs and not index.open_runs:
        yield "It has expired, and comes back with the result of its last run."
    elif had_expired and index.open_runs:
        yield "It has expired, so it counts as a new job, and runs again."
    if before == spec:
        return
    if schedule := spec.schedule:
        first = schedule.next_after(-math.inf) if schedule.from_ else math.inf
        if first <= view.now and not (before and before.schedule):
            yield f"Its times from {moment(first):%Y-%m-%d %H:%M} UTC up to now do not run."
        if next_instant(schedule, job.scheduled_through) == math.inf:
            yield "Its schedule has no further time (`until`)."
    if spec.expire_after:
        yield f"It is deleted {format_duration(spec.expire_after)} after its last run."
